import shutil

import pandas as pd
import pytest

from recsys.errors import RefusedError
from recsys.pipeline import health
from recsys.publish.gate import broken_output
from recsys.publish.gate.named_lists import list_designs, unfit_to_replace
from recsys.publish.pointer import Outcome
from recsys.serving.recommender import Recommender
from recsys.workspace.run import ListHealth, Record, Run
from tests.shop import tiny_shop

HEALTHY = {"users": 900, "rows": 9000, "items": 300, "sameness": 0.3}
EMPTY = {"users": 0, "rows": 0, "items": 0}
ITEMS = "inputs.items={path: items.csv, columns: {item: item, attributes: {price: price}}}"
CHEAP = "{rules: {only: {price: {below: 5}}}}"
NEW = "{rules: {only: {launch: {within: 7d}}}}"
BOOSTED = "rules.boost=[{only: {launch: {within: 7d}}, by: 2}]"


@pytest.fixture
def night(tmp_path):
    shop = tiny_shop(tmp_path)

    def record(design="{}", *settings, population=1000, **changes):
        found = ListHealth(missing_users=0, not_finite=0, by_basis={}, **HEALTHY | changes)
        return Record(
            run_id="",
            key="",
            designs=list_designs(shop.config(ITEMS, f"lists.home={design}", *settings)),
            named_lists={"home": found},
            sizes={"users": population},
            parameters={"ranking": {"model": "timepop"}},
            horizon="7d",
        )

    return record


def doubts(tonight, live):
    return " ".join(unfit_to_replace(tonight, live))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (EMPTY, "home is empty"),
        ({"users": 500}, "Only 500 users"),
        ({"rows": 3000}, "shrank sharply"),
        ({"sameness": 0.95}, "the same list"),
        ({"items": 40}, "only 40 different items"),
    ],
)
def test_a_list_that_fell_apart_is_doubted_unless_that_is_its_design(night, change, said):
    assert said in doubts(night(**change), night())
    assert not doubts(night(NEW, **change), night(NEW))
    by_design = [
        doubts(night(CHEAP, **change), night(CHEAP)),
        doubts(night("{repeats: only}", **change), night()),
        doubts(night("{rules: {pin: [{item: i1}]}}", **change), night()),
        doubts(night("{}", "holdout.share=0.5", **change), night()),
    ]
    assert [bool(each) for each in by_design] == [change == EMPTY] * 4


@pytest.mark.parametrize("change", [EMPTY, {"users": 500}, {"rows": 3000}, {"sameness": 0.95}])
def test_a_boost_by_the_calendar_excuses_variety_alone(night, change):
    found = doubts(night("{}", BOOSTED, **change), night("{}", BOOSTED))
    assert bool(found) == ("sameness" not in change)


def test_newcomers_are_not_owed_a_list_of_repeats(night):
    assert not doubts(night("{repeats: only}", population=3000), night("{repeats: only}"))


def test_a_selection_of_a_few_items_may_run_out(night):
    assert not doubts(night(CHEAP, **EMPTY), night(CHEAP, items=3))


def test_broken_scores_and_lost_users_are_found_in_each_table(store, tmp_path):
    run = Run(tmp_path, store.live.record)
    shutil.copytree(store.live.folder / "tables", tmp_path / "tables")
    lists = store.table("lists").query("not (list == 'again' and user == @store.regular)").copy()
    lists.loc[lists.index[lists["list"] == "aisles"][:2], "score"] = float("inf")
    together = store.table("bought_together")
    together.loc[0, "score"] = None
    for name, rows in [("lists", lists), ("bought_together", together)]:
        shutil.rmtree(run.table(name))
        run.table(name).mkdir()
        pd.DataFrame(rows).to_parquet(run.table(name) / "rows.parquet", index=False)
    found = health.list_health(run, Recommender(store.live.model))
    spoilt = run.with_facts(
        lists=found.pop("recommendations"), named_lists=found, not_finite=health.not_finite(run)
    )
    assert not any(broken_output(run.record))
    assert list(broken_output(spoilt.record)) == [
        "2 scores of the list aisles are not finite.",
        "1 scores of bought_together are not finite.",
        "1 users lack the list again, which has items for them.",
    ]


@pytest.mark.slow
def test_a_narrow_rule_passes_and_one_that_empties_a_live_list_does_not(store):
    narrow = ["rules.only.price.below=9", "holdout.share=0.7", "lists.none.rules.only.price=1234"]
    result = store.refresh(*narrow)
    assert result.outcome == Outcome.PUBLISHED
    assert "The list none is empty" in " ".join(result.run.record.warnings)
    with pytest.raises(RefusedError, match="The list home is empty"):
        store.refresh(*narrow, "lists.home.rules.only.category=jaz")


@pytest.mark.slow
def test_a_lists_file_may_not_be_cut_short_but_may_be_another(store):
    def allowing(name, n_items):
        store.save(name, store.frames["items"][:n_items])
        file = f"{{path: {name}.csv, formulas: text, columns: {{item: item}}}}"
        return store.refresh(f"lists.home.rules.allow={file}")

    allowing("picks", 60)
    with pytest.raises(RefusedError, match=r"file of lists\.home\.rules\.allow shrank"):
        allowing("picks", 15)
    assert allowing("other", 15).outcome == Outcome.PUBLISHED
