"""The attributes that models learn from. They reach the driver with the index, in its own jobs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.config.inputs import Items, Users
from recsys.data.attribute_values import Cells, Segmentation, notations
from recsys.data.index import Index, segments_column
from recsys.data.snapshot import Attributes
from recsys.etl.cutoff import IS_OUT
from recsys.etl.hashing import hashes
from recsys.ingest.checking import ATTRIBUTE
from recsys.storage import Place, read_arrays, remove_file, write_arrays

MIN_ITEMS = 2
LONGEST_COLLECTED = 40
_FILE = "item-attributes.safetensors"


class Encoded(NamedTuple):
    """One item attribute, as labels, numbers, both or neither."""

    labels: sparse.csr_array | None
    numbers: np.ndarray | None


def item_columns(rows: pa.Table, items: Items | None) -> dict[str, pa.Array]:
    """Of visible items. A long value, such as a URL, is no number, and its hash is as good."""

    def short(cells: pa.ListArray) -> pa.Array:
        values = cells.values
        is_long = pc.greater(pc.utf8_length(values), LONGEST_COLLECTED)
        hashed = [f"#{each:X}" for each in hashes(pa.table([values.filter(is_long)], ["value"]))]
        values = pc.replace_with_mask(values, is_long, pa.array(hashed, pa.string()))
        is_out = rows[IS_OUT].to_numpy()
        known = pa.array(np.arange(len(rows)), mask=~is_out)
        return pa.ListArray.from_arrays(cells.offsets, values).take(known)

    return {_column(n): short(rows[ATTRIBUTE + n].combine_chunks()) for n in learned_names(items)}


def user_columns(rows: pa.Table, users: Users | None) -> dict[str, pa.ChunkedArray]:
    return {_column(name): rows[ATTRIBUTE + name] for name in learned_names(users)}


def encode_items(table: pa.Table, items: Items | None) -> tuple[pa.Table, dict[str, Encoded]]:
    """The table without its `item_columns`, and what each of them holds."""
    found = {}
    for name in learned_names(items):
        cells, table = Cells.of(table[_column(name)]), table.drop_columns(_column(name))
        labels, notation = cells.read(_notations(items), MIN_ITEMS)
        found[name] = Encoded(
            cells.labelled(labels) if len(labels) else None,
            cells.numbers(notation).astype(np.float32) if notation else None,
        )
    return table, found


def encode_users(table: pa.Table, users: Users | None) -> tuple[pa.Table, list[Segmentation]]:
    """The table with segments in place of its `user_columns`, so no rare value is kept."""
    found: list[Segmentation] = []
    for name in learned_names(users):
        cells, table = Cells.of(table[_column(name)]), table.drop_columns(_column(name))
        for each in Segmentation.fit(name, cells, _notations(users)):
            table = table.append_column(segments_column(len(found)), each.segments(cells))
            found.append(each)
    return table, found


def describe(items: Mapping[str, Encoded], index: Index) -> list[str]:
    """Sentences for `check`: how each attribute is read."""
    of_items = {
        name: ([] if each.labels is None else [f"{each.labels.shape[1]:,} labels"])
        + ([] if each.numbers is None else ["numbers"])
        for name, each in items.items()
    }
    of_users: dict[str, list[str]] = {name: [] for name in index.learned_user_attributes}
    for each in index.segmentations:
        of_users[each.name].append(f"{len(each):,} {'ranges' if each.notation else 'labels'}")
    return [
        f"{whose} attributes to learn from: "
        + ", ".join(
            f"{name} ({' and '.join(kinds) or 'unused, as too few share a value'})"
            for name, kinds in read.items()
        )
        + "."
        for whose, read in [("Item", of_items), ("User", of_users)]
        if read
    ]


def save_item_attributes(items: Mapping[str, Encoded], folder: Place) -> None:
    """Writes nothing if there are none."""
    labels = [each.labels for each in items.values() if each.labels is not None]
    numbers = [each.numbers for each in items.values() if each.numbers is not None]
    remove_file(folder / _FILE)
    if not (labels or numbers):
        return
    arrays = {"widths": np.array([each.shape[1] for each in labels], np.int32)}
    if numbers:
        arrays["numbers"] = np.column_stack(numbers)
    for place, each in enumerate(labels):
        arrays |= {f"{place}.indices": each.indices, f"{place}.indptr": each.indptr}
    write_arrays(arrays, folder / _FILE)


def load_item_attributes(folder: Place, n_items: int) -> Attributes:
    none = Attributes.empty(n_items)
    if not (folder / _FILE).exists():
        return none
    arrays, labels = read_arrays(folder / _FILE, mapped=False), []
    for place, width in enumerate(arrays["widths"].tolist()):
        values, starts = arrays[f"{place}.indices"], arrays[f"{place}.indptr"]
        ones = np.ones(len(values), np.float32)
        labels.append(sparse.csr_array((ones, values, starts), (n_items, width)))
    return Attributes(tuple(labels), arrays.get("numbers", none.numbers))


def learned_names(given: Items | Users | None) -> list[str]:
    return list(given.columns.learned) if given else []


def _notations(given: Items | Users | None) -> list[str]:
    return notations(given.decimal, given.time_format) if given else []


def _column(name: str) -> str:
    return f"learned {name}"
