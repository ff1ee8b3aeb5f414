"""What a run has done and found, as saved in its folder."""

from datetime import date
from typing import Any

from pydantic import BaseModel

from recsys.metrics.statistics import Comparison


class NetworkHealth(BaseModel):
    rows: int
    daily_rows: list[int]
    """For up to a year, newest day first. Empty without time."""
    overlap: float | None = None
    """For a source: the share of the target network's users who are on it."""


class ListHealth(BaseModel):
    users: int
    missing_users: int
    not_finite: int
    sameness: float
    """The share of all list places that the 2 × top_n most listed items take."""
    by_basis: dict[str, int]


class Record(BaseModel):
    run_id: str
    key: str
    """Runs with the same key compute the same thing."""
    full: bool = False
    """It was asked to start from nothing."""
    lineage: str = ""
    """A run can start from the topics and weights of one with the same lineage."""
    started_from: str | None = None
    refitted: date | None = None
    """The date of the last run in its line that started from nothing."""
    as_of: date | None = None
    as_of_given: bool = False
    seconds: dict[str, float] = {}
    """For each finished stage."""
    parameters: dict[str, Any] = {}
    input_rows: dict[str, dict[str, int]] = {}
    sizes: dict[str, int] = {}
    networks: dict[str, NetworkHealth] = {}
    lists: ListHealth | None = None
    validation: dict[str, Comparison] = {}
    curves: dict[str, list[float]] = {}
    failure: str | None = None
    """Why training or scoring gave nothing to publish."""
    refusals: list[str] = []
    warnings: list[str] = []
    mlflow_run: str | None = None
    model_version: str | None = None
    published: bool = False
