"""What the commands say about the live lists is true."""

from datetime import date

import pandas as pd
import pytest

from recsys.publish.pointer import Outcome
from tests.shop import Shop, assert_live, exit_code, night, tiny_shop


def test_a_rule_that_comes_back_is_published_again_and_a_rollback_names_the_item(
    spark, tmp_path, capsys
):
    shop = tiny_shop(tmp_path)
    without = shop.run(**night(25)).run
    item = shop.table()["item"].mode()[0]
    deny = f"rules.deny=['{item}']"
    denying = shop.run(deny, **night(25)).run

    again = shop.run(**night(25))
    assert (again.run.id, again.outcome) == (without.id, Outcome.PUBLISHED)
    assert f"lists 1 item ('{item}')" in again.run.record.warnings[0]
    assert f"lists 1 item (&#39;{item}" in again.run.report.read_text()
    assert exit_code("status", shop.conf) == 0 and item not in capsys.readouterr().err

    assert shop.run(deny, **night(25)).outcome == Outcome.PUBLISHED
    assert_live(shop, denying)
    assert item not in set(shop.table()["item"])
    assert shop.run(deny, **night(25)).outcome == Outcome.UNCHANGED

    warning = f"The live lists hold 1 item ('{item}') denied or expired by now"
    for command in ("rollback", "status"):
        assert exit_code(command, shop.conf, "--set", deny) == 0
        assert warning in capsys.readouterr().err
    rolled_back = shop.run(deny, **night(25))
    assert rolled_back.outcome == Outcome.ROLLED_BACK and warning in rolled_back.warnings[0]
    assert_live(shop, without)


def test_a_rollback_names_items_that_have_expired_or_that_a_file_denies_by_now(
    spark, tmp_path, capsys
):
    ids = [f"i{n}" for n in range(50)]
    items = {"path": "items.csv", "columns": {"item": "item", "available_until": "until"}}
    shop = tiny_shop(tmp_path, rules={"deny": {"path": "deny.csv", "columns": {"item": "item"}}})
    tables = {
        "items": pd.DataFrame({"item": ids, "until": None}),
        "deny": pd.DataFrame({"item": ["i49"]}),
    }
    Shop.write(tmp_path, tables, shop.conf.read_text())
    shop.run(f"inputs.items={items}", **night(25))
    expired, recalled = shop.table()["item"].value_counts().index[:2]
    tables["items"].loc[ids.index(expired), "until"] = "2025-01-26"
    Shop.write(tmp_path, tables, shop.conf.read_text())
    shop.run(f"inputs.items={items}", **night(27))
    (tmp_path / "deny.csv").write_text(f"item\n{recalled}\n")
    assert exit_code("rollback", shop.conf) == 0
    said = capsys.readouterr().err
    assert "2 items" in said and f"'{expired}'" in said and f"'{recalled}'" in said


@pytest.mark.parametrize("mistyped", [date(2025, 11, 25), date(2205, 1, 25)])
def test_a_mistyped_late_date_holds_up_no_later_night(spark, tmp_path, mistyped):
    shop = tiny_shop(tmp_path)
    assert "stale" in shop.run(as_of=mistyped).run.record.warnings[0]
    result = shop.run(**night(29))
    assert result.outcome == Outcome.PUBLISHED
    assert_live(shop, result.run)


def test_a_refused_night_with_a_mistyped_date_makes_no_item_expire(spark, tmp_path, capsys):
    shop = tiny_shop(tmp_path)
    items = pd.DataFrame({"item": [f"i{n}" for n in range(60)], "until": "2200-01-01"})
    items.loc[50:, "until"] = None
    Shop.write(tmp_path, {"items": items}, shop.conf.read_text())
    mapped = "inputs.items={path: items.csv, columns: {item: item, available_until: until}}"
    shop.run(mapped, **night(30))
    assert exit_code("run", shop.conf, "--set", mapped, "--as-of", "2205-01-31") == 3
    assert exit_code("status", shop.conf) == 0
    assert "expired by now" not in capsys.readouterr().err
