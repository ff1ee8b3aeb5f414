import numpy as np
import pandas as pd
import pytest

from recsys.etl.neighbourhoods import top_neighbours

USERS, ITEMS, KEEP = 40, 33, 5


def by_self_join(pairs, min_shared):
    pairs = pairs.drop_duplicates()
    sizes = pairs["item"].value_counts()
    both = pairs.merge(pairs.rename(columns={"item": "neighbour"})).query("item != neighbour")
    rows = both.groupby(["item", "neighbour"]).size().rename("shared").reset_index()
    either = rows["item"].map(sizes) + rows["neighbour"].map(sizes) - rows["shared"]
    rows = rows.assign(similarity=rows["shared"] / either)[rows["shared"] >= min_shared]
    ordered = rows.sort_values(["item", "similarity", "neighbour"], ascending=[True, False, True])
    return ordered.groupby("item").head(KEEP).reset_index(drop=True)


@pytest.mark.parametrize(("panel_pairs", "min_shared"), [(10**6, 1), (110, 1), (10**6, 3)])
def test_blocks_and_panels_give_what_a_self_join_does(spark, tmp_path, panel_pairs, min_shared):
    random = np.random.default_rng(0)
    pairs = pd.DataFrame(
        {"user": random.integers(USERS, size=300), "item": random.integers(1, 30, 300)}
    )
    rows = spark.createDataFrame(pairs, "user int, item int")
    found = top_neighbours(rows, (USERS, ITEMS), KEEP, min_shared, tmp_path / "p", panel_pairs)
    in_order = found.toPandas().sort_values("item", kind="stable", ignore_index=True)
    expected = by_self_join(pairs, min_shared)
    pd.testing.assert_frame_equal(in_order, expected, check_dtype=False, check_like=True)
