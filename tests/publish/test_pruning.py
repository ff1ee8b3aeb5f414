"""Pruning against a real MLflow store, with runs that hold only a marker for a model."""

import shutil
from datetime import date, time

import pytest
from mlflow import MlflowClient

from recsys.publish.followers import Followers
from recsys.publish.pointer import Publisher
from recsys.publish.pruning import prune
from recsys.publish.registry.destination import tracking_uri
from recsys.workspace.folder import Workspace
from recsys.workspace.run import Night
from tests.processes import free_port, mlflow_server
from tests.shop import Shop, tiny_shop


class Nights:
    def __init__(self, shop):
        self.config = shop.config()
        store = tracking_uri(self.config)
        self.workspace = Workspace(self.config)
        with self.workspace.locked():
            self.tracker = Followers(self.config, self.workspace).tracker
        self.client = MlflowClient(store, store)
        if not self.client.search_registered_models():
            self.client.create_registered_model("tiny")
            self.client.create_registered_model("production")

    def night(self):
        """Its model version. Only tonight's run is kept."""
        with self.workspace.locked():
            run = self.workspace.new_run("key")
            with self.tracker.run(run.id, "nightly") as logged:
                self.client.log_text(logged, "histories", "model/MLmodel")
            run = self.workspace.update(run, mlflow_run=logged)
            source = f"{self.client.get_run(logged).info.artifact_uri}/model"
            version = self.client.create_model_version("tiny", source, logged)
            prune(self.workspace, self.tracker, 1, run)
        return version

    def versions(self):
        return {each.version for each in self.client.search_model_versions("name = 'tiny'")}

    def has_files(self, version):
        return bool(self.client.list_artifacts(version.run_id, "model"))


@pytest.fixture(scope="module", params=["sqlite", pytest.param("server", marks=pytest.mark.slow)])
def nights(request, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("pruning"), free_port()
    if request.param == "sqlite":
        yield Nights(tiny_shop(folder))
        return
    with mlflow_server(folder, port):
        yield Nights(tiny_shop(folder, mlflow={"tracking_uri": f"http://127.0.0.1:{port}"}))


COPIES = {
    "promoted": lambda client, v: client.copy_model_version(
        f"models:/tiny/{v.version}", "production"
    ),
    "to the same name": lambda client, v: client.copy_model_version(
        f"models:/tiny/{v.version}", "tiny"
    ),
    "by path": lambda client, v: client.create_model_version("production", v.source),
    "by version": lambda client, v: client.create_model_version(
        "production", f"models:/tiny/{v.version}"
    ),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copied_version_keeps_its_files_until_the_copy_is_deleted(nights, how):
    if how == "by path" and nights.config.mlflow.tracking_uri:
        pytest.skip("a server takes no path without its run")
    version = nights.night()
    copy = COPIES[how](nights.client, version)
    nights.night()
    nights.night()
    assert nights.has_files(version)
    nights.client.delete_model_version(copy.name, copy.version)
    newest = nights.night()
    assert not nights.has_files(version) and nights.versions() == {newest.version}


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_alias_or_a_stage_keeps_a_version_only_while_it_lasts(nights):
    client, aliased = nights.client, nights.night()
    client.set_registered_model_alias("tiny", "trial", aliased.version)
    staged = nights.night()
    client.transition_model_version_stage("tiny", staged.version, "Production")
    nights.night()
    assert nights.has_files(aliased) and nights.has_files(staged)
    client.delete_registered_model_alias("tiny", "trial")
    client.transition_model_version_stage("tiny", staged.version, "Archived")
    (nights.workspace.folder / ".spared-runs.json").unlink(missing_ok=True)  # 0.1.0 kept no note
    newest = nights.night()
    assert not (nights.has_files(aliased) or nights.has_files(staged))
    assert nights.versions() == {newest.version}


def test_a_run_deleted_in_mlflow_is_pruned_too(nights):
    version = nights.night()
    nights.client.delete_run(version.run_id)
    nights.night()
    assert not nights.has_files(version) and version.version not in nights.versions()


def test_refreshes_push_no_night_out_and_go_with_their_own(tmp_path):
    nights = Nights(tiny_shop(tmp_path))
    workspace, publisher = nights.workspace, Publisher(nights.config)

    def run(of=None, published=True):
        night = of and Night(
            run_id=of.id, as_of=date(2025, 1, 1), time_of_day=time(), as_of_given=False, refusals=[]
        )
        with workspace.locked():
            made = workspace.update(workspace.new_run("key"), mlflow_run="logged", night=night)
            if published:
                publisher._point_at(made)
            prune(workspace, nights.tracker, 2, made)
        return made

    def kept():
        return [each.id for each in workspace.runs()]

    first, second, refused = run(), run(), run(published=False)
    refreshes = [run(of=second).id for _ in range(5)]
    assert kept() == [first.id, second.id, refused.id, *refreshes[-2:]]
    assert workspace.earlier_runs() == [first.id, second.id, refreshes[-2]]
    assert publisher._last_to_run(workspace.runs()).id == refused.id
    third = run()
    assert kept() == [second.id, refused.id, *refreshes[-2:], third.id]
    fourth = run()
    assert kept() == [third.id, fourth.id]


def test_only_what_this_workspace_made_is_pruned(tmp_path):
    shared = {"tracking_uri": f"sqlite:///{tmp_path}/shared.db"}
    original = Nights(tiny_shop(tmp_path / "original", mlflow=shared))
    version = original.night()
    copy = Nights(Shop(shutil.copytree(tmp_path / "original", tmp_path / "copy"), {}))
    (run,) = copy.workspace.runs()
    backup = shutil.copytree(run.folder, run.folder.with_name("0-backup"))
    copy.night()
    assert not run.folder.exists()
    assert original.has_files(version) and (backup / "run.json").exists()
