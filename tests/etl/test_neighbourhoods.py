import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from recsys.data import neighbours
from recsys.data.neighbours import Cut, Neighbours, jaccard_rows
from recsys.etl.neighbourhoods import top_neighbours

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


def in_spark(spark, pairs, *arguments):
    rows = spark.createDataFrame(pairs, "user int, item int")
    found = top_neighbours(rows, (USERS, ITEMS), *arguments).toPandas()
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


def test_spark_caps_a_heavy_user_as_one_process_does(spark, tmp_path, monkeypatch):
    pairs, cut = random_pairs(), Cut(5)
    matrix = sparse.csr_array((np.ones(300), (pairs["user"], pairs["item"])), (USERS, ITEMS))
    uncapped = jaccard_rows(matrix, np.arange(ITEMS), *cut)
    monkeypatch.setattr(neighbours, "MAX_ITEMS_PER_USER", 6)
    expected = jaccard_rows(matrix, np.arange(ITEMS), *cut)
    rows = in_spark(spark, pairs, [cut], tmp_path / "pairs")
    found = Neighbours.from_batches(ITEMS, [tuple(rows[name].to_numpy() for name in rows)], cut)
    np.testing.assert_equal(vars(found), vars(expected))
    assert found.neighbour.tolist() != uncapped.neighbour.tolist()
