"""The default ranker: candidate generators, feature groups and a re-ranker."""
