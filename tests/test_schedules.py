"""The schedules in conf/, run by a shell as cron would, and by Airflow."""

import select
import shlex
import socket
import sys
from datetime import UTC, datetime

import pytest
from filelock import FileLock, Timeout

from tests.processes import BIN, ROOT, finished, started, submit, wait_for
from tests.shop import tiny_shop

SCHEDULES = ROOT / "conf" / "schedules"
AIRFLOW_BIN = ROOT / ".venv-airflow" / "bin"
# What the scheduler would make of the DAG: each run's date, and when it starts.
NEXT_RUN = """
import runpy, sys
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import TimeRestriction
dag = runpy.run_path(sys.argv[1])["crossloop_nightly"]()
run = coerce_to_core_timetable(dag.timetable).next_dagrun_info(
    last_automated_data_interval=None, restriction=TimeRestriction(dag.start_date, None, True)
)
print(run.logical_date, "starts at", run.run_after)
"""
# As spark-submit, it leaves the lock to a child.
STUCK = """
import subprocess, sys
holding = "import filelock, time; held = filelock.FileLock('lock').acquire(); time.sleep(300)"
subprocess.run([sys.executable, "-c", holding], cwd=sys.argv[1], stdout=subprocess.DEVNULL,
               stderr=subprocess.DEVNULL)
"""


@pytest.mark.slow
def test_the_cron_line_is_silent_unless_the_run_fails(tmp_path):
    shop = tiny_shop(tmp_path)
    (tmp_path / ".venv").symlink_to(BIN.parent)
    line = (SCHEDULES / "crontab").read_text().splitlines()[-1]
    command = ["sh", "-c", line.split(maxsplit=5)[5].replace(r"\%", "%")]
    assert "recsys.yaml: No such file" in finished(started(command, ROOT, CROSSLOOP=tmp_path))[1]
    (tmp_path / "recsys.yaml").symlink_to(shop.conf)
    started_on = datetime.now(UTC).date()
    assert finished(started(command, ROOT, CROSSLOOP=tmp_path)) == (0, "")
    assert shop.live.record.as_of >= started_on


@pytest.mark.slow
def test_the_driver_ends_when_spark_submit_is_killed(tmp_path):
    """The driver is kept from Spark, as in training, by a tracker that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        tracker = {"tracking_uri": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        shop, lock = tiny_shop(tmp_path, mlflow=tracker), tmp_path / "workspace" / ".run.lock"
        with submit("nightly", shop.conf) as job:
            wait_for(lambda: select.select([silent], [], [], 0)[0], job)
            with pytest.raises(Timeout):
                FileLock(lock).acquire(blocking=False)
            job.kill()
            FileLock(lock).acquire(timeout=60)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    settings = {
        "AIRFLOW_HOME": home,
        "AIRFLOW__CORE__DAGS_FOLDER": home / "dags",
        "AIRFLOW__CORE__LOAD_EXAMPLES": False,
        "AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS": True,
    }
    (home / "dags").mkdir()
    dag = (SCHEDULES / "airflow_dag.py").read_text()
    impatient = dag.replace("hours=12", "seconds=10").replace("retries=2", "retries=0")
    (home / "dags" / "nightly.py").write_text(dag)
    (home / "dags" / "impatient.py").write_text(impatient.replace("crossloop_nightly", "impatient"))

    def airflow(program, *arguments, **variables):
        named = {f"AIRFLOW_VAR_CROSSLOOP_{key.upper()}": each for key, each in variables.items()}
        return started([AIRFLOW_BIN / program, *arguments], home, **settings, **named)

    code, output = finished(airflow("airflow", "db", "migrate"))
    assert code == 0, output
    return airflow


@pytest.mark.airflow
def test_airflow_publishes_for_its_date_and_does_not_retry_bad_input(tmp_path, airflow):
    shop = tiny_shop(tmp_path / "a shop")
    variables = {"command": shlex.join([str(BIN / "recsys"), "run"]), "config": shop.conf}

    def night(day):
        return finished(airflow("airflow", "dags", "test", "crossloop_nightly", day, **variables))

    code, output = night("2025-01-29")
    assert code == 0, output
    assert str(shop.live.record.as_of) == "2025-01-29"

    shop.conf.with_name("interactions.csv").unlink()
    code, output = night("2025-01-30")
    assert code == 1 and output.count("interactions.csv does not exist") == 1


@pytest.mark.airflow
def test_a_scheduled_run_has_the_date_of_its_start_even_with_data_intervals(airflow):
    _, output = finished(airflow("python", "-c", NEXT_RUN, SCHEDULES / "airflow_dag.py"))
    assert "2025-01-01 02:30:00+00:00 starts at 2025-01-01 02:30:00+00:00" in output


@pytest.mark.airflow
def test_a_timeout_ends_the_process_that_holds_the_lock(tmp_path, airflow):
    stuck = {"command": shlex.join([sys.executable, "-c", STUCK]), "config": tmp_path}
    with airflow("airflow", "dags", "test", "impatient", **stuck) as process:
        output, _ = process.communicate(timeout=200)
        assert "AirflowTaskTimeout" in output and (tmp_path / "lock").exists()
        FileLock(tmp_path / "lock").acquire(blocking=False)
