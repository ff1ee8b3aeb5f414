"""What the existing users who write most like this one adopted lately."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.base import Basis
from recsys.models.ranking.baselines.adoptions import decayed_adoptions
from recsys.models.ranking.baselines.peers import PeerRanker, unit_rows


@dataclass(frozen=True)
class SourceKNNSettings:
    neighbours: int = 50
    half_life_days: float = 14.0
    count_launch_day: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "neighbours", "half_life_days")


class SourceKNN(PeerRanker[SourceKNNSettings]):
    """Similarity is the cosine of TF-IDF vectors less the peers' mean vector.

    Without the centring, the users who write most are everybody's neighbours.
    """

    settings_type = SourceKNNSettings
    search_space = {
        "neighbours": Range(10, 400),
        "half_life_days": Range(3.0, 1000.0),
        "count_launch_day": (True, False),
    }
    serves_new_users = True
    needs = frozenset({"sources"})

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
