"""Bayesian SVD++, the stage that `rlt` is built from. Only training imports torch."""
