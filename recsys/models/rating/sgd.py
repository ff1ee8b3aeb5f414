"""PMF and SVD++ as the paper trains them, by stochastic gradient descent.

    r̂_ui = μ + b_u + b_i + (U_u + Σ_{j ∈ I_u, j ≠ i} W_j / √|I_u \\ {i}|) · V_i

PMF is the same with W held at 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recsys.data.snapshot import Ratings
from recsys.kernels import kernel
from recsys.models.base import require_positive
from recsys.models.rating.base import Pairs, RatingData
from recsys.models.rating.rows import UserRuns, group_means, padded_width, starts_of, user_runs

START_SPREAD = 0.005
SMALLEST_DECAY = 0.1


@dataclass(frozen=True)
class SgdSettings:
    rank: int = 20
    epochs: int = 50
    learning_rate: float = 0.01
    learning_rate_decay: float = 0.9
    regularization: float = 0.001

    def __post_init__(self) -> None:
        require_positive(self, "rank", "epochs", "learning_rate", "learning_rate_decay")
        if self.learning_rate_decay > 1:
            raise ValueError("learning_rate_decay must be at most 1")
        if not 0 <= self.regularization * self.learning_rate < 1:
            raise ValueError("regularization must be at least 0 and below 1 / learning_rate")


class SgdFactors(NamedTuple):
    """μ (1,), b_u (users,), b_i (items,), U (users, rank), V and W (items, rank); float32."""

    mean: np.ndarray
    user_bias: np.ndarray
    item_bias: np.ndarray
    user_factors: np.ndarray
    item_factors: np.ndarray
    rated_factors: np.ndarray

    def predict(self, pairs: Pairs, history: Ratings) -> np.ndarray:
        return _predict(self, user_runs(pairs, history), pairs.user, pairs.item, history.item)


def starting_factors(
    data: RatingData, rank: int, implicit: bool, random: np.random.Generator
) -> SgdFactors:
    ratings = data.ratings
    mean = ratings.rating.mean(dtype=np.float64)

    def small(count: int) -> np.ndarray:
        return random.uniform(-START_SPREAD, START_SPREAD, (count, rank)).astype(np.float32)

    return SgdFactors(
        np.array([mean], np.float32),
        group_means(ratings.user, ratings.rating - mean, data.n_users),
        group_means(ratings.item, ratings.rating - mean, data.n_items),
        small(data.n_users),
        small(data.n_items),
        small(data.n_items) * np.float32(implicit),
    )


def descend(
    factors: SgdFactors,
    ratings: Ratings,
    settings: SgdSettings,
    implicit: bool,
    random: np.random.Generator,
) -> Iterator[float]:
    """Train in place, yielding each epoch's training RMSE."""
    starts = starts_of(ratings.user, len(factors.user_bias))
    item, rating = ratings.item.astype(np.uint32), ratings.rating.copy()
    # Columns of zeros stay zero, so padding changes only the speed.
    padding = ((0, 0), (0, padded_width(settings.rank) - settings.rank))
    padded = SgdFactors(*(np.pad(part, padding) if part.ndim == 2 else part for part in factors))
    for epoch in range(settings.epochs):
        _shuffle_within_users(starts, item, rating, random.random(len(item), np.float32))
        users = random.permutation(len(starts) - 1)
        rate = np.float32(settings.learning_rate * settings.learning_rate_decay**epoch)
        penalty = np.float32(settings.regularization)
        squares = sgd_epoch(padded, users, starts, item, rating, rate, penalty, implicit)
        for part, trained in zip(factors, padded, strict=True):
            part[:] = trained[..., : part.shape[-1]]
        yield float(np.sqrt(squares / len(item)))


@kernel(nogil=True)
def _shuffle_within_users(
    starts: np.ndarray, item: np.ndarray, rating: np.ndarray, uniform: np.ndarray
) -> None:
    for user in range(len(starts) - 1):
        for row in range(starts[user] + 1, starts[user + 1]):
            other = starts[user] + int(uniform[row] * (row - starts[user] + 1))
            item[row], item[other] = item[other], item[row]
            rating[row], rating[other] = rating[other], rating[row]


@kernel(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def sgd_epoch(
    factors: SgdFactors,
    users: np.ndarray,
    starts: np.ndarray,
    item: np.ndarray,
    rating: np.ndarray,
    rate: np.float32,
    penalty: np.float32,
    implicit: bool,
) -> float:
    """One step per rating, user by user; returns the sum of squared errors.

    A step gives all but one of the user's W rows the same update, W_j ← keep W_j + push. So the
    rows are held as W_j = decay × stored_j + shift, with their sum in `total`, and written back
    once per user. That equals the literal update at O(rank) a rating, not O(history × rank).
    """
    mean, user_bias, item_bias, user_factors, item_factors, stored = factors
    rank, one = user_factors.shape[1], np.float32(1)
    total, shift = np.zeros(rank, np.float32), np.zeros(rank, np.float32)
    keep, squares = one - rate * penalty, 0.0
    for user in users:
        rated, values = item[starts[user] : starts[user + 1]], rating[starts[user] :]
        others = np.float32(len(rated) - 1)
        norm = one / np.sqrt(others) if implicit and others > 0 else np.float32(0)
        own, bias, decay = user_factors[user], user_bias[user], one
        _sum_rows(stored, rated, total)
        for row, i in enumerate(rated):
            estimate = mean[0] + bias + item_bias[i]
            for k in range(rank):
                rest = total[k] - decay * stored[i, k] - shift[k]
                estimate += (own[k] + norm * rest) * item_factors[i, k]
            error = values[row] - estimate
            squares += error * error
            step, undo = rate * error, one / (decay * keep)
            bias = keep * bias + step
            item_bias[i] = keep * item_bias[i] + step
            for k in range(rank):
                left_out, factor = decay * stored[i, k] + shift[k], item_factors[i, k]
                rest, push = total[k] - left_out, step * norm * factor
                item_factors[i, k] = keep * factor + step * (own[k] + norm * rest)
                own[k] = keep * own[k] + step * factor
                shift[k] = keep * shift[k] + push
                total[k] = keep * rest + others * push + left_out
                stored[i, k] = (left_out - shift[k]) * undo
            decay *= keep
            if decay < SMALLEST_DECAY or row == len(rated) - 1:
                for j in rated:
                    for k in range(rank):
                        stored[j, k] = decay * stored[j, k] + shift[k]
                decay, shift[:] = one, 0
        user_bias[user] = bias
    return squares


@kernel(nogil=True)
def _sum_rows(matrix: np.ndarray, rows: np.ndarray, total: np.ndarray) -> None:
    total[:] = 0
    for row in rows:
        for k in range(len(total)):
            total[k] += matrix[row, k]


@kernel(nogil=True)
def _predict(
    factors: SgdFactors,
    runs: UserRuns,
    pair_user: np.ndarray,
    pair_item: np.ndarray,
    rated_item: np.ndarray,
) -> np.ndarray:
    order, starts, first, last = runs
    mean, user_bias, item_bias, user_factors, item_factors, rated_factors = factors
    estimates = np.full(len(order), mean[0], np.float32)
    total, rated = np.zeros(user_factors.shape[1], np.float32), np.zeros(len(item_bias), np.uint8)
    for run in range(len(first)):
        items = rated_item[first[run] : last[run]]
        rated[items] = 1
        _sum_rows(rated_factors, items, total)
        for pair in order[starts[run] : starts[run + 1]]:
            user, item = pair_user[pair], pair_item[pair]
            estimate, others = user_bias[user] + item_bias[item], len(items) - rated[item]
            norm = 1 / np.sqrt(others) if others else 0.0
            for k in range(len(total)):
                rest = total[k] - rated[item] * rated_factors[item, k]
                estimate += (user_factors[user, k] + norm * rest) * item_factors[item, k]
            estimates[pair] += estimate
        rated[items] = 0
    return estimates
