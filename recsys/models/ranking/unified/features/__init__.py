"""Feature groups by name. Each entry is "file:Class" in this folder."""

FEATURES = {
    "trends": "trends:Trends",
    "activity": "history:Activity",
    "repeats": "history:Repeats",
    "profiles": "profiles:TasteMatch",
    "latest": "profiles:LatestMatch",
    "text": "text:HistoryText",
    "towers": "towers:TopicTowers",
    "user_attributes": "user_attributes:SegmentChoices",
    "bridge": "profiles:BridgeMatch",
    "source_profiles": "profiles:SourceMatch",
    "source_text": "text:SourceText",
    "follows": "item_to_item:Follows",
    "jaccard": "item_to_item:Jaccard",
}
