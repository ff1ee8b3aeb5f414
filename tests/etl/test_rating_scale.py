"""What a night and an evaluation make of ratings that are off the scale."""

from datetime import date

import pandas as pd
import pytest

from recsys.errors import ConfigError, InputError
from recsys.etl.store import FeatureStore
from recsys.evaluation.evaluator import open_evaluator
from recsys.ingest import read_inputs
from recsys.models.base import Runtime
from recsys.pipeline import Monitor
from recsys.pipeline.feature_stages import FeatureStages
from tests.shop import Shop, tiny_shop

SKIP = "inputs.interactions.bad_rows=skip"


def rated_shop(folder, odd):
    """360 rows, 72 of each of 1 to 5, and then the `odd` ratings on the last day."""
    shop = tiny_shop(folder)
    rows = shop.frames["interactions"].assign(rating=lambda rows: rows.index % 5 + 1)
    items = [f"i{number}" for number in range(len(odd))]
    more = pd.DataFrame({"user": "odd", "item": items, "time": "2025-01-30", "rating": odd})
    config = shop.conf.read_text().replace("time: time", "time: time\n      rating: rating")
    return Shop.write(folder, {"interactions": pd.concat([rows, more])}, config)


def stages_of(spark, shop, *overrides):
    config = shop.config(*overrides)
    inputs = read_inputs(spark, config.inputs, "UTC", shop.folder / "inputs")
    store = FeatureStore(shop.folder / "features")
    return FeatureStages(config, inputs, date(2025, 1, 31), store, Runtime(), True)


def test_a_stray_rating_stops_a_night_and_an_evaluation(spark, tmp_path):
    shop = rated_shop(tmp_path, [9])
    named = r"rating 9 \(user 'odd', item 'i0', on 2025-01-30\).* 1 to 5\..*feedback.unrated: \[9\]"
    with pytest.raises(InputError, match=named):
        shop.run(as_of=None, until="ingest")
    with pytest.raises(InputError, match=named), open_evaluator(shop.config(), Monitor()):
        pass
    assert stages_of(spark, shop, "rating.model=none", "feedback.min_rating=4").lowest_like == 4


def test_what_is_outside_a_stated_scale_is_refused_or_skipped(spark, tmp_path):
    shop, stated = rated_shop(tmp_path, [6, 0.5, 5]), "feedback.scale=[1, 5]"
    with pytest.raises(InputError, match=r"rating 6 .* outside `feedback.scale: \[1, 5\]`"):
        stages_of(spark, shop, stated).index()
    stages = stages_of(spark, shop, stated, SKIP)
    assert stages.scale.describe() == (
        "Ratings run from 1 to 5. A rating of 3 or more is a like: 217 of 361 (60%). "
        "Rows skipped as outside the scale: 2."
    )
    assert len(stages.visible.interactions.collect()) == 361
    with pytest.raises(ConfigError, match="lowest rating and then the highest"):
        shop.config("feedback.scale=[5, 1]")


def test_a_heap_of_zeros_is_read_as_the_config_says(spark, tmp_path):
    shop = rated_shop(tmp_path, [0] * 500)
    with pytest.raises(InputError, match=r"feedback.unrated: \[0\].*feedback.scale: \[0, 5\]"):
        stages_of(spark, shop).index()
    scale = stages_of(spark, shop, "feedback.scale=[0, 5]").scale
    assert (scale.lowest_like, scale.ratings, scale.likes) == (2.5, 860, 216)

    stages = stages_of(spark, shop, "feedback.unrated=0")
    for stage in (
        stages.index,
        stages.topics,
        stages.ratings,
        stages.intervals,
        stages.neighbourhoods,
    ):
        stage()
    ratings, events = stages.store.rating_data().ratings, stages.store.snapshot().users.events
    assert (len(ratings), ratings.rating.min()) == (360, 1)
    assert (events.goal.sum(), events.had.sum()) == (216 + 500, 860)
