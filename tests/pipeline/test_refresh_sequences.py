"""Refreshes among deliveries, rollbacks, promotions and nights."""

from datetime import timedelta

import pytest

from recsys.errors import RefusedError
from recsys.publish.barred import barred_by_now
from recsys.publish.pointer import Outcome, Publisher
from recsys.workspace.folder import Workspace
from tests.pipeline.test_refresh import DAY, listed, most_listed
from tests.shop import AS_OF, assert_live, exit_code, night, tiny_shop
from tests.store import Store

pytestmark = pytest.mark.slow


def test_a_within_does_not_let_a_zeroed_stock_column_through(store):
    items, stock = store.frames["items"], "rules.only.price.above=0"
    for dated, said in [
        ("rules.boost=[{only: {launch: {within: 30d}}, by: 2}]", "may be listed"),
        ("rules.only.launch.within=3000d", "pass rules.only.price"),
    ]:
        store.save("items", items)
        store.refresh(stock, dated)
        store.save("items", items.assign(price=items["price"].where(items.index < 9, 0)))
        with pytest.raises(RefusedError, match=f"items that {said} shrank sharply"):
            store.refresh(stock, dated)


def test_a_delivery_is_a_warning_and_an_emptied_file_is_refused(store):
    store.save("deny", store.frames["deny"][:0])
    with pytest.raises(RefusedError, match=r"file of rules\.deny shrank"):
        store.refresh()
    store.save("deny", store.frames["deny"][:5])
    assert "from 12 to 5" in store.refresh().run.record.warnings[0]

    def out_of_stock(n_items):
        items = store.frames["items"][["item"]][::-1]
        store.save("stock", items.assign(units=[0] * n_items + [5] * (len(items) - n_items)))
        file = "path: stock.csv, formulas: text, columns: {item: item}, where: units = 0"
        return store.refresh(f"rules.deny={{{file}}}")

    out_of_stock(30)
    with pytest.raises(RefusedError, match="names only 2 items"):
        out_of_stock(2)
    out_of_stock(13)
    assert "names only 2 items" in out_of_stock(2).run.record.warnings[0]
    Publisher(store.config()).promote(store.live.night_id)


def test_an_item_that_lost_its_shelf_is_not_called_denied(store):
    items, shelved = store.frames["items"], store.table("lists").query("list == 'aisles'")
    category = items["category"].mask(items["item"] == shelved["item"].iloc[0])
    store.save("items", items.assign(category=category))
    assert store.refresh(shadow=True).warnings == ()
    assert barred_by_now(store.config()) == []


def test_a_state_that_was_rolled_back_is_held_only_until_another_goes_live(store):
    first, second = (f"lists.home.rules.deny=['{item}']" for item in ("i10", "i11"))
    store.refresh(first)
    Publisher(store.config()).rollback()
    assert store.refresh(first).outcome == Outcome.ROLLED_BACK
    store.refresh(second)
    assert store.refresh(first).outcome == Outcome.PUBLISHED


def test_a_promoted_night_is_found_and_keeps_its_refusals_across_refreshes(spark, tmp_path):
    store = Store.generate(tmp_path)
    store.run()
    store.save("items", store.frames["items"][:80])
    with pytest.raises(RefusedError):
        store.run(as_of=AS_OF + DAY)
    refused = Workspace(store.config()).runs()[-1]

    def refresh_and_return():
        store.refresh("top_n=7")
        assert store.refresh().outcome == Outcome.PUBLISHED

    store.save("items", store.frames["items"])
    refresh_and_return()
    assert Publisher(store.config()).promote().run.id == refused.id
    store.save("items", store.frames["items"][:80])
    report = refused.report.read_text()
    refresh_and_return()
    assert store.live.record.refusals == refused.record.refusals
    assert store.live.report.read_text() == report
    store.save("items", store.frames["items"])
    assert store.run(as_of=AS_OF + 2 * DAY).outcome == Outcome.PUBLISHED

    items, (ended,) = store.frames["items"], most_listed(store, 1)
    now, hour = store.config().now, timedelta(hours=1)
    until = items["item"].map({ended: f"{now - 3 * hour:%Y-%m-%d %H:%M}"})
    store.save("items", items.assign(until=until))
    assert store.refresh().warnings == ()  # it replays the past
    for _ in ("published", "unchanged"):
        (warning,) = store.refresh(as_of=now - 6 * hour).warnings
        assert f"('{ended}') expired by now. Refresh with `--as-of" in warning
    assert store.refresh(as_of=now).warnings == () and ended not in listed(store)


def test_removed_users_who_are_back_are_counted_and_items_that_sell_again_are_not(
    spark, tmp_path, capsys
):
    shop = tiny_shop(tmp_path, rules={"idle": "3d"})
    first, events = shop.run(**night(25)).run, shop.frames["interactions"]
    events[events["user"] != "u3"].to_csv(tmp_path / "interactions.csv", index=False)
    second = shop.run(**night(28)).run
    assert not any("not available" in each for each in second.record.warnings)

    for command, *options in [["rollback", "--hold"], ["status"], ["promote", first.id]]:
        assert exit_code(command, shop.conf, *options) == 0
        assert "hold 1 user whom" in capsys.readouterr().err
    assert exit_code("refresh", shop.conf, "--set", "top_n=7") == 0
    assert "hold 1 user whom" in capsys.readouterr().err
    refreshed = shop.live
    assert Publisher(shop.config()).promote().run.id == refreshed.id != first.id
    following = shop.run(**night(29))
    assert_live(shop, following.run)
    assert exit_code("status", shop.conf) == 0 and "user whom" not in capsys.readouterr().err
