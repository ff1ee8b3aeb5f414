import shutil
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

from recsys.api import Crossloop
from recsys.errors import InputError, RefusedError
from recsys.pipeline import refresh, stages
from recsys.publish.pointer import Outcome, Publisher
from recsys.workspace.folder import Workspace
from tests.shop import AS_OF, assert_live, exit_code
from tests.store import Store

LISTED = {
    "recommendations": "item",
    "lists": "item",
    "popular": "item",
    "similar_items": "similar_item",
    "bought_together": "other_item",
}
DAY = timedelta(days=1)


def most_listed(store, n):
    return store.table("lists")["item"].value_counts().index[:n].tolist()


def listed(store):
    return {item for table, column in LISTED.items() for item in store.table(table)[column]}


def rows(store):
    """All tables, in a form that compares across runs."""
    tables = {name: store.table(name).drop(columns="run_id") for name in [*LISTED, "item_topics"]}
    return {name: sorted(map(str, each.values.tolist())) for name, each in tables.items()}


def test_it_applies_stock_rules_and_lists_without_the_events_and_can_be_taken_back(store, capsys):
    night, items = store.live, store.frames["items"].copy()
    denied, ended, left, renamed = most_listed(store, 4)
    items.loc[items["item"] == ended, "until"] = "2025-03-31"
    items.loc[items["item"] == renamed, ["title", "price"]] = ["Bargain", 0.5]
    store.save("items", pd.concat([items[items["item"] != left], items[:1].assign(item="new")]))
    store.save("deny", pd.concat([store.frames["deny"], pd.DataFrame({"item": [denied]})]))
    (store.folder / "interactions.csv").unlink()
    changes = ["top_n=3", "lists.cheap={repeats: allow, rules: {only: {price: {below: 0.6}}}}"]
    changes = [part for each in [*changes, "seed=7"] for part in ("--set", each)]

    assert exit_code("refresh", store.conf, *changes) == 0
    run, said = store.live, "".join(capsys.readouterr())
    assert_live(store, run)
    assert (run.night_id, run.record.as_of) == (night.id, AS_OF) and run.id != night.id
    assert not {denied, ended, "new"} & listed(store) and left in listed(store)
    assert set(store.table("lists").query("list == 'cheap'")["item"]) == {renamed}
    assert store.table()["rank"].max() == store.table("similar_items")["rank"].max() == 3
    assert set(store.table("item_topics")["run_id"]) == {run.id}
    assert Crossloop(store.config()).recommend(store.regular, list="cheap")["title"][0] == "Bargain"
    with closing(sqlite3.connect(store.folder / "store.db")) as database:
        assert database.execute("select distinct run_id from lists").fetchall() == [(run.id,)]
    assert "left for the next run: 1 item, 'new'" in said and f"lost 1 item, '{left}'" in said
    assert "`seed` wait for the next `recsys run`" in said
    assert (run.model / "ranker.safetensors").samefile(night.model / "ranker.safetensors")
    assert night.damaged_file() is None
    logged = next(
        (store.folder / "workspace").glob(f"*/{run.record.mlflow_run}/**/ranker.safetensors")
    )
    assert logged.samefile(night.model / "ranker.safetensors")

    store.save("deny", pd.read_csv(store.folder / "deny.csv"))  # exported again, and the same
    assert exit_code("refresh", store.conf, *changes) == 0
    assert store.live.id == run.id and "nothing has changed" in capsys.readouterr().out

    assert exit_code("rollback", store.conf) == 0
    assert f"'{denied}'" in capsys.readouterr().err
    assert exit_code("refresh", store.conf, *changes) == 0
    assert "it was rolled back" in capsys.readouterr().out
    assert_live(store, night)


def test_with_nothing_changed_since_the_night_it_makes_no_run(store):
    before = Workspace(store.config()).runs()
    assert store.refresh().outcome == Outcome.UNCHANGED
    assert Workspace(store.config()).runs() == before


def test_the_gate_refuses_files_that_were_cut_short(store):
    night = store.live
    store.save("items", store.frames["items"][:80])
    store.save("deny", store.frames["deny"][:2])
    with pytest.raises(RefusedError, match=r"rows in items shrank.*file of rules.deny shrank"):
        store.refresh()
    assert_live(store, night)


def test_ids_in_another_spelling_and_a_date_before_the_night_are_bad_input(store):
    with pytest.raises(InputError, match="has seen the events up to 2025-04-01"):
        store.refresh(as_of=AS_OF - DAY)
    store.save("items", store.frames["items"].assign(item=lambda rows: rows["item"].str.upper()))
    with pytest.raises(InputError, match=r"inputs\.items spells"):
        store.refresh()


def test_a_changed_filter_or_path_of_the_events_is_said_to_wait(store):
    changes = ["inputs.interactions.where=user <> 'u5'", "inputs.interactions.path=other.csv"]
    (warning,) = store.refresh(*changes).warnings
    assert "`inputs.interactions.path`, `inputs.interactions.where` wait" in warning


def test_a_model_of_the_first_release_needs_a_run(tmp_path, capsys):
    shop = shutil.copytree(Path(__file__).parents[1] / "formats" / "1", tmp_path / "shop")
    assert exit_code("refresh", shop / "shop.yaml") == 2
    assert "0.1.0" in (said := capsys.readouterr().err) and "Run `recsys run` once" in said


@pytest.mark.slow
def test_after_a_failure_it_carries_on_and_executors_make_the_same_rows(store, monkeypatch):
    night, expected = store.live, rows(store)
    unused = "rules.boost=[{items: [nothing], by: 2}]"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(stages, "lists", lambda *arguments: 1 / 0)
        store.refresh(unused)
    assert_live(store, night)
    stopped = Workspace(store.config()).runs()[-1]
    monkeypatch.setattr(refresh, "MOST_LISTS_ON_THE_DRIVER", 0)
    assert store.refresh(unused).run.id == stopped.id
    assert rows(store) == expected


@pytest.mark.slow
def test_a_refresh_gives_a_nights_rows_and_the_nights_after_it_go_on(spark, tmp_path):
    store = Store.generate(tmp_path)
    users = pd.DataFrame({"user": [f"u{n}" for n in range(160)], "likes": "+Jazz"})
    store.save("users", users)
    with_users = "inputs.users={path: users.csv, columns: {user: user, attributes: {likes: likes}}}"
    night = store.run(with_users).run
    items, (ending, left) = store.frames["items"].copy(), most_listed(store, 2)
    items.loc[items["item"] == ending, "until"] = "2025-04-03 12:00"
    store.save("items", items[items["item"] != left])
    match = "lists.mine={rules: {match: [{user: likes, item: category}]}}"
    stock = "rules.allow={path: items.csv, formulas: text, columns: {item: item}, where: price > 6}"
    changes = (with_users, match, stock, "holdout.share=0.2")

    store.refresh(*changes)
    refreshed = rows(store)
    mine = store.table("lists").query("list == 'mine'").merge(items, on="item")
    assert set(mine["category"]) == {"+Jazz"} and ending in listed(store)
    later = store.refresh(*changes, as_of=datetime(2025, 4, 3, 12)).run
    assert ending not in listed(store) and set(store.table()["as_of"]) == {AS_OF + 2 * DAY}

    again = store.run(*changes)  # earlier than the refresh, but it hides no event
    assert again.outcome == Outcome.PUBLISHED
    same = rows(store)
    for name in ("recommendations", "lists", "popular", "bought_together"):
        assert same[name] == refreshed[name]

    Publisher(store.config()).rollback()
    assert_live(store, later)
    following = store.run(*changes, as_of=AS_OF + DAY)
    assert (following.outcome, following.run.record.started_from) == (Outcome.PUBLISHED, night.id)
