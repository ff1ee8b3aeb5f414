"""Crossloop from Python: DataFrames in, pandas DataFrames out."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame as SparkFrame

from recsys import columns as c
from recsys.config.inputs import InteractionColumns, ItemColumns, SourceColumns, UserColumns
from recsys.config.job import Config
from recsys.config.loading import load_config, make_config
from recsys.data.ids import Id, as_ids, is_missing, listed
from recsys.errors import BusyError, ConfigError, InputError
from recsys.evaluation.evaluating import Evaluated, evaluate
from recsys.evaluation.model_specs import choose_models
from recsys.generator.demo import write_demo
from recsys.ingest.pairs import times_of
from recsys.pipeline.nightly import run_nightly
from recsys.publish.pointer import Outcome
from recsys.publish.tables import open_table, titles
from recsys.serving import inspection
from recsys.serving.fresh_activity import Request
from recsys.serving.recommender import ROW, Recommender
from recsys.workspace.folder import Workspace
from recsys.workspace.frames import Frame, next_copy, write_copy
from recsys.workspace.run import Run


@dataclass(frozen=True)
class Crossloop:
    """One recommender: a config and its workspace, the same that the commands use."""

    config: Config

    @classmethod
    def open(cls, conf: Path | str, *overrides: str) -> Self:
        """Each override is `dotted.key=value`."""
        return cls(load_config(conf, overrides))

    @classmethod
    def demo(cls, *overrides: str, folder: Path | str = "work/demo") -> Self:
        """On the generated sample."""
        return cls.open(write_demo(Path(folder)), *overrides)

    @classmethod
    def from_frames(
        cls,
        workspace: Path | str,
        interactions: Frame,
        items: Frame | None = None,
        users: Frame | None = None,
        sources: Mapping[str, Frame] | None = None,
        **settings: Any,
    ) -> Self:
        """Columns are found by their config names: user, item, time, rating, text and so on.

        The frames are copied to a new folder in the workspace, so a lazy frame may read an
        earlier copy. `settings` are the config's other keys. Raises BusyError during a run.
        """
        if "://" in str(workspace):
            raise ConfigError("from_frames: workspace must be a local folder.")
        home = Path(workspace).resolve()
        folder, frames = next_copy(home), dict[str, Frame]()

        def planned(name: str, frame: Frame | None, columns: Any) -> dict[str, Any] | None:
            if frame is None:
                return None
            frames[name] = _mapped(frame, columns)
            # A frame's ids are values already, whatever they look like.
            columns = {key: key for key in frames[name].columns}
            return {"path": folder / name, "columns": columns, "formulas": "text"}

        inputs = {
            "interactions": planned("interactions", interactions, InteractionColumns),
            "items": planned("items", items, ItemColumns),
            "users": planned("users", users, UserColumns),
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
        """The nightly job. Raises RefusedError if the gate refuses; its doubts are warnings."""
        result = run_nightly(self.config, as_of, full=full)
        messages = [*result.run.record.warnings, *result.warnings]
        if result.outcome not in (Outcome.PUBLISHED, Outcome.UNCHANGED):
            messages.append(result.outcome.value)
        for message in messages:
            warnings.warn(message, stacklevel=2)
        return result.run

    def evaluate(self, models: Sequence[str] = (), lists: Path | None = None) -> Evaluated:
        return evaluate(self.config, choose_models(self.config, models), lists)

    def table(self, name: str = c.RECOMMENDATIONS) -> pd.DataFrame:
        """A published table, whole."""
        return open_table(self._live(), name).to_table().to_pandas()

    def recommend(
        self, users: Id | Request | Iterable[Id | Request], top_n: int | None = None
    ) -> pd.DataFrame:
        """Lists for user ids, known or not, or for Requests that add posts or recent items."""
        live = self._live()
        asked: list[Any] = [users] if is_missing(users) else listed(users, "users")
        requests = [user if isinstance(user, Request) else Request(user) for user in asked]
        lists = Recommender(live.model).answer(requests, top_n).to_pandas()
        lists.insert(0, c.USER, [requests[row].user for row in lists.pop(ROW)])
        lists.insert(2, c.TITLE, lists[c.ITEM].map(titles(live)))
        return lists

    def predict(self, pairs: Frame) -> pd.DataFrame:
        """`pairs` (user, item and perhaps time) with predicted_rating and rating_basis added."""
        rows = pairs.toArrow().to_pandas() if isinstance(pairs, SparkFrame) else pairs
        if not {c.USER, c.ITEM} <= set(rows.columns):
            raise InputError("pairs needs the columns user and item.")
        asked = {name: pa.array(as_ids(rows[name], name), pa.string()) for name in (c.USER, c.ITEM)}
        table = pa.table(asked | ({c.TIME: _cells(rows[c.TIME])} if c.TIME in rows else {}))
        rated = Recommender(self._live().model).rate(table, times_of(table, self.config, "pairs"))
        added = (c.PREDICTED_RATING, c.RATING_BASIS)
        return rows.assign(**{name: rated[name].to_numpy() for name in added})

    def topics_over_time(self, user: Id) -> pd.DataFrame:
        """(network, interval_end, topic, words, weight): what the user's activity was about."""
        return inspection.topics_over_time(Recommender(self._live().model).artifact, user)

    def attention(self, user: Id) -> pd.DataFrame:
        """(network, interval_end, weight): how much each past interval counts towards the list."""
        return inspection.attention(Recommender(self._live().model).artifact, user)

    def _live(self) -> Run:
        return Workspace(self.config).require_live()


def _mapped(frame: Frame, columns: Any) -> Frame:
    """With only the columns that the config has a key for."""
    return frame[[name for name in frame.columns if name in columns.model_fields]]


def _cells(column: pd.Series) -> pa.Array:
    """A column of Python objects may mix types, so it goes as text."""
    if column.dtype != object and column.dtype != "category":
        return pa.array(column)
    return pa.array([None if is_missing(each) else str(each) for each in column], pa.string())
