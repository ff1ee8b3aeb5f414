"""A snapshot's past, against the features of a real night on that date."""

from datetime import date

import numpy as np
import pandas as pd

from recsys.etl.store import FeatureStore
from recsys.ingest import read_inputs
from recsys.models.base import Runtime
from recsys.pipeline.feature_stages import FeatureStages
from tests.shop import tiny_shop


def test_later_ratings_neither_erase_nor_revive_earlier_interest(spark, tmp_path):
    random, size = np.random.default_rng(0), 500
    rows = {
        "user": random.integers(12, size=size),
        "item": random.integers(8, size=size),
        "time": pd.Timestamp("2025-01-01")
        + pd.to_timedelta(random.integers(56, size=size) * 12, "h"),
        "rating": random.choice([np.nan, np.nan, np.nan, 1, 2, 3, 4, 5], size),
        "event": random.choice(["view", "buy"], size),
    }
    shop = tiny_shop(tmp_path, interval="7d", feedback={"predict": ["buy"]})
    pd.DataFrame(rows).to_csv(tmp_path / "interactions.csv", index=False)
    config = shop.config(*(f"inputs.interactions.columns.{key}={key}" for key in rows))
    inputs = read_inputs(spark, config.inputs, "UTC", tmp_path / "inputs")

    def night(day):
        store = FeatureStore(tmp_path / str(day))
        stages = FeatureStages(config, inputs, date(2025, 1, day), store, Runtime(), False)
        for stage in (stages.index, stages.topics, stages.intervals):
            stage()
        return store.snapshot()

    tonight, then = night(29), night(15).users.events
    for past in (tonight.earlier(2), tonight.earlier(1).earlier(1)):
        for column in ("user", "item", "time", "weight", "goal", "had"):
            np.testing.assert_array_equal(getattr(past.users.events, column), getattr(then, column))
    now = tonight.users.events.weight[tonight.users.events.time <= then.time.max()]
    assert (now > then.weight).any() and (now < then.weight).any()
