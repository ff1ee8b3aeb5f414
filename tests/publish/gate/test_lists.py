"""Which changes of a night excuse lists of another kind. The tables are those of a stored run."""

import shutil
from pathlib import Path

import pytest

from recsys.models.ranking.unified.leaders import NONE
from recsys.models.ranking.unified.ranker import Unified
from recsys.publish.gate.lists import unfit_to_replace
from recsys.publish.tables import Outputs
from recsys.training.task import RANKING, _described
from tests.shop import Shop

OWN_ORDER, LED = (NONE, NONE), (NONE, 0)


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    stored = Path(__file__).parents[2] / "formats" / "1"
    run = Shop(shutil.copytree(stored, tmp_path_factory.mktemp("lists") / "shop"), {}).live

    def outputs(leaders=OWN_ORDER, horizon="14d", sameness=0.3, basis="history"):
        ranker, lists = Unified(), run.record.lists
        ranker.leaders = leaders
        lists = lists.model_copy(update={"sameness": sameness, "by_basis": {basis: lists.users}})
        parameters = _described(RANKING, "unified", ranker, {}).parameters
        return Outputs(run.with_facts(parameters=parameters, horizon=horizon, lists=lists))

    return outputs


def doubts(tonight, live):
    return " ".join(unfit_to_replace(tonight, live))


def test_a_generator_that_takes_over_may_give_everyone_the_same_list(night):
    assert not doubts(night(LED, sameness=0.95), night())
    assert "the same list" in doubts(night(sameness=0.95), night())
    assert "the same list" in doubts(night(LED, sameness=0.95), night(LED))


@pytest.mark.parametrize("change", [{"leaders": LED}, {"horizon": "7d"}])
def test_no_leader_or_horizon_excuses_lists_that_are_no_longer_personal(night, change):
    assert "get the popular list" in doubts(night(basis="popular", **change), night())
