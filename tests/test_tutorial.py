import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from tests.shop import exit_code

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


@pytest.fixture
def empty_folder(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    mlflow.set_tracking_uri(None)


@pytest.mark.slow
def test_the_tutorial_ends_with_full_lists_under_its_rules(empty_folder):
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if kind == "python":
            exec(block, {})
        elif kind == "sh":
            assert exit_code(*shlex.split(block)[1:]) == 0, block
        elif kind == "yaml":
            with Path("recsys.yaml").open("w" if block.startswith("name:") else "a") as config:
                config.write(block)

    with closing(sqlite3.connect("shop.db")) as database:
        lists = pd.read_sql("select list, shelf, user, item, is_repeat from lists", database)
        together = pd.read_sql("select other_item from together", database)
    products = pd.read_csv("products.csv", index_col="sku")
    lists = lists.join(products, "item")
    home, again, aisles = (lists[lists["list"] == name] for name in ("home", "again", "aisles"))
    assert home.groupby("user").size().tolist() == [6] * 500
    assert home.groupby(["user", "category"]).size().max() == 3
    assert again["is_repeat"].all() and again["user"].nunique() > 490
    assert aisles.groupby(["user", "shelf"]).size().tolist() == [3] * 1000
    assert aisles["price"].max() < 20
    assert products["stock"][[*lists["item"], *together["other_item"]]].min() > 0
