"""What an evaluation reports beside its headline, on a log whose answers are known."""

import pandas as pd
import pytest
import yaml

from recsys.cli.comparing import print_findings
from recsys.errors import ConfigError
from recsys.evaluation.evaluating import _advice, evaluate
from recsys.evaluation.model_specs import choose_models
from tests.shop import Shop, tiny_shop

USERS, HEAVY = range(20), range(5)


@pytest.fixture(scope="module")
def regulars(spark, tmp_path_factory):
    """Users buy an item of their own every other day, and heavy ones daily.

    All bought "old" early on, and all try "hot" on the last day, which one user had found before.
    """
    rows = [
        (f"u{user}", f"own{user}", f"2025-01-{day:02}")
        for user in USERS
        for day in range(2, 31, 1 if user in HEAVY else 2)
    ]
    rows += [(f"u{user}", "old", "2025-01-01") for user in USERS]
    rows += [("scout", "hot", "2025-01-05"), *((f"u{user}", "hot", "2025-01-30") for user in USERS)]
    settings = {"feedback": {"had": []}, "ranking": {"model": "pop"}, "top_n": 1}
    evaluation = {"dates": ["2025-01-29"], "window": "2d"}
    shop = tiny_shop(tmp_path_factory.mktemp("regulars"), evaluation=evaluation, **settings)
    frames = {
        "interactions": pd.DataFrame(rows, columns=["user", "item", "time"]),
        "today": pd.DataFrame({"user": [f"u{user}" for user in range(10)], "item": "hot"}),
    }
    return Shop.write(shop.folder, frames, shop.conf.read_text())


@pytest.fixture(scope="module")
def result(regulars):
    config = regulars.config()
    specs = choose_models(config, ["pop", "buy-again", "trending"])
    return evaluate(config, specs, regulars.folder / "today.csv")


def test_repeats_and_first_purchases_and_light_and_heavy_users_are_apart(result):
    saved = pd.read_csv(result.report.with_name("breakdown.csv")).set_index(["model", "metric"])
    again, today = saved.loc["buy-again"], saved.loc["lists in today.csv"]
    assert again["mean"][["ndcg_repeats", "ndcg_first", "repeat_share"]].tolist() == [1, 0, 1]
    assert today["mean"][["ndcg_repeats", "ndcg_first", "repeat_share"]].tolist() == [0, 0.5, 0]
    assert today["users"][["ndcg_light", "ndcg_heavy"]].tolist() == [15, 5]
    assert today["mean"][["ndcg_light", "ndcg_heavy"]].tolist() == pytest.approx([1 / 3, 1])
    assert "ndcg_light" not in set(result.findings.summary["metric"])


def test_our_model_is_paired_with_the_given_lists_though_a_baseline_is_better(result, capsys):
    row = pd.read_csv(result.report.with_name("against_lists.csv")).iloc[0]
    assert row[["model", "metric", "difference"]].tolist() == ["pop", "ndcg", -0.5]
    assert row["difference_low"] < -0.5 < row["difference_high"] < 0
    print_findings(result)
    for text in (capsys.readouterr().out, result.report.read_text()):
        assert "pop trails lists in today.csv: -0.5000" in text
        assert "First purchases" in text and "model: buy-again" in text


@pytest.mark.slow
def test_the_lines_for_a_baseline_that_wins_deploy_it(result, regulars):
    ranking = yaml.safe_load(result.report.with_name("ranking.yaml").read_text())["ranking"]
    assert ranking == {"model": "buy-again", "settings": result.findings.tuned["buy-again"]}
    assert set(result.findings.tuned["trending"]) == {"half_life_days", "count_launch_day"}
    regulars.run(f"ranking={ranking}", as_of=None)
    lists = regulars.table().set_index("user")
    assert lists.loc["u3", ["item", "basis"]].tolist() == ["own3", "history"]


def test_a_lead_on_new_items_alone_is_no_reason_to_deploy(regulars):
    case = {"cohort": "existing", "split": "one", "seed": 0, "user": "u0"}
    rows = pd.DataFrame(case | {"model": ["pop", "trending"], "ndcg": [0.1, 0.2]})
    specs = choose_models(regulars.config(), ["pop", "trending"])
    assert _advice(rows, specs, regulars.config())
    items = "inputs.items={path: today.csv, columns: {item: item}}"
    assert not _advice(rows, specs, regulars.config(items, "evaluation.new_items=0.2"))


def test_a_stated_setting_is_not_searched(regulars):
    config = regulars.config("evaluation.variants.trending.settings.half_life_days=5")
    (spec,) = choose_models(config, ["trending"])
    assert {each.settings["half_life_days"] for each in spec.grid()} == {5}
    assert {each.settings["count_launch_day"] for each in spec.grid()} == {True, False}


def test_buy_again_is_compared_only_where_items_may_repeat(regulars):
    assert "buy-again" in [each.label for each in choose_models(regulars.config())]
    once = regulars.config("feedback={}")
    assert "buy-again" not in [each.label for each in choose_models(once)]
    with pytest.raises(ConfigError, match=r"feedback\.had"):
        choose_models(once, ["buy-again"])
