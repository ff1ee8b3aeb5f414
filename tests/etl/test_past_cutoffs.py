"""A snapshot's past, against the features of a real night on that date."""

from datetime import date, datetime

import numpy as np
import pandas as pd

from recsys.config.period import day_number, local_moment
from recsys.etl.cutoff import visible_at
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


def test_at_a_time_of_day_the_past_is_what_a_run_at_that_hour_saw(spark, tmp_path):
    """The clocks go forward between the two. Items and posts come on both sides of the hour."""
    random, start = np.random.default_rng(0), pd.Timestamp("2025-03-26")

    def rows(size):
        hours = np.append(random.integers(8 * 24, size=size - 1), 3 * 24 + 14)
        time = start + pd.to_timedelta(hours, "h")
        return pd.DataFrame(
            {"user": random.integers(4, size=size), "item": hours // 9, "time": time}
        )

    shop = tiny_shop(tmp_path, interval="1d", timezone="Europe/Berlin")
    events, posts = rows(500), rows(300).assign(item=random.integers(3, size=300))
    events.to_csv(tmp_path / "interactions.csv", index=False)
    posts.to_csv(tmp_path / "posts.csv", index=False)
    source = "{path: posts.csv, columns: {user: user, item: item, time: time}}"
    config = shop.config(f"inputs.sources={{other: {source}}}")
    inputs = read_inputs(spark, config.inputs, config.timezone, tmp_path / "inputs")
    store = FeatureStore(tmp_path / "features")
    stages = FeatureStages(config, inputs, datetime(2025, 4, 1, 14), store, Runtime(), False)
    for stage in (stages.index, stages.topics, stages.intervals):
        stage()

    tonight, ids = store.snapshot(), store.index.items["item"].to_numpy().astype(int)
    for back in range(5):
        past, moment = (
            tonight.earlier(back),
            pd.Timestamp("2025-04-01 14:00") - pd.Timedelta(days=back),
        )
        seen = events[events["time"] < moment]
        assert past.timeline.as_of == day_number(moment)
        assert past.users.events.weight.sum() == len(seen)
        assert past.users.terms.count.sum() == (posts["time"] < moment).sum()
        assert set(ids[past.catalogue.available(past.timeline.as_of)]) == set(seen["item"])
        assert set(ids[np.isfinite(past.catalogue.launch)]) == set(seen["item"])


def test_an_hour_that_the_clocks_repeat_is_cut_at_its_first_passing(spark, tmp_path):
    config = tiny_shop(tmp_path, timezone="Europe/Berlin").config()
    times = {"first": "02:15+02:00", "later": "02:45+02:00", "repeated": "02:15+01:00"}
    rows = [f"u,{item},2025-10-26T{time}" for item, time in times.items()]
    (tmp_path / "interactions.csv").write_text("\n".join(["user,item,time", *rows]))
    inputs = read_inputs(spark, config.inputs, config.timezone, tmp_path / "inputs")
    moment = local_moment(datetime.fromisoformat("2025-10-26T00:30Z"), config.timezone)
    assert moment == datetime(2025, 10, 26, 2, 30)
    seen = visible_at(inputs, config, moment).interactions
    assert seen.collect()["item"].to_pylist() == ["first"]
