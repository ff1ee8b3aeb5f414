"""Runs at a time of day, and the interval that a line of runs derives and keeps."""

from datetime import date, datetime, time

import numpy as np
import pandas as pd
import pytest

from recsys.data.index import Index
from recsys.pipeline.checking import check_inputs
from recsys.publish.pointer import Outcome
from recsys.publish.registry.tracker import Tracker
from tests.shop import assert_live, exit_code, tiny_shop


@pytest.fixture
def news(spark, tmp_path):
    """Generated clicks around the clock. From 16 January on, the log is long enough for 2d."""
    shop, random = tiny_shop(tmp_path, ranking={"model": "pop"}), np.random.default_rng(0)
    minutes = random.integers(33 * 24 * 60, size=7000)
    rows = {
        "user": random.integers(60, size=len(minutes)),
        "item": minutes // 240 + random.integers(12, size=len(minutes)),
        "time": pd.Timestamp("2024-12-17") + pd.to_timedelta(minutes, "min"),
    }
    shop.frames["interactions"] = pd.DataFrame(rows)
    shop.frames["interactions"].to_csv(tmp_path / "interactions.csv", index=False)
    return shop


@pytest.mark.slow
def test_hourly_runs_follow_each_other_and_keep_the_interval_until_a_refit(news):
    first = news.run(as_of=date(2025, 1, 14)).run
    assert (first.record.interval, first.record.interval_derived) == ("1d", True)
    assert exit_code("run", news.conf, "--as-of", "2025-01-17T01:00") == 0
    early = news.live
    later = news.run(as_of=datetime(2025, 1, 17, 2)).run

    assert_live(news, later)
    assert (early.record.started_from, later.record.started_from) == (first.id, early.id)
    assert (later.record.as_of, later.record.time_of_day) == (date(2025, 1, 17), time(2))
    assert set(news.table()["as_of"]) == {date(2025, 1, 17)}
    seen = news.frames["interactions"]["time"] < "2025-01-17 02:00"
    assert later.record.domains["interactions"].rows == seen.sum()
    assert (later.record.interval, later.record.horizon) == ("1d", "1d")
    assert "2025-01-17 02:00" in later.report.read_text()
    logged = Tracker(news.config())._client.get_run(later.record.mlflow_run).data.params
    assert (logged["interval"], logged["interval_derived"], logged["horizon"]) == (
        "1d",
        "True",
        "1d",
    )

    assert news.run(as_of=datetime(2025, 1, 17, 1)).outcome == Outcome.BACKFILL
    refit = news.run(as_of=datetime(2025, 1, 17, 3), full=True).run
    assert_live(news, refit)
    assert "The interval is 2d, derived" in refit.report.read_text()


def test_a_resumed_run_has_the_interval_of_the_run_that_it_starts_from(news):
    first = news.run(as_of=date(2025, 1, 14)).run
    begun = news.run(as_of=datetime(2025, 1, 17, 1), until="ingest").run
    resumed = news.run(as_of=datetime(2025, 1, 17, 1), until="topics").run
    assert (resumed.id, resumed.record.started_from) == (begun.id, first.id)
    assert set(np.diff(Index.load(resumed.features).timeline.cutoffs)) == {-1}


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ([], "2d, derived from the log at each refit"),
        (["ranking.model=timepop"], "14d, the default of timepop"),
    ],
)
def test_check_says_where_the_interval_comes_from(news, overrides, said):
    found = check_inputs(news.config(*overrides), datetime(2025, 1, 17, 1))
    assert f"Interval and horizon: {said}." in found.notes
