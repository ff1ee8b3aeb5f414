"""Fit topics on a bounded sample, then count topics and terms over all text on the executors.

Between refits only new text is inferred. A user's day in one domain is known by a hash of its
content, so a late, corrected or deleted post makes that day new.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from recsys.columns import ITEM, TEXT, TIME, USER
from recsys.config.job import Config
from recsys.data.snapshot import TARGET
from recsys.memory import with_wide_offsets
from recsys.models.base import Runtime
from recsys.serving.text_model import MIN_AUTHORS, MIN_ITEM_TEXTS, TextModel, catalogue_term

MAX_SAMPLED_CHARACTERS = 2000
MIN_ITEM_USERS = 2
"""For another catalogue's items. Unlike words they are public, and never shown."""
DAILY_COUNTS = "user int, network int, day int, is_topic boolean, feature int, units bigint"
DAY = [USER, "network", "day"]
DIGESTS = "user int, network int, day int, digest decimal(38,0)"


def documents(posts: DataFrame, items: DataFrame, time_of_day: float) -> DataFrame:
    """(user, network, day, text, item) from numbered posts and items. Days begin at `time_of_day`.

    An item's text is a post in the target domain, with the item as its only author.
    """
    item_texts = items.where(F.col(TEXT).isNotNull()).select(
        F.col(ITEM).alias(USER),
        F.lit(TARGET).alias("network"),
        F.lit(0).alias("day"),
        TEXT,
        F.lit(None).cast("string").alias(ITEM),
    )
    day = F.floor(F.col(TIME) - time_of_day).cast("int").alias("day")
    return posts.select(USER, "network", day, TEXT, ITEM).unionByName(item_texts)


def fit_text_model(documents: DataFrame, config: Config, runtime: Runtime) -> TextModel:
    inputs = config.inputs
    domains = dict(enumerate(inputs.sources.values(), start=1))
    samples = [
        _sample(documents.where(F.col("network") == domain), config)
        for domain, given in {TARGET: inputs.items, **domains}.items()
        if given and given.columns.text is not None
    ]
    model = TextModel([], None)
    if samples:
        model = TextModel.fit(
            pa.concat_tables(samples, promote_options="permissive"),
            len(domains) + 1,
            config.topics,
            runtime,
        )
    catalogue_terms = [
        catalogue_term(domain, item)
        for domain, source in domains.items()
        if source.columns.text is None
        for item in _common_items(documents.where(F.col("network") == domain), config)
    ]
    return replace(model, terms=model.terms + catalogue_terms)


def daily_counts(documents: DataFrame, model: TextModel) -> DataFrame:
    """DAILY_COUNTS rows. A key repeats where a user's day spans batches; its units add up."""
    context = documents.sparkSession.sparkContext
    shared = context.broadcast(model)

    def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            domains = batch["network"].to_numpy()
            for domain in np.unique(domains):
                posts = batch.filter(pa.array(domains == domain))
                yield from _count_posts(posts, int(domain), shared.value)

    # Keeping a user's day together shrinks the output, and spreads one big file over all cores.
    spread = documents.repartition(context.defaultParallelism * 2, USER)
    return spread.sortWithinPartitions(USER, "day").mapInArrow(count, DAILY_COUNTS)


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


def without_rare_terms(model: TextModel, counts: DataFrame) -> TextModel:
    """For a kept vocabulary: users leave and posts are deleted, so a term can become private."""
    of_item = F.col("network") == TARGET
    users = counts.where("NOT is_topic").groupBy("feature", of_item.alias("of_item"))
    is_word = F.col("feature") < (len(model.topics.topic_words) if model.topics else 0)
    enough = (
        F.when(~is_word, MIN_ITEM_USERS)
        .when(F.col("of_item"), MIN_ITEM_TEXTS)
        .otherwise(MIN_AUTHORS)
    )
    common = users.agg(F.count_distinct(USER).alias("users")).where(F.col("users") >= enough)
    kept = common.select("feature").toArrow()["feature"].to_numpy()
    return model.without(np.setdiff1d(np.arange(len(model.terms)), kept).tolist())


def _count_posts(posts: pa.RecordBatch, domain: int, model: TextModel) -> Iterator[pa.RecordBatch]:
    keys = np.stack([posts[USER].to_numpy(), posts["day"].to_numpy()], axis=1)
    user_days, group = np.unique(keys, axis=0, return_inverse=True)
    adding = sparse.csr_array((np.ones(len(keys), np.int64), (group.ravel(), np.arange(len(keys)))))
    topics, terms = model.encode(domain, posts[TEXT].to_pylist(), posts[ITEM].to_pylist())
    for counts in (topics, terms):
        summed = (adding @ counts).tocoo()
        yield pa.RecordBatch.from_pydict(
            {
                USER: user_days[summed.row, 0],
                "network": np.full(summed.nnz, domain, np.int32),
                "day": user_days[summed.row, 1],
                "is_topic": np.full(summed.nnz, counts is topics),
                "feature": summed.col.astype(np.int32),
                "units": summed.data,
            }
        )


def _sample(documents: DataFrame, config: Config) -> pa.Table:
    """Chosen and ordered by a hash of the content, so the partitioning changes nothing."""
    draw = F.xxhash64(USER, "day", TEXT, F.lit(config.seed))
    with_text = documents.where(F.col(TEXT).isNotNull()).withColumn("draw", draw)
    drawn = with_text.select("draw").orderBy("draw").limit(config.topics.sample)
    last_draw = drawn.agg(F.max("draw")).collect()[0][0]
    start = F.substring(TEXT, 1, MAX_SAMPLED_CHARACTERS).alias(TEXT)
    chosen = with_text.where(F.col("draw") <= F.lit(last_draw).cast("bigint"))
    sample = chosen.select("draw", "network", F.col(USER).alias("author"), start).toArrow()
    return with_wide_offsets(sample).sort_by("draw").slice(0, config.topics.sample)


def _common_items(events: DataFrame, config: Config) -> list[str]:
    users = events.groupBy(ITEM).agg(F.count_distinct(USER).alias("users"))
    best = (
        users.where(F.col("users") >= MIN_ITEM_USERS)
        .orderBy(F.desc("users"), ITEM)
        .limit(config.topics.vocabulary)
    )
    return [row[ITEM] for row in best.collect()]
