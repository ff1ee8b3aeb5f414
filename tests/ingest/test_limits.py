"""Input past a limit is refused, and odd input is read, by a process that may take 1 GB."""

import gzip
import io
import json
import os
import subprocess
import sys
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl

from tests.ingest.reading_files import written

READ_EACH = """
import json, resource, sys
from pathlib import Path
from recsys.errors import InputError
from tests.ingest.reading_files import read
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for file in sorted(Path(sys.argv[1]).iterdir()):
    try:
        print(json.dumps([file.name, f"{len(read(file))} rows"]))
    except InputError as error:
        print(json.dumps([file.name, str(error)]))
"""


def endless(start, filling):
    """2 GB once it is unpacked."""
    return gzip.compress(start) + gzip.compress(filling * (2**24 // len(filling)), 1) * 128


def workbook(far_cell=None):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["user", "item"])
    book.active[far_cell or "A2"] = "x"
    book.save(content)
    return content


def swollen_workbook():
    content = workbook()
    with (
        ZipFile(content, "a", ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/padding.xml", "w") as member,
    ):
        for _ in range(31):
            member.write(bytes(2**24))
    return content.getvalue()


def test_limits(tmp_path):
    pair = {"user": 1, "item": 2}
    cases = {
        "line.csv": (endless(b"user,item\n", b"x"), "line 2: the line is over the limit"),
        "cells.csv": (endless(b"user,item\n", b","), "line 2: the line is over the limit"),
        "quote.csv": (endless(b'user,item\na,"', b"x" * 99 + b"\n"), "line 2: the line is over"),
        "line.jsonl": (endless(b'{"user": "', b"x"), "line 1: the line is over the limit"),
        "array.json": (endless(b'[{"user": "', b"x"), "record 1: the record is over the limit"),
        "nested.json": (endless(b'[{"user": ', b"["), "record 1: the record is over the limit"),
        "far.xlsx": (workbook("XFD1048576").getvalue(), "reaches XFD1048576"),
        "swollen.xlsx": (swollen_workbook(), "bytes unzipped"),
        "key.jsonl": (json.dumps(pair | {"k" * 10**6: dict.fromkeys(range(10**5), 1)}), "1 rows"),
    }
    for name, (content, _) in cases.items():
        written(tmp_path / name, content)
    command = [sys.executable, "-c", READ_EACH, tmp_path]
    # Newer pyarrow's own allocator reserves 1 GB at once. The cap would count that, used or not.
    env = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=env).stdout
    found = dict(map(json.loads, printed.splitlines()))
    assert {name: found[name] for name in cases if cases[name][1] not in found[name]} == {}
