"""Train the nightly models, here or on workers, and assemble their artifact."""

from collections.abc import Callable

from pyspark.sql import SparkSession

from recsys.data.state import COLUMN_TYPES, STATE
from recsys.etl.store import FeatureStore
from recsys.models.base import Runtime
from recsys.serving import artifact
from recsys.storage import copy_tree, remove_tree
from recsys.training.setup import nightly_ranker, nightly_rater
from recsys.training.task import RANKING, RATING, Task, Trained
from recsys.training.workers import train_on_workers


def train_and_save(task: Task, runtime: Runtime, spark: Callable[[], SparkSession]) -> Trained:
    config, store, folder = task.config, FeatureStore(task.features), task.model
    remove_tree(folder)
    store.index.save(folder)
    store.text_model.save(folder)
    models = {RANKING: nightly_ranker(config, runtime), RATING: nightly_rater(config, runtime)}
    roles = [role for role, model in models.items() if model]
    several = config.training.workers > 1
    shared = [
        role for role, model in models.items() if several and model and model.trains_distributed
    ]
    trained = task.train([role for role in roles if role not in shared], runtime)
    if shared:
        trained.update(train_on_workers(spark(), task, shared))
    # The executors wrote the training sets by bucket, so they are the per-user state as they stand.
    # Petastorm's own metadata holds a pickle, and stays behind.
    for table in COLUMN_TYPES:
        copy_tree(store.dataset(table), folder / STATE / table)
    artifact.save_manifest(folder, config.top_n)
    return trained
