"""Measures of lists and predicted ratings, one value per user, and statistics over them."""
