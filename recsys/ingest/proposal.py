"""Propose a config for a file of interactions, from its header and first rows."""

import json
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import pyarrow as pa
import yaml

from recsys import columns
from recsys.config.inputs import Column, InteractionColumns, Interactions
from recsys.errors import InputError
from recsys.ingest.files import list_files
from recsys.ingest.formats import names_in
from recsys.ingest.layout import (
    layout_with_header,
    layouts_without_header,
    sample_lines,
    sample_rows,
)
from recsys.ingest.names import guess_columns
from recsys.ingest.opening import format_of
from recsys.ingest.times import TimeParser
from recsys.ingest.values import AmbiguousError

_MEANINGS = {
    columns.USER: "who acted",
    columns.ITEM: "what they acted on",
    columns.TIME: "when; without it, lists cannot follow changing interests",
    columns.RATING: "adds predicted ratings",
    columns.EVENT: "the kind of action, such as view or purchase",
    columns.WEIGHT: "how much the row counts, 0 or more",
    columns.BASKET: "the order that the row is part of, for bought_together",
}
_TEMPLATE = """\
# Check the columns below, then run `recsys check` and `recsys run` on this file.
name: {name}  # the MLflow experiment and registered model
workspace: {workspace}  # relative paths start at this file's folder
# interval: 14d  # how far ahead lists aim; by default it is derived from the log
top_n: 10  # items per user
inputs:
  interactions:
    path: {path}  # a file, folder or glob
{settings}    columns:  # {found}
{columns}
    # where: "country = 'DE'"  # a SQL condition that rows must meet
    # time_format: day-first  # for dates such as 01/02/2024
    # bad_rows: skip  # count and save bad rows instead of stopping
  # items:  # titles to show, and text that lets new items be recommended
  #   path: items.csv
  #   columns: {{item: item_id, title: title, text: [title, description]}}
  # sources:  # what the same users wrote elsewhere
  #   reviews:
  #     path: reviews.csv
  #     columns: {{user: user_id, time: created_at, text: body}}
"""


def propose_config(path: Path) -> str:
    """Commented YAML. It holds `path` as given, so a relative one must start at the config."""
    file = max(list_files(path), key=lambda each: each.size)
    spec = Interactions(path=file.place, columns=InteractionColumns(user=0, item=1))
    settings = ""
    if format_of(file, spec) == "csv":
        lines = sample_lines(file, spec)
        layout = layout_with_header(lines, spec, _header_score, 1)
        layout = layout or layouts_without_header(lines, spec, 2)[0]
        rows = sample_rows(lines[layout.first_row :], layout.separator, spec)
        rows = [row for row in rows if len(row) == layout.usual_width]
        names = [name.strip() for name in layout.header or _unknown_header(rows)]
        settings = f"    separator: {json.dumps(layout.separator)}\n"
    else:
        names, rows = names_in(file, spec), []
    if len(names or next(iter(rows), [])) < 2:
        raise InputError(f"{file} needs rows with at least two columns: a user and an item.")
    guesses: Mapping[str, Column] = _by_name(names) if names else _by_content(rows)
    name = re.sub(r"[^a-z0-9]+", "-", path.name.split(".")[0].lower()).strip("-") or "crossloop"
    listed = " ".join(", ".join(islice(names, 30)).split())
    return _TEMPLATE.format(
        name=_scalar(name),
        workspace=f"work/{name}",
        path=_scalar(str(path)),
        settings=settings,
        found=f"guessed from: {listed}" if names else "no header: guessed positions, from 0",
        columns="\n".join(_column_line(key, guesses) for key in _MEANINGS),
    )


def _header_score(cells: list[str]) -> int:
    return int(len(guess_columns(cells)) > 1 and not _has_number(cells))


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"\s*\d[\d.,:/ TZ+-]*", cell) for cell in cells)


def _unknown_header(rows: list[list[str]]) -> list[str]:
    """A first row without digits, above rows with them, is a header in any language."""
    digits = [bool(re.search(r"\d", "".join(row))) for row in rows]
    return rows[0] if len(rows) > 1 and not digits[0] and all(digits[1:]) else []


def _by_name(names: list[str]) -> dict[str, str]:
    guesses = guess_columns(names)
    unused = [name for name in names if name and name not in guesses.values()]
    for key in (columns.USER, columns.ITEM):
        if key not in guesses:
            guesses[key] = unused.pop(0) if unused else key
    return guesses


def _by_content(rows: list[list[str]]) -> dict[str, int]:
    """User and item come first by custom. Times parse, and ratings are small numbers."""
    guesses = {columns.USER: 0, columns.ITEM: 1}
    for position, cells in list(enumerate(zip(*rows, strict=True)))[2:]:
        if all(re.fullmatch(r"\s*(\d|10)([.,]\d+)?\s*", cell) for cell in cells):
            guesses.setdefault(columns.RATING, position)
        elif _are_times(cells):
            guesses.setdefault(columns.TIME, position)
    return guesses


def _are_times(cells: tuple[str, ...]) -> bool:
    try:
        return not TimeParser(None, "UTC").parse(pa.array(cells)).values.null_count
    except AmbiguousError:
        return True


def _scalar(value: Column) -> str:
    """As YAML, with quotes only where they are needed."""
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=2**20)[1:-2]


def _column_line(key: str, guesses: Mapping[str, Column]) -> str:
    mapping = f"{key}: {_scalar(guesses[key])}" if key in guesses else f"# {key}: COLUMN"
    return f"      {mapping}  # {_MEANINGS[key]}"
