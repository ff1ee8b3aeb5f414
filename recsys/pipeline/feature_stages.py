"""The Spark stages between clean inputs and training. Nightly runs and backtests share them."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys.columns import ITEM, USER
from recsys.config.job import Config
from recsys.config.period import Period
from recsys.data.neighbours import RANKING_CUT, Cut, Neighbours, first_on_each_side
from recsys.data.snapshot import TARGET
from recsys.data.state import EVENTS, RATINGS, TERM_COUNTS, TOPIC_COUNTS
from recsys.etl import baskets, feedback, ids, returns, topics
from recsys.etl.activity import Activity, activity_of, with_domain_numbers
from recsys.etl.cutoff import IN_HISTORY, Visible, visible_at
from recsys.etl.intervals import interval_counts
from recsys.etl.neighbourhoods import rating_cut, stored_cuts, top_neighbours
from recsys.etl.rating_scale import RatingScale, rating_scale
from recsys.etl.store import DAILY_COUNTS, DAY_DIGESTS, ITEM_TEXT, REVISIONS, FeatureStore
from recsys.ingest import Inputs
from recsys.models.base import Runtime
from recsys.scoring import product_pages
from recsys.serving.text_model import COUNT_UNIT, TextModel
from recsys.storage import remove_tree


@dataclass(frozen=True)
class FeatureStages:
    config: Config
    inputs: Inputs
    as_of: date
    store: FeatureStore
    runtime: Runtime
    for_ratings: bool
    hides_users: bool = False

    @cached_property
    def visible(self) -> Visible:
        return visible_at(self.inputs, self.config, self.as_of)

    @property
    def documents(self) -> DataFrame:
        posts = self._numbered(self.visible.posts.where(IN_HISTORY), USER)
        return topics.documents(
            with_domain_numbers(posts, self.store.index.sources),
            self._numbered(self.visible.items, ITEM),
            self.visible.time_of_day,
        )

    @cached_property
    def scale(self) -> RatingScale | None:
        return rating_scale(self.inputs, self.config, self.as_of)

    @property
    def lowest_like(self) -> float | None:
        return self.scale.lowest_like if self.scale else None

    def index(self, interval: Period | None = None) -> Activity:
        """`interval` stands in for one that the config does not state. Else it is derived."""
        config = self.config.with_interval(interval)
        _ = self.scale  # a stray rating stops the run here, before anything is fitted
        activity = activity_of(self.visible, list(config.inputs.sources))
        built = ids.build_index(self.visible, activity, config, self.as_of, self.hides_users)
        self.store.write_index(*built)
        return activity

    def topics(self, earlier: FeatureStore | None = None) -> None:
        """Fit the vocabulary and topics, or keep an `earlier` run's; count per user and day."""
        spark, store = self.inputs.interactions.sparkSession, self.store
        earlier = earlier if earlier and earlier.text_model.terms else None
        model = (
            earlier.text_model
            if earlier
            else topics.fit_text_model(self.documents, self.config, self.runtime)
        )
        if model.terms:
            self._count_text(model, earlier)
        if earlier:
            model = topics.without_rare_terms(model, store.daily(spark, DAILY_COUNTS))
        model.save(store.folder)

    def ratings(self) -> None:
        ratings = feedback.latest_ratings(self._interactions, self.store.bucket)
        self.store.write(RATINGS, ratings, in_buckets=True)

    def intervals(self) -> None:
        """Write the events per day, and the counts per interval."""
        rules, bucket = self.config.feedback, self.store.bucket
        events = feedback.daily_events(
            self._interactions, rules, self.lowest_like, bucket, self.visible.time_of_day
        )
        self.store.write(EVENTS, events, in_buckets=True)
        if returns.VOID in events.columns:
            self.store.write(REVISIONS, feedback.revisions(self._interactions, rules))
        if not self.store.text_model.terms:
            return
        spark, timeline = self.inputs.interactions.sparkSession, self.store.index.timeline
        daily = self.store.daily(spark, DAILY_COUNTS)
        of_items, count = F.col("network") == TARGET, F.col("units") * COUNT_UNIT
        item_text = daily.where(of_items).withColumns({ITEM: F.col(USER), "count": count})
        self.store.write(ITEM_TEXT, item_text)
        if self.store.index.sources:
            for name, is_topic in [(TOPIC_COUNTS, True), (TERM_COUNTS, False)]:
                of_sources = daily.where(~of_items & (F.col("is_topic") == is_topic))
                self.store.write(name, interval_counts(of_sources, timeline))

    def neighbourhoods(self, listable_share: float = 1) -> None:
        """One table, of which the ranker, the rater and the similar items each read part.

        `listable_share` is of the items. Only the similar items need it.
        """
        index, scratch = self.store.index, self.store.folder / "pairs"
        n_users, n_items = len(index.users), len(index.items)
        cuts = stored_cuts(self.config, n_items, self.for_ratings, listable_share)
        pairs = self._interactions.where(F.col(IN_HISTORY) & returns.stands(self._interactions))
        rows = top_neighbours(pairs, (n_users, n_items), cuts, scratch)
        self.store.write_neighbours(rows, rating_cut(self.config, n_items))
        remove_tree(scratch)

    def product_pages(self) -> None:
        """Count the baskets, and store all that product pages are picked from. Backtests do not."""
        store, index, settings = self.store, self.store.index, self.config.neighbourhoods
        keep = max(RANKING_CUT.keep, self.config.top_n, settings.keep or 0)
        scratch, as_of = store.folder / "baskets", index.timeline.as_of
        lines = baskets.basket_lines(self._interactions, self.config, self.lowest_like, as_of)
        partners, demand = baskets.best_partners(lines, index, keep, scratch)
        remove_tree(scratch)
        cut = Cut(keep, settings.min_shared_users)
        rows = first_on_each_side(store.neighbour_rows(), index.listable, cut)
        jaccard = Neighbours.from_batches(len(index.items), rows, Cut(2 * keep))
        product_pages.save(store.product_pages, jaccard, partners, store.catalogue(), demand)

    def _count_text(self, model: TextModel, earlier: FeatureStore | None) -> None:
        spark, store, documents = self.inputs.interactions.sparkSession, self.store, self.documents
        store.write_daily(DAY_DIGESTS, topics.day_digests(documents))
        if earlier:
            documents, kept = topics.split_by_novelty(
                documents,
                store.daily(spark, DAY_DIGESTS),
                earlier.daily(spark, DAY_DIGESTS),
                earlier.daily(spark, DAILY_COUNTS),
            )
        counts = topics.daily_counts(documents, model)
        store.write_daily(DAILY_COUNTS, counts.unionByName(kept) if earlier else counts)

    @cached_property
    def _interactions(self) -> DataFrame:
        return self._numbered(self.visible.interactions, USER, ITEM)

    def _numbered(self, rows: DataFrame, *columns: str) -> DataFrame:
        return ids.with_numbers(rows, self.store.folder, *columns)
