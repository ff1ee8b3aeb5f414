"""Crossloop from Python: DataFrames in, pandas DataFrames out."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Self, TypeAlias

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame as SparkFrame

from recsys import columns as c
from recsys.config.inputs import InteractionColumns, ItemColumns, SourceColumns, UserColumns
from recsys.config.job import Config
from recsys.config.loading import load_config, make_config
from recsys.errors import InputError
from recsys.evaluation.contenders import choose_contenders
from recsys.evaluation.evaluating import Evaluated, evaluate
from recsys.generator.demo import write_demo
from recsys.pipeline.nightly import run_nightly
from recsys.pipeline.run import Run
from recsys.pipeline.tables import open_table, titles
from recsys.pipeline.workspace import Workspace
from recsys.recommender import inspection
from recsys.recommender.fresh_activity import Request
from recsys.recommender.recommender import ROW, Recommender
from recsys.storage import spark_url

Frame: TypeAlias = pd.DataFrame | SparkFrame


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

        The frames are copied into the workspace. `settings` are the config's other keys.
        """
        folder = Path(workspace).resolve() / "frames"
        inputs = {
            "interactions": _saved(interactions, folder / "interactions", InteractionColumns),
            "items": _saved(items, folder / "items", ItemColumns),
            "users": _saved(users, folder / "users", UserColumns),
            "sources": {
                name: _saved(posts, folder / f"source-{number}", SourceColumns)
                for number, (name, posts) in enumerate((sources or {}).items())
            },
        }
        given = {"name": "crossloop", **settings, "workspace": folder.parent, "inputs": inputs}
        return cls(make_config(given, Path.cwd(), "from_frames"))

    def run(self, as_of: date | None = None, full: bool = False) -> Run:
        """The nightly job. Raises RefusedError if the gate refuses."""
        return run_nightly(self.config, as_of, full=full).run

    def evaluate(self, models: Sequence[str] = (), lists: Path | None = None) -> Evaluated:
        return evaluate(self.config, choose_contenders(self.config, models), lists)

    def table(self, name: str = c.RECOMMENDATIONS) -> pd.DataFrame:
        """A published table, whole."""
        return open_table(self._live(), name).to_table().to_pandas()

    def recommend(self, users: Sequence[str | Request], top_n: int | None = None) -> pd.DataFrame:
        """Lists for user ids, known or not, or for Requests that add posts or recent items."""
        live = self._live()
        requests = [user if isinstance(user, Request) else Request(str(user)) for user in users]
        lists = Recommender(live.model).answer(requests, top_n).to_pandas()
        lists.insert(0, c.USER, [requests[row].user for row in lists.pop(ROW)])
        lists.insert(2, c.TITLE, lists[c.ITEM].map(titles(live)))
        return lists

    def predict(self, pairs: Frame) -> pd.DataFrame:
        """`pairs` with predicted_rating and rating_basis added."""
        rows = pairs.toArrow().to_pandas() if isinstance(pairs, SparkFrame) else pairs
        if not {c.USER, c.ITEM} <= set(rows.columns):
            raise InputError("pairs needs the columns user and item.")
        ids = pa.table({name: pa.array(rows[name]).cast(pa.string()) for name in (c.USER, c.ITEM)})
        rated = Recommender(self._live().model).rate(ids)
        added = (c.PREDICTED_RATING, c.RATING_BASIS)
        return rows.assign(**{name: rated[name].to_numpy() for name in added})

    def topics_over_time(self, user: str) -> pd.DataFrame:
        """(network, interval_end, topic, words, weight): what the user's activity was about."""
        return inspection.topics_over_time(Recommender(self._live().model).artifact, user)

    def attention(self, user: str) -> pd.DataFrame:
        """(network, interval_end, weight): how much each past interval counts towards the list."""
        return inspection.attention(Recommender(self._live().model).artifact, user)

    def _live(self) -> Run:
        return Workspace(self.config).require_live()


def _saved(frame: Frame | None, folder: Path, columns: Any) -> dict[str, Any] | None:
    if frame is None:
        return None
    names = [name for name in frame.columns if name in columns.model_fields]
    shutil.rmtree(folder, ignore_errors=True)
    if isinstance(frame, SparkFrame):
        frame.select(names).write.parquet(spark_url(folder))
    else:
        folder.mkdir(parents=True)
        frame[names].to_parquet(folder / "rows.parquet", index=False)
    return {"path": folder, "columns": {name: name for name in names}}
