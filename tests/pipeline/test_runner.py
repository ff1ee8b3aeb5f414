import json
import threading
import time
from dataclasses import dataclass

import pytest
from pydantic import ValidationError

from recsys.errors import CrossloopError, InputError, TrainingError
from recsys.etl.store import FeatureStore
from recsys.models.ranking.popularity import TimePop
from recsys.pipeline import STAGES, Monitor, stages
from recsys.pipeline.feature_stages import FeatureStages
from recsys.pipeline.runner import Runner
from recsys.storage import remove_tree
from recsys.workspace.folder import Workspace
from recsys.workspace.run import DomainHealth
from tests.shop import night, tiny_shop

TOGETHER = ("train", "neighbourhoods")


@dataclass
class Found:
    domains: dict


@pytest.fixture
def workspace(tmp_path):
    with (workspace := Workspace(tiny_shop(tmp_path).config())).locked():
        yield workspace


@pytest.mark.parametrize(("done", "until"), [(0, "publish"), (3, "train"), (4, "neighbourhoods")])
def test_each_unfinished_stage_runs_once(workspace, done, until):
    names, ran, runner = list(STAGES), [], Runner(workspace, Monitor(), until)
    run = workspace.update(workspace.new_run(""), seconds=dict.fromkeys(names[:done], 1.0))
    for name in names * 2:
        run = runner.do(run, name, lambda name=name: ran.append(name))
    assert ran == names[done : names.index(until) + 1]
    assert list(workspace.run(run.id).record.seconds) == names[:done] + ran


def test_what_a_stage_found_is_saved_under_the_keys_of_the_first_release(workspace):
    before, domains = workspace.new_run(""), {"interactions": DomainHealth(rows=3, daily_rows=[3])}
    after = Runner(workspace, Monitor(), "ingest").do(before, "ingest", lambda: Found(domains))
    assert (before.record.domains, after.record.domains) == ({}, domains)
    assert workspace.run(after.id) == after
    assert json.loads((after.folder / "run.json").read_text())["networks"]["interactions"]["rows"]
    with pytest.raises(ValidationError, match="frozen"):
        after.record.published = True


def test_after_training_has_failed_only_the_gate_runs(workspace):
    def diverge():
        raise TrainingError("It diverged.")

    runner, ran = Runner(workspace, Monitor(), "publish"), []
    run = runner.do(workspace.new_run(""), "train", diverge)
    for name in ("score", "publish"):
        run = runner.do(run, name, lambda name=name: ran.append(name))
    assert (ran, run.record.failure) == (["publish"], "It diverged.")


def side_by_side(workspace, spark, produce, consume):
    named = ("neighbourhoods", produce), ("train", consume)
    runner = Runner(workspace, Monitor(), "train")
    return runner.do_side_by_side(workspace.new_run(""), lambda: spark, *named)


def test_training_waits_for_the_table_and_for_nothing_after_it(workspace, spark):
    began, ended, order = threading.Event(), threading.Event(), []

    def produce(written):
        assert began.wait(20)
        time.sleep(0.1)
        order.append("table")
        written()
        assert ended.wait(20)
        order.append("similar items")

    def consume(wait):
        began.set()
        wait()
        order.append("last fit")
        ended.set()

    assert set(side_by_side(workspace, spark, produce, consume).record.seconds) == set(TOGETHER)
    assert order == ["table", "last fit", "similar items"]


def test_training_does_not_go_on_without_the_table(workspace, spark):
    def produce(written):
        raise CrossloopError("No table.")

    def consume(wait):
        wait()
        pytest.fail("it went on")

    with pytest.raises(CrossloopError, match="No table"):
        side_by_side(workspace, spark, produce, consume)
    assert not workspace.runs()[0].record.seconds


def test_side_by_side_gives_the_tables_of_one_after_the_other(spark, tmp_path, monkeypatch):
    apart, together = (tiny_shop(tmp_path / name) for name in ("apart", "together"))
    apart.run(**night(30), until="neighbourhoods")
    apart.run(**night(30))

    def fail(*_, **__):
        raise InputError("training failed")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="training failed"):
        patch.setattr(stages, "train_and_save", fail)
        together.run(**night(30))
    (stopped,) = Workspace(together.config()).runs()
    assert not set(TOGETHER) & set(stopped.record.seconds)

    asked, tables, find = threading.Event(), [], FeatureStages.neighbourhoods

    def last_fit(ranker, data, *_):
        asked.set()
        tables.append(data.neighbours())
        ranker.fit(data)

    remove_tree(FeatureStore(stopped.features).dataset("neighbours"))
    monkeypatch.setattr(TimePop, "refit", last_fit)
    monkeypatch.setattr(FeatureStages, "neighbourhoods", lambda *own: asked.wait(60) and find(*own))
    assert together.run(**night(30)).run.id == stopped.id
    expected = FeatureStore(apart.live.features).neighbours().neighbour.tolist()
    assert expected and [table.neighbour.tolist() for table in tables] == [expected]
    for name in ("recommendations", "similar_items"):
        ours, theirs = (shop.table(name).drop(columns="run_id") for shop in (together, apart))
        assert len(ours) and ours.equals(theirs)
