"""Fit a ranker or a rater, validating on the newest or a random part of the data first."""
