"""The `lists:` and `holdout:` sections."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from recsys.columns import RECOMMENDATIONS
from recsys.config.inputs import InputsConfig
from recsys.config.rules import Rules, unmapped_attributes
from recsys.config.section import Section

MAX_TOP_N = 1000
MAX_LISTS, MAX_SHELVES, DEFAULT_SHELVES = 32, 50, 3
AUDIENCE_SIZE = 1000
TOP_LEVEL = "rules"


class NamedList(Section):
    repeats: Literal["allow", "never", "only"] | None = None
    """Unset: as `feedback.had` says."""
    top_n: int | None = Field(None, ge=1, le=MAX_TOP_N)
    """Of the list, or of each shelf. Unset: the config's."""
    per: str | None = None
    """The item attribute whose values are the shelves."""
    shelves: int = Field(DEFAULT_SHELVES, ge=1, le=MAX_SHELVES)
    rules: Rules = Rules()

    @model_validator(mode="after")
    def _shelves_need_an_attribute(self) -> Self:
        if self.per is None and "shelves" in self.model_fields_set:
            raise ValueError("shelves needs `per`, the attribute whose values are the shelves")
        return self


def _empty_is_default(value: Any) -> Any:
    return {} if value is None else value


Lists = dict[
    Annotated[str, Field(pattern=r"^\w[\w-]{0,63}$")],
    Annotated[NamedList, BeforeValidator(_empty_is_default)],
]


class Holdout(Section):
    """The users who get the popular list, as a control. Another `salt` draws other users."""

    share: float = Field(0, ge=0, lt=1)
    salt: str = ""


def rules_key(name: str) -> str:
    """Where a list's own rules stand in the config."""
    return f"lists.{name}.rules"


def list_problems(lists: Lists, common: Rules, top_n: int, inputs: InputsConfig) -> Iterator[str]:
    """A line for each list or rule that cannot work on any data."""
    if RECOMMENDATIONS in lists:
        yield f"lists: '{RECOMMENDATIONS}' is the default list; choose another name"
    yield from common.problems(TOP_LEVEL, inputs)
    longest = max([top_n, *(each.top_n or top_n for each in lists.values())])
    yield from _pin_problems(TOP_LEVEL, common, Rules(), longest)
    for name, each in lists.items():
        yield from each.rules.problems(rules_key(name), inputs)
        yield from _pin_problems(rules_key(name), each.rules, common, each.top_n or top_n)
        if each.per is not None:
            yield from unmapped_attributes(f"lists.{name}.per", inputs, "items", {each.per})


def _pin_problems(key: str, own: Rules, common: Rules, top_n: int) -> Iterator[str]:
    taken = list(common.pin)
    for pin in own.pin:
        for where, rules in [(key, own), (TOP_LEVEL, common)]:
            if rule := rules.bars(pin.item):
                yield f"{key}.pin: '{pin.item}' is kept out by {where}.{rule}"
        if pin.rank > top_n:
            yield f"{key}.pin: rank {pin.rank} is past the end of a list of {top_n}"
        for other in taken:
            if other.item == pin.item:
                yield f"{key}.pin: '{pin.item}' is pinned twice"
            elif other.rank == pin.rank:
                yield f"{key}.pin: '{other.item}' and '{pin.item}' have one rank"
        taken.append(pin)
