"""Split the newest part off a snapshot, to validate on."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys.models.snapshot import Snapshot

MIN_USERS = 100
MAX_USERS = 2000
UNTIMED_SHARE = 0.1
MAX_EVENT_SHARE = 0.2


@dataclass(frozen=True)
class Holdout:
    """`truth` (rows, items) marks what the users at `rows` chose next and could have got."""

    past: Snapshot
    rows: np.ndarray
    truth: sparse.csr_array


def hold_out(data: Snapshot, seed: int) -> Holdout | None:
    """The last interval, widened on sparse data; a random share without time. None if too small."""
    random = np.random.default_rng(seed)
    holdout = _last_intervals(data) if data.timeline.timed else _random_pairs(data, random)
    if holdout is None or not len(holdout.rows):
        return None
    sample = np.sort(random.permutation(len(holdout.rows))[:MAX_USERS])
    return Holdout(holdout.past, holdout.rows[sample], holdout.truth[sample])


def next_choices(data: Snapshot, past: Snapshot, later: np.ndarray) -> Holdout:
    """The goal events among `later` (a mask of events) that a list made at `past` can hit."""
    events = data.users.events
    available = past.catalogue.available(past.timeline.as_of)
    chosen = data.users.matrix(data.n_items, later & events.goal & available[events.item]) > 0
    had = past.users.matrix(data.n_items, past.users.events.had) > 0
    truth = sparse.csr_array(chosen > had)
    known = past.users.has_history | past.users.has_source
    rows = np.flatnonzero(known & (np.diff(truth.indptr) > 0))
    return Holdout(past, rows, truth[rows])


def _last_intervals(data: Snapshot) -> Holdout | None:
    time, holdout, width = data.users.events.time, None, 1
    wanted = min(MIN_USERS, data.n_users // 4)
    while width < data.timeline.n_intervals:
        later = time >= data.timeline.cutoffs[width]
        if later.all() or (holdout is not None and later.mean() > MAX_EVENT_SHARE):
            break
        past = data.earlier(width)
        if not past.users.has_history.any():
            break
        holdout = next_choices(data, past, later)
        if len(holdout.rows) >= max(wanted, 1):
            break
        width += 1 + width // 2
    return holdout


def _random_pairs(data: Snapshot, random: np.random.Generator) -> Holdout:
    later = random.random(len(data.users.events)) < UNTIMED_SHARE
    return next_choices(data, data.with_events(~later), later)
