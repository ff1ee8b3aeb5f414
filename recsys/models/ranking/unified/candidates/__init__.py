"""Candidate generators by name. Each entry is "file:Class" in this folder."""

GENERATORS = {
    "trending": "trending:Trending",
    "repeats": "history:OwnItems",
    "jaccard": "item_to_item:JaccardNeighbours",
    "follows": "item_to_item:Followers",
    "profiles": "vectors:NearTaste",
    "user_attributes": "user_attributes:SegmentFavourites",
    "bridge": "vectors:NearBridgedTaste",
    "text": "text:MatchingText",
}
