"""Reach through structs and lists to the columns that dotted names such as `lines.sku` mean."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.config.inputs import Column, Columns
from recsys.ingest.chunks import Chunk
from recsys.ingest.names import locate

Path = tuple[str, ...]


def is_list(kind: pa.DataType) -> bool:
    is_any = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_any and not pa.types.is_map(kind)


def leaves(
    fields: Sequence[pa.Field], keys: Sequence[Column] = (), path: Path = ()
) -> Iterator[Path]:
    """No schema lists a map's keys, so a map has those that the dotted names in `keys` ask for."""
    for field in fields:
        kind, own = _element(field.type), (*path, field.name)
        if pa.types.is_map(kind):
            start = ".".join([*own, ""])
            yield from ((*own, k[len(start) :]) for k in map(str, keys) if k.startswith(start))
        else:
            yield from leaves(kind, keys, own) if pa.types.is_struct(kind) else [own]


def field_at(fields: Any, path: Path) -> pa.Field:
    """Of a schema or a struct. For a map's key, the map's."""
    field = fields.field(path[0])
    is_struct = pa.types.is_struct(kind := _element(field.type))
    return field_at(kind, path[1:]) if is_struct else field


def _element(kind: pa.DataType) -> pa.DataType:
    return _element(kind.value_type) if is_list(kind) else kind


def dotted(paths: Sequence[Path]) -> list[str]:
    return [".".join(path) for path in paths]


def paths_of(wanted: Sequence[Column], paths: Sequence[Path], origin: object) -> dict[Column, Path]:
    return {column: paths[at] for column, at in locate(wanted, dotted(paths), origin).items()}


def within_lists(change: Callable[[pa.Array], pa.Array], values: pa.Array) -> pa.Array:
    """`change` gets the innermost values, and its result takes their place."""
    if not is_list(values.type):
        return change(values)
    inner = within_lists(change, values.flatten())
    return pa.ListArray.from_arrays(_offsets(values), inner, mask=values.is_null())


def without_nulls(lists: pa.Array, values: pa.Array) -> pa.Array:
    """The lists with these `values` in place of their own, but for those that are null."""
    filled = np.concatenate([[0], values.is_valid().to_numpy(False).cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(filled[_offsets(lists)], values.drop_null())


def unnested(
    origin: str, rows: pa.Array, numbers: np.ndarray, paths: Mapping[Column, Path], mapped: Columns
) -> Chunk:
    """A row for each element of the lists on the way to the item. Other lists stay in their cells.

    Without an item, the way is that to the time, or else to the id.
    """
    cells, lists = {}, {}
    for column, path in paths.items():
        cells[column], lists[column] = _leaf(rows, path)
    by_key = mapped.by_key()
    key = next(key for key in ("item", "time", "user") if key in by_key)
    lines = [column for column in by_key[key] if column in paths]
    for at, line in enumerate(lines):
        while lists[line] and (key == "item" or lists[line][0][0] != paths[line]):
            # Where an earlier column names the item, a later one must not multiply the row.
            skipped = [cells[earlier].is_valid() for earlier in lines[:at]]
            parents, elements = _elements(cells[line], skipped, keep_empty=len(lines) > 1)
            opening, numbers = lists[line][0], numbers[parents]
            for column in cells:
                if lists[column][:1] == [opening]:
                    cells[column] = cells[column].flatten().take(elements)
                    lists[column] = lists[column][1:]
                else:
                    cells[column] = cells[column].take(parents)
    return Chunk(origin, cells, numbers)


def _leaf(rows: pa.Array, path: Path) -> tuple[pa.Array, list[tuple[Path, int]]]:
    """The values, and where each of the lists round them is, from the outermost."""
    lists: list[tuple[Path, int]] = []
    for length, name in enumerate(path, 1):
        rows = within_lists(partial(_field, name), rows)
        kind, depth = rows.type, 0
        while is_list(kind):
            kind, depth = kind.value_type, depth + 1
        lists += [(path[:length], each) for each in range(len(lists), depth)]
    return rows, lists


def _field(name: str, structs: pa.Array) -> pa.Array:
    if pa.types.is_map(structs.type):
        return pc.map_lookup(structs, pa.scalar(name).cast(structs.type.key_type), "first")
    return pc.struct_field(structs, [structs.type.get_field_index(name)])


def _offsets(lists: pa.Array) -> np.ndarray:
    """Into `lists.flatten()`."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return np.concatenate([[0], lengths.cumsum()]).astype(np.int32)


def _elements(
    lists: pa.Array, skipped: list[pa.Array], keep_empty: bool
) -> tuple[np.ndarray, pa.Array]:
    """For each new row, its old one and its element. A missing list gives one row without any."""
    offsets = _offsets(lists)
    lengths = np.diff(offsets)
    blank = lists.is_null().to_numpy(False) | (keep_empty & (lengths == 0))
    for each in skipped:
        blank |= each.to_numpy(False) & (lengths > 1)
    counts = np.where(blank, 1, lengths)
    parents = np.repeat(np.arange(len(lists)), counts)
    places = np.arange(len(parents)) - (counts.cumsum() - counts)[parents]
    return parents, pa.array(offsets[parents] + places, mask=blank[parents])
