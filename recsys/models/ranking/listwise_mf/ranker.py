"""Matrix factorisation under the listwise loss, by alternating least squares."""

from collections.abc import Iterator
from dataclasses import astuple
from itertools import islice
from typing import TYPE_CHECKING

import numba
import numpy as np

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Arrays, Start, renumbered
from recsys.models.ranking.base import (
    NEAR_ITEMS,
    NEAR_SHARE,
    Basis,
    NearItems,
    Popular,
    Reason,
    Repeat,
)
from recsys.models.ranking.dense import FactorRanker
from recsys.models.ranking.listwise_mf.least_squares import CompiledSolver, Side, eigenbasis
from recsys.models.ranking.listwise_mf.weights import SEARCH_SPACE, ListwiseSettings, Weighting

if TYPE_CHECKING:
    from recsys.models.ranking.listwise_mf.least_squares_torch import TorchSolver

STEPS_PER_SWEEP = 2
WARM_STEPS = 6
WARM_SPEED_UP = 3
MAX_FOLD_IN_STEPS = 50


class ListwiseMF(FactorRanker[ListwiseSettings]):
    """Only item factors are kept, in their eigenbasis.

    A user's factors are solved from their events when they are scored, so a stranger, or a user
    with events newer than the fit, needs no other path.
    """

    settings_type = ListwiseSettings
    search_space = SEARCH_SPACE

    weighting: Weighting
    spectrum: np.ndarray

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        start = None if holdout else start  # it has seen the holdout
        count = -(-self.settings.sweeps // WARM_SPEED_UP) if start else self.settings.sweeps
        for sweep in islice(self.sweeps(data, start), count):
            self.runtime.progress("listwise-mf", sweep, count)

    def sweeps(self, data: Snapshot, start: Start | None = None) -> Iterator[int]:
        """Fit, pausing after each sweep with a model that can score."""
        interest = data.users.matrix(data.n_items)
        self.weighting = Weighting.of(interest, self.settings)
        side = self.weighting.side(interest, self.settings)
        of_users, of_items = self._solver(side), self._solver(side.transposed())

        dimensions = self.settings.dimensions
        random = np.random.default_rng(self.runtime.seed)
        users = random.standard_normal((data.n_users, dimensions), np.float32)
        users *= (np.diff(interest.indptr) > 0)[:, None] / np.sqrt(dimensions)
        items = np.zeros((data.n_items, dimensions), np.float32)
        if start:
            items = renumbered(start.arrays["item_factors"], start.items)
            spectrum, rotation = eigenbasis(items, side.column_weight)
            users, items = np.zeros_like(users), items @ rotation
            of_users.improve(users, items, spectrum, WARM_STEPS)
        for sweep in range(self.settings.sweeps):
            spectrum, rotation = eigenbasis(users, side.row_weight)
            users, items = users @ rotation, items @ rotation
            of_items.improve(items, users, spectrum, STEPS_PER_SWEEP)
            spectrum, rotation = eigenbasis(items, side.column_weight)
            users, items = users @ rotation, items @ rotation
            of_users.improve(users, items, spectrum, STEPS_PER_SWEEP)
            self.item_factors, self.spectrum = items, spectrum
            if interest.nnz:
                for curve, value in self.weighting.measure(side, users, items).items():
                    self.record(curve, value)
            yield sweep + 1

    def _solver(self, side: Side) -> "CompiledSolver | TorchSolver":
        if self.runtime.device == "cpu":
            return CompiledSolver(side, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        # Imported here so that a CPU run does not pay for loading torch.
        from recsys.models.ranking.listwise_mf.least_squares_torch import TorchSolver

        return TorchSolver(side, self.runtime.device)

    def side_of(self, users: Users) -> Side:
        return self.weighting.side(users.matrix(len(self.item_factors)), self.settings)

    def user_factors(self, users: Users) -> np.ndarray:
        """(users, d): for each, the minimum of the loss with the item factors held."""
        factors = np.zeros((len(users), len(self.spectrum)), np.float32)
        solver = CompiledSolver(self.side_of(users))
        solver.improve(factors, self.item_factors, self.spectrum, MAX_FOLD_IN_STEPS)
        return factors

    def embed_users(self, users: Users) -> np.ndarray:
        return self.user_factors(users)

    def basis(self, users: Users) -> np.ndarray:
        events = users.events
        items, places = np.unique(events.item, return_inverse=True)
        learned = self.item_factors[items].any(axis=1)[places] & (events.weight > 0)
        known = np.bincount(events.user[learned], minlength=len(users)) > 0
        return np.where(known, Basis.HISTORY, Basis.POPULAR)

    def contributions(self, side: Side, user: int, items: np.ndarray) -> np.ndarray:
        """(items, own items): the part of each score that each of the user's own items gives.

        The user's factors are A⁻¹ Σ_j weight_j y_j, so j gives item i weight_j y_iᵀ A⁻¹ y_j.
        """
        matrix, terms = side.equations(user, self.item_factors, self.spectrum)
        return np.linalg.solve(matrix, self.item_factors[items].T).T @ terms

    def explain(self, users: Users, items: np.ndarray) -> list[list[Reason]]:
        side, reasons = self.side_of(users), []
        for user, listed in enumerate(items):
            own = side.positive.indices[side.pairs_of(user)]
            row: list[Reason] = []
            for item, parts in zip(listed, self.contributions(side, user, listed), strict=True):
                best = np.argsort(-parts, kind="stable")[:NEAR_ITEMS]
                near = tuple(own[best[parts[best] > NEAR_SHARE * parts.max(initial=0)]].tolist())
                if item in own:
                    row.append(Repeat())
                else:
                    row.append(NearItems(int(item), near) if near and item >= 0 else Popular())
            reasons.append(row)
        return reasons

    def state_dict(self) -> Arrays:
        return {
            "item_factors": self.item_factors,
            "spectrum": self.spectrum,
            "weighting": np.array(astuple(self.weighting), np.float64),
        }

    def load_state_dict(self, arrays: Arrays) -> None:
        self.item_factors, self.spectrum = arrays["item_factors"], arrays["spectrum"]
        self.weighting = Weighting(*arrays["weighting"].tolist())
