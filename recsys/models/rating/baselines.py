"""The five raters that the paper compares residual-loop training with."""

from dataclasses import dataclass

import numpy as np

from recsys.data.neighbours import Neighbours
from recsys.data.snapshot import Ratings
from recsys.models.base import require_positive
from recsys.models.rating.base import Pairs, RatingData
from recsys.models.rating.item_cf import neighbour_average
from recsys.models.rating.rlt_paper import (
    NEIGHBOUR_SPACE,
    SGD_SPACE,
    NeighbourSgdSettings,
    SgdRater,
)
from recsys.models.rating.rows import group_means
from recsys.models.rating.scale import ScaledRater
from recsys.models.rating.sgd import SgdSettings


@dataclass(frozen=True)
class ItemCFSettings:
    neighbours: int = 20

    def __post_init__(self) -> None:
        require_positive(self, "neighbours")


class ItemCF(ScaledRater[ItemCFSettings]):
    """Without a rated neighbour, the user's mean."""

    settings_type = ItemCFSettings
    search_space = NEIGHBOUR_SPACE

    def fit_stars(self, data: RatingData) -> None:
        self.user_means = group_means(data.ratings.user, data.ratings.rating, data.n_users)

    def predict_stars(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        count, fallback = self.settings.neighbours, self.user_means[pairs.user]
        return neighbour_average(pairs, history, neighbours, count, fallback=fallback)


class SvdPlusPlus(SgdRater[SgdSettings]):
    settings_type = SgdSettings
    search_space = SGD_SPACE


class PMF(SvdPlusPlus):
    implicit = False


class HybridCF(SgdRater[NeighbourSgdSettings]):
    """The mean of PMF and item CF."""

    settings_type = NeighbourSgdSettings
    search_space = SGD_SPACE | NEIGHBOUR_SPACE
    implicit = False

    def fit_stars(self, data: RatingData) -> None:
        super().fit_stars(data)
        self.item_cf = ItemCF(ItemCFSettings(self.settings.neighbours))
        self.item_cf.fit_stars(data)

    def predict_stars(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        local = self.item_cf.predict_stars(pairs, history, neighbours)
        return (self.first.predict(pairs, history) + local) / 2


class ResidualTraining(SgdRater[NeighbourSgdSettings]):
    """PMF, plus item CF on its residuals."""

    settings_type = NeighbourSgdSettings
    search_space = SGD_SPACE | NEIGHBOUR_SPACE
    implicit = False

    def predict_stars(self, pairs: Pairs, history: Ratings, neighbours: Neighbours) -> np.ndarray:
        left = self.residuals(history)
        local = neighbour_average(pairs, left, neighbours, self.settings.neighbours)
        return self.first.predict(pairs, history) + local
