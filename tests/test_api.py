import gc
import pickle
from decimal import Decimal

import mlflow
import numpy as np
import pandas as pd
import pytest

from recsys.api import Crossloop, Request
from recsys.errors import BusyError, ConfigError, InputError
from recsys.publish.registry.packaging import save_pyfunc
from recsys.serving.fresh_activity import users_of
from recsys.serving.recommender import Recommender
from recsys.text import words
from recsys.workspace.folder import Workspace
from tests.shop import exit_code

EVENTS = pd.DataFrame({"user": [1, 1, 2], "item": [5, 6, 5]})


def test_frames_in_and_frames_out(spark, tmp_path):
    rows = [(user, item, 1 + (user + item) % 5) for user in range(9) for item in range(user, 14)]
    ratings = pd.DataFrame(rows, columns=["user", "item", "rating"])
    items = spark.range(20).selectExpr("id AS item", "concat('Film ', id) AS title")
    models = {"ranking": {"model": "pop"}, "rating": {"model": "rlt-paper"}}
    loop = Crossloop.from_frames(tmp_path, ratings, items, top_n=2, **models)
    loop.run()
    lists = loop.recommend([8, Request("new", recent_items=["10"])])
    assert lists[["user", "title"]].to_numpy().tolist() == [
        ["8", "Film 7"],
        ["8", "Film 6"],
        ["new", "Film 11"],
        ["new", "Film 12"],
    ]
    assert loop.recommend([]).empty
    predicted = loop.predict(pd.DataFrame({"user": [8], "item": [7]}))["predicted_rating"]
    assert predicted[0] == pytest.approx(lists["predicted_rating"][0])


def test_it_can_be_sent_to_another_process_after_use(shop):
    loop = Crossloop.open(shop.conf)
    lists = loop.recommend("007")
    assert pickle.loads(pickle.dumps(loop)).recommend("007").equals(lists)


def test_one_user_over_time(shop):
    loop, posts = Crossloop.open(shop.conf), shop.before("posts").query("user == '007'")
    topics = loop.topics_over_time("007").query("network == 'forum'")
    assert topics["weight"].sum() == pytest.approx(len(posts), rel=1e-3)
    favourite = topics.groupby("words")["weight"].sum().idxmax()
    assert set(words(favourite)) & set(words(" ".join(posts["text"])))
    attention = loop.attention("007")
    assert set(attention["network"]) == {"target", "forum"}
    assert attention["weight"].between(0, 1).all() and attention["weight"].any()


def test_a_number_is_the_id_that_it_reads_as(shop):
    loop, user = Crossloop.open(shop.conf), 1205640308657491975
    for given in ("7", 7, [7.0], np.array([7]), pd.Series([Decimal("7.00")]), Request(np.int8(7))):
        assert loop.recommend(given).equals(loop.recommend(["7"]))
    assert set(loop.recommend(str(user))["user"]) == {str(user)}
    assert loop.attention(7.0).equals(loop.attention("7"))
    assert loop.topics_over_time(user).equals(loop.topics_over_time(str(user)))
    pairs = pd.DataFrame({"user": [7, "7", 7.0], "item": "i12"})
    assert loop.predict(pairs)["predicted_rating"].nunique() == 1
    for unclear in (None, float(user)):
        with pytest.raises(InputError, match=r"^user "):
            loop.predict(pd.DataFrame({"user": [unclear], "item": "i12"}))
        with pytest.raises(InputError, match=r"^user "):
            loop.recommend([unclear])


def copied(loop):
    return pd.read_parquet(loop.config.inputs.interactions.path)


def test_a_lazy_frame_may_read_an_earlier_copy(spark, tmp_path):
    first = Crossloop.from_frames(tmp_path, EVENTS).config.inputs.interactions.path
    lazy = spark.read.parquet(str(first)).where("user = 1")
    for _ in range(3):
        gc.collect()
        assert copied(Crossloop.from_frames(tmp_path, lazy))["item"].tolist() == [5, 6]


def test_a_copy_is_kept_while_its_recommender_lives_and_no_longer(tmp_path):
    first = Crossloop.from_frames(tmp_path, EVENTS)
    for _ in range(4):
        Crossloop.from_frames(tmp_path, EVENTS[:1])
        gc.collect()
    assert copied(first).equals(EVENTS)
    assert len(list(tmp_path.glob("frames/*/*/*.parquet"))) == 3
    assert pd.read_parquet(tmp_path / "frames" / "interactions").equals(EVENTS[:1])


def test_a_refused_or_failed_from_frames_changes_nothing(tmp_path):
    loop = Crossloop.from_frames(tmp_path, EVENTS)
    before = set(tmp_path.rglob("*.parquet"))
    for settings in ({"name": "another"}, {"top_n": -1}):
        with pytest.raises(ConfigError):
            Crossloop.from_frames(tmp_path, EVENTS[:1], **settings)
    with Workspace(loop.config).locked(), pytest.raises(BusyError):
        Crossloop.from_frames(tmp_path, EVENTS[:1])
    with pytest.raises(InputError, match=r"items: .* column title"):
        Crossloop.from_frames(tmp_path, EVENTS[:1], EVENTS.assign(title=[1, "a", 2.5]))
    assert set(tmp_path.rglob("*.parquet")) == before
    assert copied(loop).equals(EVENTS)


def test_a_frames_ids_may_mix_types(tmp_path):
    loop = Crossloop.from_frames(tmp_path, EVENTS.assign(user=[1, "a1", 2.0]))
    assert copied(loop)["user"].tolist() == ["1", "a1", "2"]


def test_recent_items_count_as_a_typical_event_whatever_the_unit_of_the_weights(shop, tmp_path):
    rows = shop.before("interactions")[["user", "item", "time"]].assign(weight=300.0)
    rows.iloc[::10, -1] = 1e6
    loop = Crossloop.from_frames(tmp_path, rows, ranking={"model": "pop"})
    artifact = Recommender(loop.run().model).artifact
    events = users_of(artifact, [Request("new", recent_items=["i12", "i24"])]).events
    assert events.weight.tolist() == [300, 300]


def test_a_time_counts_alike_in_the_command_the_api_and_the_served_model(spark, tmp_path):
    """Users are kind late on one evening and harsh early the next morning: one day in UTC."""
    moments = {"2024-03-01 23:30": 5, "2024-03-02 00:30": 1}
    rows = [(u, i, *list(moments.items())[(u + i) % 5 < 2]) for u in range(60) for i in range(40)]
    ratings = pd.DataFrame(rows, columns=["user", "item", "time", "rating"])
    ratings = ratings.sample(frac=1, random_state=0).assign(
        item=lambda r: r.groupby("user").cumcount()
    )
    ratings.to_csv(tmp_path / "ratings.csv", index=False)
    conf = tmp_path / "recsys.yaml"
    conf.write_text(
        "{name: moods, workspace: work, timezone: Asia/Tokyo, ranking: {model: none}, "
        "rating: {settings: {rank: 1, burn_in: 6, sweeps: 4, stages: 1}}, inputs: {interactions: "
        "{path: ratings.csv, columns: {user: user, item: item, time: time, rating: rating}}}}"
    )
    loop = Crossloop.open(conf)
    save_pyfunc(loop.run().model, tmp_path / "served")
    times = ["2024-03-01 09:00", "2024-03-01T15:30:00Z", 1709307000, None, "2999-01-01"]
    pairs = pd.DataFrame({"user": "3", "item": "4", "time": times})
    found = loop.predict(pairs)["predicted_rating"].tolist()
    kind, harsh, unix, empty, future = found
    assert kind > 4.5 and harsh == unix < 1.5
    assert empty == future == loop.predict(pairs[["user", "item"]])["predicted_rating"][0]
    stamped = pairs[:1].assign(time=pd.Timestamp("2024-03-01 15:30", tz="UTC"))
    assert loop.predict(stamped)["predicted_rating"][0] == harsh

    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    assert exit_code("predict", conf, tmp_path / "pairs.csv", "--to", tmp_path / "rated.csv") == 0
    assert pd.read_csv(tmp_path / "rated.csv")["predicted_rating"].tolist() == pytest.approx(found)
    served = mlflow.pyfunc.load_model(tmp_path / "served")
    assert served.predict(pairs)["predicted_ratings"].sum() == found
    assert served.predict(stamped)["predicted_ratings"].sum() == [harsh]


def test_fresh_activity_is_summed_into_the_stored_rows(shop):
    artifact, post = Recommender(shop.live.model).artifact, shop.before("posts")["text"].iloc[0]
    fresh = {"posts": post, "recent_items": ["i12", "i24", "i12", "unknown"]}
    both = users_of(artifact, [Request("007"), Request("?", **fresh), Request("007", **fresh)])
    for rows, keys, amount in [
        (both.terms, ["domain", "interval", "feature"], "count"),
        (both.events, ["item"], "weight"),
    ]:
        table = pd.DataFrame(vars(rows))
        summed = table[table["user"] < 2].groupby(keys)[amount].sum()
        merged = table[table["user"] == 2].groupby(keys)[amount].sum()
        pd.testing.assert_series_equal(merged, summed)
    stranger = both.events.where(both.events.user == 1)
    assert stranger.item.tolist() == artifact.index.item_numbers(["i24", "i12"]).tolist()
    assert not pd.DataFrame(vars(both.terms)).drop(columns="count").duplicated().any()
