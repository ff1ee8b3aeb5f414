"""Spark transforms from clean inputs to what the models train on."""
