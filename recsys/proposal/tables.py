"""Find the interactions among an export's files, members and sheets, and sample them."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from os.path import commonprefix
from pathlib import Path

from pydantic import ValidationError

from recsys.columns import ITEM, USER
from recsys.config.inputs import Column, InteractionColumns, Interactions
from recsys.config.validation import problems_of
from recsys.errors import ConfigError, InputError
from recsys.ingest.files import File
from recsys.ingest.files.delta import DeltaFile
from recsys.ingest.formats.opening import format_of, input_files, opened
from recsys.ingest.formats.workbook import sheet_names
from recsys.ingest.names import locate
from recsys.proposal.draft import INPUT, Draft
from recsys.proposal.profile import Profile
from recsys.proposal.roles import Roles, choose_roles
from recsys.proposal.sampling import RUNS, Sample, joined, sample_file, spread

MAX_FILES = 16
_ENCODINGS = ("windows-1252", "latin-1", "windows-1250", "windows-1251", "shift-jis", "gb18030")
_REASONS = {
    "quote": "its quotes are plain text",
    "escape": "it writes a quote within a value so",
    "encoding": "as its byte-order mark says",
    "skip_lines": "a title",
}


@dataclass(frozen=True)
class _Table:
    file: File
    spec: Interactions

    @property
    def name(self) -> str:
        return self.spec.sheet or self.file.member or str(self.file.place)


def read_sample(path: Path, draft: Draft) -> tuple[Roles, float]:
    """The sample's columns and its share of the rows. How it was read goes into `draft`."""
    spec, given = _given(path, draft)
    files = [file for file in input_files(spec) if file.size]
    looked_at = spread(files, MAX_FILES) if len(files) > MAX_FILES else files
    tables = [table for file in looked_at for table in _tables(file, spec)]
    if len(tables) > 1 and not isinstance(files[0], DeltaFile):  # which is all of one table
        tables = _interactions(tables, given, draft)
    wanted = [column for columns in given.values() for column in columns]
    sample = joined([sample_file(t.file, t.spec, RUNS // len(tables), wanted) for t in tables])
    if len(sample.cells) < 2 or not len(sample):
        raise InputError(f"{path} needs rows with at least two columns: a user and an item.")
    for key, value in sample.settings.items():
        if value is None:
            question = "the text is not UTF-8; if names below look wrong, run init with --encoding"
            draft.leave_blank(f"{INPUT}.{key}", question, _ENCODINGS)
        else:
            draft.set(f"{INPUT}.{key}", value, _REASONS.get(key, ""))
    return _roles(sample, given, path), sample.share * len(looked_at) / len(files)


def _given(path: Path, draft: Draft) -> tuple[Interactions, dict[str, list[Column]]]:
    """The user's settings. Positions 0 and 1 stand in for a user and an item that are not given."""
    start = f"{INPUT}."
    settings = {k.removeprefix(start): v for k, v in draft.given.items() if k.startswith(start)}
    columns = {
        key: value if isinstance(value, list) else [value]
        for key in InteractionColumns.model_fields
        if f"columns.{key}" in settings
        for value in [settings.pop(f"columns.{key}") or []]
    }
    items = [name for name in columns.get(ITEM, []) if isinstance(name, str)]
    mapped = {USER: "\0", ITEM: items} if items else {USER: 0, ITEM: 1}
    try:
        return Interactions.model_validate(settings | {"path": path, "columns": mapped}), columns
    except ValidationError as error:
        raise ConfigError(
            "\n".join(f"--set {each}" for each in problems_of(error, INPUT))
        ) from None


def _tables(file: File, spec: Interactions) -> list[_Table]:
    try:
        if spec.sheet or format_of(file, spec) != "xlsx":
            return [_Table(file, spec)]
        with opened(file, spec) as found:
            names: Sequence[str | None] = sheet_names(found.stream)
    except InputError:
        return [_Table(file, spec)]  # refused when it is read, unless another file will do
    return [_Table(file, spec.model_copy(update={"sheet": name})) for name in names or [None]]


def _roles(sample: Sample, given: dict[str, list[Column]], origin: object) -> Roles:
    profiles = [Profile(column, cells) for column, cells in sample.cells.items()]
    names = [profile.name or f"_c{profile.column}" for profile in profiles]

    def profile_of(column: Column) -> Profile:
        name = column if profiles[0].name else f"_c{column}"
        return profiles[locate([name], names, origin)[name]]

    return choose_roles(profiles, {key: [*map(profile_of, each)] for key, each in given.items()})


def _interactions(
    tables: list[_Table], given: dict[str, list[Column]], draft: Draft
) -> list[_Table]:
    """The table that is most like a log, and those that have its columns."""
    wanted = [column for columns in given.values() for column in columns]
    samples, roles, refusals = {}, {}, []
    for at, table in enumerate(tables):
        try:
            samples[at] = sample_file(table.file, table.spec, 1, wanted)
            if len(samples[at].cells) > 1 and len(samples[at]):
                roles[at] = _roles(samples[at], given, table.file)
        except InputError as error:
            refusals.append(error)
    if not roles:
        if refusals:
            raise refusals[0]
        return tables[:1]

    def rank(at: int) -> tuple[int, ...]:
        chosen = roles[at].chosen
        return len({USER, ITEM} & set(chosen)), len(chosen), len(samples[at])

    def is_alike(at: int) -> bool:
        columns, best_columns = set(samples[at].cells), set(samples[best].cells)
        if format_of(tables[at].file, tables[at].spec) == "json":  # records leave keys out
            return 2 * len(columns & best_columns) > len(columns)
        mapped = {each.column for chosen in roles[best].chosen.values() for each in chosen}
        return columns >= mapped and (roles[best].named or columns == best_columns)

    best = max(roles, key=rank)
    alike = [tables[at] for at in roles if is_alike(at)]
    is_empty = [at in samples and not samples[at].cells for at in range(len(tables))]
    others = [t for t, empty in zip(tables, is_empty, strict=True) if t not in alike and not empty]
    return _narrowed(tables[best], alike, others, draft)


def _narrowed(
    best: _Table, alike: list[_Table], others: list[_Table], draft: Draft
) -> list[_Table]:
    """Sets `sheet`, `member` or `path`, so that the other tables are not read."""
    question = "which of these holds the interactions"
    if best.spec.sheet:
        sheets = [table.name for table in alike if table.file == best.file]
        if len(sheets) > 1:
            draft.leave_blank(f"{INPUT}.sheet", question, sheets)
        elif any(table.file == best.file for table in others):
            draft.set(f"{INPUT}.sheet", best.name, "the one with users and items")
        kept = [table for table in alike if table.file != best.file and table.spec.sheet] + [best]
        alike = [
            replace(table, spec=table.spec.model_copy(update={"sheet": None})) for table in kept
        ]
        others = [table for table in others if all(table.file != each.file for each in kept)]
    else:
        kept = alike
    if others:
        key = f"{INPUT}.{'member' if best.file.member else 'path'}"
        names = list(dict.fromkeys(table.name for table in alike))
        pattern = _pattern(names)
        if not any(fnmatchcase(table.name, pattern) for table in others):
            draft.set(key, pattern if len(names) > 1 else names[0], "the others hold other tables")
        else:
            draft.leave_blank(key, question, names)
            return [best]
    return kept


def _pattern(names: Sequence[str]) -> str:
    if len(names) == 1:
        return glob.escape(names[0])
    start = _common_start(names)
    end = _common_start([name[len(start) :][::-1] for name in names])[::-1]
    levels = min(name[len(start) : len(name) - len(end)].count("/") for name in names)
    return f"{glob.escape(start)}*{'/*' * levels}{glob.escape(end)}"


def _common_start(names: Sequence[str]) -> str:
    """Without its last digits, since later files will differ there."""
    return commonprefix(names).rstrip("0123456789-_")  # noqa: RUF071
