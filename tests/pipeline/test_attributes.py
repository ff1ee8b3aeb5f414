"""Attributes from inputs to lists, on generated data in which a user's club sets their taste."""

from datetime import date

import mlflow
import numpy as np
import pandas as pd
import pytest

from recsys.api import Crossloop, Request
from recsys.errors import ConfigError, InputError
from recsys.etl.store import FeatureStore
from recsys.evaluation.splits import hidden_users
from recsys.ingest import read_inputs
from recsys.models.base import Runtime
from recsys.pipeline.checking import check_inputs
from recsys.pipeline.feature_stages import FeatureStages
from recsys.pipeline.fingerprint import lineage
from recsys.publish.registry.destination import tracking_uri
from tests.models.ranking.planted import AS_OF, GROUPS, group_of, planted
from tests.shop import Shop

CLUBS = np.array(["chess", "rowing", "choir", "judo"])
N_USERS, N_NEW, N_ITEMS = 240, 24, 120
DAY = date.fromordinal(date(1970, 1, 1).toordinal() + AS_OF)
CONFIG = """
name: clubs
workspace: workspace
interval: 7d
inputs:
  interactions: {path: interactions.csv, columns: {user: user, item: item, time: time}}
  items:
    path: items.csv
    columns:
      item: item
      available_from: from
      attributes:
        url: url
        tags: {column: tags, separator: "|"}
        price: price
        maker: maker
        stock: {column: stock, learn: false}
  users: {path: users.csv, columns: {user: user}}
ranking: {settings: {epochs: 3, cutoffs: 3, profile_size: 8}}
"""
MAPPED = "inputs.users.columns.attributes={club: club, age: age}"
LEARNED = (
    "inputs.users.columns.attributes="
    "{club: {column: club, learn: true}, age: {column: age, learn: true}, name: user}"
)


@pytest.fixture
def clubs(tmp_path):
    events = planted(n_users=N_USERS, n_new=N_NEW, sources=0, topics=False).users.events
    user, item = np.arange(N_USERS), np.arange(N_ITEMS)
    times = pd.to_datetime(events.time, unit="D").round("s")
    items = {
        "item": [f"{n:03}" for n in item],
        "from": np.where(item == 7, str(date.fromordinal(DAY.toordinal() - 3)), "2000-01-01"),
        "url": [f"https://shop.example/a/rather/long/path/to/item/{n}" for n in item],
        "tags": np.resize(["a|" + "b" * 50, "", "a"], N_ITEMS),
        "price": np.where(item == 2, np.nan, item + 0.99),
        "maker": np.where(item == 3, np.nan, item % 5),
        "stock": item % 2,
    }
    interactions = {"user": events.user, "item": np.take(items["item"], events.item), "time": times}
    users = {"user": user, "club": CLUBS[group_of(user)], "age": 18.5 + user // GROUPS}
    frames = {"interactions": interactions, "items": items, "users": users}
    return Shop.write(tmp_path, {name: pd.DataFrame(each) for name, each in frames.items()}, CONFIG)


def test_item_attributes_reach_the_snapshot_and_not_the_models_index(spark, clubs, tmp_path):
    config, store = clubs.config(), FeatureStore(tmp_path / "features")
    inputs = read_inputs(spark, config.inputs, "UTC", tmp_path / "inputs")
    stages = FeatureStages(config, inputs, DAY, store, Runtime(), for_ratings=False)
    for stage in (stages.index, stages.topics, stages.intervals):
        stage()
    data, items = store.snapshot(), clubs.frames["items"]
    (makers, tags), numbers = vars(data.catalogue.attributes).values()
    np.testing.assert_equal(numbers, items[["maker", "price"]].to_numpy(np.float32))
    np.testing.assert_equal(makers.toarray(), pd.get_dummies(items["maker"]).to_numpy(np.float32))
    assert tags.sum(axis=1).tolist() == [2, 0, 1] * (N_ITEMS // 3)
    assert not any(
        pd.api.types.is_list_like(each) for each in store.index.items.to_pylist()[0].values()
    )

    earlier = data.earlier(1).catalogue.attributes
    assert np.flatnonzero(np.isnan(earlier.numbers).all(axis=1)).tolist() == [7]
    assert np.flatnonzero(earlier.labels[0].sum(axis=1) == 0).tolist() == [3, 7]


def test_a_change_in_what_is_learned_from_causes_a_refit(clubs):
    own, of_items = lineage(clubs.config()), "inputs.items.columns.attributes"
    for same in (MAPPED, f"{of_items}.maker={{column: maker, learn: true}}"):
        assert lineage(clubs.config(same)) == own
    for other in (LEARNED, f"{of_items}.stock.learn=true", f"{of_items}.maker=stock"):
        assert lineage(clubs.config(other)) != own


def test_an_evaluation_hides_some_users_if_attributes_could_serve_them(spark, clubs, tmp_path):
    inputs = read_inputs(spark, clubs.config().inputs, "UTC", tmp_path / "inputs")
    assert hidden_users(inputs, clubs.config(LEARNED), DAY)
    assert not hidden_users(inputs, clubs.config(MAPPED), DAY)


def test_check_says_how_each_attribute_is_read(spark, clubs):
    notes = check_inputs(clubs.config(LEARNED), DAY).notes
    assert notes[:2] == [
        "Item attributes to learn from: maker (5 labels and numbers), price (numbers), "
        "tags (2 labels), url (unused, as too few share a value).",
        "User attributes to learn from: age (8 ranges), club (4 labels).",
    ]
    with pytest.raises(ConfigError, match="learn"):
        clubs.config("inputs.items.columns.attributes.stock.learn=rules")


def test_frames_take_attributes_as_a_config_does(clubs, tmp_path):
    club = {"club": {"column": "club", "learn": True}}
    loop = Crossloop.from_frames(
        tmp_path / "frames", **clubs.frames, item_attributes={"cost": "price"}, user_attributes=club
    )
    items, users = loop.config.inputs.items, loop.config.inputs.users
    assert (list(items.columns.learned), list(users.columns.learned)) == (["cost"], ["club"])
    assert list(pd.read_parquet(users.path)) == ["user", "club"]
    with pytest.raises(ConfigError, match="did you mean 'price'"):
        Crossloop.from_frames(tmp_path / "frames", **clubs.frames, item_attributes={"p": "prize"})


@pytest.mark.slow
def test_a_user_attribute_changes_nothing_unless_it_is_learned_from(spark, clubs):
    tables = []
    for overrides in ([], [MAPPED]):
        clubs.run(*overrides, as_of=DAY)
        tables.append(clubs.table().drop(columns="run_id"))
    assert tables[0].to_parquet() == tables[1].to_parquet()
    assert len(list(clubs.live.folder.parent.iterdir())) == 2


@pytest.mark.slow
def test_a_learned_attribute_gives_users_without_events_their_clubs_items(spark, clubs):
    loop = Crossloop.open(clubs.conf, LEARNED)
    loop.run(DAY)
    lists = clubs.table().astype({"user": int})
    new = lists[lists["user"] >= N_USERS - N_NEW]
    # One list for all, such as the popular one, would reach 1 / GROUPS.
    assert np.mean(group_of(new["item"].astype(int)) == group_of(new["user"])) > 0.9
    assert set(new["basis"]) == {"attributes"}
    assert new["reason"].mode()[0] == "Popular with people like you"
    assert not lists["reason"].str.contains("|".join(CLUBS)).any()

    last = clubs.frames["users"].iloc[-1]
    twin = ["club=" + last["club"], f"age={last['age']}"]
    asked = [(str(last["user"]), []), ("?", twin), (str(last["user"]), ["club=chess"]), ("?", [])]
    version = mlflow.MlflowClient(tracking_uri(loop.config)).get_model_version_by_alias(
        "clubs", "champion"
    )
    served = mlflow.pyfunc.load_model(version.source).predict(
        pd.DataFrame(asked, columns=["user", "attributes"])
    )
    nightly = new[new["user"] == last["user"]].sort_values("rank")["item"].tolist()
    assert served["items"][0] == served["items"][1] == nightly
    assert np.mean(group_of(np.int32(served["items"][2])) == 0) > 0.8
    assert served["basis"].tolist() == ["attributes"] * 3 + ["popular"]

    stranger = Request("?", attributes={"club": last["club"], "age": last["age"]})
    assert loop.recommend(stranger)["item"].tolist() == nightly
    erased = Request(last["user"], attributes={"club": None, "age": "unknown"})
    assert set(loop.recommend(erased)["basis"]) == {"popular"} and loop.recommend([]).empty
    with pytest.raises(InputError, match="unknown user attribute 'name'"):
        loop.recommend(Request("?", attributes={"name": "x"}))
