"""The contracts of the default ranker's parts: candidate generators and feature groups.

Each is a frozen dataclass whose fields are what it fitted. Fields may be arrays, CSR matrices,
dataclasses or tuples of those, and other components. They are saved under their names.
"""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, wraps
from threading import Lock
from typing import Any, ClassVar, Self, TypeVar, cast, get_type_hints

import numpy as np
from torch import nn

from recsys.data.filters import ItemFilter
from recsys.data.process_group import ProcessGroup
from recsys.data.snapshot import Events, Snapshot
from recsys.memory import trim_heap
from recsys.models.ranking.base import Reason
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.users import UserEncoder, UserFeatures
from recsys.models.threads import in_order_and_apart

EVENTS_AT_ONCE, WHOLE_EVENTS = 1 << 19, 1 << 20
SAMPLED_USERS, SAMPLED_EVENTS = 60_000, 3_000_000
ComponentT = TypeVar("ComponentT", bound="Component")
PartT = TypeVar("PartT")
ArgumentT = TypeVar("ArgumentT")
ResultT = TypeVar("ResultT")


@dataclass(frozen=True)
class Context:
    """What a component is fitted on: all that was known at one cut-off.

    data      the snapshot. Only the `sampled` users are sure to have their source activity
    sampled   (users,) bool, a random sample of bounded size; on most logs, everybody
    group     the workers. `data` has this worker's users, so add up counts with `group.sum`
    asked     the only items that users will have had, or None; a table may leave out other rows
    """

    data: Snapshot
    sampled: np.ndarray
    encoder: UserEncoder
    settings: UnifiedSettings
    random: np.random.Generator
    group: ProcessGroup
    asked: np.ndarray | None = None
    _fitted: dict[type, Any] = field(default_factory=dict)
    _fitting: dict[type, Any] = field(default_factory=dict)

    def fitted(self, kind: type[ComponentT]) -> ComponentT:
        """That component, fitted once however many others use it."""
        with self._fitting.setdefault(kind, Lock()):
            if kind not in self._fitted:
                self._fitted[kind] = kind.fit(self)
        return cast(ComponentT, self._fitted[kind])

    def fit_side_by_side(self, kinds: Iterable[type["Component"]]) -> None:
        """As `fitted` on each in turn. Not with workers, who must call on each other in order."""

        def fit(kind: type[Component]) -> None:
            is_new = kind not in self._fitted
            self.fitted(kind)
            if is_new and not self._is_whole:
                trim_heap()  # one thread cannot reuse what the other has freed

        if self.group.size == 1:
            tables = dict.fromkeys(table for kind in kinds for table in kind.self_fitting())
            apart = [each for each in tables if each.fits_apart(self)]
            in_order_and_apart(fit, [each for each in tables if each not in apart], apart)

    def at(self, past: Snapshot, asked: np.ndarray, random: np.random.Generator) -> Self:
        """For an earlier cut-off. The timeless components that are fitted so far carry over."""
        kept = {kind: each for kind, each in self._fitted.items() if each.timeless}
        encoder = replace(self.encoder, cutoffs=past.timeline.cutoffs)
        sampled = sample_users(past, random, self.group)  # ours tells who came back since
        return type(self)(past, sampled, encoder, self.settings, random, self.group, asked, kept)

    @cached_property
    def first_time(self) -> float:
        """Rows from before `history` have no weight, like low ratings, and come before this."""
        events = self.data.users.events
        own = events.time.min(where=events.weight > 0, initial=np.inf, keepdims=True)
        return float(self.group.min(own)[0])

    def liked(self) -> Events:
        """The events of all this worker's users that show interest."""
        if self._is_whole:
            return self.sample.liked
        return self.encoder.encode(self.data.settled().users).liked

    def blocks(self) -> Iterator[UserFeatures]:
        """All of this worker's users, about EVENTS_AT_ONCE events at a time. At least one block.

        Workers have different numbers of blocks, so add up over `group` after the loop.
        """
        if self._is_whole:
            yield self.sample  # whose views are computed once for all components
            return
        users = self.data.users
        n_blocks = len(users.events) // EVENTS_AT_ONCE + 1
        for rows in np.array_split(np.arange(len(users)), n_blocks):
            yield self.encoder.encode(users if n_blocks == 1 else users.select(rows))

    @cached_property
    def sample(self) -> UserFeatures:
        """The sampled users, for work that costs a vector per user."""
        users, rows = self.data.users, np.flatnonzero(self.sampled)
        return self.encoder.encode(users if self.sampled.all() else users.select(rows))

    @cached_property
    def _is_whole(self) -> bool:
        """Whether the sample is everybody, and small enough for one block."""
        return len(self.data.users.events) <= WHOLE_EVENTS and bool(self.sampled.all())


def sample_users(data: Snapshot, random: np.random.Generator, group: ProcessGroup) -> np.ndarray:
    """(users,) bool. Those with a source side are drawn apart too, as they may be few.

    A single event says nothing of what goes together, so a crowd of such users is thinned out.
    """
    users, draws = data.users, random.random(data.n_users, np.float32)
    known = np.ones(len(users), bool) if data.sampled is None else data.sampled
    sizes, sampled = np.bincount(users.events.user, minlength=len(users)), np.zeros_like(known)
    regulars = known & (sizes > 1)
    few = np.clip(group.count(regulars.sum()), SAMPLED_USERS // 30, SAMPLED_USERS // 4)
    strata = [
        (regulars, SAMPLED_USERS),
        (known & ~regulars, few),
        (users.has_source, SAMPLED_USERS),
    ]
    for members, most in strata:
        n_users, n_events = group.count(members.sum()), group.count(sizes[members].sum())
        share = min(most / max(n_users, 1), SAMPLED_EVENTS / max(n_events, 1))
        sampled |= members & (draws < share)
    return sampled


class Component:
    """Anything that is fitted at a cut-off. Several others may share it."""

    needs: ClassVar[frozenset[str]] = frozenset()
    """Names from `Signals.fit`, such as "time" and "text". Data without them leaves it out."""

    switches: ClassVar[tuple[str, ...]] = ()
    """Settings that turn it off, besides its own name in `without`."""

    timeless: ClassVar[bool] = False
    """It does not look at who chose what, so one fit serves every cut-off."""

    @classmethod
    def fit(cls, context: Context) -> Self:
        """Called for each cut-off of training, and for the night's lists.

        The default suits a class whose fields are all components, or that has none.
        """
        return cls(*map(context.fitted, _kinds_of_fields(cls)))

    @classmethod
    def fits_apart(cls, context: Context) -> bool:
        """Whether its own `fit` may run in another thread: it draws nothing from `context.random`,
        and nor does anything that it fits.
        """
        return False

    @classmethod
    def self_fitting(cls) -> list[type["Component"]]:
        """The components with a `fit` of their own that `fit` starts with, in that order."""
        if cast(Any, cls.fit).__func__ is not cast(Any, Component.fit).__func__:
            return [cls]
        return [table for kind in _kinds_of_fields(cls) for table in kind.self_fitting()]


def _kinds_of_fields(kind: Any) -> list[type[Component]]:
    hints = get_type_hints(kind)
    return [hints[each.name] for each in fields(kind)]


class CandidateGenerator(Component, ABC):
    """Proposes items for the re-ranker to order."""

    weight: ClassVar[float] = 1.0
    """The say of each of its rankings when they are fused."""

    rankings: ClassVar[tuple[str, ...]] = ("",)
    """A name for each ranking, if there are several."""

    @abstractmethod
    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        """One or more rankings, at a cost per user that does not follow the catalogue.

        Args:
            users: a block of users.
            allowed: what each of them may get. Apply it before cutting a ranking short.
            n: how many candidates the fused ranking keeps.

        Returns:
            int32 arrays of (users, at most n) items, best first, padded with NO_ITEM.
        """

    @abstractmethod
    def score(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        """What its rankings are ordered by, for a night on which one of them orders the lists.

        Args:
            users: a block of users.
            items: (users, n) int32 item numbers.

        Returns:
            (users, n, rankings): above 0 for an item that the ranking would propose.
        """


class SparseGenerator(CandidateGenerator):
    """A generator that has scores for a bounded number of items per user."""

    @abstractmethod
    def scores(self, users: UserFeatures) -> PairValues:
        """A column for each ranking."""

    def generate(self, users: UserFeatures, allowed: ItemFilter, n: int) -> list[np.ndarray]:
        found = self.scores(users)
        return [found.best(scores, -(-n // 2), allowed) for scores in found.values.T]

    def score(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return self.scores(users).at(items)


class FeatureGroup(Component, ABC):
    """Gives the re-ranker some named columns."""

    reason: ClassVar[Reason | None] = None
    """What a list says of an item that this group lifted most. None: it gives no reasons."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """A name for each column. A class attribute will do."""

    @property
    def prior(self) -> Mapping[str, float]:
        """For some columns, a weight in the score before any training. Small logs stay near it."""
        return {}

    @abstractmethod
    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        """The columns for pairs of a user and a candidate.

        A value may depend on its own user and item alone. The re-ranker standardises each column,
        so take the logarithm of a count. Give 0 where nothing is known.

        Args:
            users: a block of users.
            items: (users, n) int32 item numbers.

        Returns:
            (users, n, columns) finite numbers.
        """

    def explain(
        self, users: UserFeatures, rows: np.ndarray, items: np.ndarray
    ) -> list[Reason | None]:
        """For pairs (rows[i], items[i]) that it lifted: why, or None to let another group say."""
        return [self.reason] * len(items)


class TrainedFeatureGroup(FeatureGroup):
    """A group with weights of its own, trained with the re-ranker. It adds a term to the score."""

    columns = ()

    def compute(self, users: UserFeatures, items: np.ndarray) -> np.ndarray:
        return np.zeros((*items.shape, 0), np.float32)

    @property
    @abstractmethod
    def item_inputs(self) -> np.ndarray:
        """(items, size) float32, the same at every cut-off."""

    @abstractmethod
    def user_inputs(self, users: UserFeatures) -> np.ndarray:
        """(users, ...) float32."""

    @abstractmethod
    def network(self, settings: UnifiedSettings, existing: bool) -> nn.Module:
        """From user inputs to vectors (users, size) and a penalty (users,) for the loss.

        The term is the product of the user's vector and the item's inputs. `existing` says whether
        it is for users with a history.
        """


def remembered(
    method: Callable[[PartT, ArgumentT], ResultT],
) -> Callable[[PartT, ArgumentT], ResultT]:
    """Keep a method's result for as long as its argument lives, such as a block of users."""
    name = f"_results_of_{method.__name__}"

    @wraps(method)
    def remembering(part: PartT, argument: ArgumentT) -> ResultT:
        results, key = vars(part).setdefault(name, {}), id(argument)
        if key not in results:
            owner = weakref.ref(part)  # no cycle, so that a cut-off's tables go at once

            def forget(_: object) -> None:
                getattr(owner(), name, {}).pop(key, None)

            results[key] = (weakref.ref(argument, forget), method(part, argument))
        return cast(ResultT, results[key][1])

    return remembering
