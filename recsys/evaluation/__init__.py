"""Backtests, cross-validation and tuning. They run the nightly job's stages on less data."""
