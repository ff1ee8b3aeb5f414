"""Lists and ratings from a saved model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys import columns
from recsys.config.lists import MAX_TOP_N
from recsys.config.section import unknown_name
from recsys.data.clock import local_days
from recsys.data.filters import NO_ITEM, pairs_matrix
from recsys.data.policy import ListPolicy, Repeats
from recsys.data.snapshot import STRANGER, Users
from recsys.errors import ConfigError, InputError
from recsys.models.ranking.lists import ListMaker
from recsys.models.rating.base import Pairs
from recsys.serving.artifact import Artifact
from recsys.serving.fresh_activity import Request, users_of
from recsys.serving.named_list import ROW, Block, NamedList
from recsys.storage import Place

DEFAULT = columns.RECOMMENDATIONS
PUBLISHED = pa.schema(
    {
        columns.LIST: pa.string(),
        columns.SHELF: pa.string(),
        columns.USER: pa.string(),
        columns.ITEM: pa.string(),
        columns.RANK: pa.int32(),
        columns.SCORE: pa.float64(),
        columns.BASIS: pa.string(),
        columns.REASON: pa.string(),
        columns.REASON_CODE: pa.string(),
        columns.REASON_ITEMS: pa.list_(pa.string()),
        columns.IS_REPEAT: pa.bool_(),
        columns.GROUP: pa.string(),
        columns.SHELF_RANK: pa.int32(),
        columns.PREDICTED_RATING: pa.float64(),
    }
)
"""The rows of all lists. Only the default one has predicted ratings."""
_POPULAR = [
    columns.LIST,
    columns.SHELF,
    columns.ITEM,
    columns.RANK,
    columns.SCORE,
    columns.SHELF_RANK,
]
_RATING_BASES = pa.array(["history", "unknown_user", "unknown_item", "unknown_both"])


class Recommender:
    def __init__(self, folder: Place, mapped: bool = True) -> None:
        self.artifact = Artifact(folder, mapped)
        self.index = self.artifact.index
        self._lists: dict[tuple[str, str], NamedList] = {}

    def named(self, name: str = DEFAULT, policy: ListPolicy | None = None) -> NamedList:
        """That list, under its own policy or else the given one."""
        if name not in self.index.policies:
            raise InputError(unknown_name("list", name, list(self.index.policies)))
        policy = policy or self.index.policies[name]
        if (key := (name, repr(policy))) not in self._lists:
            self._lists[key] = NamedList(self.artifact, self._maker, name, policy)
        return self._lists[key]

    def lists(
        self, users: Users, top_n: int | None = None, name: str = DEFAULT
    ) -> Iterator[pa.Table]:
        """Each user's list, under the model's rules.

        Args:
            users: The users, with all that they did.
            top_n: The length of a list, or of each shelf. Default: the list's own.
            name: Which list.

        Yields:
            A table per block of users: row (in `users`), the columns of PUBLISHED but for list and
            user, and predicted_rating only if the model has a rater.
        """
        for rows, block in self._blocks(users):
            yield self._answered(self.named(name), block, rows, top_n)

    def answer(self, requests: Sequence[Request], top_n: int | None = None) -> pa.Table:
        """As `lists`, for users by id, with all that each request adds."""
        alike: dict[tuple[str | None, bool, bool], list[int]] = {}
        for row, each in enumerate(requests):
            alike.setdefault((each.list, each.items is not None, bool(each.basket)), []).append(row)
        tables = []
        for (name, orders, completes), places in (alike or {(None, False, False): []}).items():
            named = self.named(name) if name else self._unnamed(orders, completes)
            for part in list(self._maker.blocks(len(places))) or [np.arange(0)]:
                rows = np.array(places, int)[part]
                block, n = self._requested([requests[row] for row in rows]), top_n
                if n is None and block.among is not None and not name:
                    n = int(np.diff(block.among.indptr).max(initial=1))
                tables.append(self._answered(named, block, rows, n))
        table = pa.concat_tables(tables)
        return table.sort_by(ROW) if len(alike) > 1 else table

    def published(self, bucket: int) -> Iterator[pa.RecordBatch]:
        """All lists of a bucket of users, as PUBLISHED. Lists that are alike are made once."""
        numbers = self.index.users_of_bucket(bucket)
        for _, block in self._blocks(self.artifact.state.users(numbers)):
            ranked, made = self._maker.ranker.encode(block.as_ranked()), {}
            for name in self.index.policies:
                if (same := self.index.first_like[name]) == name:
                    made[name] = self._rows(self.named(name), block, ranked, None, name == DEFAULT)
                yield from self._as_published(made[same], name, block.users.index).to_batches()

    def popular(self) -> pa.Table:
        """Each published list, for a visitor of whom nothing is known."""
        ((_, nobody),) = self._blocks(self.artifact.state.users(np.array([STRANGER], np.int32)))
        tables = [
            self._as_published(
                self._rows(self.named(name), nobody, nobody.users), name, nobody.users.index
            )
            for name in self.index.published
        ]
        return pa.concat_tables(tables).select(_POPULAR)

    def could_get_a_list(self, users: Users, name: str = DEFAULT) -> np.ndarray:
        """(users,) bool: at least one item is allowed."""
        allowed = self.named(name).allowed(users)
        if allowed.only is not None:
            return np.diff(allowed.pairs().indptr) > 0
        return self._maker.popular.recommend(users, 1, allowed).items[:, 0] != NO_ITEM

    @property
    def _maker(self) -> ListMaker:
        if self.artifact.list_maker is None:
            raise ConfigError("This model makes no lists: it was trained with ranking.model=none.")
        return self.artifact.list_maker

    def rate(self, pairs: pa.Table, times: pa.Array | None = None) -> pa.Table:
        """user, item, predicted_rating and rating_basis, which says if either had no rating.

        `times` are when the ratings were given, in microseconds since 1970; null where unknown.
        """
        users = self.index.user_numbers(pairs[columns.USER])
        items = self.index.item_numbers(pairs[columns.ITEM])
        days = None if times is None else local_days(times, self.index.timezone)
        predicted, rated = self._ratings(users, items, days), self.artifact.rated
        unknown_user = (users < 0) | ~rated["users"][users]
        unknown_item = (items < 0) | ~rated["items"][items]
        return pa.table(
            {
                columns.USER: pairs[columns.USER],
                columns.ITEM: pairs[columns.ITEM],
                columns.PREDICTED_RATING: predicted,
                columns.RATING_BASIS: _RATING_BASES.take(unknown_user + 2 * unknown_item),
            }
        )

    def _ratings(
        self, users: np.ndarray, items: np.ndarray, days: np.ndarray | None = None
    ) -> np.ndarray:
        rater = self.artifact.rater
        if rater is None:
            raise ConfigError(
                "This model predicts no ratings: map inputs.interactions.columns.rating, leave "
                "rating.model on, and run again."
            )
        predicted = np.empty(len(users))
        buckets = users % self.index.n_buckets
        for bucket in np.unique(buckets):
            rows = buckets == bucket
            history = self.artifact.state.ratings(users[rows])
            pairs = Pairs(users[rows], items[rows], None if days is None else days[rows])
            predicted[rows] = rater.predict(pairs, history, self.artifact.neighbours)
        return predicted

    def _blocks(self, users: Users) -> Iterator[tuple[np.ndarray, Block]]:
        """No users still give a block, and so a table with the right columns."""
        for rows in list(self._maker.blocks(len(users))) or [np.arange(0)]:
            block = users.select(rows)
            held = self.index.holdout.holds(self._ids(block.index)) & (block.index != STRANGER)
            yield rows, Block(block, held)

    def _requested(self, requests: list[Request]) -> Block:
        """They all have items to order, or none has; likewise a basket."""
        return Block(
            users_of(self.artifact, requests),
            self.index.holdout.holds([each.user for each in requests]),
            [each.attributes for each in requests],
            self._pairs([each.exclude or None for each in requests]),
            self._pairs([each.items for each in requests]),
            self._pairs([each.basket or None for each in requests]),
        )

    def _pairs(self, given: list[Sequence[str] | None]) -> sparse.csr_array | None:
        """(requests, items) bool, unless none gives any. An unknown id is skipped."""
        if all(each is None for each in given):
            return None
        ids = [each or () for each in given]
        items = self.index.item_numbers([item for own in ids for item in own])
        rows = np.repeat(np.arange(len(ids)), [len(own) for own in ids])
        return pairs_matrix(rows[items >= 0], items[items >= 0], (len(ids), len(self.index.items)))

    def _unnamed(self, orders: bool, completes: bool) -> NamedList:
        """Pins and rotation belong to a slot on a page. A search page loses no result to a cap."""
        policy = self.index.policies[DEFAULT]
        if orders or completes:
            policy = replace(policy, pins=[], rotates=False)
        if orders:
            policy = replace(policy, repeats=Repeats.ANY, caps={})
        return self.named(DEFAULT, policy)

    def _answered(
        self, named: NamedList, block: Block, rows: np.ndarray, top_n: int | None
    ) -> pa.Table:
        table = self._rows(named, block, self._maker.ranker.encode(block.as_ranked()), top_n, True)
        return table.set_column(0, ROW, pa.array(rows[table[ROW].to_numpy()]))

    def _rows(
        self,
        named: NamedList,
        block: Block,
        ranked: Users,
        top_n: int | None = None,
        rates: bool = False,
    ) -> pa.Table:
        top_n = (named.policy.top_n or self.artifact.top_n) if top_n is None else top_n
        if not 1 <= top_n <= MAX_TOP_N:
            raise InputError(f"top_n must be from 1 to {MAX_TOP_N}, not {top_n}.")
        table, items = named.rows(block, ranked, top_n)
        if not (rates and self.artifact.rater):
            return table
        ratings = self._ratings(block.users.index[table[ROW].to_numpy()], items)
        return table.append_column(columns.PREDICTED_RATING, pa.array(ratings))

    def _as_published(self, rows: pa.Table, name: str, numbers: np.ndarray) -> pa.Table:
        found = {
            columns.LIST: pa.repeat(name, len(rows)),
            columns.USER: self._ids(numbers[rows[ROW].to_numpy()]),
            columns.PREDICTED_RATING: pa.nulls(len(rows), pa.float64()),
            **dict(zip(rows.column_names, rows.columns, strict=True)),
        }
        return pa.table([found[each] for each in PUBLISHED.names], schema=PUBLISHED)

    def _ids(self, numbers: np.ndarray) -> pa.ChunkedArray:
        return self.index.users[columns.USER].take(pa.array(numbers, mask=numbers < 0))
