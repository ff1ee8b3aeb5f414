"""Training lists: at past cut-offs, a user's candidates and which of them the user then chose."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.holdout import Holdout, choices_after
from recsys.data.process_group import ProcessGroup
from recsys.data.snapshot import Snapshot, Users
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.sparse_rows import row_numbers

MIN_RETURNING = 16
MAX_EXISTING = 1000
MAX_NEW = 100
HELD_OUT_SHARE = 0.2
HITS, FIRST_CANDIDATES, OTHER_CANDIDATES = 12, 44, 44
MISSES, OUTSIDERS = 4, 20
OUTSIDE, INSIDE = slice(MISSES + OUTSIDERS), slice(MISSES + OUTSIDERS, None)
HEAD_ITEMS = 200
USERS_AT_ONCE = 256

Sample = tuple[np.ndarray, np.ndarray]
"""(users, n) items, and how many items each stands for."""

Examples = dict[str, np.ndarray]
"""A row per user and cut-off. Its INSIDE places are candidates, and its OUTSIDE ones are not.

items       (rows, places)
positive    (rows, places), how many chosen items the place stands for; negative likewise
columns     (rows, places, columns) float16
retrieved   (rows,), the share of the chosen items that were candidates
and under its name, each trained group's user inputs
"""


def windows(data: Snapshot, group: ProcessGroup) -> Iterator[tuple[int, np.ndarray]]:
    """Newest first: a cut-off in intervals back, and a mask of the events that follow it.

    A window is one interval, widened until it has a few users who were there before it.
    """
    events, timeline = data.users.events, data.timeline
    interval = timeline.interval_of(events.time).astype(np.int32)
    first_interval = np.full(data.n_users, -1, np.int32)
    np.maximum.at(first_interval, events.user, np.where(events.weight > 0, interval, np.int32(-1)))
    choosers = sparse.csr_array(
        (events.goal, (interval, events.user)), shape=(timeline.n_intervals, data.n_users)
    )
    choosers.eliminate_zeros()
    end = 0
    for cutoff in range(1, group.max(first_interval.max(initial=0, keepdims=True))[0] + 1):
        active = np.unique(choosers.indices[choosers.indptr[end] : choosers.indptr[cutoff]])
        if group.count((first_interval[active] >= cutoff).sum()) >= MIN_RETURNING:
            yield cutoff, (end <= interval) & (interval < cutoff)
            end = cutoff


def split_at(
    data: Snapshot,
    past: Snapshot,
    later: np.ndarray,
    random: np.random.Generator,
    group: ProcessGroup,
) -> Holdout:
    """What a sample of users chose among the `later` events, newcomers included."""
    truth = choices_after(data, past, later)
    rows = random.permutation(np.flatnonzero(np.diff(truth.indptr)))
    most_existing, most_new = map(group.share_of, (MAX_EXISTING, MAX_NEW))
    existing = past.users.has_history[rows]
    rows = np.concatenate([rows[existing][:most_existing], rows[~existing][:most_new]])
    return Holdout(past, rows, truth[rows])


def examples_of(
    split: Holdout, signals: Signals, n_candidates: int, random: np.random.Generator
) -> list[Examples]:
    """For the re-ranker of new users, then for that of users with a history.

    `signals` are those of the split's past. A new user has no target events to learn from, so
    those who have a source side stand in, with their target side hidden.
    """
    past, found = split.past, []
    everyone = past.users.select(split.rows)
    available = past.catalogue.available(past.timeline.as_of)
    stand_in = everyone.has_source & signals.uses_sources
    for existing, members in enumerate([stand_in | ~everyone.has_history, everyone.has_history]):
        rows, parts = np.flatnonzero(members), []
        # No users still give the right shapes.
        for block in np.split(rows, range(USERS_AT_ONCE, len(rows), USERS_AT_ONCE)):
            users = everyone.select(block)
            allowed = ItemFilter.of(users, available)
            if not existing:
                # An item that the user has touched has them among its adopters, as no stranger is.
                users, allowed = users.as_new(), allowed.without(users.matrix(past.n_items))
            parts.append(_lists(signals, users, allowed, split.truth[block], n_candidates, random))
        found.append(joined(parts))
    return found


def joined(parts: list[Examples]) -> Examples:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _lists(
    signals: Signals,
    users: Users,
    allowed: ItemFilter,
    truth: sparse.csr_array,
    n_candidates: int,
    random: np.random.Generator,
) -> Examples:
    users = signals.encoder.encode(users)
    candidates = signals.candidates(users, allowed, n_candidates)
    owner = row_numbers(truth)
    kept = allowed.allows(owner, truth.indices)
    ones = np.ones((kept.sum(), 1))
    chosen = PairValues.summed(owner[kept], truth.indices[kept], ones, len(users))
    retrieved = PairValues.voted(candidates, np.ones(n_candidates, np.float32))
    is_hit = np.isin(_keys(chosen), _keys(retrieved))

    inside, for_inside = _sampled_candidates(candidates, random)
    outside, for_outside = _sampled_catalogue(signals.by_demand, len(users), random)
    for_outside *= allowed.allows(np.arange(len(users))[:, None], outside)
    for_outside *= retrieved.at(outside)[:, :, 0] == 0
    for_inside *= (inside != NO_ITEM) & (chosen.at(inside)[:, :, 0] == 0)
    for_outside *= chosen.at(outside)[:, :, 0] == 0
    hits, for_hits = _sampled_choices(chosen, is_hit, HITS, random)
    misses, for_misses = _sampled_choices(chosen, ~is_hit, MISSES, random)

    items = np.maximum(np.hstack([misses, outside, hits, inside]), 0)
    weights = np.hstack([for_misses, -for_outside, for_hits, -for_inside], dtype=np.float32)
    n_chosen = np.diff(chosen.starts)
    examples = {
        "items": items,
        "positive": np.maximum(weights, 0),
        "negative": np.maximum(-weights, 0),
        "columns": torch.from_numpy(signals.columns(users, items)).half().numpy(),
        "retrieved": for_hits.sum(axis=1) / np.maximum(n_chosen, 1),
    }
    for name, group in signals.trained.items():
        examples[name] = group.user_inputs(users).astype(np.float16)
    return {name: values[n_chosen > 0] for name, values in examples.items()}


def _keys(pairs: PairValues) -> np.ndarray:
    return pairs.rows.astype(np.int64) << 32 | pairs.items


def _sampled_choices(
    chosen: PairValues, kept: np.ndarray, n: int, random: np.random.Generator
) -> Sample:
    items = chosen.best(kept * (1 + random.random(len(kept))), n)
    sizes = np.bincount(chosen.rows[kept], minlength=len(items))
    return items, (items != NO_ITEM) * np.maximum(sizes / n, 1)[:, None]


def _sampled_candidates(candidates: np.ndarray, random: np.random.Generator) -> Sample:
    """The first ones, which are the likeliest mistakes, and some of the rest."""
    first, rest = np.hsplit(candidates, [FIRST_CANDIDATES])
    drawn = random.permuted(rest, axis=1)[:, :OTHER_CANDIDATES]
    each = max(rest.shape[1] / OTHER_CANDIDATES, 1)
    return np.hstack([first, drawn]), np.hstack([np.ones(first.shape), np.full(drawn.shape, each)])


def _sampled_catalogue(by_demand: np.ndarray, n_users: int, random: np.random.Generator) -> Sample:
    """An item from each of a series of ever wider ranges of the catalogue, in order of demand."""
    bounds = np.geomspace(HEAD_ITEMS, HEAD_ITEMS + len(by_demand), OUTSIDERS + 1) - HEAD_ITEMS
    bounds = bounds.round()
    widths = np.tile(np.diff(bounds), (n_users, 1))
    places = (bounds[:-1] + random.random(widths.shape) * widths).astype(np.int64)
    return by_demand[np.minimum(places, len(by_demand) - 1)], widths
