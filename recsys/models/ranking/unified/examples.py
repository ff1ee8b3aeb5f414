"""Training lists: at past cut-offs, a user's candidates and which of them the user then chose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.errors import TrainingError
from recsys.metrics import accuracy
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.splits import Split
from recsys.models.ranking.unified.users import UserFeatures
from recsys.models.threads import two_at_a_time

LIST_LENGTH = 10
HITS, FIRST_CANDIDATES, OTHER_CANDIDATES = 16, 40, 48

Examples = dict[str, np.ndarray]
"""A list per user and cut-off: candidates that the user went on to choose, then others.

items       (lists, places)
positive    (lists, places), how many chosen candidates the place stands for; negative likewise
chosen      (lists,), how many items the user chose in all, up to LIST_LENGTH
columns     (lists, places, columns) float16
and under its name, each trained group's user inputs
"""


@dataclass(frozen=True)
class Cohort:
    """What some `splits` give for one cohort of users.

    recall   (users,) the share of each one's choices that were candidates
    ndcg     (users, rankings) of each generator's ranking on its own
    """

    examples: Examples
    recall: np.ndarray
    ndcg: np.ndarray
    splits: int = 1

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        recall, ndcg = zip(*((each.recall, each.ndcg) for each in parts), strict=True)
        examples = joined([each.examples for each in parts])
        return cls(examples, np.concatenate(recall), np.concatenate(ndcg))


class Lots(NamedTuple):
    """The draws that pick a list's places: a number per candidate, and some later places."""

    of_hits: np.ndarray
    others: np.ndarray

    @classmethod
    def drawn(cls, n_users: int, n_candidates: int, random: np.random.Generator) -> Self:
        of_hits = random.random((n_users, n_candidates))
        rest = np.tile(np.arange(FIRST_CANDIDATES, n_candidates), (n_users, 1))
        return cls(of_hits, random.permuted(rest, axis=1)[:, :OTHER_CANDIDATES])


def cohorts_of(
    split: Split, signals: Signals, n_candidates: int, random: np.random.Generator
) -> list[Cohort]:
    """For each of the split's cohorts. `signals` are those of its past."""
    cohorts = []
    for cohort in range(split.n_cohorts):
        # Drawn as the blocks come, so that the order in which they finish changes nothing.
        blocks = (
            (*block, Lots.drawn(len(block[0]), n_candidates, random))
            for block in split.blocks(signals, cohort)
        )
        cohorts.append(Cohort.joined(two_at_a_time(partial(_cohort_of, signals), blocks)))
    return cohorts


def _cohort_of(
    signals: Signals, users: UserFeatures, allowed: ItemFilter, truth: sparse.csr_array, lots: Lots
) -> Cohort:
    n_candidates = lots.of_hits.shape[1]
    rankings = signals.rankings(users, allowed, n_candidates)
    candidates = signals.fused(rankings, allowed, n_candidates)
    chosen, n_chosen = PairValues.of(truth), np.diff(truth.indptr)
    is_hit, ndcg = chosen.at(candidates)[:, :, 0] > 0, np.zeros((len(users), len(rankings)))
    for place, ranking in enumerate(rankings):
        ndcg[:, place] = list_ndcg(ranking, chosen)
    lists = _lists(signals, users, candidates, is_hit, n_chosen, lots)
    return Cohort(lists, is_hit.sum(axis=1) / n_chosen, ndcg)


def list_ndcg(items: np.ndarray, chosen: PairValues) -> np.ndarray:
    """(users,) of the first LIST_LENGTH of `items` (users, any number)."""
    hits = np.zeros((len(items), LIST_LENGTH), bool)
    hits[:, : items.shape[1]] = chosen.at(items[:, :LIST_LENGTH])[:, :, 0] > 0
    return accuracy.ndcg(hits, np.diff(chosen.starts))


def joined(parts: Sequence[Examples]) -> Examples:
    """Empties the parts as it goes, so that the lists are never in memory twice."""
    whole = {}
    for name, first in list(parts[0].items()):
        sizes = np.cumsum([0, *(len(part[name]) for part in parts)])
        whole[name] = np.empty((sizes[-1], *first.shape[1:]), first.dtype)
        for part, start, end in zip(parts, sizes[:-1], sizes[1:], strict=True):
            whole[name][start:end] = part.pop(name)
    return whole


def sampled_places(
    is_hit: np.ndarray, is_miss: np.ndarray, lots: Lots
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places among the candidates, and how many hits and how many misses each stands for.

    They are some hits, the first candidates, which are the likeliest mistakes, and some others.
    """
    n_users, n = is_hit.shape
    hits = np.argsort(lots.of_hits - is_hit, axis=1)[:, :HITS]
    first = np.tile(np.arange(min(n, FIRST_CANDIDATES)), (n_users, 1))
    places = np.hstack([hits, first, lots.others])
    positive, negative = (
        np.take_along_axis(each, places, axis=1).astype(np.float32) for each in (is_hit, is_miss)
    )
    positive[:, hits.shape[1] :] = negative[:, : hits.shape[1]] = 0
    positive *= np.maximum(is_hit.sum(axis=1, keepdims=True) / HITS, 1)
    negative[:, HITS + FIRST_CANDIDATES :] *= max((n - FIRST_CANDIDATES) / OTHER_CANDIDATES, 1)
    return places, positive, negative


def _lists(
    signals: Signals,
    users: UserFeatures,
    candidates: np.ndarray,
    is_hit: np.ndarray,
    n_chosen: np.ndarray,
    lots: Lots,
) -> Examples:
    """A user who chose no candidate teaches the re-ranker nothing."""
    places, positive, negative = sampled_places(is_hit, ~is_hit & (candidates != NO_ITEM), lots)
    items = np.maximum(np.take_along_axis(candidates, places, axis=1), 0)
    halves = torch.from_numpy(signals.columns(users, items)).half()
    columns, is_finite = halves.numpy(), halves.float().sum(dim=(0, 1)).isfinite().numpy()
    if not is_finite.all():
        name = signals.column_names[is_finite.argmin()]
        raise TrainingError(f"The feature {name} is not a finite number below 65,504.")
    lists = {"items": items, "positive": positive, "negative": negative, "columns": columns}
    lists["chosen"] = np.minimum(n_chosen, LIST_LENGTH)
    for name, group in signals.trained.items():
        lists[name] = group.user_inputs(users).astype(np.float16)
    return {name: values[is_hit.any(axis=1)] for name, values in lists.items()}
