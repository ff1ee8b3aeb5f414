import errno
import glob
import os
from itertools import count
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv, feather, orc, parquet

from recsys import folders, retries
from recsys.errors import InputError, StorageError
from recsys.ingest.files import list_files
from tests.ingest.reading_files import read, written

ROWS = "user,item\na,b\n"


@given(st.lists(st.sampled_from(["*", "**", "a", "b*", "[ab]", "?.csv"]), min_size=1, max_size=4))
def test_a_glob_takes_what_pythons_own_takes(tmp_path_factory, parts):
    folder = tmp_path_factory.getbasetemp() / "globbed [1]"
    every = ["x.csv", "a/x.csv", "a/a/b/y.csv", "b/a/x.csv", "b/bb", "bc/a/a"]
    for name in [*every, "a/.hidden/x.csv", "b/_SUCCESS"]:
        written(folder / name, "")
    matched = set(map(Path, glob.glob("/".join(parts), root_dir=folder, recursive=True)))  # noqa: PTH207
    expected = {folder / name for name in every if matched & {Path(name), *Path(name).parents}}
    try:
        found = {file.place for file in list_files(folder.joinpath(*parts))}
    except InputError:
        found = set()
    assert found == expected


def test_requests_do_not_grow_with_the_files_or_the_folders(s3):
    def requests(path):
        s3.requests.clear()
        return len(list_files(events / path)), len(s3.requests)

    events, paths = s3.bucket / "events", ["", "day=*/*.csv", "**/*.csv", "day=00"]
    names = [f"day={day:02}/{file}.csv" for day in range(20) for file in range(3)]
    events.fs.pipe({(events / name).path: b"rows" for name in names})
    events.fs.touch(f"{events.path}/day=00/")  # a console's marker of a folder
    found = [requests(path) for path in paths]
    assert [files for files, _ in found] == [60, 60, 60, 3]
    assert max(asked for _, asked in found) <= 12


def test_a_listing_gives_sizes_partitions_and_versions(s3):
    (file := s3.bucket / "events/day=a%20b/x y.csv").write_text(ROWS)
    (first,) = list_files(s3.bucket / "events")
    assert (first.place, first.size, first.columns) == (file, len(ROWS), {"day": "a b"})
    assert list_files(s3.bucket / "events") == [first]
    file.write_text(ROWS.upper())
    assert list_files(s3.bucket / "events")[0].version != first.version
    for missing in ("nothing", "events/*.json"):
        with pytest.raises(InputError, match="does not exist"):
            list_files(s3.bucket / missing)


def test_no_failed_request_is_taken_for_bad_input_or_for_an_answer(s3):
    for name in ("day=1/a.csv", "day=2/a.csv"):
        (s3.bucket / "events" / name).write_text(ROWS)
    s3.requests.clear()
    assert len(read(s3.bucket / "events")) == 2
    for failing in set(s3.requests):
        s3.answer = lambda request, failing=failing: request == failing and (503, "SlowDown")
        with pytest.raises(StorageError, match="could not be read"):
            read(s3.bucket / "events")


def test_a_mount_is_tried_again(tmp_path, monkeypatch):
    file, tries, scandir, opener = (
        written(tmp_path / "a.csv", ROWS),
        count(1),
        os.scandir,
        Path.open,
    )

    def flaky(real):
        def call(*arguments, **options):
            if next(tries) % 2:
                raise OSError(errno.ESTALE, "Stale file handle")
            return real(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", flaky(scandir))
        patch.setattr(Path, "open", flaky(opener))
        patch.setattr(retries, "WAITS", (0,))
        assert read(file.parent) == [("a", "b")]
        patch.setattr(retries, "WAITS", ())
        with pytest.raises(StorageError, match="Stale file handle"):
            read(file)


def write_zstd(table, file):
    with pa.CompressedOutputStream(file, "zstd") as stream:
        csv.write_csv(table, stream)


@pytest.mark.parametrize(
    "write", [parquet.write_table, orc.write_table, feather.write_feather, write_zstd]
)
def test_a_failure_in_the_middle_of_a_file_is_no_damage(s3, tmp_path, monkeypatch, write):
    ids, real = [f"{hash((n,)):x}" * 8 for n in range(3000)], folders.attempted
    write(pa.table({"user": ids, "item": ids[::-1]}), str(tmp_path / "rows"))
    (file := s3.bucket / "rows").write_bytes((tmp_path / "rows").read_bytes())

    def attempted(place, action):
        if next(reads) == failing:
            raise StorageError("down")
        return real(place, action)

    monkeypatch.setattr(folders, "attempted", attempted)
    reads, failing = count(), None
    assert len(read(file)) == len(ids)
    for failing in range(next(reads)):  # noqa: B007
        reads = count()
        with pytest.raises(StorageError):
            read(file)
