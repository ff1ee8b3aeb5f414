"""Read a team's files and tables, check every row, and save the clean rows as Parquet."""

from recsys.inputs.pairs import read_pairs
from recsys.inputs.proposal import propose_config
from recsys.inputs.reading import read_inputs
from recsys.inputs.saved import InputCounts, Inputs, open_inputs

__all__ = ["InputCounts", "Inputs", "open_inputs", "propose_config", "read_inputs", "read_pairs"]
