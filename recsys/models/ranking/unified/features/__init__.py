"""Feature groups by name. Each entry is "file:Class" in this folder."""

FEATURES = {
    "trends": "trends:Trends",
    "activity": "history:Activity",
    "repeats": "history:Repeats",
    "rhythm": "history:Rhythm",
    "habits": "history:Habits",
    "profiles": "profiles:TasteMatch",
    "latest": "profiles:LatestMatch",
    "text": "text:HistoryText",
    "attributes": "attributes:AttributeMatch",
    "content": "content:ContentMatch",
    "source_content": "content:BridgedContentMatch",
    "towers": "towers:TopicTowers",
    "user_attributes": "user_attributes:SegmentChoices",
    "bridge": "profiles:BridgeMatch",
    "source_profiles": "profiles:SourceMatch",
    "source_text": "text:SourceText",
    "follows": "item_to_item:Follows",
    "jaccard": "item_to_item:Jaccard",
    "ease": "item_to_item:Ease",
    "source_items": "item_to_item:SourceItems",
}
