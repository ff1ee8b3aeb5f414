"""What a run has done and found, as saved in its folder."""

from datetime import date, datetime
from typing import Any

from pydantic import BaseModel

from recsys.metrics.statistics import Comparison

INTERACTIONS = "interactions"


class IdHealth(BaseModel):
    """A network's users, or its items. The lists are by day, newest first, for a few months."""

    total: int
    active: list[int] = []
    new: list[int] = []
    """Those whose first row is on that day."""
    top: list[str] = []
    top_rows: list[int] = []
    """The one with the most rows, and how many."""


class DomainHealth(BaseModel):
    rows: int
    daily_rows: list[int]
    """For a little over a year, newest day first. Empty without time."""
    daily_distinct: list[int] = []
    """About how many of those rows differ from each other."""
    daily_useful: list[int] = []
    """Interactions of a type to predict, or posts that are not empty."""
    ids: dict[str, IdHealth] = {}
    """For "user" and, unless it has text instead, "item"."""
    overlap: float | None = None
    """For a source: the share of the target network's users who are on it."""


class ListHealth(BaseModel):
    users: int
    missing_users: int
    not_finite: int
    sameness: float
    """The share of all list places that the 2 × top_n most listed items take."""
    by_basis: dict[str, int]


class RatingHealth(BaseModel):
    low: float
    high: float
    lowest_like: float
    liked: float
    """The share of ratings that are likes."""


class Record(BaseModel):
    run_id: str
    key: str
    """Runs with the same key compute the same thing."""
    rules: str = ""
    """A digest of the config's rules."""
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
    networks: dict[str, DomainHealth] = {}
    filled: dict[str, float] = {}
    """For each optional column, such as items.title, the share of rows that have a value."""
    ratings: RatingHealth | None = None
    lists: ListHealth | None = None
    validation: dict[str, Comparison] = {}
    curves: dict[str, list[float]] = {}
    failure: str | None = None
    """Why training or scoring gave nothing to publish."""
    judged_against: str | None = None
    """The run that was live when the gate judged this one."""
    refusals: list[str] = []
    warnings: list[str] = []
    notes: list[str] = []
    """How the inputs were understood."""
    silent: list[str] = []
    """The stale inputs that a `promote` accepted, for this run or one before it."""
    mlflow_run: str | None = None
    model_version: str | None = None
    published: bool = False
    unmarked_tables: list[str] = []
    """The publish targets that it filled without the right to mark them."""
    last_run_at: datetime | None = None
    """A finished run is taken up again whenever its inputs and settings come back."""

    @property
    def is_from_first_release(self) -> bool:
        """For a run that was published: later releases always note when."""
        return self.last_run_at is None

    @property
    def recency(self) -> str:
        """Sorts runs by when they were last run. An id starts with the time too."""
        return f"{self.last_run_at:%Y%m%d-%H%M%S-%f}" if self.last_run_at else self.run_id
