import base64
import json
import shutil
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.errors import InputError
from recsys.ingest.files import list_files
from recsys.ingest.files.delta import _Z85
from recsys.pipeline.fingerprint import data_fingerprint, listing_key
from recsys.storage import located
from tests.ingest.reading_files import PAIR, read, utc, written
from tests.shop import tiny_shop

VECTORS = {"delta.enableDeletionVectors": "true"}


def append(table, users, item="i", mode="append", more=None, **options):
    rows = pa.table({"user": list(users), "item": [item] * len(users), **(more or {})})
    write_deltalake(table, rows, mode=mode, **options)
    return table


def users(path):
    return "".join(sorted(user for user, _ in read(path)))


def commit_file(table, version):
    return table / "_delta_log" / f"{version:020}.json"


def action(table, version, kind):
    lines = map(json.loads, commit_file(table, version).read_text().splitlines())
    return next(line[kind] for line in lines if kind in line)


def commit(table, *actions):
    written(
        commit_file(table, DeltaTable(table).version() + 1), "\n".join(map(json.dumps, actions))
    )


def z85(content):
    letters = bytes.maketrans(base64._b85alphabet, _Z85.encode())
    return base64.b85encode(content).translate(letters).decode()


def delete_by_vector(table, rows, inline=False):
    """From the first file, as Spark would: delta-rs reads deletion vectors, but writes none."""
    layout = f"<IQIIIHHI{len(rows)}H"
    bitmap = struct.pack(layout, 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows)
    vector = {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
    if inline:
        vector |= {"storageType": "i", "pathOrInlineDv": z85(bitmap)}
    else:
        name, size, checksum = uuid.uuid4(), len(bitmap), zlib.crc32(bitmap)
        content = b"\1" + size.to_bytes(4) + bitmap + checksum.to_bytes(4)
        written(table / f"ab/deletion_vector_{name}.bin", content)
        vector |= {"storageType": "u", "pathOrInlineDv": f"ab{z85(name.bytes)}", "offset": 1}
    add = action(table, 0, "add")
    remove = {"path": add["path"], "dataChange": True}
    commit(table, {"remove": remove}, {"add": add | {"deletionVector": vector}})


@settings(max_examples=10)
@given(
    st.lists(
        st.sampled_from(["append", "overwrite", "delete", "compact", "checkpoint"]), max_size=5
    ),
    st.sampled_from([None, ["item"]]),
    st.sampled_from(["none", "name", "id"]),
)
def test_any_history_gives_the_rows_that_deltalake_reads(tmp_path_factory, steps, parts, mapping):
    table = tmp_path_factory.mktemp("delta")
    append(
        table,
        "ab",
        "a b/%20é",
        partition_by=parts,
        configuration={"delta.columnMapping.mode": mapping},
    )
    for number, step in enumerate(steps):
        if step == "delete":
            DeltaTable(table).delete("user = 'a'")
        elif step == "compact" and mapping == "none":
            DeltaTable(table).optimize.compact()
        elif step == "checkpoint":
            DeltaTable(table).create_checkpoint()
            for old in sorted(table.glob("_delta_log/*.json"))[:-1]:
                old.unlink()
        else:
            append(table, "ac", str(number), step.replace("compact", "append"))
    theirs = DeltaTable(table).scan(["user", "item"]).read_all()
    assert sorted(read(table)) == sorted(
        zip(*(each.to_pylist() for each in theirs.columns), strict=True)
    )


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_any_path_into_a_table_gives_live_rows(tmp_path, mapping):
    table = tmp_path / "lake/a #1 [50%]"
    options = {"partition_by": ["item"], "configuration": {"delta.columnMapping.mode": mapping}}
    made = append(append(tmp_path / "made", "abx", "1", **options), "c", "2")
    DeltaTable(made).delete("user = 'x'")
    shutil.move(made, table)
    written(table / "item=1/part-uncommitted.parquet", "")
    for path in ("", "*", "**/*.parquet", "item=*/*.parquet"):
        assert users(table / path) == "abc"
    assert users(tmp_path / "lake") == users(tmp_path / "*/*/*/*.parquet") == "abc"
    assert (users(table / "item=1"), users(table / "item=2/*.parquet")) == ("ab", "c")
    with pytest.raises(InputError, match="does not exist"):
        list_files(table / "item=3")
    with pytest.raises(InputError, match="not committed"):
        list_files(table / "item=1/part-uncommitted.parquet")


def test_times_and_lists_keep_their_meaning(tmp_path):
    noon = pa.array([utc(2024, 1, 2, 12)], pa.timestamp("us", "UTC"))
    rows = pa.table(
        {"user": [7], "lines": [[{"sku": "a"}, {"sku": "b"}]], "at": noon, "part": noon}
    )
    mapped = {"delta.columnMapping.mode": "id"}
    write_deltalake(tmp_path, rows, partition_by=["part"], configuration=mapped)
    for time in ("at", "part"):
        found = read(
            tmp_path, {"user": "user", "item": "lines.sku", "time": time}, timezone="Asia/Tokyo"
        )
        assert found == [("7", sku, utc(2024, 1, 2, 12)) for sku in "ab"]


def test_a_column_that_was_added_is_empty_in_older_files(tmp_path):
    append(tmp_path, "a", more={"about": [{"page": 1}]})
    more = {"order": ["o"], "about": [{"page": 2, "kind": "buy"}]}
    append(tmp_path, "b", more=more, schema_mode="merge")
    for column, value in {"order": "o", "about.kind": "buy"}.items():
        found = read(tmp_path, PAIR | {"basket": column})
        assert sorted(found) == [("a", "i", None), ("b", "i", value)]


def test_columns_that_swapped_their_names_change_the_rows_and_the_version(tmp_path):
    (before,) = list_files(
        append(tmp_path, "a", configuration={"delta.columnMapping.mode": "name"})
    )
    about = action(tmp_path, 0, "metaData")
    schema = json.loads(about["schemaString"])
    for field, name in zip(schema["fields"], ["item", "user"], strict=True):
        field["name"] = name
    assert list_files(tmp_path) == [before]
    commit(tmp_path, {"metaData": about | {"schemaString": json.dumps(schema)}})
    assert read(tmp_path) == [("i", "a")] and list_files(tmp_path) != [before]


@pytest.mark.parametrize("inline", [False, True])
def test_rows_that_a_vector_deletes_are_left_out_and_change_the_fingerprints(tmp_path, inline):
    table = append(tmp_path / "t", "abcde", "a b", partition_by=["item"], configuration=VECTORS)
    (file,) = table.glob("*/*.parquet")
    pq.write_table(pq.read_table(pa.BufferReader(file.read_bytes())), file, row_group_size=2)
    config = tiny_shop(tmp_path).config(f"inputs.items={{path: {table}, columns: {{item: user}}}}")

    def keys():
        return {data_fingerprint(config, tmp_path / "log"), listing_key(config, None)}

    before = keys()
    DeltaTable(table).create_checkpoint()
    assert keys() == before
    delete_by_vector(table, [0, 3], inline)
    assert users(table) == users(table / "*") == users(file) == "bce"
    assert not keys() & before


def test_a_checkpoint_with_sidecars_is_read_and_an_unfinished_one_is_not(tmp_path):
    log, features = append(append(tmp_path, "a"), "b") / "_delta_log", ["v2Checkpoint"]
    kinds = {"path": "string", "size": "int64", "modificationTime": "int64", "dataChange": "bool"}
    kind = pa.struct(kinds | {"partitionValues": pa.map_(pa.string(), pa.string())})
    adds = pa.array([action(tmp_path, 0, "add") | {"partitionValues": []}], kind)
    pq.write_table(pa.table({"add": adds}), side := written(log / "_sidecars/s.parquet", ""))
    checkpoint = {
        "checkpointMetadata": {"version": 0},
        "protocol": FUTURE | {"readerFeatures": features, "writerFeatures": features},
        "metaData": action(tmp_path, 0, "metaData"),
        "sidecar": {"path": side.name, "sizeInBytes": side.stat().st_size, "modificationTime": 0},
    }
    lines = "\n".join(json.dumps({key: value}) for key, value in checkpoint.items())
    written(log / f"{0:020}.checkpoint.{uuid.uuid4()}.json", lines)
    commit_file(tmp_path, 0).unlink()
    written(log / f"{1:020}.checkpoint.{1:010}.{2:010}.parquet", "one part of two")
    assert users(tmp_path) == "ab"


def test_a_shallow_clone_reads_the_files_of_its_original(tmp_path):
    original, clone = append(tmp_path / "the original", "ab"), append(tmp_path / "clone", "c")
    add = action(original, 0, "add")
    commit(clone, {"add": add | {"path": (original / add["path"]).as_uri()}})
    assert users(clone) == "abc"


FUTURE = {
    "minReaderVersion": 3,
    "minWriterVersion": 7,
    "readerFeatures": ["x"],
    "writerFeatures": ["x"],
}
DAMAGE = {
    "not contiguous": lambda table: commit_file(table, 1).unlink(),
    "version 0 is missing": lambda table: commit_file(table, 0).unlink(),
    "in its log is empty": lambda table: commit_file(table, 2).write_text(""),
    "Json error": lambda table: commit_file(table, 1).write_text('{"add": {"pa'),
    "'x' is not supported": lambda table: commit(table, {"protocol": FUTURE}),
    "Delta table that cannot be read": lambda table: [
        commit_file(table, n).unlink() for n in range(3)
    ],
    "deletion_vector_.* is missing": lambda table: shutil.rmtree(table / "ab"),
    "parquet cannot be read: No such file": lambda table: next(table.glob("*.parquet")).unlink(),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_table_is_refused_with_the_cause(tmp_path, cause):
    delete_by_vector(append(append(tmp_path, "ab", configuration=VECTORS), "c"), [0])
    DAMAGE[cause](tmp_path)
    for path in (tmp_path, tmp_path / "*.parquet"):
        with pytest.raises(InputError, match=cause) as refusal:
            read(path)
        assert "\n" not in str(refusal.value)


def test_a_table_on_s3_fetches_its_log_from_the_last_checkpoint(s3, tmp_path):
    append(tmp_path, "ab", "a b", partition_by=["item"], configuration=VECTORS)
    append(append(tmp_path, "c", "2"), "d", "2")
    DeltaTable(tmp_path).create_checkpoint()
    delete_by_vector(tmp_path, [0])
    filesystem, table = located(s3.bucket / "t")
    filesystem.put(str(tmp_path), table, recursive=True)
    assert users(s3.bucket / "t") == users(s3.bucket / "t/*/*.parquet") == "bcd"
    assert users(s3.bucket / "t/item=2") == "cd"
    assert not any(each.startswith("GET") and "001.json" in each for each in s3.requests)
