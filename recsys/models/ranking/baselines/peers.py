"""Baselines whose scores are a weighted sum of what the training users adopted."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Range, SettingsT, Start, require_positive
from recsys.models.ranking.base import Basis
from recsys.models.ranking.baselines.adoptions import chosen_items, decayed_adoptions, is_adoption
from recsys.models.ranking.baselines.base import SavedAttributes
from recsys.models.ranking.dense import DenseRanker

MAX_CELLS = 1 << 22
POWER_STEPS = 2


class PeerRanker(DenseRanker[SettingsT]):
    """`peers` are the numbers of the users learned from, and `adoptions` is (peers, items)."""

    peers: np.ndarray
    adoptions: sparse.csr_array

    @abstractmethod
    def peer_weights(self, users: Users) -> np.ndarray | sparse.csr_array:
        """(users, peers)"""

    @property
    def n_items(self) -> int:
        return self.adoptions.shape[1]

    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        scores = np.zeros(allowed.shape, np.float32)
        if not len(self.peers):
            return scores
        size = max(MAX_CELLS // len(self.peers), 1)
        for start in range(0, len(users), size):
            rows = np.arange(start, min(start + size, len(users)))
            summed = self.peer_weights(users.select(rows)) @ self.adoptions
            scores[rows] = summed.toarray() if sparse.issparse(summed) else summed
        return scores

    def basis(self, users: Users) -> np.ndarray:
        return np.where(users.has_history, Basis.HISTORY, Basis.POPULAR)

    def nearest(self, users: Users, similarity: np.ndarray, votes: np.ndarray) -> sparse.csr_array:
        """(users, peers): the similarity of a user's k-th nearest other peer, times votes[k]."""
        similarity = np.where(users.index[:, None] == self.peers, 0, np.maximum(similarity, 0))
        count = min(len(votes), len(self.peers))
        best = np.argpartition(-similarity, count - 1, axis=1)[:, :count]
        order = np.argsort(-np.take_along_axis(similarity, best, axis=1), axis=1, kind="stable")
        best = np.take_along_axis(best, order, axis=1)
        weights = np.take_along_axis(similarity, best, axis=1) * votes[:count]
        starts = np.arange(len(users) + 1) * count
        return sparse.csr_array((weights.ravel(), best.ravel(), starts), similarity.shape)


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return sparse.csr_array(matrix * (1 / np.where(lengths > 0, lengths, 1))[:, None])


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
    """What the users most like this one chose lately.

    An item scores the summed cosine similarity of those of the K nearest who had it lately.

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
    keeps_papers_interval = True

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


@dataclass(frozen=True)
class SourceKNNSettings:
    neighbours: int = 50
    half_life_days: float = 14.0
    count_launch_day: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "neighbours", "half_life_days")


class SourceKNN(SavedAttributes, PeerRanker[SourceKNNSettings]):
    """What the existing users who write most like this one adopted lately.

    Similarity is the cosine of TF-IDF vectors less the peers' mean vector. Without the centring,
    the users who write most are everybody's neighbours.
    """

    settings_type = SourceKNNSettings
    search_space = {
        "neighbours": Range(10, 400),
        "half_life_days": Range(3.0, 1000.0),
        "count_launch_day": (True, False),
    }
    serves_new_users = True
    needs = frozenset({"sources"})
    saved = (
        *("peers", "adoptions", "popularity", "rarity"),
        *("term_peers", "centre", "peer_offsets", "peer_lengths"),
    )

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        settings = self.settings
        adoptions = decayed_adoptions(data, settings.half_life_days, settings.count_launch_day)
        self.popularity = adoptions.sum(axis=0)
        self.peers = np.flatnonzero(data.users.has_history & data.users.has_source)
        self.adoptions = adoptions[self.peers]

        counts = _log_counts(data.users, data.n_terms)[self.peers]
        writers = np.bincount(counts.indices, minlength=data.n_terms)
        self.rarity = np.log((len(self.peers) + 1) / (writers + 0.5)).astype(np.float32)
        profiles = self._weighted(counts)
        self.term_peers = profiles.T.tocsr()
        self.centre = profiles.sum(axis=0) / max(len(self.peers), 1)
        self.peer_offsets, self.peer_lengths = self._from_centre(profiles)

    def _weighted(self, counts: sparse.csr_array) -> sparse.csr_array:
        return unit_rows(sparse.csr_array(counts * self.rarity))

    def _from_centre(self, profiles: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """For unit rows a: a·m − m·m / 2, and |a − m|. Profiles stay sparse this way."""
        offsets = profiles @ self.centre - self.centre @ self.centre / 2
        return offsets, np.sqrt(np.maximum(1 - 2 * offsets, 1e-6))

    def peer_weights(self, users: Users) -> sparse.csr_array:
        profiles = self._weighted(_log_counts(users, len(self.rarity)))
        offsets, lengths = self._from_centre(profiles)
        products = (profiles @ self.term_peers).toarray() - offsets[:, None] - self.peer_offsets
        similarity = products / np.outer(lengths, self.peer_lengths)
        return self.nearest(users, similarity, np.ones(self.settings.neighbours, np.float32))

    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        scores = super().score_all(users, allowed)
        scores[~users.has_source] = self.popularity
        return scores

    def basis(self, users: Users) -> np.ndarray:
        return np.where(users.has_source, Basis.SOURCE, Basis.POPULAR)


def _log_counts(users: Users, n_terms: int) -> sparse.csr_array:
    terms = users.terms
    return sparse.csr_array(
        (terms.count, (terms.user, terms.feature)), (len(users), n_terms)
    ).log1p()


@dataclass(frozen=True)
class TrendCFSettings:
    regularization: float = 300.0
    half_life_days: float = 14.0
    count_launch_day: bool = False
    rank: int = 640

    def __post_init__(self) -> None:
        require_positive(self, "regularization", "half_life_days", "rank")


class TrendCF(SavedAttributes, PeerRanker[TrendCFSettings]):
    """Ridge regression of each item's recent adoptions on users' whole histories.

    A user with history x scores x (XᵀX + λ)⁻¹ Xᵀ Y, for histories X and decayed adoptions Y.

    XᵀX is items × items and is never built. Its `rank` leading eigenvectors V, with eigenvalues e,
    are inverted as they are, and all other directions as if they had their mean eigenvalue ē:

        (XᵀX + λ)⁻¹ ≈ I / (ē + λ) + V diag(1 / (e + λ) − 1 / (ē + λ)) Vᵀ

    That is exact when there are at most `rank` users or at most `rank` items.
    """

    settings_type = TrendCFSettings
    search_space = {
        "regularization": Range(10.0, 10000.0),
        "half_life_days": Range(3.0, 1000.0),
        "count_launch_day": (True, False),
    }
    saved = ("peers", "adoptions", "item_peers", "directions", "plain_share", "peer_factors")

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        settings = self.settings
        adoptions = decayed_adoptions(data, settings.half_life_days, settings.count_launch_day)
        self.peers = np.flatnonzero(np.diff(adoptions.indptr))
        self.adoptions = adoptions[self.peers]
        histories = chosen_items(data.users, data.n_items)
        self.item_peers = histories[self.peers].T.tocsr()

        active = histories[data.users.has_history]
        values, self.directions = _leading_eigenvectors(active, settings.rank, self.runtime.seed)
        left_out = min(active.shape) - len(values)
        mean_of_rest = max(active.nnz - values.sum(), 0) / left_out if left_out else 0
        self.plain_share = np.array([1 / (mean_of_rest + settings.regularization)], np.float32)
        correction = 1 / (values + settings.regularization) - self.plain_share
        self.peer_factors = (self.item_peers.T @ self.directions * correction).astype(np.float32)

    def peer_weights(self, users: Users) -> np.ndarray:
        histories = chosen_items(users, len(self.directions))
        shared = (histories @ self.item_peers).toarray()
        return self.plain_share * shared + histories @ self.directions @ self.peer_factors.T


def _leading_eigenvectors(
    matrix: sparse.csr_array, rank: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Of matrixᵀ matrix, by randomised subspace iteration: (rank,) and (columns, rank)."""
    size = min(rank, *matrix.shape)
    exact = size == min(matrix.shape)
    sketch = np.random.default_rng(seed).standard_normal((matrix.shape[0], size), np.float32)
    for _ in range(1 if exact else 1 + POWER_STEPS):
        basis = np.ascontiguousarray(linalg.qr(matrix.T @ sketch, mode="economic")[0])
        sketch = matrix @ basis
    values, rotation = np.linalg.eigh((sketch.T @ sketch).astype(np.float64))
    return np.maximum(values, 0), basis @ rotation.astype(np.float32)
