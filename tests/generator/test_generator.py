from dataclasses import replace

import pandas as pd
import pytest

from recsys.errors import InputError
from recsys.generator import Scale, generate
from recsys.generator.demo import write_demo

SCALE = Scale(users=400, items=300, events=20_000, posts=5000)


def generated(folder, scale=SCALE):
    generate(folder, scale)
    return [pd.read_parquet(folder / name) for name in ("interactions", "posts", "items.parquet")]


def test_the_seed_decides_the_data(tmp_path):
    first, again = generated(tmp_path / "a"), generated(tmp_path / "b")
    assert all(one.equals(other) for one, other in zip(first, again, strict=True))
    assert not first[0].equals(generated(tmp_path / "c", replace(SCALE, seed=1))[0])


def test_it_has_the_shape_that_it_promises(tmp_path):
    events, posts, items = generated(tmp_path)
    assert (len(events), len(posts)) == pytest.approx((SCALE.events, SCALE.posts), rel=0.05)
    assert len(set(posts["user"]) - set(events["user"])) > 0.1 * SCALE.users
    activity = events["user"].value_counts()
    assert activity.head(len(activity) // 10).sum() > 0.3 * len(events)
    dated = events.merge(items)
    age = (dated["time"] - pd.to_datetime(dated["released"], utc=True)).dt.days
    assert age.min() == 0 and age.median() < 40
    assert set(events["rating"]) == {1, 2, 3, 4, 5}


def test_a_shop_has_baskets_and_repeat_purchases(tmp_path):
    events, _, items = generated(tmp_path, replace(SCALE, reordered=0.3, accompanied=0.5))
    plain = generated(tmp_path / "plain")[0]
    assert len(events) == pytest.approx(SCALE.events, rel=0.05)
    repeats, by_chance = (each.duplicated(["user", "item"]).mean() for each in (events, plain))
    assert repeats > by_chance + 0.05
    dated = events.merge(items)
    assert (dated["time"] >= pd.to_datetime(dated["released"], utc=True)).all()
    baskets = dated.groupby("basket")[["user", "time", "category", "item"]].nunique()
    assert baskets.max().tolist() == [1, 1, 1, 2]
    assert baskets["item"].mean() == pytest.approx(1.5, abs=0.1)


def test_the_demo_does_not_write_over_a_users_files(tmp_path):
    own = tmp_path / "generated" / "items.parquet"
    own.parent.mkdir()
    own.write_text("mine")
    with pytest.raises(InputError, match="Choose another --folder"):
        write_demo(tmp_path)
    assert own.read_text() == "mine"
