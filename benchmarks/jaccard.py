"""The Jaccard stage against columnSimilarities and a self-join, in one Spark session on ML-1M.

Each goes from numbered pairs in Parquet to every item's best neighbours in Parquet.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.mllib.common import callMLlibFunc
from pyspark.mllib.linalg import Vectors
from pyspark.mllib.linalg.distributed import RowMatrix
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F
from raters import read_ratings
from watching import watching

from recsys.data.index import MIN_BUCKETS
from recsys.data.neighbours import Cut, Rows
from recsys.etl.neighbourhoods import top_neighbours
from recsys.spark import start_spark
from recsys.spark.tasks import Tables, columns_of
from recsys.storage import remove_tree, write_from_task

KEEP = 1000
COLUMNS = ["item", "neighbour", "similarity"]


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


def self_join(pairs: DataFrame, shape: tuple[int, int]) -> DataFrame:
    together = pairs.join(pairs.toDF("user", "neighbour"), "user").where("item < neighbour")
    return best_of(together.groupBy("item", "neighbour").agg(F.count("*").alias("shared")), pairs)


def column_similarities(pairs: DataFrame, shape: tuple[int, int]) -> DataFrame:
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


def crossloop(spark: SparkSession, pairs: Path, shape: tuple[int, int], best: Path) -> None:
    def save(block: int, rows: Rows) -> None:
        write_from_task(pa.table(list(rows[:3]), COLUMNS), best / f"{block}.parquet")

    rows = Tables.of_files(spark, pairs, pa.schema({"user": pa.int32(), "item": pa.int32()}))
    by_user = rows.shuffle(lambda own: own["user"].to_numpy(), MIN_BUCKETS)
    top_neighbours(by_user, columns_of, shape, [Cut(KEEP)], best.with_name("scratch"), save)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds ml-1m/")
    ratings = pd.DataFrame(read_ratings(parser.parse_args().folder / "ml-1m" / "ratings.dat"))
    shape, found = (int(ratings["user"].max()) + 1, int(ratings["item"].max()) + 1), []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        spark = start_spark(scratch / "spark.log")
        for name, rows in {"few": ratings[ratings["user"] < 20], "all": ratings}.items():
            write_from_task(
                pa.table({key: rows[key].to_numpy() for key in ("user", "item")}),
                scratch / name / "pairs.parquet",
            )
        for method in (crossloop, column_similarities, self_join):
            for pairs in (scratch / "few", scratch / "all"):  # the first warms up
                remove_tree(scratch / "best")
                with watching() as usage:
                    if method is crossloop:
                        crossloop(spark, pairs, shape, scratch / "best")
                    else:
                        best = method(spark.read.parquet(str(pairs)), shape)
                        best.select(COLUMNS).write.parquet(f"{scratch}/best")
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
