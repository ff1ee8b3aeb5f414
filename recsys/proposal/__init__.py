"""Propose a config from a sample of an export, as `recsys init` does."""

from recsys.proposal.proposing import propose_config

__all__ = ["propose_config"]
