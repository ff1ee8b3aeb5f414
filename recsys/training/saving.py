"""Train the nightly models and assemble their artifact."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from recsys.config.job import Config
from recsys.features.store import FeatureStore
from recsys.metrics.statistics import Comparison
from recsys.models.base import Model, Runtime
from recsys.models.ranking.lists import ListMaker
from recsys.recommender import artifact
from recsys.recommender.state import COLUMN_TYPES
from recsys.training.ranking import train_ranker
from recsys.training.rating import train_rater
from recsys.training.setup import nightly_ranker, nightly_rater


@dataclass
class Trained:
    validation: dict[str, Comparison] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)


def train_and_save(config: Config, store: FeatureStore, folder: Path, runtime: Runtime) -> Trained:
    shutil.rmtree(folder, ignore_errors=True)
    store.index.save(folder)
    store.text_model.save(folder)
    trained, validate = Trained(), config.training.validation
    if ranker := nightly_ranker(config, runtime):
        snapshot = store.snapshot()
        trained.validation |= train_ranker(ranker, snapshot, validate)
        artifact.save_ranker(folder, str(config.ranker), ListMaker.at(snapshot, ranker))
        trained.models["ranking"] = ranker
    if rater := nightly_rater(config, runtime):
        ratings = store.rating_data()
        trained.validation |= train_rater(rater, ratings, validate)
        artifact.save_rater(folder, str(config.rater), rater, ratings)
        trained.models["rating"] = rater
    # The executors wrote the training sets by bucket, so they are the per-user state as they stand.
    # Petastorm's own metadata holds a pickle, and stays behind.
    metadata = shutil.ignore_patterns("_*", ".*")
    for table in COLUMN_TYPES:
        if store.dataset(table).exists():
            shutil.copytree(store.dataset(table), folder / artifact.STATE / table, ignore=metadata)
    artifact.save_manifest(folder, config.top_n)
    return trained
