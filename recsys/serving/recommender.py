"""Lists and ratings from a saved model."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys import columns
from recsys.config.lists import MAX_TOP_N
from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.snapshot import Users
from recsys.errors import ConfigError, InputError
from recsys.models.ranking.base import Basis
from recsys.models.ranking.lists import ListMaker
from recsys.models.rating.base import Pairs
from recsys.serving.artifact import Artifact
from recsys.serving.fresh_activity import Request, users_of
from recsys.serving.reasons import BY_BASIS, Wording
from recsys.serving.rules import Attributes, ListRules
from recsys.storage import Place

ROW = "row"
_BASIS_NAMES = pa.array([basis.name.lower() for basis in Basis])
_BASIS_REASONS = pa.array([BY_BASIS[basis] for basis in Basis])
_RATING_BASES = pa.array(["history", "unknown_user", "unknown_item", "unknown_both"])
_FURTHEST_TIME = 9 * 10**15  # microseconds from 1970 that pandas can hold


@contextmanager
def _without_collection() -> Iterator[None]:
    """A block's reasons are many short-lived objects, which would set off full collections."""
    if not gc.isenabled():  # whoever turned it off, another thread perhaps, turns it on again
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Recommender:
    def __init__(self, folder: Place, mapped: bool = True) -> None:
        self.artifact = Artifact(folder, mapped)
        self.index = self.artifact.index
        self._rules = ListRules(self.index)
        self._wording = Wording(self.artifact)

    def lists(
        self, users: Users, top_n: int | None = None, attributes: Sequence[Attributes] = ()
    ) -> Iterator[pa.Table]:
        """Each user's list, under the model's rules.

        Args:
            users: The users, with all that they did.
            top_n: The length of a list. Default: the one that the model was trained with.
            attributes: Per user, attributes for `rules.match` that replace the stored ones.

        Yields:
            A table per block of users: row (in `users`), item, rank, score, basis and reason, and
            predicted_rating if the model has a rater.
        """
        maker = self._maker
        top_n = self.artifact.top_n if top_n is None else top_n
        if not 1 <= top_n <= MAX_TOP_N:
            raise InputError(f"top_n must be from 1 to {MAX_TOP_N}, not {top_n}.")
        # No users still give a table, with the right columns.
        for rows in list(maker.blocks(len(users))) or [np.arange(0)]:
            block = users.select(rows)
            allowed = self.allowed(block, [attributes[row] for row in rows] if attributes else ())
            yield self._block_lists(maker.ranker.encode(block), allowed, rows, top_n)

    def answer(self, requests: Sequence[Request], top_n: int | None = None) -> pa.Table:
        """As `lists`, for users by id, with what they have done since training."""
        attributes = [request.attributes for request in requests]
        return pa.concat_tables(self.lists(users_of(self.artifact, requests), top_n, attributes))

    def allowed(self, users: Users, attributes: Sequence[Attributes] = ()) -> ItemFilter:
        """The items that are listable, not had, and open to each user."""
        return self._rules.narrowed(self._maker.allowed(users), users.index, attributes)

    def could_get_a_list(self, users: Users) -> np.ndarray:
        """(users,) bool: at least one item is allowed."""
        return self._maker.popular.recommend(users, 1, self.allowed(users)).items[:, 0] != NO_ITEM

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

    def _block_lists(
        self, users: Users, allowed: ItemFilter, rows: np.ndarray, top_n: int
    ) -> pa.Table:
        top, scores = self._rules.top(self._maker.recommend, users, top_n, allowed)
        basis = self._maker.ranker.basis(users)
        user, place = np.nonzero(top != NO_ITEM)
        item = top[user, place]
        table = {
            ROW: rows[user],
            columns.ITEM: self.index.items[columns.ITEM].take(item),
            columns.RANK: (place + 1).astype(np.int32),
            columns.SCORE: scores[user, place].astype(np.float64),
            columns.BASIS: _BASIS_NAMES.take(basis[user]),
            columns.REASON: self._reasons(users, basis, top),
        }
        if self.artifact.rater:
            table[columns.PREDICTED_RATING] = self._ratings(users.index[user], item)
        return pa.table(table)

    @_without_collection()
    def _reasons(self, users: Users, basis: np.ndarray, top: np.ndarray) -> pa.Array:
        """For the listed cells of `top`. Where the ranker gives none, the basis stands in."""
        lengths = (top != NO_ITEM).sum(axis=1)
        plain = _BASIS_REASONS.take(np.repeat(basis, lengths))
        reasons = self._maker.ranker.explain(users, top)
        if reasons is None:
            return plain
        explained = ~self._maker.falls_back(users)
        rows = zip(reasons, (lengths * explained).tolist(), strict=True)
        texts = self._wording([reason for row, length in rows for reason in row[:length]])
        mask = pa.array(np.repeat(explained, lengths))
        return pc.replace_with_mask(plain, mask, pa.array(texts, pa.string()))


def local_days(times: pa.Array, zone: str) -> np.ndarray:
    """Days since 1970 by the zone's clocks, as in training; NaN for a null."""
    counts = times.fill_null(0).to_numpy().clip(-_FURTHEST_TIME, _FURTHEST_TIME)
    clock = pd.to_datetime(counts, unit="us", utc=True).tz_convert(ZoneInfo(zone)).tz_localize(None)
    days = (clock.to_numpy() - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return np.where(times.is_valid(), days, np.nan)
