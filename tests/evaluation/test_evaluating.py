from datetime import date

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml

from recsys.errors import ConfigError
from recsys.etl.store import FeatureStore
from recsys.evaluation.evaluating import evaluate
from recsys.evaluation.evaluator import open_evaluator
from recsys.evaluation.model_specs import choose_models
from recsys.evaluation.splits import Window, validation_splits
from recsys.evaluation.tuning import settings_to_paste, tune
from recsys.models.ranking.popularity import Pop
from recsys.pipeline import Monitor
from recsys.publish.registry.destination import tracking_uri
from tests.shop import AS_OF, WITHDRAWN, exit_code

DATED = f"evaluation.dates=[{AS_OF}]"
NOBODY_HIDDEN = "evaluation.new_users.share=0"
HIDDEN = [f"u{number}" for number in range(20, 60)]


class WithNeighbours(Pop):
    uses_neighbours = True


def means(evaluated, cohort):
    rows = evaluated.findings.summary.query("cohort == @cohort")
    return rows.pivot(index="model", columns="metric", values="mean")


def chosen_next(shop):
    """By pandas: the liked, available and not yet had items of each user in the test window."""
    earlier, items = shop.before("interactions"), shop.frames["items"]
    later = shop.frames["interactions"].drop(earlier.index).sort_values("time")
    later = later.drop_duplicates(["user", "item"], keep="last").query("rating >= 3")
    later = later[
        later["item"].isin(set(items["item"][items["released"] < AS_OF]) - set(WITHDRAWN))
    ]
    fresh = later.merge(earlier[["user", "item"]], how="left", indicator=True)
    fresh = fresh[fresh["user"].isin(earlier["user"]) & (fresh["_merge"] == "left_only")]
    return fresh.groupby("user")["item"].agg(set)


def test_a_backtest_makes_the_nightly_lists_and_scores_them_as_pandas_does(shop, tmp_path):
    assert exit_code("export", shop.conf, "--to", tmp_path / "ours.csv") == 0
    config = shop.config(NOBODY_HIDDEN)
    result = evaluate(config, choose_models(config, ["unified"]), tmp_path / "ours.csv")
    found = means(result, "existing")
    pd.testing.assert_series_equal(
        found.loc["lists in ours.csv"].dropna(), found.loc["unified"].drop("auc"), check_names=False
    )

    lists, truth = (
        shop.table().sort_values("rank").groupby("user")["item"].agg(list),
        chosen_next(shop),
    )
    hits = np.array([[item in chosen for item in lists[user]] for user, chosen in truth.items()])
    gains = 1 / np.log2(np.arange(2, 12))
    ideal = [gains[: len(chosen)].sum() for chosen in truth]
    assert found.loc["unified", "ndcg"] == pytest.approx((hits @ gains / ideal).mean())
    assert found.loc["unified", "hr"] == pytest.approx(hits.any(axis=1).mean())
    assert result.findings.summary.query("cohort == 'existing'")["users"].max() == len(truth)
    apart = result.findings.breakdown.query("cohort == 'existing'").set_index(["model", "metric"])
    assert apart.loc[("unified", "candidate_recall"), "mean"] == 1  # the catalogue is that small
    assert set(apart.loc["lists in ours.csv"].index) == {"ndcg_light", "ndcg_heavy"}
    assert result.findings.advice is None


def test_a_fold_has_the_nightly_topics_and_vocabulary(shop):
    with open_evaluator(shop.config(NOBODY_HIDDEN), Monitor()) as evaluator:
        (fold,) = evaluator.folds([Window(AS_OF, date(2025, 4, 15))])
        fold.prepare(Pop)
        nightly = FeatureStore(shop.live.folder / "features")
        np.testing.assert_array_equal(
            fold.data.snapshot().catalogue.topics, nightly.snapshot().catalogue.topics
        )
        assert fold.data.store.text_model.terms == nightly.text_model.terms


def test_hidden_users_are_new_to_every_model(shop, tmp_path):
    pd.DataFrame({"user": HIDDEN}).to_csv(tmp_path / "new.csv", index=False)
    config = shop.config(DATED, f"evaluation.new_users.path={tmp_path / 'new.csv'}")
    names = ["timepop", "source-knn", "trend-cf", "spark-als"]
    result = evaluate(config, choose_models(config, names))
    with open_evaluator(config, Monitor()) as evaluator:
        (fold,) = evaluator.folds([Window(AS_OF, date(2025, 4, 15))])
        fold.prepare(WithNeighbours)
        data, hidden = fold.data.snapshot(), fold.data.store.index.user_numbers(HIDDEN)
        assert not np.isin(data.users.events.user, hidden).any()
        pairs = data.users.matrix(data.n_items, np.ones(len(data.users.events))).toarray() > 0
        table = data.neighbours()
        one = pairs[:, np.repeat(np.arange(data.n_items), np.diff(table.starts))]
        other = pairs[:, table.neighbour]
        assert one.size
        assert table.similarity == pytest.approx((one & other).sum(0) / (one | other).sum(0))

    assert result.findings.not_serving_new_users == ["trend-cf", "spark-als"]
    assert "Cannot serve new users: trend-cf, spark-als" in result.report.read_text()
    assert "<script" not in result.report.read_text()
    assert set(means(result, "new").index) == {"timepop", "source-knn"}
    new = result.findings.summary.query("cohort == 'new' and metric == 'ndcg'").set_index("model")
    assert new.loc["timepop", "users"] >= len(set(HIDDEN) & set(chosen_next(shop).index))
    assert new.loc["source-knn", "best_baseline"] == "timepop"
    assert new.loc["source-knn", "difference"] == pytest.approx(new["mean"].diff()["source-knn"])
    assert means(result, "existing").loc["spark-als", "auc"] > 0.6


def test_items_that_nobody_has_had_are_found_by_their_text(shop):
    config = shop.config(DATED, NOBODY_HIDDEN, "evaluation.new_items=0.3", "top_n=3")
    found = means(evaluate(config, choose_models(config, ["unified", "pop"])), "existing")
    assert found.loc["pop", "auc"] == 0.5
    assert found.loc["unified", "auc"] > 0.7


def test_k_fold_tests_every_rating_once(shop):
    config = shop.config("evaluation={split: kfold, folds: 2}", NOBODY_HIDDEN)
    summary = evaluate(config, choose_models(config, ["icf"])).findings.summary
    pairs = shop.frames["interactions"].drop_duplicates(["user", "item"])
    assert summary.query("metric == 'rmse'")["cases"].sum() == len(pairs)
    errors = summary.query("cohort == 'existing'").set_index("metric")["mean"]
    assert 0.5 < errors["mae"] < errors["rmse"] < 1.3


def test_given_lists_need_a_backtest(shop, tmp_path):
    (tmp_path / "lists.csv").write_text("user,item\nu5,i9\n")
    with pytest.raises(ConfigError, match="needs a backtest"):
        evaluate(shop.config("evaluation.split=holdout"), [], tmp_path / "lists.csv")


def test_tuning_stays_before_the_test_and_prints_settings_that_load(shop):
    poor = "evaluation.variants.timepop.settings.intervals=52"
    overrides = [DATED, "tuning={trials: 4, windows: 1}", poor]
    config = shop.config(*overrides)
    with open_evaluator(config, Monitor()) as evaluator:
        assert [split.end for split in validation_splits(evaluator.inputs, config)] == [AS_OF]
    (tuned,) = tune(config, choose_models(config, ["timepop"]))

    client = mlflow.MlflowClient(tracking_uri(config))
    experiment = [client.get_experiment_by_name("shop").experiment_id]
    (parent,) = client.search_runs(experiment, "tags.kind = 'tuning'")
    trials = client.search_runs(experiment, f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    figures = [trial.data.metrics["ndcg"] for trial in trials]
    assert len(figures) == 4 and max(figures) == tuned.after > tuned.before

    variants = yaml.safe_load(settings_to_paste(config, [tuned]))["evaluation"]["variants"]
    pasted = shop.config(*overrides, f"evaluation.variants={variants}")
    assert choose_models(pasted, ["timepop"]) == [tuned.spec]
