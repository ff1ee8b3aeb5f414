"""The Jaccard stage against columnSimilarities and a self-join, in one Spark session on ML-1M.

Each goes from numbered pairs in Parquet to every item's best neighbours in Parquet.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.mllib.common import callMLlibFunc
from pyspark.mllib.linalg import Vectors
from pyspark.mllib.linalg.distributed import RowMatrix
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from raters import read_ratings
from watching import watching

from recsys.data.neighbours import Cut
from recsys.etl.neighbourhoods import top_neighbours
from recsys.spark import start_spark

KEEP = 1000


def best_of(shared: DataFrame, pairs: DataFrame) -> DataFrame:
    """From (item, neighbour, shared) with item < neighbour."""
    sizes = pairs.groupBy("item").count()
    both = shared.unionByName(shared.toDF("neighbour", "item", "shared"))
    sized = both.join(F.broadcast(sizes.toDF("item", "own")), "item").join(
        F.broadcast(sizes.toDF("neighbour", "other")), "neighbour"
    )
    jaccard = F.expr("float(shared / (own + other - shared))")
    place = F.row_number().over(Window.partitionBy("item").orderBy(jaccard.desc(), "neighbour"))
    return sized.withColumns({"similarity": jaccard, "place": place}).where(F.col("place") <= KEEP)


def self_join(pairs: DataFrame, shape: tuple[int, int], scratch: Path) -> DataFrame:
    together = pairs.join(pairs.toDF("user", "neighbour"), "user").where("item < neighbour")
    return best_of(together.groupBy("item", "neighbour").agg(F.count("*").alias("shared")), pairs)


def column_similarities(pairs: DataFrame, shape: tuple[int, int], scratch: Path) -> DataFrame:
    """Exact cosines, from which the counts of shared users follow. They stay in the JVM."""
    spark = pairs.sparkSession
    histories = pairs.groupBy("user").agg(F.sort_array(F.collect_list("item")).alias("items"))
    vectors = histories.repartition(spark.sparkContext.defaultParallelism).rdd.map(
        lambda row: Vectors.sparse(shape[1], row["items"], [1.0] * len(row["items"]))
    )
    matrix = RowMatrix(vectors, *shape).columnSimilarities()
    cosines = callMLlibFunc("getMatrixEntries", matrix._java_matrix_wrapper._java_model)
    sizes = pairs.groupBy("item").count()
    sized = cosines.join(F.broadcast(sizes.toDF("i", "own")), "i").join(
        F.broadcast(sizes.toDF("j", "other")), "j"
    )
    shared = sized.selectExpr(
        "i AS item", "j AS neighbour", "round(value * sqrt(own * other)) AS shared"
    )
    return best_of(shared, pairs)


def crossloop(pairs: DataFrame, shape: tuple[int, int], scratch: Path) -> DataFrame:
    return top_neighbours(pairs, shape, [Cut(KEEP)], scratch / "scratch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds ml-1m/")
    ratings = pd.DataFrame(read_ratings(parser.parse_args().folder / "ml-1m" / "ratings.dat"))
    shape, found = (ratings["user"].nunique(), ratings["item"].nunique()), []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        spark = start_spark(scratch / "spark.log")
        ratings[["user", "item"]].to_parquet(scratch / "pairs")
        pairs = spark.read.parquet(f"{scratch}/pairs")
        for method in (crossloop, column_similarities, self_join):
            for rows in (pairs.where("user < 20"), pairs):  # the first warms up
                with watching() as usage:
                    best = method(rows, shape, scratch).select("item", "neighbour", "similarity")
                    best.write.mode("overwrite").parquet(f"{scratch}/best")
            found.append(
                (
                    usage,
                    pd.read_parquet(scratch / "best").sort_values(["item", "neighbour"]).to_numpy(),
                )
            )
            ratio, same = (
                usage.seconds / found[0][0].seconds,
                np.array_equal(found[-1][1], found[0][1]),
            )
            print(f"{method.__name__}: {usage}; time × {ratio:.1f}; same rows: {same}", flush=True)


if __name__ == "__main__":
    main()
