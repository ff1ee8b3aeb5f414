"""Audiences, from saved models of generated data in which taste and activity are known."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys.api import Crossloop
from recsys.data.index import LISTABLE, MIN_BUCKETS, Index, attribute_column, listable_column
from recsys.data.manifest import save_manifest
from recsys.data.policy import HoldoutShare, ListPolicy, Removed, Repeats
from recsys.data.state import EVENTS, bucket_folder
from recsys.errors import InputError
from recsys.models.ranking import NIGHTLY_RANKERS, ranker_type
from recsys.models.ranking.lists import ListMaker
from recsys.serving.activity import ActivityModel
from recsys.serving.artifact import save_ranker
from recsys.serving.audience import audience
from recsys.serving.recommender import Recommender
from tests.models.ranking.planted import AS_OF, group_of, planted, snapshot_of, weekly
from tests.shop import WITHDRAWN, exit_code

UNSOLD, SOLD = [104, 105, 106, 107], [8, 9, 10, 11]
QUICK = {
    "unified": {"epochs": 2, "cutoffs": 3, "profile_size": 8, "towers": False, "sources": False},
    "unified-paper": {"epochs": 1},
}


def is_busy(users):
    return np.asarray(users) // 4 % 2 == 0


def generated():
    """Busy users have three times the events of the others."""
    data = planted(per_user=24, n_new=8)
    events = data.users.events
    kept = is_busy(events.user) | (np.random.default_rng(0).random(len(events)) < 1 / 3)
    return data.with_events(kept & ~np.isin(events.item, UNSOLD))


DATA = generated()
USERS, ITEMS = np.arange(DATA.n_users), np.arange(DATA.n_items)


def ids(numbers):
    return [f"{number:03}" for number in numbers]


def saved(folder, name="timepop", **facts):
    kind = ranker_type(name)
    ranker = kind(kind.settings_type(**QUICK.get(name, {})))
    ranker.fit(DATA)
    maker, side = ListMaker.at(DATA, ranker), attribute_column("side")
    items = {
        "item": ids(ITEMS),
        LISTABLE: maker.available & (ITEMS != 2),
        listable_column("local"): maker.available & (ITEMS > 3),
        side: [[str(item % 2)] for item in ITEMS],
    }
    users = pa.table({"user": ids(USERS), side: [[str(user % 2)] for user in USERS]})
    Index(date(2025, 1, 1), DATA.timeline, "UTC", [], users, pa.table(items), **facts).save(folder)
    for bucket in range(MIN_BUCKETS):
        place, events = folder / bucket_folder(EVENTS, bucket), DATA.users.events
        place.mkdir(parents=True)
        own = events.where(events.user % MIN_BUCKETS == bucket)
        pq.write_table(pa.table(vars(own)), place / "part.parquet")
    save_ranker(folder, name, maker)
    save_manifest(folder, top_n=8)
    return Recommender(folder)


def users_for(recommender, item, top_n=1000, name=None):
    return np.array(audience(recommender, *ids([item]), top_n, name)["user"].to_pylist(), int)


def owners_of(item):
    return set(DATA.users.events.user[DATA.users.events.item == item])


@pytest.mark.parametrize("name", NIGHTLY_RANKERS)
def test_every_ranker_orders_all_who_may_get_an_item_with_the_busy_first(tmp_path, name):
    recommender = saved(tmp_path, name)
    for item in (SOLD[0], UNSOLD[0]):
        rows = audience(recommender, *ids([item]), 1000).to_pandas()
        users = rows["user"].astype(int)
        assert sorted(users) == sorted(set(USERS) - owners_of(item))
        assert rows["score"].is_monotonic_decreasing and rows["score"].between(1e-30, 100).all()
        assert rows["rank"].tolist() == list(range(1, len(rows) + 1))
        assert is_busy(users[:6]).mean() > 0.8


@pytest.mark.parametrize(("name", "items"), [("unified", SOLD + UNSOLD), ("item-knn", SOLD)])
def test_the_first_users_have_the_items_taste_and_are_busy(tmp_path, name, items):
    recommender = saved(tmp_path, name)
    first = np.array([users_for(recommender, item, 6) for item in items])
    assert (group_of(first) == group_of(items)[:, None]).mean() > 0.8
    assert is_busy(first).mean() > 0.8


@pytest.fixture(scope="module")
def ruled(tmp_path_factory):
    policies = {
        "recommendations": ListPolicy(),
        "home": ListPolicy(repeats=Repeats.ALLOW),
        "again": ListPolicy(repeats=Repeats.ONLY),
        "local": ListPolicy(matches=[("side", "side")]),
    }
    removed = {"rules.deny": Removed(1, [2]), "lists.local.rules.only.price": Removed(9, [5])}
    facts = {"policies": policies, "holdout": HoldoutShare(0.2), "removed": removed}
    return saved(tmp_path_factory.mktemp("model"), **facts)


def test_a_lists_repeats_and_matches_hold_and_the_holdout_is_left_out(ruled):
    free, owners = set(USERS[~ruled.index.holdout.holds(ids(USERS))]), owners_of(9)
    assert len(free) < len(USERS)
    assert set(users_for(ruled, 9)) == free - owners
    assert set(users_for(ruled, 9, name="again")) == free & owners
    assert set(users_for(ruled, 9, name="local")) == {user for user in free - owners if user % 2}
    home = audience(ruled, "009", 1000, "home").to_pandas().astype({"user": int})
    assert dict(zip(home["user"], home["is_repeat"], strict=True)) == {u: u in owners for u in free}


@pytest.mark.parametrize("top_n", [1, 7, 50])
def test_a_short_audience_is_the_start_of_a_long_one(ruled, top_n):
    assert users_for(ruled, 9, top_n).tolist() == users_for(ruled, 9)[:top_n].tolist()


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (("9", 5), "does not know the item '9'"),
        (("000", 5), r"as it is not available \(.*\)\.$"),
        (("002", 5, "local"), "as rules.deny keeps it out"),
        (("003", 5, "local"), "as lists.local.rules.only.price keeps it out"),
        (("009", 5, "hom"), "'home'"),
        (("009", 0), "at least 1 user"),
    ],
)
def test_what_cannot_be_answered_names_the_cause(ruled, asked, message):
    with pytest.raises(InputError, match=message):
        audience(ruled, *asked)


def test_activity_is_learned_from_the_log():
    """In one log everyone comes back each week. In the other, nobody does after a second week."""
    steady = [(user, week, AS_OF - 7 * week - 1) for user in range(90) for week in range(9)]
    brief = [row for row in steady if row[1] - row[0] % 9 in (0, 1)]
    rates = []
    for rows in (steady, brief):
        data = snapshot_of(rows, 90, 9, weekly(9))
        model = ActivityModel.fit(data.timeline, Repeats.ALLOW, [data.users])
        rates.append(np.exp(model.log_rates(data.users)))
    assert rates[0] == pytest.approx(1, abs=0.1)
    assert rates[1][4] < 0.05


@pytest.mark.parametrize("repeats", [Repeats.AS_HAD, Repeats.NEVER, Repeats.ALLOW])
def test_buying_the_same_item_again_counts_only_for_a_list_with_repeats(repeats):
    """Each week, even users buy a new item, and odd ones the same."""
    weeks = [(user, week) for user in range(60) for week in range(9)]
    rows = [(user, 0 if user % 2 else week, AS_OF - 7 * week - 1) for user, week in weeks]
    data = snapshot_of(rows, 60, 9, weekly(9))
    rates = np.exp(ActivityModel.fit(data.timeline, repeats, [data.users]).log_rates(data.users))
    assert rates[:2] == pytest.approx([1, int(repeats == Repeats.ALLOW)], abs=0.3)


def test_without_time_more_events_mean_more_activity():
    data = planted(time=False, sources=0, topics=False, n_new=0)
    users = replace(data.users, events=data.users.events.where(np.arange(20)))
    rates = ActivityModel.fit(data.timeline, Repeats.ALLOW, [users]).log_rates(users)
    assert rates[0] > rates[1] > rates[2]


def test_the_command_writes_what_the_api_gives(shop, tmp_path, capsys):
    file, item = tmp_path / "audience.csv", shop.table()["item"][0]
    assert exit_code("audience", shop.conf, item, "--to", file, "--top", 30) == 0
    written, given = pd.read_csv(file, dtype=str, na_filter=False), Crossloop.open(shop.conf)
    assert list(written) == ["user", "item", "rank", "score", "is_repeat", "run_id", "as_of"]
    assert written["user"].tolist() == given.audience(item, 30)["user"].tolist()
    assert len(written) == 30 and set(written["run_id"]) == {shop.live.id}
    assert exit_code("audience", shop.conf, WITHDRAWN[0], "--to", file) == 2
    assert "not available" in capsys.readouterr().err
