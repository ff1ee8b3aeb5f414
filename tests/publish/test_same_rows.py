"""Every way to read a run's lists gives the same rows."""

import json
import sqlite3
from contextlib import closing

import mlflow.pyfunc
import pandas as pd
import pytest

from recsys.api import Crossloop
from recsys.publish.registry.destination import tracking_uri
from tests.shop import exit_code

ORDER = ["list", "user", "shelf_rank", "rank"]
SERVED = {
    "items": "item",
    "scores": "score",
    "reasons": "reason",
    "shelves": "shelf",
    "reason_codes": "reason_code",
}


def plain(rows, order):
    rows = rows.sort_values([name for name in order if name in rows], ignore_index=True)
    cells = {"as_of": str, "is_repeat": bool, "reason_items": list}
    rows = rows.assign(
        **{name: rows[name].map(kind) for name, kind in cells.items() if name in rows}
    )
    return rows.astype(object).where(rows.notna(), None)


def exported(store, folder, table):
    file = folder / f"{table}.parquet"
    assert exit_code("export", store.conf, "--table", table, "--to", file) == 0
    return pd.read_parquet(file)


@pytest.mark.parametrize("table", ["lists", "popular", "bought_together"])
def test_export_the_api_and_a_sink_agree(store, tmp_path, table):
    order = ["item", "rank"] if table == "bought_together" else ORDER
    expected = plain(exported(store, tmp_path, table), order)
    with closing(sqlite3.connect(store.folder / "store.db")) as database:
        sunk = pd.read_sql(f"select * from {table}", database)
    if table == "lists":
        sunk["reason_items"] = sunk["reason_items"].map(json.loads)
    assert len(expected) and sorted(sunk) == sorted(expected)
    for found in (sunk, Crossloop(store.config()).table(table)):
        assert plain(found, order).to_dict("records") == expected.to_dict("records")


def test_the_registered_model_of_a_refresh_serves_the_exported_rows(store, tmp_path):
    pin = f"lists.home.rules.pin=[{{item: '{store.table()['item'].iloc[-1]}', rank: 2}}]"
    store.refresh(pin, "holdout.share=0.2")
    expected = plain(exported(store, tmp_path, "lists"), ORDER)
    mlflow.set_tracking_uri(tracking_uri(store.config()))
    try:
        model = mlflow.pyfunc.load_model("models:/store@champion")
    finally:
        mlflow.set_tracking_uri(None)
    assert set(expected["list"]) == {"home", "again", "aisles"}
    for name, rows in expected.groupby("list"):
        answers = model.predict(pd.DataFrame({"user": rows["user"].unique(), "list": name}))
        for array, column in SERVED.items():
            served = [each for own in answers[array] for each in own]
            assert served == [each for each in rows[column] if each is not None], (name, array)


def test_csv_guards_shelves_and_keeps_ids_exact(store, tmp_path):
    assert exit_code("export", store.conf, "--table", "lists", "--to", tmp_path / "lists.csv") == 0
    rows = pd.read_csv(tmp_path / "lists.csv", dtype=str, keep_default_na=False)
    table = store.table("lists")
    assert sorted(rows["item"]) == sorted(table["item"])
    assert sorted(rows["reason_items"].map(json.loads)) == sorted(table["reason_items"].map(list))
    assert set(rows["shelf"]) == {"", *("'" + table["shelf"].dropna())}


def test_show_prints_every_list_and_shelf_or_one(store, capsys):
    rows = store.table("lists").query("user == @store.regular")
    assert exit_code("show", store.conf, store.regular) == 0
    printed = capsys.readouterr().out
    assert all(each in printed for each in [*rows["item"], *rows["list"], *rows["shelf"].dropna()])
    assert exit_code("show", store.conf, store.regular, "--list", "again") == 0
    assert "again" in (printed := capsys.readouterr().out) and "aisles" not in printed
    assert exit_code("show", store.conf, store.regular, "--list", "agian") == 2
    assert "did you mean 'again'" in capsys.readouterr().err


def test_status_names_an_item_only_in_the_list_that_denies_it(store, capsys):
    rows = store.table("lists")
    item = min(
        set(rows.query("list == 'again'")["item"]) - set(rows.query("list == 'home'")["item"])
    )
    for name, is_named in [("again", True), ("home", False)]:
        assert exit_code("status", store.conf, "--set", f"lists.{name}.rules.deny=['{item}']") == 0
        assert (f"1 item ('{item}')" in capsys.readouterr().err) == is_named
