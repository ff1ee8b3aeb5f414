"""Training lists: at past cut-offs, a user's candidates and which of them the user then chose."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.holdout import Holdout, choices_after
from recsys.data.process_group import ProcessGroup
from recsys.data.snapshot import Snapshot
from recsys.errors import TrainingError
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.sparse_rows import row_numbers
from recsys.models.ranking.unified.users import UserFeatures

MIN_RETURNING = 16
MAX_EXISTING = 1000
MAX_NEW = 100
HELD_OUT_SHARE = 0.2
HITS, FIRST_CANDIDATES, OTHER_CANDIDATES = 16, 40, 48
USERS_AT_ONCE = 256

Examples = dict[str, np.ndarray]
"""A list per user and cut-off: candidates that the user went on to choose, then others.

items       (lists, places)
positive    (lists, places), how many chosen candidates the place stands for; negative likewise
columns     (lists, places, columns) float16
and under its name, each trained group's user inputs
"""


def windows(data: Snapshot, group: ProcessGroup) -> Iterator[tuple[int, np.ndarray]]:
    """Newest first: a cut-off in intervals back, and a mask of the events that follow it.

    A window is one interval, widened until it has a few users who were there before it.
    """
    events, cutoffs = data.users.events, data.timeline.cutoffs
    first = np.full(data.n_users, np.inf)
    np.minimum.at(first, events.user, np.where(events.weight > 0, events.time, np.inf))
    oldest = group.min(first.min(initial=np.inf, keepdims=True))[0]
    end, returning = np.inf, np.zeros(data.n_users, bool)
    for cutoff in range(1, np.count_nonzero(cutoffs > oldest)):
        later = (cutoffs[cutoff] <= events.time) & (events.time < end)
        returning[:] = False
        returning[events.user[later & events.goal]] = True
        if group.count((returning & (first < cutoffs[cutoff])).sum()) >= MIN_RETURNING:
            yield cutoff, later
            end = cutoffs[cutoff]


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
) -> tuple[list[Examples], list[np.ndarray]]:
    """The lists, and each user's share of choices that were candidates.

    Both come for new users, then for those with a history. `signals` are those of the split's
    past. A new user has no target events to learn from, so those who have a source side stand in,
    with their target side hidden.
    """
    past, examples, recalls = split.past, [], []
    everyone = past.users.select(split.rows)
    # An item with neither a date nor an event may not have been listed yet. Among the candidates it
    # would teach that having no events means being about to launch.
    available = past.catalogue.available(past.timeline.as_of) & np.isfinite(past.catalogue.launch)
    stand_in = (everyone.has_source & signals.uses_sources) | signals.knows_segments(everyone)
    for existing, members in enumerate([stand_in | ~everyone.has_history, everyone.has_history]):
        rows, parts, recall = np.flatnonzero(members), [], []
        # No users still give the right shapes.
        for block in np.split(rows, range(USERS_AT_ONCE, len(rows), USERS_AT_ONCE)):
            users, truth = everyone.select(block), split.truth[block]
            allowed = ItemFilter.of(users, available)
            if not existing:
                # An item that the user has touched has them among its adopters, as no stranger is.
                users, allowed = users.as_new(), allowed.without(users.matrix(past.n_items))
            encoded = signals.encoder.encode(users)
            candidates = signals.candidates(encoded, allowed, n_candidates)
            ones = np.ones((truth.nnz, 1))
            chosen = PairValues.summed(row_numbers(truth), truth.indices, ones, len(block))
            is_hit = chosen.at(candidates)[:, :, 0] > 0
            parts.append(_lists(signals, encoded, candidates, is_hit, random))
            recall.append(is_hit.sum(axis=1) / np.diff(truth.indptr))
        examples.append(joined(parts))
        recalls.append(np.concatenate(recall))
    return examples, recalls


def joined(parts: Sequence[Examples]) -> Examples:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def sampled_places(
    is_hit: np.ndarray, is_miss: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places among the candidates, and how many hits and how many misses each stands for.

    They are some hits, the first candidates, which are the likeliest mistakes, and some others.
    """
    n_users, n = is_hit.shape
    hits = np.argsort(random.random(is_hit.shape) - is_hit, axis=1)[:, :HITS]
    first, rest = np.hsplit(np.tile(np.arange(n), (n_users, 1)), [FIRST_CANDIDATES])
    places = np.hstack([hits, first, random.permuted(rest, axis=1)[:, :OTHER_CANDIDATES]])
    positive, negative = (
        np.take_along_axis(each, places, axis=1).astype(np.float32) for each in (is_hit, is_miss)
    )
    positive[:, hits.shape[1] :] = negative[:, : hits.shape[1]] = 0
    positive *= np.maximum(is_hit.sum(axis=1, keepdims=True) / HITS, 1)
    negative[:, HITS + FIRST_CANDIDATES :] *= max(rest.shape[1] / OTHER_CANDIDATES, 1)
    return places, positive, negative


def _lists(
    signals: Signals,
    users: UserFeatures,
    candidates: np.ndarray,
    is_hit: np.ndarray,
    random: np.random.Generator,
) -> Examples:
    """A user who chose no candidate teaches the re-ranker nothing."""
    places, positive, negative = sampled_places(is_hit, ~is_hit & (candidates != NO_ITEM), random)
    items = np.maximum(np.take_along_axis(candidates, places, axis=1), 0)
    halves = torch.from_numpy(signals.columns(users, items)).half()
    columns, is_finite = halves.numpy(), halves.float().sum(dim=(0, 1)).isfinite().numpy()
    if not is_finite.all():
        name = signals.column_names[is_finite.argmin()]
        raise TrainingError(f"The feature {name} is not a finite number below 65,504.")
    lists = {"items": items, "positive": positive, "negative": negative, "columns": columns}
    for name, group in signals.trained.items():
        lists[name] = group.user_inputs(users).astype(np.float16)
    return {name: values[is_hit.any(axis=1)] for name, values in lists.items()}
