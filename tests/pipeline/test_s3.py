"""A workspace on an S3 server on loopback."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
import s3fs

from recsys.config.rules import Rules
from recsys.errors import BusyError, ConfigError
from recsys.pipeline.refresh import run_refresh
from recsys.publish.pruning import prune
from recsys.publish.registry.tracker import Tracker
from recsys.publish.tables import open_table
from recsys.storage import copy_tree, file_sizes, write_atomically
from recsys.workspace import lease
from recsys.workspace.folder import Pointer, Workspace
from tests.logged import Site, jan
from tests.processes import BIN, finished, free_port, serving, submit
from tests.shop import AS_OF, assert_live, exit_code, quick_shop, tiny_shop

pytestmark = pytest.mark.slow


@pytest.fixture
def port(monkeypatch):
    port = free_port()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.setenv(f"AWS_{name}", "testing")
    s3fs.S3FileSystem.clear_instance_cache()
    return port


@pytest.fixture
def config(port, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving([BIN / "moto_server", "-H", "127.0.0.1", "-p", port], port, tmp_path):
        s3fs.S3FileSystem().mkdir("bucket")
        tracking = {"tracking_uri": f"sqlite:///{tmp_path}/mlflow.db"}
        yield tiny_shop(tmp_path, workspace="s3a://bucket/a shop/", mlflow=tracking).config()


def test_the_pointer_and_pruning(config):
    workspace, runs = Workspace(config), []
    with workspace.locked():
        for number in range(5):
            runs.append(run := workspace.new_run(str(number)))
            (run.table("recommendations") / "part.parquet").write_text(run.id)
            workspace.update(run, mlflow_run="logged")
        assert Workspace(config).live() is None
        workspace.point(Pointer(run=runs[0].id))
        workspace.point(Pointer(run=runs[1].id, earlier=[runs[0].id]))
        (runs[3].folder / "run.json").unlink()  # as a killed pruning leaves it
        prune(workspace, Tracker(config), 1, runs[4])
    assert Workspace(config).live().id == runs[1].id
    left = {name.split("/")[1] if "/" in name else name for name in file_sizes(config.workspace)}
    assert left == {"live.json", "workspace.json", *(runs[kept].id for kept in (0, 1, 4))}


def test_the_log_of_lists_and_rotation(config):
    site = Site(config.model_copy(update={"rules": Rules(rotate={"after": 2, "within": "7d"})}))
    (theirs := config.workspace / "list-log" / "mine.csv").write_text("mine")
    site.publish(jan(1), {"u": "ab", "gone": "a"})
    site.publish(jan(2), {"u": "bc"})
    assert [set(site.logged(entry)["user"]) for entry, _ in site.log.spans()] == [{"u"}] * 2
    assert site.rested(jan(3), ["u"]) == {("recommendations", "u", "b")}
    assert (site.log.folder.name, theirs.read_text()) == ("list-log-2", "mine")


def test_a_refresh_copies_the_model_within_the_store(config, store):
    night = store.live
    copy_tree(night.folder, config.workspace / "runs" / night.id)
    tracking = f"mlflow.tracking_uri={config.mlflow.tracking_uri}"
    remote = store.config(f"workspace={config.workspace}", tracking, "publish=[]", "top_n=3")
    write_atomically(config.workspace / "workspace.json", b'{"format": 1, "name": "store"}')
    Workspace(remote).point(Pointer(run=night.id))
    run = run_refresh(remote).run
    assert (run.night_id, run.damaged_file()) == (night.id, None)
    assert max(open_table(run, "recommendations").to_table()["rank"].to_pylist()) == 3
    assert Tracker(remote).champion() == run.record.model_version


def test_of_runs_that_start_at_once_no_two_hold_the_lease(config):
    start, everyone_tried = Barrier(4), Barrier(4)

    def contend(_):
        workspace = Workspace(config)
        start.wait()
        try:
            with workspace.locked():
                everyone_tried.wait()
                return True
        except BusyError:
            everyone_tried.wait()
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(contend, range(4))) == 1


def test_a_living_lease_is_renewed_and_a_stalled_one_lapses_and_may_not_publish(
    config, monkeypatch
):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3)
    stalled, successor = Workspace(config), Workspace(config)
    with stalled.locked():
        time.sleep(5)
        with pytest.raises(BusyError, match="Another run"), successor.locked():
            pass
        stalled._lease._released.set()  # its renewals stop, as a killed run's do
        time.sleep(5)
        with successor.locked():
            successor.point(Pointer(run="successor"))
            with pytest.raises(BusyError, match="lost its lease"):
                stalled.point(Pointer(run="stalled"))
    assert successor.pointer().run == "successor"


def test_it_needs_a_tracking_server_and_takes_no_credentials(tmp_path):
    with pytest.raises(ConfigError, match=r"set mlflow\.tracking_uri"):
        tiny_shop(tmp_path, workspace="s3://bucket/shop").config()
    with pytest.raises(ConfigError, match="leave credentials out") as refusal:
        tiny_shop(tmp_path, workspace="s3://key:s3/cret@bucket/shop").config()
    assert "cret" not in str(refusal.value)


def serves_s3():
    command = ["rclone", "serve", "--help"]
    return shutil.which("rclone") and b" s3 " in subprocess.run(command, capture_output=True).stdout


@pytest.mark.skipif(not serves_s3(), reason="needs rclone 1.65 or newer")
def test_two_whole_nights(port, tmp_path, monkeypatch):
    """Python speaks S3. The pip Spark has no S3 client, so it is shown the server's folder."""
    bucket = tmp_path / "served" / "bucket"
    bucket.mkdir(parents=True)
    tracking = {"tracking_uri": f"sqlite:///{tmp_path}/mlflow.db"}
    shop = quick_shop(tmp_path / "shop", workspace="s3://bucket/shop", mlflow=tracking)
    shutil.move(shop.folder / "posts.csv", bucket)
    posts = "inputs.sources.forum.path=s3://bucket/post*.csv"
    spark = [
        *(
            "--conf",
            "spark.hadoop.fs.s3a.impl=org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        ),
        *("--conf", f"spark.hadoop.fs.viewfs.mounttable.bucket.linkFallback=file://{bucket}"),
    ]
    server = ["rclone", "serve", "s3", bucket.parent, "--addr", f"127.0.0.1:{port}"]
    with serving(
        [
            *server,
            "--dir-cache-time=1ms",
            "--no-cleanup",
            "--etag-hash=",
            "--auth-key",
            "testing,testing",
        ],
        port,
        tmp_path,
    ):
        for as_of in (AS_OF - timedelta(days=1), AS_OF):
            code, output = finished(
                submit("nightly", shop.conf, "--as-of", as_of, "--set", posts, spark=spark)
            )
            assert code == 0, output
        assert_live(shop, shop.live)
        assert shop.live.record.started_from and shop.live.record.lists.by_basis["source"] > 10
        assert exit_code("rollback", shop.conf) == exit_code("show", shop.conf, "007") == 0
