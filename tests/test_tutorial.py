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
        lists = pd.read_sql("select user, item from lists", database)
    lists = lists.merge(pd.read_csv("products.csv"), left_on="item", right_on="sku")
    assert lists.groupby("user").size().tolist() == [10] * 500
    assert lists["stock"].min() > 0
    assert lists.groupby(["user", "category"]).size().max() == 4
