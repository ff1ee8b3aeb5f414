"""Retrieve by the quick score, then re-rank with the full one."""

from dataclasses import dataclass

import numpy as np
import torch

from recsys.models.ranking.unified.evidence import Evidence, side_by_side
from recsys.models.ranking.unified.network import Network
from recsys.models.ranking.unified.readings import Readings

PAIRS_AT_ONCE = 1 << 16
LIST_LENGTH = 10


@dataclass(frozen=True)
class Scorer:
    """The evidence of one date, and the head for one kind of user."""

    evidence: Evidence
    network: Network
    existing: bool

    def quick(self, readings: Readings) -> np.ndarray:
        """(users, items)."""
        return self.evidence.quick_scores(readings, self.network.quick_weights(self.existing))

    @torch.no_grad()
    def full(self, readings: Readings, items: np.ndarray) -> np.ndarray:
        """(users, n) for `items` (users, n)."""
        head = self.network.heads[self.existing]
        device, scores = head.mean.device, np.empty(items.shape, np.float32)
        topic_weights = self.network.topic_weights(torch.as_tensor(readings.topics, device=device))
        by_topic = topic_weights[0][int(self.existing)].cpu().numpy()[:, :, None]
        width = max(PAIRS_AT_ONCE // len(items), 1)
        for start in range(0, items.shape[1], width):
            part = np.ascontiguousarray(items[:, start : start + width], np.int32)
            columns = side_by_side(self.evidence.channels(readings, part))
            found = head(torch.as_tensor(columns, device=device))[1].cpu().numpy()
            topics = self.evidence.reader.item_topics[part]
            scores[:, start : start + width] = found + (topics @ by_topic)[:, :, 0]
        return scores

    def scores(self, readings: Readings, allowed: np.ndarray, candidates: int) -> np.ndarray:
        """(users, items). Items that were not retrieved follow the others, in their quick order."""
        quick = self.quick(readings)
        items = best_allowed(quick, allowed, candidates)
        full = self.full(readings, items)
        retrieved = np.take_along_axis(allowed, items, axis=1)
        lowest = full.min(axis=1, where=retrieved, initial=0)
        quick += (lowest - np.take_along_axis(quick, items, axis=1).min(axis=1) - 1)[:, None]
        np.put_along_axis(quick, items, full, axis=1)
        return quick

    def retrieved_among_best(
        self, readings: Readings, allowed: np.ndarray, candidates: int
    ) -> np.ndarray:
        """For each of the users' best ten, when every item is scored in full: was it retrieved?"""
        everything = np.broadcast_to(np.arange(allowed.shape[1]), allowed.shape)
        best = best_allowed(self.full(readings, everything), allowed, LIST_LENGTH)
        retrieved = best_allowed(self.quick(readings), allowed, candidates)
        found = (best[:, :, None] == retrieved[:, None]).any(axis=2)
        return found[np.take_along_axis(allowed, best, axis=1)]


def best_allowed(scores: np.ndarray, allowed: np.ndarray, n: int) -> np.ndarray:
    """(users, n) in no order, filled up with other items where fewer are allowed."""
    masked = torch.from_numpy(np.where(allowed, scores, np.float32(-np.inf)))
    return masked.topk(min(n, scores.shape[1]), sorted=False).indices.numpy().astype(np.int32)
