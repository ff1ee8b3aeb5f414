"""Nights with a dozen users, where few of the gate's rules have enough to count."""

import pandas as pd
import pytest

from recsys.errors import RefusedError
from recsys.publish.pointer import Outcome
from tests.shop import Shop, night, tiny_shop


def rewritten(shop, **frames):
    return Shop.write(shop.folder, frames, shop.conf.read_text())


def test_swapped_columns_and_lost_lists_are_refused_but_longer_lists_are_not(spark, tmp_path):
    shop = tiny_shop(tmp_path, top_n=5)
    events = shop.frames["interactions"]
    users = pd.DataFrame({"user": events["user"].unique(), "region": "eu"})
    rewritten(
        shop, users=users, items=pd.DataFrame({"item": events["item"].unique(), "region": "eu"})
    )
    matched = [
        "inputs.users={path: users.csv, columns: {user: user, attributes: {r: region}}}",
        "inputs.items={path: items.csv, columns: {item: item, attributes: {r: region}}}",
        "rules.match=[{user: r, item: r}]",
    ]
    shop.run(*matched, **night(30))

    swapped = events.rename(columns={"user": "item", "item": "user"})
    rewritten(shop, interactions=events.where(events["time"] < "2025-01-30", swapped))
    with pytest.raises(RefusedError, match="12 new item ids are users of the live run"):
        shop.run(*matched, **night(31))

    rewritten(shop, interactions=events, users=users.assign(region=["EU"] * 5 + ["eu"] * 7))
    with pytest.raises(RefusedError, match="Only 7 of 12 users have a list"):
        shop.run(*matched, **night(31))

    rewritten(shop, users=users)
    assert shop.run(*matched, "top_n=25", **night(31)).outcome == Outcome.PUBLISHED


def test_a_log_without_time_is_judged_too(spark, tmp_path):
    shop = tiny_shop(tmp_path)
    untimed = [
        "inputs.interactions.columns={user: user, item: item}",
        "inputs.items={path: items.csv, columns: {item: item, available_until: until}}",
        "ranking.model=pop",
    ]
    items = pd.DataFrame({"item": [f"i{n}" for n in range(50)], "until": "2200-01-01"})
    items.loc[::6, "until"] = "2024-01-01"
    rewritten(shop, items=items).run(*untimed, **night(30))
    assert shop.run(*untimed, **night(3)).outcome == Outcome.PUBLISHED, "that date was mistyped"
    rewritten(shop, items=items.query("until > '2025'"))
    with pytest.raises(RefusedError, match="withdrawn items are back"):
        shop.run(*untimed, **night(4))
