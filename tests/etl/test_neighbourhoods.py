import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from recsys.data import neighbours
from recsys.data.filters import pairs_matrix
from recsys.data.neighbours import RANKING_CUT, Cut, jaccard_rows
from recsys.etl.neighbourhoods import NEIGHBOUR_TYPES, counted_pairs, stored_cuts, top_neighbours
from recsys.etl.store import FeatureStore
from recsys.spark.tasks import columns_of
from recsys.storage import write_from_task
from tests.shop import Shop, night, tiny_shop
from tests.tables import by_user

USERS, ITEMS = 40, 33


def by_self_join(pairs, keep, min_shared):
    pairs = pairs.drop_duplicates()
    sizes = pairs["item"].value_counts()
    both = pairs.merge(pairs.rename(columns={"item": "neighbour"})).query("item != neighbour")
    rows = both.groupby(["item", "neighbour"]).size().rename("shared").reset_index()
    either = rows["item"].map(sizes) + rows["neighbour"].map(sizes) - rows["shared"]
    rows = rows.assign(similarity=rows["shared"] / either)[rows["shared"] >= min_shared]
    ordered = rows.sort_values(["item", "similarity", "neighbour"], ascending=[True, False, True])
    return ordered.groupby("item").head(keep).reset_index(drop=True)


def random_pairs():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {"user": random.integers(USERS, size=300), "item": random.integers(1, 30, 300)}
    )


def in_spark(spark, pairs, cuts, scratch, *panel_pairs):
    def save(block, rows):
        table = pa.table(list(rows), list(NEIGHBOUR_TYPES))
        write_from_task(table, scratch.with_name("found") / f"{block}.parquet")

    shape = USERS, ITEMS
    top_neighbours(by_user(spark, pairs), columns_of, shape, cuts, scratch, save, *panel_pairs)
    found = pd.read_parquet(scratch.with_name("found"))
    return found.sort_values("item", kind="stable", ignore_index=True)


@pytest.mark.parametrize("panel_pairs", [10**6, 110])
def test_blocks_and_panels_give_what_a_self_join_does(spark, tmp_path, panel_pairs):
    pairs, cuts = random_pairs(), [Cut(3), Cut(5, min_shared=4)]
    found = in_spark(spark, pairs, cuts, tmp_path / "pairs", panel_pairs)
    each = [by_self_join(pairs, *cut) for cut in cuts]
    expected = pd.concat(each).drop_duplicates()
    assert len(expected) > max(map(len, each))
    expected = expected.sort_values(
        ["item", "similarity", "neighbour"], ascending=[True, False, True], ignore_index=True
    )
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_like=True)


def test_a_task_caps_a_heavy_user_as_one_process_does(monkeypatch):
    pairs, cut = random_pairs(), Cut(5)
    matrix = sparse.csr_array((np.ones(300), (pairs["user"], pairs["item"])), (USERS, ITEMS))
    uncapped = jaccard_rows(matrix, np.arange(ITEMS), *cut)
    monkeypatch.setattr(neighbours, "MAX_ITEMS_PER_USER", 6)
    expected = jaccard_rows(matrix, np.arange(ITEMS), *cut)
    counted = counted_pairs(columns_of(pa.table(pairs)))
    monkeypatch.undo()
    matrix = pairs_matrix(counted["user"], counted["item"], (USERS, ITEMS))
    found = jaccard_rows(matrix, np.arange(ITEMS), *cut)
    np.testing.assert_equal(vars(found), vars(expected))
    assert found.neighbour.tolist() != uncapped.neighbour.tolist()


@pytest.mark.parametrize(
    ("share", "settings", "cuts"),
    [
        (1, [], [Cut(100, 1), Cut(100, 2)]),
        (0, [], [Cut(100, 1), Cut(100, 2)]),
        (0.25, [], [Cut(100, 1), Cut(400, 2)]),
        (0.001, [], [Cut(100, 1), Cut(1000, 2)]),
        (0.25, ["neighbourhoods.keep=50"], [Cut(50, 1), Cut(100, 2)]),
        (0.25, ["neighbourhoods.min_shared_users=3"], [Cut(100, 1), Cut(100, 2), Cut(400, 3)]),
    ],
)
def test_the_stored_cut_grows_as_fewer_items_may_be_listed(tmp_path, share, settings, cuts):
    assert sorted(stored_cuts(tiny_shop(tmp_path).config(*settings), 300_000, True, share)) == cuts


def test_a_catalogue_that_is_mostly_unlisted_has_full_similar_items(spark, tmp_path):
    """All items are equally similar, so the listable ones, with the last ids, are the last."""
    items = [f"i{number:03}" for number in range(150)]
    shop = tiny_shop(tmp_path, rules={"allow": items[-20:]})
    rows = [(user, item, "2025-01-01") for user in "ab" for item in items]
    frames = {"interactions": pd.DataFrame(rows, columns=["user", "item", "time"])}
    run = (
        Shop.write(tmp_path, frames, shop.conf.read_text())
        .run(**night(2), until="neighbourhoods")
        .run
    )
    sizes = pd.read_parquet(run.table("similar_items")).groupby("item").size()
    assert sizes.to_dict() == dict.fromkeys(items, 10)
    assert set(np.diff(FeatureStore(run.features).neighbours().starts)) == {RANKING_CUT.keep}
