"""From users and items to scores and reasons, by fitted signals and trained re-rankers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.models.ranking.base import Phrase, Popular, Reason, Repeat, Rising, TopK
from recsys.models.ranking.unified.components import FeatureGroup
from recsys.models.ranking.unified.leaders import NONE, under_leader
from recsys.models.ranking.unified.pairs import PairValues, row_products
from recsys.models.ranking.unified.reranker import Reranker
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.tables.trends import HALF_LIVES, PRIOR_COUNT, YOUNGEST
from recsys.models.ranking.unified.users import UserFeatures

# The network's inputs and layers then stay in the processor's cache.
PAIRS_AT_ONCE = 1 << 12
RISING = 2.0
MIN_RISING_COUNT = MIN_POPULAR_COUNT = 1.5
UNTRIED = Phrase("Something to discover", "discovery")


@dataclass(frozen=True)
class Scorer:
    """`rerankers` and `leaders` are indexed by whether the user has a history.

    A leader is the place of the ranking that orders those users' lists, or NONE.
    """

    signals: Signals
    rerankers: tuple[Reranker, ...]
    leaders: tuple[int, ...] = (NONE, NONE)

    def candidates(self, users: UserFeatures, allowed: ItemFilter, n: int) -> np.ndarray:
        """(users, n). A leader's items come first, so that none of them is lost in the fusion."""
        rankings = self.signals.rankings(users, allowed, n)
        found = self.signals.fused(rankings, allowed, n)
        for leader, rows in self._led(users):
            both = np.hstack([rankings[leader][rows], found[rows]])
            votes = PairValues.voted(both, 0.5 ** np.linspace(0, 8, both.shape[1], dtype="f4"))
            found[rows] = votes.best(votes.values[:, 0], n)
        return found

    def recommend(self, users: UserFeatures, k: int, allowed: ItemFilter, n: int) -> TopK:
        """The best k of n candidates."""
        items, top = self.candidates(users, allowed, n), TopK.empty(len(users), k)
        scores = np.where(items == NO_ITEM, np.float32(-np.inf), self.scores(users, items))
        # A score that is not a number comes first, so that it is noticed.
        best = torch.from_numpy(scores).topk(min(k, n)).indices.numpy()
        for part, values in zip(top, (items, scores), strict=True):
            part[:, :n] = np.take_along_axis(values, best, axis=1)
        return top

    def scores(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        """(users, n) for `items` (users, n)."""
        items = _padded(items)
        scores = self._reranked(users, items)
        for leader, rows in self._led(users):
            scores[rows] = under_leader(self._of_ranking(leader, users, items)[rows], scores[rows])
        return scores

    @torch.no_grad()
    def _reranked(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        columns, scores = self.signals.by_group(users, items), np.empty(items.shape, np.float32)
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
                scores[rows] = reranker(reranker.tensor(columns.joined(rows))).cpu().numpy()
            for table, vectors in terms:
                scores[members] += row_products(vectors, table, items[members])
        return scores

    def reasons(self, users: UserFeatures, items: np.ndarray) -> list[list[Reason]]:
        """For each of `items` (users, n), the word of the feature group that lifted it most.

        A group's lift is what the score loses when its columns take their mean in training.
        """
        items = _padded(items)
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
        columns = self.signals.by_group(users, items)
        lifts = np.zeros((len(names), *items.shape), np.float32)
        for reranker, rows in self._by_kind(users) if names else ():
            parts = [self.signals.layout[name] for name in names]
            own = reranker.tensor(columns.joined(rows))
            lifts[:, rows] = reranker.lifts(own, parts).cpu().numpy()
        # Where a generator orders the list, only its namesake among the groups has a say.
        for leader, rows in self._led(users):
            is_own = np.array(names, str) == self._generator_of(leader)[0]
            proposed = self._of_ranking(leader, users, items)[rows] > 0
            lifts[:, rows] = np.where(proposed, is_own[:, None, None], lifts[:, rows])
        return lifts.reshape(len(names), items.size)

    def _impersonal(self, items: np.ndarray) -> list[Reason]:
        """Rising, for an item chosen faster of late than over its whole life or the long run."""
        trends = self.signals.trends
        age = np.maximum(np.exp(trends["age"][items]) - YOUNGEST, 1e-3)
        ever, short, long = (
            np.exp(trends[name][items]) - PRIOR_COUNT
            for name in ("all_ever", "count_short", "count_long")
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

    def _led(self, users: UserFeatures) -> Iterator[tuple[int, np.ndarray]]:
        for existing, leader in enumerate(self.leaders):
            if leader != NONE and len(rows := np.flatnonzero(users.has_history == existing)):
                yield leader, rows

    def _generator_of(self, ranking: int) -> tuple[str, int]:
        return list(self.signals.ranking_names.values())[ranking]

    def _of_ranking(self, ranking: int, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        name, place = self._generator_of(ranking)
        return self.signals.generators[name].score(users, items)[:, :, place]


def _padded(items: np.ndarray) -> np.ndarray:
    """Feature groups need not know of NO_ITEM."""
    return np.maximum(items, 0, dtype=np.int32, order="C")


def _gives_reasons(group: FeatureGroup) -> bool:
    return group.reason is not None or type(group).explain is not FeatureGroup.explain
