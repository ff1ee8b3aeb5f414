"""Who has had each item, as sums of their profiles in one space."""

from dataclasses import dataclass

import numba
import numpy as np
from scipy import sparse

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup

PRIOR_MASS = 0.5
RIDGE = 0.25


@dataclass(frozen=True)
class Audiences:
    """For each item and span (lately, then ever), with adopters' weights wᵥ and profiles pᵥ:

    means        (items, spans, size)   Σ wᵥ pᵥ / (Σ wᵥ + PRIOR_MASS)
    mass         (items, spans)         Σ wᵥ + PRIOR_MASS
    focus        (items, 3)             how alike the adopters are: within each span, and across
    covariance   (size, size)           C, of all users' profiles
    inverse      (size, size)           (C + λ)⁻¹, with λ a share of C's mean eigenvalue
    """

    means: np.ndarray
    mass: np.ndarray
    focus: np.ndarray
    covariance: np.ndarray
    inverse: np.ndarray

    @classmethod
    def fit(
        cls,
        profiles: np.ndarray,
        adoptions: list[sparse.csr_array],
        members: np.ndarray,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> "Audiences":
        """`adoptions` has an (items, users) matrix per span; `members` marks who has any."""
        present = profiles.any(axis=1)
        mass = group.sum(np.column_stack([span @ present for span in adoptions])) + np.float32(
            PRIOR_MASS
        )
        means = group.sum(np.stack([span @ profiles for span in adoptions], axis=1))
        means /= mass[:, :, None]
        known, size = profiles[present & members], profiles.shape[1]
        covariance = group.sum(known.T @ known) / np.float32(max(group.count(len(known)), 1))
        inverse = np.linalg.inv(covariance + np.eye(size, dtype=np.float32) * (RIDGE / size))
        products = [
            np.einsum("is,is->i", means[:, a], means[:, b]) for a, b in [(0, 0), (1, 1), (0, 1)]
        ]
        focus = np.column_stack([*np.sqrt(products[:2]), products[2]])
        return cls(means, mass, focus, covariance, inverse)

    def directions(self, profiles: np.ndarray) -> np.ndarray:
        """(users, 2, size): the profile p, and (C + λ)⁻¹ p, which gives a ridge regression of an
        item's adoptions on profiles. Each is scaled to a variance of 1 against a random user.
        """
        both = np.stack([profiles, profiles @ self.inverse], axis=1)
        variance = (np.tensordot(both, self.covariance, 1) * both).sum(axis=2, keepdims=True)
        return both / np.sqrt(np.maximum(variance, 1e-6))

    def matches(self, profiles: np.ndarray, items: np.ndarray) -> np.ndarray:
        """(users, n, 6) for `items` (users, n): each direction's product with the item's
        mean, then the ridge regression's excess of adopters.
        """
        products = _products(self.directions(profiles), self.means, items)
        excess = np.arcsinh(products[:, :, 1] * self.mass.take(items, axis=0))
        return np.concatenate([products.reshape(*items.shape, 4), excess], axis=2)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _products(directions: np.ndarray, means: np.ndarray, items: np.ndarray) -> np.ndarray:
    shape = (len(items), items.shape[1], directions.shape[1], means.shape[1])
    products = np.empty(shape, np.float32)
    for user in range(len(items)):
        for place, item in enumerate(items[user]):
            for span in range(means.shape[1]):
                for number in range(directions.shape[1]):
                    total = np.float32(0)
                    for axis in range(means.shape[2]):
                        total += directions[user, number, axis] * means[item, span, axis]
                    products[user, place, number, span] = total
    return products
