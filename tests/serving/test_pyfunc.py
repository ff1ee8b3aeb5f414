import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import mlflow
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import invocations
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pyspark.sql import functions as F

from recsys.generator.themes import THEME_WORDS
from recsys.publish.registry.destination import tracking_uri
from recsys.publish.registry.packaging import save_pyfunc
from recsys.serving.pyfunc import ServedModel
from tests.processes import BIN, free_port, serving
from tests.shop import SILENT_USER

WITHOUT_SPARK = """
import json, sys
sys.modules.update(pyspark=None, petastorm=None)
import mlflow, pandas
model = mlflow.pyfunc.load_model("models:/shop@champion")
items = model.predict(pandas.DataFrame({"user": ["007"]}))["items"][0]
print(json.dumps([items, sys.modules[model.loader_module].__file__, "recsys" in sys.modules]))
"""


@pytest.fixture(scope="module")
def client(shop):
    return mlflow.MlflowClient(tracking_uri(shop.config()))


@pytest.fixture(scope="module")
def model(client):
    return mlflow.pyfunc.load_model(client.get_model_version_by_alias("shop", "champion").source)


def batch_lists(shop):
    return shop.table().sort_values("rank").groupby("user").agg(list)


def test_it_loads_its_own_code_and_recommends_in_a_process_without_spark(shop, tmp_path):
    environment = os.environ | {"MLFLOW_TRACKING_URI": tracking_uri(shop.config())}
    output = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_SPARK], cwd=tmp_path, env=environment
    )
    items, code, took_the_name = json.loads(output)
    assert items == batch_lists(shop).loc["007", "item"]
    assert "/code/recsys_" in code and not took_the_name


@pytest.mark.slow
def test_it_serves_where_nothing_can_be_written(shop, tmp_path):
    """No folder can be made where a file has its name, not even by root."""
    save_pyfunc(shop.live.model, saved := tmp_path / "saved")
    for folder in {file.parent for file in saved.rglob("*.py")}:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    script = WITHOUT_SPARK.replace("models:/shop@champion", str(saved))
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | nowhere
    )
    assert json.loads(output)[0] == batch_lists(shop).loc["007", "item"]


def test_its_requirements_have_what_it_imports_and_torch_without_cuda(model):
    code = Path(sys.modules[model.loader_module].__file__).parents[1]
    lines = (code.parents[1] / "requirements.txt").read_text().splitlines()
    required = [Requirement(line) for line in lines if not line.startswith("-")]
    (torch,) = (each for each in required if each.name == "torch")
    plain = version("torch").partition("+")[0]
    assert all(build in torch.specifier for build in (plain, f"{plain}+cpu"))
    assert any(re.fullmatch(r"--find-links \S+/cpu/torch/", line) for line in lines)
    loaded = [module for name, module in sys.modules.items() if name.startswith(code.name)]
    source = "".join(Path(module.__file__).read_text() for module in loaded)
    imported = set(re.findall(r"^(?:import|from) (\w+)", source, re.MULTILINE))
    providers, names = packages_distributions(), {each.name for each in required}
    for module in imported - sys.stdlib_module_names - {code.name}:
        assert names & set(map(canonicalize_name, providers[module])), module


def test_nothing_in_the_model_is_pickled(shop):
    (description,) = (shop.config().workspace / "mlflow-artifacts").rglob("MLmodel")
    files = [file for file in (description.parent / "data").rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".json", ".parquet", ".safetensors"}
    assert not list(description.parent.rglob("*.pkl"))


def test_its_lists_are_those_of_the_batch(shop, model):
    batch = batch_lists(shop)
    served = model.predict(pd.DataFrame({"user": batch.index}))
    assert served["items"].tolist() == batch["item"].tolist()
    assert served["reasons"].tolist() == batch["reason"].tolist()
    assert served["scores"].sum() == pytest.approx(batch["score"].sum(), abs=1e-4)
    assert served["predicted_ratings"].sum() == pytest.approx(batch["predicted_rating"].sum())


def test_as_a_spark_udf(shop, client, spark):
    source, batch = client.get_model_version_by_alias("shop", "champion").source, batch_lists(shop)
    recommend = mlflow.pyfunc.spark_udf(spark, source)
    users = spark.createDataFrame([(user,) for user in batch.index], "user string").coalesce(1)
    served = users.select(recommend(F.struct("user")).alias("found")).select("found.*").collect()
    assert {row.user: row["items"] for row in served} == batch["item"].to_dict()


@pytest.mark.slow
def test_through_mlflow_models_serve(shop, tmp_path):
    port, row = free_port(), shop.table().iloc[0]
    command = [BIN / "mlflow", "models", "serve", "-m", "models:/shop@champion"]
    command += ["--env-manager", "local", "--host", "127.0.0.1", "--port", port]
    asked = [
        {"user": "007"},
        {"user": "a stranger", "posts": [" ".join(THEME_WORDS[0])]},
        {"user": "another", "recent_items": ["i12", "i24"]},
        {"user": row["user"], "item": row["item"]},
    ]

    def ask(records):
        body = json.dumps({"dataframe_records": records}).encode()
        request = Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        return json.load(build_opener(ProxyHandler({})).open(request))["predictions"]

    with serving(command, port, tmp_path, MLFLOW_TRACKING_URI=tracking_uri(shop.config())):
        answers = ask([{"posts": [], "recent_items": None} | record for record in asked])
        assert [ask([record])[0]["items"] for record in asked] == [
            each["items"] for each in answers
        ]
        with pytest.raises(HTTPError, match="400") as refusal:
            ask([{"user": "a", "posts": ["x"], "source": "foum"}])
        assert "did you mean 'forum'" in refusal.value.read().decode()
    known, poster, shopper, pair = answers
    assert known["items"] == batch_lists(shop).loc["007", "item"]
    assert (poster["basis"], shopper["basis"]) == ("source", "history")
    assert pair["predicted_ratings"] == pytest.approx([row["predicted_rating"]])


def test_unknown_and_repeated_users(shop, model):
    served = model.predict(pd.DataFrame({"user": ["?", "7", "?"]}), params={"top_n": 3})
    assert served["basis"][0] == "popular"
    assert (
        served["items"][0] == served["items"][2] == batch_lists(shop).loc[SILENT_USER, "item"][:3]
    )


@pytest.mark.parametrize("theme", [0, 5])
def test_a_stranger_is_served_from_posts_or_recent_items(shop, model, theme):
    own = [f"i{number}" for number in range(theme, 150, len(THEME_WORDS))]
    posts = [" ".join(THEME_WORDS[theme][start::3]) for start in range(3)] * 3
    asked = pd.DataFrame({"user": ["a", "b"], "posts": [posts, []], "recent_items": [[], own[:4]]})
    served = model.predict(asked, params={"top_n": 4})
    assert served["basis"].tolist() == ["source", "history"]
    assert all(len(set(items) & set(own)) >= 2 for items in served["items"])
    assert not set(served["items"][1]) & set(own[:4])


def test_pairs_get_ratings(shop, model):
    row = shop.table().merge(shop.before("interactions")[["item"]]).iloc[0]
    served = model.predict(pd.DataFrame({"user": [row["user"], "?"], "item": [row["item"], "?"]}))
    assert served["predicted_ratings"][0] == pytest.approx([row["predicted_rating"]])
    assert served["basis"].tolist() == ["history", "unknown_both"]


def test_bad_requests_are_refused(model):
    with pytest.raises(mlflow.MlflowException, match="top_n must be from 1 to 1000"):
        model.predict(pd.DataFrame({"user": ["a"]}), params={"top_n": 10**9})
    with pytest.raises(mlflow.MlflowException, match="did you mean 'forum'"):
        model.predict(pd.DataFrame({"user": ["a"], "posts": [["x"]], "source": ["foum"]}))


def posted(model, body):
    """What the scoring server makes of a JSON body."""
    schema = model.metadata.get_input_schema()
    answer = invocations(json.dumps(body), "application/json", model, schema)
    return [row["items"] for row in json.loads(answer.response)["predictions"]]


@pytest.mark.parametrize(
    "body",
    [
        {"dataframe_records": [{"user": 7.0}, {"user": "007"}]},
        {"dataframe_split": {"columns": ["user"], "data": [[7], ["007"]]}},
        {"instances": [{"user": 7}, {"user": "007"}]},
        {"inputs": {"user": ["7", "007"]}},
        {"inputs": [{"user": 7}, {"user": "007"}]},
    ],
)
def test_every_standard_body_gives_a_list_a_user(shop, model, body):
    assert posted(model, body) == batch_lists(shop).loc[["7", "007"], "item"].tolist()


def test_columns_in_a_dict_keep_each_users_own_values(model):
    recent = [["i12", "i24"], ["i5", "i17"]]
    columns = {"user": ["a", "b"], "recent_items": recent}
    lists = model.predict(pd.DataFrame(columns))["items"].tolist()
    assert lists[0] != lists[1]
    assert model.predict(columns)["items"].tolist() == posted(model, {"inputs": columns}) == lists
    assert posted(model, {"instances": pd.DataFrame(columns).to_dict("records")}) == lists
    for user in ("a", ["a"]):
        assert posted(model, {"inputs": {"user": user, "recent_items": recent[0]}}) == lists[:1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"inputs": {"user": ["a", "b"], "recent_items": ["i5", "i7"]}}, "which user"),
        ({"instances": [{"user": "a"}, {"user": "b", "item": "i5"}]}, "item has 1"),
        ({"instances": [{"user": 7.0}]}, "could be text or a number"),
        ({"dataframe_records": [{"user": 7.5}]}, "not an exact id"),
        ({"dataframe_records": [{"user": "a", "recent_items": ["i5", None]}]}, "missing value"),
        ({"dataframe_records": [{"user": "a", "attributes": ["left"]}]}, "as name=value"),
        ({"dataframe_records": [{"user": "a", "item": "i5", "time": "noon"}]}, "not ISO 8601"),
    ],
)
def test_an_unclear_body_gets_a_plain_message(model, body, message):
    with pytest.raises(mlflow.MlflowException, match=message):
        posted(model, body)


def test_nothing_of_the_current_folder_goes_into_the_model(shop, tmp_path, monkeypatch):
    for name in ("uv.lock", "pyproject.toml", ".python-version"):
        (tmp_path / name).write_text("# a private index")
    monkeypatch.chdir(tmp_path)
    save_pyfunc(shop.live.model, tmp_path / "saved")
    files = [file for file in (tmp_path / "saved").rglob("*") if file.is_file()]
    assert not [file for file in files if b"a private index" in file.read_bytes()]


def test_copying_over_a_loaded_model_does_not_change_it(shop, tmp_path):
    served = ServedModel(shutil.copytree(shop.live.model, tmp_path / "model"))
    request, weights = pd.DataFrame({"user": ["007"]}), tmp_path / "model" / "ranker.safetensors"
    before = served.predict(request)
    with weights.open("r+b") as file:
        file.write(bytes(weights.stat().st_size))
    assert served.predict(request)["items"].tolist() == before["items"].tolist()


def test_the_run_is_tracked(shop, client):
    record = shop.live.record
    data = client.get_run(record.mlflow_run).data
    assert (data.params["ranking.model"], data.params["as_of"]) == ("unified", "2025-04-01")
    assert data.params["engine"] == record.parameters["engine"]
    assert data.metrics["validation.ndcg_new"] == record.validation["ndcg_new"].model
    name, curve = max(record.curves.items(), key=lambda pair: len(pair[1]))
    assert len(client.get_metric_history(record.mlflow_run, name)) == len(curve) > 1
    assert "report.html" in [file.path for file in client.list_artifacts(record.mlflow_run)]
