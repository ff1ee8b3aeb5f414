"""One run: its folder, and the record of what it has done and found."""

import errno
import json
import os
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from recsys.config.period import PAPERS_INTERVAL, day_number, join_moment
from recsys.metrics.statistics import Comparison
from recsys.storage import Place, file_sizes, read_whole, write_atomically

RECORD = "run.json"
INVENTORY = "files.json"
TABLES = "tables"
OUTPUTS = ("model/", f"{TABLES}/")
PARTS = ("inputs/", "features/", *OUTPUTS)
INTERACTIONS = "interactions"


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True)


class IdHealth(_Frozen):
    """A domain's users, or its items. The lists are by day, newest first, for a few months."""

    total: int
    active: list[int] = []
    new: list[int] = []
    """Those whose first row is on that day."""
    top: list[str] = []
    top_rows: list[int] = []
    """The one with the most rows, and how many."""


class DomainHealth(_Frozen):
    rows: int
    daily_rows: list[int]
    """For a little over a year, newest day first, which may not be over. Empty without time."""
    daily_distinct: list[int] = []
    """About how many of those rows differ from each other."""
    daily_useful: list[int] = []
    """Interactions of a type to predict, or posts that are not empty."""
    ids: dict[str, IdHealth] = {}
    """For "user" and, unless it has text instead, "item"."""
    newest: float | None = None
    """The time of its last row, in days since 1970."""
    overlap: float | None = None
    """For a source: the share of the target domain's users who are on it."""


class ListHealth(_Frozen):
    users: int
    missing_users: int
    not_finite: int
    sameness: float
    """The share of all list places that the 2 × top_n most listed items take."""
    by_basis: dict[str, int]
    rows: int = 0
    items: int = 0
    """The different items in it. Like `rows`, 0 in a record of 0.1.0."""


class ListDesign(_Frozen):
    """What makes a list differ from night to night on purpose."""

    settings: str = ""
    """A digest of its own settings, the top-level merchandising rules and the holdout."""
    only: str = ""
    """A digest of its `only` rules, with the top-level one."""
    is_selection: bool = False
    """It has an `only` rule of its own, which any number of items may meet."""
    follows_calendar: bool = False
    """One of its `only` conditions has a `within`, so any number of items may meet them."""
    boosts_by_calendar: bool = False
    """One of its boosts has a `within`, which moves items but keeps none out."""
    conditions: dict[str, str] = {}
    """By its key, a digest of each top-level `only` condition that has no `within`."""


class RatingHealth(_Frozen):
    low: float
    high: float
    lowest_like: float
    liked: float
    """The share of ratings that are likes."""


class Night(_Frozen):
    """The run that trained a refresh's model, with the fields in which their records differ."""

    run_id: str
    as_of: date
    time_of_day: time
    as_of_given: bool
    refusals: list[str]


class Record(_Frozen):
    """What a run has done and found, as saved in its run.json."""

    run_id: str
    key: str
    """Runs with the same key compute the same thing."""
    rules: str = ""
    """A digest of the config's rules."""
    listing: str = ""
    """A digest of all that a refresh applies: settings, and the content of their files."""
    learned: dict[str, str] = {}
    """By key, a digest of each setting that only training applies."""
    night: Night | None = None
    """Set for a refresh, whose facts about events and training are that night's."""
    full: bool = False
    """It was asked to start from nothing."""
    lineage: str = ""
    """A run can start from the topics and weights of one with the same lineage."""
    started_from: str | None = None
    refitted: date | None = None
    """The date of the last run in its line that started from nothing."""
    as_of: date | None = None
    time_of_day: time = time()
    """The run saw the rows before this time of `as_of`, on the local clock."""
    as_of_given: bool = False
    interval: str | None = None
    """Such as 14d. None without time, and in a record of 0.1.0."""
    interval_derived: bool = False
    """From the log, by the last refit."""
    horizon: str | None = None
    """How far ahead the ranker learns to predict, and the shortest window that validates it."""
    seconds: dict[str, float] = {}
    """For each finished stage."""
    parameters: dict[str, Any] = {}
    input_rows: dict[str, dict[str, int]] = {}
    sizes: dict[str, int] = {}
    domains: dict[str, DomainHealth] = Field(
        default={}, validation_alias="networks", serialization_alias="networks"
    )
    filled: dict[str, float] = {}
    """For each optional column, such as items.title, the share of rows that have a value."""
    ratings: RatingHealth | None = None
    designs: dict[str, ListDesign] = {}
    lists: ListHealth | None = None
    """Of the default list."""
    named_lists: dict[str, ListHealth] = {}
    not_finite: dict[str, int] = {}
    """For each table that is for no user, its scores that are not finite."""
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
    """The sinks that it filled without the right to mark them."""
    last_run_at: datetime | None = None
    """A finished run is taken up again whenever its inputs and settings come back."""

    @property
    def moment(self) -> date | None:
        """`as_of`, as a datetime if it has a time of day."""
        return self.as_of and join_moment(self.as_of, self.time_of_day)

    @property
    def cutoff(self) -> float:
        """The moment in days since 1970, as events' times are; -inf until it is known."""
        return day_number(self.moment) if self.moment else float("-inf")

    @property
    def as_trained(self) -> Self:
        """Under the id and the date of the night that read the events. For a night, itself."""
        return self.model_copy(update=dict(self.night)) if self.night else self

    def design_of(self, name: str) -> ListDesign:
        return self.designs.get(name, ListDesign())

    def has_horizon_of(self, earlier: "Record") -> bool:
        """0.1.0 recorded none: it had the stated interval, or else 14d."""
        unrecorded = str(PAPERS_INTERVAL) if self.interval_derived else self.horizon
        return self.horizon == (earlier.horizon or unrecorded)

    @property
    def is_from_first_release(self) -> bool:
        """For a run that was published: later releases always note when."""
        return self.last_run_at is None

    @property
    def recency(self) -> str:
        """Sorts runs by when they were last run. An id starts with the time too."""
        return f"{self.last_run_at:%Y%m%d-%H%M%S-%f}" if self.last_run_at else self.run_id


@dataclass(frozen=True)
class Run:
    folder: Place
    record: Record

    @classmethod
    def open(cls, folder: Place) -> Self:
        if run := cls.find(folder):
            return run
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(folder / RECORD))

    @classmethod
    def find(cls, folder: Place) -> Self | None:
        saved = read_whole(folder / RECORD)
        return None if saved is None else cls(folder, Record.model_validate_json(saved))

    def with_facts(self, **facts: Any) -> Self:
        """The same run with these fields of its record replaced. Nothing is saved."""
        assert facts.keys() <= Record.model_fields.keys(), facts.keys()
        return replace(self, record=self.record.model_copy(update=facts))

    def save(self) -> None:
        saved = self.record.model_dump_json(indent=1, by_alias=True)
        write_atomically(self.folder / RECORD, saved.encode())

    def take_inventory(self) -> None:
        """Note the size of each file that the finished stages have written."""
        write_atomically(self.folder / INVENTORY, json.dumps(file_sizes(self.folder)).encode())

    def damaged_file(self, parts: tuple[str, ...] = PARTS) -> str | None:
        """A file that has been lost or cut short since its stage finished."""
        if not self.record.seconds:
            return None
        if (inventory := read_whole(self.folder / INVENTORY)) is None:
            return INVENTORY
        written, found = json.loads(inventory), file_sizes(self.folder)
        changed = (name for name, size in written.items() if found.get(name) != size)
        return next((name for name in changed if name.startswith(parts)), None)

    @property
    def id(self) -> str:
        return self.record.run_id

    @property
    def night_id(self) -> str:
        """The run that trained its model: itself, unless it is a refresh."""
        return self.record.as_trained.run_id

    @property
    def inputs(self) -> Place:
        return self.folder / "inputs"

    @property
    def features(self) -> Place:
        """A refresh has its night's, which stays for as long as the refresh does."""
        return (
            self.folder.parent / self.night_id if self.record.night else self.folder
        ) / "features"

    @property
    def model(self) -> Place:
        return self.folder / "model"

    @property
    def report(self) -> Place:
        return self.folder / "report.html"

    def table(self, name: str) -> Place:
        return self.folder / TABLES / name
