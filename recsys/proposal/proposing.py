"""Propose a config for an export of interactions, from a sample of its rows."""

import re
from collections.abc import Iterable
from pathlib import Path

from recsys.columns import BASKET, EVENT, ITEM, RATING, TIME, USER, WEIGHT
from recsys.config.inputs import MICROSECONDS_PER_UNIT, SPREADSHEET
from recsys.config.loading import apply_overrides
from recsys.ingest.values import AmbiguousError
from recsys.ingest.where import quoted
from recsys.proposal.draft import INPUT, Draft, listed
from recsys.proposal.feedback import propose_feedback
from recsys.proposal.profile import Profile
from recsys.proposal.roles import Roles, filled_down
from recsys.proposal.tables import read_sample
from recsys.proposal.words import RETURN, action_of, value_score

_MEANINGS = {
    USER: "who acted",
    ITEM: "what they acted on",
    TIME: "when; without it, lists cannot follow changing interests",
    RATING: "adds predicted ratings",
    EVENT: "the kind of action, such as view or purchase",
    WEIGHT: "how much the row counts; a negative one is a return",
    BASKET: "the order that the row is part of, for bought_together",
}
_YES, _NO = "(?i:1|true|y|yes|ja|oui|sí?)", "(?i:0|false|n|no|nein|non)"
_ITEMS = {"path": "items.csv", "columns": {"item": "item_id", "title": "title", "text": "summary"}}
_REVIEWS = {"path": "reviews.csv", "columns": {"user": "user_id", "time": "date", "text": "body"}}


def propose_config(path: Path, overrides: Iterable[str] = ()) -> Draft:
    """Look at a sample of an export, and propose how to read it and what its rows mean.

    Args:
        path: A file, folder or glob. The config holds it as given.
        overrides: Settings as `dotted.key=value`. They are written as they are, and those of the
            interactions also decide how the sample is read.

    Returns:
        The config, whose `str` is commented YAML and whose `blanks` are left to the user.
    """
    draft = Draft(apply_overrides({}, overrides))
    name = re.sub(r"[^a-z0-9]+", "-", path.name.split(".")[0].lower())[:60].strip("-")
    name = str(draft.given.get("name", name or "crossloop"))
    draft.set("name", name, "the MLflow experiment and registered model")
    draft.set("workspace", f"work/{name}", "relative paths start at this file's folder")
    draft.suggest("interval", "14d", "how far ahead lists aim; by default derived from the log")
    draft.set("top_n", 10, "items per user")
    draft.set(f"{INPUT}.path", str(path), "a file, folder or glob")
    roles, share = read_sample(path, draft)
    _columns(draft, roles)
    _value_settings(draft, roles)
    _where(draft, roles)
    draft.suggest(f"{INPUT}.bad_rows", "skip", "count and save bad rows instead of stopping")
    draft.suggest("inputs.items", _ITEMS, "titles, and text for new items")
    draft.suggest("inputs.sources.reviews", _REVIEWS, "what users wrote elsewhere")
    propose_feedback(draft, roles, share)
    names = listed((each.column for each in roles.profiles if each.name), 40)
    draft.heading = [
        f"Proposed from {len(roles.usable):,} rows. Look it over, then run `recsys check` on it.",
        f"Columns: {names}" if names else "There is no header, so columns go by position, from 0.",
    ]
    return draft


def _columns(draft: Draft, roles: Roles) -> None:
    for key, meaning in _MEANINGS.items():
        setting = f"{INPUT}.columns.{key}"
        if key in roles.chosen:
            first, *others = columns = [each.column for each in roles.chosen[key]]
            note = meaning + "; the first that is filled counts" * bool(others)
            if not roles.named:
                note += f"; holds {listed(roles.chosen[key][0].examples[:3])}"
            draft.set(setting, columns if others else first, note)
        elif key in roles.candidates:
            draft.leave_blank(setting, meaning, (each.column for each in roles.candidates[key]))
        else:
            unfit = listed(
                each.column
                for each in roles.free
                if key != BASKET and value_score(each.name, key) > 7
            )
            note = (
                f"{meaning}; not {unfit}, whose values do not fit every row" if unfit else meaning
            )
            draft.suggest(setting, "COLUMN", note)


def _value_settings(draft: Draft, roles: Roles) -> None:
    if TIME in roles.chosen:
        time, key = roles.chosen[TIME][0], f"{INPUT}.time_format"
        if len(time.time_formats) != 1:
            zone = re.sub(r".*\d", "", "".join(time.examples[:1]))
            others = [f"%Y-%m-%d %H:%M:%S{zone}", "another strptime pattern"]
            if time.mostly(r"[\d.,]+"):
                others = [*MICROSECONDS_PER_UNIT, SPREADSHEET]
            question = f"how to read {listed(time.examples[:2])}"
            draft.leave_blank(key, question, time.time_formats or others)
        elif time.time_formats[0]:
            draft.set(key, time.time_formats[0], f"as in {listed(time.examples[-1:])}")
    for column in (roles.chosen[key][0] for key in (RATING, WEIGHT) if key in roles.chosen):
        try:
            column.numbers(None)
        except AmbiguousError as error:
            marks = {mark for each in roles.profiles for mark in _decimal_marks(each)}
            if len(marks := _decimal_marks(column) or marks) == 1:
                draft.set(f"{INPUT}.decimal", marks.pop(), "as the other numbers show")
            else:
                question = f"the decimal mark, which {listed([error.value])} leaves open"
                draft.leave_blank(f"{INPUT}.decimal", question, ".,")
    if any(each.has_formulas for columns in roles.chosen.values() for each in columns):
        draft.set(f"{INPUT}.formulas", "values", 'reads ="007" as 007, and #N/A as empty')


def _decimal_marks(column: Profile) -> set[str]:
    found = (re.fullmatch(r"-?[\d., ]*\d([.,])\d\d?", value) for value in column.examples)
    return {each[1] for each in found if each and each[0].count(each[1]) == 1}


def _where(draft: Draft, roles: Roles) -> None:
    """Rows that cannot be interactions, such as guest checkouts, and those marked as returned."""
    tests, reasons = [], []
    for key in (USER, ITEM, TIME, EVENT, RATING):
        if key not in roles.chosen or (key == RATING and EVENT in roles.chosen):
            continue
        cells = roles.values(key)
        if key == EVENT:
            cells = filled_down(cells, roles)
        elif key == TIME:
            cells = roles.chosen[key][0].ids
        elif key == RATING:
            cells = roles.chosen[key][0].any_numbers
        if (cells if key in (USER, ITEM) else cells[roles.usable]).notna().all():
            continue
        names = [_in_sql(each) for each in roles.chosen[key]]
        value = f"coalesce({', '.join(names)})" if len(names) > 1 else names[0]
        tests.append(f"{value} is not null")
        if key in (USER, ITEM) and (nobody := roles.placeholders(key)):
            tests.append(f"{value} not in ({_texts(nobody)})")
        reasons.append(f"no {key} ({cells.isna().sum():,} in the sample)")
    for flag in roles.free:
        if action_of(flag.name) == RETURN and flag.mostly(f"{_YES}|{_NO}", 1):
            marks = [value for value in flag.examples if re.fullmatch(_YES, value)]
            tests += [f"coalesce({_in_sql(flag)}, '') not in ({_texts(marks)})"] * bool(marks)
            reasons += [f"a yes in {listed([flag.name])}"] * bool(marks)
    if tests:
        note = f"leaves out rows with {' or '.join(reasons)}"
        draft.set(f"{INPUT}.where", " and ".join(tests), note)
    else:
        draft.suggest(f"{INPUT}.where", "country = 'DE'", "a SQL condition that rows must meet")


def _in_sql(column: Profile) -> str:
    return quoted(column.name) if column.name else f"_c{column.column}"


def _texts(values: list[str]) -> str:
    """In SQL. They are known words, none of which holds a quote."""
    return ", ".join(f"'{value}'" for value in values).replace("\\", "\\\\")
