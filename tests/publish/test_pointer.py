import json
import shutil

import pytest

from recsys.errors import BusyError, ConfigError, InputError, RefusedError
from recsys.publish.pointer import Outcome, Publisher
from recsys.publish.registry.tracker import Tracker
from recsys.serving.recommender import Recommender
from recsys.workspace.folder import Workspace
from tests.shop import Shop, assert_live, exit_code, night, tiny_shop


def test_a_week_of_nights(spark, tmp_path, capsys):
    shop = tiny_shop(tmp_path, keep_runs=2)
    config, workspace = shop.config(), Workspace(shop.config())
    first = shop.run(**night(25)).run
    assert_live(shop, first)
    with pytest.raises(InputError, match="no earlier published run"):
        Publisher(config).rollback()

    shadow = shop.run(**night(26), shadow=True)
    assert shadow.outcome == Outcome.SHADOW
    assert_live(shop, first)
    second = shop.run(**night(26)).run
    assert second.id == shadow.run.id
    assert_live(shop, second)

    assert shop.run(**night(10)).outcome == Outcome.BACKFILL
    assert_live(shop, second)

    Publisher(config).rollback(hold=True)
    assert shop.run(**night(26)).outcome == Outcome.ROLLED_BACK
    held = shop.run(**night(27))
    assert held.outcome == Outcome.HELD
    assert_live(shop, first)
    assert second.id not in [run.id for run in workspace.runs()]
    Publisher(config).promote()
    assert_live(shop, held.run)
    assert not workspace.pointer().hold

    cut_short = shop.frames["interactions"].query("time < '2025-01-09'")
    cut_short.to_csv(tmp_path / "interactions.csv", index=False)
    assert exit_code("run", shop.conf) == 3
    assert "interactions shrank sharply" in capsys.readouterr().err
    refused = workspace.runs()[-1]
    assert "interactions shrank sharply" in refused.report.read_text()
    with pytest.raises(RefusedError):
        shop.run(as_of=None)
    assert_live(shop, held.run)
    assert [run.id for run in workspace.runs()] == [first.id, held.run.id, refused.id]
    assert len(list((workspace.folder / "mlflow-artifacts").rglob("MLmodel"))) == 3

    Tracker(config).set_champion(first.record.model_version)
    assert exit_code("status", shop.conf) == 0
    assert_live(shop, held.run)


def test_a_copied_workspace_leaves_the_original_alone_and_can_register_again(shop, tmp_path):
    copy = Shop(shutil.copytree(shop.folder, tmp_path / "copy"), shop.frames)
    with pytest.raises(ConfigError, match="was moved or copied"):
        copy.run()
    elsewhere = copy.config(f"mlflow.tracking_uri=sqlite:///{tmp_path / 'new.db'}")
    assert Publisher(elsewhere).mend() == ["The champion alias"]
    assert Tracker(elsewhere).versions_of(copy.live.record.mlflow_run) == ["1"]

    recommender = Recommender(copy.live.model)
    shutil.rmtree(copy.live.model / "state")
    with pytest.raises(InputError, match="is incomplete"):
        recommender.artifact.state.users(recommender.index.user_numbers(["007"]))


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
