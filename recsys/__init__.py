"""Crossloop: a nightly batch recommender."""

__version__ = "0.1.0"
