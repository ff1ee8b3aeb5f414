"""What the default ranker promises beyond every ranker's suite, on generated data."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import sparse

from recsys.data.filters import ItemFilter
from recsys.data.holdout import hold_out
from recsys.data.neighbours import Neighbours
from recsys.data.policy import Repeats
from recsys.data.snapshot import STRANGER, Counts
from recsys.errors import TrainingError
from recsys.models.ranking.base import Basis, NearItems, Popular, Repeat, Rising, SourceActivity
from recsys.models.ranking.unified import trainer
from recsys.models.ranking.unified.candidates import GENERATORS
from recsys.models.ranking.unified.features import FEATURES
from recsys.models.ranking.unified.features.history import Activity
from recsys.models.ranking.unified.ranker import CATCH_UP_EPOCHS, Unified
from recsys.models.ranking.unified.scoring import UNTRIED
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
    with_attributes,
)

SIZE = {"n_users": 400, "n_items": 1000}
DATA = planted(**SIZE)
EXISTING = np.flatnonzero(DATA.users.has_history)
NEW = np.flatnonzero(DATA.users.has_source & ~DATA.users.has_history)
CONTENT = {"content", "source_content"}
QUICK = {"epochs": 2, "cutoffs": 3, "profile_size": 16, "source_size": 16}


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
    return ranker.score(users, np.tile(np.arange(n_items), (len(users), 1)))


def with_users(data, **tables):
    return replace(data, users=replace(data.users, **tables))


def with_a_staple(data):
    """Each user has one item of another group every week."""
    events = data.users.events
    rows = [*zip(events.user, events.item, events.time, strict=True)]
    rows += [(user, user + 5, AS_OF - 3 - 7 * week) for user in EXISTING for week in range(8)]
    return snapshot_of(rows, data.n_users, data.n_items, data.timeline)


def test_a_list_with_repeats_is_learned_beside_one_without():
    data = replace(with_a_staple(DATA), further_repeats=(Repeats.ALLOW,))
    trained, holdout = Unified(UnifiedSettings(**QUICK)), hold_out(data, 0)
    trained.refit(data, trained.fit(holdout.past, holdout))
    served = Unified(trained.settings)
    served.load_state_dict(trained.state_dict())
    users, available = data.users.select(EXISTING), data.catalogue.available(AS_OF)

    def firsts(learned_as, repeats):
        allowed = ItemFilter.of(users, available, repeats)
        return served.for_repeats(learned_as).recommend(users, 1, allowed).items[:, 0]

    assert np.mean(firsts(Repeats.ALLOW, Repeats.ALLOW) == EXISTING + 5) > 0.95
    assert np.mean(group_of(firsts(Repeats.NEVER, Repeats.NEVER)) == group_of(EXISTING)) > 0.8
    # The re-ranker that never met a repeat does not know a staple.
    assert np.mean(firsts(Repeats.NEVER, Repeats.ALLOW) == EXISTING + 5) < 0.5


def test_a_list_without_repeats_has_a_re_ranker_that_started_from_the_default_lists():
    data = replace(with_a_staple(DATA), further_repeats=(Repeats.ALLOW, Repeats.NEVER))
    data.users.events.had[:] = False
    ranker, users = fit(data, cutoffs=5), data.users.select(EXISTING)
    default, _, never = (each.hidden[0].weight.detach() for each in ranker.rerankers[1:])
    assert 0 < (never - default).norm() < 0.5 * default.norm()
    allowed = ItemFilter.of(users, data.catalogue.available(AS_OF), Repeats.NEVER)
    lists = ranker.for_repeats(Repeats.NEVER).recommend(users, 5, allowed).items
    assert share_in_own_group(lists, EXISTING) > 0.8


def test_each_user_may_be_on_a_different_source():
    data = planted(**SIZE, sources=2)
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
    data = planted(**SIZE, topics=False)
    no_text = sparse.csr_array(data.catalogue.terms.shape, dtype=np.float32)
    data = replace(data, catalogue=replace(data.catalogue, terms=no_text))
    ranker = fit(data)
    assert own_share(ranker, data, NEW) > 0.9
    lists, _ = lists_for(ranker, data, data.users.select(NEW[:1]))
    assert SourceActivity(1, None) in ranker.explain(data.users.select(NEW[:1]), lists)[0]


@pytest.mark.parametrize("time", [True, False])
def test_learns_from_the_target_alone_without_text(time):
    data = planted(**SIZE, sources=0, topics=False, time=time)
    assert own_share(fit(data), data, EXISTING) > 0.85


def test_items_that_nobody_has_had_go_to_the_users_whom_their_text_suits():
    cold = np.arange(DATA.n_items - 5 * GROUPS, DATA.n_items)
    data = without_events_of(DATA, cold)
    ranker = fit(data)
    for rows in (EXISTING, NEW):
        best = cold[all_scores(ranker, data.users.select(rows))[:, cold].argmax(axis=1)]
        assert np.mean(group_of(best) == group_of(rows)) > 0.9
    user = data.users.select(np.array([0]))
    (reasons,) = ranker.explain(user, cold[None, group_of(cold) == 0])
    near = [item for reason in reasons if isinstance(reason, NearItems) for item in reason.items]
    assert near and set(group_of(near)) == {0}


def without_events_of(data, cold):
    data = data.with_events(~np.isin(data.users.events.item, cold))
    launch = np.where(np.isin(np.arange(data.n_items), cold), np.inf, data.catalogue.launch)
    return replace(data, catalogue=replace(data.catalogue, launch=launch))


@pytest.mark.parametrize("kind", ["labels", "numbers"])
def test_attributes_alone_carry_items_without_events(kind):
    data = planted(**SIZE, sources=0, topics=False)
    cold = np.flatnonzero(np.arange(data.n_items) % 10 != 9)[-40:]
    data = with_attributes(without_events_of(data, cold), kind == "labels", kind == "numbers")
    ranker, users = fit(data, epochs=4), data.users.select(EXISTING)
    best = cold[all_scores(ranker, users)[:, cold].argmax(axis=1)]
    assert np.mean(group_of(best) == group_of(EXISTING)) > (0.9 if kind == "labels" else 0.6)
    assert np.isin(lists_for(ranker, data, users, n=10)[0], cold).mean() < 0.05


def test_with_text_off_the_content_is_the_labels_alone():
    data = with_attributes(DATA)
    tokens = fit(data, text=False, epochs=1).signals.features["content"].audiences.items.tokens
    assert tokens.indices.min() == data.n_terms


def test_the_label_generator_proposes_the_users_category():
    data = with_attributes(planted(**SIZE, sources=0, topics=False))
    ranker = fit(data, epochs=1, cutoffs=1)
    users = ranker.encode(data.users.select(EXISTING))
    allowed = ItemFilter.of(users, data.catalogue.available(AS_OF))
    (items,) = ranker.signals.generators["attributes"].generate(users, allowed, 10)
    assert share_in_own_group(items, EXISTING) > 0.7


def test_a_crowd_of_one_event_users_does_not_take_over_the_regulars_lists():
    data, random = planted(**SIZE, sources=0, topics=False), np.random.default_rng(0)
    events, crowd = data.users.events, np.arange(data.n_users, 20 * data.n_users)
    fads, times = random.zipf(1.3, len(crowd)) % 50, AS_OF - random.uniform(1, 56, len(crowd))
    regulars = zip(events.user, events.item, events.time, strict=True)
    rows = [*regulars, *zip(crowd, fads, times, strict=True)]
    crowded = snapshot_of(rows, crowd[-1] + 1, data.n_items, data.timeline)
    lists, _ = lists_for(fit(crowded, epochs=5, cutoffs=6), crowded, crowded.users.select(EXISTING))
    assert share_in_own_group(lists, EXISTING) > 0.9
    assert np.mean(lists < 50) < 0.35, "the fads have six tenths of all events"


def test_the_cutoffs_give_the_same_model_in_any_number_of_threads(monkeypatch):
    found = []
    for threads in (1, 3):
        monkeypatch.setattr("recsys.models.threads.THREADS", threads)
        found.append(fit(DATA, epochs=1).state_dict())
    np.testing.assert_equal(*found)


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
        for week, (wanted, glanced) in enumerate(random.permutation(1000)[:12].reshape(6, 2)):
            day = AS_OF - 7 * week - 3
            rows += [(user, wanted, day, 3), (user, glanced, day, 1)]
            rows += [(user, wanted, day + 7, 5)] * (week > 0)
    data = snapshot_of(rows, 80, 1000, weekly(6))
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
    assert len(losses) < 60 and losses[-1] >= losses[-1 - trainer.PATIENCE]
    ranker.refit(DATA, checkpoint)
    assert ranker.signals.encoder.cutoffs[0] == AS_OF
    assert len(ranker.curves["loss"]) == len(losses) + CATCH_UP_EPOCHS


def test_the_candidates_recall_of_later_choices_is_measured():
    holdout, found = hold_out(DATA, seed=0), {}
    for n in (20, 200, DATA.n_items):
        found[n] = fit(holdout.past, holdout, candidates=n, epochs=1, cutoffs=1).curves
    few, usual, every = (each["retrieval_recall"][0] for each in found.values())
    assert few < 0.2 and 2 * 200 / DATA.n_items < usual < 0.8 and every > 0.95


def test_retrieval_finds_most_of_what_scoring_every_item_would():
    users = DATA.users.select(np.concatenate([EXISTING, NEW]))
    allowed = ItemFilter.of(users, DATA.catalogue.available(AS_OF))
    scores = all_scores(fitted(), users)
    best = np.argsort(-np.where(allowed.dense(), scores, -np.inf), axis=1)[:, :10]
    items, found = fitted().recommend(users, 10, allowed)
    assert (best[:, :, None] == items[:, None]).any(axis=2).mean() > 0.7
    np.testing.assert_allclose(found, np.take_along_axis(scores, items, axis=1), atol=1e-4)


@pytest.mark.parametrize(
    "name", sorted({*GENERATORS} - {"trending", "repeats", "user_attributes", "attributes"})
)
def test_each_personal_generator_proposes_allowed_items_of_the_users_taste(name):
    users = fitted().encode(DATA.users.select(EXISTING))
    available = np.arange(DATA.n_items) // GROUPS % 2 == 0
    allowed = ItemFilter.of(users, available)
    for items in fitted().signals.generators[name].generate(users, allowed, 10):
        rows, places = np.nonzero(items >= 0)
        assert len(rows) > len(users) and allowed.allows(rows, items[rows, places]).all()
        assert np.mean(group_of(items[rows, places]) == group_of(EXISTING[rows])) > 0.7


def test_a_user_is_matched_with_the_shortlist_of_users_like_them(monkeypatch):
    monkeypatch.setattr("recsys.models.ranking.unified.candidates.vectors.SHORTLIST", 50)
    users = fitted().encode(DATA.users.select(EXISTING))
    allowed = ItemFilter.of(users, DATA.catalogue.available(AS_OF))
    (items,) = fitted().signals.generators["profiles"].generate(users, allowed, 100)
    assert (items >= 0).sum(axis=1).max() <= 50
    assert share_in_own_group(items[:, :30], EXISTING) > 0.8


def test_past_the_limits_on_users_and_vectors_it_still_finds_the_taste(monkeypatch):
    monkeypatch.setattr("recsys.models.ranking.unified.components.SAMPLED_USERS", 250)
    monkeypatch.setattr("recsys.models.ranking.unified.tables.tastes.MAX_ITEMS", 400)
    ranker = fit(DATA)
    assert len(ranker.state_dict()["TasteSpace.centroids.means"]) == 401
    assert min(own_share(ranker, DATA, rows) for rows in (EXISTING, NEW)) > 0.85


def test_sparks_jaccard_table_is_used_for_the_lists_and_never_for_a_past_cutoff():
    items = np.arange(DATA.n_items, dtype=np.int32)
    table = Neighbours(np.arange(len(items) + 1), items[::-1], np.ones(len(items), np.float32))
    ranker = fit(replace(DATA, neighbours=lambda: table))
    saved, usual = ranker.state_dict(), fitted().state_dict()
    np.testing.assert_array_equal(saved["JaccardTable.table.indices"], items[::-1])
    np.testing.assert_array_equal(
        saved["reranker.existing.shift"], usual["reranker.existing.shift"]
    )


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


def test_an_item_that_owes_nothing_to_the_user_is_rising_popular_or_neither():
    """Long gone, back with a burst, young and steady, young and falling, and never chosen."""
    days = [range(40, 50), [55, *[2] * 9], range(1, 29), [*range(1, 29), *range(15, 29)]]
    rows = [
        (user, item, AS_OF - day) for item, own in enumerate(days) for user, day in enumerate(own)
    ]
    data = snapshot_of(rows, 50, 5, weekly(8))
    (found,) = fit(data).explain(data.users.select(np.array([49])), np.arange(5)[None])
    assert found == [Popular(), Rising(), Popular(), Popular(), UNTRIED]


def test_without_time_nothing_is_rising():
    data = planted(time=False, sources=0, topics=False)
    ranker, nobody = fit(data), data.users.select(np.array([data.n_users - 1]))
    assert set(ranker.explain(nobody, lists_for(ranker, data, nobody)[0])[0]) == {Popular()}


def test_undated_items_that_never_sold_are_not_taken_for_coming_launches():
    random, n_users, n_sold = np.random.default_rng(0), 600, 400
    launch = AS_OF - random.uniform(0, 84, n_sold)
    item = random.integers(n_sold, size=12_000)
    time = launch[item] + random.exponential(2, len(item))
    rows = np.column_stack([random.integers(n_users, size=len(item)), item, time])[time < AS_OF]
    data = snapshot_of(rows, n_users, n_sold + 20, weekly(12))
    lists, _ = lists_for(fit(data, epochs=7, cutoffs=8), data, data.users, n=10)
    assert np.mean(lists >= n_sold) < 0.01


def test_a_huge_weight_does_no_harm():
    weight = np.where(np.arange(len(DATA.users.events)) % 500, 1e-3, 3e38).astype(np.float32)
    data = with_users(DATA, events=replace(DATA.users.events, weight=weight))
    assert own_share(fit(data), data, EXISTING) > 0.85


def test_a_feature_that_overflows_is_named(monkeypatch):
    monkeypatch.setattr(Activity, "compute", lambda *_: np.array([0, 0, 1e5, 0, 0]))
    with pytest.raises(TrainingError, match=r"activity\.visits"):
        fit(DATA)


def test_with_the_personal_parts_off_everybody_gets_one_order_and_no_personal_reason():
    ranker = fitted(without=tuple(sorted({*FEATURES} - {"trends"})))
    users = DATA.users.select(EXISTING)
    scores = all_scores(ranker, users)
    np.testing.assert_allclose(scores, np.tile(scores[0], (len(scores), 1)), atol=1e-5)
    reasons = ranker.explain(users, lists_for(ranker, DATA, users)[0])
    assert {reason for row in reasons for reason in row} <= {Popular(), Rising(), UNTRIED}


@pytest.mark.parametrize(
    ("switch", "gone"),
    [
        ({"sources": False}, {"bridge", *(name for name in FEATURES if "source_" in name)}),
        ({"profiles": False}, {"profiles", "latest", "bridge", "source_profiles", *CONTENT}),
        ({"text": False}, {"text", "source_text", *CONTENT}),
        ({"towers": False, "repeats": False}, {"towers", "repeats", "rhythm"}),
        ({"without": ("jaccard", "profiles")}, {"jaccard", "profiles"}),
    ],
)
def test_a_switch_takes_away_its_feature_groups_and_generators(switch, gone):
    ranker = fitted(epochs=1, cutoffs=1, **switch)
    whole = fitted().signals
    assert set(whole.features) - set(ranker.signals.features) == gone
    assert set(whole.generators) - set(ranker.signals.generators) == gone & set(GENERATORS)
    assert own_share(ranker, DATA, EXISTING) > 0.7


def test_the_towers_add_to_the_score():
    ranker, users = fitted(), DATA.users.select(EXISTING)
    arrays, flat = ranker.state_dict(), Unified(ranker.settings)
    key = "reranker.existing.terms.towers.network.item_topics"
    flat.load_state_dict(arrays | {key: np.zeros_like(arrays[key])})
    assert np.ptp(all_scores(ranker, users) - all_scores(flat, users), axis=1).min() > 0


def test_the_papers_loss_finds_the_taste_too():
    ranker = fitted(loss="listwise", epochs=8)
    assert own_share(ranker, DATA, EXISTING) > 0.8
    assert np.std(all_scores(ranker, DATA.users)) < 0.6 < np.std(all_scores(fitted(), DATA.users))


def test_nothing_that_is_saved_has_a_row_per_user():
    assert not any(DATA.n_users in each.shape for each in fitted().state_dict().values())


@pytest.mark.parametrize(
    "name, value", [("loss", "hinge"), ("candidates", 0), ("weight_decay", -1), ("without", ("x",))]
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        UnifiedSettings(**{name: value})
