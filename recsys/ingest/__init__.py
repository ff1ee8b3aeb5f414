"""Read a group's files and tables, check every row, and save the clean rows as Parquet."""

from recsys.ingest.pairs import read_pairs
from recsys.ingest.reading import read_inputs
from recsys.ingest.saved import InputCounts, Inputs, open_inputs

__all__ = ["InputCounts", "Inputs", "open_inputs", "read_inputs", "read_pairs"]
