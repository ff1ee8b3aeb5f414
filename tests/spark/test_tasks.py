import numpy as np
import pyarrow as pa

from recsys.spark import tasks
from recsys.spark.tasks import Tables
from recsys.storage import write_from_task
from tests.tables import tables_of

SCHEMA = pa.schema({"number": pa.int64(), "absent": pa.string()})


def test_files_are_read_whole_in_bounded_tables(spark, tmp_path, monkeypatch):
    for first in range(0, 100, 20):
        rows = pa.table({"number": np.arange(first, first + 20, dtype=np.int32), "other": [0] * 20})
        write_from_task(rows, tmp_path / f"{first}.parquet", row_group_size=7)
    found = Tables.of_files(spark, tmp_path, SCHEMA)
    expected = {"number": list(range(100)), "absent": [None] * 100}
    assert found.collect().sort_by("number").equals(pa.table(expected, schema=SCHEMA))
    monkeypatch.setattr(tasks, "ROWS_AT_ONCE", 10)
    sizes = [len(table) for part in found.parts for table in found.read(part)]
    assert sum(sizes) == 100 and max(sizes) < 10 + 7


def test_no_files_give_the_columns_and_no_rows(spark):
    none = Tables.of_files(spark, None, SCHEMA).map(lambda rows: rows.select(["number"]))
    assert none.collect().to_pydict() == {"number": []} and none.reduce(len, max) == 0
    assert none.shuffle(lambda rows: rows["number"].to_numpy(), 2).each(lambda *_: 1) == []


def test_a_shuffle_gives_each_row_once_and_reads_once(spark):
    read = spark.sparkContext.accumulator(0)
    rows = tables_of(spark, {"number": np.arange(500) ** 2}).map(lambda t: read.add(len(t)) or t)
    parts = rows.shuffle(lambda own: own["number"].to_numpy(), 7)
    for _ in range(2):
        found = dict(parts.each(lambda part, own: (part, sorted(own["number"].to_pylist()))))
        assert found == {k: [n * n for n in range(500) if n * n % 7 == k] for k in (0, 1, 2, 4)}
    assert read.value == 500
