"""Where to cut the data, so that what lies on one side can be learned from the other."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from recsys.data.holdout import Holdout, choices_after
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Snapshot

MIN_RETURNING = 16
MAX_EXISTING = 1000
MAX_NEW = 100
HELD_OUT_SHARE = 0.2


def windows(
    data: Snapshot, group: ProcessGroup = SINGLE_PROCESS
) -> Iterator[tuple[int, np.ndarray]]:
    """Newest first: a cut-off in intervals back, and a mask of the events that follow it.

    A window is one interval, widened until it has a few users who were there before it.
    """
    events, timeline = data.users.events, data.timeline
    interval = timeline.interval_of(events.time)
    first_interval = np.full(data.n_users, -1)
    np.maximum.at(first_interval, events.user, np.where(events.weight > 0, interval, -1))
    goals = (events.goal, (interval, events.user))
    choosers = sparse.csr_array(goals, shape=(timeline.n_intervals, data.n_users))
    choosers.eliminate_zeros()
    end = 0
    for cutoff in range(1, group.max(first_interval.max(initial=0, keepdims=True))[0] + 1):
        active = np.unique(choosers.indices[choosers.indptr[end] : choosers.indptr[cutoff]])
        if group.count((first_interval[active] >= cutoff).sum()) >= MIN_RETURNING:
            yield cutoff, (end <= interval) & (interval < cutoff)
            end = cutoff


def lesson_at(
    data: Snapshot,
    past: Snapshot,
    later: np.ndarray,
    random: np.random.Generator,
    group: ProcessGroup = SINGLE_PROCESS,
) -> Holdout:
    """What a sample of users chose among the `later` events, newcomers included."""
    truth = choices_after(data, past, later)
    rows = random.permutation(np.flatnonzero(np.diff(truth.indptr)))
    most_existing, most_new = map(group.share_of, (MAX_EXISTING, MAX_NEW))
    existing = past.users.has_history[rows]
    rows = np.concatenate([rows[existing][:most_existing], rows[~existing][:most_new]])
    return Holdout(past, rows, truth[rows])


def held_out_lesson(
    data: Snapshot, random: np.random.Generator, group: ProcessGroup = SINGLE_PROCESS
) -> Holdout:
    """For data with no past to speak of: a random share of the events, hidden from the rest."""
    later = random.random(len(data.users.events)) < HELD_OUT_SHARE
    return lesson_at(data, data.hiding(later, group), later, random, group)
