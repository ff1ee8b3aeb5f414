"""What a group would write with MLlib: spark-submit spark_als_job.py RATINGS.dat OUTPUT [ASK]

ASK is how many items to get per user before the seen ones go. By default it is enough for everyone.
"""

import sys

from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

TOP_N = 10

spark = SparkSession.builder.getOrCreate()
schema = "user int, item int, rating float, time long"
ratings = spark.read.csv(sys.argv[1], schema, sep="::").cache()
likes = ratings.where("rating >= 3").withColumn("rating", F.lit(1.0))
cores = spark.sparkContext.defaultParallelism
als = ALS(rank=32, maxIter=10, regParam=0.1, alpha=2.0, implicitPrefs=True, seed=0)
model = als.setNumBlocks(cores).fit(likes)

if sys.argv[3:]:
    ask = int(sys.argv[3])
else:  # any of a user's own items may come first
    ask = TOP_N + ratings.groupBy("user").count().agg(F.max("count")).first()[0]
listed = model.recommendForAllUsers(ask).select("user", F.inline("recommendations"))
unseen = listed.join(F.broadcast(ratings.select("user", "item")), ["user", "item"], "anti")
rank = F.row_number().over(Window.partitionBy("user").orderBy(F.desc("rating")))
unseen.withColumn("rank", rank).where(F.col("rank") <= TOP_N).write.parquet(sys.argv[2])
