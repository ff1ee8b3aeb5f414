"""The interface of a model that orders items for a user."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.holdout import Holdout
from recsys.data.policy import Repeats
from recsys.data.snapshot import Snapshot, Users
from recsys.errors import TrainingError
from recsys.models.base import Model, SettingsT, Start

# More than a reason names, since some may share a title.
NEAR_ITEMS = 4
# An item that adds less than this share of what the nearest adds is no reason.
NEAR_SHARE = 0.25


class Basis(IntEnum):
    """What a list rests on."""

    POPULAR = 0
    SOURCE = 1
    HISTORY = 2
    ATTRIBUTES = 3


# A night makes millions of these two, and a frozen dataclass is slow to make.
@dataclass(slots=True, unsafe_hash=True)
class NearItems:
    """The `listed` item is near these other items of the user's own, the nearest first."""

    listed: int
    items: tuple[int, ...]


@dataclass(frozen=True)
class Repeat:
    """The user has shown interest in this very item before."""


@dataclass(slots=True, unsafe_hash=True)
class SourceActivity:
    """The item fits what the user does on a source domain, on this topic if one stands out.

    `item_terms` has the numbers of the words in the item's text.
    """

    domain: int
    topic: int | None = None
    item_terms: np.ndarray | tuple[()] = field(default=(), compare=False)


@dataclass(frozen=True)
class Rising:
    """The item scored for its recent growth, whoever the user is."""


@dataclass(frozen=True)
class Popular:
    """The item scored for its count, whoever the user is."""


@dataclass(frozen=True)
class Phrase:
    """Any other reason, in the words that users are to see. A site words it by its `code`."""

    text: str
    code: str = "other"


Reason = NearItems | Repeat | SourceActivity | Rising | Popular | Phrase
LIKE_YOU = Phrase("Popular with people like you", "similar_users")


class TopK(NamedTuple):
    """Each user's items, best first.

    items    (users, k) int32, padded with NO_ITEM
    scores   (users, k) float32, padded with -inf
    """

    items: np.ndarray
    scores: np.ndarray

    @classmethod
    def empty(cls, n_users: int, k: int) -> "TopK":
        shape = (n_users, k)
        return cls(np.full(shape, NO_ITEM, np.int32), np.full(shape, -np.inf, np.float32))


class Embeddings(Protocol):
    """Users and items in one space, where a larger dot product is a better match."""

    def embed_users(self, users: Users) -> np.ndarray:
        """(users, size), for users as `Ranker.recommend` takes them. 0 if nothing is known."""

    def embed_items(self, items: np.ndarray) -> np.ndarray:
        """(items, size), for item numbers (items,). 0 if nothing is known."""


class Ranker(Model[SettingsT], ABC):
    """A model that gives each user their k best items, as of the date of the data last seen.

    What it gives a user never depends on who else is in the block. A model that scores the whole
    catalogue at once is simpler to write as a `DenseRanker`.
    """

    serves_new_users: ClassVar[bool] = False
    """Whether it can rank for a user with no target history."""

    needs: ClassVar[frozenset[str]] = frozenset()
    """What the data must have, out of "time", "sources", "topics" and "repeats"."""

    grid: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    """For a model that fits in a moment on events alone: settings that a backtest tries in full."""

    stops_by_validation: ClassVar[bool] = False
    """Whether `fit` uses the holdout, so that backtests must give it one too."""

    uses_attributes: ClassVar[bool] = False
    """Whether it learns from `Catalogue.attributes` and `Users.segments`."""

    uses_neighbours: ClassVar[bool] = False
    """Whether `fit` reads `Snapshot.neighbours`, so that Spark must compute them first."""

    keeps_papers_interval: ClassVar[bool] = False
    """Whether it counts in intervals as a paper defines it, and so gets 14d if none is stated."""

    samples_sources: ClassVar[bool] = False
    """Whether the source rows of a large sample of the users will do for training."""

    fits_in_threads: ClassVar[bool] = False
    """Whether `fit` has threads of its own, beside which those of BLAS would only spin."""

    leaders: tuple[int, ...] = ()
    """After a fit, per cohort: the number of a simple rule that orders its lists instead, or -1."""

    @abstractmethod
    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> object | None:
        """Learn from `data`.

        Args:
            data: The training data, or this worker's share of its users.
            holdout: What came next, to stop by. `data` is then its `past`.
            start: An earlier model's weights, to go on from. A model may ignore them.

        Returns:
            A checkpoint for `refit`, or None if that starts afresh.
        """

    def refit(
        self, data: Snapshot, checkpoint: object | None = None, start: Start | None = None
    ) -> None:
        """After fitting on a holdout's past, catch up with the whole `data`.

        Args:
            data: The training data, with the events that were held out.
            checkpoint: What that `fit` returned.
            start: As for `fit`.
        """
        self.curves.clear()
        self.fit(data, start=start)

    def fitted_copy(self, data: Snapshot) -> Self:
        """A copy that knows users and items from `data` alone. This ranker stays as it is."""
        other = type(self)(self.settings, self.runtime)
        other.fit(data)
        return other

    def with_tie_break(self, popularity: np.ndarray) -> Self:
        """The same model, putting the higher `popularity` (items,) first among equal scores.

        A model whose scores hardly ever tie returns itself.
        """
        return self

    def for_repeats(self, repeats: Repeats) -> Self:
        """The same model, for a list that allows repeats or never has them.

        A model that scores alike for both, or has not learned that kind, returns itself.
        """
        return self

    def encode(self, users: Users) -> Users:
        """Do a block's per-user work once. The calls below take the result, or plain users."""
        return users

    @abstractmethod
    def recommend(self, users: Users, k: int, allowed: ItemFilter) -> TopK:
        """The best allowed items for a block of users.

        Args:
            users: Those whose `basis` the ranker can serve. There may be none.
            k: How many items each gets. It may exceed the catalogue.
            allowed: Has a row for each of the users.

        Returns:
            (users, k) items and finite scores. A row is short only if fewer items are allowed.
        """

    @abstractmethod
    def score(self, users: Users, items: np.ndarray) -> np.ndarray:
        """Score given pairs, on the scale of `recommend`.

        Args:
            users: As for `recommend`.
            items: (users, n), allowed or not. NO_ITEM pads a row, and its score is not read.

        Returns:
            (users, n) float32.
        """

    def candidates(self, users: Users, k: int, allowed: ItemFilter) -> np.ndarray | None:
        """The first stage of a two-stage ranker, so that evaluation can measure its recall.

        Args:
            users: As for `recommend`, and so are `k` and `allowed`.

        Returns:
            (users, n) the items that `recommend` chooses from, padded with NO_ITEM. None if it
            chooses from all.
        """
        return None

    @property
    def embeddings(self) -> Embeddings | None:
        """Its vectors, for export. None if it has none."""
        return None

    @property
    def scores_are_logits(self) -> bool:
        """Whether a softmax of a user's scores gives each item's share of their choices."""
        return False

    def basis(self, users: Users) -> np.ndarray:
        """A Basis per user. Unless `serves_new_users`, POPULAR hands the user to the fallback."""
        known = users.has_history & (users.index >= 0)
        return np.where(known, Basis.HISTORY, Basis.POPULAR)

    def explain(self, users: Users, items: np.ndarray) -> list[list[Reason]] | None:
        """Why each user got their items.

        Args:
            users: A block of users.
            items: (users, n), padded with NO_ITEM.

        Returns:
            Per user, a reason for each item at least up to the padding. None if it cannot tell.
        """
        return None


def blocks_of(n_users: int, size: int) -> Iterator[np.ndarray]:
    for start in range(0, n_users, size):
        yield np.arange(start, min(start + size, n_users))


def not_finite(ranker: Ranker) -> TrainingError:
    return TrainingError(f"{type(ranker).__name__} gave scores that are not finite.")
