"""Add what a user has done since training, so that a stranger gets a list without retraining."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from recsys.config.lists import MAX_TOP_N
from recsys.config.section import unknown_name
from recsys.data.ids import Id, as_id, as_ids, is_missing, listed
from recsys.data.snapshot import Counts, Events, Timeline, Users
from recsys.data.state import COLUMN_TYPES, EVENTS, Columns, join_parts
from recsys.errors import InputError
from recsys.serving.artifact import Artifact
from recsys.serving.rules import Attributes
from recsys.serving.text_model import COUNT_UNIT

MAX_ENTRIES = 10_000
MAX_POST_LENGTH = 100_000
_COUNT_KEYS = ["user", "domain", "interval", "feature"]
_MERGES: dict[str, np.ufunc] = {
    "count": np.add,
    "weight": np.add,
    "time": np.maximum,
    "goal": np.logical_or,
    "had": np.logical_or,
}


@dataclass(frozen=True, init=False)
class Request:
    """A user, and what the model does not know of them yet. One value may stand for a list of it.

    Args:
        user: An id, known or not. A number means its decimal text, as in the inputs.
        posts: Up to 10,000 texts, or item ids for a source without text. Empty ones are skipped.
        source: Where the posts are from; by default the first source.
        recent_items: Up to 10,000 ids, oldest first. Each counts as a typical event of the log,
            and one that the model does not know is skipped.
        attributes: Each name's values, in place of the stored ones, for `rules.match` and for
            the attributes that the model learned from.
        list: The name of a list in the config; by default that of the table `recommendations`.
        exclude: Up to 10,000 ids to leave out.
        items: Up to 1,000 ids to put in order, such as a search's results. Those that the model
            does not know, or that the rules forbid, are left out.
        basket: Up to 10,000 ids. The list has what goes with them first, and none of them.

    Raises:
        InputError: An id is missing, a fraction, or a float too large to be exact.
    """

    user: str
    posts: Sequence[str]
    source: str | None
    recent_items: Sequence[str]
    attributes: Attributes
    list: str | None
    exclude: Sequence[str]
    items: Sequence[str] | None
    basket: Sequence[str]

    def __init__(
        self,
        user: Id,
        posts: Id | Iterable[Id] = (),
        source: str | None = None,
        recent_items: Id | Iterable[Id] = (),
        attributes: Mapping[str, Id | Iterable[Id]] | None = None,
        *,
        list: str | None = None,
        exclude: Id | Iterable[Id] = (),
        items: Id | Iterable[Id] | None = None,
        basket: Id | Iterable[Id] = (),
    ) -> None:
        if not isinstance(attributes, Mapping | None):
            raise InputError('attributes must map names to values, as in {"chamber": "House"}.')
        written = [post for post in listed(posts, "posts") if not is_missing(post)]
        vars(self).update(
            user=as_id(user, "user"),
            posts=[post for post in as_ids(written, "posts") if post],
            source=None if is_missing(source) else as_id(source, "source"),
            recent_items=as_ids(recent_items, "recent_items"),
            attributes={name: _values(each, name) for name, each in (attributes or {}).items()},
            list=None if is_missing(list) else as_id(list, "list") or None,
            exclude=as_ids(exclude, "exclude"),
            items=None if items is None else as_ids(items, "items"),
            basket=as_ids(basket, "basket"),
        )

    def on_list(self, name: str) -> "Request":
        """The same request, for that list unless it names another."""
        given: dict[str, Any] = vars(self) | {"list": self.list or name}
        return Request(**given)


def _values(attribute: Id | Iterable[Id], name: str) -> list[str]:
    """Without outer spaces, like the stored ones. Unlike an id, a value may be a fraction."""
    return [
        str(each)
        if isinstance(each, float | np.floating) and each % 1 > 0
        else as_id(each, name).strip()
        for each in listed(attribute, name)
    ]


def users_of(artifact: Artifact, requests: Sequence[Request]) -> Users:
    """Their stored state, plus what each request adds, dated just before the model's date."""
    index = artifact.index
    stored = artifact.state.users(index.user_numbers([request.user for request in requests]))
    events, topics, terms = [vars(stored.events)], [vars(stored.topics)], [vars(stored.terms)]
    for row, request in enumerate(requests):
        _check_size(request)
        if recent := [*request.recent_items, *request.basket]:
            events.append(_events(artifact, row, recent))
        if request.posts:
            domain = _domain(artifact, request.source)
            nothing: Sequence[str | None] = [None] * len(request.posts)
            is_text = domain not in artifact.text_model.catalogue_domains
            texts, items = (request.posts, nothing) if is_text else (nothing, request.posts)
            encoded = artifact.text_model.encode(domain, texts, items)
            for parts, counts in zip((topics, terms), encoded, strict=True):
                parts.append(_newest_interval(row, domain, counts))
    given = [request.attributes for request in requests]
    return Users(
        stored.index,
        _merged_events(events, artifact.index.timeline) if len(events) > 1 else stored.events,
        _merged_counts(topics) if len(topics) > 1 else stored.topics,
        _merged_counts(terms) if len(terms) > 1 else stored.terms,
        segments=index.segments(stored.index, given) if any(given) else stored.segments,
    )


def _check_size(request: Request) -> None:
    if len(request.items or ()) > MAX_TOP_N:
        raise InputError(f"User {request.user}: give at most {MAX_TOP_N:,} items to put in order.")
    given = (request.posts, request.recent_items, request.exclude, request.basket)
    if max(map(len, given)) > MAX_ENTRIES:
        raise InputError(f"User {request.user}: give at most {MAX_ENTRIES:,} posts or items.")
    if any(len(post) > MAX_POST_LENGTH for post in request.posts):
        raise InputError(f"User {request.user}: a post is over {MAX_POST_LENGTH:,} characters.")


def _domain(artifact: Artifact, source: str | None) -> int:
    sources = artifact.index.sources
    if not sources:
        raise InputError("This model was trained without a source, so it cannot use posts.")
    if source is not None and source not in sources:
        raise InputError(unknown_name("source", source, sources))
    return sources.index(source) + 1 if source else 1


def _events(artifact: Artifact, row: int, ids: Sequence[str]) -> Columns:
    """Oldest first, a second apart. Items newer than the model say nothing to it."""
    items, timeline = artifact.index.item_numbers(ids), artifact.index.timeline
    items = items[items >= 0]
    times = (timeline.as_of - np.arange(len(items), 0, -1) / 86_400) * timeline.timed
    yes = np.ones(len(items), bool)
    user, weight = np.full(len(items), row), np.full(len(items), artifact.state.typical_weight)
    return {"user": user, "item": items, "time": times, "weight": weight, "goal": yes, "had": yes}


def _newest_interval(row: int, domain: int, posts: sparse.csr_array) -> Columns:
    units = posts.sum(axis=0)
    features = np.flatnonzero(units)
    constants = {"user": row, "domain": domain, "interval": 0}
    columns = {name: np.full(len(features), value) for name, value in constants.items()}
    return columns | {"feature": features, "count": units[features] * COUNT_UNIT}


def _merged_counts(parts: list[Columns]) -> Counts:
    rows = join_parts(parts, dict.fromkeys(_COUNT_KEYS, "i4") | {"count": "f4"})
    return Counts(**_grouped(rows, [rows[key] for key in _COUNT_KEYS]))


def _merged_events(parts: list[Columns], timeline: Timeline) -> Events:
    rows = join_parts(parts, COLUMN_TYPES[EVENTS])
    daily = Events(**_grouped(rows, [rows["user"], rows["item"], timeline.day_of(rows["time"])]))
    return daily.where(np.lexsort((daily.item, daily.time, daily.user)))


def _grouped(rows: Columns, keys: list[np.ndarray]) -> Columns:
    """One row per distinct `keys`, in their order. pandas would take milliseconds for a few."""
    order = np.lexsort(keys[::-1])
    starts = np.flatnonzero(np.any([np.diff(key[order], prepend=np.nan) for key in keys], axis=0))
    return {
        name: _MERGES[name].reduceat(column[order], starts)
        if name in _MERGES
        else column[order[starts]]
        for name, column in rows.items()
    }
