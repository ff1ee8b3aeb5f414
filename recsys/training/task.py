"""Train the nightly models, and assemble their artifact.

Each worker reads its shard, fits and validates. The first one saves.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from recsys.columns import ITEM, USER
from recsys.config.job import Config
from recsys.data.manifest import save_manifest
from recsys.data.neighbours import Neighbours
from recsys.data.snapshot import Snapshot
from recsys.data.state import COLUMN_TYPES, STATE, copy_state
from recsys.etl.store import FeatureStore
from recsys.metrics.statistics import Comparison
from recsys.models.base import Model, Runtime, Start
from recsys.models.ranking.base import Ranker
from recsys.models.ranking.lists import ListMaker
from recsys.serving import artifact
from recsys.serving.baskets import BASKETS_FILE
from recsys.storage import Place, copy_file, remove_tree
from recsys.training.ranking import Rereadable, train_ranker
from recsys.training.rating import train_rater
from recsys.training.setup import blas_threads_for, nightly_ranker, nightly_rater
from recsys.training.sizing import Workers
from recsys.training.workers import run_on_workers

RANKING, RATING = "ranking", "rating"


@dataclass
class Trained:
    validation: dict[str, Comparison] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)

    def update(self, other: "Trained") -> None:
        for name, found in vars(other).items():
            getattr(self, name).update(found)


@dataclass(frozen=True)
class Task:
    """`champion` is the folder of the model to start from, if there is one.

    `wait_for_table` is given while Spark is still writing the Jaccard table and the baskets'.
    """

    config: Config
    features: Place
    model: Place
    champion: Place | None = None
    wait_for_table: Callable[[], None] | None = None

    def train(self, roles: list[str], runtime: Runtime) -> Trained:
        """One after the other, so that only one's data is in memory."""
        trained = Trained()
        for role in roles:
            if role == RATING and self.wait_for_table:
                self.wait_for_table()
            train = self._train_ranker if role == RANKING else self._train_rater
            trained.update(train(FeatureStore(self.features), runtime))
        return trained

    def _train_ranker(self, store: FeatureStore, runtime: Runtime) -> Trained:
        name, ranker = str(self.config.ranker), nightly_ranker(self.config, runtime)
        assert ranker is not None

        def read() -> Snapshot:
            data = store.snapshot(runtime.group, ranker.samples_sources)
            data = replace(data, further_repeats=tuple(store.index.learned_repeats[1:]))
            if ranker.samples_sources:
                data = replace(data, users=data.users.in_views())
            if self.wait_for_table is None:
                return data
            return replace(data, neighbours=partial(_once_written, self.wait_for_table, store))

        source, start = Rereadable(read), self._start("ranker", store)
        with blas_threads_for(ranker):
            validation = train_ranker(ranker, source, self.config.training.validation, start)
        maker = ListMaker.at(source.data, ranker)
        if runtime.group.leads:
            artifact.save_ranker(self.model, name, maker)
        return _described(RANKING, name, ranker, validation)

    def _train_rater(self, store: FeatureStore, runtime: Runtime) -> Trained:
        name, rater = str(self.config.rater), nightly_rater(self.config, runtime)
        assert rater is not None
        data, start = store.rating_data(runtime.group), self._start("rater", store)
        validation = train_rater(rater, data, self.config.training.validation, start)
        rated = data.rated(runtime.group)
        if runtime.group.leads:
            artifact.save_rater(self.model, name, rater, data.neighbours, rated)
        return _described(RATING, name, rater, validation)

    def _start(self, role: str, store: FeatureStore) -> Start | None:
        if self.champion is None:
            return None
        earlier, today = artifact.Artifact(self.champion), store.index
        return Start(
            earlier.arrays(role),
            earlier.index.user_numbers(today.users[USER]),
            earlier.index.item_numbers(today.items[ITEM]),
        )


def train_and_save(
    task: Task,
    runtime: Runtime,
    workers: Workers,
    spark: Callable[[], SparkSession],
    before_manifest: Callable[[], None] = lambda: None,
) -> Trained:
    """Train the nightly models, on the executors where they can and `workers` are there."""
    config, store, folder = task.config, FeatureStore(task.features), task.model
    remove_tree(folder)
    store.index.save(folder)
    store.text_model.save(folder)
    models = {RANKING: nightly_ranker(config, runtime), RATING: nightly_rater(config, runtime)}
    roles = [role for role, model in models.items() if model]
    shared = [role for role, model in models.items() if model and workers.takes(type(model))]
    trained = task.train([role for role in roles if role not in shared], runtime)
    if shared:
        work = partial(task.train, shared)
        results = run_on_workers(spark(), workers.count, config.training, config.seed, work)
        trained.update(results[0])
    # The executors wrote the training sets by bucket, so they are the per-user state as they stand.
    # Petastorm's own metadata holds a pickle, and stays behind.
    for table in COLUMN_TYPES:
        copy_state(store.dataset(table), folder / STATE / table)
    if task.wait_for_table:
        task.wait_for_table()
    copy_file(store.product_pages / BASKETS_FILE, folder / BASKETS_FILE)
    before_manifest()
    save_manifest(folder, config.top_n)
    return trained


def _once_written(wait: Callable[[], None], store: FeatureStore) -> Neighbours:
    wait()
    return store.neighbours()


def _described(role: str, name: str, model: Model, validation: dict[str, Comparison]) -> Trained:
    facts: dict[str, Any] = {"model": name, "settings": asdict(model.settings)}
    facts |= {"device": model.runtime.device, "workers": model.runtime.group.size}
    if isinstance(model, Ranker) and max(model.leaders, default=-1) >= 0:
        facts["leaders"] = list(model.leaders)
    curves = {f"{role}.{curve}": values for curve, values in model.curves.items()}
    return Trained(validation, {role: facts}, curves, {role: model.notes})
