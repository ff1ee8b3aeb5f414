"""The listwise loss as weights on (user, item) pairs.

For one user, (1 − μ₊)² + σ₊² is the mean of (1 − r)² over the n chosen items, and μ₋² + σ₋² is
the mean of r² over the N − n others. So the loss is a weighted sum of squares. With n̄ for the
mean of n and odds(n) = n / (N − n), the weights are

    a chosen item    (n̄ / n)^user_balance × log₂(1 + event weight / the median event weight)
    any other        (n̄ / n)^user_balance × negative_weight
                     × odds(n)^class_balance × odds(n̄)^(1 − class_balance)

With all three settings at 1 this is n̄ times the published loss. With both balances at 0 it is
implicit ALS (Hu, Koren and Volinsky 2008).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys.models.base import Range, require_positive
from recsys.models.ranking.listwise_mf.least_squares import Side, pair_scores

SEARCH_SPACE: dict[str, Range | tuple[float, ...]] = {
    "dimensions": (16, 32, 64, 128),
    "regularization": Range(0.2, 1.5),
    "negative_weight": Range(1.0, 30.0),
    "user_balance": (0.0, 0.25, 0.5, 0.75, 1.0),
    "class_balance": (0.0, 0.25, 0.5, 0.75, 1.0),
}


@dataclass(frozen=True)
class ListwiseSettings:
    """`published` takes the place of `negative_weight` and both balances, setting each to 1."""

    dimensions: int = 64
    sweeps: int = 8
    regularization: float = 0.6
    negative_weight: float = 6.0
    user_balance: float = 0.5
    class_balance: float = 0.5
    published: bool = False

    def __post_init__(self) -> None:
        require_positive(self, "dimensions", "sweeps", "regularization", "negative_weight")
        for name in ("user_balance", "class_balance"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1")


@dataclass(frozen=True)
class Weighting:
    """What the weights take from the training data, kept so that later users get the same."""

    n_items: float
    mean_size: float
    event_unit: float
    ridge: float

    @classmethod
    def of(cls, interest: sparse.csr_array, settings: ListwiseSettings) -> "Weighting":
        """Users and items without events are left out, so that listing more changes nothing.

        The ridge acts as a threshold on singular values. It is `regularization` times the largest
        one of a matrix of noise with this shape and these weights, and so follows the density.
        """
        if not interest.nnz:
            return cls(1, 1, 1, 1)
        n_users = np.count_nonzero(np.diff(interest.indptr))
        n_items = np.count_nonzero(np.bincount(interest.indices))
        scale = (n_items, interest.nnz / n_users, float(np.median(interest.data)))
        weights = cls(*scale, ridge=0).side(interest, settings).positive.data
        energy = np.square(weights).sum(dtype=np.float64)
        noise = np.sqrt(energy / n_users) + np.sqrt(energy / n_items)
        return cls(*scale, ridge=float(settings.regularization * noise))

    def side(self, interest: sparse.csr_array, settings: ListwiseSettings) -> Side:
        """The users' side of the problem, from summed event weights (users, items)."""
        negative, by_user, by_class = (
            (1.0, 1.0, 1.0)
            if settings.published
            else (settings.negative_weight, settings.user_balance, settings.class_balance)
        )
        sizes = np.diff(interest.indptr)
        size = np.maximum(sizes, 1)
        of_user = ((self.mean_size / size) ** by_user).astype(np.float32)
        odds = self._odds(size) ** by_class * self._odds(self.mean_size) ** (1 - by_class)
        strength = np.log1p(interest.data / np.float32(self.event_unit)) / np.float32(np.log(2))
        weights = strength * np.repeat(of_user, sizes)
        return Side(
            sparse.csr_array((weights, interest.indices, interest.indptr), interest.shape),
            (of_user * negative * odds).astype(np.float32),
            np.ones(interest.shape[1], np.float32),
            self.ridge,
        )

    def _odds(self, size: np.ndarray | float) -> np.ndarray:
        return size / np.maximum(self.n_items - size, 1)

    def measure(self, side: Side, users: np.ndarray, items: np.ndarray) -> dict[str, float]:
        """The loss per chosen pair, ridge included, and the mean user's class means and variances.

        Sums over a user's other items are sums over all items, less those over the chosen ones.
        """
        pairs = side.positive
        sizes = np.diff(pairs.indptr)
        active = sizes > 0
        starts, chosen, users = pairs.indptr[:-1][active], sizes[active], users[active]
        scores = pair_scores(pairs.indptr[np.append(active, True)], pairs.indices, users, items)
        first, second = np.add.reduceat(scores, starts), np.add.reduceat(scores**2, starts)
        other_first = users @ items.sum(axis=0) - first
        other_second = (users @ (items.T @ items) * users).sum(axis=1) - second
        loss = (
            (pairs.data * (1 - scores) ** 2).sum()
            + (side.row_weight[active] * other_second).sum()
            + side.ridge * (np.square(users).sum() + np.square(items).sum())
        )
        others = np.maximum(self.n_items - chosen, 1)
        return {
            "loss": loss / pairs.nnz,
            "positive_mean": np.mean(first / chosen),
            "negative_mean": np.mean(other_first / others),
            "positive_variance": np.mean(second / chosen - (first / chosen) ** 2),
            "negative_variance": np.mean(other_second / others - (other_first / others) ** 2),
        }
