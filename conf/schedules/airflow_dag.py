"""Crossloop's nightly job for Airflow 3. Airflow's own environment needs no Crossloop.

Set two Airflow variables:

    crossloop_command   such as `/srv/crossloop/.venv/bin/recsys run`, or a spark-submit line that
                        ends with jobs/nightly.py
    crossloop_config    the path of the config file
"""

import shlex
import subprocess
from contextlib import suppress
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import psutil
from airflow.sdk import CronTriggerTimetable, Variable, dag, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

TIMEZONE = ZoneInfo("UTC")  # the config's `timezone`
SCHEDULE, AS_OF = "30 2 * * *", "%Y-%m-%d"  # hourly: "0 * * * *", "%Y-%m-%dT%H:%M"
TIMEOUT, SECONDS_TO_STOP = timedelta(hours=12), 30
FINAL = {2: "The config or an input is bad.", 3: "The gate refused; the live run is unchanged."}


def run_to_the_end(command: list[str]) -> int:
    """The exit code. A timeout ends all its processes: spark-submit's Python holds the lock."""
    job = subprocess.Popen(command)
    try:
        return job.wait()
    finally:
        if job.poll() is None:
            parent = psutil.Process(job.pid)
            left = [*parent.children(recursive=True), parent]
            for stop in (psutil.Process.terminate, psutil.Process.kill):
                for process in left:
                    with suppress(psutil.Error):
                        stop(process)
                _, left = psutil.wait_procs(left, SECONDS_TO_STOP)


@dag(
    # Under `create_cron_data_intervals`, a bare cron line dates a run by the one before it.
    schedule=CronTriggerTimetable(SCHEDULE, timezone=TIMEZONE.key),
    start_date=datetime(2025, 1, 1, tzinfo=TIMEZONE),
    catchup=False,
    max_active_runs=1,
)
def crossloop_nightly() -> None:
    # A retry carries on from the last finished stage, and waits out a killed run's lease.
    @task(retries=2, retry_delay=timedelta(minutes=10), execution_timeout=TIMEOUT)
    def nightly() -> None:
        run = get_current_context()["dag_run"]
        as_of = (run.logical_date or run.run_after).astimezone(TIMEZONE).strftime(AS_OF)
        command = [
            *shlex.split(Variable.get("crossloop_command")),
            Variable.get("crossloop_config"),
        ]
        code = run_to_the_end([*command, "--as-of", as_of])
        if code in FINAL:
            raise AirflowFailException(FINAL[code])
        if code:
            raise RuntimeError(f"Crossloop ended with exit code {code}.")

    nightly()


crossloop_nightly()
