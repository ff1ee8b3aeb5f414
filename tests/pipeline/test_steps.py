import pytest

from recsys.errors import InputError
from recsys.pipeline import nightly
from recsys.pipeline.steps import STAGES, unfinished_steps
from recsys.workspace.folder import Workspace
from recsys.workspace.run import Run
from tests.shop import night, tiny_shop

TOGETHER = ("train", "neighbourhoods")


@pytest.mark.parametrize(
    ("overrides", "done", "until", "together"),
    [
        (["rating.model=none"], 0, "publish", True),
        (["rating.model=none"], 3, "train", True),
        (["rating.model=none"], 4, "publish", False),
        (["rating.model=none"], 0, "neighbourhoods", False),
        (["rating.model=none", "training.workers=2"], 0, "publish", False),
        ([], 0, "publish", False),
    ],
)
def test_each_unfinished_stage_runs_once(shop, overrides, done, until, together):
    names, live = list(STAGES), shop.live
    record = live.record.model_copy(update={"seconds": dict.fromkeys(names[:done], 1.0)})
    steps = unfinished_steps(shop.config(*overrides), Run(live.folder, record), until)
    assert (TOGETHER in steps) == together
    in_order = [name for step in steps for name in reversed(step)]
    assert in_order == names[done : names.index(until) + 1]


def test_side_by_side_gives_the_tables_of_one_after_the_other(spark, tmp_path, monkeypatch):
    apart, together = (tiny_shop(tmp_path / name) for name in ("apart", "together"))
    apart.run(**night(30), until="neighbourhoods")
    apart.run(**night(30))

    def fail(*_):
        raise InputError("training failed")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="training failed"):
        patch.setattr(nightly, "train_and_save", fail)
        together.run(**night(30))
    (stopped,) = Workspace(together.config()).runs()
    assert not set(TOGETHER) & set(stopped.record.seconds)
    assert together.run(**night(30)).run.id == stopped.id
    for name in ("recommendations", "similar_items"):
        ours, theirs = (shop.table(name).drop(columns="run_id") for shop in (together, apart))
        assert len(ours) and ours.equals(theirs)
