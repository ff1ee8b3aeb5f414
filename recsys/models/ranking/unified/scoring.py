"""From users and items to scores and reasons, by fitted signals and trained re-rankers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from recsys.models.ranking.base import Phrase, Popular, Reason, Repeat, Rising
from recsys.models.ranking.unified.components import FeatureGroup
from recsys.models.ranking.unified.pairs import row_products
from recsys.models.ranking.unified.reranker import Reranker
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.tables.trends import HALF_LIVES, PRIOR_COUNT, YOUNGEST
from recsys.models.ranking.unified.users import UserFeatures

# The network's inputs and layers then stay in the processor's cache.
PAIRS_AT_ONCE = 1 << 12
RISING = 2.0
MIN_RISING_COUNT = MIN_POPULAR_COUNT = 1.5
UNTRIED = Phrase("Something to discover")


@dataclass(frozen=True)
class Scorer:
    """`rerankers` is indexed by whether the user has a history."""

    signals: Signals
    rerankers: tuple[Reranker, ...]

    @torch.no_grad()
    def scores(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        """(users, n) for `items` (users, n)."""
        columns, scores = self.signals.columns(users, items), np.empty(items.shape, np.float32)
        step = max(PAIRS_AT_ONCE // max(items.shape[1], 1), 1)
        for reranker, members in self._by_kind(users):
            terms = []
            for name, group in self.signals.trained.items():
                vectors, _ = reranker.terms[name](
                    reranker.tensor(group.user_inputs(users)[members])
                )
                terms.append((group.item_inputs, vectors.cpu().numpy()))
            for start in range(0, len(members), step):
                rows = members[start : start + step]
                scores[rows] = reranker(reranker.tensor(columns[rows])).cpu().numpy()
            for table, vectors in terms:
                scores[members] += row_products(vectors, table, items[members])
        return scores

    def reasons(self, users: UserFeatures, items: np.ndarray) -> list[list[Reason]]:
        """For each of `items` (users, n), the word of the feature group that lifted it most.

        A group's lift is what the score loses when its columns take their mean in training.
        """
        groups = {
            name: group for name, group in self.signals.features.items() if _gives_reasons(group)
        }
        lifts, reasons = self._lifts(users, items, list(groups)), self._impersonal(items.ravel())
        repeats = np.flatnonzero(users.history.at(items))
        lifts[:, repeats] = 0
        for place in repeats.tolist():
            reasons[place] = Repeat()
        while len(pairs := np.flatnonzero((lifts > 0).any(axis=0))):
            winners = lifts[:, pairs].argmax(axis=0)
            lifts[winners, pairs] = 0
            for number, group in enumerate(groups.values()):
                if len(own := pairs[winners == number]):
                    found = group.explain(users, own // items.shape[1], items.ravel()[own])
                    lifts[:, own[[each is not None for each in found]]] = 0
                    for place, reason in zip(own.tolist(), found, strict=True):
                        reasons[place] = reason or reasons[place]
        width = items.shape[1]
        return [reasons[row * width : (row + 1) * width] for row in range(len(items))]

    @torch.no_grad()
    def _lifts(self, users: UserFeatures, items: np.ndarray, names: list[str]) -> np.ndarray:
        """(groups, pairs). A group that knows nothing of a pair does not lift it."""
        columns = self.signals.columns(users, items)
        lifts = np.zeros((len(names), *items.shape), np.float32)
        for reranker, rows in self._by_kind(users):
            own = reranker.tensor(columns[rows])
            whole = reranker(own)
            for number, part in enumerate(self.signals.layout[name] for name in names):
                saved = own[:, :, part].clone()
                own[:, :, part] = reranker.mean[part]
                lifts[number, rows] = ((whole - reranker(own)) * saved.any(dim=2)).cpu().numpy()
                own[:, :, part] = saved
        return lifts.reshape(len(names), items.size)

    def _impersonal(self, items: np.ndarray) -> list[Reason]:
        """Rising, for an item chosen faster of late than over its whole life or the long run."""
        trends = self.signals.trends
        age = np.maximum(np.exp(trends["age"][items]) - YOUNGEST, 1e-3)
        ever, short, long = (
            np.exp(trends[f"count_{name}"][items]) - PRIOR_COUNT
            for name in ("ever", "short", "long")
        )
        # What a steady rate would have added up to since the launch.
        in_short, in_long = (
            HALF_LIVES[name] * (1 - np.exp2(-age / HALF_LIVES[name])) for name in ("short", "long")
        )
        rising = (short > MIN_RISING_COUNT) & (short / in_short > RISING * long / in_long)
        words: tuple[Reason, ...] = (UNTRIED, Popular(), Rising())
        return [words[kind] for kind in np.where(rising, 2, ever > MIN_POPULAR_COUNT).tolist()]

    def _by_kind(self, users: UserFeatures) -> Iterator[tuple[Reranker, np.ndarray]]:
        for existing, reranker in enumerate(self.rerankers):
            if len(rows := np.flatnonzero(users.has_history == existing)):
                yield reranker, rows


def _gives_reasons(group: FeatureGroup) -> bool:
    return group.reason is not None or type(group).explain is not FeatureGroup.explain
