"""Runs the executors' part of the reading in the test's own process."""

from datetime import UTC, datetime

from recsys.config.inputs import Interactions
from recsys.errors import InputError
from recsys.ingest.checking import RowChecker
from recsys.ingest.chunks import place
from recsys.ingest.formats import first_names, read_pieces
from recsys.ingest.formats.opening import input_files

PAIR = {"user": "user", "item": "item"}


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path, columns=PAIR, kind=Interactions, timezone="UTC", **settings):
    """The rows as tuples in the order of `columns`. The first problem is raised."""
    spec = kind(path=path, columns=columns, **settings)
    checker = RowChecker(spec, timezone)
    keys = sorted(checker.keys, key=lambda key: list(columns).index(key.split(".")[0]))
    files, rows = input_files(spec), []
    first_names(files, spec)
    for batch in read_pieces(checker, [(file, None) for file in files]):
        for row in batch.to_pylist():
            if row["problem"]:
                raise InputError(f"{place(row['origin'], row['number'])}: {row['problem']}")
            rows.append(tuple(row[key] for key in keys))
    return rows
