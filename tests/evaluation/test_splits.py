from datetime import date

import pandas as pd
import pytest

from recsys.config.period import PAPERS_INTERVAL
from recsys.errors import InputError
from recsys.evaluation import splits
from recsys.evaluation.evaluator import open_evaluator
from recsys.evaluation.model_specs import choose_models
from recsys.evaluation.splits import Window, active_enough, hidden_users
from recsys.ingest import read_inputs
from recsys.models.ranking import ranker_type
from recsys.pipeline import Monitor
from tests.shop import tiny_shop

END = date(2025, 1, 31)


@pytest.fixture(scope="module")
def sparse(spark, tmp_path_factory):
    """User n has n events early on, and comes back once, on the nth day."""
    shop = tiny_shop(tmp_path_factory.mktemp("sparse"), interval="1d")
    rows = [(f"u{n:02}", f"i{k}", "2024-12-01") for n in range(1, 31) for k in range(n)]
    rows += [(f"u{n:02}", "new", f"2025-01-{n:02}") for n in range(1, 31)]
    pd.DataFrame(rows, columns=["user", "item", "time"]).to_csv(shop.folder / "interactions.csv")
    return shop, read_inputs(spark, shop.config().inputs, "UTC", shop.folder / "clean")


def test_windows_widen_until_they_hold_enough_users(sparse):
    shop, inputs = sparse
    assert splits.testing_splits(inputs, shop.config("evaluation={windows: 2, min_users: 5}")) == [
        Window(date(2025, 1, 21), date(2025, 1, 26)),
        Window(date(2025, 1, 26), END),
    ]
    with pytest.raises(InputError, match="not a whole interval"):
        splits.testing_splits(inputs, shop.config("interval=1y"))


def test_random_validation_rows_are_neither_tested_nor_is_the_test_learned(sparse):
    shop, inputs = sparse
    config = shop.config("evaluation.split=holdout")
    (test,), (validation,) = (
        f(inputs, config) for f in (splits.testing_splits, splits.validation_splits)
    )
    rows = inputs.interactions.collect()
    tested, validated = test.is_tested(0, rows), validation.is_tested(0, rows)
    assert tested.sum() == pytest.approx(0.2 * 495, abs=25)
    assert not (tested & (validated | validation.is_learned(0, rows))).any()
    assert validated.any() and (tested != test.is_learned(0, rows)).all()


def test_the_papers_cohorts(sparse):
    shop, inputs = sparse
    config = shop.config("evaluation={min_interactions: 11, new_users: {less_active_half: true}}")
    day = date(2025, 1, 1)
    assert hidden_users(active_enough(inputs, config, day), config, day) == [
        f"u{n}" for n in range(11, 21)
    ]


def test_a_window_is_the_nightly_horizon_unless_stated(sparse):
    shop, inputs = sparse

    def days(*overrides):
        config = shop.config("interval=null", "evaluation.dates=[2025-01-10]", *overrides)
        (window,) = splits.testing_splits(inputs, config)
        return (window.end - window.as_of).days

    assert [days("ranking.model=pop"), days("ranking.model=timepop")] == [1, 14]
    assert days("ranking.model=pop", "evaluation.window=3d") == 3


def test_the_papers_models_keep_14_days_beside_a_derived_interval(spark, tmp_path):
    shop = tiny_shop(tmp_path, ranking={"model": "pop"})
    config = shop.config()
    with open_evaluator(config, Monitor()) as evaluator:
        (fold,) = evaluator.folds([Window(date(2025, 1, 29), date(2025, 1, 31))])
        pop, timepop = choose_models(config, ["pop", "timepop"])
        evaluator.measure(timepop, fold, 0)
        seen = [fold.data.snapshot_for(each.make(evaluator.runtime)) for each in (pop, timepop)]
        assert fold.for_model(timepop.kind) is fold
        assert fold.for_model(ranker_type("tdcn")).config.interval == PAPERS_INTERVAL
    assert [each.timeline.as_of - each.timeline.cutoffs[1] for each in seen] == [1, 14]
