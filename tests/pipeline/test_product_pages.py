from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter, pairs_matrix
from recsys.pipeline.stages import write_product_pages
from recsys.serving.artifact import Artifact
from recsys.workspace.run import Run
from tests.shop import Shop, night

TOP_N = 3
TITLES = {
    "torch": "steel torch",
    "cells": "battery cells",
    "strap": "leather strap",
    "bag": "carrier bag",
    "tent": "canvas tent",
    "pegs": "tent pegs",
    "gone": "sold out lamp",
    "mug": "blue enamel mug",
    "unsold": "green enamel mug",
    "plain": None,
    "twin": None,
    "bare": None,
    "viewed": "poster",
    "hated": "whistle",
    "late": "compass",
}


def orders():
    """The bag is in nearly every order, and every order has the id 1."""
    baskets = [["torch", "cells", "gone", "bag"]] * 4 + [["torch", "gone", "strap", "bag"]] * 2
    baskets += [["tent", "pegs", "bag"]] * 12 + [["mug", "bag"]] * 9 + [["mug", "tent"]]
    rows = [
        (f"u{user}", item, f"2025-01-05 {hour + 8}:00", "buy", "1", None)
        for user, items in enumerate(baskets)
        for hour, item in enumerate(items)
    ]
    for user in ("u0", "u1", "u2"):
        rows += [
            (user, "viewed", "2025-01-05 08:00", "view", "1", None),
            (user, "hated", "2025-01-05 08:00", "buy", "1", None),
            (user, "hated", "2025-01-07 08:00", "rate", None, 1),
            (user, "torch", "2025-01-07 08:00", "rate", None, 5),
            (user, "mug", "2025-01-06 08:00", "buy", None, None),
            (user, "pegs", "2025-01-06 08:00", "buy", None, None),
            (user, "late", "2025-01-20 08:00", "buy", "2", None),
            (user, "torch", "2025-01-20 08:00", "buy", "2", None),
        ]
    return pd.DataFrame(rows, columns=["user", "item", "time", "event", "basket", "rating"])


@pytest.fixture(scope="module")
def camping(spark, tmp_path_factory):
    events, items = orders(), pd.DataFrame({"item": list(TITLES), "text": TITLES.values()})
    items["until"] = items["item"].map({"gone": "2025-01-08"})
    items["brand"] = items["item"].map({"plain": "acme", "twin": "acme"})
    described = {"item": "item", "text": "text", "available_until": "until"}
    config = {
        "name": "camping",
        "workspace": "workspace",
        "top_n": TOP_N,
        "inputs": {
            "interactions": {"path": "events.csv", "columns": {name: name for name in events}},
            "items": {"path": "items.csv", "columns": described | {"attributes": {"b": "brand"}}},
        },
        "feedback": {"predict": ["buy"], "scale": [1, 5], "min_rating": 3},
        "ranking": {"model": "none"},
        "rating": {"settings": {"rank": 2, "burn_in": 2, "sweeps": 2}},
        "topics": {"count": 2, "sweeps": 2},
    }
    shop = Shop.write(tmp_path_factory.mktemp("pages"), {"events": events, "items": items}, config)
    return shop.run(**night(10), until="train").run


def lists(run, table):
    rows = pd.read_parquet(run.table(table)).sort_values(["item", "rank"])
    assert (rows["rank"] == rows.groupby("item").cumcount() + 1).all()
    return rows.groupby("item")[rows.columns[1]].agg(list).to_dict()


def test_bought_together_has_listable_partners_of_two_orders_and_the_staple_last(camping):
    assert lists(camping, "bought_together") == {
        "torch": ["cells", "strap", "bag"],
        "gone": ["torch", "cells", "strap"],
        "cells": ["torch", "bag"],
        "strap": ["torch", "bag"],
        "tent": ["pegs", "bag"],
        "pegs": ["tent", "bag"],
        "mug": ["bag"],
        "bag": ["pegs", "tent", "mug"],
    }


def test_every_available_item_has_similar_items_with_jaccard_rows_first(camping):
    found, available = lists(camping, "similar_items"), TITLES.keys() - {"gone"}
    assert found.keys() == TITLES.keys()
    for item, others in found.items():
        assert len(set(others) & available - {item}) == TOP_N
    assert (found["unsold"][0], found["plain"][0], found["bare"][0]) == ("mug", "twin", "bag")
    rows = pd.read_parquet(camping.table("similar_items")).sort_values("rank")
    is_filled = rows["similarity"].isna().groupby(rows["item"])
    assert is_filled.is_monotonic_increasing.all()
    assert is_filled.all()["unsold"] and not is_filled.any()["torch"]


def test_a_basket_of_one_item_gets_its_rows_of_the_table(camping):
    artifact = Artifact(camping.model)
    ids = np.array(artifact.index.items["item"])
    alone = sparse.eye_array(len(ids), dtype=bool, format="csr")
    allowed = ItemFilter(artifact.index.listable, sparse.csr_array(alone.shape, dtype=bool))
    top = artifact.baskets.recommend(alone, TOP_N, allowed)
    item, place = np.nonzero(top.items != NO_ITEM)
    served = zip(
        ids[item], ids[top.items[item, place]], place + 1, top.scores[item, place], strict=True
    )
    table = pd.read_parquet(camping.table("bought_together")).iloc[:, :4]
    assert list(served) == list(table.itertuples(index=False, name=None))


def test_a_basket_is_completed_from_all_its_items_and_says_from_which(camping):
    artifact = Artifact(camping.model)
    numbers, shape = artifact.index.item_numbers, (2, len(TITLES))
    cells, strap, tent, torch, pegs = numbers(["cells", "strap", "tent", "torch", "pegs"])
    baskets = pairs_matrix([0, 0, 0, 0], [cells, strap, tent, pegs], shape)
    allowed = ItemFilter(artifact.index.listable, pairs_matrix([0], numbers(["bag"]), shape))
    top = artifact.baskets.recommend(baskets, 2, allowed)
    assert top.items.tolist() == [[torch, NO_ITEM], [NO_ITEM, NO_ITEM]]
    assert artifact.baskets.explain(baskets, top.items) == [[(cells, strap), ()], [(), ()]]


def test_other_stock_needs_only_what_the_run_stored(camping, tmp_path):
    index = Artifact(camping.model).index
    listable = pa.array([item != "cells" for item in index.items["item"].to_pylist()])
    items = index.items.drop_columns("listable").append_column("listable", listable)
    later = Run(tmp_path, camping.record)
    later.features.symlink_to(camping.features)
    write_product_pages(later, replace(index, items=items), 2)
    assert lists(later, "bought_together")["torch"] == ["gone", "strap"]
    similar = lists(later, "similar_items")
    assert similar["torch"][0] == "gone" and not any("cells" in each for each in similar.values())
