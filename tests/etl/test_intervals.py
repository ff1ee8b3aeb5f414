from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys.config.period import Period, day_number
from recsys.etl.activity import activity_of
from recsys.etl.cutoff import visible_at
from recsys.etl.ids import build_index
from recsys.etl.intervals import (
    choose_interval,
    interval_of_log,
    timeline_back_from,
)
from recsys.etl.topics import count_text
from recsys.ingest import read_inputs
from recsys.serving.text_model import TextModel
from recsys.storage import write_from_task
from tests.shop import tiny_shop
from tests.tables import tables_of

AS_OF = date(2024, 3, 31)
TODAY = day_number(AS_OF)


@pytest.mark.parametrize(
    ("period", "step"),
    [
        (Period(1, "d"), lambda n: pd.DateOffset(days=n)),
        (Period(14, "d"), lambda n: pd.DateOffset(days=14 * n)),
        (Period(1, "mo"), lambda n: pd.DateOffset(months=n)),
    ],
)
def test_buckets_match_pandas(spark, tmp_path, period, step):
    random = np.random.default_rng(0)
    daily = pd.DataFrame(random.integers(1, 4, (900, 3)), columns=["user", "feature", "units"])
    daily["day"] = TODAY - random.integers(1, 130, len(daily))
    timeline = timeline_back_from(AS_OF, period, daily["day"].min())
    texts = [f"Word{word},\t" * n for word, n in zip(daily["feature"], daily["units"], strict=True)]
    posts = tables_of(spark, {"user": daily["user"], "time": daily["day"] + 0.5, "text": texts})

    def save(part, topics, terms):
        write_from_task(pa.table(terms), tmp_path / f"{part}.parquet")

    count_text(posts, 1, TextModel([f"word{n}" for n in range(4)], None), timeline, 2, save)
    found, keys = pd.read_parquet(tmp_path), ["user", "interval", "feature"]

    edges = [pd.Timestamp(AS_OF) - step(n) for n in range(130, -1, -1)]
    daily["interval"] = 129 - pd.cut(
        pd.to_datetime(daily["day"], unit="D"), edges, right=False, labels=False
    )
    expected = daily.groupby(keys)["units"].sum()
    assert found.set_index(keys)["count"].to_dict() == pytest.approx(expected.to_dict())
    assert timeline.n_intervals == daily["interval"].max() + 1


@pytest.mark.parametrize(
    ("gap", "span", "life", "days"),
    [
        (1, 0.2, 0, 1),
        (2, 10, 5, 1),
        (9, 400, 0.4, 1),
        (1, 400, 200, 4),
        (2.4, 400, 200, 7),
        (2.5, 400, 200, 14),
        (np.inf, 600, 200, 28),
        (200, 9000, 900, 56),
    ],
)
def test_the_interval_is_the_nearest_step_on_a_log_scale(gap, span, life, days):
    assert choose_interval(gap, span, life) == Period(days, "d")


def test_the_interval_comes_from_returning_users_and_the_visible_bulk_of_the_log(spark, tmp_path):
    """Regulars come every 7 days for 60 weeks, twice in the day, and then every day."""
    ago = [*range(1, 420, 7), *range(-400, 0)]
    rows = [(f"u{n}", item, TODAY - days) for n in range(3) for days in ago for item in "ab"]
    rows += [(f"once{n}", "a", TODAY - 1 - n) for n in range(20)]
    rows += [("stray", "a", 1000), ("stray", "a", 9000)]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    shop = tiny_shop(tmp_path)
    log.assign(time=pd.to_datetime(log["time"], unit="D")).to_csv(tmp_path / "interactions.csv")
    inputs = read_inputs(spark, shop.config().inputs, "UTC", tmp_path / "inputs")

    def derived(as_of, *overrides):
        return str(interval_of_log(visible_at(inputs, shop.config(*overrides), as_of), as_of))

    assert derived(AS_OF, "history=40d") == "2d"
    assert derived(date(2023, 4, 25)) == "4d"  # a twentieth of the 70 days that it then spans
    assert derived(AS_OF, "history=5d") == "1d"  # nobody returns
    visible = visible_at(inputs, shop.config(), AS_OF)
    index, _ = build_index(visible, activity_of(visible, []), shop.config(), AS_OF)
    assert (index.interval, len(index.users)) == ("28d", 24)
    assert set(np.diff(index.timeline.cutoffs)) == {-28}

    news = log.assign(item=log["time"], time=pd.to_datetime(log["time"], unit="D"))
    news.to_csv(tmp_path / "interactions.csv")
    inputs = read_inputs(spark, shop.config().inputs, "UTC", tmp_path / "news")
    assert derived(AS_OF) == "1d"  # each item lives for a day
