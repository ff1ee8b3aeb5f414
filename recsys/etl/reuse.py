"""Infer only the text that is new. Everything else keeps the counts that an earlier run found.

A user's day on one network is known by a hash of its content, so a late, corrected or deleted
post makes that day new.
"""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys.columns import ITEM, TEXT, USER

DAY = [USER, "network", "day"]
DIGESTS = "user int, network int, day int, digest decimal(38,0)"


def day_digests(documents: DataFrame) -> DataFrame:
    content = F.xxhash64(TEXT, ITEM).cast("decimal(38,0)")
    return documents.groupBy(DAY).agg(F.sum(content).alias("digest"))


def split_by_novelty(
    documents: DataFrame, digests: DataFrame, earlier_digests: DataFrame, earlier_counts: DataFrame
) -> tuple[DataFrame, DataFrame]:
    """The documents of new days, and the daily counts of all others under today's numbers."""
    content = ["network", "day", "digest"]
    # Equal content has equal counts, so it does not matter whose they were.
    known = earlier_digests.groupBy(content).agg(F.min(USER).alias("earlier"))
    new_days = digests.join(known, content, "anti")
    same_days = digests.join(known, content, "inner").drop("digest")
    counts = earlier_counts.withColumnRenamed(USER, "earlier")
    kept = counts.join(same_days, ["earlier", "network", "day"], "inner")
    return documents.join(new_days, DAY, "semi"), kept.select(earlier_counts.columns)
