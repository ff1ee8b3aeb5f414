"""What every sink has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from recsys import columns as c
from recsys.config.job import Sink
from recsys.errors import ConfigError
from recsys.storage import Place

IDS = "array<string>"
_STAMP = {c.RUN_ID: "string", c.AS_OF: "date"}
# The same with and without a rater, so that a change of config alters nobody's table.
COLUMNS = {
    c.RECOMMENDATIONS: {
        c.USER: "string",
        c.ITEM: "string",
        c.RANK: "int",
        c.SCORE: "double",
        c.BASIS: "string",
        c.REASON: "string",
        c.PREDICTED_RATING: "double",
    },
    c.LISTS: {
        c.LIST: "string",
        c.SHELF: "string",
        c.SHELF_RANK: "int",
        c.USER: "string",
        c.ITEM: "string",
        c.RANK: "int",
        c.SCORE: "double",
        c.BASIS: "string",
        c.REASON: "string",
        c.REASON_CODE: "string",
        c.REASON_ITEMS: IDS,
        c.IS_REPEAT: "boolean",
        c.GROUP: "string",
    },
    c.POPULAR: {
        c.LIST: "string",
        c.SHELF: "string",
        c.SHELF_RANK: "int",
        c.ITEM: "string",
        c.RANK: "int",
        c.SCORE: "double",
    },
    c.SIMILAR_ITEMS: {
        c.ITEM: "string",
        c.SIMILAR_ITEM: "string",
        c.RANK: "int",
        c.SIMILARITY: "double",
    },
    c.BOUGHT_TOGETHER: {c.ITEM: "string", c.OTHER_ITEM: "string", c.RANK: "int", c.SCORE: "double"},
    c.ITEM_TOPICS: {c.ITEM: "string", c.TOPIC: "int", c.WEIGHT: "double"},
}


@dataclass(frozen=True)
class Owner:
    """The workspace that publishes."""

    id: str = ""
    made: Callable[[str], bool] = lambda run_id: False
    """Whether it made the run with that id."""
    left_unmarked: Callable[[str, str], bool] = lambda run_id, title: False
    """Whether it may have put that run in that table without a mark."""
    note_unmarked: Callable[[str], None] = lambda title: None
    """Told before the live run goes into a table that cannot be marked."""
    confirm: Callable[[], None] = lambda: None
    """Raises if it may no longer change anything."""
    warn: Callable[[str, str], None] = lambda title, warning: None
    """Told of rows that the table could not hold."""


class Table(ABC):
    def __init__(self, sink: Sink, where: str, owner: Owner) -> None:
        self.sink, self.owner = sink, owner
        self.title = f"The table {sink.table} in {where}"
        self.columns = COLUMNS[sink.rows] | _STAMP

    @abstractmethod
    def check(self) -> str | None:
        """The run that it holds, if any. Refuses a table that the owner did not make."""

    @abstractmethod
    def replace(self, run_id: str, rows: Place) -> None:
        """Readers see all of the old rows or all of the new."""

    def rehearse(self) -> None:
        """Refuses, before any work is done, a table that could not be filled."""
        self.check()

    def holds(self, run_id: str, rows: Place) -> bool:
        return self.check() == run_id

    def follow(self, run_id: str, rows: Place) -> bool:
        """Whether it had to be replaced. For a run without such rows, it stays as it is."""
        if self.holds(run_id, rows) or not rows.exists():
            return False
        self.owner.confirm()
        self.replace(run_id, rows)
        return True

    def not_ours(self, why: str) -> ConfigError:
        return ConfigError(
            f"publish: {self.title} exists, but not as this recommender's {self.sink.rows}: "
            f"{why}. Choose another name, or drop it."
        )
