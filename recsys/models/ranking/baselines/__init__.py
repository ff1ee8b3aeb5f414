"""Rankers to compare with, from the papers and from common practice."""
