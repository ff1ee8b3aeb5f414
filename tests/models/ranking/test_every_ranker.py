"""What every ranker must do, on generated data with a known answer."""

from dataclasses import fields, replace
from functools import cache

import numpy as np
import pytest
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.holdout import hold_out
from recsys.data.snapshot import STRANGER
from recsys.models.base import Range, Runtime
from recsys.models.ranking import NIGHTLY_RANKERS, RANKERS, ranker_type
from recsys.models.ranking.base import Basis, NearItems, TopK
from recsys.models.ranking.lists import ListMaker
from recsys.models.ranking.validation import holdout_ndcg
from tests.models.ranking.planted import group_of, large, lists_for, planted, share_in_own_group

KNOW_NO_TASTE = {"pop", "timepop", "trending", "buy-again"}
PERSONAL = [name for name in RANKERS if name not in KNOW_NO_TASTE]
READ_SOURCES = ["unified", "unified-paper", "yan-unified", "tdcn", "source-knn"]

DATA = large()
EXISTING = np.flatnonzero(DATA.users.has_history)
SOURCE_ONLY = np.flatnonzero(DATA.users.has_source & ~DATA.users.has_history)
SILENT = np.flatnonzero(~DATA.users.has_source & ~DATA.users.has_history)
MIXED = np.array([SILENT[0], 90, 7, SOURCE_ONLY[1], *range(20, 32)])
SMALL = {"n_users": 24, "n_items": 30, "per_user": 6, "n_new": 3, "n_intervals": 4}

every_ranker = pytest.mark.parametrize("name", RANKERS)


def fit(name, data, seed=0):
    ranker = ranker_type(name)(runtime=Runtime(seed=seed))
    ranker.fit(data)
    return ranker


@cache
def fitted(name):
    return fit(name, DATA)


def top_of(ranker, data, users, k=10):
    maker = ListMaker.at(data, ranker)
    return maker.recommend(users, k, maker.allowed(users))


def assert_alike(top, other):
    """Up to rounding, which can swap items of nearly equal scores."""
    np.testing.assert_allclose(top.scores, other.scores, rtol=1e-3, atol=1e-4)
    assert (top.items == other.items).mean() >= 0.9


def assert_full_and_allowed(ranker, data, n=5):
    lists, scores = top_of(ranker, data, data.users, n)
    assert (lists.dtype, scores.dtype) == (np.int32, np.float32)
    assert (scores[:, :-1] >= scores[:, 1:]).all()
    np.testing.assert_array_equal(scores == -np.inf, lists == NO_ITEM)
    events = data.users.events
    available = set(np.flatnonzero(data.catalogue.available(data.timeline.as_of)))
    for user, row in enumerate(lists):
        allowed = available - set(events.item[events.had & (events.user == user)])
        listed = row[row != NO_ITEM]
        assert set(listed) <= allowed
        assert len(set(listed)) == len(listed) == min(n, len(allowed))


@pytest.mark.parametrize("name", PERSONAL)
def test_finds_the_taste_of_existing_users(name):
    lists, basis = lists_for(fitted(name), DATA, DATA.users.select(EXISTING))
    assert share_in_own_group(lists, EXISTING) > 0.7
    assert (basis != Basis.POPULAR).all()


@pytest.mark.parametrize("name", PERSONAL)
def test_beats_popularity_on_what_came_next_and_then_takes_it_in(name):
    holdout = hold_out(DATA, seed=0)
    ranker = ranker_type(name)()
    checkpoint = ranker.fit(holdout.past, holdout)
    popular = holdout_ndcg(fit("pop", holdout.past), holdout).mean()
    assert holdout_ndcg(ranker, holdout).mean() > 1.5 * popular

    ranker.refit(DATA, checkpoint)
    lists, _ = lists_for(ranker, DATA, DATA.users.select(EXISTING))
    assert share_in_own_group(lists, EXISTING) > 0.7


@pytest.mark.parametrize("name", READ_SOURCES)
def test_finds_the_taste_of_new_users_and_strangers_from_their_posts(name):
    ranker = fitted(name)
    assert ranker.serves_new_users
    for rows, users in [
        (SOURCE_ONLY, DATA.users.select(SOURCE_ONLY)),
        (EXISTING, DATA.users.select(EXISTING).as_new()),
    ]:
        lists, basis = lists_for(ranker, DATA, users)
        assert share_in_own_group(lists, rows) > 0.7
        assert (basis == Basis.SOURCE).all()


@pytest.mark.parametrize("name", [name for name in RANKERS if name not in READ_SOURCES])
def test_without_a_way_to_read_posts_all_strangers_get_one_popular_list(name):
    lists, basis = lists_for(fitted(name), DATA, DATA.users.select(EXISTING).as_new())
    assert (basis == Basis.POPULAR).all()
    assert (lists == lists[0]).all() and (lists != NO_ITEM).all()


@every_ranker
def test_a_user_with_nothing_gets_a_full_popular_list(name):
    known = DATA.users.select(SILENT)
    for users in (known, known.as_new()):
        lists, basis = lists_for(fitted(name), DATA, users)
        assert basis.tolist() == [Basis.POPULAR]
        assert (lists != NO_ITEM).all()


@every_ranker
def test_a_stranger_who_brings_items_gets_a_full_list_of_others(name):
    strangers = replace(DATA.users, index=np.full(DATA.n_users, STRANGER, np.int32))
    assert_full_and_allowed(fitted(name), replace(DATA, users=strangers))


@every_ranker
@pytest.mark.parametrize("n", [5, DATA.n_items + 1])
def test_lists_hold_no_item_that_was_had_or_is_unavailable(name, n):
    assert_full_and_allowed(fitted(name), replace(DATA, users=DATA.users.select(MIXED)), n)


@every_ranker
def test_a_narrow_filter_gives_full_lists_of_items_that_nobody_chose(name):
    """No candidate generator has a reason to propose them, and each user is allowed other ones."""
    users, maker = DATA.users.select(MIXED), ListMaker.at(DATA, fitted(name))
    counts = np.bincount(DATA.users.events.item, minlength=DATA.n_items)
    least = np.argsort(np.where(maker.available, counts, np.inf), kind="stable")
    own = least[np.arange(len(users))[:, None] + np.arange(12)]
    barred = np.ones((len(users), DATA.n_items), bool)
    np.put_along_axis(barred, own, False, axis=1)
    top = maker.recommend(users, 10, ItemFilter(maker.available, sparse.csr_array(barred)))
    for listed, allowed in zip(top.items, own, strict=True):
        assert len(set(listed)) == 10 and set(listed) <= set(allowed)


@pytest.mark.parametrize("name", ["unified", "listwise-mf"])
def test_a_long_list_reaches_the_users_taste_beyond_the_popular_items(name):
    lists, _ = lists_for(fitted(name), DATA, DATA.users.select(EXISTING), n=50)
    counts = np.bincount(DATA.users.events.item, minlength=DATA.n_items)
    beyond = ~np.isin(lists, np.argsort(-counts)[:200])
    in_own_group = group_of(lists) == group_of(EXISTING)[:, None]
    assert (beyond & in_own_group).mean() > 0.05


@every_ranker
def test_an_empty_block_gets_no_lists(name):
    nobody, ranker = DATA.users.select(np.zeros(0, int)), fitted(name)
    top = ranker.recommend(nobody, 5, ItemFilter.of(nobody, np.ones(DATA.n_items, bool)))
    assert top.items.shape == top.scores.shape == ranker.score(nobody, top.items).shape == (0, 5)
    assert ranker.basis(nobody).shape == (0,)


@every_ranker
def test_lists_do_not_depend_on_who_else_is_in_the_block(name):
    together = top_of(fitted(name), DATA, DATA.users)
    for rows in ([3], [SOURCE_ONLY[0]], MIXED):
        apart = top_of(fitted(name), DATA, DATA.users.select(np.array(rows)))
        assert_alike(apart, TopK(together.items[rows], together.scores[rows]))


@every_ranker
def test_encoded_users_get_the_same_lists_and_so_do_some_of_them(name):
    users, rows = DATA.users.select(MIXED), np.array([5, 0, 3])
    encoded = fitted(name).encode(users)
    for one, other in [(users, encoded), (users.select(rows), encoded.select(rows))]:
        assert_alike(top_of(fitted(name), DATA, one), top_of(fitted(name), DATA, other))


@every_ranker
def test_a_pair_scores_as_it_does_in_the_list(name):
    users, maker = DATA.users.select(MIXED), ListMaker.at(DATA, fitted(name))
    items, scores = maker.recommend(users, 10, maker.allowed(users))
    items[1, 4:], scores[1, 4:] = NO_ITEM, -np.inf
    np.testing.assert_allclose(maker.score(users, items), scores, rtol=1e-3, atol=1e-4)


@every_ranker
def test_the_same_seed_gives_the_same_lists(name):
    data = planted(**SMALL)
    np.testing.assert_equal(*(top_of(fit(name, data, seed=5), data, data.users) for _ in range(2)))


@pytest.mark.parametrize("name", NIGHTLY_RANKERS)
def test_saved_arrays_give_back_the_same_lists(name):
    arrays = fitted(name).state_dict()
    assert all(array.dtype.kind in "biuf" for array in arrays.values())
    restored = ranker_type(name)(fitted(name).settings)
    copies = {key: array.copy() for key, array in arrays.items()}
    for array in copies.values():
        array.flags.writeable = False  # as when executors map the model's files
    restored.load_state_dict(copies)
    np.testing.assert_equal(*(top_of(each, DATA, DATA.users) for each in (restored, fitted(name))))


@pytest.mark.parametrize("name", NIGHTLY_RANKERS)
def test_reasons_name_only_the_users_own_items(name):
    users = DATA.users.select(np.array([0, 1, SOURCE_ONLY[0], SILENT[0]]))
    lists, _ = lists_for(fitted(name), DATA, users)
    lists[1, 3:] = NO_ITEM
    reasons = fitted(name).explain(users, lists)
    if reasons is None:
        pytest.skip("this ranker gives no reasons of its own")
    assert len(reasons) == len(lists)
    for user, row in enumerate(reasons):
        assert len(row) >= (lists[user] != NO_ITEM).sum()
        named = {item for reason in row if isinstance(reason, NearItems) for item in reason.items}
        assert named <= set(users.events.item[users.events.user == user])


@every_ranker
@pytest.mark.parametrize(
    "shape",
    [
        {"n_users": 1, "n_new": 0},
        {"n_intervals": 1},
        {"n_items": 3, "per_user": 2},
        {"per_user": 1},
        {"n_users": 2, "n_new": 1, "per_user": 1},
        {"sources": 2},
    ],
    ids=["one user", "one interval", "all had", "one event each", "one event", "two sources"],
)
def test_degenerate_data_still_gives_lists(name, shape):
    data = planted(**SMALL | shape)
    assert_full_and_allowed(fit(name, data), data)


@pytest.mark.parametrize("lacking", [{"time"}, {"sources"}, {"topics"}, {"sources", "topics"}])
@every_ranker
def test_runs_without_what_it_does_not_say_it_needs(name, lacking):
    if lacking & ranker_type(name).needs:
        pytest.skip("it needs that")
    data = planted(**SMALL, **dict.fromkeys(lacking, 0))
    assert_full_and_allowed(fit(name, data), data)


@every_ranker
def test_both_ends_of_the_search_space_are_valid_settings(name):
    kind = ranker_type(name)
    assert kind.needs <= {"time", "sources", "topics", "repeats"}
    assert set(kind.search_space) <= {field.name for field in fields(kind.settings_type)}
    for setting, space in kind.search_space.items():
        for value in (space.low, space.high) if isinstance(space, Range) else space:
            assert getattr(kind.settings_type(**{setting: value}), setting) == value
