import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys.etl.activity import activity_of
from recsys.etl.cutoff import Visible
from tests.tables import tables_of


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    rows = {
        "user": random.zipf(1.5, 600).astype(str),
        "item": random.zipf(2, 600).astype(str),
        "time": random.uniform(-5, 25, 600),
        "void": random.random(600) < 0.3,
    }
    return pd.DataFrame(rows).assign(in_history=lambda log: log["time"] > 3.5)


@pytest.fixture(scope="module")
def activity(spark, log):
    events, posts = tables_of(spark, log), pa.table(log[log["time"] > 20].drop(columns="item"))
    posts = tables_of(spark, posts.append_column("item", pa.nulls(len(posts), pa.string())))
    sources = {"unused": posts.filter(lambda rows: np.zeros(len(rows), bool)), "blog": posts}
    return activity_of(Visible(events, sources, events, events), ["unused", "blog"])


@pytest.mark.parametrize("side", ["user", "item"])
def test_ids_are_as_plain_aggregates_give_them(activity, log, side):
    recent = log[log["in_history"]].assign(day=lambda rows: rows["time"] // 1).groupby(side)
    day = recent["day"]
    gaps = (day.max() - day.min()) / (day.nunique() - 1)
    expected = {
        "first": log.groupby(side)["time"].min(),
        "first_in_history": recent["time"].min(),
        "last": log[~log["void"]].groupby(side)["time"].max(),
        "rows": log.groupby(side).size(),
        "history_rows": log.groupby(side)["in_history"].sum(),
        "spread": gaps if side == "user" else day.mean() - day.min(),
    }
    found = activity.ids(side).to_pandas().set_index("id").sort_index()
    pd.testing.assert_frame_equal(found, pd.DataFrame(expected), check_names=False)


def test_days_are_as_plain_aggregates_give_them(activity, log):
    pairs = log.assign(day=log["time"] // 1).groupby(["day", "user"], as_index=False).size()
    pairs["new"] = pairs["day"] == pairs.groupby("user")["day"].transform("min")
    days = pairs.sort_values(["size", "user"]).groupby("day")
    found = activity.days("user").set_index("day")
    assert found["active"].to_dict() == days.size().to_dict()
    assert found["new"].to_dict() == days["new"].sum().to_dict()
    assert found["top"].to_dict() == days["user"].last().to_dict()
    assert found["top_rows"].to_dict() == days["size"].max().to_dict()


def test_each_domain_has_its_own(activity, log):
    assert set(activity.ids("user", 2)["id"].to_pylist()) == set(log[log["time"] > 20]["user"])
    assert not len(activity.ids("item", 2)) and activity.days("user", 1).empty
