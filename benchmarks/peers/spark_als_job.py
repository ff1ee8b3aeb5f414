"""What a group would write with MLlib:

    spark-submit spark_als_job.py RATINGS.dat OUTPUT [ASK [GROWTH]]

ASK is how many items to get per user before the seen ones go. By default it is enough for everyone.
With GROWTH, those whose list is short ask again for that many times as many, until it is full.
"""

import sys

from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

TOP_N = 10

spark = SparkSession.builder.getOrCreate()
schema = "user int, item int, rating float, time long"
ratings = spark.read.csv(sys.argv[1], schema, sep="::").cache()
likes = ratings.where("rating >= 3").withColumn("rating", F.lit(1.0))
cores = spark.sparkContext.defaultParallelism
als = ALS(rank=32, maxIter=10, regParam=0.1, alpha=2.0, implicitPrefs=True, seed=0)
model = als.setNumBlocks(cores).fit(likes)


def enough() -> int:
    """Any of a user's own items may come first."""
    return TOP_N + ratings.groupBy("user").count().agg(F.max("count")).first()[0]


def best_unseen(recommended: DataFrame, seen: DataFrame) -> DataFrame:
    listed = recommended.select("user", F.inline("recommendations"))
    unseen = listed.join(F.broadcast(seen.select("user", "item")), ["user", "item"], "anti")
    rank = F.row_number().over(Window.partitionBy("user").orderBy(F.desc("rating")))
    return unseen.withColumn("rank", rank).where(F.col("rank") <= TOP_N)


ask = int(sys.argv[3]) if sys.argv[3:] else enough()
lists = best_unseen(model.recommendForAllUsers(ask), ratings)
if sys.argv[4:]:
    waiting, most = model.userFactors.select(F.col("id").alias("user")), enough()
    while ask < most:
        lists = lists.localCheckpoint()
        full = lists.where(F.col("rank") == TOP_N).select("user")
        waiting = waiting.join(F.broadcast(full), "user", "anti").localCheckpoint()
        if waiting.isEmpty():
            break
        ask, short = min(ask * int(sys.argv[4]), most), F.broadcast(waiting)
        more = model.recommendForUserSubset(short, ask)
        lists = lists.join(short, "user", "anti").unionByName(
            best_unseen(more, ratings.join(short, "user", "semi"))
        )
lists.write.parquet(sys.argv[2])
