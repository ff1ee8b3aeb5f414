"""Read JSON Lines and JSON documents. Numbers stay as they are written, so ids lose no digit.

pyarrow reads a block of lines whose values keep their types. Python's json reads anything else.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recsys.config.inputs import Column, Input
from recsys.errors import InputError
from recsys.ingest.checking import NUMBER_KEYS
from recsys.ingest.chunks import MAX_ROW_LENGTH, BrokenRow, Chunk, Part, shown
from recsys.ingest.files import File
from recsys.ingest.formats.opening import Block, read_blocks, too_long
from recsys.ingest.names import matches, plain
from recsys.ingest.nested import Path, dotted, is_list, leaves, paths_of, unnested, within_lists
from recsys.ingest.values import decimal_text

SAMPLE_RECORDS = 10_000
MAX_NAMES, MAX_NAME_LENGTH, MAX_DEPTH = 20_000, 1_000, 20
_RECORDS_AT_ONCE = 50_000
# An array, an indented object, or one of the layouts of pandas' to_json.
_DOCUMENT = re.compile(
    rb"\s*(\[|\{\s*\n|\{[^\n]*[\[{] *\n"
    rb'|\{ *("[^"]*": *\{ *"\d+":|"\d+": *\{|"columns": *\[)[^\n]*\s*$)'
)
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")
Tree = dict[str, "Tree"]
Record = tuple[int, Any]
"""Its number, and its value or a BrokenRow."""


class _Whole(str):
    """A number's digits."""


class _Fraction(str):
    """7.00 and 0.7E1 are 7. A float too large to be exact keeps its exponent, and is no id."""

    def __new__(cls, text: str) -> "_Fraction":
        mantissa, _, exponent = text.lower().partition("e")
        if not exponent:
            text = mantissa.rstrip("0").removesuffix(".")
        elif len(exponent) <= 4:
            number = Decimal(text)
            is_exact = number.adjusted() > -40 and abs(number) < 2**53
            text = decimal_text(number) if is_exact else f"{number:e}"
        return super().__new__(cls, text)


_TYPES = {_Whole: pa.int64(), _Fraction: pa.float64(), bool: pa.bool_()}
# Python writes NaN where pandas has no value.
_CONSTANTS = {"Infinity": "Infinity", "-Infinity": "-Infinity"}
_DECODER = json.JSONDecoder(parse_int=_Whole, parse_float=_Fraction, parse_constant=_CONSTANTS.get)


class _Shape:
    """What the sampled records hold at one place. pyarrow's inference would fail on a mix."""

    def __init__(self) -> None:
        self.kinds: Counter[type] = Counter()
        self.inner: dict[str | None, _Shape] = {}
        """By key, or under None for a list's elements."""

    def add(self, value: Any, room: Iterator[int], length: int = 0, depth: int = 0) -> None:
        if value is None or depth > MAX_DEPTH:
            return
        self.kinds[type(value)] += 1
        if isinstance(value, dict | list):
            pairs = (
                value.items()
                if isinstance(value, dict)
                else ((None, v) for v in value[:SAMPLE_RECORDS])
            )
            for key, each in pairs:
                longer = length + len(key or "")
                if key in self.inner or (longer <= MAX_NAME_LENGTH and next(room, not depth)):
                    self.inner.setdefault(key, _Shape()).add(each, room, longer, depth + 1)

    def type(self, tree: Tree | None = None) -> pa.DataType:
        """That of most values, with only the keys in `tree`."""
        kind = max(self.kinds, key=self.kinds.__getitem__, default=str)
        if kind is list:
            return pa.list_(self.inner.get(None, _Shape()).type(tree))
        if kind is dict:
            keys = [key for key in tree or self.inner if key is not None and key.isprintable()]
            return pa.struct({key: self.inner[key].type(tree and tree[key]) for key in keys})
        return _TYPES.get(
            _Fraction if kind is _Whole and self.kinds[_Fraction] else kind, pa.utf8()
        )


class JsonReader:
    def __init__(self, file: File, spec: Input) -> None:
        self.file, self.spec = file, spec
        with closing(read_blocks(file, spec, size=2**12, whole_lines=False)) as blocks:
            self.is_document = any(_DOCUMENT.match(each.content) for each in islice(blocks, 1))
        self.origin = f"{file}, {'record' if self.is_document else 'line'}"

    def names(self) -> list[str]:
        """The keys of the first records. A record may leave keys out."""
        return dotted(self._sampled(SAMPLE_RECORDS)[1])

    def chunks(self, wanted: Sequence[Column], part: Part | None) -> Iterator[Chunk]:
        for count in (200, SAMPLE_RECORDS):
            shape, every = self._sampled(count)
            known = [column for column in wanted if matches(column, dotted(every))]
            if len(known) == len(wanted):
                break
        paths = {column: tuple(str(column).split(".")) for column in wanted}
        paths |= paths_of(known, every, self.file)
        if self.is_document:
            yield from self._from_records(self._document(), paths)
            return
        kind = shape.type(_tree(paths.values())) if 0 < len(known) == len(wanted) else None
        for block in read_blocks(self.file, self.spec, part):
            tidy = kind and self._tidy(block, kind, paths)
            yield from [tidy] if tidy else self._from_records(_lines(block), paths)

    def _sampled(self, count: int) -> tuple[_Shape, list[Path]]:
        shape, room = _Shape(), iter(range(1, MAX_NAMES))
        blocks = read_blocks(self.file, self.spec, size=2**18)
        records = self._document() if self.is_document else chain.from_iterable(map(_lines, blocks))
        for _, record in islice(records, count):
            shape.add(record if isinstance(record, dict) else None, room)
        by_name: dict[str, Path] = {}
        for path in leaves(shape.type()) if shape.kinds else ():
            # Some records may hold `a.b` as one key, which `_child` finds by the nested path.
            by_name[".".join(path)] = max(path, by_name.get(".".join(path), ()), key=len)
        return shape, list(by_name.values())

    def _tidy(self, block: Block, kind: pa.DataType, paths: dict[Column, Path]) -> Chunk | None:
        content = block.content.rstrip(b"\n")
        lines = content.count(b"\n") + 1
        # pyarrow crashes on a first line that is `null`.
        if not content.startswith(b"{") or content.count(b"\n{") + 1 < lines:
            return None
        block_size = 1 + len(content) * min(lines, _RECORDS_AT_ONCE) // lines  # it takes 100,000
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=block_size),
                pyarrow.json.ParseOptions(
                    explicit_schema=pa.schema(kind), unexpected_field_behavior="ignore"
                ),
            )
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
        if len(table) != lines:
            return None
        rows, numbers = (
            table.combine_chunks().to_batches()[0].to_struct_array(),
            block.first_line + np.arange(lines),
        )
        chunk = unnested(self.origin, rows, numbers, paths, self.spec.columns)
        for column, cells in chunk.cells.items():
            chunk.cells[column] = within_lists(_without_nan, cells)
            is_id = column in self.spec.columns.ids()
            may_lack = cells.null_count or is_list(cells.type)
            if (is_id and "double" in str(cells.type)) or (
                may_lack and _may_be_respelt(content, paths[column])
            ):
                return None
        return chunk

    def _from_records(
        self, records: Iterator[Record], paths: dict[Column, Path]
    ) -> Iterator[Chunk]:
        mapped = self.spec.columns.mapped() if self.spec.decimal == "," else []
        commas = [paths[column] for key, column in mapped if key in NUMBER_KEYS and column in paths]
        tree = _tree(paths.values(), commas)
        pruned = (_checked(number, record, tree) for number, record in records)
        while some := list(islice(pruned, _RECORDS_AT_ONCE)):
            good = [each for each in some if not isinstance(each, BrokenRow)]
            rows = pa.array([row for _, row in good], _pruned_type(tree).value_type)
            numbers = np.array([number for number, _ in good], np.int64)
            chunk = unnested(self.origin, rows, numbers, paths, self.spec.columns)
            chunk.broken = [each for each in some if isinstance(each, BrokenRow)]
            yield chunk

    def _document(self) -> Iterator[Record]:
        """The objects of an array, or objects that follow each other, one at a time."""
        blocks = read_blocks(self.file, self.spec, size=2**21, whole_lines=False)
        text, at, depth, number = "", 0, 0, 0
        while gap := _BETWEEN_RECORDS.match(text, at):
            start, depth = gap.end(), depth + gap[0].count("[") - gap[0].count("]")
            try:
                value, at = _DECODER.raw_decode(text, start)
            except (ValueError, RecursionError):
                if len(text) - start > MAX_ROW_LENGTH:
                    raise too_long(self.file, "record", number + 1) from None
                if more := next(blocks, None):
                    text, at = text[start:] + more.content.decode(), 0
                    continue
                if start < len(text) or depth:
                    problem = f"{shown(text[start:])} is not JSON" if text[start:] else "it ends"
                    raise InputError(
                        f"{self.origin} {number + 1}: {problem}. The file is damaged or cut short."
                    ) from None
                return
            for record in [value] if depth else _rows_of_frame(value):
                yield (number := number + 1), record


def _lines(block: Block) -> Iterator[Record]:
    for number, line in enumerate(block.content.decode().split("\n"), block.first_line):
        if line := line.strip():
            try:
                yield number, _DECODER.decode(line)
            except (ValueError, RecursionError):
                yield number, line


def _rows_of_frame(value: Any) -> Iterable[Any]:
    """pandas writes a table as one object: by column, by row number, or split."""
    if isinstance(value, dict) and value:
        if all(isinstance(value.get(key), list) for key in ("columns", "data")):
            return (dict(zip(value["columns"], row, strict=False)) for row in value["data"])
        if all(isinstance(each, dict) for each in value.values()):
            if all(map(str.isdigit, value)):
                return value.values()
            labels = dict.fromkeys(chain.from_iterable(value.values()))
            if all(map(str.isdigit, labels)):
                return ({name: cells.get(at) for name, cells in value.items()} for at in labels)
    return [value]


class _CommaLeaf(dict):
    """Text in this column has a decimal comma, so a JSON number is given one too."""


def _tree(paths: Iterable[Path], commas: Sequence[Path] = ()) -> Tree:
    tree: Tree = {}
    for path in paths:
        branch = tree
        for length, key in enumerate(path, 1):
            branch = branch.setdefault(key, _CommaLeaf() if path[:length] in commas else {})
    return tree


def _checked(number: int, record: Any, tree: Tree) -> Record | BrokenRow:
    if not isinstance(record, dict):
        text = record if isinstance(record, str) else "[...]" if record else json.dumps(record)
        return BrokenRow(number, f"{shown(text)} is not a JSON object.", text)
    try:
        return number, _pruned(record, tree)[0]
    except UnicodeError:
        problem = "a \\u escape is half of a character."
    except ValueError as error:
        problem = str(error)
    return BrokenRow(number, problem, str(_pruned_text(record)))


def _pruned_text(record: dict[str, Any]) -> str:
    return json.dumps({key: each for key, each in record.items() if isinstance(each, str)})


def _pruned(value: Any, tree: Tree, name: str = "", depth: int = 0) -> Any:
    """The wanted keys alone, with a list at every level, since any record may have one there."""
    if isinstance(value, list):
        if depth > MAX_DEPTH:
            raise ValueError(f"{name} has lists nested over the limit of {MAX_DEPTH} deep.")
        parts = (_pruned(each, tree, name, depth + 1) for each in value)
        return [each for part in parts for each in ([None] if part is None else part)]
    if isinstance(value, dict):
        if not tree:
            raise ValueError(f"{name} is an object. Map one of its fields, as in {name}.id.")
        return [{key: _pruned(_child(value, key), inner, key) for key, inner in tree.items()}]
    if value is None or tree:
        return None
    if isinstance(value, _Fraction) and isinstance(tree, _CommaLeaf):
        value = value.replace(".", ",")
    return [(json.dumps(value) if isinstance(value, bool) else value).encode()]


def _pruned_type(tree: Tree) -> pa.DataType:
    fields = {key: _pruned_type(inner) for key, inner in tree.items()}
    return pa.list_(pa.struct(fields) if tree else pa.string())


def _child(record: dict[str, Any], key: str) -> Any:
    """A record may spell its keys in its own way, or hold `a.b` as one key."""
    if key in record:
        return record[key]
    respelt, key = {plain(name): each for name, each in record.items()}, plain(key)
    below = {n[len(key) + 1 :]: each for n, each in respelt.items() if n.startswith(f"{key}.")}
    return respelt.get(key, below or None)


def _may_be_respelt(content: bytes, path: Path) -> bool:
    joined = (f"{key}.{after}".encode() for key, after in pairwise(path))
    return any(each in content for each in joined) or any(_is_respelt(content, key) for key in path)


def _is_respelt(content: bytes, key: str) -> bool:
    loosely = "[ _-]*".join(["", *(f"\\x{{{ord(letter):x}}}" for letter in plain(key)), ""])
    text, exactly = pa.scalar(content).cast(pa.string()), json.dumps(key, ensure_ascii=False)
    found = pc.count_substring_regex(text, rf'"{loosely}"\s*:', ignore_case=True).as_py()
    return found > content.count(f"{exactly}:".encode()) + content.count(f"{exactly} :".encode())


def _without_nan(values: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_nan(values), None, values) if values.type == pa.float64() else values
