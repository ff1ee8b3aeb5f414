import json

import pytest

from recsys.errors import InputError
from recsys.ingest.files import list_files
from tests.ingest.reading_files import read, written

TABLES = {
    "Hudi": (".hoodie/hoodie.properties", "2024/01"),
    "Iceberg": ("metadata/00001-5f1c.metadata.json", "data/day=1"),
    "Paimon": ("snapshot/snapshot-1", "bucket-0"),
    "Hive ACID": ("delete_delta_0000002_0000002_0000/bucket_00000", "delta_0000001_0000001_0000"),
}


def names(path):
    return [file.place.name for file in list_files(path)]


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize(
    "path", [".", "lake/t", "lake/t/{}", "lake/t/{}/a.parquet", "*/*/{}/*", "**/*.parquet"]
)
def test_no_path_reaches_a_tables_files(tmp_path, kind, path):
    marker, folder = TABLES[kind]
    written(tmp_path / "lake/t" / marker, "{}")
    written(tmp_path / "lake/t" / folder / "a.parquet", "")
    with pytest.raises(InputError, match=f"lake/t.* {kind} table.*`table`"):
        list_files(tmp_path / path.format(folder))


def test_a_link_into_a_table_is_refused_and_a_way_out_of_it_is_not(tmp_path):
    written(tmp_path / "t/_delta_log/0.json", "{}")
    (tmp_path / "link").symlink_to(written(tmp_path / "t/day=1/a.parquet", "").parent)
    written(tmp_path / "plain/b.parquet", "")
    with pytest.raises(InputError, match="Delta table"):
        list_files(tmp_path / "link")
    assert names(tmp_path / "t/../plain") == ["b.parquet"]


@pytest.mark.parametrize(
    ("other", "file"),
    [
        ("metadata/export.metadata.json", "data/a.parquet"),
        ("metadata", "data/a.parquet"),
        ("snapshot/items.csv", "metadata/a.parquet"),
        ("t/_delta_log/0.json", "delta_20240101_20240102/a.parquet"),
        ("_delta_log/0.json", "exports/a.csv"),
    ],
)
def test_folders_that_only_resemble_a_table_are_read(tmp_path, other, file):
    written(tmp_path / other, "{}")
    file = written(tmp_path / file, "")
    assert names(file.parent) == names(file) == [file.name]


def test_a_streaming_sink_gives_its_committed_rows(spark, tmp_path):
    written(tmp_path / "in/a.csv", "a,b,1\n")
    stream = spark.readStream.csv(str(tmp_path / "in"), "user string, item string, day int")
    writer = stream.writeStream.partitionBy("day").trigger(availableNow=True)
    sink = tmp_path / "sink"
    writer.start(str(sink), checkpointLocation=str(tmp_path / "checkpoint")).awaitTermination()
    (file,) = sink.glob("day=1/*.parquet")
    written(file.with_name("part-00000-retried.parquet"), file.read_bytes())
    for path in (sink, sink / "day=1", sink / "*/*.parquet"):
        assert read(path) == [("a", "b")]


def test_a_sinks_log_counts_from_its_last_compaction(tmp_path):
    for batch, parts in {"8": "a", "9.compact": "bc", "10": "d", ".11.tmp": "e"}.items():
        entries = [json.dumps({"path": f"s3a://old/part-{x}", "action": "add"}) for x in parts]
        written(tmp_path / "_spark_metadata" / batch, "\n".join(["v1", *entries]))
    for part in "abcde":
        written(tmp_path / f"part-{part}", "")
    assert names(tmp_path) == ["part-b", "part-c", "part-d"]
    with pytest.raises(InputError, match="are not committed"):
        list_files(tmp_path / "part-e")
    written(tmp_path / "_spark_metadata/11", 'v1\n{"pa')
    with pytest.raises(InputError, match="should list the committed files"):
        list_files(tmp_path)


def test_what_databricks_replaced_or_left_unfinished_is_left_out(tmp_path):
    old, live, unfinished = (f"part-00000-tid-{write}-5f1c.parquet" for write in (1, 2, 3))
    for name in (old, live, unfinished, "_started_2", "_started_3", "b.parquet._COPYING_"):
        written(tmp_path / name, "")
    written(tmp_path / "_committed_2", json.dumps({"added": [live], "removed": [old]}))
    assert names(tmp_path) == names(tmp_path / "*.parquet") == [live]
