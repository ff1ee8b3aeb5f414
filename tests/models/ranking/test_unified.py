"""What the default ranker promises beyond every ranker's suite, on generated data."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import sparse

from recsys.data.holdout import hold_out
from recsys.data.snapshot import STRANGER, Counts
from recsys.models.ranking.base import Basis, NearItems, Popular, Repeat, Rising, SourceActivity
from recsys.models.ranking.lists import ListMaker
from recsys.models.ranking.unified import schooling
from recsys.models.ranking.unified.ranker import Unified
from recsys.models.ranking.unified.settings import UnifiedSettings
from tests.models.ranking.planted import (
    AS_OF,
    GROUPS,
    group_of,
    lists_for,
    planted,
    share_in_own_group,
    snapshot_of,
    weekly,
)

DATA = planted()
EXISTING = np.flatnonzero(DATA.users.has_history)
NEW = np.flatnonzero(DATA.users.has_source & ~DATA.users.has_history)
QUICK = {"epochs": 2, "cutoffs": 3, "profile_size": 16, "source_size": 16}
PARTS = ["trends", "profiles", "text", "repeats", "towers"]


def fit(data, holdout=None, **settings):
    ranker = Unified(UnifiedSettings(**QUICK | settings))
    ranker.fit(data, holdout)
    return ranker


@cache
def fitted(**settings):
    return fit(DATA, **settings)


def own_share(ranker, data, rows, users=None):
    lists, _ = lists_for(ranker, data, data.users.select(rows) if users is None else users)
    return share_in_own_group(lists, rows)


def all_scores(ranker, users, n_items=DATA.n_items):
    return ranker.score_all(users, np.ones((len(users), n_items), bool))


def with_users(data, **tables):
    return replace(data, users=replace(data.users, **tables))


def test_each_user_may_be_on_a_different_source():
    data = planted(sources=2)
    on_own_source = [
        rows.where(rows.domain == 1 + rows.user // GROUPS % 2)
        for rows in (data.users.topics, data.users.terms)
    ]
    data = with_users(data, topics=on_own_source[0], terms=on_own_source[1])
    ranker, users = fit(data), data.users.select(NEW)
    lists, _ = lists_for(ranker, data, users)
    assert share_in_own_group(lists, NEW) > 0.9
    for user, reasons in zip(NEW, ranker.explain(users, lists), strict=True):
        domains = {reason.domain for reason in reasons if isinstance(reason, SourceActivity)}
        assert domains == {1 + user // GROUPS % 2}


def test_a_source_without_text_serves_new_users():
    data = planted(topics=False)
    no_text = sparse.csr_array(data.catalogue.terms.shape, dtype=np.float32)
    data = replace(data, catalogue=replace(data.catalogue, terms=no_text))
    ranker = fit(data)
    assert own_share(ranker, data, NEW) > 0.9
    lists, _ = lists_for(ranker, data, data.users.select(NEW[:1]))
    assert SourceActivity(1, None) in ranker.explain(data.users.select(NEW[:1]), lists)[0]


@pytest.mark.parametrize("time", [True, False])
def test_learns_from_the_target_alone_without_text(time):
    data = planted(sources=0, topics=False, time=time)
    assert own_share(fit(data), data, EXISTING) > 0.85


def test_items_that_nobody_has_had_go_to_the_users_whom_their_text_suits():
    cold = np.arange(DATA.n_items - 5 * GROUPS, DATA.n_items)
    data = DATA.with_events(~np.isin(DATA.users.events.item, cold))
    data = replace(data, catalogue=replace(data.catalogue, launch=data.catalogue.launch.copy()))
    data.catalogue.launch[cold] = np.inf
    ranker = fit(data)
    for rows in (EXISTING, NEW):
        best = cold[all_scores(ranker, data.users.select(rows))[:, cold].argmax(axis=1)]
        assert np.mean(group_of(best) == group_of(rows)) > 0.9
    user = data.users.select(np.array([0]))
    (reasons,) = ranker.explain(user, cold[None, group_of(cold) == 0])
    near = [item for reason in reasons if isinstance(reason, NearItems) for item in reason.items]
    assert near and set(group_of(near)) == {0}


def test_a_stranger_needs_only_a_few_items_or_words():
    users = DATA.users.select(EXISTING)
    events, terms = users.events, users.terms
    first_four = np.arange(len(events)) - np.searchsorted(events.user, events.user) < 4
    shoppers = replace(users.as_new(), events=events.where(first_four))
    shoppers = replace(shoppers, topics=Counts.empty(), terms=Counts.empty())
    posters = replace(users.as_new(), topics=Counts.empty(), terms=terms.where(terms.interval == 0))
    for strangers, basis in [(shoppers, Basis.HISTORY), (posters, Basis.SOURCE)]:
        assert (strangers.index == STRANGER).all() and (fitted().basis(strangers) == basis).all()
        assert own_share(fitted(), DATA, EXISTING, strangers) > 0.8


def test_low_ratings_are_not_likes():
    """Everybody rates more items of the next group than of their own, and rates them low."""
    events, random = DATA.users.events, np.random.default_rng(0)
    rows = list(zip(events.user, events.item, events.time, strict=True))
    for user in EXISTING:
        disliked = np.flatnonzero(group_of(np.arange(DATA.n_items)) == group_of(user + 1))
        rows += [(user, item, AS_OF - 30, 0) for item in random.choice(disliked, 20, replace=False)]
    data = snapshot_of(rows, DATA.n_users, DATA.n_items, DATA.timeline)
    assert own_share(fit(data), data, EXISTING) > 0.85


def views_and_purchases():
    """Each week every user views two items, and a week later buys the one viewed harder."""
    random, rows = np.random.default_rng(0), []
    for user in range(80):
        for week, (wanted, glanced) in enumerate(random.permutation(200)[:12].reshape(6, 2)):
            day = AS_OF - 7 * week - 3
            rows += [(user, wanted, day, 3), (user, glanced, day, 1)]
            rows += [(user, wanted, day + 7, 5)] * (week > 0)
    data = snapshot_of(rows, 80, 200, weekly(6))
    bought = data.users.events.weight == 5
    return with_users(data, events=replace(data.users.events, goal=bought, had=bought))


def test_learns_from_views_to_predict_purchases():
    data = views_and_purchases()
    events, ranker = data.users.events, fit(data, epochs=6)
    wanted = events.item[(events.time == AS_OF - 3) & (events.weight == 3)]
    lists, _ = lists_for(ranker, data, data.users, n=1)
    assert np.mean(lists[:, 0] == wanted) > 0.9
    reasons = [reason for (reason,) in ranker.explain(data.users, lists)]
    assert set(np.array(reasons)[lists[:, 0] == wanted]) == {Repeat()}


def test_stops_when_validation_stops_improving_and_then_takes_it_in():
    holdout = hold_out(DATA, seed=0)
    ranker = Unified(replace(fitted().settings, epochs=60))
    checkpoint = ranker.fit(holdout.past, holdout)
    losses = ranker.curves["validation_loss"]
    assert len(losses) < 60 and losses[-1] >= losses[-1 - schooling.PATIENCE]
    ranker.refit(DATA, checkpoint)
    assert ranker.evidence.cutoffs[0] == AS_OF
    assert len(ranker.curves["loss"]) == len(losses) + schooling.CATCH_UP_EPOCHS


def test_retrieval_keeps_within_what_is_allowed_and_its_recall_is_measured():
    narrow, users = fitted(candidates=12), DATA.users.select(EXISTING)
    assert fitted().curves["retrieval_recall"] == [1]
    assert 0.4 < fitted(candidates=5).curves["retrieval_recall"][0] <= 0.5
    allowed = np.zeros((len(users), DATA.n_items), bool)
    allowed[:, 50:60] = True
    np.testing.assert_allclose(
        narrow.score_all(users, allowed)[allowed], all_scores(fitted(), users)[allowed], atol=1e-4
    )


def test_items_that_were_not_retrieved_come_last():
    users, maker = DATA.users.select(EXISTING), ListMaker.at(DATA, fitted(candidates=12))
    top, scores = maker.recommend(users, 12, maker.allowed(users))
    expected = np.take_along_axis(all_scores(fitted(), users), top, axis=1)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_reasons_point_to_the_users_own_taste():
    rows = np.concatenate([EXISTING, NEW])
    users = DATA.users.select(rows)
    lists, _ = lists_for(fitted(), DATA, users)
    items, topics = [], []
    for user, reasons in zip(rows, fitted().explain(users, lists), strict=True):
        for reason in reasons:
            if isinstance(reason, NearItems):
                items += list(group_of(reason.items) == group_of(user))
            elif isinstance(reason, SourceActivity) and reason.topic is not None:
                topics.append(group_of(reason.topic) == group_of(user))
    assert len(items) > 50 and np.mean(items) > 0.9
    assert len(topics) > 50 and np.mean(topics) > 0.9


def test_only_an_items_main_topic_is_named():
    """Every item is mostly about the next group's topic, and a little about its own group's."""
    groups, topics = group_of(np.arange(DATA.n_items)), np.eye(DATA.n_topics, dtype=np.float32)
    mixed = 0.7 * topics[group_of(groups + 1)] + 0.3 * topics[groups]
    data = replace(DATA, catalogue=replace(DATA.catalogue, topics=mixed))
    ranker, users = fit(data), data.users.select(NEW)
    lists, _ = lists_for(ranker, data, users)
    reasons = np.array(ranker.explain(users, lists)).ravel()
    named = [(r.topic, i) for r, i in zip(reasons, lists.flat, strict=True) if hasattr(r, "topic")]
    assert len(named) > 50 and all(topic in (None, mixed[item].argmax()) for topic, item in named)


def test_an_item_that_owes_nothing_to_the_user_is_rising_or_popular():
    rows = [(user, 0, AS_OF - 50 + user) for user in range(10)]
    rows += [(user, 1, AS_OF - 3 + user % 3) for user in range(10)]
    data = snapshot_of(rows, 11, 2, weekly(8))
    nobody = data.users.select(np.array([10]))
    assert fit(data).explain(nobody, np.array([[0, 1]])) == [[Popular(), Rising()]]


def test_with_the_personal_parts_off_everybody_gets_one_order_and_no_personal_reason():
    ranker = fitted(**dict.fromkeys(set(PARTS) - {"trends"}, False))
    users = DATA.users.select(EXISTING)
    scores = all_scores(ranker, users)
    np.testing.assert_allclose(scores, np.tile(scores[0], (len(scores), 1)), atol=1e-5)
    reasons = ranker.explain(users, lists_for(ranker, DATA, users)[0])
    assert {reason for row in reasons for reason in row} <= {Popular(), Rising()}


@pytest.mark.parametrize("part", [*PARTS, "sources", "bridge", "latest", "long_short_term"])
def test_each_switch_changes_the_scores(part):
    on, off = fitted(epochs=1, cutoffs=2), fitted(epochs=1, cutoffs=2, **{part: False})
    assert not np.array_equal(all_scores(on, DATA.users), all_scores(off, DATA.users))


def test_the_papers_loss_finds_the_taste_too():
    ranker = fitted(loss="listwise", epochs=8)
    assert own_share(ranker, DATA, EXISTING) > 0.8
    assert 0 < np.median(all_scores(ranker, DATA.users)) < 1


def test_the_saved_model_does_not_grow_with_events():
    def size(ranker):
        return sum(array.nbytes for array in ranker.state_dict().values())

    busier = fit(replace(planted(per_user=60), catalogue=DATA.catalogue), epochs=1, cutoffs=2)
    assert size(busier) == size(fitted())


@pytest.mark.parametrize(
    "name, value", [("loss", "hinge"), ("candidates", 0), ("weight_decay", -1)]
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        UnifiedSettings(**{name: value})
