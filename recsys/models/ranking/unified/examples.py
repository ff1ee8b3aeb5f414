"""Training examples: lists of items that users chose and did not, with the evidence for each."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from scipy import sparse

from recsys.data.filters import ItemFilter
from recsys.data.holdout import Holdout
from recsys.models.ranking.unified.evidence import Evidence, side_by_side
from recsys.models.ranking.unified.network import guessed_weights

POSITIVES = 12
NEGATIVES = 148
CELLS_AT_ONCE = 1 << 20
MAX_USERS_AT_ONCE = 128
EVEN_SHARE = 0.03


@dataclass(frozen=True)
class Examples:
    """A list per row: POSITIVES places for chosen items, then NEGATIVES for drawn ones.

    items      (rows, places)
    positive   (rows, places), how many chosen items the place stands for, and negative likewise
    columns    (rows, places, columns) float16, the evidence
    topics     (rows, networks, intervals, topics) float16, the input of the towers
    """

    items: np.ndarray
    positive: np.ndarray
    negative: np.ndarray
    columns: np.ndarray
    topics: np.ndarray
    has_history: np.ndarray
    has_source: np.ndarray

    def __len__(self) -> int:
        return len(self.items)

    def select(self, rows: np.ndarray) -> "Examples":
        return Examples(*(getattr(self, field.name).take(rows, axis=0) for field in fields(self)))

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


def examples_of(lesson: Holdout, evidence: Evidence, random: np.random.Generator) -> Examples:
    """`evidence` is that of the lesson's past."""
    past, users, parts = lesson.past, lesson.past.users.select(lesson.rows), []
    available = past.catalogue.available(past.timeline.as_of)
    readings = evidence.read(users)
    size = int(np.clip(CELLS_AT_ONCE // past.n_items, 1, MAX_USERS_AT_ONCE))
    for start in range(0, max(len(users), 1), size):  # no users still give the right shapes
        rows = np.arange(start, min(start + size, len(users)))
        truth, seen = lesson.truth[rows], readings.select(rows)
        others = ItemFilter.of(users.select(rows), available).dense()
        others[truth.nonzero()] = False
        chosen, positive = draw_chosen(truth, random)
        guess = evidence.quick_scores(seen, guessed_weights(evidence.layout, existing=True))
        drawn, negative = draw_others(guess, others, random)
        items = np.hstack([chosen, drawn]).astype(np.int32)
        columns = torch.from_numpy(side_by_side(evidence.channels(seen, items)))
        parts.append(
            Examples(
                items,
                np.hstack([positive, np.zeros_like(negative)]),
                np.hstack([np.zeros_like(positive), negative]),
                columns.half().numpy(),
                seen.topics.astype(np.float16),
                seen.has_history,
                seen.has_source,
            )
        )
    return Examples.join(parts)


def draw_chosen(
    truth: sparse.csr_array, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """(users, POSITIVES) items drawn evenly from each row, and how many each stands for."""
    sizes, places = np.diff(truth.indptr)[:, None], np.arange(POSITIVES)
    owner = np.repeat(np.arange(len(sizes)), sizes[:, 0])
    shuffled = truth.indices[np.lexsort((random.random(truth.nnz), owner))]
    stands_for = (places < sizes) * np.maximum(sizes / POSITIVES, 1)
    return shuffled[truth.indptr[:-1, None] + places % sizes], stands_for.astype(np.float32)


def draw_others(
    scores: np.ndarray, allowed: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """(users, NEGATIVES) allowed items, and how many each stands for, by priority sampling.

    Likely mistakes are nearly sure to be drawn, and weighted sums over the sample are unbiased
    for sums over all allowed items. With chances p, the highest priorities p / uniform are kept,
    each with the weight max(1, τ / p), where τ is the highest priority left out.
    """
    chance = torch.from_numpy(scores).softmax(dim=1).numpy() + EVEN_SHARE / scores.shape[1]
    priority = chance * allowed / (1 - random.random(scores.shape, np.float32))
    priority = np.pad(priority, ((0, 0), (0, max(NEGATIVES + 1 - scores.shape[1], 0))))
    top, items = (part.numpy() for part in torch.from_numpy(priority).topk(NEGATIVES + 1))
    items = np.minimum(items[:, :-1], scores.shape[1] - 1)
    stands_for = np.maximum(top[:, -1:] / np.take_along_axis(chance, items, axis=1), 1)
    return items, stands_for * (top[:, :-1] > 0)
