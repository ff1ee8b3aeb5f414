"""The Gibbs sampler of a Bayesian SVD++ stage.

Ratings are standardised, and are normal around the estimate of `posterior` with the precision
α g_u h_i: some users rate more erratically than others, and some items divide opinion. A
session's offset has the prior N(0, 1 / (τ α g_u)). The vectors have the prior of `prior`.
"""

from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup
from recsys.data.snapshot import Ratings
from recsys.models.rating.base import RatingData
from recsys.models.rating.bayes import batched, compiled
from recsys.models.rating.bayes.average import VectorAverage
from recsys.models.rating.bayes.draws import Draws, overrelaxed
from recsys.models.rating.bayes.layout import Given, Layout
from recsys.models.rating.bayes.posterior import Posterior
from recsys.models.rating.bayes.prior import NeighbourhoodPrior
from recsys.models.rating.bayes.sessions import Clock, Sessions
from recsys.models.threads import torch_threads

START_SPREAD = 0.1
START_NOISE_PRECISION = 1.5
MAX_NOISE_PRECISION = 100.0
START_SESSION_SHRINKAGE = 20.0
SESSION_PRIOR = 0.05
USER_NOISE_PRIOR, ITEM_NOISE_PRIOR = 10.0, 30.0
RELAXATION = 0.8
VALUES_PER_TORCH_THREAD = 6_000_000
"""Ratings × width. With fewer, waking a thread for each operation costs more than it saves."""
PRIOR_CATCH_UP = 2
PLAIN_SWEEPS = 3
"""Overrelaxing from the random start would only mirror it."""


def backend_for(device: torch.device) -> ModuleType:
    return compiled if device.type == "cpu" else batched


class Side:
    """This worker's users, or all items. Only those with ratings, `numbers`, have a row."""

    layout: Layout
    row_of_rating: Tensor

    def __init__(self, numbers: np.ndarray, prior: NeighbourhoodPrior) -> None:
        self.numbers, self.prior, self.draws = numbers, prior, prior.row_draws
        self.vectors = self.draws.normal(*prior.means.shape) * START_SPREAD
        self.weight = self.draws.tensor(np.ones(len(numbers)))

    def rows_of(self, numbers: np.ndarray) -> np.ndarray:
        rows = np.zeros(self.numbers.max(initial=0) + 1, np.int32)
        rows[self.numbers] = np.arange(len(self.numbers))
        return rows[numbers]

    def by_number(self, vectors: Tensor, count: int) -> np.ndarray:
        """(count, width), with zeros for those without ratings."""
        table = np.zeros((count, vectors.shape[1]), np.float32)
        table[self.numbers] = vectors.cpu().numpy()
        return table


class Chain:
    """In a group, each worker draws its own users, and all draw the same items."""

    def __init__(
        self,
        data: RatingData,
        clock: Clock,
        rank: int,
        random: np.random.Generator,
        device: str,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        ratings, self.shape, self.group = data.ratings, (data.n_users, data.n_items), group
        self.clock, self.rank = clock, rank
        self.draws = shared = Draws(random, device)
        own = Draws(self.group.own_random(random), device)
        self.backend = backend_for(self.draws.device)
        self.mean = self.group.mean(ratings.rating)
        self.spread = self.group.mean((ratings.rating.astype(np.float64) - self.mean) ** 2) ** 0.5
        users = np.flatnonzero(np.bincount(ratings.user))
        items = np.flatnonzero(data.rated(group)["items"])
        width = rank + 1 + len(clock.low)
        self.users = Side(
            users, NeighbourhoodPrior(len(users), len(items), width, shared, own, shared)
        )
        self.items = Side(
            items, NeighbourhoodPrior(len(items), len(users), width, shared, shared, own)
        )
        self.noise_precision = START_NOISE_PRECISION
        self.session_shrinkage = START_SESSION_SHRINKAGE if clock.timed else np.inf
        self.sweeps = 0
        self.observe(ratings)

    def start_at(self, user_vectors: np.ndarray, item_vectors: np.ndarray) -> None:
        """Move to a `posterior`'s vectors, by number. The random start stays on as their spread."""
        users = self.draws.tensor(user_vectors[self.users.numbers])
        items = self.draws.tensor(item_vectors[self.items.numbers])
        users[:, self.rank] -= self.mean * users.any(dim=1)
        items[:, : self.rank] *= self.spread**0.5
        users[:, : self.rank] *= self.spread**0.5
        self.users.vectors += users / (self.spread or 1)
        self.items.vectors += items / (self.spread or 1)
        for _ in range(PRIOR_CATCH_UP):  # or the tight first prior would undo the move
            self._draw_priors()

    def observe(self, ratings: Ratings) -> None:
        """Go on from the present state with other ratings of the same users and items."""
        draws = self.draws

        def on_device(rows: np.ndarray) -> Tensor:
            return torch.from_numpy(rows.astype(np.int32, copy=False)).to(draws.device)

        if self.clock.timed:
            sessions = Sessions.of(ratings, timed=True)
            session, context = sessions.of_rating, self.clock.session_context(sessions)
            self.user_of_session = on_device(self.users.rows_of(sessions.user))
        else:  # all sessions are alike, and one stays in the cache
            session, context = np.zeros(len(ratings), np.int32), np.ones((1, 1))
        user = on_device(self.users.rows_of(ratings.user))
        item, self.session = on_device(self.items.rows_of(ratings.item)), on_device(session)
        self.rating = draws.tensor((ratings.rating - self.mean) / (self.spread or 1))
        columns, n_items = (self.session, self.rating), len(self.items.numbers)
        self.users.layout = Layout.of(user, item, *columns)
        self.items.layout = Layout.of(item, user, *columns, n_items, self.group)
        self.users.row_of_rating, self.items.row_of_rating = user, item
        self.users.prior.forget_layouts()
        self.items.prior.forget_layouts()
        if self.clock.timed:
            self.by_session = Layout.of(self.session, item, *columns)
        self.context = draws.tensor(context)
        self.offset = draws.tensor(np.zeros(len(context)))
        self.average = VectorAverage(
            self.rank, self.users.layout.sizes, self.items.layout.sizes, self.group
        )
        self.shrinkages: list[float] = []
        self.n_ratings = self.group.count(len(ratings))

    def sweep(self, keep: bool) -> float:
        """Draw everything once and return the sample's training RMSE. `keep` averages it in."""
        values = len(self.rating) * self.items.vectors.shape[1]
        with torch_threads(1 + values // VALUES_PER_TORCH_THREAD):
            return self._sweep(keep)

    def _sweep(self, keep: bool) -> float:
        users, items = self.users, self.items
        relaxation = RELAXATION if self.sweeps >= PLAIN_SWEEPS else 0.0
        self.sweeps += 1
        # Averaging each side's conditional mean, not its draw, halves the sampling noise.
        first = (self._draw_vectors(users, items, relaxation), items.vectors)
        second = (users.vectors, self._draw_vectors(items, users, relaxation))
        rows = (users.row_of_rating, items.row_of_rating, self.session)
        fitted = self.backend.estimates(users.vectors, items.vectors, self.context, *rows)
        errors = self.rating - fitted
        if self.clock.timed:
            self._draw_offsets(errors, relaxation)
            errors -= self.offset.index_select(0, self.session)
        squares = errors.square()
        self._draw_noise(squares)
        self._draw_priors()
        if keep:
            self.average.add([first, second])
            self.shrinkages.append(self.session_shrinkage)
        return (self.group.total(float(squares.sum())) / self.n_ratings) ** 0.5 * self.spread

    def posterior(self) -> Posterior:
        """The average of the sweeps kept since `observe`, on the ratings' scale."""
        users, items = self.average.vectors()
        users *= self.spread
        items[:, self.rank :] *= self.spread
        users[:, self.rank] += self.mean
        return Posterior(
            self.group.sum(self.users.by_number(users, self.shape[0])),
            self.items.by_number(items, self.shape[1]),
            float(np.mean(self.shrinkages)),
            self.clock,
        )

    def _draw_vectors(self, side: Side, other: Side, relaxation: float) -> Tensor:
        """Returns the conditional means."""
        precision = self.draws.tensor(side.prior.precision)
        given = Given(
            other_vectors=other.vectors,
            other_weight=other.weight,
            weight=side.weight * self.noise_precision,
            context=self.context,
            offset=self.offset,
            prior_precision=precision,
            prior_pull=side.prior.means @ precision,
            noise=side.draws.normal(*side.vectors.shape),
        )
        mean, deviation = self.backend.conditionals(side.layout, given)
        side.vectors = overrelaxed(side.vectors, mean, deviation, relaxation)
        return mean

    def _draw_priors(self) -> None:
        users, items = self.users, self.items
        users.prior.update(users.vectors, users.layout, items.layout)
        items.prior.update(items.vectors, items.layout, users.layout)

    def _draw_offsets(self, errors: Tensor, relaxation: float) -> None:
        weight = self.items.weight.index_select(0, self.items.row_of_rating)
        evidence = self.by_session.total(weight) + self.session_shrinkage
        precision = self.noise_precision * self.users.weight[self.user_of_session]
        mean = self.by_session.total(weight * errors) / evidence
        deviation = self.users.draws.normal(len(mean)) * (evidence * precision).rsqrt()
        self.offset = overrelaxed(self.offset, mean, deviation, relaxation)
        count, squares = (
            self.group.count(len(mean)),
            self.group.total(float((precision * self.offset**2).sum())),
        )
        self.session_shrinkage = self.draws.precision(SESSION_PRIOR, count, squares)

    def _draw_noise(self, squares: Tensor) -> None:
        """g, h and α, from the errors alone: the offsets' small say in them is left out."""
        for side, other, strength in (
            (self.users, self.items, USER_NOISE_PRIOR),
            (self.items, self.users, ITEM_NOISE_PRIOR),
        ):
            totals = side.layout.total(squares * other.weight.index_select(0, other.row_of_rating))
            scaled = self.noise_precision * totals
            side.weight = side.draws.precisions(strength, side.layout.sizes, scaled)
        drawn = self.draws.precision(1.0, self.n_ratings, float(totals @ side.weight))
        self.noise_precision = min(drawn, MAX_NOISE_PRECISION)
