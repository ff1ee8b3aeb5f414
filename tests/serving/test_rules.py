from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.api import Crossloop, Request
from recsys.data.filters import ItemFilter
from recsys.data.index import Index, attribute_column
from recsys.data.snapshot import Timeline
from recsys.errors import ConfigError, InputError
from recsys.serving.rules import ListRules
from tests.models.ranking.planted import snapshot_of
from tests.models.ranking.test_lists import with_scores
from tests.shop import Shop, tiny_shop

VALUES = st.lists(st.none() | st.lists(st.sampled_from("abc"), max_size=3), min_size=1, max_size=60)


def rules_for(items, users=(None,), matches=(), caps=None):
    def table(values):
        return pa.table({attribute_column("kind"): pa.array(values, pa.list_(pa.string()))})

    facts = (date(2025, 1, 1), Timeline.untimed(), "UTC", [])
    return ListRules(Index(*facts, table(users), table(items), list(matches), caps or {}))


@given(VALUES, VALUES)
def test_a_user_is_eligible_for_items_that_share_a_value_or_have_none(users, items):
    rules = rules_for(items, users, [("kind", "kind")])
    block = snapshot_of([], len(users) + 1, len(items)).users
    found = rules.narrowed(ItemFilter.of(block, np.ones(len(items), bool)), block.index - 1).dense()
    for own, row in zip([None, *users], found, strict=True):
        assert row.tolist() == [not kinds or bool(set(kinds) & set(own or [])) for kinds in items]


@given(VALUES, st.integers(1, 3), st.integers(1, 6), st.integers(0, 99))
def test_caps_give_what_going_down_the_whole_order_does(items, cap, n, seed):
    scores = np.random.default_rng(seed).random((1, len(items)), np.float32)
    scores[scores < 0.1] = -np.inf
    expected = []
    for item in np.argsort(-scores[0])[: np.isfinite(scores).sum()]:
        kinds = items[item] or []
        if all(sum(kind in (items[kept] or []) for kept in expected) < cap for kind in kinds):
            expected.append(item)
    rules, users = rules_for(items, caps={"kind": cap}), snapshot_of([], 1, len(items)).users
    allowed = rules.narrowed(ItemFilter.of(users, np.isfinite(scores[0])), users.index)
    (found,) = rules.top(with_scores(*scores[0]).recommend, users, n, allowed).items
    assert found[found >= 0].tolist() == expected[:n]


def test_rules_hold_in_the_batch_the_served_model_and_a_backtest(spark, tmp_path):
    base = tiny_shop(tmp_path)
    items = pd.DataFrame({"item": [f"i{n}" for n in range(90)], "from": "2025-01-01"})
    items["side"], items["tags"] = (
        np.resize(["left", "right"], 90),
        np.resize(["x|y", "y", "z"], 90),
    )
    items.loc[80:, "from"] = "2024-01-01"
    users = pd.DataFrame(
        {"user": [f"u{n}" for n in range(11)], "side": np.resize(["left", "right"], 11)}
    )
    out_of_stock = pd.DataFrame({"sku": ["i40", "i41", "i42"], "units": [0, 0, 5]})
    Shop.write(
        tmp_path, {"items": items, "users": users, "stock": out_of_stock}, base.conf.read_text()
    )
    loop = Crossloop.open(
        base.conf,
        "top_n=4",
        "inputs.users={path: users.csv, columns: {user: user, attributes: {side: side}}}",
        "inputs.items={path: items.csv, columns: {item: item, available_from: from}}",
        "inputs.items.columns.attributes={side: side, tag: {column: tags, separator: '|'}}",
        "rules={idle: 3mo, match: [{user: side, item: side}], cap: {tag: 2}}",
        "rules.deny={path: stock.csv, columns: {item: sku}, where: units = 0}",
        "evaluation={dates: [2025-01-25]}",
    )
    loop.run()
    lists = loop.table().merge(items).merge(users, on="user", suffixes=("", "_of_user"))
    assert lists["user"].value_counts().to_dict() == dict.fromkeys(users["user"], 4)
    assert "u11" not in set(loop.table()["user"])
    assert lists["side"].equals(lists["side_of_user"])
    tagged = lists.assign(tag=lists["tags"].str.split("|")).explode("tag")
    assert tagged.groupby(["user", "tag"]).size().max() == 2
    barred = {"i40", "i41", *items["item"][80:]}
    assert not barred & {*lists["item"], *loop.table("similar_items")["similar_item"]}
    assert "i42" in set(lists["item"])

    stranger = Request("new", attributes={"side": ["right"]})
    served = loop.recommend(["u0", stranger], top_n=50).merge(items)
    assert served.groupby("user")["side"].agg(set).to_dict() == {"u0": {"left"}, "new": {"right"}}
    assert len(served) == 8 and not barred & set(served["item"])
    with pytest.raises(InputError, match="did you mean 'side'"):
        loop.recommend([Request("new", attributes={"sid": ["left"]})])

    (sample,) = loop.evaluate(["timepop"]).findings.samples
    assert set(sample.rows.merge(items)["side"]) == {"left"}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("rules.deny=[007]", "write ids in quotes"),
        ("rules.cap={tag: 1}", "unknown attribute 'tag'"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(tmp_path, rule, message):
    with pytest.raises(ConfigError, match=message):
        tiny_shop(tmp_path).config(rule)
