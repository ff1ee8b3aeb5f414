"""Settle the config's rules and lists against today's items, for a model to keep."""

from collections import Counter
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import ITEM
from recsys.config.inputs import Items
from recsys.config.job import Config
from recsys.config.lists import TOP_LEVEL, NamedList, rules_key
from recsys.config.period import day_number
from recsys.config.rules import Rules
from recsys.data.index import (
    LAST_ACTIVE,
    LISTABLE,
    Index,
    RuleCounts,
    attribute_column,
    boost_column,
    listable_column,
)
from recsys.data.policy import HoldoutShare, ListPolicy, Removed, Repeats
from recsys.errors import InputError, Problems
from recsys.etl.conditions import ConditionReader
from recsys.etl.spelling import Ids, absent, look_alike, respelt, spelling_matters
from recsys.ingest.reading import distinct_ids
from recsys.ingest.scanning import Spark

ENOUGH_IDS_TO_EXPECT_A_MATCH = 20
REMOVED_EXAMPLES = 5


def with_rules(
    index: Index, spark: Spark, config: Config, moment: date, strict: bool = False
) -> Index:
    """The index under the config's rules, lists and holdout.

    Args:
        index: Its items' `listable` says only which are available, and it has the attributes that
            the config's rules read.
        spark: Gives a session, if a rule's file needs one.
        moment: What `within` counts back from. Idleness is as of the index, like its events.
        strict: Raise InputError for a pin or a list that cannot work today, which is otherwise
            noted, since stock may change at night.
    """
    settling = _Settling(index, spark, config, moment)
    common = settling.masks(TOP_LEVEL, config.rules, index.listable)
    listable = np.logical_and.reduce([index.listable, *common.values()])
    boost = settling.boosts(TOP_LEVEL, config.rules)
    settling.check_pins(TOP_LEVEL, config.rules, common)
    columns, policies = {LISTABLE: listable}, {}
    for name, own in config.all_lists.items():
        key = rules_key(name)
        masks = settling.masks(key, own.rules, listable) | settling.shelved(name, own, listable)
        settling.check_pins(key, own.rules, common | masks)
        allowed = np.logical_and.reduce([listable, *masks.values()])
        if masks:
            columns[listable_column(name)] = allowed
        if config.rules.boost or own.rules.boost:
            columns[boost_column(name)] = boost * settling.boosts(key, own.rules)
        settling.check_has_items(name, index.listable, common | masks)
        policies[name] = settling.policy(name, own, allowed)
        settling.check_pins_fit(name, policies[name])
    settling.refusals.found += map(InputError, settling.problems if strict else [])
    settling.refusals.refuse()
    stale = {each(name) for name in index.policies for each in (listable_column, boost_column)}
    kept = {name: index.items[name] for name in index.items.column_names if name not in stale}
    return replace(
        index,
        items=pa.table(kept | columns),
        policies=policies,
        holdout=HoldoutShare(config.holdout.share, config.holdout.salt),
        id_rules=settling.counts,
        removed=settling.removed,
        rule_notes=[*settling.notes, *settling.problems],
    )


def rule_ids(spark: Spark, rule: list[str] | Items, timezone: str) -> tuple[pa.Array, int | None]:
    """The distinct ids that a rule names, and the rows of its file if it has one."""
    if isinstance(rule, Items):
        return distinct_ids(spark, rule, ITEM, timezone)
    return pc.unique(pa.array(rule, pa.string())), None


class _Settling:
    """Gathers what the rules meet. A mask is (items,) bool, and true for those that may stay."""

    def __init__(self, index: Index, spark: Spark, config: Config, moment: date) -> None:
        self.index, self.spark, self.config = index, spark, config
        self.counts: dict[str, RuleCounts] = {}
        self.removed: dict[str, Removed] = {}
        self.notes: list[str] = []
        self.problems: list[str] = []
        self.refusals = Problems()
        self._conditions = ConditionReader(index.items, config.inputs.items, moment, self.notes)

    def masks(self, key: str, rules: Rules, among: np.ndarray) -> dict[str, np.ndarray]:
        """By the key of each rule that depends on the item alone."""
        masks = {}
        for name, rule in rules.id_lists.items():
            with self.refusals.noted():
                masks[f"{key}.{name}"] = self._named(f"{key}.{name}", rule) == (name == "allow")
        if rules.idle:
            since = day_number(rules.idle.before(self.index.moment))
            masks[f"{key}.idle"] = ~(self._last_active < since)
        for name, condition in rules.only.items():
            own = f"{key}.only.{name}"
            with self.refusals.noted():
                masks[own] = self._conditions.meets(own, name, condition)
        return self._counted(masks, among)

    def shelved(self, name: str, own: NamedList, among: np.ndarray) -> dict[str, np.ndarray]:
        """An item without a value is on no shelf."""
        if own.per is None:
            return {}
        sizes = pc.list_value_length(self.index.items[attribute_column(own.per)]).fill_null(0)
        return self._counted({f"lists.{name}.per": sizes.to_numpy() > 0}, among)

    def boosts(self, key: str, rules: Rules) -> np.ndarray:
        """(items,) float32: the product of the factors of the boosts that name each item."""
        factors = np.ones(len(self.index.items))
        for place, boost in enumerate(rules.boost):
            own = f"{key}.boost.{place}"
            masks = [
                self._conditions.meets(f"{own}.only.{name}", name, condition)
                for name, condition in boost.only.items()
            ]
            if boost.items is not None:
                masks.append(self._named(f"{own}.items", boost.items))
            factors[np.logical_and.reduce(masks)] *= boost.by
        return factors.clip(1e-15, 1e15).astype(np.float32)

    def check_pins(self, key: str, rules: Rules, masks: dict[str, np.ndarray]) -> None:
        numbers = self.index.item_numbers([pin.item for pin in rules.pin])
        for pin, number in zip(rules.pin, numbers, strict=True):
            causes = [f"{rule} keeps it out" for rule, mask in masks.items() if not mask[number]]
            if number < 0:
                causes = [f"the model of {self.index.as_of} has no such item"]
            elif not self.index.listable[number]:
                causes = ["it is not available"]
            if causes:
                self.problems.append(f"{key}.pin: '{pin.item}' cannot be shown, as {causes[0]}.")

    def check_pins_fit(self, name: str, policy: ListPolicy) -> None:
        """On shelves, pins may well stand apart."""
        pinned = pa.array([item for item, _ in policy.pins if not policy.per], pa.int32())
        for attribute, cap in policy.caps.items():
            values = pc.list_flatten(self.index.items[attribute_column(attribute)].take(pinned))
            for value, count in Counter(values.to_pylist()).items():
                if count > cap:
                    self.problems.append(
                        f"The list {name} pins {count} items of the {attribute} '{value}', but "
                        f"its cap is {cap}."
                    )

    def check_has_items(self, name: str, left: np.ndarray, masks: dict[str, np.ndarray]) -> None:
        for rule, mask in masks.items():
            if left.any() and not (left := left & mask).any():
                self.problems.append(f"The list {name} is empty, as {rule} leaves no item.")

    def policy(self, name: str, own: NamedList, allowed: np.ndarray) -> ListPolicy:
        index, both = self.index, (self.config.rules, own.rules)
        top_n = own.top_n or self.config.top_n
        repeats = Repeats(own.repeats or Repeats.AS_HAD)
        if own.repeats and repeats.learned_as not in index.learned_repeats:
            self.notes.append(
                f"lists.{name}: the model has not learned lists with `repeats: {repeats}`, so "
                "the next run will make this one better."
            )
        pins = sorted((pin for rules in both for pin in rules.pin), key=lambda pin: pin.rank)
        numbers = index.item_numbers([pin.item for pin in pins]).tolist()
        # A top-level cap is there for variety, which a shelf has none of in its own attribute.
        caps = {key: cap for key, cap in both[0].cap.items() if key != own.per}
        caps |= {key: min(cap, caps.get(key, cap)) for key, cap in both[1].cap.items()}
        return ListPolicy(
            top_n,
            repeats,
            own.per,
            own.shelves if own.per else 1,
            list(dict.fromkeys((each.user, each.item) for rules in both for each in rules.match)),
            caps,
            both[0].diversity | both[1].diversity,
            [
                (number, pin.rank)
                for number, pin in zip(numbers, pins, strict=True)
                if number >= 0 and allowed[number] and pin.rank <= top_n
            ],
            name in self.config.rotations,
        )

    @property
    def _last_active(self) -> np.ndarray:
        """The later of an item's newest event and its stated first day; NaN if it has neither."""
        return self.index.items[LAST_ACTIVE].to_numpy()

    def _counted(self, masks: dict[str, np.ndarray], among: np.ndarray) -> dict[str, np.ndarray]:
        for key, mask in masks.items():
            gone = np.flatnonzero(among & ~mask)
            newest = gone[np.argsort(-self._last_active[gone], kind="stable")[:REMOVED_EXAMPLES]]
            self.removed[key] = Removed(len(gone), newest.tolist())
        return masks

    def _named(self, key: str, rule: list[str] | Items) -> np.ndarray:
        """An item that is not out yet may well be named."""
        ids, rows = rule_ids(self.spark, rule, self.config.timezone)
        items = self.index.items[ITEM]
        unmatched = absent(ids, items)
        _check_spelling(key, ids, unmatched, items)
        if len(unmatched):
            self.notes.append(f"{key}: {len(unmatched):,} of its {len(ids):,} ids match no item.")
        self.counts[key] = RuleCounts(len(ids), len(ids) - len(unmatched), rows)
        return pc.is_in(items, value_set=ids).to_numpy()


def _check_spelling(key: str, ids: Ids, unmatched: Ids, items: Ids) -> None:
    twins = respelt(unmatched, items)
    if twins and not spelling_matters(items):
        raise InputError(
            f"{key}: '{twins[0][0]}' matches no item, but '{twins[0][1]}' is one. "
            "Ids must be written exactly as in the interactions."
        )
    if len(unmatched) == len(ids) >= ENOUGH_IDS_TO_EXPECT_A_MATCH and not look_alike(ids, items):
        raise InputError(
            f"{key}: none of its {len(ids):,} ids is an item: they are like "
            f"'{pc.min(ids)}', and items are like '{pc.min(items)}'. Check its `columns.item`."
        )
