"""The registered pyfunc model. It answers each input row with one row, and needs no Spark."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow.exceptions import MlflowException

from recsys import columns as c
from recsys.errors import ConfigError, InputError
from recsys.recommender.fresh_activity import Request
from recsys.recommender.recommender import ROW, Recommender

LIST_COLUMNS = {
    "items": c.ITEM,
    "scores": c.SCORE,
    "reasons": c.REASON,
    "predicted_ratings": c.PREDICTED_RATING,
}


class ServedModel:
    def __init__(self, folder: Path) -> None:
        self._recommender = Recommender(folder)

    def predict(
        self, model_input: pd.DataFrame, params: dict[str, Any] | None = None
    ) -> pd.DataFrame:
        """A row with an `item` gets that pair's rating; any other row gets a list."""
        try:
            return self._answer(model_input, (params or {}).get("top_n"))
        except (InputError, ConfigError) as error:
            # MLflow's server passes on the message of its own exceptions only.
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _answer(self, model_input: pd.DataFrame, top_n: int | None) -> pd.DataFrame:
        rows = [_given(row) for row in model_input.to_dict("records")]
        if any(c.USER not in row for row in rows):
            raise InputError("Every row needs a user.")
        answers: list[dict[str, Any]] = [
            {c.USER: row[c.USER], c.BASIS: None, **{name: [] for name in LIST_COLUMNS}}
            for row in rows
        ]
        for has_item in {c.ITEM in row for row in rows}:
            chosen = [n for n, row in enumerate(rows) if (c.ITEM in row) == has_item]
            asked, blanks = [rows[n] for n in chosen], [answers[n] for n in chosen]
            if has_item:
                self._fill_ratings(asked, blanks)
            else:
                self._fill_lists(asked, blanks, top_n)
        return pd.DataFrame(answers, model_input.index, [c.USER, c.BASIS, *LIST_COLUMNS])

    def _fill_lists(self, rows: list[dict], answers: list[dict], top_n: int | None) -> None:
        requests = [
            Request(
                row[c.USER],
                [post for post in row.get("posts", []) if post],
                row.get("source"),
                list(row.get("recent_items", [])),
                _attributes(row.get("attributes", [])),
            )
            for row in rows
        ]
        for entry in self._recommender.answer(requests, top_n).to_pylist():
            answer = answers[entry[ROW]]
            answer[c.BASIS] = entry[c.BASIS]
            for name, column in LIST_COLUMNS.items():
                if column in entry:
                    answer[name].append(entry[column])

    def _fill_ratings(self, rows: list[dict], answers: list[dict]) -> None:
        pairs = pa.table({name: [row[name] for row in rows] for name in (c.USER, c.ITEM)})
        for answer, rated in zip(answers, self._recommender.rate(pairs).to_pylist(), strict=True):
            answer[c.BASIS] = rated[c.RATING_BASIS]
            answer["items"] = [rated[c.ITEM]]
            answer["predicted_ratings"] = [rated[c.PREDICTED_RATING]]


def _attributes(entries: Iterable[str]) -> dict[str, list[str]]:
    """From `name=value` entries, which every MLflow client can send."""
    attributes: dict[str, list[str]] = {}
    for name, _, value in (entry.partition("=") for entry in entries):
        attributes.setdefault(name, []).append(value)
    return attributes


def _given(row: dict[Any, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in row.items()
        if isinstance(value, list | np.ndarray) or not pd.isna(value)
    }


def _load_pyfunc(data_path: str) -> ServedModel:
    """MLflow calls this by name."""
    return ServedModel(Path(data_path))
