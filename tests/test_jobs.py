"""The scripts under a real spark-submit, and runs that die."""

import os
import signal
import socket
import subprocess
import sys
import time
from datetime import date
from pathlib import Path

import psutil
import pytest

from recsys.pipeline.nightly import STAGES
from recsys.pipeline.workspace import Workspace
from recsys.registry.tracker import Tracker
from tests.shop import exit_code, tiny_shop

pytestmark = pytest.mark.slow
JOBS, BIN = Path(__file__).parents[1] / "jobs", Path(sys.executable).parent


def submit(script, conf, *arguments):
    return subprocess.Popen(
        [BIN / "spark-submit", JOBS / f"{script}.py", conf, *arguments],
        env=os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"},
        cwd=conf.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finished(job):
    output, _ = job.communicate(timeout=600)
    return job.returncode, output


def test_the_stage_scripts_carry_one_run_through(tmp_path):
    shop = tiny_shop(tmp_path)
    for number, stage in enumerate(STAGES, start=1):
        code, output = finished(submit(stage, shop.conf, "--as-of", "2025-01-30"))
        assert code == 0, output
        assert " INFO " not in output
        (run,) = Workspace(shop.config()).runs()
        assert list(run.record.seconds) == list(STAGES)[:number]
    assert shop.table()["user"].nunique() == 12


def test_bad_input_ends_spark_submit_with_exit_code_2(tmp_path):
    shop = tiny_shop(tmp_path)
    code, output = finished(
        submit("nightly", shop.conf, "--set", "inputs.interactions.path=no.csv")
    )
    assert code == 2 and "no.csv" in output and "Traceback" not in output
    assert " INFO " not in output


def test_a_killed_run_leaves_the_lists_whole_and_the_next_one_carries_on(spark, tmp_path):
    shop = tiny_shop(tmp_path)
    shop.run(as_of=date(2025, 1, 29))
    yesterday, workspace = shop.table(), Workspace(shop.config())

    job = submit("nightly", shop.conf, "--as-of", "2025-01-30")
    try:
        while len(workspace.runs()) < 2 or "intervals" not in workspace.runs()[-1].record.seconds:
            assert job.poll() is None, job.stdout.read()
            time.sleep(0.05)
        processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections()]
        assert exit_code("run", shop.conf, "--as-of", "2025-01-30") == 1
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.communicate()
    listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert shop.table().equals(yesterday)

    killed = workspace.runs()[-1].record
    record = shop.run(as_of=date(2025, 1, 30)).run.record
    assert (record.run_id, record.seconds["ingest"]) == (killed.run_id, killed.seconds["ingest"])
    assert set(shop.table()["run_id"]) == {record.run_id}
    assert Tracker(shop.config()).champion() == record.model_version


def test_an_unreachable_tracking_server_is_named_without_its_password(tmp_path, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:s3cret@127.0.0.1:{closed.getsockname()[1]}"
        assert (
            exit_code("run", tiny_shop(tmp_path).conf, "--set", f"mlflow.tracking_uri={uri}") == 1
        )
    message = capsys.readouterr().err
    assert "MLflow at http://me:***@127.0.0.1" in message and "s3cret" not in message
