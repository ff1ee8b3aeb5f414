"""One split made ready: the nightly job's features without the test rows, and those rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from recsys.columns import ITEM, TIME, USER
from recsys.config.job import Config
from recsys.config.period import PAPERS_INTERVAL, day_number
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Counts, Snapshot, Users
from recsys.data.state import COLUMN_TYPES, TERM_COUNTS, TOPIC_COUNTS, by_user, join_parts
from recsys.datasets import dataset_batches
from recsys.etl import feedback
from recsys.etl.cutoff import visible_at
from recsys.etl.hashing import draws, hashes
from recsys.etl.ids import with_numbers
from recsys.etl.intervals import timeline_back_from
from recsys.etl.returns import with_every_return
from recsys.etl.store import FeatureStore
from recsys.evaluation.model_specs import ModelSpec
from recsys.evaluation.splits import Split, Window, is_new_item, is_of_users, rows_per_user
from recsys.ingest import Inputs
from recsys.ingest.saved import SOURCE
from recsys.models.base import Model, Runtime
from recsys.models.ranking.base import Ranker
from recsys.models.rating.base import RatingData
from recsys.pipeline import Monitor
from recsys.pipeline.feature_stages import FeatureStages
from recsys.spark.tasks import Tables, columns_of, with_columns
from recsys.storage import Place, parquet_dataset, remove_tree, write_from_task
from recsys.training.sizing import ON_THE_DRIVER, Size, Workers, choose_workers
from recsys.workspace.run import INTERACTIONS

CHOICES, TEST_RATINGS, TESTED = "choices", "test_ratings", "tested"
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
        index = self.store.index
        if not self.config.evaluation.new_items:
            return index.listable
        return index.listable & is_new_item(self.config, index.items)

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
        self._build("index", "topics", "intervals", *table, CHOICES)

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
        return self.inputs.interactions.spark

    @cached_property
    def _stages(self) -> FeatureStages:
        config, split, is_withheld = self.config, self.split, self._is_withheld
        learned, signed_up = self.inputs.interactions.filter(lambda rows: ~is_withheld(rows)), []
        if not isinstance(split, Window):
            learned = learned.filter(partial(split.is_learned, config.seed))
        if self.hidden:
            # A hidden user who has no posts still exists, and gets what anyone unknown would get.
            earlier = rows_per_user(visible_at(self.inputs, config, split.as_of).interactions)
            signed_up = earlier[USER].filter(is_of_users(self._hidden, earlier)).to_pylist()
        inputs, store = replace(self.inputs, interactions=learned), self.data.store
        runtime = Runtime(config.seed, progress=self.monitor.progress)
        return FeatureStages(config, inputs, split.as_of, store, runtime, config.rated, signed_up)

    def _build(self, *stages: str) -> None:
        """Each is one of the nightly job's, or a table of test rows."""
        tests = {CHOICES: self._write_choices, TEST_RATINGS: self._write_ratings}
        for stage in stages:
            if _marker(self.folder, stage).exists():
                continue
            if stage in tests:
                remove_tree(self.folder / stage)
                tests[stage](self.folder / stage)
            else:
                with self.monitor.stage(f"{self.split}: {stage}"):
                    getattr(self._stages, stage)()
            _marker(self.folder, stage).touch()

    def _write_choices(self, folder: Place) -> None:
        rules, lowest = self.config.feedback, self._stages.lowest_like
        is_withheld = self._is_withheld
        rows = self._marked().filter(lambda own: own[TESTED].to_numpy() | is_withheld(own))

        def meanings(own: pa.Table) -> pa.Table:
            return with_columns(feedback.meanings(own, rules), {TESTED: own[TESTED]})

        def choices(own: pa.Table) -> pa.Table:
            events = columns_of(own)
            counts = events[feedback.HAD] & ~events[TESTED]
            tested = columns_of(own.filter(own[TESTED]))
            is_liked = True if lowest is None else ~feedback.is_disliked(tested, lowest)
            counts[events[TESTED]] = tested[feedback.GOAL] & is_liked
            return (
                own.select([USER, ITEM, TESTED])
                .rename_columns([USER, ITEM, "chosen"])
                .filter(counts)
            )

        numbered = with_numbers(rows, self.data.store.folder, USER, ITEM)
        _write_by_user(numbered.map(meanings), choices, folder)

    def _write_ratings(self, folder: Place) -> None:
        rules, seed = self.config.feedback, self.config.seed
        share = MAX_RATING_USERS / len(self.data.store.index.users)
        rows = self._marked().filter(
            lambda own: own[TESTED].to_numpy() & (draws(own, seed + 2, USER) < share)
        )

        def latest(own: pa.Table) -> pa.Table:
            """Under their ids, since the fold may not know them."""
            ids = {name: own[name].combine_chunks().dictionary_encode() for name in (USER, ITEM)}
            numbered = with_columns(own, {name: each.indices for name, each in ids.items()})
            found = feedback.latest_ratings(columns_of(numbered))
            return pa.table(found | {n: each.dictionary.take(found[n]) for n, each in ids.items()})

        _write_by_user(rows.map(partial(feedback.meanings, feedback=rules)), latest, folder)

    def _marked(self) -> Tables:
        """All interactions up to the end of the test, with TESTED."""
        split, seed = self.split, self.config.seed
        end = split.end if isinstance(split, Window) else split.as_of
        whole_history = self.config.model_copy(update={"history": None})
        rows = visible_at(with_every_return(self.inputs), whole_history, end).interactions

        def is_tested(own: pa.Table) -> np.ndarray:
            if isinstance(split, Window):
                return own[TIME].to_numpy() >= day_number(split.as_of)
            return split.is_tested(seed, own)

        return rows.map(lambda own: with_columns(own, {TESTED: is_tested(own)}))

    @property
    def _is_withheld(self) -> Callable[[pa.Table], np.ndarray]:
        """Whether each row is of a hidden user or a new item."""
        hidden, config = self._hidden, self.config
        return lambda rows: is_of_users(hidden, rows) | is_new_item(config, rows)

    @cached_property
    def _hidden(self) -> pa.Array:
        return pa.array(self.hidden, pa.string())


def _write_by_user(rows: Tables, transform: Callable[[pa.Table], pa.Table], folder: Place) -> None:
    """`transform` gets all rows of some users. There is always a file, if only for its columns."""
    by_user = rows.shuffle(lambda own: hashes(own.select([USER])), len(rows.parts))
    write_from_task(transform(rows.empty()), folder / "none.parquet")
    by_user.each(lambda number, own: write_from_task(transform(own), folder / f"{number}.parquet"))


def _marker(folder: Place, stage: str) -> Place:
    """A file that says that the stage has finished."""
    return folder / f"{stage}.done"
