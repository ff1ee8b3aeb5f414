from datetime import date

import numpy as np
import pandas as pd
import pytest

from recsys.config.inputs import Feedback
from recsys.errors import ConfigError
from recsys.etl import returns
from recsys.etl.store import FeatureStore
from recsys.ingest import read_inputs
from recsys.models.base import Runtime
from recsys.pipeline.feature_stages import FeatureStages
from tests.shop import tiny_shop

KEPT_OUT = "kept out"


def left_of(story, **settings):
    """A story is one pair's rows, each `type[*weight][@basket]`. Returns what each ends as."""
    rows = []
    for time, word in enumerate(story.split()):
        word, _, basket = word.partition("@")
        event, _, weight = word.partition("*")
        rows.append((0, 0, time, event, float(weight or 1), basket or None))
    rows = pd.DataFrame(rows, columns=["user", "item", "time", "event", "weight", "basket"])
    rules, types = Feedback(**settings), dict.fromkeys(rows["event"], 1)
    names = returns.EventTypes(types, {}).returns(rules)
    rows["is_return"] = rows["event"].isin(names) | (rows["weight"] < 0)
    found = returns.match_rows(rows[::-1], returns._standings(types, rules), names)
    ends = zip(found["is_return"], found["amounts"], strict=True)
    return [KEPT_OUT if is_return and each[-1] else each[-1] for is_return, each in ends]


@pytest.mark.parametrize(
    ("story", "left"),
    [
        ("buy return", [0, KEPT_OUT]),
        ("buy*12 return", [11, 0]),
        ("buy*12 buy*-1 buy*-11", [0, 0, KEPT_OUT]),
        ("buy*2 buy*2 buy*-3", [1, 0, 0]),
        ("buy*0.3 refund*0.1 refund*0.2", [0, 0, KEPT_OUT]),
        ("buy*5 buy*5 refund*0", [5, 0, 0]),
        ("view view cart purchase view return view", [0, 0, 0, 0, 0, KEPT_OUT, 1]),
        ("view purchase purchase view return", [1, 1, 0, 1, 0]),
        ("like like purchase return", [0, 0, 0, KEPT_OUT]),
        ("buy return buy", [0, 0, 1]),
        ("return*5 buy", [0, 1]),
        ("view view return", [0, 0, KEPT_OUT]),
        ("purchase cart cart*-1", [1, 0, 0]),
        ("paid@1 refunded@2", [1, 0]),
        ("cancelled@1", [KEPT_OUT]),
        ("paid@1 paid@2 refunded@1", [0, 1, 0]),
        ("paid@1 paid@2 return@2 refund@2", [1, 0, 0, 0]),
        ("sale*2@1 sale*-2@C7", [0, KEPT_OUT]),
        ("sale@1 refund@C7", [0, KEPT_OUT]),
        ("borrow return", [1, 1]),
    ],
)
def test_what_a_return_takes_back(story, left):
    assert left_of(story) == left


def test_the_settings_tell_purchases_and_returns_in_any_language():
    story, settings = "vu vu achat retour", {"returns": ["retour"]}
    assert left_of(story, predict=["achat"], **settings) == [0, 0, 0, KEPT_OUT]
    assert left_of(story, weights={"achat": 5, "retour": -1}) == [0, 0, 0, KEPT_OUT]
    assert left_of("buy return", weights={"return": 0}) == [0, KEPT_OUT]
    for meant in ({"returns": []}, {"weights": {"return": 2}}, {"predict": ["return"]}):
        assert left_of("buy return", **meant) == [1, 1]
    with pytest.raises(ValueError, match="'retour' is a return"):
        Feedback(predict=["retour"], **settings)


def test_only_plain_names_are_taken_for_returns():
    plain = ["Order Refunded", "RETURN", "canceled", "cancellation", "voided", "wc-cancelled"]
    others = ["partially_refunded", "return_visit", "view_return_policy", "cancel_newsletter", None]
    assert returns.EventTypes(dict.fromkeys(plain + others, 1), {}).returns(Feedback()) == sorted(
        plain
    )


@pytest.mark.parametrize(
    ("rows", "found"),
    [
        ({"view": 900, "checkout": 100, "return": 90, "cancel": 5}, ["cancel"]),
        ({"rental_started": 100, "Item Returned": 70}, []),
        ({"out": 5, "returned": 95}, []),
        ({"view": 900, "checkout": 100, "return": 50}, ["return"]),
        ({"purchase": 100, "return": 90}, ["return"]),
    ],
)
def test_a_library_does_not_lose_what_its_readers_brought_back(rows, found):
    assert returns.EventTypes(rows, {}).returns(Feedback()) == found


def shop_with(folder, rows, **settings):
    shop = tiny_shop(folder, **settings)
    rows.to_csv(folder / "interactions.csv", index=False)
    return shop, [f"inputs.interactions.columns.{key}={key}" for key in rows]


def test_a_past_cutoff_sees_what_a_night_on_that_date_saw(spark, tmp_path):
    random, size = np.random.default_rng(0), 700
    hours = pd.to_timedelta(random.integers(56, size=size) * 12, "h")
    rows = {
        "user": random.integers(12, size=size),
        "item": random.integers(8, size=size),
        "time": pd.Timestamp("2025-01-01") + hours,
        "rating": random.choice([*[np.nan] * 12, 1, 2, 3, 4, 5], size),
        "event": random.choice(["view", "buy", "return"], size),
        "weight": random.choice([1, 1, 2, 5], size),
    }
    rules = {"predict": ["buy"], "had": [], "weights": {"buy": 3}}
    shop, columns = shop_with(
        tmp_path, pd.DataFrame(rows), interval="7d", feedback=rules, timezone="Asia/Tokyo"
    )

    def night(day):
        # The earlier night's files lack the later rows.
        known = pd.DataFrame(rows).query(f"time < '2025-01-{day}'")
        known.to_csv(tmp_path / "interactions.csv", index=False)
        config, folder = shop.config(*columns), tmp_path / str(day)
        inputs = read_inputs(spark, config.inputs, config.timezone, folder)
        return config, returns.match_returns(inputs, config, folder)[0]

    def snapshot(config, inputs, day, name):
        store = FeatureStore(tmp_path / name)
        stages = FeatureStages(config, inputs, date(2025, 1, day), store, Runtime(), False)
        for stage in (stages.index, stages.topics, stages.intervals):
            stage()
        return store.snapshot()

    then, whole = snapshot(*night(15), 15, "then").users.events, night(29)
    tonight, backtest = snapshot(*whole, 29, "tonight"), snapshot(*whole, 15, "backtest")
    for past in (tonight.earlier(2), tonight.earlier(1).earlier(1), backtest):
        for column in ("user", "item", "time", "weight", "goal", "had", "void"):
            np.testing.assert_array_equal(getattr(past.users.events, column), getattr(then, column))
    now = tonight.users.events.where(tonight.users.events.time <= then.time.max())
    assert ((now.weight < then.weight) & now.goal).any() and (now.void > then.void).any()
    assert (now.had < then.had).any()


def test_a_log_without_returns_is_not_saved_again_and_misspelt_types_are_named(spark, tmp_path):
    rows = pd.DataFrame({"user": 1, "item": 2, "time": "2025-01-01", "event": ["view", "buy"]})
    shop, columns = shop_with(tmp_path, rows)
    inputs = read_inputs(spark, shop.config(*columns).inputs, "UTC", tmp_path / "in")
    assert returns.match_returns(inputs, shop.config(*columns), tmp_path / "in") == (inputs, [])
    misspelt = shop.config(*columns, "feedback={had: [byu], weights: {veiw: 1}}")
    with pytest.raises(ConfigError, match=r"'byu'; did you mean 'buy'\?\n.*'veiw'; did you"):
        returns.match_returns(inputs, misspelt, tmp_path / "in")


def test_what_everyone_sent_back_is_in_no_table(spark, tmp_path):
    rows = []
    for user in range(20):
        first = [("a", "paid"), ("faulty", None), ("b", None)]
        rows += [(user, item, "2025-01-20", status, 1, f"{user}a") for item, status in first]
        rows += [(user, "faulty", "2025-01-25", "paid", -1, f"{user}c")]
        void = [("a", "refunded"), ("unpaid", None)]
        rows += [(user, item, "2025-01-26", status, 1, f"{user}b") for item, status in void]
    rows += [("early", item, "2025-01-02", "paid", 1, "x") for item in ("a", "b")]
    rows = pd.DataFrame(rows, columns=["user", "item", "time", "event", "weight", "basket"])
    lists = {"home": {}, "again": {"repeats": "only"}}
    shop, columns = shop_with(tmp_path, rows, feedback={"had": []}, lists=lists)
    record = shop.run(*columns, as_of=date(2025, 1, 27)).run.record

    for table in ("recommendations", "lists"):
        assert set(shop.table(table).query("user != 'early'")["item"]) == {"a", "b"}
    popular = shop.table("popular").query("list == 'home'").sort_values("rank")
    assert list(popular["item"][:2]) == ["a", "b"]
    assert set(shop.table("bought_together").query("item == 'a' and score > 0")["other_item"]) == {
        "b"
    }
    assert set(shop.table("similar_items").query("similarity > 0")["item"]) == {"a", "b"}
    health = record.domains["interactions"]
    assert (health.rows, sum(health.daily_useful)) == (122, 42)
    assert "events of type refunded and negative weights" in record.notes[0]
