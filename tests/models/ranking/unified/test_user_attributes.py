"""What user attributes teach, on generated data."""

from dataclasses import replace

import numpy as np

from recsys.data.attribute_values import MIN_USERS
from recsys.data.snapshot import Segments
from recsys.models.ranking.base import LIKE_YOU, Basis
from recsys.models.ranking.unified.features import user_attributes
from recsys.models.ranking.unified.features.user_attributes import (
    LIFT,
    LIFT_LATELY,
    MIN_CHOOSERS,
    SegmentTables,
)
from recsys.models.ranking.unified.ranker import Unified
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.training.ranking import train_ranker
from tests.models.ranking.planted import (
    AS_OF,
    lists_for,
    planted,
    share_in_own_group,
    snapshot_of,
    weekly,
    with_segments,
)
from tests.models.ranking.unified.contexts import context_of

DATA = with_segments(planted(n_users=300, n_items=600, skew=1, sources=0, topics=False))
NEW = np.flatnonzero(DATA.users.has_segments & ~DATA.users.has_history)


def table_of(rows, values):
    """User u has the value `values[u]` of one attribute."""
    data, user = snapshot_of(rows, len(values), 4, weekly(30)), np.arange(len(values), dtype="i4")
    users = replace(data.users, segments=Segments(user, 0 * user, np.int32(values)))
    (table,) = SegmentTables.fit(context_of(replace(data, users=users, n_segments=(2,)))).tables
    return {
        (row, item): each
        for row, item, each in zip(table.rows, table.items, table.values, strict=True)
    }


def test_users_without_events_get_their_groups_items_and_are_validated():
    ranker = Unified(UnifiedSettings(epochs=3, cutoffs=3, profile_size=8))
    validation = train_ranker(ranker, DATA, validate=True)
    users = DATA.users.select(NEW)
    lists, basis = lists_for(ranker, DATA, users)
    assert share_in_own_group(lists, NEW) > 0.9 and set(basis) == {Basis.ATTRIBUTES}
    assert np.mean(np.array(ranker.explain(users, lists)) == LIKE_YOU) > 0.8
    assert validation["ndcg_new"].difference.low > 0
    assert "retrieval_recall_new" in ranker.curves, "users with events stood in for new ones"
    assert ranker.basis(DATA.users.select(np.array([DATA.n_users - 1]))) == Basis.POPULAR


def test_what_few_people_chose_is_not_stored():
    n, day = MIN_USERS, AS_OF - 1
    rows = [(user, 0, day) for user in range(2 * n - 1)]
    rows += [(user, 1, day) for user in range(MIN_CHOOSERS)]
    rows += [(user, 2, day - ago) for user in range(MIN_CHOOSERS - 1) for ago in range(9)]
    # The second value has enough users, but one too few with events.
    assert set(table_of(rows, [0] * n + [1] * n)) == {(0, 0), (0, 1)}


def test_an_old_favourite_lifts_ever_but_not_lately():
    n = MIN_USERS
    rows = [(user, 0, AS_OF - 200) for user in range(n)]
    rows += [(user, 1 + user // n, AS_OF - 1) for user in range(2 * n)]
    table = table_of(rows, [0] * n + [1] * n)
    assert table[0, 0][LIFT] == table[0, 1][LIFT] > 0.2
    assert abs(table[0, 0][LIFT_LATELY]) < 0.01 < 0.2 < table[0, 1][LIFT_LATELY]


def test_a_segment_keeps_a_bounded_number_of_items(monkeypatch):
    monkeypatch.setattr(user_attributes, "ITEMS_PER_SEGMENT", 7)
    for table in SegmentTables.fit(context_of(DATA)).tables:
        assert set(np.diff(table.starts)) == {7}
