"""MLflow as teams set it up: shared, with a registry apart, with logins, or on Databricks."""

import shutil
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mlflow import MlflowClient, MlflowException
from mlflow.protos.databricks_pb2 import TEMPORARILY_UNAVAILABLE
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._model_registry.utils import _get_store_registry

from recsys.config.loading import load_config
from recsys.errors import ConfigError, CrossloopError
from recsys.generator.demo import write_demo
from recsys.publish.followers import Followers
from recsys.publish.pruning import prune
from recsys.publish.registry.client import call
from recsys.publish.registry.destination import destination
from recsys.publish.registry.tracker import Tracker
from recsys.publish.registry.versions import OWNER_TAG
from recsys.workspace.folder import Workspace
from tests.processes import free_port, mlflow_server
from tests.shop import assert_live, night, tiny_shop

# Without the cache, each request hashes the password.
LOGINS = """[mlflow]
default_permission = READ
database_uri = sqlite:///logins.db
admin_username = admin
auth_cache_ttl_seconds = 600
"""


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Making MLflow's tables takes seconds, and copying them does not."""
    file = tmp_path_factory.mktemp("store") / "empty.db"
    MlflowClient(f"sqlite:///{file}").search_registered_models()
    return file


@pytest.fixture
def new_store(empty_store, tmp_path):
    return lambda name="shared": f"sqlite:///{shutil.copy(empty_store, tmp_path / f'{name}.db')}"


@pytest.fixture
def marker_for_model(monkeypatch):
    def save(model, folder):
        folder.mkdir()
        (folder / "MLmodel").write_text("histories")

    monkeypatch.setattr("recsys.publish.registry.packaging.save_pyfunc", save)


class Job:
    """What a night does in MLflow. Only tonight's run is kept."""

    def __init__(self, folder, **settings):
        self.config = tiny_shop(folder, mlflow=settings).config()
        self.workspace = Workspace(self.config)

    def night(self):
        with self.workspace.locked():
            tracker = Followers(self.config, self.workspace).tracker
            tracker.check()
            run = self.workspace.new_run("key")
            with tracker.run(run.id, "nightly") as self.logged:
                version = tracker.register(self.logged, run.model)
            run = self.workspace.update(run, mlflow_run=self.logged)
            tracker.set_champion(version)
            assert tracker.champion() == version and version in tracker.versions_of(self.logged)
            return prune(self.workspace, tracker, 1, run)


def versions(client, name="tiny"):
    return sorted(int(each.version) for each in client.search_model_versions(f"name='{name}'"))


@pytest.mark.slow
def test_the_model_goes_to_the_registry_of_the_environment(spark, tmp_path, new_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", new_store("registry"))
    shop = tiny_shop(tmp_path / "shop", mlflow={"tracking_uri": (tracking := new_store())})
    assert_live(shop, shop.run(**night(30)).run)
    assert not MlflowClient(tracking, tracking).search_registered_models()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking)
    served = mlflow.pyfunc.load_model("models:/tiny@champion")
    assert len(served.predict(pd.DataFrame({"user": ["u1"]}))["items"][0]) == 10


def test_a_champion_left_in_the_former_registry_keeps_its_files(
    tmp_path, new_store, marker_for_model
):
    tracking, registry = new_store(), new_store("registry")
    (before := Job(tmp_path / "shop", tracking_uri=tracking)).night()
    job = Job(tmp_path / "shop", tracking_uri=tracking, registry_uri=registry, model="renamed")
    former = MlflowClient(tracking, tracking)
    job.night()
    assert former.list_artifacts(before.logged)
    former.delete_registered_model_alias("tiny", "champion")
    job.night()
    assert not former.list_artifacts(before.logged) and versions(former) == []
    assert versions(MlflowClient(tracking, registry), "renamed") == [2]


@pytest.mark.parametrize("first_release", [False, True])
def test_a_namesake_cannot_move_the_alias(tmp_path, new_store, marker_for_model, first_release):
    client = MlflowClient(store := new_store(), store)
    live, staging = (Job(tmp_path / name, tracking_uri=store) for name in ("live", "staging"))
    live.night()
    if first_release:
        client.delete_registered_model_tag("tiny", OWNER_TAG)
        client.delete_tag(live.logged, "workspace")
    with pytest.raises(ConfigError, match="belongs to another workspace"):
        staging.night()
    with pytest.raises(ConfigError, match="belongs to another workspace"):
        Tracker(staging.config, staging.workspace.id).set_champion("1")
    live.night()
    Job(tmp_path / "staging", tracking_uri=store, model="tiny staging").night()
    assert client.get_model_version_by_alias("tiny", "champion").run_id == live.logged

    client.set_registered_model_tag("tiny", OWNER_TAG, staging.workspace.id)
    staging.night()
    with pytest.raises(ConfigError, match="belongs to another workspace"):
        live.night()


def test_a_deleted_experiment_is_refused_at_the_start(tmp_path, new_store):
    client = MlflowClient(store := new_store())
    client.delete_experiment(client.create_experiment("tiny"))
    with pytest.raises(ConfigError, match="mlflow experiments restore"):
        Job(tmp_path / "shop", tracking_uri=store).night()


def test_every_name_gets_a_key_of_its_own(tmp_path, new_store):
    client = MlflowClient(store := new_store())
    tracker = Tracker(tiny_shop(tmp_path, mlflow={"tracking_uri": store}).config())

    @given(st.lists(st.text(max_size=5), unique=True, max_size=6))
    @example(["👍", "🔥", "a/b", "a?b", "a_b", "View", "view", "..", "x" * 300, "x" * 301])
    def logged(names):
        values = {name: float(number) for number, name in enumerate(names)}
        with tracker.run("keys", "nightly") as run:
            tracker.log(run, {"weights": values, "weights.a_b": -1.0}, values)
        data = client.get_run(run).data
        assert sorted(map(float, data.params.values())) == [-1, *values.values()]
        assert sorted(data.metrics.values()) == list(values.values())
        assert len({key.lower() for key in data.params}) == len(data.params)

    logged()


def test_a_database_that_stays_away_ends_in_one_line(monkeypatch):
    monkeypatch.setattr("recsys.retries.WAITS", (0, 0))
    tries = []

    def unavailable():
        tries.append(1)
        raise MlflowException("the server closed\n[SQL: SELECT]", TEMPORARILY_UNAVAILABLE)

    with pytest.raises(CrossloopError, match=r"failed: the server closed$") as failure:
        call("postgresql://db/mlflow", unavailable)
    assert (len(tries), failure.value.exit_code) == (3, 1)


@contextmanager
def losing_answers(port):
    """A proxy that passes each request on, and answers every other one with a gateway's error."""
    losses = cycle([True, False])

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server = HTTPConnection("127.0.0.1", port)
            server.request(self.command, self.path, body, dict(self.headers))
            answer = server.getresponse()
            status, content = (502, b"<html>") if next(losses) else (answer.status, answer.read())
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


@pytest.mark.slow
def test_requests_whose_answers_are_lost_are_repeated_without_harm(
    tmp_path, new_store, marker_for_model, monkeypatch
):
    monkeypatch.setattr("recsys.retries.WAITS", (0, 0, 0))
    new_store("server")
    with mlflow_server(tmp_path, port := free_port()), losing_answers(port) as uri:
        job = Job(tmp_path / "shop", tracking_uri=uri)
        assert job.night() == job.night() == []
        assert versions(MlflowClient(uri, uri)) == [3, 4]
    assert [file.read_text() for file in tmp_path.rglob("MLmodel")] == ["histories"]


@pytest.mark.slow
def test_a_login_that_may_not_delete_publishes_and_is_warned(
    tmp_path, new_store, marker_for_model, capsys
):
    from mlflow.server.auth.client import AuthServiceClient

    port, password = free_port(), "a-long-password"
    secrets = {"MLFLOW_FLASK_SERVER_SECRET_KEY": "key", "MLFLOW_AUTH_ADMIN_PASSWORD": password}
    as_admin, as_job = (f"http://{name}:{password}@127.0.0.1:{port}" for name in ("admin", "job"))
    new_store("server")
    secrets["MLFLOW_AUTH_CONFIG_PATH"] = tmp_path / "logins.ini"
    secrets["MLFLOW_AUTH_CONFIG_PATH"].write_text(LOGINS)
    with mlflow_server(tmp_path, port, "--app-name", "basic-auth", **secrets):
        admin, logins = MlflowClient(as_admin, as_admin), AuthServiceClient(as_admin)
        logins.create_user("job", password)
        assert (
            Job(tmp_path / "own", tracking_uri=as_job, experiment="own", model="own").night() == []
        )
        admin.create_registered_model("tiny")
        resources = {"experiment": admin.create_experiment("tiny"), "registered_model": "tiny"}

        def grant(right):
            for kind, name in resources.items():
                logins.grant_user_permission("job", kind, name, right)

        grant("EDIT")
        (job := Job(tmp_path / "shop", tracking_uri=as_job)).night()
        first = job.logged
        for held in (1, 2):
            (warning,) = job.night()
            assert f"still holds {held} old" in warning and password not in warning
        assert len(job.workspace.runs()) == 1 and versions(admin) == [1, 2, 3]
        for resource in resources.items():
            logins.revoke_user_permission("job", *resource)
        grant("MANAGE")
        assert job.night() == [] and versions(admin) == [4] and not admin.list_artifacts(first)

        apart = Job(tmp_path / "apart", tracking_uri=new_store(), registry_uri=as_admin)
        with pytest.raises(ConfigError, match="takes no model from"):
            apart.night()
    assert password not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("settings", "causes"),
    [
        ({"tracking_uri": "databricks"}, ["needs a path", "catalog.schema.model"]),
        ({"registry_uri": "databricks-uc://shop", "model": "a.b"}, ["catalog.schema.model"]),
        ({"registry_uri": "databricks"}, ["has no aliases"]),
        ({"registry_uri": "uc:http://127.0.0.1:1"}, ["has no aliases"]),
        ({"registry_uri": "http://127.0.0.1:1"}, ["tracked in the workspace"]),
        (
            {"tracking_uri": "databricks", "experiment": "/a", "registry_uri": "sqlite://"},
            ["cannot delete a run's files"],
        ),
    ],
)
def test_what_cannot_work_is_refused_without_a_request(tmp_path, settings, causes):
    with pytest.raises(ConfigError) as refusal:
        destination(tiny_shop(tmp_path, mlflow=settings).config())
    lines = str(refusal.value).splitlines()
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_the_demo_stays_out_of_the_registry_of_the_environment(tmp_path, monkeypatch):
    config = load_config(write_demo(tmp_path))
    for registry in ("https://mlflow.invalid", "databricks-uc", "sqlite:///team.db"):
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry)
        assert destination(config).registry_uri == config.default_tracking_uri


def test_a_refused_registry_of_the_environment_names_the_way_out(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")
    with pytest.raises(ConfigError, match=r"set mlflow\.registry_uri to tracking"):
        destination(tiny_shop(tmp_path).config())


def test_databricks_registers_in_the_unity_catalog_of_its_profile(tmp_path):
    settings = {"tracking_uri": "databricks://eu", "experiment": "/a", "model": "Main.shop.tiny"}
    found = destination(tiny_shop(tmp_path, mlflow=settings).config())
    assert (found.registry_uri, found.model) == ("databricks-uc://eu", "main.shop.tiny")


class LikeUnityCatalog(SqlAlchemyStore):
    """A local registry with the limits that MLflow's client for Unity Catalog shows."""

    def search_registered_models(self, *arguments, **options):
        raise MlflowException("Argument 'filter_string' is unsupported")

    def search_model_versions(self, filter_string, *arguments):
        assert filter_string == "name='main.shop.tiny'"
        return super().search_model_versions(filter_string, *arguments)

    def create_model_version(self, name, source, *arguments, **options):
        assert Path(source, "MLmodel").exists()
        return super().create_model_version(name, source, *arguments, **options)


def test_unity_catalog_holds_the_only_copy_and_is_pruned(
    tmp_path, new_store, marker_for_model, monkeypatch
):
    tracking, catalog = new_store(), LikeUnityCatalog(new_store("catalog"))
    monkeypatch.setitem(_get_store_registry()._registry, "databricks-uc", lambda **_: catalog)
    monkeypatch.setenv("DATABRICKS_HOST", f"http://127.0.0.1:{free_port()}")
    settings = {"registry_uri": "databricks-uc://stand-in", "model": "main.shop.tiny"}
    job = Job(tmp_path / "shop", tracking_uri=tracking, **settings)
    assert job.night() == job.night() == []
    assert versions(MlflowClient(tracking, settings["registry_uri"]), "main.shop.tiny") == [2]
    assert not MlflowClient(tracking).list_artifacts(job.logged)
