"""Fit topics on a bounded sample, then count topics and terms over all text on the executors."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.columns import ITEM, TEXT, TIME, USER
from recsys.config.job import Config
from recsys.data.snapshot import Timeline
from recsys.data.state import Columns, join_parts
from recsys.etl.cutoff import IN_HISTORY
from recsys.etl.feedback import changes
from recsys.etl.hashing import hashes
from recsys.etl.ids import user_numbers
from recsys.memory import with_wide_offsets
from recsys.models.base import Runtime
from recsys.serving.text_model import (
    COUNT_UNIT,
    MIN_AUTHORS,
    MIN_ITEM_TEXTS,
    TextModel,
    catalogue_term,
)
from recsys.spark.tasks import Tables, counts_of, with_columns

MAX_SAMPLED_CHARACTERS = 2000
MIN_ITEM_USERS = 2
"""For another catalogue's items. Unlike words they are public, and never shown."""
CELLS_AT_ONCE = 1 << 18
"""Posts × topics that stay in the processor's cache."""
_COUNTS = {USER: "i4", "interval": "i4", "feature": "i4", "count": "f4"}

Documents = Mapping[int, Tables]
"""By domain: (user, time, and text or item), with numbered users.

An item's text is a post in the target domain, with the item as its only author.
"""


def fit_text_model(documents: Documents, config: Config, runtime: Runtime) -> TextModel:
    samples, catalogue_terms = [], []
    for domain, posts in documents.items():
        if TEXT in posts.empty().column_names:
            sample = _sample(posts, config.topics.sample, config.seed)
            samples.append(with_columns(sample, {"network": np.full(len(sample), domain)}))
        else:
            items = _common_items(posts, config.topics.vocabulary)
            catalogue_terms += [catalogue_term(domain, item) for item in items]
    model = TextModel([], None)
    if samples:
        sample = pa.concat_tables(samples, promote_options="permissive")
        model = TextModel.fit(sample, len(config.inputs.sources) + 1, config.topics, runtime)
    return replace(model, terms=model.terms + catalogue_terms)


def count_text(
    posts: Tables,
    domain: int,
    model: TextModel,
    timeline: Timeline,
    n_partitions: int,
    save: Callable[[int, Columns, Columns], None],
) -> None:
    """Tasks give `save` a partition of users, and their `interval_counts` of topics and terms."""
    shared = posts.spark.sparkContext.broadcast(model)

    def with_terms(rows: pa.Table) -> pa.Table:
        terms, day = _terms(rows, domain, shared.value), timeline.day_of(rows[TIME].to_numpy())
        found = {USER: rows[USER], "interval": timeline.interval_of(day).astype(np.int32)}
        for name, values in {"term": terms.indices, "times": terms.data}.items():
            found[name] = pa.ListArray.from_arrays(terms.indptr, values.astype(np.int32))
        return pa.table(found)

    def count(partition: int, rows: pa.Table) -> None:
        term, times = rows["term"].combine_chunks(), rows["times"].combine_chunks()
        parts = map(np.array, (times.values, term.values, term.offsets))
        terms = sparse.csr_array(tuple(parts), (len(rows), len(shared.value.terms)))
        keys = rows[USER].to_numpy(), rows["interval"].to_numpy()
        save(partition, *interval_counts(*keys, terms, domain, shared.value))

    try:
        posts.map(with_terms).shuffle(user_numbers, n_partitions).each(count)
    finally:
        shared.destroy()


def interval_counts(
    user: np.ndarray, interval: np.ndarray, terms: sparse.csr_array, domain: int, model: TextModel
) -> tuple[Columns, Columns]:
    """Of topics and of terms: (user, interval, feature, count) in that order, from posts' terms."""
    keys = user.astype(np.int64) << 32 | interval
    order = np.argsort(keys)
    keys, terms = keys[order], terms[order].sorted_indices()
    starts = np.append(np.flatnonzero(changes(keys)), len(keys))
    step = CELLS_AT_ONCE // max(model.n_topics, 1)
    topics = [
        model.topic_units(terms[first:end], domain)
        for first, end in pairwise([*range(0, len(keys), step), len(keys)])
    ]
    adding = sparse.csr_array((np.ones(len(keys), np.int64), np.arange(len(keys)), starts))

    def summed(units: sparse.csr_array) -> Columns:
        cells = (adding @ units).sorted_indices().tocoo()
        own = keys[starts[cells.row]]
        columns = own >> 32, own & 0xFFFFFFFF, cells.col, cells.data * COUNT_UNIT
        return join_parts([dict(zip(_COUNTS, columns, strict=True))], _COUNTS)

    return summed(sparse.vstack(topics, format="csr")), summed(model.term_units(terms))


def without_rare_terms(model: TextModel, users: np.ndarray, items: np.ndarray) -> TextModel:
    """For a kept vocabulary: users leave and posts are deleted, so a term can become private.

    `users` and `items` (terms,) count those who used each, and those whose text has it.
    """
    is_word = np.arange(len(users)) < (len(model.topics.topic_words) if model.topics else 0)
    is_common = (users >= np.where(is_word, MIN_AUTHORS, MIN_ITEM_USERS)) | (
        items >= MIN_ITEM_TEXTS
    )
    return model.without(np.flatnonzero(~is_common).tolist())


def in_history(columns: list[str], posts: pa.Table) -> pa.Table:
    is_recent = posts[IN_HISTORY].to_numpy()
    return posts.select(columns) if is_recent.all() else posts.select(columns).filter(is_recent)


def item_texts(items: pa.Table) -> pa.Table:
    """Numbered items as `Documents`."""
    rows = items.select([ITEM, TEXT]).filter(items[TEXT].is_valid()).rename_columns([USER, TEXT])
    return with_columns(rows, {TIME: np.zeros(len(rows))})


def _terms(posts: pa.Table, domain: int, model: TextModel) -> sparse.csr_array:
    """(posts, terms). Most pieces between spaces repeat, so each is read once."""
    has_text = TEXT in posts.column_names
    values = posts[TEXT if has_text else ITEM].fill_null("").combine_chunks()
    starts = np.arange(len(values) + 1)
    if has_text:
        lists = pc.ascii_split_whitespace(values)
        values, starts = lists.values, lists.offsets.to_numpy()
    pieces = values.dictionary_encode()
    distinct, none = pieces.dictionary.to_pylist(), repeat(None, len(pieces.dictionary))
    of_pieces = model.count_terms(domain, *((distinct, none) if has_text else (none, distinct)))
    cells = np.ones(len(values), np.int32), np.array(pieces.indices), np.array(starts)
    return sparse.csr_array(cells, (len(posts), len(distinct))) @ of_pieces


def _sample(posts: Tables, size: int, seed: int) -> pa.Table:
    """(draw, author, text), chosen and ordered by a hash, so the partitioning changes nothing."""

    def drawn(rows: pa.Table) -> pa.Table:
        rows = rows.filter(rows[TEXT].is_valid()) if rows[TEXT].null_count else rows
        return pa.table({"draw": hashes(rows, seed), "author": rows[USER], TEXT: rows[TEXT]})

    def least(*draws: np.ndarray) -> np.ndarray:
        joined = np.concatenate(draws)
        return np.partition(joined, size)[:size] if len(joined) > size else joined

    def chosen(rows: pa.Table) -> pa.Table:
        rows = rows.filter(rows["draw"].to_numpy() <= last)
        start = pc.utf8_slice_codeunits(rows[TEXT], 0, MAX_SAMPLED_CHARACTERS)
        return with_columns(rows, {TEXT: start})

    posts = posts.map(drawn)
    last = posts.reduce(lambda rows: least(rows["draw"].to_numpy()), least).max(initial=0)
    return with_wide_offsets(posts.map(chosen).collect()).sort_by("draw")[:size]


def _common_items(events: Tables, most: int) -> list[str]:
    def distinct(rows: pa.Table) -> pa.Table:
        return rows.group_by([USER, ITEM], use_threads=False).aggregate([])

    def first(rows: pa.Table) -> pa.Table:
        common = rows.filter((pc.field("count") >= MIN_ITEM_USERS) & pc.field(ITEM).is_valid())
        return common.sort_by([("count", "descending"), (ITEM, "ascending")]).take(
            np.arange(min(most, len(common)))
        )

    by_item = events.map(distinct).shuffle(lambda r: hashes(r.select([ITEM])), len(events.parts))
    found = by_item.each(lambda _, rows: first(counts_of(distinct(rows), ITEM)))
    return first(pa.concat_tables(found))[ITEM].to_pylist() if found else []
