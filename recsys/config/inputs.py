"""The `inputs:` and `feedback:` sections: where the rows are, and what their events mean."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    field_validator,
    model_validator,
)

from recsys.config.section import PathOrUri, Section, unknown_name

SPACES = "spaces"
DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
SPREADSHEET = "spreadsheet"
MICROSECONDS_PER_UNIT = {
    "seconds": 10**6,
    "milliseconds": 10**3,
    "microseconds": 1,
    "nanoseconds": 1e-3,
}


def _name_or_position(value: Any) -> Any:
    is_name = isinstance(value, str) and value.strip()
    if not (is_name or (type(value) is int and value >= 0)):
        raise ValueError("must be a column's name, or its position from 0")
    return value


def _one_or_several(value: Any) -> Any:
    if value in ([], ()):
        raise ValueError("must name at least one column")
    return value if isinstance(value, list | tuple) else [value]


def _alternatives(value: Any) -> Any:
    first, *others = map(_name_or_position, _one_or_several(value))
    return (first, *others) if others else first


Column = Annotated[str | int, BeforeValidator(_name_or_position)]
TextColumns = Annotated[tuple[Column, ...], BeforeValidator(_one_or_several)]
FirstFilled = Annotated[
    str | int | tuple[str | int, ...], PlainValidator(_alternatives), PlainSerializer(lambda c: c)
]
"""A column, or several of which the first that is filled counts."""


class Attribute(Section):
    column: Column
    separator: str | None = Field(default=None, min_length=1)
    """Splits a cell into several values, as | does in Comedy|Drama."""
    learn: bool | None = None
    """Whether models learn from it, or rules alone read it. By default only an item's teaches."""


def _column_alone(value: Any) -> Any:
    return value if isinstance(value, dict | Attribute) else {"column": value}


Attributes = dict[str, Annotated[Attribute, BeforeValidator(_column_alone)]]


class Columns(Section):
    def by_key(self) -> dict[str, tuple[Column, ...]]:
        """The columns that are read for each key, such as `item` or `attributes.brand`."""
        found: dict[str, tuple[Column, ...]] = {}
        for key, value in self:
            if isinstance(value, dict):
                found |= {f"{key}.{name}": (each.column,) for name, each in value.items()}
            elif value is not None:
                found[key] = value if isinstance(value, tuple) else (value,)
        return found

    def mapped(self) -> list[tuple[str, Column]]:
        """(key, column) for every column that is read."""
        return [(key, column) for key, own in self.by_key().items() for column in own]

    def ids(self) -> list[Column]:
        keys = ("user", "source_user", "item", "event", "basket")
        return [column for key, column in self.mapped() if key in keys]

    def by_position(self) -> bool:
        return isinstance(self.mapped()[0][1], int)

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        if len({type(column) for _, column in self.mapped()}) > 1:
            raise ValueError("give every column by name, or every column by position")
        mapped = self.by_key()
        if set(mapped.get("user", ())) & set(mapped.get("item", ())):
            raise ValueError("user and item must be different columns")
        return self


class InteractionColumns(Columns):
    user: FirstFilled
    item: FirstFilled
    time: FirstFilled | None = None
    rating: FirstFilled | None = None
    event: FirstFilled | None = None
    weight: FirstFilled | None = None
    basket: FirstFilled | None = None


class ItemColumns(Columns):
    item: Column
    title: Column | None = None
    text: TextColumns | None = None
    available_from: Column | None = None
    available_until: Column | None = None
    attributes: Attributes = {}

    @property
    def learned(self) -> dict[str, Attribute]:
        """The attributes that models learn from, in the order of their names."""
        return {name: a for name, a in sorted(self.attributes.items()) if a.learn is not False}


class UserColumns(Columns):
    user: Column
    attributes: Attributes = {}

    @property
    def learned(self) -> dict[str, Attribute]:
        """As for items, but only those that say so, since a user's may be sensitive."""
        return {name: a for name, a in sorted(self.attributes.items()) if a.learn}


class SourceColumns(Columns):
    user: Column
    time: Column
    text: TextColumns | None = None
    item: Column | None = None

    @model_validator(mode="after")
    def _text_or_item(self) -> Self:
        if (self.text is None) == (self.item is None):
            raise ValueError("map either text (posts) or item (events in another catalogue)")
        return self


class UserMapColumns(Columns):
    source_user: Column
    user: Column


class Input(Section):
    path: PathOrUri | None = None
    table: str | None = Field(default=None, min_length=1)
    columns: Columns
    where: str | None = Field(default=None, min_length=1)
    format: Literal["csv", "jsonl", "json", "parquet", "orc", "arrow", "xlsx"] | None = None
    sheet: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    member: str | None = None
    """A file within a zip archive, or a glob of several."""
    encoding: str = "utf-8"
    separator: str | None = Field(default=None, min_length=1)
    quote: Literal['"', "'", "none"] | None = None
    """Unset, it is `"`, but a quoted value that seems to hold whole rows is refused."""
    escape: Literal["\\"] | None = None
    skip_lines: int = Field(default=0, ge=0)
    time_format: str | None = None
    decimal: Literal[".", ","] | None = None
    formulas: Literal["values", "text"] | None = None
    """Whether a spreadsheet's ="007" and #N/A mean 007 and nothing, or stay as they are written."""
    bad_rows: Literal["refuse", "skip"] = "refuse"

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            common = ["utf-8", "utf-16", "latin-1", "windows-1252"]
            raise ValueError(unknown_name("encoding", encoding, common)) from None
        return encoding

    @field_validator("separator")
    @classmethod
    def _spelt_separator(cls, separator: str | None) -> str | None:
        if separator and set(separator) & set("\"'\r\n"):
            raise ValueError("cannot hold a quote or a line break")
        return {"tab": "\t", "\\t": "\t", " ": SPACES, "space": SPACES}.get(
            separator or "", separator
        )

    @field_validator("time_format")
    @classmethod
    def _known_time_format(cls, name: str | None) -> str | None:
        known = [*MICROSECONDS_PER_UNIT, DAY_FIRST, MONTH_FIRST, SPREADSHEET]
        if name is not None and name not in known and not ("%Y" in name or "%y" in name):
            hint = "A pattern is written as for strptime, with a year: '%d/%m/%Y %H:%M'"
            raise ValueError(f"{unknown_name('time format', name, known).rstrip('?')}. {hint}")
        return name

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either path or table")
        if self.table and self.columns.by_position():
            raise ValueError("a table's columns go by name, not by position")
        return self


class Interactions(Input):
    columns: InteractionColumns


class Items(Input):
    columns: ItemColumns


class Users(Input):
    columns: UserColumns


class UserMap(Input):
    columns: UserMapColumns


class Source(Input):
    columns: SourceColumns
    user_map: UserMap | None = None


class InputsConfig(Section):
    interactions: Interactions
    items: Items | None = None
    users: Users | None = None
    sources: dict[Annotated[str, Field(pattern=r"^\w[\w-]*$")], Source] = {}

    @model_validator(mode="after")
    def _sources_need_time(self) -> Self:
        if self.sources and self.interactions.columns.time is None:
            raise ValueError("sources need interactions with a time: map interactions.columns.time")
        return self


class Feedback(Section):
    """What the target domain's events mean. Without `predict` or `had`, every type counts."""

    weights: dict[str, float] = {}
    """A type with a negative weight is a return."""
    predict: list[str] | None = Field(None, min_length=1)
    had: list[str] | None = None
    returns: list[str] | None = None
    """Types that take a purchase back. Unset, those named like return, refund or cancel."""
    min_rating: float | None = None
    scale: tuple[float, float] | None = None
    unrated: list[float] = []

    @property
    def event_types(self) -> set[str]:
        return {*self.weights, *(self.predict or []), *(self.had or []), *(self.returns or [])}

    @field_validator("scale")
    @classmethod
    def _lowest_first(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError("give the lowest rating and then the highest, as in [1, 5]")
        return scale

    @model_validator(mode="after")
    def _returns_show_no_interest(self) -> Self:
        negative = [name for name, weight in self.weights.items() if weight < 0]
        for name in [*(self.returns or []), *negative]:
            if name in (self.predict or []) or self.weights.get(name, 0) > 0:
                raise ValueError(f"'{name}' is a return, so it cannot be predicted or weigh over 0")
        return self

    @field_validator("unrated", mode="before")
    @classmethod
    def _one_or_several(cls, values: Any) -> Any:
        return [] if values is None else values if isinstance(values, list | tuple) else [values]
