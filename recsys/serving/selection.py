"""From a ranker's order to one list: pins, boosts, caps, diversity and rotation.

Boosts and diversity act on places, not on scores, so they mean the same with every ranker.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.data.attributes import Rows
from recsys.data.filters import NO_ITEM, ItemFilter, listed_pairs
from recsys.data.policy import ListPolicy
from recsys.data.snapshot import Users
from recsys.kernels import kernel
from recsys.models.ranking.base import TopK
from recsys.serving.rules import AttributeRules

Recommend = Callable[[Users, int, ItemFilter], TopK]
# Under rules the ranker is asked for this many more items than the list holds.
SPARE_ITEMS = 70
# Rules that reorder look this far down, which costs a two-stage ranker nothing more.
DEPTH = 200
BOOSTED_SEARCHES = 3


class Offer(NamedTuple):
    """What a list may take, by rising `standing`. NO_ITEM may stand anywhere in a row.

    items, scores   (users, n)
    standing        (users, n) the logarithm of each item's place, after boosts
    is_whole        (users,) bool: no other item is allowed
    """

    items: np.ndarray
    scores: np.ndarray
    standing: np.ndarray
    is_whole: np.ndarray

    def of_rows(self, rows: np.ndarray) -> "Offer":
        return Offer(*(each[rows] for each in self))

    def under(self, allowed: ItemFilter) -> "Offer":
        passes = allowed.allows(np.arange(len(allowed))[:, None], self.items)
        return self._replace(items=np.where(passes, self.items, np.int32(NO_ITEM)))


@dataclass(frozen=True)
class Selector:
    """`boosts` (items,) are factors. Filters must come from `rules.narrowed`."""

    policy: ListPolicy
    rules: AttributeRules
    boosts: np.ndarray | None = None
    _boosted: list[tuple[np.ndarray, list[np.ndarray]]] = field(default_factory=list, init=False)

    def top(
        self,
        recommend: Recommend,
        users: Users,
        n: int,
        allowed: ItemFilter,
        rested: sparse.csr_array | None = None,
        offer: Offer | None = None,
    ) -> TopK:
        """As `recommend`, under the rules. A list is short only if no allowed item has room.

        Args:
            recommend: The ranker's own order, for `users`, `n` and `allowed`.
            rested: (users, items) bool, the items that come only after all others.
            offer: Items to take first, in place of the first call of `recommend`.
        """
        if not (
            self.policy.caps or self.policy.pins or self._reorders or offer or rested is not None
        ):
            return recommend(users, n, allowed)
        lists = TopK.empty(len(users), n)
        if self.policy.pins:
            self._extend(lists, self._pinned(recommend, users, n, allowed))
        ends = [_sizes(lists)]
        self._fill(
            recommend, users, allowed if rested is None else allowed.without(rested), lists, offer
        )
        ends.append(_sizes(lists))
        if rested is not None:
            self._fill(recommend, users, allowed.among(rested), lists)
        if not (self._reorders or offer):  # a narrower search can find a better item than the first
            part = np.sum([np.arange(n) >= end[:, None] for end in ends], axis=0)
            lists = _ordered(lists, np.lexsort((np.where(part, -lists.scores, 0), part)))
        return self._with_pins_in_place(lists, ends[0]) if self.policy.pins else lists

    def offer(
        self, recommend: Recommend, users: Users, n: int, allowed: ItemFilter, depth: int = 0
    ) -> Offer:
        """The ranker's best items. Boosted ones are also searched for on their own."""
        parts = [recommend(users, max(n + SPARE_ITEMS, depth, DEPTH * self._reorders), allowed)]
        is_whole = parts[0].items[:, -1] == NO_ITEM
        for available in () if is_whole.all() else self._boosted_among(allowed.available):
            allowed = allowed.without(listed_pairs(parts[-1].items, allowed.n_items))
            parts.append(recommend(users, n, replace(allowed, available=available)))
        found = TopK(*map(np.hstack, zip(*parts, strict=True)))
        if len(parts) > 1:
            found = _ordered(found, np.argsort(-found.scores, axis=1, kind="stable"))
        return self.boosted(found, is_whole)

    def boosted(self, found: TopK, is_whole: np.ndarray) -> Offer:
        standing = np.tile(np.log1p(np.arange(found.items.shape[1])), (len(found.items), 1))
        if self.boosts is not None:
            standing -= np.log(self.boosts[found.items])
            order = np.argsort(standing, axis=1, kind="stable")
            found, standing = _ordered(found, order), np.take_along_axis(standing, order, axis=1)
        return Offer(*found, standing, is_whole)

    @property
    def _reorders(self) -> bool:
        return self.boosts is not None or bool(self.policy.diversity)

    def _fill(
        self,
        recommend: Recommend,
        users: Users,
        allowed: ItemFilter,
        lists: TopK,
        given: Offer | None = None,
    ) -> None:
        """Users whose list is short are asked for again with their full values blocked, which
        gives each at least one more item if any is left.
        """
        rows = np.flatnonzero(lists.items[:, -1] == NO_ITEM)
        while len(rows):
            before, is_everyone = lists.items[rows], len(rows) == len(users)
            left = allowed if is_everyone else allowed.select(rows)
            left = self.rules.after(left, before) if (before != NO_ITEM).any() else left
            if given:
                offer = given.of_rows(rows).under(left)
            else:
                asked = users if is_everyone else users.select(rows)
                offer = self.offer(recommend, asked, before.shape[1], left)
            own = TopK(before.copy(), lists.scores[rows])
            self._extend(own, offer)
            lists.items[rows], lists.scores[rows] = own
            # Only a ranker that ignores its filter adds nothing, and would be asked for ever.
            goes_on = (own.items != before).any(axis=1) | bool(given)
            rows, given = rows[goes_on & ~offer.is_whole & (own.items[:, -1] == NO_ITEM)], None

    def _extend(self, lists: TopK, offer: Offer) -> None:
        rules, kind_of, kinds = (
            self.rules,
            self.rules.attributes.kind_of,
            self.rules.attributes.kinds,
        )
        offered = offer._replace(items=offer.items.copy())
        _extend(lists, offered, kind_of, kinds, rules.limits, rules.penalties)

    def _boosted_among(self, available: np.ndarray) -> list[np.ndarray]:
        """Masks of the items above some of the factors. They are kept, as orders index them."""
        if self.boosts is None:
            return []
        if not (self._boosted and self._boosted[0][0] is available):
            levels = np.unique(self.boosts[available])[1:]
            spread = np.linspace(len(levels) - 1, 0, min(len(levels), BOOSTED_SEARCHES)).astype(int)
            masks = [available & (self.boosts >= level) for level in levels[spread]]
            self._boosted[:] = [(available, masks)]
        return self._boosted[0][1]

    def _pinned(self, recommend: Recommend, users: Users, n: int, allowed: ItemFilter) -> Offer:
        """In the order of their ranks, which neither boosts nor diversity may change."""
        pins = np.array([item for item, rank in self.policy.pins if rank <= n], np.int32)
        items = np.tile(pins, (len(users), 1))
        found = recommend(users, len(pins) + 1, allowed.among(listed_pairs(items, allowed.n_items)))
        is_pin = found.items[:, None, :] == items[:, :, None]
        scores = np.take_along_axis(found.scores, is_pin.argmax(axis=2), axis=1)
        standing = np.tile(np.arange(len(pins)) * 1e9, (len(users), 1))
        items[~is_pin.any(axis=2)] = NO_ITEM
        return Offer(items, scores, standing, np.ones(len(users), bool))

    def _with_pins_in_place(self, lists: TopK, n_pinned: np.ndarray) -> TopK:
        """Each row starts with its pins. One whose rank is past a short list's end closes it."""
        items, ranks = np.array(sorted(self.policy.pins)).T
        place = np.arange(lists.items.shape[1])
        others_above = ranks.take(np.searchsorted(items, lists.items), mode="clip") - 1 - place
        keys = np.where(place < n_pinned[:, None], others_above - 0.5, place - n_pinned[:, None])
        keys[lists.items == NO_ITEM] = np.inf
        return _ordered(lists, np.argsort(keys, axis=1, kind="stable"))


def _sizes(lists: TopK) -> np.ndarray:
    return (lists.items != NO_ITEM).sum(axis=1)


def _ordered(lists: TopK, order: np.ndarray) -> TopK:
    return TopK(*(np.take_along_axis(each, order, axis=1) for each in lists))


@kernel(nogil=True)
def _extend(
    lists: TopK,
    offer: Offer,
    kind_of: np.ndarray,
    kinds: Rows,
    limits: np.ndarray,
    penalties: np.ndarray,
) -> None:
    """Fills up each of the `lists`, always with the offered item that has room and
    the best standing after penalties. It strikes out the offered items that it is done with.
    """
    (items, scores), (offered, offered_scores, standing, _) = lists, offer
    counts = np.zeros(len(limits), np.int32)

    def values(item: int) -> np.ndarray:
        return kinds.values[kinds.starts[kind_of[item]] : kinds.starts[kind_of[item] + 1]]

    def count(item: int, step: int) -> None:
        for value in values(item):
            counts[value] += step

    for user in range(len(items)):
        size, first = 0, 0
        while size < items.shape[1] and items[user, size] != NO_ITEM:
            count(items[user, size], 1)
            size += 1
        while size < items.shape[1]:
            best, least = -1, np.inf
            for place in range(first, offered.shape[1]):
                if offered[user, place] == NO_ITEM:
                    first += place == first
                    continue
                if standing[user, place] >= least:
                    break
                cost = standing[user, place]
                for value in values(offered[user, place]):
                    cost += penalties[value] * counts[value]
                    if counts[value] >= limits[value]:
                        cost, offered[user, place] = np.inf, NO_ITEM
                if cost < least:
                    best, least = place, cost
            if best < 0:
                break
            items[user, size], scores[user, size] = offered[user, best], offered_scores[user, best]
            count(offered[user, best], 1)
            size, offered[user, best] = size + 1, NO_ITEM
        for place in range(size):
            count(items[user, place], -1)
