"""The rules that depend on the item alone: allow and deny lists, and idleness."""

from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys.columns import ITEM
from recsys.config.inputs import Items
from recsys.config.period import day_number
from recsys.config.rules import Rules
from recsys.inputs.ids import read_ids
from recsys.recommender.index import LISTABLE


def with_listable(items: DataFrame, rules: Rules, as_of: date) -> DataFrame:
    """`items` has `last_active`: its newest event or its launch, or null if it has neither."""
    listable = F.lit(True)
    if rules.idle:
        is_recent = F.col("last_active") >= day_number(rules.idle.before(as_of))
        listable = F.coalesce(is_recent, F.lit(True))
    for name, ids in [("allow", rules.allow), ("deny", rules.deny)]:
        if ids is not None:
            named = _ids(items.sparkSession, ids).distinct().withColumn(name, F.lit(True))
            items = items.join(named, ITEM, "left")
            listable &= F.col(name).isNotNull() == (name == "allow")
    return items.withColumn(LISTABLE, listable)


def _ids(spark: SparkSession, ids: list[str] | Items) -> DataFrame:
    if isinstance(ids, Items):
        return read_ids(spark, ids, ITEM)
    return spark.range(1).select(F.explode(F.lit(ids).cast("array<string>")).alias(ITEM))
