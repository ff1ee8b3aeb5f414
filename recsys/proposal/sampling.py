"""Take runs of rows from all over an export, in a time that does not grow with its size."""

import codecs
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from recsys.columns import ITEM
from recsys.config.inputs import Column, InteractionColumns, Interactions
from recsys.errors import InputError
from recsys.ingest.chunks import Chunk, Part
from recsys.ingest.files import File
from recsys.ingest.formats import names_in, read_chunks
from recsys.ingest.formats.json_records import JsonReader
from recsys.ingest.formats.layout import column_names
from recsys.ingest.formats.opening import opened, read_blocks
from recsys.ingest.formats.workbook import with_dialect
from recsys.ingest.values import as_text
from recsys.proposal.dialect import find_dialect, rows_of
from recsys.proposal.words import OTHER, id_score, kinds_in, words_of

RUNS = 48
RUN_BYTES, RUN_ROWS = 2**16, 1500
SKIMMED_BYTES, SKIMMED_CELLS = 2**26, 10**7
"""How far a file is read that cannot be entered in the middle, as a compressed one cannot."""
MAX_COLUMNS = 80
_ROW_GROUPS = 6
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    """Cells as text. `settings` are those that reading them took, with None for one in doubt."""

    cells: dict[Column, pa.Array]
    share: float = 1.0
    """Of the rows that the runs were spread over."""
    settings: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.cells.values()), []))


def spread(things: Sequence[T], count: int) -> list[T]:
    """At even steps from the first to the last."""
    return [things[at] for at in np.unique(np.linspace(0, len(things) - 1, count, dtype=int))]


def joined(samples: Sequence[Sample]) -> Sample:
    columns = dict.fromkeys(column for sample in samples for column in sample.cells)
    cells = {
        column: pa.concat_arrays(
            [each.cells.get(column, pa.nulls(len(each), pa.string())) for each in samples]
        )
        for column in columns
    }
    share = sum(map(len, samples)) / max(sum(len(each) / each.share for each in samples), 1)
    settings = {key: value for each in samples for key, value in each.settings.items()}
    if len({each.settings.get("separator") for each in samples}) > 1:
        del settings["separator"]  # each file's own is found
    return Sample(cells, share or 1, settings)


def sample_file(file: File, spec: Interactions, runs: int, given: Sequence[Column]) -> Sample:
    """`given` are the columns that the user has chosen, with the item first."""
    with opened(file, spec) as found:
        head, kind, is_plain = found.head, found.format, found.is_plain
    if kind not in ("csv", "json", "xlsx"):
        parts = _parts(file.size, min(runs, _ROW_GROUPS)) if kind == "parquet" else [None]
        return _records(file, spec, runs, given, parts)
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    encodings: list[str | None] = [spec.encoding]
    if "encoding" not in spec.model_fields_set:
        encodings = [marked] if marked else [spec.encoding, None]
    for encoding in encodings:
        # Any bytes are latin-1, which is right about separators, digits and plain letters.
        trial = spec.model_copy(update={"encoding": encoding or "latin-1"})
        try:
            sample = _text(
                file, trial, runs, given, kind, is_plain and kind != "xlsx" and not marked
            )
        except InputError as error:
            if encoding == encodings[-1] or "`encoding`" not in str(error):
                raise
        else:
            break
    stated = {} if encoding == spec.encoding else {"encoding": encoding}
    return replace(sample, settings=sample.settings | stated)


def _parts(size: int, count: int) -> list[Part | None]:
    return [Part(size * at // count, size * (at + 1) // count) for at in range(count)]


def _text(
    file: File, spec: Interactions, runs: int, given: Sequence[Column], kind: str, can_seek: bool
) -> Sample:
    if kind == "json" and JsonReader(file, spec).is_document:
        return _records(file, spec, runs, given, [None], cells=1)  # Python reads it, slowly
    can_seek = can_seek and file.size > runs * RUN_BYTES and "\n".encode(spec.encoding) == b"\n"
    with closing(read_blocks(file, spec, size=RUN_BYTES)) as stream:
        most = 1 if can_seek or runs == 1 else SKIMMED_BYTES * runs // (RUNS * RUN_BYTES)
        blocks = [block.content for block in islice(stream, most)]
    size = file.size if can_seek else sum(map(len, blocks))
    if can_seek:
        unskipped = spec.model_copy(update={"skip_lines": 0})
        for start in spread(range(file.size - RUN_BYTES + 1), runs)[1:]:
            part = Part(start, start + RUN_BYTES)
            blocks += [block.content for block in read_blocks(file, unskipped, part)]
    elif len(blocks) > runs:
        blocks = spread(blocks, runs)
    else:
        blocks = [b"".join(blocks)]
    share = min(sum(map(len, blocks)) / max(size, 1), 1) or 1
    if kind != "json":
        return replace(_delimited(blocks, file, spec, kind), share=share)
    with TemporaryDirectory() as folder:
        excerpt = Path(folder, "sample.jsonl")
        size = excerpt.write_bytes(b"".join(blocks))
        spec = spec.model_copy(update={"encoding": "utf-8", "skip_lines": 0, "format": "jsonl"})
        sample = _records(File(excerpt, size, None, file.columns), spec, RUNS, given, [None])
    return replace(sample, share=share * sample.share)


def _delimited(blocks: list[bytes], file: File, spec: Interactions, kind: str) -> Sample:
    spec = with_dialect(spec, kind)
    lines = [[f"{line}\n" for line in block.decode().split("\n")] for block in blocks]
    layout, settings = find_dialect(lines, spec)
    rows = rows_of(lines, layout, spec.model_copy(update=settings))
    names: Sequence[Column] = column_names(layout) if layout.header else range(layout.usual_width)
    cells = {
        name: as_text(pa.array([cell.strip() for cell in column], pa.string()))
        for name, column in zip(names, zip(*rows, strict=False), strict=False)
        if name != ""
    }
    if layout.header:
        folders = {
            key: pa.array([value] * len(rows), pa.string()) for key, value in file.columns.items()
        }
        cells |= {key: values for key, values in folders.items() if key not in cells}
    elif layout.first_row:
        settings["skip_lines"] = layout.first_row
    return Sample(cells, settings={} if kind == "xlsx" else settings)


def _records(
    file: File,
    spec: Interactions,
    runs: int,
    given: Sequence[Column],
    parts: Sequence[Part | None],
    cells: int = SKIMMED_CELLS,
) -> Sample:
    """With a row for each order line, if the names tell which list holds the items."""
    names = names_in(file, spec)
    likely = sorted(names, key=lambda name: not kinds_in(name) - {OTHER})[:MAX_COLUMNS]
    items = sorted((n for n in names if id_score(n, ITEM)), key=lambda n: -id_score(n, ITEM))
    items = [name for name in items if name in items[:3] or words_of(name) == words_of(items[0])]
    chosen = {*likely, *items}
    wanted = list(dict.fromkeys([*(name for name in names if name in chosen), *given]))
    if not wanted:
        return Sample({})
    lines = spec.columns.item if spec.columns.item != 1 else items or wanted[0]
    spec = spec.model_copy(update={"columns": InteractionColumns(user="\0", item=lines)})
    most = cells * runs // (RUNS * len(parts) * len(wanted))
    chunks = [c for part in parts for c in _first(read_chunks(file, spec, wanted, part), most)]
    starts = [(chunk, at) for chunk in chunks for at in range(0, len(chunk.numbers), RUN_ROWS)]
    if not starts:
        return Sample({})
    sample = joined([Sample(_run(chunk, at)) for chunk, at in spread(starts, runs)])
    rows = max(sum(len(chunk.numbers) for chunk in chunks), int(starts[-1][0].numbers[-1]))
    return replace(sample, share=len(sample) / rows if len(sample) >= RUN_ROWS else 1)


def _first(chunks: Iterable[Chunk], rows: int) -> Iterable[Chunk]:
    for chunk in chunks:
        yield chunk
        if (rows := rows - len(chunk.numbers)) <= 0:
            return


def _run(chunk: Chunk, start: int) -> dict[Column, pa.Array]:
    def text(cells: pa.Array) -> pa.Array:
        try:
            return as_text(cells)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # a map, or bytes
            return pa.nulls(len(cells), pa.string())

    return {column: text(cells[start : start + RUN_ROWS]) for column, cells in chunk.cells.items()}
