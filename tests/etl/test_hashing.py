import numpy as np
import pyarrow as pa
import pytest

from recsys.etl.hashing import SKETCH_SIZE, Distinct, draws, hashes


def test_a_hash_follows_the_values_and_not_the_rows_beside_them():
    rows = pa.table({"a": ["x", None, "y", "", "x"], "b": [None, None, 0.0, 1.0, 0.0]})
    alone = [hashes(rows[n : n + 1])[0] for n in range(len(rows))]
    assert hashes(rows).tolist() == alone and len(set(alone)) == len(rows)
    assert not set(alone) & set(hashes(rows, seed=1))
    assert hashes(pa.table([["x"], ["y"]], ["a", "b"])) != hashes(
        pa.table([["y"], ["x"]], ["a", "b"])
    )


def test_draws_are_uniform_and_independent_between_seeds():
    rows = pa.table({"user": np.arange(20_000).astype(str)})
    one, other = (draws(rows, seed, "user") for seed in (0, 1))
    assert np.histogram(one, 10, (0, 1))[0] == pytest.approx([2000] * 10, rel=0.1)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.03


def test_few_distinct_rows_are_counted_exactly_and_many_nearly():
    sizes = [0, 7, SKETCH_SIZE - 1, 100_000]
    group = np.tile(np.repeat(range(4), sizes), 2)
    rows = pa.table({"value": np.tile(np.arange(sum(sizes)), 2)})
    cut = len(rows) // 3
    found = Distinct.of(rows[:cut], group[:cut]) + Distinct.of(rows[cut:], group[cut:])
    assert found.counts(5).tolist() == [*sizes[:3], pytest.approx(100_000, rel=0.06), 0]
    assert len(found.keys) < 3 * SKETCH_SIZE
