import re
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pandas as pd
import pytest
import yaml
from mlflow import MlflowClient

from recsys.publish.registry.destination import tracking_uri
from recsys.publish.report import listed
from recsys.publish.report.merchandising import Merchandising
from recsys.publish.report.pages import run_report
from recsys.workspace.run import Run
from tests.shop import Shop, night, tiny_shop


def test_a_runs_report_is_self_contained_and_keeps_text_as_text(shop):
    page = shop.live.report.read_text()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:"}
    assert f"{shop.live.record.validation['ndcg_new'].model:.4f}" in page
    assert "sourdough" in page
    assert f"{len(shop.frames['posts']):,}" in page


def test_mlflows_copy_shows_no_user(shop, tmp_path):
    client = MlflowClient(tracking_uri(shop.config()))
    file = client.download_artifacts(shop.live.record.mlflow_run, "report.html", str(tmp_path))
    copy, page = Path(file).read_text(), shop.live.report.read_text()
    assert "Most listed" in copy and "Bought together" in copy
    assert "<summary>User" in page and "<summary>User" not in copy


LISTS = {
    "home": {"rules": {"pin": [{"item": "i49", "rank": 2}], "cap": {"brand": 10}}},
    "cheap": {"rules": {"only": {"brand": ["b0", "b1"]}, "boost": [{"items": ["i45"], "by": 99}]}},
    "aisles": {"per": "brand", "shelves": 2, "top_n": 3, "rules": {"diversity": {"brand": 0.5}}},
}


@pytest.fixture(scope="module")
def nights(spark, tmp_path_factory):
    """A shop after its second night, which denies an item, and each night's lists."""
    shop = tiny_shop(tmp_path_factory.mktemp("nights"), 40, lists=LISTS, holdout={"share": 0.2})
    items = [(f"i{n}", f"<b>Title {n}", f"b{n % 5}") for n in range(50)]
    config = yaml.safe_load(shop.conf.read_text())
    columns = {"item": "item", "title": "title", "attributes": {"brand": "brand"}}
    config["inputs"]["items"] = {"path": "items.csv", "columns": columns}
    Shop.write(
        shop.folder, {"items": pd.DataFrame(items, columns=["item", "title", "brand"])}, config
    )
    first, before = shop.run(**night(20)).run, shop.table("lists")
    denied = before.query("list == 'home' and item != 'i49'")["item"].mode()[0]
    second = shop.run(f"rules.deny=[{denied}]", **night(21)).run
    with patch.object(listed, "ROWS_AT_ONCE", 100):
        found = Merchandising(second, first)
        summaries = {each.name: each for each in found.lists}
    after = shop.table("lists")
    runs = {"first": first, "second": second, "before": before, "after": after}
    return SimpleNamespace(found=found, summaries=summaries, denied=denied, **runs)


@pytest.mark.parametrize("name", LISTS)
def test_a_lists_figures_are_those_of_the_published_tables(nights, name):
    old, new = (rows[rows["list"] == name] for rows in (nights.before, nights.after))
    summary, shares = nights.summaries[name], new["item"].value_counts() / new["user"].nunique()
    assert (summary.users, summary.listed.count) == (new["user"].nunique(), len(shares))
    assert [each.share for each in summary.listed.first] == shares[:10].tolist()
    for item in summary.listed.first:
        assert (item.share, item.title) == (shares[item.id], f"<b>Title {item.id[1:]}")
    change = summary.change
    assert change.came.count == len(set(new["item"]) - set(old["item"]))
    assert change.went.count == len(set(old["item"]) - set(new["item"]))
    kept = len(new.merge(old, on=["user", "item"]))
    in_place = len(new.merge(old, on=["user", "item", "shelf_rank", "rank"]))
    assert change.turnover == pytest.approx((40, 1 - kept / len(new), 1 - in_place / len(new)))


def test_a_denied_item_is_named_by_its_rule_and_as_gone(nights):
    (item,) = nights.found.removed["rules.deny"].first
    went = nights.summaries["home"].change.went.first[0]
    assert item.id == went.id == nights.denied and went.share == 0 < went.before
    assert nights.summaries["cheap"].removed["lists.cheap.rules.only.brand"].count in (29, 30)
    page = nights.second.report.read_text()
    assert nights.first.id in page and "<b>Title" not in page and "&lt;b&gt;Title" in page


def test_only_a_rule_that_binds_changes_places(nights):
    effects = {name: each.effects for name, each in nights.summaries.items()}
    assert effects["home"]["cap: brand"].moved == effects["aisles"]["diversity: brand"].moved == 0
    assert 0 < effects["home"]["pin"].replaced <= 0.1 < effects["home"]["pin"].moved
    assert effects["cheap"]["boost"].moved > 0 and effects["recommendations"] == {}


def test_sample_users_have_all_their_lists_and_shelves(nights):
    users = nights.found.users
    assert [user.is_held_out for user in users] == [False, True]
    for user in users:
        rows = nights.after[nights.after["user"] == user.id].sort_values(["shelf_rank", "rank"])
        assert list(user.lists) == [*sorted(LISTS), "recommendations"]
        for name in LISTS:
            shown = [(at, item.id) for at, own in user.lists[name].items() for item in own.first]
            published = rows[rows["list"] == name]
            assert shown == list(zip(published["shelf"], published["item"], strict=True))


def test_a_list_that_has_lost_all_its_rows_is_still_reported(nights, tmp_path):
    run = Run.open(shutil.copytree(nights.second.folder, tmp_path / "run"))
    shutil.rmtree(run.table("lists"))
    found = Merchandising(run, nights.first)
    aisles, then = found.lists[0], nights.before.query("list == 'aisles'")
    assert (aisles.users, aisles.change.went.count) == (0, then["item"].nunique())
    facts = run.record.model_dump()
    assert "Nobody has this list" in run_report("tiny", facts, [], found)(with_users=True)
