"""One of a model's lists, from a block of users to the rows of a table."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys import columns as c
from recsys.data.filters import NO_ITEM, ItemFilter, pairs_matrix, repeat_pairs
from recsys.data.policy import GROUPS, ListPolicy, Repeats
from recsys.data.snapshot import Users
from recsys.models.ranking.base import Basis, Reason, Repeat, TopK
from recsys.models.ranking.lists import ListMaker
from recsys.serving.artifact import Artifact
from recsys.serving.reasons import BY_BASIS, PINNED, Together, Wording
from recsys.serving.rules import AttributeRules, Attributes
from recsys.serving.selection import DEPTH, Offer, Selector
from recsys.serving.shelves import Shelves

ROW = "row"
_BASIS_NAMES = pa.array([basis.name.lower() for basis in Basis])
_GROUPS = pa.array(GROUPS)


@dataclass(frozen=True)
class Block:
    """A few hundred users, and what their requests add. The matrices are (users, items) bool.

    held      (users,) bool: in the holdout
    excluded  items that the caller does not want
    among     the only items to choose from
    baskets   items to find companions for
    """

    users: Users
    held: np.ndarray
    attributes: Sequence[Attributes] = ()
    excluded: sparse.csr_array | None = None
    among: sparse.csr_array | None = None
    baskets: sparse.csr_array | None = None

    def as_ranked(self) -> Users:
        """The ranker takes the holdout for visitors of whom it knows nothing."""
        return self.users.forgetting(self.held) if self.held.any() else self.users


class NamedList:
    """`policy` may differ from the list's own, for a request that orders given items."""

    def __init__(
        self,
        artifact: Artifact,
        maker: ListMaker,
        name: str,
        policy: ListPolicy,
        boosted: bool = True,
    ) -> None:
        self._artifact, self._index = artifact, artifact.index
        self.name, self.policy = name, policy
        self.maker = maker.for_repeats(policy.repeats)
        boosts = self._index.boosts_in(name) if boosted else None
        self._selector = Selector(policy, AttributeRules(self._index, policy), boosts)

    def allowed(self, users: Users, attributes: Sequence[Attributes] = ()) -> ItemFilter:
        """The items that are listable, open to each user, and repeats or not as the list wants."""
        available, unliked = self._index.listable_in(self.name), self._index.unliked_are_repeats
        allowed = ItemFilter.of(users, available, self.policy.repeats, unliked)
        return self._selector.rules.narrowed(allowed, users.index, attributes)

    def top(self, block: Block, ranked: Users, top_n: int) -> tuple[TopK, np.ndarray]:
        """The lists, a shelf after the other, and (users, shelves) the value of each shelf."""
        allowed = self.allowed(block.users, block.attributes)
        for pairs in (block.excluded, block.baskets):
            allowed = allowed if pairs is None else allowed.without(pairs)
        allowed = allowed if block.among is None else allowed.among(block.among)
        rested, offer = self._rested(block.users), self._companions(block, top_n, allowed)
        asked = (self.maker.recommend, ranked, top_n, allowed, rested, offer)
        if self._shelves:
            return self._shelves.top(*asked)
        return self._selector.top(*asked), np.zeros((len(ranked), 0), np.int32)

    def rows(self, block: Block, ranked: Users, top_n: int) -> tuple[pa.Table, np.ndarray]:
        """A row per listed item, and its item's number. `ranked` is `block.as_ranked`, encoded."""
        (top, scores), values = self.top(block, ranked, top_n)
        user, place = np.nonzero(top != NO_ITEM)
        item, (shelf, rank) = top[user, place], np.divmod(place.astype(np.int32), top_n)
        shelves = [pa.nulls(len(user), pa.string()), pa.nulls(len(user), pa.int32())]
        if self._shelves:
            shelves = [self._shelves.vocabulary.values.take(values[user, shelf]), shelf + 1]
        shape, available = (len(top), len(self._index.items)), self._index.listable_in(self.name)
        repeats = repeat_pairs(block.users.events, shape, self._index.unliked_are_repeats)
        is_repeat = ~ItemFilter(available, repeats).allows(user, item)
        basis, pins = self.maker.ranker.basis(ranked), self.policy.pins
        with _without_collection():
            reasons = self._reasons(block, ranked, basis, top)
            for cell in np.flatnonzero(np.isin(item, [pin for pin, at in pins if at <= top_n])):
                reasons[cell] = PINNED
            words = self._wording(reasons, item, is_repeat)
        table = {
            ROW: user,
            c.ITEM: self._index.items[c.ITEM].take(item),
            c.RANK: rank + 1,
            c.SCORE: scores[user, place].astype(np.float64),
            c.BASIS: _BASIS_NAMES.take(basis[user]),
            **words,
            c.IS_REPEAT: is_repeat,
            c.GROUP: _GROUPS.take(block.held[user].astype(np.int8)),
            c.SHELF: shelves[0],
            c.SHELF_RANK: shelves[1],
        }
        return pa.table(table), item

    @cached_property
    def _shelves(self) -> Shelves | None:
        return Shelves(self._index, self._selector) if self.policy.per else None

    @cached_property
    def _wording(self) -> Wording:
        return Wording(self._artifact)

    def _rested(self, users: Users) -> sparse.csr_array | None:
        if not self.policy.rotates:
            return None
        rows = self._artifact.state.rested(users.index)
        own = rows.where(rows.list == list(self._index.policies).index(self.name))
        return pairs_matrix(own.user, own.item, (len(users), len(self._index.items)))

    def _companions(self, block: Block, top_n: int, allowed: ItemFilter) -> Offer | None:
        """What goes with each basket. The ranker fills the rest of the list."""
        if block.baskets is None or not (baskets := self._artifact.baskets):
            return None
        found = baskets.recommend(block.baskets, top_n + DEPTH, allowed)
        return self._selector.boosted(found, np.zeros(len(block.users), bool))

    def _reasons(
        self, block: Block, ranked: Users, basis: np.ndarray, top: np.ndarray
    ) -> list[Reason | Together]:
        """For the listed cells of `top`. Where the ranker gives none, the basis stands in."""
        is_listed, only_repeats = top != NO_ITEM, self.policy.repeats == Repeats.ONLY
        lengths = is_listed.sum(axis=1)
        # Rankers explain a row up to its first gap, and a short shelf leaves one.
        top = np.take_along_axis(top, np.argsort(~is_listed, axis=1, kind="stable"), axis=1)
        rows = None if only_repeats else self.maker.ranker.explain(ranked, top)
        reasons: list[Reason | Together] = []
        explained = (~self.maker.falls_back(ranked)).tolist()
        for row, (length, own) in enumerate(zip(lengths.tolist(), basis.tolist(), strict=True)):
            plain = Repeat() if only_repeats else BY_BASIS[own]
            reasons += rows[row][:length] if rows and explained[row] else [plain] * length
        if block.baskets is not None and self._artifact.baskets:
            brought = self._artifact.baskets.explain(block.baskets, top)
            flat = (each for row, n in zip(brought, lengths, strict=True) for each in row[:n])
            reasons = [Together(by) if by else old for by, old in zip(flat, reasons, strict=True)]
        return reasons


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
