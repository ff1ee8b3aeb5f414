"""The schedules in conf/, run by a shell as cron would, and by Airflow."""

import shlex
from datetime import UTC, datetime

import pytest

from tests.processes import BIN, ROOT, finished, started
from tests.shop import tiny_shop

SCHEDULES = ROOT / "conf" / "schedules"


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


@pytest.mark.airflow
def test_airflow_publishes_for_its_date_and_does_not_retry_bad_input(tmp_path):
    shop = tiny_shop(tmp_path / "a shop")
    environment = {
        "AIRFLOW_HOME": tmp_path / "airflow",
        "AIRFLOW__CORE__DAGS_FOLDER": SCHEDULES,
        "AIRFLOW__CORE__LOAD_EXAMPLES": False,
        "AIRFLOW_VAR_CROSSLOOP_COMMAND": shlex.join([str(BIN / "recsys"), "run"]),
        "AIRFLOW_VAR_CROSSLOOP_CONFIG": shop.conf,
    }

    def airflow(*arguments):
        command = [ROOT / ".venv-airflow" / "bin" / "airflow", *arguments]
        return finished(started(command, tmp_path, **environment))

    for arguments in (["db", "migrate"], ["dags", "test", "crossloop_nightly", "2025-01-29"]):
        code, output = airflow(*arguments)
        assert code == 0, output
    assert str(shop.live.record.as_of) == "2025-01-29"

    shop.conf.with_name("interactions.csv").unlink()
    code, output = airflow("dags", "test", "crossloop_nightly", "2025-01-30")
    assert code == 1 and output.count("interactions.csv does not exist") == 1
