"""One split made ready: the nightly job's features without the test rows, and those rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from io import BytesIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys.columns import ITEM, RATING, TIME, USER
from recsys.config.job import Config
from recsys.config.period import day_number
from recsys.data.index import NUMBER
from recsys.data.snapshot import Snapshot
from recsys.etl import feedback
from recsys.etl.cutoff import visible_at
from recsys.etl.store import DAILY_COUNTS, FeatureStore
from recsys.evaluation.splits import Split, Window, draw
from recsys.ingest import Inputs
from recsys.models.base import Runtime
from recsys.models.rating.base import RatingData
from recsys.pipeline import Monitor
from recsys.pipeline.feature_stages import FeatureStages
from recsys.storage import (
    Place,
    remove_tree,
    write_atomically,
)

MAX_RATING_USERS = 100_000


@dataclass(frozen=True)
class Fold:
    """Work is done when first needed and kept in `folder`, which is named for all it rests on."""

    config: Config
    inputs: Inputs
    split: Split
    hidden: list[str]
    folder: Place
    monitor: Monitor

    @property
    def is_backtest(self) -> bool:
        return isinstance(self.split, Window)

    def prepare(self, for_ratings: bool) -> None:
        own = ["ratings", "neighbourhoods"] if for_ratings else ["topics", "intervals"]
        self._build("index", *own)

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(self.folder / "features")

    @cached_property
    def snapshot(self) -> Snapshot:
        self.prepare(for_ratings=False)
        return self.store.snapshot()

    @cached_property
    def rating_data(self) -> RatingData:
        self.prepare(for_ratings=True)
        return self.store.rating_data()

    @cached_property
    def choices(self) -> pd.DataFrame:
        """(user, item, chosen) in numbers, for the users and items known at the date.

        `chosen` is true for a goal event among the test rows, and false for an item that the
        user had in a row that is hidden from the models.
        """
        self._build("index")
        return self._numbered(self._kept("choices", self._choices)).query("user >= 0 and item >= 0")

    @cached_property
    def candidates(self) -> np.ndarray:
        """(items,) what may be listed; with `new_items`, only items whose events are hidden."""
        self._build("index")
        available = self.store.index.listable
        if not self.config.evaluation.new_items:
            return available
        items = self.store.items(self.inputs.items.sparkSession).where(self._is_new_item)
        return available & np.isin(np.arange(len(available)), items.toArrow()[NUMBER].to_numpy())

    @cached_property
    def test_ratings(self) -> pd.DataFrame:
        """(user, item, rating, time, id) in numbers, where -1 is unknown. `id` is the user's."""
        self._build("index")
        rows = self._kept("test_ratings", self._test_ratings)
        return self._numbered(rows).assign(id=rows[USER])

    @cached_property
    def _stages(self) -> FeatureStages:
        learned = self.inputs.interactions.where(~self._is_new_item).join(
            self._hidden, USER, "anti"
        )
        if not isinstance(self.split, Window):
            learned = learned.where(self.split.is_learned(self.config.seed))
        # A hidden user who has no posts still exists, and gets what anyone unknown would get.
        earlier = visible_at(self.inputs, self.config, self.split.as_of).interactions
        signed_up = self._hidden.join(earlier, USER, "semi")
        users = self.inputs.users.unionByName(signed_up, allowMissingColumns=True)
        inputs = replace(self.inputs, interactions=learned, users=users)
        runtime = Runtime(self.config.seed, progress=self.monitor.progress)
        return FeatureStages(
            self.config, inputs, self.split.as_of, self.store, runtime, True, bool(self.hidden)
        )

    def _build(self, *stages: str) -> None:
        for stage in stages:
            done = self.folder / f"{stage}.done"
            if not done.exists():
                with self.monitor.stage(f"{self.split}: {stage}"):
                    getattr(self._stages, stage)()
                done.touch()
                if stage == "intervals":
                    remove_tree(self.store.folder / DAILY_COUNTS)

    def _choices(self) -> DataFrame:
        rows, rules = self._marked(), self.config.feedback
        tested = rows.where("tested")
        chosen = feedback.daily_events(tested, rules, self._stages.lowest_like).where("goal")
        earlier = rows.where("NOT tested")
        unseen = earlier.join(self._hidden, USER, "semi").unionByName(
            earlier.where(self._is_new_item)
        )
        had = feedback.daily_events(unseen, rules, None).where("had")
        return chosen.select(USER, ITEM, F.lit(True).alias("chosen")).union(
            had.select(USER, ITEM, F.lit(False))
        )

    def _test_ratings(self) -> DataFrame:
        share = MAX_RATING_USERS / len(self.store.index.users)
        tested = self._marked().where("tested").where(draw(self.config.seed + 2, USER) < share)
        return feedback.latest_ratings(tested).select(USER, ITEM, RATING, TIME)

    def _marked(self) -> DataFrame:
        """All interactions up to the end of the test, with `tested`."""
        split = self.split
        end = split.end if isinstance(split, Window) else split.as_of
        whole_history = self.config.model_copy(update={"history": None})
        rows = visible_at(self.inputs, whole_history, end).interactions
        if isinstance(split, Window):
            return rows.withColumn("tested", F.col(TIME) >= day_number(split.as_of))
        return rows.withColumn("tested", split.is_tested(self.config.seed))

    @property
    def _is_new_item(self) -> Column:
        return draw(self.config.seed + 3, ITEM) < self.config.evaluation.new_items

    @cached_property
    def _hidden(self) -> DataFrame:
        ids = pa.table({USER: pa.array(self.hidden, pa.string())})
        return self.inputs.interactions.sparkSession.createDataFrame(ids)

    def _kept(self, name: str, compute: Callable[[], DataFrame]) -> pd.DataFrame:
        return kept_table(
            self.folder / f"{name}.parquet",
            lambda: compute().toArrow().to_pandas().sort_values([USER, ITEM], ignore_index=True),
        )

    def _numbered(self, rows: pd.DataFrame) -> pd.DataFrame:
        index = self.store.index
        numbers: dict[str, np.ndarray] = {
            USER: index.user_numbers(rows[USER]),
            ITEM: index.item_numbers(rows[ITEM]),
        }
        return rows.assign(**numbers)


def kept_table(file: Place, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    if not file.exists():
        write_atomically(file, compute().to_parquet())
    return pd.read_parquet(BytesIO(file.read_bytes()))
