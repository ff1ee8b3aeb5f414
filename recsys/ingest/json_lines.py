"""Read JSON Lines. Numbers stay as they are written, so long ids lose no digit."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

from recsys.config.inputs import Column, Input
from recsys.errors import InputError
from recsys.ingest.chunks import LIST_SEPARATOR, BrokenRow, Chunk, Row, in_chunks, shown
from recsys.ingest.files import read_lines
from recsys.ingest.names import plain
from recsys.ingest.values import decimal_text
from recsys.storage import Place

SAMPLE_RECORDS = 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")
Record = dict[str, Any]


def _fraction_as_text(text: str) -> str:
    """7.00 and 0.7E1 are 7. A float too large to be exact keeps its exponent, and is no id."""
    mantissa, _, exponent = text.lower().partition("e")
    if not exponent:
        return mantissa.rstrip("0").removesuffix(".")
    if len(exponent) > 4:
        return text
    number = Decimal(text)
    is_exact = number.adjusted() > -40 and abs(number) < 2**53
    return decimal_text(number) if is_exact else f"{number:e}"


_DECODER = json.JSONDecoder(parse_int=str, parse_float=_fraction_as_text, parse_constant=str)


def _flattened(record: Record, prefix: str = "") -> Record:
    """Nested objects give dotted names."""
    flat: Record = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _records(file: Place, spec: Input) -> Iterator[tuple[int, str, Record | None]]:
    """The record is None where the line is not an object."""
    first = True
    for number, line in enumerate(read_lines(file, spec), spec.skip_lines + 1):
        if line.isspace():
            continue
        if first and (line.lstrip().startswith("[") or line.strip() == "{"):
            raise InputError(
                f"{file} is one JSON document, not JSON Lines. Write one object per line."
            )
        first = False
        try:
            record = _DECODER.decode(line)
            yield number, line, _flattened(record) if isinstance(record, dict) else None
        except (ValueError, RecursionError):
            yield number, line, None


def json_names(file: Place, spec: Input) -> list[str]:
    """The keys of the first records. A record may leave keys out."""
    records = islice(_records(file, spec), SAMPLE_RECORDS)
    return list(dict.fromkeys(key for _, _, record in records for key in record or {}))


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list):
        return LIST_SEPARATOR.join(filter(None, map(_as_text, value)))
    return json.dumps(value, ensure_ascii=False)


def _rows(file: Place, spec: Input, wanted: Sequence[Column]) -> Iterator[Row | BrokenRow]:
    names = [(str(name), plain(str(name))) for name in wanted]
    for number, line, record in _records(file, spec):
        if record is None:
            yield BrokenRow(number, f"{shown(line.strip())} is not a JSON object.", line.strip())
            continue
        if not all(name in record for name, _ in names):
            by_plain_name = {plain(key): value for key, value in record.items()}
            record = {name: record.get(name, by_plain_name.get(key)) for name, key in names}
        cells = [_as_text(record[name]) for name, _ in names]
        if "\\u" in line and any(cell and _SURROGATE.search(cell) for cell in cells):
            yield BrokenRow(number, "a \\u escape is half of a character.", line.strip())
        else:
            yield number, len(line), cells


def read_json_lines(file: Place, spec: Input, wanted: Sequence[Column]) -> Iterator[Chunk]:
    return in_chunks(_rows(file, spec, wanted), {name: at for at, name in enumerate(wanted)})
