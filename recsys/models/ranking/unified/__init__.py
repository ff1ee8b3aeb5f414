"""The default ranker: the paper's towers, plus trends, text and evidence from similar users."""
