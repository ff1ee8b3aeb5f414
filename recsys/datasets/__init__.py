"""Training sets: written by Spark's tasks and read by workers, through Petastorm if installed.

Without it the same rows are plain Parquet, read by pyarrow.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from recsys.data.state import BUCKET
from recsys.errors import CrossloopError
from recsys.storage import Place, file_sizes, make_folder, remove_tree, write_from_task

ENGINE = "petastorm" if find_spec("petastorm") else "pyarrow"
ROW_GROUP_SIZE = 1 << 21


class _NoRows(Exception):
    """Leaves Petastorm's context early, because it cannot describe a dataset without files."""


@dataclass(frozen=True)
class Writer:
    """For the tasks that write one dataset."""

    folder: Place
    types: Mapping[str, str]

    def write(self, name: str, rows: Mapping[str, np.ndarray], bucket: int | None = None) -> None:
        """One file, unless there are no rows. Files are read in the order of their names."""
        table = pa.table({key: np.asarray(rows[key], kind) for key, kind in self.types.items()})
        folder = self.folder if bucket is None else self.folder / f"{BUCKET}={bucket}"
        if len(table):
            write_from_task(table, folder / f"part-{name}.parquet", row_group_size=ROW_GROUP_SIZE)


@contextmanager
def writing(spark: SparkSession, folder: Place, types: Mapping[str, str]) -> Iterator[Writer]:
    """The files that are written inside this context are the dataset."""
    remove_tree(folder)
    make_folder(folder)  # tasks that make its parents at once could miss their mode
    describing: AbstractContextManager[None] = nullcontext()
    if ENGINE == "petastorm":
        from recsys.datasets.petastorm_engine import materializing

        describing = materializing(spark, folder, types)
    with suppress(_NoRows), describing:
        yield Writer(folder, types)
        if not (counts := _count(folder)):
            raise _NoRows
    _row_counts(folder).write_text(json.dumps(counts))


def count_rows(folder: Place, buckets: Collection[int] | None = None) -> int:
    return sum(_rows_by_file(folder, buckets).values())


def read_dataset(
    folder: Place, types: Mapping[str, str], buckets: Collection[int] | None = None
) -> dict[str, np.ndarray]:
    """Every column as one array, of all rows or some buckets. A file's rows keep their order."""
    n_rows, filled = count_rows(folder, buckets), 0
    columns = {name: np.empty(n_rows, kind) for name, kind in types.items()}
    for batch in dataset_batches(folder, list(types), buckets):
        rows = slice(filled, filled := filled + _length(batch))
        for name, column in columns.items():
            column[rows] = batch[name]
    return columns


def dataset_batches(
    folder: Place, columns: list[str], buckets: Collection[int] | None = None
) -> Iterator[Mapping[str, np.ndarray]]:
    """The rows of `read_dataset`, a row group at a time."""
    counts = _rows_by_file(folder, buckets)
    files, written, read = [folder / name for name in counts], sum(counts.values()), 0
    batches = _parquet_batches(files, columns)
    if files and ENGINE == "petastorm":
        from recsys.datasets.petastorm_engine import read_batches

        batches = read_batches(files, columns)
    try:
        for batch in batches:
            if (read := read + _length(batch)) <= written:
                yield batch
        if read == written:
            return
        problem = f"{read} of {written} rows could be read"
    except (OSError, pa.ArrowInvalid) as error:
        problem = str(error)
    raise CrossloopError(f"The dataset {folder} is damaged: {problem}. Run again.")


def _row_counts(folder: Place) -> Place:
    return folder.with_suffix(".json")


def _rows_by_file(folder: Place, buckets: Collection[int] | None) -> dict[str, int]:
    counts = json.loads(_row_counts(folder).read_text()) if folder.exists() else {}
    if buckets is None:
        return counts
    wanted = {f"{BUCKET}={bucket}" for bucket in buckets}
    return {name: rows for name, rows in counts.items() if name.split("/")[0] in wanted}


def _length(batch: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(batch.values())))


def _parquet_batches(files: list[Place], columns: list[str]) -> Iterator[Mapping[str, np.ndarray]]:
    for file in files:
        with file.open("rb") as stream:
            parquet = pq.ParquetFile(stream)
            for group in range(parquet.num_row_groups):
                table = parquet.read_row_group(group, columns)
                yield {name: table[name].to_numpy() for name in columns}


def _count(folder: Place) -> dict[str, int]:
    counts = {}
    for name in file_sizes(folder):
        with (folder / name).open("rb") as stream:
            counts[name] = pq.read_metadata(stream).num_rows
    return counts
