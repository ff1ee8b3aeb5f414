import tracemalloc
from datetime import date
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.api import Crossloop, Request
from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.index import Index, attribute_column
from recsys.data.policy import ListPolicy
from recsys.data.snapshot import Timeline
from recsys.errors import ConfigError, InputError
from recsys.models.ranking.base import TopK
from recsys.models.ranking.popularity import Pop
from recsys.pipeline.checking import check_inputs
from recsys.serving import selection
from recsys.serving.rules import AttributeRules
from tests.models.ranking.fixed import Table, with_scores
from tests.models.ranking.planted import snapshot_of
from tests.shop import Shop, tiny_shop

CELL = st.none() | st.lists(st.sampled_from("abc"), max_size=3)
ROW = st.fixed_dictionaries({"region": CELL, "tag": CELL})
NAMES = st.sampled_from(["region", "tag"])
MILLION = 10**6


def rules_for(items, users, matches=(), caps=None):
    """`items` and `users` give each attribute's lists of values."""

    def table(columns):
        kind = pa.list_(pa.string())
        return pa.table({attribute_column(name): pa.array(columns[name], kind) for name in columns})

    facts = (date(2025, 1, 1), Timeline.untimed(), "UTC", [])
    policy = ListPolicy(matches=list(matches), caps=caps or {})
    index = Index(*facts, table(users), table(items), {"recommendations": policy})
    return selection.Selector(policy, AttributeRules(index, policy))


def lists_under(selector, recommend, users, available, n):
    allowed = selector.rules.narrowed(ItemFilter.of(users, available), users.index)
    return selector.top(recommend, users, n, allowed)


@settings(max_examples=100)
@given(
    items=st.lists(ROW, min_size=1, max_size=50),
    people=st.lists(ROW, min_size=1, max_size=4),
    matches=st.lists(st.tuples(NAMES, NAMES), max_size=2),
    caps=st.dictionaries(NAMES, st.integers(1, 3)),
    n=st.integers(1, 8),
    seed=st.integers(0, 99),
)
def test_any_mix_of_rules_gives_what_going_down_the_whole_order_does(
    items, people, matches, caps, n, seed
):
    """So nothing forbidden is listed, and no list is short while an allowed item remains."""
    random = np.random.default_rng(seed)
    scores = random.permutation(len(items)).astype(np.float32)
    available, had = random.random(len(items)) < 0.9, random.integers(len(items), size=len(people))

    def values(row, name):
        return set(row[name] or [])

    def fits(person, item, listed):
        return all(
            not values(item, theirs) or values(item, theirs) & values(person, own)
            for own, theirs in matches
        ) and all(
            sum(value in values(items[other], name) for other in listed) < cap
            for name, cap in caps.items()
            for value in values(item, name)
        )

    expected = [[] for _ in people]
    for person, own, listed in zip(people, had, expected, strict=True):
        for item in np.argsort(-scores):
            if available[item] and item != own and fits(person, items[item], listed):
                listed.append(item)

    columns = ({name: [row[name] for row in rows] for name in rows[0]} for rows in (items, people))
    rules = rules_for(*columns, matches, caps)
    users = snapshot_of([(*pair, 0) for pair in enumerate(had)], len(people), len(items)).users
    for ranker in (with_scores(*scores), Table([scores] * len(people))):
        with patch.object(selection, "SPARE_ITEMS", seed % 2):
            found = lists_under(rules, ranker.recommend, users, available, n).items
        assert found.tolist() == [[*listed, *[NO_ITEM] * n][:n] for listed in expected]


def test_a_stranger_has_only_the_values_that_a_request_gives():
    rules = rules_for(
        {"side": [["left"], ["right"], None]}, {"side": [["left"]]}, [("side", "side")]
    )
    everything = ItemFilter.of(snapshot_of([], 4, 3).users, np.ones(3, bool))
    given = [{}, {"side": ["right"]}, {}, {"side": ["right", "up"]}]
    allowed = rules.rules.narrowed(everything, np.array([0, 0, -1, -1]), given).dense()
    assert allowed.tolist() == [[1, 0, 1], [0, 1, 1], [0, 0, 1], [0, 1, 1]]


def test_scores_fall_with_rank_if_asking_again_finds_a_better_item(monkeypatch):
    monkeypatch.setattr(selection, "SPARE_ITEMS", 0)
    answers = iter([([0, 1], [2, 1]), ([2, NO_ITEM], [3, -np.inf])])

    def recommend(users, k, allowed):
        items, scores = next(answers)
        return TopK(np.array([items], np.int32), np.array([scores], np.float32))

    rules = rules_for({"tag": [["a"], ["a"], ["b"]]}, {}, caps={"tag": 1})
    top = lists_under(rules, recommend, snapshot_of([], 1, 3).users, np.ones(3, bool), 2)
    assert (top.items.tolist(), top.scores.tolist()) == ([[2, 0]], [[3, 2]])


def test_a_ranker_that_ignores_full_categories_is_not_asked_for_ever(monkeypatch):
    monkeypatch.setattr(selection, "SPARE_ITEMS", 0)
    answers = iter([TopK(np.array([[0, 1]], np.int32), np.ones((1, 2), np.float32))] * 2)
    rules = rules_for({"tag": [["a"], ["a"], ["b"]]}, {}, caps={"tag": 1})
    users = snapshot_of([], 1, 3).users
    top = lists_under(rules, lambda *_: next(answers), users, np.ones(3, bool), 2)
    assert top.items.tolist() == [[0, NO_ITEM]]


def one_each(values):
    return pa.ListArray.from_arrays(np.arange(len(values) + 1), pa.array(values).cast(pa.string()))


@pytest.mark.parametrize("rule", ["match", "cap"])
def test_a_rule_that_allows_few_of_a_million_items_gives_full_lists(rule):
    """Each user's own shop has 50 items. All but a thousand items are in one category."""
    numbers, ranker, asked = np.arange(MILLION), Pop(), []
    ranker.load_state_dict({"counts": -numbers.astype(np.float32)})
    users, available = snapshot_of([], 64, 1).users, np.ones(MILLION, bool)
    if rule == "match":
        shops = {"shop": one_each(numbers % 20_000)}
        rules = rules_for(shops, {"shop": one_each(users.index)}, [("shop", "shop")])
        expected = users.index[:, None] + 20_000 * np.arange(10)
    else:
        categories = {"category": one_each(np.maximum(numbers - 998_999, 0))}
        rules = rules_for(categories, {}, caps={"category": 2})
        expected = np.tile([0, 1, *range(999_000, 999_008)], (64, 1))

    def recommend(*arguments):
        asked.append(arguments)
        return ranker.recommend(*arguments)

    np.testing.assert_array_equal(
        lists_under(rules, recommend, users, available, 10).items, expected
    )
    assert len(asked) <= 2
    tracemalloc.start()
    lists_under(rules, recommend, users, available, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MILLION / 2, "once the catalogue is indexed, no array should follow its size"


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
    settings = (
        "top_n=4",
        "inputs.users={path: users.csv, columns: {user: user, attributes: {side: side}}}",
        "inputs.items={path: items.csv, columns: {item: item, available_from: from}}",
        "inputs.items.columns.attributes={side: side, tag: {column: tags, separator: '|'}}",
        "rules={idle: 3mo, match: [{user: side, item: side}], cap: {tag: 2}}",
        "rules.deny={path: stock.csv, columns: {item: sku}, where: units = 0}",
        "evaluation={dates: [2025-01-25]}",
    )
    loop = Crossloop.open(base.conf, *settings)
    pinned = "lists={slot: {per: side, rules: {pin: [{item: i40}]}}}"
    with pytest.raises(InputError, match=r"'i40' cannot be shown, as rules\.deny keeps it out"):
        check_inputs(Crossloop.open(base.conf, *settings, pinned).config, None)
    checked = check_inputs(loop.config, None)
    assert checked.domains.set_index("input")["rows"][["items", "users"]].tolist() == ["90", "11"]
    assert "rules.idle keeps out 10 items." in checked.notes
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
