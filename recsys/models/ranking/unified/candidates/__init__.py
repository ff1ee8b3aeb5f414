"""Candidate generators by name. Each entry is "file:Class" in this folder."""

GENERATORS = {
    "trending": "trending:Trending",
    "repeats": "history:OwnItems",
    "jaccard": "item_to_item:JaccardNeighbours",
    "follows": "item_to_item:Followers",
    "ease": "item_to_item:EaseNeighbours",
    "source_items": "item_to_item:SourceNeighbours",
    "profiles": "vectors:NearTaste",
    "user_attributes": "user_attributes:SegmentFavourites",
    "bridge": "vectors:NearBridgedTaste",
    "text": "content:MatchingText",
    "attributes": "content:MatchingLabels",
}
