"""Where the log is cut for training: what was known at a cut-off, and what users chose next."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from recsys.data.filters import ItemFilter, event_pairs
from recsys.data.holdout import Holdout
from recsys.data.process_group import ProcessGroup
from recsys.data.snapshot import Snapshot
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.users import UserFeatures

MIN_RETURNING = 16
MAX_EXISTING, MAX_NEW = 2000, 200
USERS_AT_ONCE = 256
HELD_OUT_SHARE = 0.2
COLD_SHARE = 0.25


class Window(NamedTuple):
    """From a cut-off to a later one, both in intervals back, and how many lists it may give."""

    start: int
    end: int
    users: int

    def events(self, data: Snapshot) -> np.ndarray:
        """A mask of the events in it."""
        time, cutoffs = data.users.events.time, data.timeline.cutoffs
        return (cutoffs[self.start] <= time) & (time < (cutoffs[self.end] if self.end else np.inf))


def windows(data: Snapshot, group: ProcessGroup) -> Iterator[Window]:
    """Newest first. Each is one interval, widened until a few users who were there return in it."""
    events, timeline = data.users.events, data.timeline
    first = np.full(data.n_users, np.inf)
    np.minimum.at(first, events.user, np.where(events.weight > 0, events.time, np.inf))
    interval, first = timeline.interval_of(events.time), timeline.interval_of(first)
    returns = events.goal & (interval < first[events.user])
    user, interval = events.user[returns], interval[returns]
    end, returning = 0, np.zeros(data.n_users, bool)
    for newest in np.flatnonzero(group.sum(np.bincount(interval, minlength=timeline.n_intervals))):
        returning[user[interval == newest]] = True
        count = group.count((returning & (first > newest)).sum())
        if count >= MIN_RETURNING:
            yield Window(int(newest) + 1, end, min(count, MAX_EXISTING))
            end = int(newest) + 1
            returning[:] = False


@dataclass(frozen=True)
class Split:
    """Some users' `choices` after a cut-off, out of the `available` (items,) items."""

    choices: Holdout
    available: np.ndarray

    @classmethod
    def of(cls, holdout: Holdout, never_chosen: np.ndarray | bool = False) -> Self:
        """An item with neither a date nor an event may not have been listed yet. As a candidate it
        would teach that having no events means being about to launch, unless it is `never_chosen`.
        """
        is_out = np.isfinite(holdout.past.catalogue.launch) | never_chosen
        return cls(holdout, holdout.available & is_out)

    @classmethod
    def at(
        cls, data: Snapshot, window: Window, random: np.random.Generator, group: ProcessGroup
    ) -> Self:
        past = data.earlier(window.start).settled()
        choices = Holdout.of(data, past, window.events(data))
        return cls.of(_sampled(choices, random, group), ~np.isfinite(data.catalogue.launch))

    @classmethod
    def at_random(cls, data: Snapshot, random: np.random.Generator, group: ProcessGroup) -> Self:
        """For a log with no past to speak of: a share of the events is hidden from the rest."""
        hidden = random.random(len(data.users.events)) < HELD_OUT_SHARE
        past = data.hiding(hidden, group)
        return cls.of(_sampled(Holdout.of(data, past, hidden), random, group))

    def with_cold_items(self, random: np.random.Generator, group: ProcessGroup) -> Self:
        """A share of the items lose their events, and users choose among those alone."""
        past, rows, truth = self.choices.past, self.choices.rows, self.choices.truth
        has_events = group.sum(np.bincount(past.users.events.item, minlength=past.n_items)) > 0
        cold = self.available & has_events & group.agree(random.random(past.n_items) < COLD_SHARE)
        truth = sparse.csr_array(truth * cold > _touched(self.choices))
        kept, hidden = np.diff(truth.indptr) > 0, cold[past.users.events.item]
        events = past.users.events.where(hidden)
        return type(self)(
            Holdout(past.hiding(hidden, group), rows[kept], truth[kept], events), cold
        )

    @property
    def asked(self) -> np.ndarray:
        """The items that its users have had."""
        rows = np.unique(np.concatenate([each.rows for each in self._by_cohort]))
        return np.unique(self.choices.past.users.events.of_users(rows).item)

    @property
    def n_cohorts(self) -> int:
        """New users, those with a history, and those again for each further kind of list."""
        return len(self._by_cohort)

    @property
    def _by_cohort(self) -> list[Holdout]:
        return [self.choices, self.choices, *self.choices.further]

    def blocks(
        self, signals: Signals, cohort: int
    ) -> Iterator[tuple[UserFeatures, ItemFilter, sparse.csr_array]]:
        """A cohort's users, what they may get, and what they chose.

        A new user has no target events to learn from, so those with side information stand in, with
        their target side hidden. There is always a block, if only for its shapes.
        """
        choices, existing = self._by_cohort[cohort], cohort > 0
        everyone, own = choices.past.users, choices.rows
        stand_in = (everyone.has_source & signals.uses_sources) | signals.knows_segments(everyone)
        stand_in, members, truth = stand_in[own], everyone.has_history[own], choices.truth
        # An item that the user has touched has them among its adopters, as no stranger is.
        touched = None if existing else _touched(choices)
        if touched is not None:
            truth = sparse.csr_array(truth > touched)
            members = (stand_in | ~members) & (np.diff(truth.indptr) > 0)
        rows = np.flatnonzero(members)
        for block in np.split(rows, range(USERS_AT_ONCE, len(rows), USERS_AT_ONCE)):
            users = everyone.select(own[block])
            allowed = ItemFilter(self.available, choices.allowed(block).excluded)
            if touched is not None:
                users, allowed = users.as_new(), allowed.without(touched[block])
            yield signals.encoder.encode(users), allowed, truth[block]


def _touched(choices: Holdout) -> sparse.csr_array:
    """(its users, items) bool: what they have shown interest in."""
    events = choices.past.users.events.of_users(choices.rows)
    return event_pairs(events, events.weight > 0, choices.truth.shape)


def _sampled(choices: Holdout, random: np.random.Generator, group: ProcessGroup) -> Holdout:
    """Some of the users who chose something, newcomers included."""
    most_existing, most_new = map(group.share_of, (MAX_EXISTING, MAX_NEW))

    def some(rows: np.ndarray) -> np.ndarray:
        places = random.permutation(len(rows))
        existing = choices.past.users.has_history[rows[places]]
        return np.concatenate([places[existing][:most_existing], places[~existing][:most_new]])

    return choices.keeping(some)
