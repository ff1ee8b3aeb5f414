"""Three workers against one, on generated data. One has no users, and one has twice another's."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from recsys.data.holdout import hold_out
from recsys.data.policy import Repeats
from recsys.data.process_group import SINGLE_PROCESS
from recsys.models.base import Runtime
from recsys.models.ranking.popularity import fallback_scores
from recsys.models.ranking.unified.features.user_attributes import SegmentTables
from recsys.models.ranking.unified.ranker import Unified
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.signals import Signals
from recsys.models.rating import rlt
from recsys.training.ranking import train_ranker
from recsys.training.rating import train_rater
from tests.models.process_groups import Workers
from tests.models.ranking.planted import (
    lists_for,
    planted,
    share_in_own_group,
    with_attributes,
    with_segments,
)
from tests.models.ranking.unified.contexts import context_of
from tests.models.rating import generated


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    workers = Workers(3, tmp_path_factory.mktemp("group"))
    yield workers
    workers.close()


def is_own(group, users):
    return np.ones(len(users), bool) if group.size == 1 else group.rank == 1 + (users % 3 > 0)


def shard(group, data):
    own = np.flatnonzero(is_own(group, data.users.index))
    return replace(data, users=data.users.select(own))


def exchanges(group):
    rows = np.full((group.rank, 2), group.rank + 0.5, np.float16)
    return (
        group.gather(rows),
        group.count(group.rank),
        group.mean(rows),
        group.agree(np.array([group.rank])),
    )


def test_gathers_uneven_rows_of_any_type(workers):
    for rows, count, mean, first in workers.run(exchanges):
        assert rows.tolist() == [[1.5] * 2, [2.5] * 2, [2.5] * 2] and rows.dtype == np.float16
        assert (count, mean, first) == (3, pytest.approx(6.5 / 3), [0])


def feature_columns(group):
    """Profiles as wide as the data, so that no random draw matters."""
    data = with_attributes(planted(n_items=48, n_users=40, n_new=4))
    own, items = shard(group, data), np.tile(np.arange(48, dtype=np.int32), (40, 1))
    signals = Signals.fit(context_of(own, group, profile_size=48, source_size=48))
    users = signals.encoder.encode(data.users)
    columns = {name: each.compute(users, items) for name, each in signals.features.items()}
    return columns | {"fallback": fallback_scores(own, group)}


def test_the_features_are_those_of_one_worker(workers):
    alone = feature_columns(SINGLE_PROCESS)
    for shared in workers.run(feature_columns):
        for name, columns in alone.items():
            np.testing.assert_allclose(shared[name], columns, atol=0.02, err_msg=name)


def segment_tables(group):
    data = shard(group, with_segments(planted(sources=0, topics=False)))
    return SegmentTables.fit(context_of(data, group)).tables


def test_the_segments_tables_are_those_of_one_worker(workers):
    alone = segment_tables(SINGLE_PROCESS)
    for shared in workers.run(segment_tables):
        for ours, theirs in zip(shared, alone, strict=True):
            assert len(ours.items) and ours.items.tolist() == theirs.items.tolist()
            np.testing.assert_allclose(ours.values, theirs.values, atol=1e-5)


def fit_unified(group, options):
    data = replace(shard(group, planted(**options)), further_repeats=(Repeats.ALLOW,))
    ranker = Unified(
        UnifiedSettings(epochs=3, cutoffs=3, profile_size=16, source_size=16), Runtime(group=group)
    )
    holdout = hold_out(data, 0, group)
    ranker.refit(data, ranker.fit(holdout.past, holdout))
    return ranker.state_dict()


@pytest.mark.parametrize("options", [{}, {"time": False, "sources": 0, "topics": False}])
def test_all_end_with_one_ranker_that_finds_the_taste(workers, options):
    first, *others = workers.run(fit_unified, options)
    for other in others:
        np.testing.assert_equal(other, first)
    ranker, data = Unified(UnifiedSettings(profile_size=16, source_size=16)), planted(**options)
    ranker.load_state_dict(first)
    rows = np.flatnonzero(data.users.has_history | data.users.has_source)
    assert share_in_own_group(lists_for(ranker, data, data.users.select(rows))[0], rows) > 0.9


def fit_rlt(group, timed):
    data, _ = generated.planted(timed)
    own = replace(data, ratings=data.ratings.where(is_own(group, data.ratings.user)))
    return generated.fitted("rlt", own, group=group, sweeps=30).state_dict()


@pytest.mark.parametrize("timed", [True, False])
def test_all_end_with_one_rater_that_is_as_good_and_saw_every_rating(workers, timed):
    data, test = generated.planted(timed)
    alone, (first, *others) = fit_rlt(SINGLE_PROCESS, timed), workers.run(fit_rlt, timed)
    for other in others:
        np.testing.assert_equal(other, first)
    for name in ("levels.user_count", "levels.item_count", "levels.item_deviation", "first.clock"):
        np.testing.assert_allclose(first[name], alone[name], atol=1e-5)
    rater, errors = generated.fitted("rlt", data), []
    for arrays in (alone, first):
        rater.load_state_dict(arrays)
        errors.append(generated.rmse(generated.predict(rater, data, test), test.rating))
    assert errors[1] == pytest.approx(errors[0], rel=0.03)


def fit_with_cold_items(group):
    data = planted(n_items=200)
    data = shard(group, data.with_events(data.users.events.item < 190))
    ranker = Unified(
        UnifiedSettings(epochs=1, cutoffs=2, profile_size=16, source_size=16), Runtime(group=group)
    )
    ranker.fit(data)
    return ranker.state_dict()


def test_all_hide_the_same_items_for_cold_lists(workers):
    first, *others = workers.run(fit_with_cold_items)
    for other in others:
        np.testing.assert_equal(other, first)


def validate_unified(group):
    ranker = Unified(
        UnifiedSettings(epochs=1, cutoffs=2, profile_size=16, source_size=16), Runtime(group=group)
    )
    return train_ranker(ranker, shard(group, planted()), validate=True)


def test_all_validate_the_same_existing_and_new_users(workers):
    first, *others = workers.run(validate_unified)
    assert all(other == first for other in others)
    assert first["ndcg_new"].users == pytest.approx(first["ndcg_existing"].users / 4, abs=3)


def validate_burn_in(group):
    data, _ = generated.planted()
    own = replace(data, ratings=data.ratings.where(is_own(group, data.ratings.user)))
    rater = rlt.Rlt(rlt.RltSettings(4, 8, 8), Runtime(group=group))
    with patch.object(rlt, "RATINGS_TO_VALIDATE_THE_BURN_IN", 0):
        return train_rater(rater, own, validate=True)["rmse"].model


def test_all_validate_one_burn_in(workers):
    first, *others = workers.run(validate_burn_in)
    assert others == [first] * 2
    assert first == pytest.approx(validate_burn_in(SINGLE_PROCESS), rel=0.2)
