"""What is known about users and items at one cut-off, as flat arrays.

Time is counted in days since 1970-01-01 on the local calendar, with the time of day as the
fraction. Domain 0 is the target; sources are numbered from 1.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from recsys.data.policy import Repeats
from recsys.data.process_group import SINGLE_PROCESS, ProcessGroup

if TYPE_CHECKING:  # it brings Numba, which reading a table does not need
    from recsys.data.neighbours import Neighbours

TARGET = 0
STRANGER = -1
MAX_POSITIONS = 1 << 22


@dataclass(frozen=True)
class Timeline:
    """Interval k is [cutoffs[k + 1], cutoffs[k]), so 0 is the newest. The oldest has no start.

    Cut-offs are float64 days, a whole number apart, at the run's time of day. The "days" of events
    and launches begin at that time too, so no cut-off divides one.

    Data without time has one cut-off, day 1, and every event at time 0.
    """

    cutoffs: np.ndarray
    timed: bool = True

    @classmethod
    def untimed(cls) -> Self:
        return cls(np.array([1.0]), timed=False)

    @property
    def as_of(self) -> float:
        return float(self.cutoffs[0])

    @property
    def n_intervals(self) -> int:
        return len(self.cutoffs)

    def interval_of(self, time: np.ndarray) -> np.ndarray:
        return np.searchsorted(-self.cutoffs[1:], -time, side="left")

    def day_of(self, time: np.ndarray) -> np.ndarray:
        """When the day began that holds each time."""
        time_of_day = self.as_of % 1
        return np.floor(time - time_of_day) + time_of_day


def rows_of_users(user: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the `wanted` users' rows lie in a sorted column, and each row's place in `wanted`."""
    wanted = np.asarray(wanted, user.dtype)
    starts = np.searchsorted(user, wanted, side="left")
    sizes = np.searchsorted(user, wanted, side="right") - starts
    return _ranges(starts, sizes), np.repeat(np.arange(len(wanted), dtype=np.int32), sizes)


def _ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    positions = np.repeat(starts - np.cumsum(sizes) + sizes, sizes)
    return np.add(positions, np.arange(len(positions)), out=positions)


@dataclass(frozen=True)
class UserRows:
    """Columns of equal length, sorted by `user`."""

    user: np.ndarray

    def __len__(self) -> int:
        return len(self.user)

    def where(self, keep: np.ndarray) -> Self:
        """The rows in a mask, or at some positions."""
        return type(self)(**self._columns_at(keep, [each.name for each in fields(self)]))

    def _columns_at(self, keep: np.ndarray, names: list[str]) -> dict[str, Any]:
        # An uneven mask is slow to apply, so it is read once. Positions take more memory.
        if keep.dtype == bool and len(keep) == len(self) <= MAX_POSITIONS:
            keep = np.flatnonzero(keep)
        return {name: getattr(self, name)[keep] for name in names}

    def of_users(self, rows: np.ndarray) -> Self:
        """The rows of the given users, who are renumbered 0, 1, ... in the order given."""
        positions, renumbered = rows_of_users(self.user, rows)
        return replace(self.where(positions), user=renumbered)


@dataclass(frozen=True)
class Events(UserRows):
    """Target events: one row per user, item and day, sorted by user, time and item.

    item      int32
    time      float64, of the day's last event
    weight    float32, interest shown: the summed event weights, 0 for a low rating
    goal      bool, a liked event of a type that the lists are to predict
    had       bool, an event after which the item is not recommended again
    """

    item: np.ndarray
    time: np.ndarray
    weight: np.ndarray
    goal: np.ndarray
    had: np.ndarray

    def before(self, day: float) -> Self:
        """The events as a run on that day had them."""
        return self.where(self.time < day)

    def standing(self) -> Self:
        """Without the days that hold only returns and what returns took back."""
        return self

    def settled(self) -> "Events":
        """In less memory, without what it would take to go back to an earlier cut-off."""
        return Events(*(getattr(self, each.name) for each in fields(Events)))


class Verdict(IntEnum):
    """What a day's last rating said of a pair. SETTLED: no cut-off sees the pair otherwise."""

    SETTLED = 0
    UNRATED = 1
    LIKED = 2
    DISLIKED = 3


@dataclass(frozen=True)
class RatedEvents(Events):
    """Events among which a rating changes what a pair's other days count for.

    `full_weight` and `full_goal` hold unless the pair's latest rating is low.
    """

    full_weight: np.ndarray
    full_goal: np.ndarray
    verdict: np.ndarray

    def before(self, day: float) -> Self:
        past = super().before(day)
        rows = np.flatnonzero(past.verdict != Verdict.SETTLED)
        keys = past.user[rows].astype(np.int64) << 32 | past.item[rows]
        pair, verdict = np.unique(keys, return_inverse=True)[1], past.verdict[rows]
        rated, latest = np.flatnonzero(verdict != Verdict.UNRATED), np.full(len(rows), -1)
        np.maximum.at(latest, pair[rated], rated)
        counts = ((latest < 0) | (verdict[latest] == Verdict.LIKED))[pair]
        past.weight[rows] = past.full_weight[rows] * counts
        past.goal[rows] = past.full_goal[rows] & counts
        return past


@dataclass(frozen=True)
class Revisions:
    """What later events took from earlier rows of `NetEvents`, one row for each change.

    row       int32, the `revision` of the row that changed
    at        float64, when
    weight    float32, the interest that a return took
    goal      bool, whether that was of a type to predict
    had       bool: the row is a return, and kept its item out of lists until this new purchase
    """

    row: np.ndarray
    at: np.ndarray
    weight: np.ndarray
    goal: np.ndarray
    had: np.ndarray


@dataclass(frozen=True)
class NetEvents(RatedEvents):
    """The events of a log with returns, less what those took back.

    void       bool, the day has only returns and what returns took back
    revision   int32, a number for `revisions` to know the row by, or -1
    """

    void: np.ndarray
    revision: np.ndarray
    revisions: Revisions

    def where(self, keep: np.ndarray) -> Self:
        names = [each.name for each in fields(self) if each.name != "revisions"]
        return replace(self, **self._columns_at(keep, names))

    def standing(self) -> Self:
        return self.where(~self.void)

    def settled(self) -> Self:
        return self

    def before(self, day: float) -> Self:
        past, changes = self.where(self.time < day), self.revisions
        rows, undone = np.flatnonzero(past.revision >= 0), changes.at >= day
        own = past.revision[rows]

        def given_back(values: np.ndarray) -> np.ndarray:
            return np.bincount(changes.row, values * undone, own.max(initial=0) + 1)[own]

        for column in (past.weight, past.full_weight):
            column[rows] += given_back(changes.weight)
        for column in (past.goal, past.full_goal):
            column[rows] |= given_back(changes.goal) > 0
        past.had[rows] |= given_back(changes.had) > 0
        past.void[rows] &= given_back(~changes.had) == 0
        kept = Revisions(*(column[~undone] for column in vars(changes).values()))
        return RatedEvents.before(replace(past, revisions=kept), day)


@dataclass(frozen=True)
class Ratings(UserRows):
    """One row per user and item, sorted by both. `user` is the number in training.

    item      int32
    rating    float32, on any scale
    time      float64 days; 0 in data without time
    """

    item: np.ndarray
    rating: np.ndarray
    time: np.ndarray


@dataclass(frozen=True)
class Stored:
    """The columns of some `Counts` that change within a user's rows of one domain."""

    interval: np.ndarray
    feature: np.ndarray
    count: np.ndarray


@dataclass(frozen=True)
class Runs(UserRows):
    """For each user and domain with any counts: they are the stored rows `start` to `end`."""

    domain: np.ndarray
    start: np.ndarray
    end: np.ndarray


@dataclass(frozen=True)
class Counts(UserRows):
    """Source activity: one row per user, domain, interval and feature, sorted in that order.

    `count` is float32 and the other columns are integers.
    """

    domain: np.ndarray
    interval: np.ndarray
    feature: np.ndarray
    count: np.ndarray

    @classmethod
    def empty(cls) -> "Counts":
        none = np.zeros(0, np.int32)
        return Counts(none, none, none, none, np.zeros(0, np.float32))

    @cached_property
    def view(self) -> "CountsView":
        is_edge = np.ones(len(self) + 1, bool)
        is_edge[1:-1] = (self.user[1:] != self.user[:-1]) | (self.domain[1:] != self.domain[:-1])
        edges = np.flatnonzero(is_edge)
        start, end = edges[:-1], edges[1:]
        runs = Runs(self.user[start], self.domain[start], start, end)
        return CountsView(Stored(self.interval, self.feature, self.count), runs)

    def of_users(self, rows: np.ndarray) -> "CountsView":
        return CountsView(self.view.stored, self.view.runs.of_users(rows), self.view.ago)

    def earlier(self, intervals: int) -> "CountsView":
        stored, runs, ago = self.view.stored, self.view.runs, self.view.ago + intervals
        low, high = runs.start, runs.end
        while (is_open := low < high).any():  # a binary search in all runs at once
            middle = (low + high) // 2
            is_newer = is_open & (stored.interval.take(middle, mode="clip") < ago)
            low, high = np.where(is_newer, middle + 1, low), np.where(is_newer, high, middle)
        return CountsView(stored, replace(runs, start=low).where(low < runs.end), ago)


class CountsView(Counts):
    """Some `runs` of the `stored` counts, as they stood `ago` intervals back.

    Counts can be many times the events, and each cut-off of training reads few of them. So a
    column is copied only when it is first read.
    """

    stored: Stored
    runs: Runs
    ago: int

    def __init__(self, stored: Stored, runs: Runs, ago: int = 0) -> None:
        vars(self).update(stored=stored, runs=runs, ago=ago)

    def __len__(self) -> int:
        return int((self.runs.end - self.runs.start).sum())

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in _COUNT_COLUMNS:
            raise AttributeError(name)
        sizes = self.runs.end - self.runs.start
        if name in ("user", "domain"):
            column = np.repeat(getattr(self.runs, name), sizes)
        else:
            column = getattr(self.stored, name)[_ranges(self.runs.start, sizes)]
        if name == "interval":
            column -= self.ago
        return vars(self).setdefault(name, column)

    @property
    def view(self) -> "CountsView":
        return self

    def where(self, keep: np.ndarray) -> Counts:  # type: ignore[override]
        return Counts(**self._columns_at(keep, _COUNT_COLUMNS))


_COUNT_COLUMNS = [each.name for each in fields(Counts)]


@dataclass(frozen=True)
class Segments(UserRows):
    """The user attributes that models learn from: a row per user, attribute and value, all int32.

    A value is a label, or a range of numbers, that many users share. An attribute numbers its own.
    """

    attribute: np.ndarray
    value: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(*np.zeros((3, 0), np.int32))


@dataclass(frozen=True)
class Users:
    """Some users and all they did. The `user` column of each table is a position in `index`.

    index     each user's number in training, or STRANGER
    topics    summed topic shares of their posts; a post adds up to 1
    terms     counts of words, or of another catalogue's items for a source without text
    segments  who they are, by the users file
    """

    index: np.ndarray
    events: Events
    topics: Counts
    terms: Counts
    segments: Segments = field(default_factory=Segments.empty, kw_only=True)

    def __len__(self) -> int:
        return len(self.index)

    def select(self, rows: np.ndarray) -> "Users":
        return Users(
            self.index[rows],
            self.events.of_users(rows),
            self.topics.of_users(rows),
            self.terms.of_users(rows),
            segments=self.segments.of_users(rows),
        )

    def in_views(self) -> "Users":
        """In three fifths of the memory, for as long as few of the counts are read."""
        return replace(self, topics=self.topics.view, terms=self.terms.view)

    def as_new(self) -> "Users":
        """The same people as strangers with their whole target side hidden."""
        nothing = self.events.where(np.zeros(0, np.int64))
        strangers = np.full_like(self.index, STRANGER)
        return Users(strangers, nothing, self.topics, self.terms, segments=self.segments)

    def forgetting(self, marked: np.ndarray) -> "Users":
        """With strangers, of whom nothing is known, in place of the `marked` (users,) ones."""
        events, topics, terms, segments = self.events, self.topics, self.terms, self.segments
        return Users(
            np.where(marked, np.int32(STRANGER), self.index),
            events.where(~marked[events.user]),
            topics.where(~marked[topics.user]),
            terms.where(~marked[terms.user]),
            segments=segments.where(~marked[segments.user]),
        )

    @cached_property
    def has_history(self) -> np.ndarray:
        return np.bincount(self.events.user[self.events.weight > 0], minlength=len(self)) > 0

    @cached_property
    def has_source(self) -> np.ndarray:
        return np.bincount(self.terms.view.runs.user, minlength=len(self)) > 0

    @cached_property
    def has_segments(self) -> np.ndarray:
        return np.bincount(self.segments.user, minlength=len(self)) > 0

    @property
    def has_side_information(self) -> np.ndarray:
        """Whether anything but their target events could make their list personal."""
        return self.has_source | self.has_segments

    def matrix(self, n_items: int, values: np.ndarray | None = None) -> sparse.csr_array:
        """(users, items) float32: `values`, one per event, summed by pair. Default: the weights."""
        events = self.events
        data = (events.weight if values is None else values).astype(np.float32)
        summed = sparse.csr_array((data, (events.user, events.item)), shape=(len(self), n_items))
        summed.eliminate_zeros()
        return summed


@dataclass(frozen=True)
class Attributes:
    """The item attributes that models learn from, in the order of their names.

    labels    per categorical attribute, (items, values) float32 ones; a row may have none or
              several. A value that only one item has is left out
    numbers   (items, numeric attributes) float32, NaN where missing; a date is in days since 1970

    A column of whole numbers is in both, since it may be a code or a quantity.
    """

    labels: tuple[sparse.csr_array, ...]
    numbers: np.ndarray

    @classmethod
    def empty(cls, n_items: int) -> Self:
        return cls((), np.zeros((n_items, 0), np.float32))

    def __len__(self) -> int:
        return len(self.labels) + self.numbers.shape[1]

    def without(self, emptied: np.ndarray) -> Self:
        """With no values for the items in the mask `emptied`."""
        if not self:
            return self
        labels = tuple(_without_rows(each, emptied) for each in self.labels)
        return type(self)(labels, np.where(emptied[:, None], np.float32(np.nan), self.numbers))


_NO_ATTRIBUTES = Attributes.empty(0)


@dataclass(frozen=True)
class Catalogue:
    """Every item known at the snapshot's date.

    available_from    (items,) float64; -inf for a listed item that has no date
    available_until   (items,) float64, exclusive; inf if there is no end
    launch            (items,) float64, its stated first day or else that of its first event;
                      inf if it has neither
    topics            (items, topics) float32; rows sum to 1, or to 0 without a known word
    terms             (items, terms) word counts, in the vocabulary that the sources use too
    attributes        as the items file has them today, whatever the snapshot's date
    """

    available_from: np.ndarray
    available_until: np.ndarray
    launch: np.ndarray
    topics: np.ndarray
    terms: sparse.csr_array
    attributes: Attributes = _NO_ATTRIBUTES

    def __post_init__(self) -> None:
        if not self.attributes:
            object.__setattr__(self, "attributes", Attributes.empty(len(self)))

    def __len__(self) -> int:
        return len(self.launch)

    def available(self, day: float) -> np.ndarray:
        return (self.available_from < day) & (day < self.available_until)

    def before(self, day: float) -> Self:
        """An item that was not out by then has no launch, no text and no attributes."""
        is_out = self.available_from < day
        dated = replace(self, launch=np.where(self.launch < day, self.launch, np.inf))
        if is_out.all():
            return dated
        topics, terms = self.topics * is_out[:, None], _without_rows(self.terms, ~is_out)
        return replace(
            dated, topics=topics, terms=terms, attributes=self.attributes.without(~is_out)
        )


@dataclass(frozen=True)
class Snapshot:
    """A ranker's training data. Every row is dated before `as_of`.

    There may be no sources, no topics and no terms. `users.index` is 0, 1, ..., unless other
    workers hold some of the users. `neighbours` reads the Jaccard table of exactly these events, so
    a snapshot that hides any of them has none. `sampled` (users,) is given if the source rows of
    only some users were read; the others are not trained or validated on. `n_segments` has the
    number of values of each user attribute. `further_repeats` are the kinds of list that are
    wanted beside that of `events.had`, for a ranker that learns each apart.
    """

    timeline: Timeline
    catalogue: Catalogue
    users: Users
    n_sources: int = 0
    neighbours: Callable[[], "Neighbours"] | None = None
    sampled: np.ndarray | None = None
    n_segments: tuple[int, ...] = ()
    further_repeats: tuple[Repeats, ...] = ()

    @property
    def n_users(self) -> int:
        return len(self.users)

    @property
    def n_items(self) -> int:
        return len(self.catalogue)

    @property
    def n_topics(self) -> int:
        return self.catalogue.topics.shape[1]

    @property
    def n_terms(self) -> int:
        return self.catalogue.terms.shape[1]

    def earlier(self, intervals: int) -> "Snapshot":
        """The data as it stood that many intervals ago. Users and items keep their numbers."""
        timeline = replace(self.timeline, cutoffs=self.timeline.cutoffs[intervals:])
        users = self.users
        return Snapshot(
            timeline,
            self.catalogue.before(timeline.as_of),
            Users(
                users.index,
                users.events.before(timeline.as_of),
                users.topics.earlier(intervals),
                users.terms.earlier(intervals),
                segments=users.segments,
            ),
            self.n_sources,
            sampled=self.sampled,
            n_segments=self.n_segments,
            further_repeats=self.further_repeats,
        )

    def settled(self) -> "Snapshot":
        """In less memory, without what it would take to go back to an earlier cut-off."""
        return replace(self, users=replace(self.users, events=self.users.events.settled()))

    def with_events(self, keep: np.ndarray) -> "Snapshot":
        users = replace(self.users, events=self.users.events.where(keep))
        return replace(self, users=users, neighbours=None)

    def hiding(self, hidden: np.ndarray, group: ProcessGroup = SINGLE_PROCESS) -> "Snapshot":
        """As if those events had not happened, so they do not launch an item that has no date."""
        events, catalogue = self.users.events.where(~hidden), self.catalogue
        first = np.full(self.n_items, np.inf)
        np.minimum.at(first, events.item, self.timeline.day_of(events.time))
        is_dated = np.isfinite(catalogue.available_from)
        launch = np.where(is_dated, catalogue.launch, group.min(first))
        users = replace(self.users, events=events)
        return replace(
            self, catalogue=replace(catalogue, launch=launch), users=users, neighbours=None
        )


def _without_rows(matrix: sparse.csr_array, emptied: np.ndarray) -> sparse.csr_array:
    rest = matrix.copy()
    rest.data[np.repeat(emptied, np.diff(matrix.indptr))] = 0
    rest.eliminate_zeros()
    return rest
