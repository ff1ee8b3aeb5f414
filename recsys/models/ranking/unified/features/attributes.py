"""How the item's category, brand, price and so on suit the user, and how items like it sell."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recsys.data.process_group import totals_by
from recsys.models.ranking.base import Reason
from recsys.models.ranking.unified.components import FeatureGroup
from recsys.models.ranking.unified.sparse_rows import products
from recsys.models.ranking.unified.tables.attributes import ItemProperties
from recsys.models.ranking.unified.tables.trends import ItemTrends
from recsys.models.ranking.unified.users import UserFeatures

OF_LABELS = ("share", "share_lately", "lift", "demand", "part")
OF_NUMBERS = ("rank", "is_known", "above", "distance")
PRIOR_INTEREST, PRIOR_SPREAD = 0.5, 0.25
LIFT_WEIGHT, DISTANCE_WEIGHT = 0.5, -0.2


@dataclass(frozen=True)
class AttributeMatch(FeatureGroup):
    """Each attribute has columns of its own. With several values, an item takes their mean.

    share      of the user's interest that went to the item's value; lift compares it with others'
    demand     for the usual item of that value; part is the item's share of the value's demand
    above      the item's rank less the mean of the user's; distance is by the user's own spread
    """

    properties: ItemProperties
    trends: ItemTrends
    needs = frozenset({"attributes"})

    @property
    def columns(self) -> tuple[str, ...]:
        counts = {
            OF_LABELS: len(self.properties.labels),
            OF_NUMBERS: self.properties.ranks.shape[1],
        }
        return tuple(f"{n}_{at}" for names in counts for at in range(counts[names]) for n in names)

    @property
    def prior(self) -> dict[str, float]:
        """Attributes tend to say the same thing, so they share the weight."""
        prior: dict[str, float] = {}
        for kind, weight in (("lift_", LIFT_WEIGHT), ("distance_", DISTANCE_WEIGHT)):
            names = [name for name in self.columns if name.startswith(kind)]
            prior |= dict.fromkeys(names, weight / max(len(names), 1))
        return prior

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        own, found = self.properties.own_items(users), []
        total, lately = (
            totals_by(own.rows, each, len(users)).astype(np.float32)[:, None]
            for each in own.values.T
        )
        parts = (self.properties.labels, self.properties.own_labels(users), self._of_items)
        for labels, by_value, of_items in zip(*parts, strict=True):
            long_run, of_late = (
                products(by_value.matrix(each.copy(), labels.shape[1]), labels, items)
                for each in by_value.values.T
            )
            usual, demand, part = np.moveaxis(of_items.take(items, axis=0), 2, 0)
            found += [
                np.sqrt(long_run / (total + 1)),
                np.sqrt(of_late / (lately + PRIOR_INTEREST)),
                np.log((long_run + PRIOR_INTEREST) / (total * usual + PRIOR_INTEREST)),
                demand,
                part,
            ]
        for ranks in self.properties.ranks.T:
            found += _against_the_users(ranks[items], ranks[own.items], users, own.values[:, 0])
        return np.stack(found, axis=2)

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        def shared(listed: np.ndarray, own: np.ndarray) -> np.ndarray:
            """Sharing a value that nearly all items have is no reason."""
            found = np.zeros(own.shape, np.float32)
            for labels, of_items in zip(self.properties.labels, self._of_items, strict=True):
                rarity = -np.log(2 * of_items[listed, :1] + 1e-6)
                found += products(labels[listed], labels, own) * np.maximum(rarity, 0)
            return found

        return users.near_items(rows, items, shared)

    @cached_property
    def _of_items(self) -> list[np.ndarray]:
        """Per attribute, (items, 3): the value's share of all demand, and `demand` and `part`."""
        sold, found = self.trends.counts("count_recent") + np.float32(0.01), []
        for labels in self.properties.labels:
            by_value = labels.T @ sold
            of_value, mean = labels @ by_value, labels @ (by_value / (labels.sum(axis=0) + 1))
            columns = [of_value / sold.sum(), np.log1p(20 * mean), np.log(sold / (of_value + 1))]
            found.append(np.column_stack(columns).astype(np.float32) * (of_value > 0)[:, None])
        return found


def _against_the_users(
    ranks: np.ndarray, own_ranks: np.ndarray, users: UserFeatures, weights: np.ndarray
) -> list[np.ndarray]:
    """OF_NUMBERS for `ranks` (users, n). The rest is per pair of `users.history`."""
    rows, weights = users.history.rows, weights * np.isfinite(own_ranks)
    mass, first, second = (
        totals_by(rows, weights * np.nan_to_num(own_ranks - 0.5) ** power, len(users))[:, None]
        for power in range(3)
    )
    mean = first / np.maximum(mass, 1e-6)
    spread = np.sqrt((np.maximum(second - first * mean, 0) + PRIOR_SPREAD**2) / (mass + 1))
    is_known, centred = np.isfinite(ranks), np.nan_to_num(ranks - 0.5)
    above = (centred - mean) * is_known * (mass > 0)
    # An item without a number is as far off as the usual one.
    distance = np.where(is_known, np.log1p(np.abs(above) / spread), np.log(2)) * (mass > 0)
    return [centred, is_known, above, distance]
