"""Whatever goes wrong, readers keep whole lists and the next run puts things right."""

import os
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

from recsys.errors import CrossloopError, RefusedError
from recsys.pipeline import STAGES
from recsys.publish.pointer import Publisher
from recsys.publish.registry.tracker import Tracker
from recsys.workspace.folder import Workspace
from tests.processes import ROOT, finished, free_port, mlflow_server, started
from tests.shop import AS_OF, assert_live, exit_code, night, quick_shop, tiny_shop

pytestmark = pytest.mark.slow


def test_kill_9_in_each_stage_and_between_the_pointer_and_the_alias(spark, tmp_path):
    shop = quick_shop(tmp_path)
    first = shop.run(as_of=AS_OF - timedelta(days=1)).run
    yesterday, workspace = shop.table(), Workspace(shop.config())

    def killed_at(moment):
        command = [sys.executable, ROOT / "tests" / "dying.py", shop.conf, AS_OF, moment]
        code, output = finished(started(command, tmp_path))
        assert code == -signal.SIGKILL, output
        (_, run) = workspace.runs()
        return run

    for done, stage in enumerate(STAGES):
        done -= stage == "train"  # the neighbourhoods beside it finish only with it
        assert list(killed_at(stage).record.seconds) == list(STAGES)[:done]
        assert shop.table().equals(yesterday)
        assert_live(shop, first)

    tonight = killed_at("alias")
    assert shop.table().groupby(["run_id", "user"]).size()[tonight.id].eq(10).all()
    assert Tracker(shop.config()).champion() == first.record.model_version
    assert shop.run().run.record.seconds == tonight.record.seconds
    assert_live(shop, tonight)

    survivor = shop.table().drop(columns="run_id")
    shop.conf.with_name("users.csv").touch()
    assert shop.run().run.id != tonight.id
    assert shop.table().drop(columns="run_id").equals(survivor)


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("room", [0, 32_000, 300_000])
def test_a_full_disk(spark, tmp_path, small_disk, capsys, room):
    shop = tiny_shop(tmp_path)
    first, disk = shop.run(**night(29)).run, os.statvfs(small_disk)
    (small_disk / "ballast").write_bytes(bytes(disk.f_bavail * disk.f_frsize - room))
    assert exit_code("run", shop.conf) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("Error: ")
    assert_live(shop, first)
    (small_disk / "ballast").unlink()
    assert_live(shop, shop.run(as_of=None).run)


def cut_short(folder):
    file = max(folder.rglob("*.parquet"))
    file.write_bytes(file.read_bytes()[:-20])


def test_a_truncated_file_is_never_trained_on_or_published(spark, tmp_path):
    shop = tiny_shop(tmp_path)
    first = shop.run(**night(29)).run
    stopped = shop.run(**night(30), until="neighbourhoods").run
    cut_short(stopped.features / "datasets" / "events")
    second = shop.run(**night(30)).run
    assert second.id != stopped.id
    assert_live(shop, second)

    cut_short(first.table("recommendations"))
    for go_back in (Publisher.rollback, lambda publisher: publisher.promote(first.id)):
        with pytest.raises(RefusedError, match="lost or cut short"):
            go_back(Publisher(shop.config()))
    assert_live(shop, second)


def test_a_tracking_server_that_is_down_and_comes_back(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("recsys.retries.WAITS", (0,))
    port = free_port()
    shop = tiny_shop(tmp_path, mlflow={"tracking_uri": f"http://me:s3cret@127.0.0.1:{port}"})
    with mlflow_server(tmp_path, port):
        first, second = (shop.run(**night(day)).run for day in (28, 29))
        scored = shop.run(**night(30), until="score").run
    assert exit_code("run", shop.conf, "--as-of", "2025-01-30") == 1
    message = capsys.readouterr().err
    assert "MLflow at http://me:***@127.0.0.1" in message and "s3cret" not in message
    assert set(shop.table()["run_id"]) == {second.id}
    with pytest.raises(CrossloopError, match=f"Run {first.id} is live. The champion alias is not"):
        Publisher(shop.config()).rollback()

    with mlflow_server(tmp_path, port):
        assert exit_code("status", shop.conf) == 0
        assert_live(shop, first)
        third = shop.run(**night(30)).run
        assert third.id == scored.id
        assert_live(shop, third)
    written = [tmp_path / "server.db", *tmp_path.glob("workspace/**/*.*")]
    assert not any(b"s3cret" in file.read_bytes() for file in written if file.is_file())
