"""Crossloop from Python: DataFrames in, pandas DataFrames out."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame as SparkFrame

from recsys import columns as c
from recsys.config.inputs import InteractionColumns, ItemColumns, SourceColumns, UserColumns
from recsys.config.job import Config
from recsys.config.lists import AUDIENCE_SIZE
from recsys.config.loading import load_config, make_config
from recsys.config.section import unknown_name
from recsys.data.ids import Id, as_id, as_ids, is_missing, listed
from recsys.errors import BusyError, ConfigError, InputError
from recsys.evaluation.evaluating import Evaluated, evaluate
from recsys.evaluation.model_specs import choose_models
from recsys.evaluation.outcomes import Outcomes, outcomes
from recsys.generator.demo import write_demo
from recsys.ingest.pairs import times_of
from recsys.pipeline.nightly import run_nightly
from recsys.pipeline.refresh import run_refresh
from recsys.publish.on_demand import read_audience, read_rows
from recsys.publish.pointer import Outcome, Result
from recsys.serving import inspection
from recsys.serving.fresh_activity import Request
from recsys.serving.named_list import ROW
from recsys.serving.recommender import Recommender
from recsys.serving.stored_lists import open_recommender
from recsys.workspace.folder import Workspace
from recsys.workspace.frames import Frame, next_copy, write_copy
from recsys.workspace.run import Run


@dataclass(frozen=True)
class Crossloop:
    """One recommender: a config and its workspace, the same that the commands use.

    It keeps the live model loaded between calls, and moves on when another run goes live.
    """

    config: Config
    _loaded: dict[str, Recommender] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def __reduce__(self) -> tuple[type[Self], tuple[Config]]:
        """A copy loads the model for itself."""
        return type(self), (self.config,)

    @classmethod
    def open(cls, conf: Path | str, *overrides: str) -> Self:
        """The recommender of a config file.

        Args:
            conf: The YAML file.
            overrides: Each is `dotted.key=value`, as for `--set`.

        Raises:
            ConfigError: The message names the key to change.
        """
        return cls(load_config(conf, overrides))

    @classmethod
    def demo(cls, *overrides: str, folder: Path | str = "work/demo") -> Self:
        """A recommender on generated data, ready to `run`.

        Args:
            overrides: As for `open`.
            folder: For the data, config and workspace. A demo that is there already is kept.
        """
        return cls.open(write_demo(Path(folder)), *overrides)

    @classmethod
    def from_frames(
        cls,
        workspace: Path | str,
        interactions: Frame,
        items: Frame | None = None,
        users: Frame | None = None,
        sources: Mapping[str, Frame] | None = None,
        item_attributes: Mapping[str, Any] | None = None,
        user_attributes: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """A recommender for pandas or Spark DataFrames.

        Columns are found by their config names, and others are left out. The frames are copied to
        a new folder in the workspace, so a lazy frame may read an earlier copy.

        Args:
            workspace: A local folder.
            interactions: One row per event: `user`, `item`, and perhaps `time`, `rating`, `event`,
                `weight` and `basket`.
            items: One row per item: `item`, and perhaps `title`, `text`, `available_from` and
                `available_until`.
            users: One row per `user`, for those who should get a list without any activity.
            sources: By name, what users did elsewhere: `user`, `time`, and `text` or `item`.
            item_attributes: More columns of `items`, as under `columns.attributes` in a config:
                `{"brand": "brand", "stock": {"column": "units", "learn": False}}`.
            user_attributes: Likewise for `users`. Only those with `"learn": True` teach.
            settings: The config's other keys, such as `top_n=20` or `ranking={"model": "pop"}`.

        Raises:
            BusyError: A run, or another call, holds the workspace.
        """
        if "://" in str(workspace):
            raise ConfigError("from_frames: workspace must be a local folder.")
        home = Path(workspace).resolve()
        folder, frames = next_copy(home), dict[str, Frame]()

        def planned(
            name: str, frame: Frame | None, kind: Any, attributes: Mapping[str, Any] | None = None
        ) -> dict[str, Any] | None:
            if frame is None:
                if attributes:
                    raise ConfigError(f"from_frames: attributes of {name} need the frame `{name}`.")
                return None
            frames[name], columns = _mapped(frame, kind, attributes or {})
            # A frame's ids are values already, whatever they look like.
            return {"path": folder / name, "columns": columns, "formulas": "text"}

        inputs = {
            "interactions": planned("interactions", interactions, InteractionColumns),
            "items": planned("items", items, ItemColumns, item_attributes),
            "users": planned("users", users, UserColumns, user_attributes),
            "sources": {
                name: planned(f"source-{number}", posts, SourceColumns)
                for number, (name, posts) in enumerate((sources or {}).items())
            },
        }
        given = {"name": "crossloop", **settings, "workspace": home, "inputs": inputs}
        config = make_config(given, Path.cwd(), "from_frames")
        with Workspace(config).locked():
            if folder != next_copy(home):
                raise BusyError(f"Another from_frames is at work in {home}.")
            write_copy(folder, frames, config)
        return cls(config)

    def run(self, as_of: date | None = None, full: bool = False) -> Run:
        """Run the nightly job. The gate's doubts become Python warnings.

        Args:
            as_of: Only rows from before this date or datetime are seen; by default all are.
                A datetime without a zone is in the config's `timezone`.
            full: Reuse nothing from earlier runs.

        Returns:
            The run, with its `record`, `report` and `model` folder.

        Raises:
            RefusedError: The gate found it unfit to publish, and the live run stays.
        """
        self._loaded.clear()  # training can use the memory
        return _with_warnings(run_nightly(self.config, as_of, full=full))

    def refresh(self, as_of: date | None = None) -> Run:
        """Apply the current items, stock, rules and lists to the live model, with no training.

        Args:
            as_of: When the items must be available; by default the live run's date and time.

        Returns:
            The new run, or the live one if nothing has changed. Its `record.notes` count the
            items that wait for the next run.

        Raises:
            RefusedError: The gate found it unfit to publish, and the live run stays.
        """
        return _with_warnings(run_refresh(self.config, as_of))

    def evaluate(self, models: Sequence[str] = (), lists: Path | None = None) -> Evaluated:
        """Compare models on held-out events, as `recsys evaluate` does.

        Args:
            models: Their names; by default those that the config chooses.
            lists: A file of lists that were made elsewhere, to compare too.

        Returns:
            `findings.summary`, a DataFrame of the metrics, and the path of the `report`.
        """
        return evaluate(self.config, choose_models(self.config, models), lists)

    def outcomes(self) -> Outcomes:
        """What users did after the published lists, as `recsys outcomes` says it.

        Returns:
            `figures`, a DataFrame with a row per period, list, group and metric, and `notes`.

        Raises:
            InputError: No published list is logged.
        """
        return outcomes(self.config)

    def table(self, name: str = c.RECOMMENDATIONS) -> pd.DataFrame:
        """A table of the live run, whole and in no particular order.

        Args:
            name: As for `recsys export --table`.
        """
        return read_rows(self._live(), name).read_pandas()

    def recommend(
        self,
        users: Id | Request | Iterable[Id | Request],
        top_n: int | None = None,
        list: str | None = None,
    ) -> pd.DataFrame:
        """Lists from the live model.

        Args:
            users: Ids, known or not, or Requests. Those add posts, recent items or attributes,
                and can exclude items, put items in order, or complete a basket.
            top_n: The length of each list or shelf, up to 1,000; by default the list's own.
            list: The name of a list in the config, for all but Requests that name their own.

        Returns:
            One row per listed item, by user as given and then by rank: `user`, `item`, `title`,
            the other columns of the table `lists`, and `predicted_rating` if the model has a rater.
        """
        recommender = self._recommender()
        asked: Sequence[Any] = [users] if is_missing(users) else listed(users, "users")
        requests = [user if isinstance(user, Request) else Request(user) for user in asked]
        requests = [each.on_list(list) for each in requests] if list else requests
        lists, index = recommender.answer(requests, top_n), recommender.index
        ids = pa.array([request.user for request in requests], pa.string()).take(lists[ROW])
        titles = index.items[c.TITLE].take(index.item_numbers(lists[c.ITEM]))
        named = lists.drop_columns(ROW).add_column(0, c.USER, ids).add_column(2, c.TITLE, titles)
        return named.to_pandas(use_threads=False)

    def audience(
        self, item: Id, top_n: int = AUDIENCE_SIZE, list: str | None = None
    ) -> pd.DataFrame:
        """The users most likely to want an item, among those who may get it.

        Args:
            item: An id that the live model knows. It may be unsold.
            top_n: The most users to give.
            list: The list whose repeats and rules hold; by default those of `recommendations`.

        Returns:
            One row per user, best first, and none for the holdout: `user`, `item`, `rank`,
            `score`, which compares across users, `is_repeat`, `run_id` and `as_of`.

        Raises:
            InputError: The item or the list is unknown, or the item is denied or not available.
        """
        live, wanted = self._live(), as_id(item, "item")
        return read_audience(live, self._recommender(live), wanted, top_n, list).read_pandas()

    def predict(self, pairs: Frame) -> pd.DataFrame:
        """Ratings from the live model.

        Args:
            pairs: `user` and `item`, known or not, and perhaps `time`, read as in the inputs.

        Returns:
            `pairs` with `predicted_rating`, and `rating_basis`: history, unknown_user,
            unknown_item or unknown_both.
        """
        rows = pairs.toArrow().to_pandas() if isinstance(pairs, SparkFrame) else pairs
        if not {c.USER, c.ITEM} <= set(rows.columns):
            raise InputError("pairs needs the columns user and item.")
        asked = {name: pa.array(as_ids(rows[name], name), pa.string()) for name in (c.USER, c.ITEM)}
        table = pa.table(asked | ({c.TIME: _cells(rows[c.TIME])} if c.TIME in rows else {}))
        rated = self._recommender().rate(table, times_of(table, self.config, "pairs"))
        added = (c.PREDICTED_RATING, c.RATING_BASIS)
        return rows.assign(**{name: rated[name].to_numpy() for name in added})

    def topics_over_time(self, user: Id) -> pd.DataFrame:
        """What a user's activity was about. It needs topics, and a unified ranker.

        Args:
            user: An id that the live model knows.

        Returns:
            `network`, `interval_end`, `topic`, its top `words`, and its `weight` in that interval.
        """
        return inspection.topics_over_time(self._recommender().artifact, user)

    def attention(self, user: Id) -> pd.DataFrame:
        """How much each past interval counts towards a user's list, in a unified ranker's towers.

        Args:
            user: An id that the live model knows.

        Returns:
            `network`, `interval_end` and `weight`, from 0 to 1.
        """
        return inspection.attention(self._recommender().artifact, user)

    def _recommender(self, live: Run | None = None) -> Recommender:
        live = live or self._live()
        if (recommender := self._loaded.get(live.id)) is None:
            self._loaded.clear()
            recommender = self._loaded[live.id] = open_recommender(live.model)
        return recommender

    def _live(self) -> Run:
        return Workspace(self.config).require_live()


def _with_warnings(result: Result) -> Run:
    messages = [*result.run.record.warnings, *result.warnings]
    if result.outcome not in (Outcome.PUBLISHED, Outcome.UNCHANGED):
        messages.append(result.outcome.value)
    for message in messages:
        warnings.warn(message, stacklevel=3)
    return result.run


def _mapped(frame: Frame, kind: Any, attributes: Mapping[str, Any]) -> tuple[Frame, dict[str, Any]]:
    """The frame with only its attributes and the columns that `kind` has a key for; its mapping."""
    columns: dict[str, Any] = {name: name for name in frame.columns if name in kind.model_fields}
    more = [each.get("column") if isinstance(each, dict) else each for each in attributes.values()]
    for name in more:
        if name not in list(frame.columns):
            problem = unknown_name("column", name, list(map(str, frame.columns)))
            raise ConfigError(f"from_frames: attributes: {problem}")
    kept = frame[[name for name in frame.columns if name in columns or name in more]]
    return kept, columns | ({"attributes": dict(attributes)} if attributes else {})


def _cells(column: pd.Series) -> pa.Array:
    """A column of Python objects may mix types, so it goes as text."""
    if column.dtype != object and column.dtype != "category":
        return pa.array(column)
    return pa.array([None if is_missing(each) else str(each) for each in column], pa.string())
