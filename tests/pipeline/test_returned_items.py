"""A generated shop whose best seller always comes back, through the default ranker."""

from datetime import date

import mlflow
import numpy as np
import pandas as pd
import pytest

from recsys.api import Crossloop, Request
from tests.shop import Shop

pytestmark = pytest.mark.slow
AS_OF = date(2025, 3, 1)
COLUMNS = ["user", "item", "time", "event"]
USERS = [f"u{number}" for number in range(120)]
RETURNERS = set(USERS[:90])
CONFIG = {
    "name": "returns",
    "workspace": "workspace",
    "interval": "7d",
    "inputs": {"interactions": {"path": "events.csv", "columns": {n: n for n in COLUMNS}}},
    "feedback": {"predict": ["purchase"], "had": [], "weights": {"purchase": 3}},
    "lists": {"home": {"repeats": "allow"}, "again": {"repeats": "only"}},
    "ranking": {"settings": {"epochs": 2, "cutoffs": 3}},
    "evaluation": {"dates": [AS_OF], "window": "7d", "min_users": 1},
}


def purchase(user, item, time, back_after=None):
    rows = [(user, item, time, "view"), (user, item, time + pd.Timedelta("1h"), "purchase")]
    return rows + ([(user, item, time + pd.Timedelta(back_after), "return")] if back_after else [])


@pytest.fixture(scope="module")
def shop(spark, tmp_path_factory):
    random, days, rows = np.random.default_rng(0), pd.date_range("2025-01-01", "2025-02-28"), []
    for number, user in enumerate(USERS):
        for day in random.choice(len(days), 12):
            rows += purchase(user, f"i{number % 3 * 20 + random.integers(20)}", days[day])
        if user in RETURNERS:
            rows += purchase(user, "faulty", days[random.integers(len(days) - 3)], "2d")
    frames = {"events": pd.DataFrame(rows, columns=COLUMNS)}
    shop = Shop.write(tmp_path_factory.mktemp("returns"), frames, CONFIG)
    shop.run(as_of=AS_OF)
    return shop


def with_later(shop, rows):
    later = pd.DataFrame(rows, columns=COLUMNS)
    pd.concat([shop.frames["events"], later]).to_csv(shop.folder / "events.csv", index=False)
    return Crossloop(shop.config())


def assert_forgotten(rows):
    offered = rows[rows["item"] == "faulty"]
    assert not RETURNERS & set(offered["user"]) and not (offered["rank"] <= 3).any()
    assert rows["reason"].str.contains(r"i\d").any()
    assert not rows["reason"].str.contains("faulty").any()


def test_it_is_in_no_list_reason_or_audience(shop):
    for table in ("recommendations", "lists"):
        assert_forgotten(shop.table(table))
    audience = Crossloop(shop.config()).audience("faulty", len(USERS))
    assert set(audience["user"]) == set(USERS) - RETURNERS


def test_the_served_model_keeps_it_out_beside_fresh_activity(shop):
    (saved,) = (shop.config().workspace / "mlflow-artifacts").rglob("MLmodel")
    model = mlflow.pyfunc.load_model(str(saved.parent))
    batch = shop.table().sort_values("rank").groupby("user")["item"].agg(list)
    served = model.predict(pd.DataFrame({"user": USERS}))
    assert list(map(list, served["items"])) == list(batch[USERS])
    asked = [Request(user, recent_items=["i1"]) for user in USERS]
    assert_forgotten(Crossloop(shop.config()).recommend(asked, top_n=61))


def test_a_purchase_that_came_back_is_no_hit_however_late(shop):
    day, tops = pd.Timestamp(AS_OF) + pd.Timedelta("1d"), shop.table().query("rank == 1")
    tops[["user", "item", "rank"]].to_csv(given := shop.folder / "given.csv", index=False)
    rows = []
    for user, item in zip(tops["user"], tops["item"], strict=True):
        rows += purchase(user, item, day, "20d" if user in RETURNERS else None)
    recommender = with_later(shop, rows)

    figures = recommender.outcomes().figures.query("list == 'recommendations'")
    assert figures.set_index("metric").loc["hit_rate", "value"] == pytest.approx(30 / 120)
    summary = recommender.evaluate(["timepop"], given).findings.summary
    hits = summary.query("metric == 'hr' and model != 'timepop'")
    assert hits[["mean", "users"]].to_numpy().tolist() == [[1, 30]]


def test_a_refresh_keeps_it_out(shop):
    Crossloop(shop.config("lists.home.top_n=61")).refresh()
    assert shop.live.record.night
    assert_forgotten(shop.table("lists"))
