"""The numbering of users, items, domains and intervals at one date."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import ITEM, RECOMMENDATIONS, USER
from recsys.data.attribute_values import Cells, Segmentation, rows_of_values
from recsys.data.policy import HoldoutShare, ListPolicy, Removed, Repeats
from recsys.data.snapshot import STRANGER, Segments, Timeline
from recsys.storage import Place, make_folder, read_table, write_table

USERS_FILE = "users.parquet"
ITEMS_FILE = "items.parquet"
NUMBER = "number"
LISTABLE = "listable"
LAST_ACTIVE = "last_active"
USERS_PER_BUCKET = 4096
MIN_BUCKETS = 4
# Searching for an id costs about as much as hashing this many, and starting as much as 500 ids.
_HASHES_PER_SEARCH = 16
_SEARCH_OVERHEAD = 500


def attribute_column(name: str) -> str:
    return f"attribute {name}"


def listable_column(name: str) -> str:
    return f"listable in {name}"


def boost_column(name: str) -> str:
    return f"boost in {name}"


def segments_column(place: int) -> str:
    return f"segments {place}"


class RuleCounts(NamedTuple):
    """Of an allow or deny list: its ids, those that are items, and its rows if it is a file."""

    ids: int
    matched: int
    rows: int | None


@dataclass(frozen=True)
class Index:
    """Users and items are numbered in the order of their ids' UTF-8 bytes.

    users     number, user, the attributes that rules use, and each of the `segmentations`
    items     number, item, title, available_from, available_until, launch, last_active, and rules'
              attributes; listable says whether the item may be in any list at this date. A list
              with rules of its own has such a column too, and one with boosts has their factors
    policies  for the default list, and then for each named one
    id_rules  by its key in the config, what each list of ids met
    removed   by its key in the config, what each rule on items keeps out
    interval  the step of the timeline, such as 14d

    `segmentations` divide the users by the `learned_user_attributes`. One of those whose values too
    few users share has none, and a request may still name it.

    `learned_repeats` are the kinds of list that the ranker trains for, first that of
    `feedback.had`. With `unliked_are_repeats`, events that show no interest count as had in lists
    without repeats, since `feedback.had` names no type.
    """

    as_of: date
    timeline: Timeline
    timezone: str
    sources: list[str]
    users: pa.Table
    items: pa.Table
    policies: dict[str, ListPolicy] = field(default_factory=lambda: {RECOMMENDATIONS: ListPolicy()})
    id_rules: dict[str, RuleCounts] = field(default_factory=dict)
    interval: str | None = None
    segmentations: list[Segmentation] = field(default_factory=list)
    learned_user_attributes: list[str] = field(default_factory=list)
    learned_repeats: list[Repeats] = field(default_factory=lambda: [Repeats.AS_HAD])
    unliked_are_repeats: bool = False
    holdout: HoldoutShare = field(default_factory=HoldoutShare)
    removed: dict[str, Removed] = field(default_factory=dict)
    rule_notes: list[str] = field(default_factory=list)

    @property
    def moment(self) -> datetime:
        """`as_of` with its time of day."""
        return datetime.combine(self.as_of, time()) + timedelta(days=self.timeline.as_of % 1)

    @property
    def published(self) -> list[str]:
        """The lists in the table `lists`: the named ones, or else the default one."""
        return list(self.policies)[1:] or [RECOMMENDATIONS]

    @property
    def n_buckets(self) -> int:
        """Per-user state is stored by user number modulo this."""
        return max(MIN_BUCKETS, -(-len(self.users) // USERS_PER_BUCKET))

    @cached_property
    def listable(self) -> np.ndarray:
        return self.items[LISTABLE].to_numpy()

    def listable_in(self, name: str) -> np.ndarray:
        """(items,) bool, under that list's own rules too. Each call gives the same array."""
        return self._of_lists.get(listable_column(name), self.listable)

    def boosts_in(self, name: str) -> np.ndarray | None:
        """(items,) float32 factors, or None if that list has no boost."""
        return self._of_lists.get(boost_column(name))

    @cached_property
    def first_like(self) -> dict[str, str]:
        """For each list, the first that has the same rows, perhaps itself."""
        found, firsts = {}, dict[object, str]()
        for name, policy in self.policies.items():
            if policy.repeats == Repeats.AS_HAD:
                policy = replace(policy, repeats=self.learned_repeats[0])
            per_item = (self.listable_in(name), self.boosts_in(name))
            contents = (None if each is None else each.tobytes() for each in per_item)
            found[name] = firsts.setdefault(
                (repr(policy), policy.rotates and name, *contents), name
            )
        return found

    @cached_property
    def _of_lists(self) -> dict[str, np.ndarray]:
        names = {each(name) for name in self.policies for each in (listable_column, boost_column)}
        return {name: self.items[name].to_numpy() for name in names & {*self.items.column_names}}

    def users_of_bucket(self, bucket: int) -> np.ndarray:
        return np.arange(bucket, len(self.users), self.n_buckets, dtype=np.int32)

    def user_numbers(self, ids: Sequence[str] | pa.Array) -> np.ndarray:
        """(ids,) int32, with -1 for an unknown id. A few ids cost the same among any number."""
        return numbers_among(ids, self.users[USER])

    def item_numbers(self, ids: Sequence[str] | pa.Array) -> np.ndarray:
        """As `user_numbers`."""
        return numbers_among(ids, self.items[ITEM])

    def segments(
        self, numbers: np.ndarray, given: Sequence[Mapping[str, Sequence[str]]] = ()
    ) -> Segments:
        """Of these users, renumbered 0, 1, ... A stranger has none but those that are `given`.

        `given` has attributes per user, which replace the stored ones.
        """
        parts = [np.zeros((3, 0), np.int32)]
        for place, each in enumerate(self.segmentations):
            stored = self.users[segments_column(place)].take(pa.array(numbers, mask=numbers < 0))
            lists = stored.combine_chunks()
            if any(each.name in own for own in given):
                new = pa.array([own.get(each.name) for own in given], pa.list_(pa.string()))
                fresh = each.segments(Cells.of(new)).cast(lists.type)
                lists = pc.if_else(new.is_valid(), fresh, lists)
            user, value = rows_of_values(lists), np.asarray(pc.list_flatten(lists))
            parts.append(np.array([user, np.full(len(user), place), value], np.int32))
        rows = np.hstack(parts)
        return Segments(*rows.take(np.argsort(rows[0], kind="stable"), axis=1))

    def save(self, folder: Place) -> None:
        make_folder(folder)
        write_table(self.users, folder / USERS_FILE)
        write_table(self.items, folder / ITEMS_FILE)
        facts = {
            "as_of": self.as_of.isoformat(),
            "cutoffs": self.timeline.cutoffs.tolist(),
            "timed": self.timeline.timed,
            "timezone": self.timezone,
            "sources": self.sources,
            "policies": {name: asdict(each) for name, each in self.policies.items()},
            "id_rules": self.id_rules,
            "interval": self.interval,
            "segmentations": [asdict(each) for each in self.segmentations],
            "learned_user_attributes": self.learned_user_attributes,
            "learned_repeats": self.learned_repeats,
            "unliked_are_repeats": self.unliked_are_repeats,
            "holdout": self.holdout,
            "removed": self.removed,
            "rule_notes": self.rule_notes,
        }
        (folder / "index.json").write_text(json.dumps(facts))

    @classmethod
    def load(cls, folder: Place) -> Self:
        facts = json.loads((folder / "index.json").read_text())
        return cls(
            date.fromisoformat(facts["as_of"]),
            Timeline(np.array(facts["cutoffs"], np.float64), facts["timed"]),
            facts["timezone"],
            facts["sources"],
            read_table(folder / USERS_FILE).combine_chunks(),
            read_table(folder / ITEMS_FILE).combine_chunks(),
            {name: ListPolicy.from_json(each) for name, each in facts["policies"].items()}
            if "policies" in facts
            else {RECOMMENDATIONS: ListPolicy(matches=facts["matches"], caps=facts["caps"])},
            {name: RuleCounts(*each) for name, each in facts.get("id_rules", {}).items()},
            facts.get("interval"),
            [Segmentation(**each) for each in facts.get("segmentations", [])],
            facts.get("learned_user_attributes", []),
            list(map(Repeats, facts.get("learned_repeats", [Repeats.AS_HAD]))),
            facts.get("unliked_are_repeats", False),
            HoldoutShare(*facts.get("holdout", ())),
            {key: Removed(*each) for key, each in facts.get("removed", {}).items()},
            facts.get("rule_notes", []),
        )


def per_distinct(
    column: pa.Array | pa.ChunkedArray, look_up: Callable[[pa.Array], np.ndarray]
) -> np.ndarray:
    """`look_up(column)`, worked out once for each value."""
    coded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    coded = pa.table([coded], ["id"]).unify_dictionaries()["id"]
    if not len(coded):
        return look_up(pa.array([], pa.string()))
    indices = np.concatenate([chunk.indices for chunk in coded.chunks])
    return look_up(coded.chunk(0).dictionary)[indices]


def numbers_among(ids: Sequence[str] | pa.Array, known: pa.ChunkedArray) -> np.ndarray:
    """(ids,) int32 places in the sorted `known` ids, or STRANGER."""
    ids = ids if isinstance(ids, pa.Array | pa.ChunkedArray) else pa.array(ids, pa.string())
    if (len(ids) + _SEARCH_OVERHEAD) * _HASHES_PER_SEARCH < len(known):
        return _search(ids, known)
    return np.asarray(pc.index_in(ids, value_set=known).fill_null(STRANGER))


def _search(ids: pa.Array, known: pa.ChunkedArray) -> np.ndarray:
    """Bisects for all ids at once. Arrow compares bytes, as it and Spark do when they sort."""
    found, size = np.zeros(len(ids), np.int32), len(known)
    texts = ids.fill_null("")
    while size > 1:
        half = size // 2
        found[np.asarray(pc.less_equal(known.take(found + half), texts))] += half
        size -= half
    found[~np.asarray(pc.equal(known.take(found), ids).fill_null(False))] = STRANGER
    return found
