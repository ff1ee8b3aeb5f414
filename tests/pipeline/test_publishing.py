import json
from datetime import date

import pytest

from recsys.errors import BusyError, ConfigError, InputError, RefusedError
from recsys.pipeline.publishing import Outcome, promote, rollback
from recsys.pipeline.workspace import Workspace
from recsys.registry.tracker import Tracker
from tests.shop import exit_code, tiny_shop


def night(day):
    return {"as_of": date(2025, 1, day)}


def assert_live(shop, run):
    assert shop.live.id == run.id
    assert set(shop.table()["run_id"]) == {run.id}
    assert Tracker(shop.config()).champion() == run.record.model_version


def test_a_week_of_nights(spark, tmp_path, capsys):
    shop = tiny_shop(tmp_path, keep_runs=2)
    config, workspace = shop.config(), Workspace(shop.config())
    first = shop.run(**night(25)).run
    assert_live(shop, first)
    with pytest.raises(InputError, match="no earlier published run"):
        rollback(config)

    shadow = shop.run(**night(26), shadow=True)
    assert shadow.outcome == Outcome.SHADOW
    assert_live(shop, first)
    second = shop.run(**night(26)).run
    assert second.id == shadow.run.id
    assert_live(shop, second)

    assert shop.run(**night(10)).outcome == Outcome.BACKFILL
    assert_live(shop, second)

    rollback(config, hold=True)
    assert shop.run(**night(26)).outcome == Outcome.UNCHANGED
    held = shop.run(**night(27))
    assert held.outcome == Outcome.HELD
    assert_live(shop, first)
    assert second.id not in [run.id for run in workspace.runs()]
    promote(config)
    assert_live(shop, held.run)
    assert not workspace.pointer().hold

    shop.frames["interactions"][:90].to_csv(tmp_path / "interactions.csv", index=False)
    assert exit_code("run", shop.conf, "--as-of", "2025-01-28") == 3
    assert "interactions shrank sharply" in capsys.readouterr().err
    refused = workspace.runs()[-1]
    assert "interactions shrank sharply" in refused.report.read_text()
    with pytest.raises(RefusedError):
        shop.run(**night(28))
    assert_live(shop, held.run)
    assert [run.id for run in workspace.runs()] == [first.id, held.run.id, refused.id]
    assert len(list((workspace.folder / "mlflow-artifacts").rglob("MLmodel"))) == 3

    Tracker(config).set_champion(first.record.model_version)
    assert exit_code("status", shop.conf) == 0
    assert_live(shop, held.run)


def test_one_run_at_a_time(tmp_path):
    shop = tiny_shop(tmp_path)
    with Workspace(shop.config()).locked(), pytest.raises(BusyError, match="Another run"):
        shop.run()


def test_a_workspace_of_another_name_or_a_newer_format_is_refused(tmp_path):
    shop = tiny_shop(tmp_path)
    with Workspace(shop.config()).locked(), pytest.raises(ConfigError, match="belongs to 'tiny'"):
        shop.run("name=other")
    (tmp_path / "workspace" / "workspace.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(InputError, match="has format 2"):
        shop.run()
