"""Turn a sheet of an Excel workbook into CSV, so that the two are read by the same rules."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeVar
from zipfile import ZipFile, is_zipfile

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from recsys.config.inputs import Input
from recsys.errors import InputError
from recsys.ingest.files import File
from recsys.ingest.names import matches

WORKBOOK_PART = "xl/workbook.xml"
LINE_BREAK = "\v"
"""Stands for one within a cell, so that lines are numbered as the sheet's rows are."""
MAX_UNZIPPED_BYTES = 500_000_000
MAX_CELLS = 30_000_000
_EXACT_BELOW = 10**15  # a spreadsheet keeps 15 digits
_WIDE_CELL = re.compile(rb'c r="([A-Z]{2,3})\d+"[^>/]*>')
_ROW = re.compile(rb'row r="(\d+)"')
InputT = TypeVar("InputT", bound=Input)
_last: dict[tuple, bytes] = {}


def sheet_as_csv(file: File, stream: Any, spec: Input) -> bytes:
    """The last one is kept, since its header and its rows are asked for in turn."""
    key = (str(file), str(file.version), spec.sheet, spec.decimal, *spec.columns.mapped())
    if (content := _last.get(key)) is None:
        _last.clear()
        text, workbook = io.StringIO(), io.BytesIO(stream.read(MAX_UNZIPPED_BYTES))
        _refuse_if_huge(file, workbook)
        try:
            rows = _rows(file, CalamineWorkbook.from_filelike(workbook), spec)
        except CalamineError as error:
            raise InputError(f"{file} cannot be read as a workbook: {error}.") from None
        writer = csv.writer(text, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerows([_text(cell, spec.decimal or ".") for cell in row] for row in rows)
        content = _last[key] = text.getvalue().encode()
    return content


def with_dialect(spec: InputT, file_format: str) -> InputT:
    """For a workbook, the settings that read `sheet_as_csv`."""
    dialect = {"separator": "\t", "quote": '"', "escape": None}
    return spec.model_copy(update=dialect) if file_format == "xlsx" else spec


def sheet_names(stream: Any) -> list[str]:
    """The visible ones; none if the workbook is damaged."""
    try:
        return _visible(CalamineWorkbook.from_filelike(stream), None)
    except CalamineError:
        return []


def _visible(workbook: CalamineWorkbook, named: str | None) -> list[str]:
    """A sheet that is named counts though it is hidden, and no other does."""
    return [
        each.name
        for each in workbook.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet
        and (each.name == named if named else each.visible == SheetVisibleEnum.Visible)
    ]


def _rows(file: File, workbook: CalamineWorkbook, spec: Input) -> Iterator[list[Any]]:
    """Of the sheet that is named, the only one with cells, or the only one with the columns."""
    names = _visible(workbook, spec.sheet)
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=True) for name in names]
    sheets = [sheet for sheet in sheets if sheet.height]
    if names and not sheets:
        return iter([])
    if len(sheets) > 1:
        wanted = [column for _, column in spec.columns.mapped()]
        sheets = [
            sheet
            for sheet in sheets
            for row in islice(sheet.iter_rows(), 100)
            if all(matches(column, list(map(str, row))) for column in wanted)
        ]
    if len({sheet.name for sheet in sheets}) != 1:
        listed = ", ".join(map(repr, workbook.sheet_names))
        raise InputError(f"{file} has the sheets {listed}. Set `sheet` to one of them.")
    return _filled_down(sheets[0])


def _filled_down(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """A merged cell stores its value in the first of its rows alone."""
    left, above = (sheet.start or (0, 0))[1], list[Any]()
    merged: dict[int, list[int]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        for number in range(top + 1, min(bottom, sheet.total_height) + 1):
            merged.setdefault(number, []).append(column - left)
    for number, row in enumerate(sheet.iter_rows()):
        for at in (at for at in merged.get(number, ()) if 0 <= at < len(above)):
            row[at] = above[at]
        yield (above := row)


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, str):
        return re.sub(r"\r\n?|\n", LINE_BREAK, cell) if "\n" in cell or "\r" in cell else cell
    if not isinstance(cell, float):
        return str(cell).lower()
    written = f"{cell:.15g}" if abs(cell) < _EXACT_BELOW else f"{cell:.14E}"
    return written.replace(".", decimal)


def _refuse_if_huge(file: File, workbook: io.BytesIO) -> None:
    """The reader holds every cell between a sheet's corners, filled or not."""
    archive = ZipFile(workbook) if is_zipfile(workbook) else None
    members = archive.infolist() if archive else []
    if sum(each.file_size for each in members) > MAX_UNZIPPED_BYTES:
        raise InputError(
            f"{file} is over the limit of {MAX_UNZIPPED_BYTES:,} bytes unzipped. Save it as CSV."
        )
    for member in (each for each in members if "/worksheets/" in each.filename):
        assert archive
        widest, rows = b"", 0
        with archive.open(member) as stream:
            while xml := stream.read(2**24):
                widest = max([widest, *_WIDE_CELL.findall(xml)], key=lambda at: (len(at), at))
                rows = max([rows, *map(int, _ROW.findall(xml))])
        width = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(widest)))
        if width * rows > MAX_CELLS:
            raise InputError(
                f"{file} has a sheet that reaches {widest.decode()}{rows}, which is over the limit "
                f"of {MAX_CELLS:,} cells. Delete any stray cell there, or save it as CSV."
            )
    workbook.seek(0)
