"""The Spark stages between clean inputs and training. Nightly runs and backtests share them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from math import ceil

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from recsys.columns import BASKET, ITEM, TEXT, TIME, USER
from recsys.config.job import Config
from recsys.config.period import Period
from recsys.data.neighbours import RANKING_CUT, Cut, Neighbours, Rows, first_on_each_side
from recsys.data.snapshot import TARGET
from recsys.data.state import EVENTS, RATINGS, TERM_COUNTS, TOPIC_COUNTS, Columns
from recsys.etl import baskets, feedback, ids, returns, topics
from recsys.etl.activity import Activity, activity_of
from recsys.etl.cutoff import Visible, visible_at
from recsys.etl.neighbourhoods import NEIGHBOUR_TYPES, rating_cut, stored_cuts, top_neighbours
from recsys.etl.rating_scale import RatingScale, rating_scale
from recsys.etl.store import ITEM_TEXT, NEIGHBOURS, REVISIONS, FeatureStore
from recsys.etl.topics import Documents
from recsys.ingest import Inputs
from recsys.ingest.saved import SOURCE
from recsys.models.base import Runtime
from recsys.scoring import product_pages
from recsys.serving.text_model import TextModel
from recsys.spark.tasks import Partitions, Tables, columns_of, with_columns
from recsys.storage import remove_tree

TASK_EVENTS, TASK_TEXTS, TASK_TEXT_BYTES = 2_000_000, 250_000, 2**24
"""A bucket of users that has more is cut into several files."""


@dataclass(frozen=True)
class FeatureStages:
    """`hidden` are the users whose events an evaluation has taken away."""

    config: Config
    inputs: Inputs
    as_of: date
    store: FeatureStore
    runtime: Runtime
    for_ratings: bool
    hidden: Sequence[str] = ()

    @cached_property
    def visible(self) -> Visible:
        return visible_at(self.inputs, self.config, self.as_of)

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
        built = ids.build_index(self.visible, activity, config, self.as_of, self.hidden)
        self.store.write_index(*built)
        return activity

    def topics(self, earlier: FeatureStore | None = None) -> None:
        """Fit the vocabulary and topics, or keep an `earlier` run's; count them per interval."""
        kept = earlier.text_model if earlier else TextModel([], None)
        documents = self._documents()
        model = kept if kept.terms else topics.fit_text_model(documents, self.config, self.runtime)
        if model.terms:
            self._count_text(documents, model)
        if kept.terms:
            users = self.store.term_users(self._spark, len(model.terms))
            model = topics.without_rare_terms(model, *users)
        model.save(self.store.folder)

    def ratings(self) -> None:
        self._write(RATINGS, self._by_user, feedback.latest_ratings)

    def intervals(self) -> None:
        """Write the events per day, and what returns changed of them."""
        rules, time_of_day = self.config.feedback, self.visible.time_of_day
        by_day = partial(feedback.daily_events, lowest=self.lowest_like, time_of_day=time_of_day)
        present = by_day(columns_of(self._meanings.empty()))
        self._write(EVENTS, self._by_user, by_day, list(present))
        if returns.VOID in present:
            changes = self._interactions.map(partial(feedback.revisions, feedback=rules))
            self._write(
                REVISIONS,
                changes.shuffle(ids.user_numbers, self.store.index.n_buckets),
                feedback.revisions_in_order,
            )

    def neighbourhoods(self, listable_share: float = 1) -> None:
        """One table, of which the ranker, the rater and the similar items each read part.

        `listable_share` is of the items. Only the similar items need it.
        """
        index, scratch = self.store.index, self.store.folder / "pairs"
        shape = len(index.users), len(index.items)
        cuts = stored_cuts(self.config, shape[1], self.for_ratings, listable_share)
        with self.store.writing(self._spark, NEIGHBOURS) as table:

            def save(block: int, rows: Rows) -> None:
                table.write(f"{block:06}", dict(zip(NEIGHBOUR_TYPES, rows, strict=True)))

            top_neighbours(self._by_user, feedback.standing_pairs, shape, cuts, scratch, save)
        self.store.finish_neighbours(rating_cut(self.config, shape[1]))
        remove_tree(scratch)

    def product_pages(self) -> None:
        """Count the baskets, and store all that product pages are picked from. Backtests do not."""
        store, index, settings = self.store, self.store.index, self.config.neighbourhoods
        keep = max(RANKING_CUT.keep, self.config.top_n, settings.keep or 0)
        scratch = store.folder / "baskets"
        lines = partial(baskets.basket_lines, self.lowest_like, index.timeline.as_of)
        remove_tree(scratch)
        found = baskets.best_partners(self._by_user, lines, index, keep, scratch)
        remove_tree(scratch)
        cut, (partners, demand) = Cut(keep, settings.min_shared_users), found
        rows = first_on_each_side(store.neighbour_rows(), index.listable, cut)
        jaccard = Neighbours.from_batches(len(index.items), rows, Cut(2 * keep))
        product_pages.save(store.product_pages, jaccard, partners, store.catalogue(), demand)

    def _documents(self) -> Documents:
        inputs, folder, found = self.config.inputs, self.store.folder, {}
        if inputs.items and inputs.items.columns.text is not None:
            items = ids.with_numbers(self.visible.items, folder, ITEM)
            found[TARGET] = items.map(topics.item_texts)
        for domain, (name, given) in enumerate(inputs.sources.items(), start=1):
            content = ITEM if given.columns.text is None else TEXT
            posts = self.visible.sources[name].map(
                partial(topics.in_history, [USER, TIME, content])
            )
            found[domain] = ids.with_numbers(posts, folder, USER)
        return found

    def _count_text(self, documents: Documents, model: TextModel) -> None:
        index, n_buckets = self.store.index, self.store.index.n_buckets
        with ExitStack() as stack:
            of_items, of_topics, of_terms = (
                stack.enter_context(self.store.writing(self._spark, name))
                for name in (ITEM_TEXT, TOPIC_COUNTS, TERM_COUNTS)
            )

            def save(domain: int, part: int, *counts: Columns) -> None:
                for table, rows in zip((of_topics, of_terms), counts, strict=True):
                    same = partial(np.full, len(rows[USER]))
                    if domain == TARGET:
                        own = {ITEM: rows[USER], "is_topic": same(table is of_topics)}
                        of_items.write(f"{part:06}-{table.folder.name}", rows | own)
                    else:
                        own = {"network": same(domain)}
                        table.write(f"{domain:03}-{part:06}", rows | own, part % n_buckets)

            for domain, posts in documents.items():
                name = "items" if domain == TARGET else SOURCE + index.sources[domain - 1]
                rows = self.inputs.counts[name].kept
                count = self._n_partitions(
                    max(rows / TASK_TEXTS, posts.file_bytes / TASK_TEXT_BYTES)
                )
                own = partial(save, domain)
                topics.count_text(posts, domain, model, index.timeline, count, own)

    def _write(
        self,
        name: str,
        by_user: Partitions,
        transform: Callable[[Columns], Columns],
        present: Sequence[str] = (),
    ) -> None:
        n_buckets = self.store.index.n_buckets
        with self.store.writing(self._spark, name, present) as table:
            by_user.each(
                lambda part, rows: table.write(
                    f"{part:06}", transform(columns_of(rows)), part % n_buckets
                )
            )

    def _n_partitions(self, tasks: float) -> int:
        """A whole number for each bucket."""
        n_buckets = self.store.index.n_buckets
        return n_buckets * ceil(tasks / n_buckets)

    @cached_property
    def _by_user(self) -> Partitions:
        """The one shuffle, for events, ratings, neighbourhoods and baskets."""
        tasks = self.inputs.counts["interactions"].kept / TASK_EVENTS
        return self._meanings.shuffle(ids.user_numbers, self._n_partitions(tasks))

    @property
    def _meanings(self) -> Tables:
        rules, basket = self.config.feedback, self.config.inputs.interactions.columns.basket

        def meanings(rows: pa.Table) -> pa.Table:
            baskets_of = {} if basket is None else {BASKET: baskets.basket_numbers(rows)}
            return with_columns(feedback.meanings(rows, rules), baskets_of)

        return self._interactions.map(meanings)

    @property
    def _interactions(self) -> Tables:
        return ids.with_numbers(self.visible.interactions, self.store.folder, USER, ITEM)

    @property
    def _spark(self) -> SparkSession:
        return self.inputs.interactions.spark
