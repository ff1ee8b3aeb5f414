"""The folder `1` has a workspace as release 0.1.0 wrote it, and the generated data it read.

To keep it small, the run's `inputs` and `features` and the MLflow store are left out. `registered`
has what MLflow put around the run's model, less the copy of the code, which comes from git.
`rankers` has that release's other rankers for the same model, and the lists that they gave.
"""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from recsys.api import Crossloop, Request
from recsys.data.manifest import FORMAT, MANIFEST
from recsys.errors import InputError
from recsys.models.base import Start
from recsys.models.rating.base import RatingData
from recsys.models.rating.rlt import Rlt
from recsys.publish.barred import barred_by_now
from recsys.publish.gate import judge
from recsys.publish.registry.destination import tracking_uri
from recsys.serving.artifact import Artifact
from tests.models.rating.generated import predict, rmse
from tests.shop import Shop, assert_live, exit_code

RELEASE = "769d486"
LATE_IMPORTER = """
from pkgutil import resolve_name
from recsys import NAME

class Model:
    def predict(self, rows, params=None):
        from recsys.late import NAME as late
        return [NAME, late, resolve_name(f"{__package__.partition('.')[0]}.late:NAME")]

def _load_pyfunc(path):
    return Model()
"""


@pytest.fixture
def shop(tmp_path):
    return Shop(shutil.copytree(Path(__file__).parent / "1", tmp_path / "old"), {})


def registered(shop, name="registered", with_code=True):
    folder = shutil.copytree(shop.folder / "registered", shop.folder.with_name(name))
    shutil.copytree(shop.live.model, folder / "data" / "model")
    if with_code:
        description = (folder / "MLmodel").read_text()
        (folder / "MLmodel").write_text(description.replace("code: null", "code: code"))
    return folder


def champion(shop):
    client = mlflow.MlflowClient(tracking_uri(shop.config()))
    return mlflow.pyfunc.load_model(client.get_model_version_by_alias("shop", "champion").source)


def assert_serves_stored_lists(model, shop):
    then = shop.table().sort_values("rank").groupby("user").agg(list)
    now = model.predict(pd.DataFrame({"user": then.index}))
    assert now["items"].tolist() == then["item"].tolist()
    assert now["reasons"].tolist() == then["reason"].tolist()
    assert now["scores"].sum() == pytest.approx(then["score"].sum(), abs=1e-3)
    assert now["predicted_ratings"].sum() == pytest.approx(then["predicted_rating"].sum(), abs=1e-3)


def test_the_workspace_opens_and_registers_again(shop, tmp_path):
    assert exit_code("status", shop.conf) == exit_code("show", shop.conf, "007") == 0
    assert exit_code("export", shop.conf, "--to", tmp_path / "lists.parquet") == 0
    assert len(pd.read_parquet(tmp_path / "lists.parquet")) == 10 * shop.live.record.lists.users
    assert exit_code("promote", shop.conf) == 0
    assert_live(shop, shop.live)
    assert_serves_stored_lists(champion(shop), shop)


def test_known_users_get_their_stored_lists_and_strangers_what_is_popular(shop):
    loop, stored = Crossloop.open(shop.conf), shop.table().sort_values("rank")
    lists = loop.recommend(["7", "?", "007", "7"], top_n=3)
    assert lists["user"].tolist() == np.repeat(["7", "?", "007", "7"], 3).tolist()
    for start, user in [(0, "7"), (6, "007"), (9, "7")]:
        own = stored[stored["user"] == user][:3].drop(columns=["run_id", "as_of"])
        assert lists[start : start + 3][own.columns].values.tolist() == own.values.tolist()
    assert len(loop.recommend("7")) == 10 and loop.recommend([]).empty

    artifact, popular = Artifact(shop.live.model), loop.recommend("?", top_n=12)
    scores = np.sort(artifact.arrays("fallback")["scores"][artifact.index.listable])[::-1]
    assert popular["score"].tolist() == scores[:12].tolist()
    assert popular["item"][:3].tolist() == lists["item"][3:6].tolist()
    assert set(popular["basis"]) == {"popular"}


def test_what_stored_lists_cannot_answer_waits_for_the_next_run(shop):
    loop = Crossloop.open(shop.conf)
    for ask in [
        lambda: loop.recommend("7", top_n=11),
        lambda: loop.recommend(Request("?", posts="bread")),
        lambda: loop.recommend(Request("7", recent_items="i12")),
        lambda: loop.attention("7"),
        lambda: loop.audience("i12"),
        lambda: loop.table("item_embeddings"),
    ]:
        with pytest.raises(InputError, match=r"trained by Crossloop 0\.1\.0.*next `recsys run`"):
            ask()


@pytest.mark.parametrize("name", ["unified-paper", "listwise-mf", "timepop"])
def test_other_rankers_load_and_give_the_lists_that_they_gave_then(shop, name):
    saved = shop.folder / "rankers" / name
    for file in saved.glob("ranker.*"):
        shutil.copy(file, shop.live.model)
    then = json.loads((saved / "lists.json").read_text())
    now = Crossloop.open(shop.conf).recommend(["007", "7", "?"], top_n=5)
    assert now["item"].tolist() == then["item"]
    assert now["score"].tolist() == pytest.approx(then["score"], abs=1e-4)


def test_the_registered_model_serves_from_the_code_of_its_release(shop):
    command = ["git", "-C", Path(__file__).parents[2], "archive", RELEASE, "recsys"]
    if (
        not shutil.which("git")
        or (found := subprocess.run(command, capture_output=True)).returncode
    ):
        pytest.skip(f"This checkout lacks the commit {RELEASE}.")
    folder = registered(shop)
    with tarfile.open(fileobj=io.BytesIO(found.stdout)) as archive:
        archive.extractall(folder / "code", filter="data")
    model = mlflow.pyfunc.load_model(folder)
    assert_serves_stored_lists(model, shop)
    fresh = model.predict(pd.DataFrame({"user": ["?"], "recent_items": [["i12"]]}), {"top_n": 12})
    assert (fresh["basis"][0], len(fresh["items"][0])) == ("history", 12)


def test_copies_of_the_code_keep_apart_from_each_other_and_the_installed_package(shop):
    def own_modules():
        return {name: each for name, each in sys.modules.items() if name.split(".")[0] == "recsys"}

    def load(name):
        package = registered(shop, name) / "code" / "recsys"
        (package / "registry").mkdir(parents=True)
        (package / "registry" / "served.py").write_text(LATE_IMPORTER)
        for module in ("__init__.py", "late.py"):
            (package / module).write_text(f"NAME = '{name}'")
        return package.parents[1]

    import recsys.registry.served  # noqa: F401

    before, names = own_modules(), ["one", "two"]
    with ThreadPoolExecutor() as pool:
        models = list(pool.map(mlflow.pyfunc.load_model, map(load, names)))
    for name, model in zip(names, models, strict=True):
        shutil.rmtree(shop.folder.with_name(name))
        assert model.predict(pd.DataFrame({"user": ["7"]})) == [name] * 3
    assert own_modules() == before
    assert not [entry for entry in sys.path if entry.startswith(str(shop.folder.with_name("one")))]


@pytest.mark.slow
def test_the_next_night_runs_and_rolls_back(shop, spark):
    old, stored = shop.live, shop.table()
    loop = Crossloop.open(shop.conf)
    assert len(loop.recommend("7")) == 10
    assert exit_code("run", shop.conf, "--as-of", "2025-04-02") == 0
    assert shop.live.id != old.id
    assert len(loop.recommend(Request("7", posts="bread"), top_n=12)) == 12
    new = champion(shop)

    assert exit_code("rollback", shop.conf) == 0
    assert_live(shop, shop.live)
    assert shop.live.id == old.id and shop.table().equals(stored)
    assert loop.recommend("7")["item"].tolist() == champion(shop).predict({"user": "7"})["items"][0]
    assert_serves_stored_lists(champion(shop), shop)
    assert len(new.predict({"user": "7"}, {"top_n": 12})["items"][0]) == 12


def test_a_newer_model_is_refused_by_name(shop):
    (shop.live.model / MANIFEST).write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match=f"has format {FORMAT + 1}, and this version"):
        mlflow.pyfunc.load_model(registered(shop, with_code=False))


def test_its_rater_takes_a_time_or_none_and_gives_a_warm_start(shop):
    artifact, row = Artifact(shop.live.model), shop.table().iloc[0]
    assert artifact.baskets is None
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
