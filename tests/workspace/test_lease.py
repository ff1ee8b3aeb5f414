"""A leased workspace, on a stand-in for HDFS whose move deletes the old file and then renames."""

import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import sqlalchemy as sa
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.registry import _registry
from mlflow import MlflowClient
from pyarrow.fs import LocalFileSystem

from recsys.errors import BusyError
from recsys.pipeline.fingerprint import run_to_resume
from recsys.publish.followers import Followers
from recsys.publish.pruning import prune
from recsys.storage import remote_place
from recsys.workspace import lease
from recsys.workspace.folder import Pointer, Workspace
from tests.publish.test_sinks import query, saved_lists
from tests.shop import tiny_shop


class Hdfs(ArrowFSWrapper):
    """pyarrow's own wrapper on the local disk. `before_change` sees every moment of a write."""

    protocol, cachable = "hdfs", False
    before_change = staticmethod(lambda path: None)

    def __init__(self, **options):
        super().__init__(LocalFileSystem())

    def _open(self, path, mode="rb", **options):
        if mode == "wb":
            self.before_change(path)
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        return super()._open(path, mode, **options)

    def mv(self, source, destination):
        self.before_change(destination)
        if Path(source).exists() and Path(destination).exists():
            Path(destination).unlink()
            self.before_change(destination)
        Path(source).rename(destination)


class Killed(BaseException):
    pass


@contextmanager
def at_change(number, action):
    """Calls `action` once, before that change of the store. Yields whether it was called."""
    seen, called = [], []

    def count(path):
        seen.append(path)
        if len(seen) == number + 1:
            called.append(True)
            action()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hdfs, "before_change", staticmethod(count))
        yield called


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    remote_place("hdfs://stand-in/")  # so that paths are parsed as for the real one
    monkeypatch.setitem(_registry, "hdfs", Hdfs)
    monkeypatch.setattr(lease, "ATTEMPTS", 1)
    return tiny_shop(
        tmp_path,
        workspace=f"hdfs://stand-in{tmp_path}/workspace",
        mlflow={"tracking_uri": f"sqlite:///{tmp_path}/mlflow.db"},
        publish=[{"table": "lists", "url": f"sqlite:///{tmp_path}/shop.db"}],
    ).config()


def lapse(config):
    long_ago = time.time() - 2 * lease.LEASE_SECONDS
    for file in Path(config.workspace.path, "leases").glob("*/*"):
        os.utime(file, (long_ago, long_ago))


def holds(workspace):
    with suppress(BusyError):
        workspace.confirm()
        return True
    return False


def test_a_holder_that_is_overtaken_while_it_renews_has_lost_for_good(config):
    stalled, successor = Workspace(config), Workspace(config)
    taking_over = successor.locked()
    with stalled.locked():
        lapse(config)
        with at_change(0, taking_over.__enter__):
            assert not holds(stalled)
        assert holds(successor) and not holds(stalled)
        taking_over.__exit__(None, None, None)
        assert not holds(stalled)


def test_a_successor_gives_way_to_a_holder_that_renews_as_it_is_overtaken(config, monkeypatch):
    holder, remove, passed = Workspace(config), Hdfs.rm, []

    def renew_first(filesystem, *arguments, **options):
        passed.append(holds(holder))
        remove(filesystem, *arguments, **options)

    with holder.locked():
        lapse(config)
        monkeypatch.setattr(Hdfs, "rm", renew_first)
        with pytest.raises(BusyError, match="Another run"), Workspace(config).locked():
            pass
    assert passed[0]


def test_a_successor_resumes_a_run_only_if_its_holder_has_left_it(config):
    first, stalled, successor = (Workspace(config) for _ in range(3))
    with suppress(ZeroDivisionError), first.locked():
        run = first.new_run("key")
        raise ZeroDivisionError
    with stalled.locked():
        assert run_to_resume(stalled, "key").id == run.id
        lapse(config)
        with successor.locked():
            assert run_to_resume(successor, "key") is None
    with successor.locked():
        assert run_to_resume(successor, "key") is None


def test_wherever_a_stalled_run_wakes_it_leaves_its_successors_pointer_alone(config):
    def overtake():
        lapse(config)
        with (successor := Workspace(config)).locked():
            successor.point(Pointer(run="successor"))

    for moment in range(99):
        with (stalled := Workspace(config)).locked():
            stalled.point(Pointer(run="yesterday"))
            with at_change(moment, overtake) as overtaken, suppress(BusyError, FileNotFoundError):
                stalled.point(Pointer(run="stalled"))
        assert stalled.pointer().run == ("successor" if overtaken else "stalled")
        if not overtaken:
            break
    assert moment > 2


def test_the_pointer_and_a_record_outlast_a_kill_at_any_moment(config):
    def kill():
        assert Workspace(config).live().id in (old.id, new.id)
        assert len(Workspace(config).runs()) == 2
        raise Killed

    with (workspace := Workspace(config)).locked():
        old, new = workspace.new_run("old"), workspace.new_run("new")
        for moment in range(99):
            workspace.point(Pointer(run=old.id))
            with at_change(moment, kill) as killed, suppress(Killed):
                workspace.point(Pointer(run=new.id))
                new.save()
            workspace.delete([])
            assert Workspace(config).live().id in (old.id, new.id)
            if not killed:
                break
    assert moment > 4 and workspace.live().id == new.id


def test_a_run_that_lost_its_lease_moves_no_alias_or_table_and_prunes_nothing(config, tmp_path):
    stalled, url = Workspace(config), config.publish[0].url
    client = MlflowClient(config.mlflow.tracking_uri, config.mlflow.tracking_uri)
    followers = Followers(config, stalled)

    def registered():
        run = stalled.new_run("key")
        with followers.tracker.run(run.id, "nightly") as logged:
            source = f"{client.get_run(logged).info.artifact_uri}/model"
        version = client.create_model_version("tiny", source, logged).version
        run = stalled.update(run, mlflow_run=logged, model_version=str(version), published=True)
        run.table("recommendations").mkdir(parents=True)
        saved_lists(Path(run.table("recommendations").path), run.id, ["u"])
        return run

    with stalled.locked():
        client.create_registered_model("tiny")
        first, _, last = registered(), registered(), registered()
        stalled.point(Pointer(run=first.id))
        followers.follow_pointer()
        stalled.point(Pointer(run=last.id))

        def overtake(connection, cursor, statement, *rest):
            if statement.startswith("DELETE FROM lists"):
                lapse(config)
                with Workspace(config).locked():
                    client.set_registered_model_alias("tiny", "champion", "1")

        sa.event.listen(sa.Engine, "before_cursor_execute", overtake)
        try:
            with pytest.raises(BusyError):
                followers.follow_pointer()
        finally:
            sa.event.remove(sa.Engine, "before_cursor_execute", overtake)
        for change in (followers.prepare, lambda: prune(stalled, followers.tracker, 1, last)):
            with pytest.raises(BusyError):
                change()
    assert query(url, "SELECT run_id FROM lists") == [(first.id,)]
    assert followers.tracker.champion() == "1"
    assert len(client.search_model_versions()) == len(stalled.runs()) == 3
