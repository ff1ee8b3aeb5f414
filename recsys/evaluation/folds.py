"""One split made ready: the nightly job's features without the test rows, and those rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys.columns import ITEM, RATING, TIME, USER
from recsys.config.job import Config
from recsys.config.period import PAPERS_INTERVAL, day_number
from recsys.data.index import NUMBER
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Counts, Snapshot, Users
from recsys.data.state import COLUMN_TYPES, TERM_COUNTS, TOPIC_COUNTS, by_user, join_parts
from recsys.datasets import dataset_batches
from recsys.etl import feedback
from recsys.etl.cutoff import visible_at
from recsys.etl.ids import with_numbers
from recsys.etl.intervals import timeline_back_from
from recsys.etl.returns import with_every_return
from recsys.etl.store import DAILY_COUNTS, FeatureStore
from recsys.evaluation.model_specs import ModelSpec
from recsys.evaluation.splits import Split, Window, draw
from recsys.ingest import Inputs
from recsys.ingest.saved import SOURCE
from recsys.models.base import Model, Runtime
from recsys.models.ranking.base import Ranker
from recsys.models.rating.base import RatingData
from recsys.pipeline import Monitor
from recsys.pipeline.feature_stages import FeatureStages
from recsys.storage import Place, parquet_dataset, remove_tree, spark_url
from recsys.training.sizing import ON_THE_DRIVER, Size, Workers, choose_workers
from recsys.workspace.run import INTERACTIONS

CHOICES, NEW_ITEMS, TEST_RATINGS = "choices", "new_items", "test_ratings"
MAX_RATING_USERS = 100_000


@dataclass(frozen=True)
class FoldData:
    """One worker's share of a prepared fold. It reads `folder`, and needs no Spark."""

    config: Config
    folder: Place
    group: ProcessGroup = SINGLE_PROCESS
    _read: dict[bool, Snapshot] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def store(self) -> FeatureStore:
        return FeatureStore(self.folder / "features")

    def snapshot(self, samples_sources: bool = False) -> Snapshot:
        """As the nightly job reads it for such a ranker. Only the last one asked for is kept."""
        if samples_sources not in self._read:
            self._read.clear()
            self._read[samples_sources] = self.store.snapshot(self.group, samples_sources)
        # The Jaccard table may be written after an earlier model has read the rows.
        has_table = _marker(self.folder, "neighbourhoods").exists()
        neighbours = self.store.neighbours if has_table else None
        return replace(self._read[samples_sources], neighbours=neighbours)

    def snapshot_for(self, ranker: Ranker) -> Snapshot:
        """Events do not depend on the interval, so the papers' one takes only other cut-offs."""
        data = self.snapshot(ranker.samples_sources)
        if not (ranker.keeps_papers_interval and self.config.derives_interval):
            return data
        first = self.group.min(np.array([data.users.events.time.min(initial=np.inf)]))[0]
        timeline = timeline_back_from(self.store.index.as_of, PAPERS_INTERVAL, first)
        return replace(data, timeline=timeline)

    def whole_users(self, data: Snapshot, rows: np.ndarray) -> Users:
        """The snapshot's users, of whom those at `rows` are sure to have their source rows."""
        if data.sampled is None:
            return data.users
        own = data.users.index
        is_wanted = np.zeros(len(self.store.index.users), bool)
        is_wanted[own[rows]] = True
        buckets = np.unique(own[rows] % self.store.index.n_buckets).tolist()

        def read(table: str) -> Counts:
            types, parts = COLUMN_TYPES[table], []
            for batch in dataset_batches(self.store.dataset(table), list(types), buckets):
                kept = is_wanted[batch[USER]]
                parts.append({name: column[kept] for name, column in batch.items()})
            found = by_user(Counts, join_parts(parts, types))
            return replace(found, user=np.searchsorted(own, found.user).astype(np.int32))

        return replace(data.users, topics=read(TOPIC_COUNTS), terms=read(TERM_COUNTS))

    @cached_property
    def rating_data(self) -> RatingData:
        return self.store.rating_data(self.group)

    def choices(self, data: Snapshot) -> pd.DataFrame:
        """(user, item, chosen) for the items known at the date. `user` is a row of `data`.

        `chosen` is true for a goal event among the test rows, and false for an item that the
        user had in a row that is hidden from the models.
        """
        own = data.users.index
        found = parquet_dataset(self.folder / CHOICES).to_table(filter=pc.field(USER).isin(own))
        return found.to_pandas().assign(**{USER: np.searchsorted(own, found[USER].to_numpy())})

    @cached_property
    def candidates(self) -> np.ndarray:
        """(items,) what may be listed; with `new_items`, only items whose events are hidden."""
        available = self.store.index.listable
        if not self.config.evaluation.new_items:
            return available
        new = parquet_dataset(self.folder / NEW_ITEMS).to_table()[NUMBER].to_numpy()
        return available & np.isin(np.arange(len(available)), new)

    @cached_property
    def test_ratings(self) -> pd.DataFrame:
        """(user, item, rating, time, id) in numbers, where -1 is unknown. `id` is the user's.

        The first worker also takes the users who have no rating to learn from.
        """
        rows = parquet_dataset(self.folder / TEST_RATINGS).to_table().to_pandas()
        rows, index = rows.sort_values([USER, ITEM], ignore_index=True), self.store.index
        user, item = index.user_numbers(rows[USER]), index.item_numbers(rows[ITEM])
        is_own = np.isin(user, self.rating_data.ratings.user)
        is_nobodys = self.group.sum(is_own.astype(np.int32)) == 0
        numbered = rows.assign(id=rows[USER], **{USER: user, ITEM: item})
        return numbered[is_own | (is_nobodys & self.group.leads)]

    def sample(self, data: Snapshot, rows: np.ndarray) -> np.ndarray:
        """Those of the snapshot's `rows` to test: `max_users` in all, however many workers."""
        own = data.users.index[rows]
        drawn = np.random.default_rng(self.config.seed).permutation(np.sort(self.group.gather(own)))
        return rows[np.isin(own, drawn[: self.config.evaluation.max_users])]


@dataclass(frozen=True)
class Fold:
    """Work is done when first needed and kept in `folder`, which is named for all it rests on.

    `workers.count` is the number for the models that can train on several.
    """

    config: Config
    inputs: Inputs
    split: Split
    hidden: list[str]
    folder: Place
    monitor: Monitor
    workers: Workers = ON_THE_DRIVER

    @cached_property
    def data(self) -> FoldData:
        """All of it, for the driver. Each part is read when it is first asked for."""
        return FoldData(self.config, self.folder)

    def for_model(self, kind: type[Model]) -> "Fold":
        """Counts of topics by the papers' interval need features of their own, if ours differs."""
        is_papers = (
            issubclass(kind, Ranker) and kind.keeps_papers_interval and "topics" in kind.needs
        )
        return self._with_papers_interval if is_papers and self.config.derives_interval else self

    @cached_property
    def _with_papers_interval(self) -> "Fold":
        folder = self.folder.with_name(f"{self.folder.name}-{PAPERS_INTERVAL}")
        return replace(self, config=self.config.with_interval(PAPERS_INTERVAL), folder=folder)

    def prepare(self, kind: type[Model]) -> None:
        """Write what that kind of model learns from and is tested on."""
        if not issubclass(kind, Ranker):
            self._build("index", "ratings", "neighbourhoods", TEST_RATINGS)
            return
        table = ["neighbourhoods"] if kind.uses_neighbours else []
        new_items = [NEW_ITEMS] if self.config.evaluation.new_items else []
        self._build("index", "topics", "intervals", *table, CHOICES, *new_items)

    def workers_for(self, spec: ModelSpec) -> int:
        return self.workers.count if spec.kind.trains_distributed else 1

    def choose_workers(self, specs: Sequence[ModelSpec]) -> Workers:
        self._build("index")
        index, kept = self.data.store.index, {k: v.kept for k, v in self.inputs.counts.items()}
        posts = sum(kept[SOURCE + name] for name in index.sources)
        rows = kept[INTERACTIONS]
        at_most = Size(rows, rows, posts, len(index.users), len(index.items))
        return choose_workers(
            self.config,
            {each.label: each.kind for each in specs},
            at_most,
            index.n_buckets,
            lambda: self._stages.visible,
            lambda: self.spark,
            optional=[each.label for each in specs if each.optional],
            chosen_by="--models",
        )

    @property
    def spark(self) -> SparkSession:
        return self.inputs.interactions.sparkSession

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
        config, store, hides = self.config, self.data.store, bool(self.hidden)
        return FeatureStages(config, inputs, self.split.as_of, store, runtime, config.rated, hides)

    def _build(self, *stages: str) -> None:
        """Each is one of the nightly job's, or a table of test rows."""
        tests = {CHOICES: self._choices, NEW_ITEMS: self._new_items, TEST_RATINGS: self._ratings}
        for stage in stages:
            if _marker(self.folder, stage).exists():
                continue
            if stage in tests:
                tests[stage]().write.mode("overwrite").parquet(spark_url(self.folder / stage))
            else:
                with self.monitor.stage(f"{self.split}: {stage}"):
                    getattr(self._stages, stage)()
            _marker(self.folder, stage).touch()
            if stage == "intervals":
                remove_tree(self.data.store.folder / DAILY_COUNTS)

    def _choices(self) -> DataFrame:
        rows, rules = self._marked(), self.config.feedback
        tested = rows.where("tested")
        chosen = feedback.daily_events(tested, rules, self._stages.lowest_like).where("goal")
        earlier = rows.where("NOT tested")
        unseen = earlier.join(self._hidden, USER, "semi").unionByName(
            earlier.where(self._is_new_item)
        )
        had = feedback.daily_events(unseen, rules, None).where("had")
        both = chosen.select(USER, ITEM, F.lit(True).alias("chosen")).union(
            had.select(USER, ITEM, F.lit(False))
        )
        return with_numbers(both, self.data.store.folder, USER, ITEM)

    def _new_items(self) -> DataFrame:
        return self.data.store.items(self.spark).where(self._is_new_item).select(NUMBER)

    def _ratings(self) -> DataFrame:
        share = MAX_RATING_USERS / len(self.data.store.index.users)
        tested = self._marked().where("tested").where(draw(self.config.seed + 2, USER) < share)
        return feedback.latest_ratings(tested).select(USER, ITEM, RATING, TIME)

    def _marked(self) -> DataFrame:
        """All interactions up to the end of the test, with `tested`."""
        split = self.split
        end = split.end if isinstance(split, Window) else split.as_of
        whole_history = self.config.model_copy(update={"history": None})
        rows = visible_at(with_every_return(self.inputs), whole_history, end).interactions
        if isinstance(split, Window):
            return rows.withColumn("tested", F.col(TIME) >= day_number(split.as_of))
        return rows.withColumn("tested", split.is_tested(self.config.seed))

    @property
    def _is_new_item(self) -> Column:
        return draw(self.config.seed + 3, ITEM) < self.config.evaluation.new_items

    @cached_property
    def _hidden(self) -> DataFrame:
        ids = pa.table({USER: pa.array(self.hidden, pa.string())})
        return self.spark.createDataFrame(ids)


def _marker(folder: Place, stage: str) -> Place:
    """A file that says that the stage has finished."""
    return folder / f"{stage}.done"
