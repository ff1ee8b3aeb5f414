"""Each folder here has a workspace as the release of that format wrote it, from generated data.

To keep them small, a run's `inputs` and `features` and the MLflow store are left out. `registered`
has what MLflow put around the run's model, less its own copy of the code, so today's code loads it.
"""

import json
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from recsys.api import Crossloop
from recsys.errors import InputError
from recsys.models.base import Start
from recsys.models.rating.base import RatingData
from recsys.models.rating.rlt import Rlt
from recsys.publish.barred import barred_by_now
from recsys.publish.gate import judge
from recsys.serving.artifact import FORMAT, MANIFEST, Artifact
from tests.models.rating.generated import predict, rmse
from tests.shop import Shop, assert_live, exit_code


@pytest.fixture(params=range(1, FORMAT + 1))
def shop(request, tmp_path):
    return Shop(shutil.copytree(Path(__file__).parent / str(request.param), tmp_path / "old"), {})


def registered(shop):
    shutil.copytree(shop.live.model, shop.folder / "registered" / "data" / "model")
    return shop.folder / "registered"


def test_the_workspace_opens_and_registers_again(shop, tmp_path):
    assert exit_code("status", shop.conf) == exit_code("show", shop.conf, "007") == 0
    assert exit_code("export", shop.conf, "--to", tmp_path / "lists.parquet") == 0
    assert len(pd.read_parquet(tmp_path / "lists.parquet")) == 10 * shop.live.record.lists.users
    assert exit_code("promote", shop.conf) == 0
    assert_live(shop, shop.live)


def test_the_registered_model_gives_the_lists_and_ratings_that_it_gave_then(shop):
    then = shop.table().sort_values("rank").groupby("user").agg(list)
    now = mlflow.pyfunc.load_model(registered(shop)).predict(pd.DataFrame({"user": then.index}))
    assert now["items"].tolist() == then["item"].tolist()
    assert now["scores"].sum() == pytest.approx(then["score"].sum(), abs=1e-3)
    assert now["predicted_ratings"].sum() == pytest.approx(then["predicted_rating"].sum(), abs=1e-3)


def test_a_newer_model_is_refused_by_name(shop):
    (shop.live.model / MANIFEST).write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match=f"has format {FORMAT + 1}, and this version"):
        mlflow.pyfunc.load_model(registered(shop))


def test_its_rater_takes_a_time_or_none_and_gives_a_warm_start(shop):
    artifact, row = Artifact(shop.live.model), shop.table().iloc[0]
    pairs = pd.DataFrame({"user": row["user"], "item": row["item"], "time": [None, "2025-03-01"]})
    untimed, timed = Crossloop.open(shop.conf).predict(pairs)["predicted_rating"]
    assert untimed == pytest.approx(row["predicted_rating"], abs=1e-3) and 1 <= timed <= 5

    users, items = (np.arange(len(each)) for each in (artifact.index.users, artifact.index.items))
    data = RatingData(len(users), len(items), artifact.state.ratings(users), artifact.neighbours)
    rater = Rlt(artifact.rater.settings)
    start = Start(artifact.arrays("rater"), users, items)
    rater.fit(data, start)
    assert rmse(predict(rater, data, data.ratings), data.ratings.rating) < data.ratings.rating.std()


def test_the_gate_reads_its_record_and_tables(shop):
    assert judge(shop.live, shop.live).refusals == []
    item = shop.table()["item"][0]
    (warning,) = barred_by_now(shop.config(f"rules.deny=['{item}']"), shop.live.record.as_of)
    assert f"1 item ('{item}')" in warning
