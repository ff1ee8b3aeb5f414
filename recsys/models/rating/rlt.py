"""The residual loop with Bayesian SVD++ stages and fitted stage weights."""

from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from recsys.data.neighbours import Neighbours
from recsys.data.snapshot import Ratings
from recsys.models.base import Arrays, Range, Start, renumbered, require_positive
from recsys.models.rating.base import Pairs, RatingData
from recsys.models.rating.bayes.posterior import Posterior
from recsys.models.rating.bayes.sessions import Clock, Sessions
from recsys.models.rating.item_cf import neighbour_average
from recsys.models.rating.levels import Levels
from recsys.models.rating.rows import minus, pairs_of
from recsys.models.rating.scale import ScaledRater
from recsys.models.rating.stages import held_out_ratings, require_stages, stage_weight

if TYPE_CHECKING:
    from recsys.models.rating.bayes.chain import Chain

THIRD_RANK = 6
THIRD_SWEEPS = 8
TIME_RANK = 1
TIME_SWEEPS = 12
VALIDATION_SWEEPS = 8
VALIDATION_VISITS = 4_000_000
RATINGS_TO_VALIDATE_THE_BURN_IN = 2_000_000
WARM_SPEED_UP = 3


@dataclass(frozen=True)
class RltSettings:
    rank: int = 32
    burn_in: int = 16
    sweeps: int = 100
    neighbours: int = 30
    sharpness: int = 4
    stages: int = 3
    time_effects: bool = True

    def __post_init__(self) -> None:
        require_positive(self, "rank", "burn_in", "sweeps", "neighbours", "sharpness")
        require_stages(self.stages)


class Rlt(ScaledRater[RltSettings]):
    """r̂ = SVD++ + w₂ × item CF on its residuals + w₃ × SVD++ on what is left.

    Those stages never see a time. Time effects are one more stage on the first one's residuals,
    with the weight wₜ, for a pair whose time lies between its user's first and last day.

    The burn-in runs without some held-out ratings, which then set the weights. The same chain
    goes on with all ratings, so they cost no second fit. A stage of weight 0 is not run.
    """

    settings_type = RltSettings
    search_space = {"rank": Range(8, 64), "neighbours": Range(10, 100), "sharpness": Range(1, 8)}
    trains_distributed = True

    def for_validation(self, n_ratings: int) -> Self:
        """With many ratings, a few sweeps come close to the final error."""
        sweeps = min(self.settings.sweeps, max(VALIDATION_SWEEPS, VALIDATION_VISITS // n_ratings))
        return type(self)(replace(self.settings, sweeps=sweeps, time_effects=False), self.runtime)

    def fit_validated(
        self, data: RatingData, held: np.ndarray, start: Start | None = None
    ) -> np.ndarray:
        """With many ratings, the burn-in comes as close as a fit of its own, and is validated.

        A `start` has seen the held ratings, and after a burn-in its vectors have nothing to add.
        Its time stage's weight stands, since validation is told no times.
        """
        group = self.runtime.group
        if group.count(len(held)) < RATINGS_TO_VALIDATE_THE_BURN_IN:
            return super().fit_validated(data, held, start)
        stars, self.random = self._begin_fit(data), np.random.default_rng(self.runtime.seed)
        levels = Levels.of(replace(stars, ratings=stars.ratings.where(~held)), group)
        # The chain needs a rating of every user and item. The levels answer for those without.
        needed = held & ~levels.knows(pairs_of(data.ratings))
        chain = self._burn_in(replace(stars, timed=data.timed and not start), ~held, needed)
        trial = copy(self)
        trial.levels, pairs = levels, Pairs(data.ratings.user[held], data.ratings.item[held])
        predicted = trial.predict(pairs, data.ratings.where(~held), data.neighbours)
        del trial
        if start:
            self.time_weight = _time_weight(start.arrays)
        self._fit_stages(stars, chain, warm=start is not None)
        return predicted

    def fit_stars(self, data: RatingData) -> None:
        self.random = np.random.default_rng(self.runtime.seed)
        self._fit_stages(data, self._burn_in(data, np.ones(len(data.ratings), bool)))

    def fit_stars_from(self, data: RatingData, start: Start) -> None:
        self.random = np.random.default_rng(self.runtime.seed)
        self._fit_stages(data, self._warm_up(data, start), warm=True)

    def _fit_stages(self, data: RatingData, chain: "Chain", warm: bool = False) -> None:
        sweeps = -(-self.settings.sweeps // (WARM_SPEED_UP if warm else 1))
        chain.observe(data.ratings)
        self.first = self._sample(chain, "stage 1", sweeps, skip=0)
        _set_aside(chain, data.ratings)
        if self.third_weight:
            self.third = self._fit_third(data, "stage 3")
        if self.time_weight:
            self.time = self._fit_time(data, "time stage")

    def predict_stars(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        estimates, left = self.first.explain(pairs, history)
        if self.local_weight:
            estimates += self.local_weight * self._local(pairs, left, neighbours)
        if self.third_weight:
            estimates += self.third_weight * self.third.explain(pairs, history)[0]
        if self.time_weight:
            estimates += self.time_weight * _time_effects(self.time, pairs, left)
        return estimates

    def state_dict(self) -> Arrays:
        weights = {
            "stage_weights": np.array([self.local_weight, self.third_weight]),
            "time_weight": np.array([self.time_weight]),
        }
        third = self.third.state_dict("third") if self.third_weight else {}
        time = self.time.state_dict("time") if self.time_weight else {}
        return super().state_dict() | weights | self.first.state_dict("first") | third | time

    def load_state_dict(self, arrays: Arrays) -> None:
        super().load_state_dict(arrays)
        self._restore_weights(arrays)
        self.first = Posterior.from_state_dict(arrays, "first")
        if self.third_weight:
            self.third = Posterior.from_state_dict(arrays, "third")
        if self.time_weight:
            self.time = Posterior.from_state_dict(arrays, "time")

    def _restore_weights(self, arrays: Arrays) -> None:
        self.local_weight, self.third_weight = arrays["stage_weights"].tolist()
        self.time_weight = _time_weight(arrays)

    def _burn_in(
        self, data: RatingData, known: np.ndarray, needed: np.ndarray | bool = False
    ) -> "Chain":
        """On the ratings in two masks. Some of the `known` ones are held out for the weights."""
        settings, ratings, group = self.settings, data.ratings, self.runtime.group
        held_out, random = np.zeros_like(known), group.own_random(self.random)
        held_out[known] = held_out_ratings(ratings.where(known), random, group)
        trial = replace(data, ratings=ratings.where(known & ~held_out | needed))
        chain = self._chain(trial, settings.rank)
        self.first = self._sample(chain, "burn-in", settings.burn_in, settings.burn_in // 2)
        _set_aside(chain, ratings)
        self.local_weight = self.third_weight = self.time_weight = 0.0
        if group.count(held_out.sum()):
            self._fit_weights(trial, ratings.where(held_out))
        return chain

    def _warm_up(self, data: RatingData, start: Start) -> "Chain":
        """From the earlier model's vectors. It saw most ratings, so its stage weights stand."""
        earlier = Posterior.from_state_dict(start.arrays, "first")
        self._restore_weights(start.arrays)
        chain = self._chain(data, self.settings.rank)
        width = self.settings.rank + 1  # 0.1.0 saved time slopes after the bias
        chain.start_at(
            renumbered(earlier.user_vectors[:, :width], start.users),
            renumbered(earlier.item_vectors[:, :width], start.items),
        )
        self._sample(chain, "burn-in", -(-self.settings.burn_in // WARM_SPEED_UP), skip=0)
        return chain

    def _fit_weights(self, trial: RatingData, held_out: Ratings) -> None:
        """Each stage gets the weight that best explains what the earlier ones miss."""
        pairs = pairs_of(held_out)
        estimates, left = self.first.explain(pairs, trial.ratings)
        errors = held_out.rating - estimates
        self._record_held_out(errors)
        if self.settings.stages >= 2:
            local = self._local(pairs, left, trial.neighbours)
            self.local_weight = stage_weight(local, errors, self.runtime.group)
            errors -= self.local_weight * local
            self._record_held_out(errors)
        if self.settings.stages == 3:
            self.third = self._fit_third(trial, "stage 3 trial")
            third = self.third.explain(pairs, trial.ratings)[0]
            self.third_weight = stage_weight(third, errors, self.runtime.group)
            errors -= self.third_weight * third
            self._record_held_out(errors)
        if trial.timed and self.settings.time_effects:
            self.time = self._fit_time(trial, "time stage trial")
            effects = _time_effects(self.time, pairs, left)
            self.time_weight = stage_weight(effects, errors, self.runtime.group)

    def _record_held_out(self, errors: np.ndarray) -> None:
        self.record(
            "held_out_rmse_by_stage", np.sqrt(self.runtime.group.mean(errors**2)) * self.scale.star
        )

    def _local(self, pairs: Pairs, left: Ratings, neighbours: Neighbours) -> np.ndarray:
        count, sharpness = self.settings.neighbours, self.settings.sharpness
        return neighbour_average(pairs, left, neighbours, count, sharpness)

    def _fit_third(self, data: RatingData, phase: str) -> Posterior:
        left = self.first.residuals(data.ratings)
        if self.local_weight:
            local = self._local(pairs_of(left), left, data.neighbours)
            left = minus(left, self.local_weight * local)
        chain = self._chain(replace(data, ratings=left), THIRD_RANK)
        return self._sample(chain, phase, THIRD_SWEEPS, THIRD_SWEEPS // 2)

    def _fit_time(self, data: RatingData, phase: str) -> Posterior:
        left = replace(data, ratings=self.first.residuals(data.ratings))
        chain = self._chain(left, TIME_RANK, timed=True)
        return self._sample(chain, phase, TIME_SWEEPS, TIME_SWEEPS // 2)

    def _chain(self, data: RatingData, rank: int, timed: bool = False) -> "Chain":
        # Imported here so that a process that only predicts never loads torch.
        from recsys.models.rating.bayes.chain import Chain

        clock = Clock.of(data.ratings, self.runtime.group) if timed else Clock.untimed()
        # With draws of its own, the time stage leaves the others exactly as they are without it.
        random = np.random.default_rng([self.runtime.seed, 1]) if timed else self.random
        return Chain(data, clock, rank, random, self.runtime.device, self.runtime.group)

    def _sample(self, chain: "Chain", phase: str, sweeps: int, skip: int) -> Posterior:
        curve = f"{phase}_train_rmse".replace(" ", "_").replace("-", "_")
        for sweep in range(sweeps):
            self.record(curve, chain.sweep(keep=sweep >= skip) * self.scale.star)
            self.runtime.progress(f"Rating {phase}", sweep + 1, sweeps)
        return chain.posterior()


def _time_weight(arrays: Arrays) -> float:
    """A rater that 0.1.0 saved has no time stage: its time effects are in the first."""
    return float(arrays.get("time_weight", [0])[0])


def _set_aside(chain: "Chain", ratings: Ratings) -> None:
    """Keep its state, but free what it holds per rating for the chains of the later stages."""
    chain.observe(ratings.where(np.arange(0)))


def _time_effects(stage: Posterior, pairs: Pairs, left: Ratings) -> np.ndarray:
    """0 without a time, and outside the user's own days, where they would be extrapolated."""
    if pairs.time is None:
        return np.zeros(len(pairs.user))
    within = Sessions.of(left, timed=True).spans(pairs.user, pairs.time)
    return np.where(within, stage.explain(pairs, left)[0], 0)
