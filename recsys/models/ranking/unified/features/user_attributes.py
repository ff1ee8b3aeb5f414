"""What the users who share an attribute's value chose, and whether more than other users did."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from recsys.data.attribute_values import MIN_USERS
from recsys.data.filters import NO_ITEM
from recsys.data.process_group import ProcessGroup
from recsys.data.snapshot import rows_of_users
from recsys.models.ranking.base import LIKE_YOU, Reason
from recsys.models.ranking.unified.components import (
    Component,
    Context,
    FeatureGroup,
    remembered,
)
from recsys.models.ranking.unified.pairs import PairValues, best_of_rows
from recsys.models.ranking.unified.sparse_rows import row_numbers, row_starts
from recsys.models.ranking.unified.users import GOLDEN_RATIO, UserFeatures, decay

SAMPLED_EVENTS = 3_000_000
ITEMS_PER_SEGMENT = 400
MIN_CHOOSERS = 5
HALF_LIFE = 2.0
PRIOR_USERS = 3.0
SMALL_SHARE = 0.001
CLEAR_LIFT = np.log(1.2)
SHARE, LIFT, LIFT_LATELY = range(3)


@dataclass(frozen=True)
class SegmentTables(Component):
    """Per attribute, each segment's most chosen items, with three columns.

    SHARE         the item's share of the segment's choices, half ever and half lately
    LIFT          log (users + prior) / (expected + prior), were the segment like all the others
    LIFT_LATELY   the same, with older choices fading

    A segment needs MIN_USERS users with events, and an item MIN_CHOOSERS of them, so that a list
    never tells what one person chose.
    """

    tables: tuple[PairValues, ...]
    needs = frozenset({"user_attributes"})

    @classmethod
    def fit(cls, context: Context) -> Self:
        data, group = context.data, context.group
        choices, segments = _choices(context), data.users.segments
        is_active, tables = np.diff(choices.indptr) > 0, []
        for attribute, size in enumerate(data.n_segments):
            own = segments.where((segments.attribute == attribute) & is_active[segments.user])
            own = own.where(
                group.sum(np.bincount(own.value, minlength=size))[own.value] >= MIN_USERS
            )
            ones = np.ones(len(own), choices.dtype)
            members = sparse.csr_array((ones, (own.value, own.user)), (size, data.n_users))
            tables.append(_table(_of_all_workers(members @ choices, group)))
        return cls(tuple(tables))

    @remembered
    def rows(self, users: UserFeatures) -> list[PairValues]:
        """For each attribute, the rows of each user's segments, averaged."""
        found = []
        for attribute, table in enumerate(self.tables):
            own = users.segments.where(users.segments.attribute == attribute)
            cells, owner = rows_of_users(table.rows, own.value)
            user = own.user[owner]
            values = table.values[cells] / np.bincount(own.user).astype(np.float32)[user, None]
            found.append(PairValues.summed(user, table.items[cells], values, len(users)))
        return found


@dataclass(frozen=True)
class SegmentChoices(FeatureGroup):
    """Each attribute has columns of its own, so one that tells nothing can get no weight."""

    segments: SegmentTables
    needs = SegmentTables.needs

    @property
    def columns(self) -> tuple[str, ...]:
        places = range(len(self.segments.tables))
        return tuple(f"{name}_{at}" for at in places for name in ("share", "lift", "lift_lately"))

    @property
    def prior(self) -> dict[str, float]:
        n_attributes = len(self.segments.tables)
        return dict.fromkeys(self.columns[LIFT::3], n_attributes**-0.5)

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        found = np.concatenate([each.at(items) for each in self.segments.rows(users)], axis=2)
        found[:, :, SHARE::3] = np.log1p(found[:, :, SHARE::3] / SMALL_SHARE)
        return found

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        """One phrase for every attribute and value, since others may see a user's screen."""
        stands_out = np.zeros(len(items), bool)
        for own in self.segments.rows(users):
            lifts = own.matrix(own.values[:, LIFT:].max(axis=1), np.iinfo(np.int32).max)
            stands_out |= lifts[rows, items] > CLEAR_LIFT
        return [LIKE_YOU if each else None for each in stands_out.tolist()]


def _choices(context: Context) -> sparse.csr_array:
    """(users, items) of a bounded sample of users: 1 for a choice, plus i × how recent it is.

    As complex numbers, one product counts both, and both counts have the same cells.
    """
    users = context.data.users
    events = users.events
    kept = (events.weight > 0) & users.has_segments[events.user]
    share = SAMPLED_EVENTS / max(context.group.count(kept.sum()), 1)
    kept = np.flatnonzero(kept & (users.index * GOLDEN_RATIO % 1 < share)[events.user])
    recency = decay(context.encoder.ages(events.time[kept]), HALF_LIFE)
    cells, shape = (events.user[kept], events.item[kept]), (len(users), context.data.n_items)
    choices = sparse.csr_array((1 + 1j * recency.astype(np.float64), cells), shape)
    choices.data = 1 + 1j * np.minimum(choices.data.imag, 1)
    return choices


def _of_all_workers(counts: sparse.csr_array, group: ProcessGroup) -> sparse.csr_array:
    if group.size == 1:
        return counts
    parts = (
        row_numbers(counts),
        counts.indices.astype(np.int64),
        counts.data.real,
        counts.data.imag,
    )
    segment, item, ever, lately = (group.gather(np.ascontiguousarray(each)) for each in parts)
    return sparse.csr_array((ever + 1j * lately, (segment, item)), counts.shape)


def _table(counts: sparse.csr_array) -> PairValues:
    """From the `counts` (segments, items) of users."""
    counts.sort_indices()  # ties then fall alike on any number of workers
    segment, item, shares, lifts = row_numbers(counts), counts.indices, [], []
    for users in (counts.data.real, counts.data.imag):
        of_segment, of_item = np.bincount(segment, users)[segment], np.bincount(item, users)[item]
        expected = of_segment * of_item / max(users.sum(), 1e-9)
        shares.append(users / (of_segment + PRIOR_USERS))
        lifts.append(np.log((users + PRIOR_USERS) / (expected + PRIOR_USERS)))
    values = np.column_stack([np.mean(shares, axis=0), *lifts]).astype(np.float32)
    scores = values[:, SHARE] * (counts.data.real >= MIN_CHOOSERS)
    best = best_of_rows(counts.indptr, np.arange(counts.nnz), scores, ITEMS_PER_SEGMENT)
    cells = best[best != NO_ITEM]
    starts = row_starts(segment[cells], counts.shape[0])
    return PairValues(starts, item[cells].astype(np.int32), values[cells])
