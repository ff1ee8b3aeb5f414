"""The registered pyfunc model. It answers each input row with one row, and needs no Spark."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow.exceptions import MlflowException

from recsys import columns as c
from recsys.data.ids import as_id, as_ids, is_missing, is_several
from recsys.data.policy import GROUPS
from recsys.errors import ConfigError, InputError
from recsys.serving.artifact import has_retired_ranker
from recsys.serving.fresh_activity import Request
from recsys.serving.named_list import ROW
from recsys.serving.stored_lists import open_recommender

LIST_COLUMNS = {
    "items": c.ITEM,
    "scores": c.SCORE,
    "reasons": c.REASON,
    "predicted_ratings": c.PREDICTED_RATING,
    "reason_codes": c.REASON_CODE,
    "reason_items": c.REASON_ITEMS,
    "is_repeat": c.IS_REPEAT,
    "shelves": c.SHELF,
}
ARRAY_COLUMNS = ("posts", "recent_items", "attributes", "exclude", "items", "basket")
_USE_RECORDS = "Send one record a user, as `dataframe_records` or a DataFrame."
_UNIX_TIME = re.compile(r"(?P<seconds>\d{9,10})(\d{3})?(\.\d*)?")


class ServedModel:
    def __init__(self, folder: Path) -> None:
        # A deployment may copy the next model over these files.
        self._recommender = open_recommender(folder, mapped=False)
        # Import the models' modules at once, since the folder with the code may be pruned later.
        artifact = self._recommender.artifact
        _ = artifact.rater, has_retired_ranker(folder) or artifact.list_maker

    def predict(
        self, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> pd.DataFrame:
        """A row with an `item` gets that pair's rating; any other row gets a list.

        Args:
            model_input: `user`, and perhaps `item` and `time`, or any of a Request's arguments.
            params: `top_n`; by default the list's.

        Returns:
            For each row `user`, `basis`, the arrays of LIST_COLUMNS, and `group`. An array that
            the list has no use for, such as `shelves`, is empty.
        """
        try:
            return self._answer(_by_rows(model_input), (params or {}).get("top_n"))
        except (InputError, ConfigError) as error:
            # MLflow's server passes on the message of its own exceptions only.
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _answer(self, model_input: pd.DataFrame, top_n: int | None) -> pd.DataFrame:
        rows = [_given(row) for row in model_input.to_dict("records")]
        if any(c.USER not in row for row in rows):
            raise InputError("Every row needs a user.")
        held = self._recommender.index.holdout.holds([row[c.USER] for row in rows])
        answers: list[dict[str, Any]] = [
            {
                c.USER: row[c.USER],
                c.BASIS: None,
                c.GROUP: GROUPS[is_held],
                **{name: [] for name in LIST_COLUMNS},
            }
            for row, is_held in zip(rows, held.tolist(), strict=True)
        ]
        for has_item in {c.ITEM in row for row in rows}:
            chosen = [n for n, row in enumerate(rows) if (c.ITEM in row) == has_item]
            asked, blanks = [rows[n] for n in chosen], [answers[n] for n in chosen]
            if has_item:
                self._fill_ratings(asked, blanks)
            else:
                self._fill_lists(asked, blanks, top_n)
        return pd.DataFrame(answers, model_input.index, [c.USER, c.BASIS, *LIST_COLUMNS, c.GROUP])

    def _fill_lists(self, rows: list[dict], answers: list[dict], top_n: int | None) -> None:
        requests = [
            Request(
                row[c.USER],
                row.get("posts", []),
                row.get("source"),
                row.get("recent_items", []),
                _attributes(row.get("attributes", [])),
                list=row.get(c.LIST),
                exclude=row.get("exclude", []),
                items=row.get("items"),
                basket=row.get("basket", []),
            )
            for row in rows
        ]
        for entry in self._recommender.answer(requests, top_n).to_pylist():
            answer = answers[entry[ROW]]
            answer[c.BASIS] = entry[c.BASIS]
            for name, column in LIST_COLUMNS.items():
                if entry.get(column) is not None:
                    answer[name].append(entry[column])

    def _fill_ratings(self, rows: list[dict], answers: list[dict]) -> None:
        pairs = pa.table({name: [row[name] for row in rows] for name in (c.USER, c.ITEM)})
        zone = ZoneInfo(self._recommender.index.timezone)
        times = pa.array([_instant(row.get(c.TIME), zone) for row in rows], pa.int64())
        ratings = self._recommender.rate(pairs, times).to_pylist()
        for answer, rated in zip(answers, ratings, strict=True):
            answer[c.BASIS] = rated[c.RATING_BASIS]
            answer["items"] = [rated[c.ITEM]]
            answer["predicted_ratings"] = [rated[c.PREDICTED_RATING]]


def _attributes(entries: Any) -> dict[str, list[str]]:
    """From `name=value` entries, which every MLflow client can send."""
    attributes: dict[str, list[str]] = {}
    for entry in as_ids(entries, "attributes"):
        name, has_value, value = entry.partition("=")
        if not has_value:
            raise InputError(f"attributes: write '{entry}' as name=value.")
        attributes.setdefault(name, []).append(value)
    return attributes


def _by_rows(model_input: pd.DataFrame) -> pd.DataFrame:
    """MLflow passes a dict of columns, as in `instances` and `inputs`, as one row of arrays."""
    if len(model_input) != 1 or c.USER not in model_input:
        return model_input
    if not is_several(model_input[c.USER].iloc[0]):
        return model_input
    (cells,) = model_input.to_dict("records")
    count, columns = len(cells[c.USER]), {}
    for name, cell in cells.items():
        if not is_several(cell):
            cell = [cell] * count
        elif name in ARRAY_COLUMNS and not any(map(is_several, cell)):
            if count > 1 and len(cell):
                raise InputError(
                    f"{name} does not say which user each value is for. {_USE_RECORDS}"
                )
            cell = [cell] * count
        if len(cell) != count:
            raise InputError(f"user has {count} values, and {name} has {len(cell)}. {_USE_RECORDS}")
        columns[name] = pd.Series(list(cell), dtype=object)
    return pd.DataFrame(columns)


def _given(row: dict[Any, Any]) -> dict[str, Any]:
    given = {name: value for name, value in row.items() if not is_missing(value)}
    for name in given.keys() & {c.USER, c.ITEM}:
        # In those two bodies MLflow makes NumPy text of a number, so 42.0 is as "42.0" would be.
        if isinstance(given[name], np.str_) and re.fullmatch(r"-?\d+\.(0|\d+e\+\d+)", given[name]):
            raise InputError(f"{name} {given[name]} could be text or a number. {_USE_RECORDS}")
        given[name] = as_id(given[name], name)
    return given


def _instant(time: Any, zone: ZoneInfo) -> int | None:
    """Microseconds since 1970. A time without an offset is in the `zone`."""
    text = str(time).strip()
    if time is None or not text:
        return None
    if unix := _UNIX_TIME.fullmatch(text):
        return int(unix["seconds"]) * 10**6
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return int(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() // 1) * 10**6
    raise InputError(f"time '{text[:50]}' is not ISO 8601, or Unix seconds or milliseconds.")


def _load_pyfunc(data_path: str) -> ServedModel:
    """MLflow calls this by name."""
    return ServedModel(Path(data_path))
