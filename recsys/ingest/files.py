"""Find an input's files, tell their format, and open them as lines of text."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Generator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from recsys.config.inputs import Input
from recsys.errors import InputError
from recsys.ingest.chunks import MAX_TEXT_LENGTH
from recsys.ingest.table_formats import LiveFiles
from recsys.storage import Place, version_of

MAX_LINE_LENGTH = 16 * MAX_TEXT_LENGTH
_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
_UNREAD_ENDINGS = {".xlsx", ".xls", ".ods", ".zip", ".tar", ".tgz", ".zst", ".avro", ".orc"}
_BOOKKEEPING = re.compile(
    r"\..*|_(SUCCESS|temporary|(common_|spark_)?metadata|(started|committed)_.*)|.*_\$folder\$"
    r"|_impala_insert_staging|_tmp\..*|__magic(_job-.*)?|.*\._COPYING_"  # still being written
)


@dataclass(frozen=True)
class File:
    """One file of an input, as its listing describes it."""

    place: Place
    size: int
    """In bytes, as stored."""
    version: Any
    """Changes whenever the content does."""
    columns: Mapping[str, str | None] = field(hash=False)
    """Partition values, which every row of the file has."""
    member: str | None = None
    """Its name within the archive at `place`."""

    def __str__(self) -> str:
        return f"{self.place}/{self.member}" if self.member else str(self.place)


def list_files(path: Place) -> list[File]:
    """The files of a file, folder or glob, without hidden or uncommitted ones and markers."""
    matches = [path] if path.exists() else _matches(path)
    live = LiveFiles(path)
    try:
        found = sorted({file for match in matches for file in _walk(match, live)}, key=str)
        files = [file for file in found if live.holds(file)]
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}.") from None
    if found and not files:
        raise InputError(f"{path} holds only files that their writer has not committed.")
    if not files:
        problem = "holds no files" if matches else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
    return [File(f, f.stat().st_size, version_of(f), partition_values(f)) for f in files]


def _matches(pattern: Place) -> list[Place]:
    # The folders that exist are literal, even if their names hold [ or *.
    root = next((parent for parent in pattern.parents if parent.exists()), None)
    if root is None:
        return []
    relative = str(pattern).removeprefix(str(root)).lstrip("/")
    if isinstance(root, Path):  # Path.glob would not follow links to folders
        found = glob.glob(relative, root_dir=root, recursive=True)  # noqa: PTH207
    else:
        found = [str(match).removeprefix(str(root)).lstrip("/") for match in root.glob(relative)]
    return [root / each for each in found if not any(map(_BOOKKEEPING.fullmatch, each.split("/")))]


def _walk(path: Place, live: LiveFiles) -> list[Place]:
    if not path.is_dir():
        path.stat()  # fails for a link to nothing
        return [path]
    children: list[Any] = list(path.iterdir())
    live.listings[path] = {child.name for child in children}
    live.refuse_table(path)
    children = [child for child in children if not _BOOKKEEPING.fullmatch(child.name)]
    return [file for child in children for file in _walk(child, live)]


def partition_values(file: Place) -> dict[str, str | None]:
    """The columns that folders named key=value give to every row of a file."""
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def format_of(file: Place, spec: Input) -> str:
    ending = (Path(file.stem) if file.suffix.lower() in _OPENERS else file).suffix.lower()
    if ending in _UNREAD_ENDINGS and not spec.format:
        raise InputError(
            f"{file}: {ending} files are not read. Save it as CSV, Parquet or JSON Lines."
        )
    return spec.format or _FORMATS.get(ending) or ("parquet" if _is_parquet(file) else "csv")


def _is_parquet(file: Place) -> bool:
    """Hive and Athena write Parquet files without an ending."""
    try:
        with file.open("rb") as start:
            return start.read(5) == b"PAR1\x15"
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None


def read_lines(file: Place, spec: Input) -> Generator[str, None, None]:
    """The lines after `skip_lines`, with their endings."""
    encoding = "utf-8-sig" if codecs.lookup(spec.encoding).name == "utf-8" else spec.encoding
    opener = _OPENERS.get(file.suffix.lower(), nullcontext)
    number = 0
    try:
        with file.open("rb") as stored, opener(stored) as plain:
            text = io.TextIOWrapper(plain, encoding, newline="")
            while line := text.readline(MAX_LINE_LENGTH):
                number += 1
                if len(line) == MAX_LINE_LENGTH:
                    raise InputError(
                        f"{file}, line {number}: the line is over the limit of "
                        f"{MAX_LINE_LENGTH:,} characters. Write one row per line."
                    )
                if number > spec.skip_lines:
                    yield line
    except UnicodeError as error:
        raise InputError(_not_in_encoding(file, number, spec.encoding, error)) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{file} cannot be read: {reason}.") from None


def _not_in_encoding(file: Place, lines_read: int, encoding: str, error: UnicodeError) -> str:
    line, found = lines_read + 1, "the text"
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].count(b"\n")
        found = f"byte 0x{error.object[error.start]:02x}"
    return (
        f"{file}, line {line}: {found} is not {encoding}. Save the file as UTF-8, or set "
        "`encoding` to the one it has, such as windows-1252, latin-1 or utf-16."
    )
