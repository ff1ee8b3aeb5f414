"""Split the newest part off a snapshot, to validate on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys.data.filters import ItemFilter, event_pairs, had_pairs
from recsys.data.policy import Repeats
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Events, Snapshot

MIN_USERS = 100
MAX_USERS = 2000
UNTIMED_SHARE = 0.1
MAX_EVENT_SHARE = 0.2
NEW_SHARE = 0.25


@dataclass(frozen=True)
class Holdout:
    """`truth` (rows, items) marks what the users at `rows` chose next and could have got.

    `hidden` has the events taken from `past` to make some users new. No model may see them.
    `further` has the same window for each of the past's `further_repeats`.
    """

    past: Snapshot
    rows: np.ndarray
    truth: sparse.csr_array
    hidden: Events | None = None
    repeats: Repeats = Repeats.AS_HAD
    further: tuple["Holdout", ...] = ()

    @classmethod
    def of(cls, data: Snapshot, past: Snapshot, later: np.ndarray) -> "Holdout":
        """For all who chose something in the mask `later` of the events of `data`."""

        def of_kind(repeats: Repeats) -> Holdout:
            truth = choices_after(data, past, later, repeats)
            rows = np.flatnonzero(np.diff(truth.indptr))
            return cls(past, rows, truth[rows], repeats=repeats)

        return replace(of_kind(Repeats.AS_HAD), further=tuple(map(of_kind, past.further_repeats)))

    def keeping(self, choose: Callable[[np.ndarray], np.ndarray]) -> "Holdout":
        """Some of its users, for each kind of list. `choose` gives places in the `rows` it gets."""
        kept = choose(self.rows)
        further = tuple(each.keeping(choose) for each in self.further)
        return replace(self, rows=self.rows[kept], truth=self.truth[kept], further=further)

    @cached_property
    def available(self) -> np.ndarray:
        return self.past.catalogue.available(self.past.timeline.as_of)

    def allowed(self, block: np.ndarray) -> ItemFilter:
        """For those places in `rows`: available, and not had even in hiding."""
        rows, shape = self.rows[block], (len(block), self.past.n_items)
        had = had_pairs(self.past.users.events.of_users(rows), shape, self.repeats)
        if self.hidden is not None:
            had = had + had_pairs(self.hidden.of_users(rows), shape)
        return ItemFilter(self.available, had)


def hold_out(data: Snapshot, seed: int, group: ProcessGroup = SINGLE_PROCESS) -> Holdout | None:
    """The last interval, widened on sparse data; a random share without time. None if too small."""
    random = group.own_random(np.random.default_rng(seed))
    holdout = (
        _last_intervals(data, group) if data.timeline.timed else _random_pairs(data, random, group)
    )
    if holdout is None or not group.count(len(holdout.rows)):
        return None
    most = group.share_of(MAX_USERS)
    return holdout.keeping(lambda rows: np.sort(random.permutation(len(rows))[:most]))


def with_new_users(holdout: Holdout, seed: int, group: ProcessGroup = SINGLE_PROCESS) -> Holdout:
    """Some of its users who have side information lose their target side, in all that is fitted.

    Hiding it only when they are scored would leave them among their own items' adopters.
    """
    past, rows = holdout.past, holdout.rows
    random = group.own_random(np.random.default_rng(seed + 1))
    on_both_sides = rows[(past.users.has_history & past.users.has_side_information)[rows]]
    chosen = random.permutation(on_both_sides)[: int(NEW_SHARE * len(on_both_sides))]
    hidden = np.isin(past.users.events.user, chosen)
    return Holdout(
        past.settled().hiding(hidden, group), rows, holdout.truth, past.users.events.where(hidden)
    )


def choices_after(
    data: Snapshot, past: Snapshot, later: np.ndarray, repeats: Repeats = Repeats.AS_HAD
) -> sparse.csr_array:
    """(users, items): the goal events in the mask `later` that a list made at `past` can hit."""
    events, earlier = data.users.events, past.users.events
    available = past.catalogue.available(past.timeline.as_of)
    if data.sampled is not None:
        later = later & data.sampled[events.user]
    shape = (data.n_users, data.n_items)
    chosen = event_pairs(events, later & events.goal & available[events.item], shape)
    chose = np.diff(chosen.indptr) > 0
    return sparse.csr_array(chosen > had_pairs(earlier.where(chose[earlier.user]), shape, repeats))


def next_choices(data: Snapshot, past: Snapshot, later: np.ndarray) -> Holdout:
    """For the users who were known at `past`."""
    known = past.users.has_history | past.users.has_side_information
    return Holdout.of(data, past, later).keeping(lambda rows: np.flatnonzero(known[rows]))


def _last_intervals(data: Snapshot, group: ProcessGroup) -> Holdout | None:
    time, holdout, width = data.users.events.time, None, 1
    wanted, n_events = min(MIN_USERS, group.count(data.n_users) // 4), group.count(len(time))
    while width < data.timeline.n_intervals:
        later = time >= data.timeline.cutoffs[width]
        n_later = group.count(later.sum())
        if n_later == n_events or (holdout is not None and n_later > MAX_EVENT_SHARE * n_events):
            break
        past = data.earlier(width)
        if not group.count(past.users.has_history.sum()):
            break
        holdout = next_choices(data, past, later)
        if group.count(len(holdout.rows)) >= max(wanted, 1):
            break
        width += 1 + width // 2
    return holdout


def _random_pairs(data: Snapshot, random: np.random.Generator, group: ProcessGroup) -> Holdout:
    later = random.random(len(data.users.events)) < UNTIMED_SHARE
    return next_choices(data, data.hiding(later, group), later)
