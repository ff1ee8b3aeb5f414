"""One table, written in every format and dialect, comes back as the same rows."""

import bz2
import csv
import gzip
import io
import json
import lzma
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise
from unittest.mock import patch
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.config.inputs import Interactions, Items
from recsys.errors import InputError
from recsys.ingest import read_pairs
from recsys.ingest.chunks import Part
from recsys.ingest.formats import count_lines, read_chunks
from recsys.ingest.formats.delimited import DelimitedReader
from recsys.ingest.formats.json_records import JsonReader
from recsys.ingest.formats.opening import input_files
from recsys.ingest.values import as_text
from tests.ingest.reading_files import PAIR, read, written

NAMES = ["user", "item", "time", "rating", "note"]
COLUMNS = {name: name for name in NAMES[:4]}
letters = st.text("ab7 0,;|:\t\"'\\é語👍", max_size=6)
ids = letters.map(str.strip).filter(len) | st.sampled_from(["007", "7.0", "NA", "null", "user"])
times = st.datetimes(datetime(1980, 1, 1), datetime(2020, 1, 1)).map(
    lambda moment: moment.replace(microsecond=0)
)
notes = letters | st.just("two\nlines")
ratings = st.integers(1, 10).map(lambda halves: halves / 2)
tables = st.lists(st.tuples(ids, ids, times, ratings, notes), min_size=1, max_size=8)


def records(rows):
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def as_csv(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([NAMES, *rows])
    return text.getvalue().encode(encoding)


def as_json_lines(rows, **options):
    return "".join(json.dumps(each, default=str, **options) + "\n" for each in records(rows))


def by_arrow(write, rows):
    content = io.BytesIO()
    write(pa.Table.from_pylist(records(rows)), content)
    return content.getvalue()


def by_pandas(rows, orient):
    frame = pa.Table.from_pylist(records(rows)).to_pandas()
    return frame.to_json(orient=orient, date_format="iso")


def as_workbook(sheets):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(content)
    return content.getvalue()


def zipped(members):
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


QUOTED = {"quote": '"'}
WRITERS = {
    "comma": (as_csv, QUOTED),
    "semicolon": (partial(as_csv, delimiter=";", encoding="utf-8-sig"), QUOTED),
    "tab": (partial(as_csv, delimiter="\t", lineterminator="\n"), QUOTED),
    "bar": (partial(as_csv, delimiter="|", quoting=csv.QUOTE_ALL), QUOTED),
    "spaces": (partial(as_csv, delimiter=" ", quoting=csv.QUOTE_ALL), QUOTED),
    "single quotes": (partial(as_csv, quotechar="'"), {"quote": "'"}),
    "escapes": (partial(as_csv, doublequote=False, escapechar="\\"), QUOTED | {"escape": "\\"}),
    "utf-16": (partial(as_csv, encoding="utf-16"), QUOTED | {"encoding": "utf-16"}),
    "json lines": (as_json_lines, {}),
    "json lines in utf-8": (partial(as_json_lines, ensure_ascii=False), {}),
    "indented objects": (partial(as_json_lines, indent=2), {}),
    "json array": (lambda rows: json.dumps(records(rows), default=str), {}),
    "indented array": (lambda rows: json.dumps(records(rows), default=str, indent=1), {}),
    **{
        f"pandas {orient}": (partial(by_pandas, orient=orient), {})
        for orient in ("columns", "index", "split")
    },
    "parquet": (partial(by_arrow, pq.write_table), {}),
    "orc": (partial(by_arrow, pyarrow.orc.write_table), {}),
    "arrow": (partial(by_arrow, pyarrow.feather.write_feather), {}),
    "xlsx": (lambda rows: as_workbook({"Log": [["Export"], [], NAMES, *rows]}), {}),
}
PACKERS = {
    "": bytes,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "zstd": partial(pa.compress, codec="zstd", asbytes=True),
    "zip": lambda content: zipped({"out/log": content, "__MACOSX/out/._log": "\0"}),
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Without an ending, so that only its content tells what it is."""
    return tmp_path_factory.mktemp("formats") / "export"


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15, derandomize=True, deadline=None)
@given(tables, st.sampled_from(list(PACKERS)))
def test_the_rows_come_back(file, name, rows, packing):
    write, options = WRITERS[name]
    content = write(rows)
    is_text = name not in ("parquet", "orc", "arrow", "xlsx")
    content = content.encode() if isinstance(content, str) else content
    written(file, PACKERS[packing if is_text or packing == "zip" else ""](content))
    expected = [
        (user, item, time.replace(tzinfo=UTC), rating) for user, item, time, rating, _ in rows
    ]
    assert read(file, COLUMNS, **options) == expected
    if options in ({}, QUOTED):
        assert read_pairs(file)["item"].to_pylist() == [row[1] for row in rows]


def cells(file, parts=None, **options):
    """All that a reader hands on, bad rows and refusals included."""
    spec, found = Interactions(path=file, columns=PAIR, **options), []
    (listed,) = input_files(spec)
    try:
        for part in parts or [None]:
            for chunk in read_chunks(listed, spec, list(PAIR), part):
                texts = (as_text(each).to_pylist() for each in chunk.cells.values())
                found += [*zip(chunk.numbers, *texts, strict=True), *chunk.broken]
    except InputError as error:
        return str(error)
    return sorted(found, key=lambda row: row[0])


pieces = st.sampled_from(["a", "b", "user", "item", '"', '""', '"a,b"', " ", "\\", "", "\ufeff"])
csv_cells = st.lists(pieces, max_size=2).map("".join)
csv_lines = st.lists(st.lists(csv_cells, min_size=2, max_size=3) | st.just([]), max_size=4)
dialects = st.sampled_from([{}, {"escape": "\\"}, {"quote": "none"}])
separators = st.sampled_from([",", "\t", "::"])


@settings(max_examples=400, derandomize=True, deadline=None)
@given(csv_lines, separators, dialects)
def test_both_csv_readers_agree(file, lines, separator, options):
    written(file, "".join(separator.join(line) + "\n" for line in [list(PAIR), *lines]))
    found = cells(file, **options)
    with patch.object(DelimitedReader, "_tidy", return_value=None):
        assert found == cells(file, **options)


json_values = st.sampled_from(["7", "7.50", '"7"', "null", "true", "[7]", "[]", "{}", "1e2", "NaN"])
json_keys = st.sampled_from(["user", "item", "item", "USER", "other"])
json_objects = st.lists(st.tuples(json_keys, json_values), max_size=3).map(
    lambda pairs: "{" + ", ".join(f'"{key}": {value}' for key, value in pairs) + "}"
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(json_objects | st.sampled_from(["", "null", "{", "{} {}"]), max_size=3))
def test_both_json_readers_agree(file, lines):
    written(file, "\n".join(['{"user": 1, "item": "a"}'] * 5 + lines))
    found = cells(file)
    with patch.object(JsonReader, "_tidy", return_value=None):
        assert found == cells(file)


def parts_of(file, count, **options):
    """None if the file has to be read whole."""
    spec, parts, before = Interactions(path=file, columns=PAIR, **options), [], 0
    (listed,) = input_files(spec)
    for start, end in pairwise(listed.size * at // count for at in range(count + 1)):
        if (lines := count_lines(listed, spec, Part(start, end))) is None:
            return None
        parts.append(Part(start, end, before))
        before += lines
    return parts


@settings(max_examples=150, derandomize=True, deadline=None)
@given(csv_lines, dialects, st.sampled_from(["\n", "\r\n", "\r"]), st.integers(2, 5))
def test_parts_hold_each_row_once_under_its_line(file, lines, options, ending, count):
    rows = [["Title"], list(PAIR), *[["first", "rows"]] * 10, *lines, *lines, ["last", "row"]]
    written(file, "".join(",".join(row) + ending for row in rows))
    parts = parts_of(file, count, **options)
    if parts or not any(mark in "".join(row) for row in rows for mark in '"\\'):
        assert parts and cells(file, parts, **options) == cells(file, **options)


def test_only_a_line_break_in_a_cell_keeps_a_file_whole(file):
    rows = "user,item\n" + 'a, "b, ""c"""\n12" disc,d\n' * 20
    assert len(parts_of(written(file, rows), 3)) == 3
    assert parts_of(written(file, rows + 'a,"b\nc"\n'), 3) is None


def test_parts_of_a_parquet_file_hold_each_row_once_under_its_number(file):
    pq.write_table(pa.table({"user": range(1, 11), "item": [1] * 10}), file, row_group_size=3)
    parts = [Part(*ends) for ends in pairwise([0, 100, 600, file.stat().st_size])]
    assert cells(file, parts) == [(number, str(number), "1") for number in range(1, 11)]


def test_a_zip_archive_is_read_as_a_folder(tmp_path):
    members = {"x/1.csv": "user,item\na,b\n", "x/2.jsonl": '{"user": "c", "item": "d"}'}
    file = written(tmp_path / "a.zip", zipped(members | {"x/README": "Not data"}))
    with pytest.raises(InputError, match=r"a.zip/x/README has no column"):
        read(file)
    assert read(file, member="[12].*") == [("a", "b"), ("c", "d")]
    with pytest.raises(InputError, match=r"holds x/1.csv, .*`member`"):
        read(file, member="3.csv")


def test_the_sheet_with_the_columns_is_read_unless_there_are_two(file):
    log = [["Log"], [None, "user", "item"], [None, 7, 1.5, None, "a note"], [None, "007", True]]
    written(file, as_workbook({"About": [["A log"]], "2024": log}))
    assert read(file, decimal=".") == [("7", "1.5"), ("007", "true")]
    written(file, as_workbook({"2023": [*log[:2], [None, "a", "b"]], "2024": log}))
    with pytest.raises(InputError, match=r"sheets '2023', '2024'. Set `sheet`"):
        read(file)
    assert read(file, sheet=2023) == [("a", "b")]


def test_a_sheets_rows_keep_their_numbers_and_a_rounded_id_is_refused(file):
    rows = [[], ["item", "title"], [1, "two\nlines"], [], [1205640308657491975, "long"]]
    columns = {"item": "item", "title": "title"}
    assert read(written(file, as_workbook({"A": rows[:3]})), columns, Items) == [
        ("1", "two\nlines")
    ]
    with pytest.raises(InputError, match=r"row 5: item .* rounded"):
        read(written(file, as_workbook({"A": rows})), columns, Items)


def test_a_merged_cell_fills_its_rows(file):
    workbook = openpyxl.Workbook()
    for row in [[], [None, "user", "item"], [None, "u", "a"], [None, None, "b"], [None, "v", "c"]]:
        workbook.active.append(row)
    workbook.active.merge_cells("B3:B4")
    workbook.save(content := io.BytesIO())
    assert read(written(file, content.getvalue())) == [("u", "a"), ("u", "b"), ("v", "c")]


def test_a_zip_archive_follows_the_rules_of_folders(tmp_path):
    members = {"log/user=u/a.csv": "item\na\n", "log/_temporary/user=v/a.csv": "item\nb\n"}
    assert read(written(tmp_path / "a.zip", zipped(members))) == [("u", "a")]
    with pytest.raises(InputError, match="which rows are live"):
        read(written(tmp_path / "a.zip", zipped(members | {"log/_delta_log/0.json": ""})))
