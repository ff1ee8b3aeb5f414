"""What a Bayesian stage keeps, and how it predicts.

    r̂_uit = μ + U_u · V_i + (A_u + B_i) · c_ut + s_ut

c_ut is the session's context, whose first entry is 1, so A and B hold the biases and the time
slopes. s_ut is the session's own offset. A user's vector is [U_u, A_u] and an item's [V_i, B_i].
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys.data.snapshot import Ratings
from recsys.kernels import kernel
from recsys.models.base import Arrays
from recsys.models.rating.base import Pairs
from recsys.models.rating.bayes.sessions import Clock, Sessions
from recsys.models.rating.rows import minus


@dataclass(frozen=True)
class Posterior:
    """The vectors' posterior means, with μ in the users' biases.

    user_vectors        (users, rank + context) float32
    item_vectors        (items, rank + context) float32
    session_shrinkage   a session's offset is its summed residuals / (its size + this)
    """

    user_vectors: np.ndarray
    item_vectors: np.ndarray
    session_shrinkage: float
    clock: Clock

    def explain(self, pairs: Pairs, history: Ratings) -> tuple[np.ndarray, Ratings]:
        """The estimates for `pairs`, and what the stage leaves of `history`."""
        sessions, offsets, left = self._fit_sessions(history)
        session, context = self.clock.pair_context(sessions, pairs)
        estimates = self._estimates(pairs, context, np.arange(len(session)))
        return estimates + np.append(offsets, 0)[session], left

    def residuals(self, ratings: Ratings) -> Ratings:
        return self._fit_sessions(ratings)[2]

    def _fit_sessions(self, history: Ratings) -> tuple[Sessions, np.ndarray, Ratings]:
        """Offsets grow with the ratings, so they are worked out from the history, not stored."""
        sessions = Sessions.of(history, self.clock.timed)
        context = self.clock.session_context(sessions)
        left = minus(history, self._estimates(history, context, sessions.of_rating))
        totals = np.bincount(sessions.of_rating, left.rating, len(sessions))
        offsets = totals / (sessions.size + self.session_shrinkage)
        return sessions, offsets, minus(left, offsets[sessions.of_rating])

    def _estimates(
        self, rows: Pairs | Ratings, context: np.ndarray, session: np.ndarray
    ) -> np.ndarray:
        columns = (each.astype(np.int32, copy=False) for each in (rows.user, rows.item, session))
        return vector_estimates(self.user_vectors, self.item_vectors, context, *columns)

    def state_dict(self, stage: str) -> Arrays:
        return {
            f"{stage}.user_vectors": self.user_vectors,
            f"{stage}.item_vectors": self.item_vectors,
            f"{stage}.session_shrinkage": np.array([self.session_shrinkage]),
            # The column of zeros keeps the array from being empty for data without time.
            f"{stage}.clock": np.pad(np.array(self.clock), ((0, 0), (1, 0))),
        }

    @classmethod
    def from_state_dict(cls, arrays: Arrays, stage: str) -> Self:
        return cls(
            arrays[f"{stage}.user_vectors"],
            arrays[f"{stage}.item_vectors"],
            float(arrays[f"{stage}.session_shrinkage"][0]),
            Clock(*arrays[f"{stage}.clock"][:, 1:]),
        )


@kernel(nogil=True, fastmath={"reassoc", "contract"})
def vector_estimates(
    user_vectors: np.ndarray,
    item_vectors: np.ndarray,
    context: np.ndarray,
    user: np.ndarray,
    item: np.ndarray,
    session: np.ndarray,
) -> np.ndarray:
    """U_u · V_i + (A_u + B_i) · c for each (user, item, session)."""
    rank = user_vectors.shape[1] - context.shape[1]
    estimates = np.empty(len(user), np.float32)
    for n in range(len(user)):
        u, i, s = np.uint32(user[n]), np.uint32(item[n]), np.uint32(session[n])
        total = np.float32(0)
        for k in range(rank):
            total += user_vectors[u, k] * item_vectors[i, k]
        for k in range(context.shape[1]):
            slope = np.uint64(rank + k)
            total += (user_vectors[u, slope] + item_vectors[i, slope]) * context[s, k]
        estimates[n] = total
    return estimates
