"""Turn a column of cells into ids, numbers or text, and say what is wrong with the rest."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.attribute_values import EMPTY_MARKS, MAX_NUMBER
from recsys.ingest.chunks import LIST_SEPARATOR, MAX_TEXT_LENGTH
from recsys.ingest.nested import is_list, without_nulls

MAX_ID_LENGTH = 1_000
_EMPTY_MARKS = pa.array(EMPTY_MARKS)
_TOO_LONG = f"is over the limit of {MAX_TEXT_LENGTH:,} characters."
_NO_TEXT = pa.scalar(None, pa.string())
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}((,\d\d)*|(,\d{3})*),\d{3}(\.\d*)?")
_NOT_A_NUMBER = "is not a finite number within ±10^15"
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'’](?=\d{3}\b)")
FORMULA = r'^=(?:"((?:[^"]|"")*)"|T\("((?:[^"]|"")*)"\))$'
FORMULA_ERROR = r"^#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|ERROR!)$"
_SWAP_MARKS = str.maketrans(".,", ",.")


class AmbiguousError(Exception):
    """A setting is missing, so that skipping the row would hide the cause."""

    def __init__(self, value: str, problem: str) -> None:
        super().__init__(value, problem)
        self.value, self.problem = value, problem


class Parsed(NamedTuple):
    values: pa.Array
    """Null where the cell is empty."""
    problems: pa.Array
    """Null, or how a sentence about the cell's value ends."""

    def refusing(self, wrong: pa.Array, problem: str) -> "Parsed":
        if not pc.any(wrong).as_py():
            return self
        return Parsed(self.values, pc.coalesce(self.problems, pc.if_else(wrong, problem, _NO_TEXT)))

    def or_else(self, other: "Parsed") -> "Parsed":
        """The other's value and problem, where this cell is empty."""
        is_empty = pc.and_(self.values.is_null(), self.problems.is_null())
        return Parsed(*(pc.if_else(is_empty, *pair) for pair in zip(other, self, strict=True)))


def faultless(values: pa.Array) -> Parsed:
    return Parsed(values, pa.nulls(len(values), pa.string()))


def _is_whole(floats: pa.Array) -> pa.Array:
    """Whole, and small enough that no other whole number has the same float."""
    limit = 2.0 ** (53 if floats.type == pa.float64() else 24)
    floats = floats.cast(pa.float64())
    return pc.and_(pc.equal(floats, pc.floor(floats)), pc.less(pc.abs(floats), limit))


def decimal_text(number: Decimal) -> str:
    """Without an exponent, or zeros that only fill the column's scale."""
    text = f"{number:f}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def as_text(cells: pa.Array) -> pa.Array:
    """Cells of any type as text, null where empty."""
    kind = cells.type
    if isinstance(cells, pa.ExtensionArray):
        return as_text(cells.storage)
    if pa.types.is_dictionary(kind):
        return as_text(cells.dictionary_decode())
    if is_list(kind):
        cells = pc.binary_join(without_nulls(cells, as_text(cells.flatten())), LIST_SEPARATOR)
    elif pa.types.is_decimal(kind) and kind.scale:
        text = cells.cast(pa.string())
        cells = parse_distinct(text, lambda each: decimal_text(Decimal(each)), pa.string()).values
    elif pa.types.is_timestamp(kind):
        # An instant is written in UTC, and says so. Another zone would need the system's database.
        clock = cells.cast(pa.timestamp(kind.unit)).cast(pa.string())
        cells = pc.binary_join_element_wise(clock, "Z" if kind.tz else "", "")
    elif kind == pa.binary(16):
        cells = parse_distinct(cells, lambda each: str(UUID(bytes=each)), pa.string()).values
    elif pa.types.is_floating(kind):
        # pandas stores whole numbers as floats once one is missing.
        whole = _is_whole(cells)
        integers = pc.if_else(whole, cells.cast(pa.float64()), 0.0).cast(pa.int64())
        cells = pc.if_else(whole, integers.cast(pa.string()), cells.cast(pa.string()))
    text = cells.cast(pa.string())
    return _emptied(pc.equal(text, ""), text)


def _emptied(is_empty: pa.Array, text: pa.Array) -> pa.Array:
    return pc.if_else(is_empty, _NO_TEXT, text) if pc.any(is_empty).as_py() else text


def _matching(text: pa.Array, mark: str, pattern: str = "") -> pa.Array:
    """Every match holds `mark`, and a look for that in all cells at once is far quicker."""
    if mark.encode() in (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
        return pc.match_substring_regex(text, pattern or re.escape(mark))
    return pa.repeat(False, len(text))


def without_empty_marks(text: pa.Array) -> pa.Array:
    """Where a number or time belongs, NULL and its like mean an empty cell."""
    text = pc.utf8_trim_whitespace(text)
    return _emptied(pc.is_in(pc.ascii_lower(text), _EMPTY_MARKS), text)


def formula_values(cells: pa.Array) -> pa.Array:
    """What a spreadsheet shows for ="007", which keeps the zeros. Its #N/A is an empty cell."""
    if not _is_text(cells.type):
        return cells
    text = as_text(cells)
    inner = pc.replace_substring(pc.replace_substring_regex(text, FORMULA, r"\1\2"), '""', '"')
    text = pc.if_else(pc.match_substring_regex(text, FORMULA), inner, text)
    return as_text(pc.if_else(pc.match_substring_regex(text, FORMULA_ERROR), _NO_TEXT, text))


def refuse_formulas(cells: pa.Array) -> None:
    if _is_text(cells.type):
        text = as_text(cells)
        for found in text.filter(_matching(text, "=", FORMULA))[:1].to_pylist():
            raise AmbiguousError(
                found,
                "comes from a spreadsheet's formula. Set `formulas: values` to read "
                '="007" as 007, and ="" and #N/A as empty, or `formulas: text` to keep them.',
            )


def refuse_lists(text: pa.Array) -> None:
    for found in text.filter(_matching(text, LIST_SEPARATOR))[:1].to_pylist():
        problem = "is a list, which `where` cannot compare with one value. Use `like` or `rlike`."
        raise AmbiguousError(found, problem)


def without_formula_errors(ids: Parsed) -> Parsed:
    """A bad row and no doubt about the file, so that `where` and `bad_rows` can drop it."""
    return ids.refusing(
        _matching(ids.values, "#", FORMULA_ERROR),
        "is a spreadsheet's error. `formulas: values` reads it as empty, and `formulas: text` "
        "as an id.",
    )


def _is_text(kind: pa.DataType) -> bool:
    while pa.types.is_dictionary(kind) or is_list(kind):
        kind = kind.value_type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def parse_distinct(text: pa.Array, parse: Callable[[Any], Any], kind: pa.DataType) -> Parsed:
    """Calls `parse` once per distinct text. Its ValueError is the problem."""
    encoded = text.dictionary_encode()
    values, problems = [], []
    for each in encoded.dictionary.to_pylist():
        try:
            value, problem = parse(each), None
        except ValueError as error:
            value, problem = None, str(error)
        values.append(value)
        problems.append(problem)
    rows = encoded.indices
    return Parsed(pa.array(values, kind).take(rows), pa.array(problems, pa.string()).take(rows))


def cast_if_all(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    """Text as that type, if every cell is one. Else the cells as they are."""
    if pa.types.is_string(cells.type):
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(kind)  # each cell that fails costs Arrow a message
            return cells.cast(kind)
    return cells


def parse_ids(cells: pa.Array) -> Parsed:
    text = as_text(cells)
    ids = faultless(_emptied(pc.utf8_is_space(text), text))
    if pa.types.is_floating(cells.type):
        problem = "is not an exact id. Store ids as text or integers."
        ids = ids.refusing(pc.invert(_is_whole(cells)), problem)
    rounded = _matching(text, "+", r"^\d[.,]\d+[eE]\+\d\d$")
    too_long = pc.greater(pc.utf8_length(text), MAX_ID_LENGTH)
    return (
        ids.refusing(rounded, "is an id that a spreadsheet rounded. Export it as text.")
        .refusing(_matching(text, LIST_SEPARATOR), "is a list, not one value.")
        .refusing(_matching(text, "\n"), "holds a line break. Check for a stray quote.")
        .refusing(too_long, f"is over the limit of {MAX_ID_LENGTH:,} characters.")
    )


def parse_text(cells: pa.Array) -> Parsed:
    text = as_text(pc.utf8_trim_whitespace(as_text(cells)))
    too_long = pc.greater(pc.utf8_length(text), MAX_TEXT_LENGTH)
    text = pc.replace_substring(pc.replace_substring(text, LIST_SEPARATOR, " "), "\r\n", "\n")
    return faultless(text).refusing(too_long, _TOO_LONG)


def parse_attribute(cells: pa.Array, separator: str | None) -> Parsed:
    def split(text: str) -> list[str]:
        if len(text) > MAX_TEXT_LENGTH:
            raise ValueError(_TOO_LONG)
        parts = text.replace(separator or LIST_SEPARATOR, LIST_SEPARATOR).split(LIST_SEPARATOR)
        return list(dict.fromkeys(filter(None, map(str.strip, parts))))

    return parse_distinct(as_text(cells).fill_null(""), split, pa.list_(pa.string()))


def parse_numbers(cells: pa.Array, decimal: str | None, point_is_decimal: bool) -> Parsed:
    if decimal == "." or (point_is_decimal and not decimal):
        cells = cast_if_all(cells, pa.float64())
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        numbers = faultless(cells.cast(pa.float64(), safe=False))
        in_range = pc.less(pc.abs(numbers.values), MAX_NUMBER)
        return numbers.refusing(pc.invert(in_range), f"{_NOT_A_NUMBER}.")
    text = without_empty_marks(as_text(cells))
    return parse_distinct(text, lambda each: _number(each, decimal, point_is_decimal), pa.float64())


def _number(text: str, decimal: str | None, point_is_decimal: bool) -> float:
    if not decimal and _EITHER_WAY.fullmatch(text) and ("," in text or not point_is_decimal):
        problem = 'could hold a decimal mark or a thousands mark. Set `decimal` to "." or ",".'
        raise AmbiguousError(text, problem)
    digits = _GROUPING_SPACE.sub("", text).replace("−", "-")
    readings = {".": digits, ",": digits.translate(_SWAP_MARKS)}
    for reading in [readings[decimal]] if decimal else readings.values():
        if _PLAIN_NUMBER.fullmatch(reading) or _GROUPED_NUMBER.fullmatch(reading):
            number = float(reading.replace(",", ""))
            if abs(number) < MAX_NUMBER:
                return number
    hint = f' with `decimal: "{decimal}"`' if decimal else ""
    raise ValueError(f"{_NOT_A_NUMBER}{hint}.")
