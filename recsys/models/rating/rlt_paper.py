"""Residual-loop training as published (Li, Pan, Chen and Ming 2018)."""

from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import numpy as np

from recsys.data.neighbours import Neighbours
from recsys.data.snapshot import Ratings
from recsys.models.base import Arrays, Range, require_positive
from recsys.models.rating.base import Pairs, RatingData
from recsys.models.rating.item_cf import neighbour_average
from recsys.models.rating.rows import minus, pairs_of
from recsys.models.rating.scale import ScaledRater, from_named_arrays, named_arrays
from recsys.models.rating.sgd import SgdFactors, SgdSettings, descend, starting_factors
from recsys.models.rating.stages import require_stages

SgdSettingsT = TypeVar("SgdSettingsT", bound=SgdSettings)

SGD_SPACE = {"rank": Range(8, 128), "regularization": Range(0.001, 0.1)}
NEIGHBOUR_SPACE = {"neighbours": Range(5, 100)}


@dataclass(frozen=True)
class NeighbourSgdSettings(SgdSettings):
    neighbours: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "neighbours")


@dataclass(frozen=True)
class RltPaperSettings(NeighbourSgdSettings):
    stages: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_stages(self.stages)


class SgdRater(ScaledRater[SgdSettingsT]):
    """One factorisation of the ratings: SVD++ if `implicit`, else PMF."""

    implicit: ClassVar[bool] = True

    def fit_stars(self, data: RatingData) -> None:
        self.first = self.factorise(data, stage=1)

    def predict_stars(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        return self.first.predict(pairs, history)

    def factorise(self, data: RatingData, stage: int) -> SgdFactors:
        settings, random = self.settings, np.random.default_rng([self.runtime.seed, stage])
        factors = starting_factors(data, settings.rank, self.implicit, random)
        errors = descend(factors, data.ratings, settings, self.implicit, random)
        for epoch, error in enumerate(errors, start=1):
            self.record(f"stage_{stage}_train_rmse", error * self.scale.star)
            self.runtime.progress(f"Rating stage {stage}", epoch, settings.epochs)
        return factors

    def residuals(self, ratings: Ratings) -> Ratings:
        return minus(ratings, self.first.predict(pairs_of(ratings), ratings))


class RltPaper(SgdRater[RltPaperSettings]):
    """SVD++, plus item CF on its residuals, plus SVD++ on what both leave."""

    settings_type = RltPaperSettings
    search_space = SGD_SPACE | NEIGHBOUR_SPACE

    def fit_stars(self, data: RatingData) -> None:
        super().fit_stars(data)
        if self.settings.stages == 3:
            left = self.residuals(data.ratings)
            local = neighbour_average(
                pairs_of(left), left, data.neighbours, self.settings.neighbours
            )
            self.third = self.factorise(replace(data, ratings=minus(left, local)), stage=3)

    def predict_stars(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        estimates = self.first.predict(pairs, history)
        if self.settings.stages >= 2:
            left = self.residuals(history)
            estimates += neighbour_average(pairs, left, neighbours, self.settings.neighbours)
        if self.settings.stages == 3:
            estimates += self.third.predict(pairs, history)
        return estimates

    def state_dict(self) -> Arrays:
        third = named_arrays("third", self.third) if self.settings.stages == 3 else {}
        return super().state_dict() | named_arrays("first", self.first) | third

    def load_state_dict(self, arrays: Arrays) -> None:
        super().load_state_dict(arrays)
        self.first = from_named_arrays("first", SgdFactors, arrays)
        if self.settings.stages == 3:
            self.third = from_named_arrays("third", SgdFactors, arrays)
