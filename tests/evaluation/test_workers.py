"""Evaluations of data that is large for the driver, some on real barrier tasks."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from recsys.errors import ConfigError, TrainingError
from recsys.etl.store import FeatureStore
from recsys.evaluation.evaluating import evaluate
from recsys.evaluation.evaluator import open_evaluator
from recsys.evaluation.model_specs import ModelSpec, choose_models
from recsys.evaluation.splits import Window
from recsys.models.ranking.dense import DenseRanker
from recsys.models.ranking.popularity import Pop
from recsys.pipeline import Monitor
from recsys.training import sizing
from tests.shop import AS_OF, Shop, tiny_shop

WINDOW = Window(AS_OF, date(2025, 4, 15))


def measured(config, *specs):
    with open_evaluator(config, Monitor()) as evaluator:
        (fold,) = evaluator.folds([WINDOW], specs)
        return [evaluator.measure(spec, fold, 0)[0] for spec in specs]


@pytest.mark.slow
def test_two_workers_measure_what_one_does_and_the_driver_reads_no_rows(shop, monkeypatch):
    class ByNeighbours(Pop):
        """Its sums are whole numbers, so the number of workers changes nothing."""

        uses_neighbours = True

        def fit(self, data, holdout=None, start=None):
            super().fit(data)
            self.counts += np.diff(data.neighbours().starts)

    config = shop.config("evaluation.max_users=60")
    specs = ModelSpec("ours", ByNeighbours), *choose_models(config, ["rlt", "timepop"])
    lists, ratings, recent = measured(config, *specs)
    for reader in ("snapshot", "rating_data"):
        monkeypatch.delattr(FeatureStore, reader)
    two = measured(shop.config("evaluation.max_users=60", "training.workers=2"), *specs)
    assert len(lists) == 60 and set(lists["cohort"]) == {"existing", "new"}
    pd.testing.assert_frame_equal(two[0], lists)
    pd.testing.assert_frame_equal(two[2], recent)
    pd.testing.assert_frame_equal(two[1][["user", "cohort"]], ratings[["user", "cohort"]])
    assert two[1]["rmse"].mean() == pytest.approx(ratings["rmse"].mean(), rel=0.05)


@pytest.mark.slow
def test_a_model_that_diverges_on_workers_is_an_error_that_tuning_passes_over(shop):
    class Diverging(Pop):
        def fit(self, data, holdout=None, start=None):
            self.record("loss", np.nan)

    with open_evaluator(shop.config("training.workers=2"), Monitor()) as evaluator:
        (fold,) = evaluator.folds([WINDOW])
        with pytest.raises(TrainingError, match="diverged"):
            evaluator.measure(ModelSpec("ours", Diverging), fold, 0)


def test_an_evaluation_that_cannot_fit_stops_before_it_trains(spark, tmp_path, monkeypatch):
    config = tiny_shop(tmp_path, evaluation={"split": "holdout"}).config()
    monkeypatch.setattr(sizing, "POPULARITY_BYTES", sizing.Size(events=10**12))
    with pytest.raises(ConfigError, match=r"training\.workers: Training pop.*--models"):
        evaluate(config, choose_models(config, ["pop"]))
    assert [each.stem for each in config.workspace.rglob("*.done")] == ["index"]


def test_usual_baselines_that_cannot_fit_are_left_out(spark, tmp_path, monkeypatch):
    shop = tiny_shop(tmp_path, evaluation={"split": "holdout"})
    config = shop.config()
    monkeypatch.setattr(sizing, "RANKER_BYTES", sizing.Size(events=10**12))
    notes, monitor = [], Monitor()
    monitor.note = notes.append
    result = evaluate(config, choose_models(config), monitor=monitor)
    assert set(result.findings.summary["model"]) == {"pop", "timepop", "trending"}
    assert result.left_out == ("item-knn", "ease", "listwise-mf", "trend-cf", "spark-als")
    assert "listwise-mf, trend-cf, spark-als" in notes[0]
    named = shop.config("ranking.model=listwise-mf", "evaluation.variants={trend-cf: {}}")
    optional = [each.label for each in choose_models(named) if each.optional]
    assert optional == ["pop", "timepop", "trending", "item-knn", "ease", "spark-als"]


def test_a_ranker_learns_from_sampled_sources_and_is_tested_on_whole_ones(
    spark, tmp_path, monkeypatch
):
    learned_from = []

    class BySources(DenseRanker):
        serves_new_users, n_items = True, 0

        def fit(self, data, holdout=None, start=None):
            self.n_items = data.n_items
            learned_from.append(len(data.users.terms))

        def score_all(self, users, allowed):
            scores = np.zeros(allowed.shape, np.float32)
            for rows in (users.terms, users.topics):
                np.add.at(scores, (rows.user, rows.feature % self.n_items), rows.count)
            return scores

    class Sampling(BySources):
        samples_sources = True

    monkeypatch.setattr("recsys.etl.store.SAMPLED_USERS", 40)
    monkeypatch.setattr("recsys.etl.store.SAMPLED_ROWS", 1)
    config = Shop.generate(tmp_path).config("evaluation.max_users=60", "topics.sweeps=2")
    whole, sampled = measured(config, ModelSpec("all", BySources), ModelSpec("some", Sampling))
    assert 0 < learned_from[1] < learned_from[0] / 2
    assert len(whole) == 60
    pd.testing.assert_frame_equal(sampled, whole)
