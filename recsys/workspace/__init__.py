"""A recommender's folder: its runs, their records and its lock."""
