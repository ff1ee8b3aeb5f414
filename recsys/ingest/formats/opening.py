"""Open a file through its compression, tell its format by its first bytes, and read its text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from recsys.config.inputs import Input
from recsys.errors import InputError
from recsys.folders import InputStream
from recsys.ingest.chunks import CHUNK_BYTES, MAX_ROW_LENGTH, Part
from recsys.ingest.files import BOOKKEEPING, File, list_files, partition_values
from recsys.ingest.files.table_formats import is_of_a_table
from recsys.ingest.formats.workbook import WORKBOOK_PART, sheet_as_csv

_ZIP = rb"PK(\x03\x04|\x05\x06)"
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|P\x2a\x4d\x18": partial(pa.CompressedInputStream, compression="zstd"),
}
_FORMATS = {
    rb"PAR1\x15": "parquet",
    rb"ORC.{0,40}[\x00-\x08]": "orc",
    rb"ARROW1\x00": "arrow",
    _ZIP + rb"|\xd0\xcf\x11\xe0": "xlsx",
}
_UNREAD = {
    rb"Obj\x01": "an Avro file",
    rb".{257}ustar[ \x00]": "a tar archive",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "a 7z, RAR or LZ4 archive",
    rb"SQLite format 3|.{8}DUCK\x40": "a database",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"%PDF-": "a PDF document",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|(?i:!doctype|html|table))": "XML or HTML",
}
_DAMAGE = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    BadZipFile,
    NotImplementedError,
    pa.ArrowInvalid,
)


class Opened(NamedTuple):
    stream: Any
    head: bytes
    format: str
    """csv, json, parquet, orc, arrow or xlsx."""
    is_plain: bool
    """The stream holds the file's own bytes, so that a part of it can be read alone."""


class Block(NamedTuple):
    first_line: int
    content: bytes
    """In UTF-8, with \\n for any line ending."""


def input_files(spec: Input) -> list[File]:
    """The files of `path`, with the members of a .zip in its place."""
    assert spec.path
    files = []
    for file in list_files(spec.path):
        if file.place.suffix.lower() == ".zip" and file.size:
            with _refusing_damage(file), io.BufferedReader(InputStream(file.place)) as stream:
                for name in _members(stream, file, spec):
                    inner = partition_values(PurePosixPath(name).parent)
                    files.append(replace(file, member=name, columns={**file.columns, **inner}))
        else:
            files.append(file)
    return files


@contextmanager
def opened(file: File, spec: Input) -> Iterator[Opened]:
    with _refusing_damage(file), ExitStack() as stack:

        def buffered(raw: Any) -> io.BufferedReader:
            return io.BufferedReader(stack.enter_context(raw), 2**16)

        stream = stored = buffered(InputStream(file.place))
        if re.match(_ZIP, stream.peek()) and WORKBOOK_PART not in ZipFile(stream).namelist():
            member, *others = [file.member] if file.member else _members(stream, file, spec)
            if others:
                raise InputError(f"{file} holds {member}, {', '.join(others[:9])}. Set `member`.")
            try:
                stream = buffered(stack.enter_context(ZipFile(stream).open(member)))
            except RuntimeError as error:  # a password
                raise BadZipFile(error) from None
        stored.seek(0)
        if decompress := _by_first_bytes(_DECOMPRESSORS, stream.peek()):
            stream = buffered(decompress(stream))
        head = stream.peek()
        yield Opened(stream, head, _format(file, spec, head), stream is stored)


def format_of(file: File, spec: Input) -> str:
    with opened(file, spec) as found:
        return found.format


def read_blocks(
    file: File,
    spec: Input,
    part: Part | None = None,
    skip: int = 0,
    size: int = CHUNK_BYTES,
    whole_lines: bool = True,
) -> Generator[Block, None, None]:
    """The text after `skip_lines` and `skip` more, about `size` characters at a time."""
    encoding = "utf-8-sig" if codecs.lookup(spec.encoding).name == "utf-8" else spec.encoding
    line = 1 + (part.lines_before if part else 0)

    def rest_of_line(start: str) -> str:
        rest, begun = text.readline(MAX_ROW_LENGTH + 1), len(start) - start.rfind("\n") - 1
        if begun + len(rest.removesuffix("\n")) > MAX_ROW_LENGTH:
            raise too_long(file, "line", line + start.count("\n"))
        return rest

    with opened(file, spec) as found:
        stream = _lines_of(part, found.stream, file) if part else found.stream
        if found.format == "xlsx":
            stream, encoding = io.BytesIO(sheet_as_csv(file, stream, spec)), "utf-8"
        # Bytes that are not in the encoding stay in the text, which tells their line.
        text = io.TextIOWrapper(stream, encoding, "surrogateescape")
        try:
            while line <= spec.skip_lines + skip and rest_of_line(""):
                line += 1
            while block := text.read(size):
                content = (block + rest_of_line(block) if whole_lines else block).encode()
                yield Block(line, content)
                line += content.count(b"\n")
        except UnicodeError as error:
            what = "the text"
            if isinstance(error, UnicodeEncodeError):
                line += error.object.count("\n", 0, error.start)
                what = f"byte 0x{ord(error.object[error.start]) & 0xFF:02x}"
            raise InputError(
                f"{file}, line {line}: {what} is not {spec.encoding}. Save the file as UTF-8, or "
                "set `encoding` to the one it has, such as windows-1252, latin-1 or utf-16."
            ) from None


def too_long(file: File, unit: str, number: int) -> InputError:
    return InputError(
        f"{file}, {unit} {number}: the {unit} is over the limit of {MAX_ROW_LENGTH:,} characters. "
        "Write one row or JSON object per line, and close every quote."
    )


def _lines_of(part: Part, stream: io.BufferedReader, file: File) -> io.BytesIO:
    def line_start(offset: int) -> int:
        stream.seek(max(offset - 1, 0))
        if offset and len(stream.readline(MAX_ROW_LENGTH)) == MAX_ROW_LENGTH:
            raise InputError(f"{file} has no line ending near byte {offset:,}.")
        return stream.tell()

    end, start = line_start(part.end), line_start(part.start)
    return io.BytesIO(stream.read(end - start))


def _by_first_bytes(table: dict[bytes, Any], head: bytes) -> Any:
    return next((table[start] for start in table if re.match(start, head, re.DOTALL)), None)


def _format(file: File, spec: Input, head: bytes) -> str:
    if spec.format:
        return spec.format.replace("jsonl", "json")
    if found := _by_first_bytes(_FORMATS, head):
        return found
    if unread := _by_first_bytes(_UNREAD, head):
        raise InputError(f"{file} is {unread}, which is not read. Save it as Parquet or CSV.")
    name = str(file).lower()
    if head and name.endswith((".parquet", ".pq")):
        return "parquet"
    is_json = re.search(r"\.(json|jsonl|ndjson)(\.(gz|bz2|xz|zst))?$", name) or re.match(
        r'\ufeff?\s*(\[\s*)?\{\s*"', head.decode(spec.encoding, "ignore")
    )
    return "json" if is_json else "csv"


def _members(stream: Any, file: File, spec: Input) -> list[str]:
    paths = {name: PurePosixPath(name).parts for name in ZipFile(stream).namelist()}
    if any(map(is_of_a_table, paths.values())):
        raise InputError(f"{file} holds a table whose log tells which rows are live. Unzip it.")
    data = (name for name, parts in paths.items() if not any(map(BOOKKEEPING.fullmatch, parts)))
    names = sorted(name for name in data if not name.endswith("/"))
    if "mimetype" in names or "xl/workbook.bin" in names:
        raise InputError(f"{file} is a kind of workbook that is not read. Save it as .xlsx or CSV.")
    wanted = spec.member or "*"
    if chosen := [name for name in names if fnmatchcase(f"/{name}", f"*/{wanted}")]:
        return chosen
    listed = ", ".join(names[:30])
    raise InputError(f"{file} holds {listed}. Check `member`." if names else f"{file} is empty.")


@contextmanager
def _refusing_damage(file: File) -> Iterator[None]:
    """Decompressors and pyarrow report damage as an OSError. InputStream raises none of its own."""
    try:
        yield
    except _DAMAGE as error:
        reason = str(getattr(error, "strerror", None) or error).strip().splitlines()[0]
        raise InputError(f"{file} cannot be read: {reason.rstrip('.')}.") from None
