"""Spark MLlib's implicit ALS as a baseline: what most sites run today."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Range, Start, require_positive
from recsys.models.ranking.dense import DenseRanker


@dataclass(frozen=True)
class SparkALSSettings:
    dimensions: int = 32
    regularization: float = 0.1
    alpha: float = 2.0
    iterations: int = 10

    def __post_init__(self) -> None:
        require_positive(self, "dimensions", "regularization", "alpha", "iterations")


class SparkALS(DenseRanker[SparkALSSettings]):
    settings_type = SparkALSSettings
    search_space = {
        "dimensions": (8, 16, 32, 64),
        "regularization": Range(0.003, 1.0),
        "alpha": Range(0.3, 30.0),
    }

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        spark, pairs = SparkSession.active(), data.users.matrix(data.n_items).tocoo()
        rows = pa.table({"user": pairs.row, "item": pairs.col, "rating": pairs.data})
        blocks = spark.sparkContext.defaultParallelism
        model = ALS(
            rank=self.settings.dimensions,
            regParam=self.settings.regularization,
            alpha=self.settings.alpha,
            maxIter=self.settings.iterations,
            implicitPrefs=True,
            numUserBlocks=blocks,
            numItemBlocks=blocks,
            checkpointInterval=5,  # a longer lineage overflows the stack
            seed=self.runtime.seed,
        ).fit(spark.createDataFrame(rows))
        self.user_factors = self._dense(model.userFactors, data.n_users)
        self.item_factors = self._dense(model.itemFactors, data.n_items)

    @property
    def n_items(self) -> int:
        return len(self.item_factors)

    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        return self.user_factors[users.index] @ self.item_factors.T

    def _dense(self, factors: DataFrame, size: int) -> np.ndarray:
        rows, dense = (
            factors.toArrow().to_pandas(),
            np.zeros((size, self.settings.dimensions), np.float32),
        )
        dense[rows["id"]] = np.stack(list(rows["features"]))
        return dense
