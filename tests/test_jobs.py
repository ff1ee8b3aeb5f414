"""The scripts under a real spark-submit."""

import pytest

from recsys.pipeline import STAGES
from recsys.workspace.folder import Workspace
from tests.processes import BIN, LOOPBACK, family, finished, listening, started, submit, wait_for
from tests.shop import exit_code, tiny_shop

pytestmark = pytest.mark.slow


def test_the_stage_scripts_carry_one_run_through(tmp_path):
    shop = tiny_shop(tmp_path)
    for number, stage in enumerate(STAGES, start=1):
        code, output = finished(submit(stage, shop.conf, "--as-of", "2025-01-30"))
        assert code == 0, output
        assert " INFO " not in output
        (run,) = Workspace(shop.config()).runs()
        assert list(run.record.seconds) == list(STAGES)[:number]
    assert shop.table()["user"].nunique() == 12
    code, output = finished(submit("refresh", shop.conf, "--set", "top_n=3"))
    assert code == 0 and len(shop.table()) == 36, output


def test_bad_input_ends_spark_submit_with_exit_code_2(tmp_path):
    gone = "inputs.interactions.path=no.csv"
    code, output = finished(submit("nightly", tiny_shop(tmp_path).conf, "--set", gone))
    assert code == 2 and "no.csv" in output and "Traceback" not in output
    assert " INFO " not in output


def test_a_run_listens_on_loopback_keeps_out_a_second_and_fills_the_metastore(tmp_path, capsys):
    shop = tiny_shop(tmp_path, publish=[{"table": "lists"}])
    with submit("nightly", shop.conf) as job:
        wait_for(lambda: any(run.record.seconds for run in Workspace(shop.config()).runs()), job)
        addresses = set().union(*map(listening, family(job)))
        assert exit_code("run", shop.conf) == 1
        assert job.wait() == 0, job.stdout.read()
    assert addresses and addresses <= LOOPBACK
    assert "Another run is at work" in capsys.readouterr().err

    query = "SELECT concat(run_id, ' has ', count(*)) FROM lists GROUP BY run_id"
    local = ["--conf", "spark.driver.host=127.0.0.1", "--conf", "spark.ui.enabled=false"]
    _, output = finished(started([BIN / "spark-sql", *local, "-e", query], tmp_path))
    assert f"{shop.live.id} has 120" in output
