"""Crossloop's nightly job for Airflow 3. Airflow's own environment needs no Crossloop.

Set two Airflow variables:

    crossloop_command   such as `/srv/crossloop/.venv/bin/recsys run`, or a spark-submit line that
                        ends with jobs/nightly.py
    crossloop_config    the path of the config file
"""

import shlex
import subprocess
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from airflow.sdk import Variable, dag, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

TIMEZONE = ZoneInfo("UTC")  # the config's `timezone`
SCHEDULE, AS_OF = "30 2 * * *", "%Y-%m-%d"  # hourly: "0 * * * *", "%Y-%m-%dT%H:%M"
FINAL = {2: "The config or an input is bad.", 3: "The gate refused; the live run is unchanged."}


@dag(
    schedule=SCHEDULE,
    start_date=datetime(2025, 1, 1, tzinfo=TIMEZONE),
    catchup=False,
    max_active_runs=1,
)
def crossloop_nightly() -> None:
    # A retry carries on from the last finished stage, and waits out a killed run's lease.
    @task(retries=2, retry_delay=timedelta(minutes=10), execution_timeout=timedelta(hours=12))
    def nightly() -> None:
        run = get_current_context()["dag_run"]
        as_of = (run.logical_date or run.run_after).astimezone(TIMEZONE).strftime(AS_OF)
        command = [
            *shlex.split(Variable.get("crossloop_command")),
            Variable.get("crossloop_config"),
        ]
        finished = subprocess.run([*command, "--as-of", as_of], check=False)
        if finished.returncode in FINAL:
            raise AirflowFailException(FINAL[finished.returncode])
        finished.check_returncode()

    nightly()


crossloop_nightly()
