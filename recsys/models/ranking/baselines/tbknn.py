"""Time-biased KNN: what the users most like this one chose lately."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.baselines.adoptions import chosen_items, is_adoption
from recsys.models.ranking.baselines.peers import PeerRanker, unit_rows


@dataclass(frozen=True)
class TimeBiasedKNNSettings:
    min_neighbours: int = 4
    max_neighbours: int = 50
    intervals: int = 1
    count_launch_day: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "min_neighbours", "intervals")
        if self.max_neighbours < self.min_neighbours:
            raise ValueError("max_neighbours must be at least min_neighbours")


class TimeBiasedKNN(PeerRanker[TimeBiasedKNNSettings]):
    """An item scores the summed cosine similarity of those of the K nearest who had it lately.

    That score is averaged over every K from `min_neighbours` to `max_neighbours`, which is one
    sum in which a neighbour counts by the share of those K that reach it.
    """

    settings_type = TimeBiasedKNNSettings
    search_space = {
        "max_neighbours": Range(10, 400),
        "intervals": (1, 2, 4, 8, 26),
        "count_launch_day": (True, False),
    }
    needs = frozenset({"time"})

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        recent = data.timeline.interval_of(data.users.events.time) < self.settings.intervals
        counted = recent & is_adoption(data, self.settings.count_launch_day)
        adopted = (data.users.matrix(data.n_items, counted) > 0).astype(np.float32)
        # On sparse data most users are idle in an interval, and would only fill the K places.
        self.peers = np.flatnonzero(np.diff(adopted.indptr))
        self.adoptions = adopted[self.peers]
        self.item_peers = unit_rows(chosen_items(data.users, data.n_items)[self.peers]).T.tocsr()

    def peer_weights(self, users: Users) -> sparse.csr_array:
        histories = unit_rows(chosen_items(users, self.item_peers.shape[0]))
        low, high = self.settings.min_neighbours, self.settings.max_neighbours
        votes = np.minimum((high - np.arange(high)) / (high - low + 1), 1)
        return self.nearest(users, (histories @ self.item_peers).toarray(), votes)
