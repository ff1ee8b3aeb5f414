"""A `rules:` section: what may be in a list, and what goes first."""

from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from recsys.config.inputs import InputsConfig, Items
from recsys.config.period import PeriodText
from recsys.config.section import Section, unknown_name

LAUNCH = "launch"
"""In a condition, unless an attribute has this name: an item's first day."""
MAX_BOOSTS = 20
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)


def _quoted(value: Any) -> Any:
    if not isinstance(value, str):
        raise ValueError("write ids in quotes, or YAML reads 007 as the number 7")
    return value


def _several(values: Any) -> Any:
    return values if isinstance(values, list | tuple | None) else [values]


def _values(values: Any) -> Any:
    if any(isinstance(each, date) for each in _several(values) or ()):
        raise ValueError("compare a date with at_least and at_most, or quote it to match the text")
    return _several(values)


def _one_of(condition: Any) -> Any:
    return condition if isinstance(condition, dict | Condition) else {"is": condition}


def _bound(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float | date | None):
        raise ValueError("must be a number, or a date such as 2025-01-31, without quotes")
    return value


Id = Annotated[str, BeforeValidator(_quoted)]
ItemList = Annotated[
    Annotated[list[Id], Tag("ids")] | Annotated[Items, Tag("file")],
    Discriminator(lambda value: "ids" if isinstance(value, list) else "file"),
]
Values = Annotated[list[str | bool | int | float] | None, BeforeValidator(_values)]
Bound = Annotated[float | date | None, BeforeValidator(_bound)]


class Condition(Section):
    """On one attribute. Every part must hold. An item without a value passes `not` alone."""

    one_of: Values = Field(None, alias="is", min_length=1)
    none_of: Values = Field(None, alias="not", min_length=1)
    below: Bound = None
    at_most: Bound = None
    above: Bound = None
    at_least: Bound = None
    within: PeriodText | None = None
    """A date in this period, up to the run's."""

    @property
    def bounds(self) -> dict[str, float | date]:
        names = ("below", "at_most", "above", "at_least")
        return {name: bound for name in names if (bound := getattr(self, name)) is not None}

    @property
    def is_on_dates(self) -> bool:
        return bool(self.within) or any(isinstance(each, date) for each in self.bounds.values())

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError("give a value, or is, not, below, at_most, above, at_least or within")
        if self.is_on_dates and not all(isinstance(b, date) for b in self.bounds.values()):
            raise ValueError("compares with both a number and a date")
        return self


Conditions = dict[str, Annotated[Condition, BeforeValidator(_one_of)]]


class Match(Section):
    """A user may get an item if these two attributes share a value, or the item has none."""

    user: str
    item: str


class Boost(Section):
    """The item that the model puts at place p competes as if at place p / `by`."""

    items: ItemList | None = None
    only: Conditions = {}
    by: PositiveFloat

    @model_validator(mode="after")
    def _names_items(self) -> Self:
        if self.items is None and not self.only:
            raise ValueError("say which items, with `items` or `only`")
        return self


class Pin(Section):
    item: Id
    rank: PositiveInt = 1


class Rotate(Section):
    """An item goes last once it was listed, and ignored, on `after` dates `within` the period."""

    after: PositiveInt
    within: PeriodText
    days: Annotated[list[Weekday] | None, BeforeValidator(_several)] = Field(None, min_length=1)
    """The weekdays on which users see the list. Unset: all."""

    @model_validator(mode="after")
    def _can_happen(self) -> Self:
        start = date(2001, 1, 1)
        weeks, rest = divmod((self.within.after(start) - start).days, 7)
        per_week = len(set(self.days or WEEKDAYS))
        if self.after > weeks * per_week + min(rest, per_week):
            raise ValueError(f"no item can be listed on {self.after} dates within {self.within}")
        return self


class Rules(Section):
    allow: ItemList | None = None
    deny: ItemList | None = None
    idle: PeriodText | None = None
    only: Conditions = {}
    match: list[Match] = Field(default_factory=list)
    cap: dict[str, PositiveInt] = {}
    boost: list[Boost] = Field(default_factory=list, max_length=MAX_BOOSTS)
    pin: list[Pin] = Field(default_factory=list)
    diversity: dict[str, Annotated[float, Field(gt=0, lt=1)]] = {}
    """For an attribute, the share of its standing that an item loses to each like it above."""
    rotate: Rotate | None = None

    @property
    def id_lists(self) -> dict[str, list[str] | Items]:
        """Those of allow and deny that are given."""
        both = {"allow": self.allow, "deny": self.deny}
        return {name: rule for name, rule in both.items() if rule is not None}

    @property
    def files(self) -> list[Items]:
        named = [*self.id_lists.values(), *(each.items for each in self.boost)]
        return [each for each in named if isinstance(each, Items)]

    @property
    def user_attributes(self) -> set[str]:
        return {match.user for match in self.match}

    @property
    def conditions(self) -> list[tuple[str, Condition]]:
        stated = [self.only, *(boost.only for boost in self.boost)]
        return [pair for each in stated for pair in each.items()]

    def item_attributes(self, inputs: InputsConfig) -> set[str]:
        mapped = inputs.items.columns.attributes if inputs.items else {}
        tested = {name for name, _ in self.conditions if name != LAUNCH or name in mapped}
        return {*(match.item for match in self.match), *self.cap, *self.diversity, *tested}

    def problems(self, key: str, inputs: InputsConfig) -> Iterator[str]:
        """What cannot work on any data. `key` is where the rules stand."""
        yield from unmapped_attributes(key, inputs, "users", self.user_attributes)
        yield from unmapped_attributes(
            key, inputs, "items", attributes := self.item_attributes(inputs)
        )
        launches = [each for name, each in self.conditions if name not in attributes]
        if any(not each.is_on_dates or each.one_of or each.none_of for each in launches):
            yield f"{key}: {LAUNCH} is a date; write it like {{within: 30d}}"
        for name, is_set in [("idle", self.idle), ("rotate", self.rotate), (LAUNCH, launches)]:
            if is_set and inputs.interactions.columns.time is None:
                yield f"{key}.{name} needs inputs.interactions.columns.time"

    def bars(self, item: str) -> str | None:
        """Which of allow and deny keeps an item out, as far as the config itself shows."""
        lists = {name: ids for name, ids in self.id_lists.items() if isinstance(ids, list)}
        return next((n for n, ids in lists.items() if (item in ids) == (n == "deny")), None)


def unmapped_attributes(
    key: str, inputs: InputsConfig, whose: str, names: set[str]
) -> Iterator[str]:
    given = getattr(inputs, whose)
    mapped = list(given.columns.attributes) if given else []
    for name in sorted(names - set(mapped)):
        problem = unknown_name("attribute", name, mapped)
        yield f"{key}: inputs.{whose}.columns.attributes: {problem}"
