"""Which source, and which of its topics, to name as the reason for an item."""

from dataclasses import dataclass

import numpy as np

from recsys.data.snapshot import TARGET
from recsys.models.ranking.base import Reason, SourceActivity
from recsys.models.ranking.unified.components import Component, remembered
from recsys.models.ranking.unified.sparse_rows import filled_rows
from recsys.models.ranking.unified.tables.text import ItemText, ItemTopics, SourceSpaces
from recsys.models.ranking.unified.users import UserFeatures

MAIN_TOPIC_SHARE = 0.5
USER_TOPIC_SHARE = 0.1
USER_TOPIC_LIFT = 1.5
NONE = -1


@dataclass(frozen=True)
class SourceReasons(Component):
    spaces: SourceSpaces
    text: ItemText
    topics: ItemTopics
    timeless = True

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray, matches: np.ndarray
    ) -> list[Reason | None]:
        """For pairs (rows[i], items[i]): the source with the best `matches` (sources, pairs)."""
        present = np.array([filled_rows(words)[rows] for words in self.spaces.words(users)])
        domains = np.where(present, matches, -np.inf).argmax(axis=0) + TARGET + 1
        topics, words = self._shared_topics(users, rows, items, domains), self.text.words

        plain = [None, *map(SourceActivity, range(TARGET + 1, len(present) + 1))]
        reasons: list[Reason | None] = [
            plain[each] for each in (domains * present.any(axis=0)).tolist()
        ]
        named = np.flatnonzero(topics != NONE)
        facts = (
            named,
            domains[named],
            topics[named],
            words.indptr[items[named]],
            words.indptr[items[named] + 1],
        )
        for place, domain, topic, start, end in zip(
            *(each.tolist() for each in facts), strict=True
        ):
            reasons[place] = SourceActivity(domain, topic, words.indices[start:end])
        return reasons

    def _shared_topics(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray, domains: np.ndarray
    ) -> np.ndarray:
        """The item's main topic, if it is also one of the user's in that domain.

        NONE unless it has half of the item, and well above an even share of the user's posts.
        """
        of_items = self.topics.shares[items]
        if not (n_topics := of_items.shape[1]):
            return np.full(len(items), NONE)
        counts = self._posts(users)
        main = of_items.argmax(axis=1)
        least = max(USER_TOPIC_SHARE, USER_TOPIC_LIFT / n_topics) * counts.sum(axis=2)
        is_users = counts[rows, domains, main] > least[rows, domains]
        return np.where(is_users & (of_items.max(axis=1) >= MAIN_TOPIC_SHARE), main, NONE)

    @remembered
    def _posts(self, users: UserFeatures) -> np.ndarray:
        """(users, domains, topics)"""
        shape = (len(users), len(self.spaces.projections) + 1, self.topics.shares.shape[1])
        posts, counts = users.topics, np.zeros(shape, np.float32)
        cells = np.ravel_multi_index((posts.user, posts.domain, posts.feature), shape)
        np.add.at(counts.ravel(), cells, posts.count)  # many times as fast in one dimension
        return counts
