"""Named lists under every kind of rule, from the config to the rows."""

import tempfile
from collections import Counter
from itertools import compress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from recsys.errors import ConfigError, InputError
from recsys.serving import selection, shelves
from recsys.serving.fresh_activity import Request
from tests.serving.small_model import config_for, index_for, name_of, recommender_for

N_USERS = 3
NAMES = st.sampled_from(["kind", "tag"])
IDS = st.lists(st.integers(0, 39).map(name_of), max_size=12, unique=True)
ONLY = st.fixed_dictionaries(
    {},
    optional={
        "price": st.builds(dict, below=st.integers(3, 10)),
        "tag": st.sampled_from([["a", "b", "c"], {"not": "a"}]),
    },
)
BOOST = st.builds(dict, items=IDS, by=st.sampled_from([0.01, 0.5, 3, 1000]))


def rules(ranks):
    return st.fixed_dictionaries(
        {},
        optional={
            "deny": IDS,
            "only": ONLY,
            "match": st.just([{"user": "side", "item": "tag"}]),
            "cap": st.dictionaries(NAMES, st.integers(1, 3)),
            "diversity": st.dictionaries(NAMES, st.sampled_from([0.1, 0.9])),
            "boost": st.lists(BOOST, max_size=2),
            "pin": st.lists(
                st.builds(dict, item=st.integers(0, 39).map(name_of), rank=ranks), max_size=1
            ),
            "rotate": st.just({"after": 1, "within": "7d"}),
        },
    )


@settings(max_examples=150)
@given(
    n_items=st.sampled_from([80, 40, 8]),
    common=rules(st.just(2)),
    own=rules(st.sampled_from([1, 3])),
    repeats=st.sampled_from([None, "allow", "never", "only"]),
    per=st.none() | NAMES,
    n=st.integers(3, 7),
    seed=st.integers(0, 99),
)
def test_no_mix_of_rules_lists_a_forbidden_item_or_is_short_while_one_is_allowed(
    n_items, common, own, repeats, per, n, seed
):
    random = np.random.default_rng(seed)
    has_value = random.random((2, n_items, 4)) < [0.6, 0.3, 0.1, 0.03]
    kinds, tags = ([list(compress("abcd", row)) for row in each] for each in has_value)
    items = {"kind": kinds, "tag": tags}
    items["price"] = [str(price) for price in random.integers(10, size=n_items)]
    sides, available = [["a", "b"], ["c"], []], random.random(n_items) < 0.9
    bought, viewed, rested, excluded = random.random((4, N_USERS, n_items)) < 0.3
    events = [(*pair, 1, True, True) for pair in np.argwhere(bought).tolist()]
    events += [(*pair, 1, False, False) for pair in np.argwhere(viewed).tolist()]
    slot = {"repeats": repeats, "top_n": n, "rules": own} | ({"per": per} if per else {})
    stated = {"rules": common, "lists": {"slot": slot}, "holdout": {"share": 0.3}}

    with tempfile.TemporaryDirectory() as scratch:
        try:
            config = config_for(Path(scratch), items, ["side"], **stated)
        except ConfigError as error:
            assume("pin" not in str(error))
            raise
        index = index_for(config, n_items, items, N_USERS, {"side": sides}, listable=available)
        resting = [(user, 1, item) for user, item in np.argwhere(rested).tolist()]
        recommender = recommender_for(Path(scratch), index, events, resting)
        asked = [
            Request(
                f"u{user:03}", list="slot", exclude=map(name_of, np.flatnonzero(excluded[user]))
            )
            for user in range(N_USERS)
        ]
        # Shallow searches make the rules ask again.
        with (
            patch.multiple(selection, SPARE_ITEMS=seed % 3, DEPTH=seed % 9),
            patch.object(shelves, "DEPTH", seed % 5),
        ):
            rows = recommender.answer(asked).to_pandas()

    def is_allowed(user, item):
        tags, name = set(items["tag"][item]), name_of(item)
        for each in (common, own):
            only = each.get("only", {})
            wanted = only.get("tag")
            if (
                name in each.get("deny", [])
                or int(items["price"][item]) >= only.get("price", {"below": 99})["below"]
                or (isinstance(wanted, list) and not tags & set(wanted))
                or (isinstance(wanted, dict) and "a" in tags)
                or ("match" in each and tags and not tags & set(sides[user]))
            ):
                return False
        by_repeats = {"allow": True, "only": bought[user, item]}.get(
            repeats, not bought[user, item]
        )
        return available[item] and not excluded[user, item] and by_repeats

    def within_caps(listed):
        return all(
            count <= cap
            for each in (common, own)
            for name, cap in each.get("cap", {}).items()
            if each is own or name != per
            for count in Counter(value for item in listed for value in items[name][item]).values()
        )

    rows["number"] = rows["item"].str[1:].astype(int)
    pins = {
        int(pin["item"][1:]): pin["rank"] for each in (common, own) for pin in each.get("pin", [])
    }
    for user in range(N_USERS):
        theirs = rows[rows["row"] == user]
        assert theirs["number"].is_unique and all(is_allowed(user, i) for i in theirs["number"])
        assert theirs["is_repeat"].tolist() == bought[user, theirs["number"]].tolist()
        left = [i for i in range(n_items) if is_allowed(user, i) and i not in {*theirs["number"]}]
        for shelf, part in theirs.groupby("shelf") if per else [(None, theirs)]:
            listed = part["number"].tolist()
            assert part["rank"].tolist() == list(range(1, len(part) + 1)) and len(part) <= n
            assert within_caps(listed) and all(not per or shelf in items[per][i] for i in listed)
            fitting = [i for i in left if not per or shelf in items[per][i]]
            fitting = [i for i in fitting if within_caps([*listed, i])]
            assert len(listed) == n or not fitting
            if any(rested[user, i] and i not in pins for i in listed) and config.rotations.get(
                "slot"
            ):
                assert all(rested[user, i] for i in fitting)
            for item in pins.keys() & listed:
                assert listed.index(item) + 1 == pins[item] or len(listed) < n
        if per:
            unused = {value for i in left for value in items[per][i]} - {*theirs["shelf"]}
            assert theirs["shelf"].nunique() == 3 or not unused
            assert theirs["shelf_rank"].unique().tolist() == [1, 2, 3][: theirs["shelf"].nunique()]


KINDS = {"kind": ["a"] * 6 + ["b"] * 3 + ["c"] * 290 + ["d"]}


def small(folder, events=(), rested=(), n_users=1, together=None, **settings):
    config = config_for(folder, KINDS, top_n=4, **settings)
    return recommender_for(folder, index_for(config, 300, KINDS, n_users), events, rested, together)


def listed(recommender, top_n=None, **request):
    rows = recommender.answer([Request("u000", **request)], top_n)
    return [int(item[1:]) for item in rows["item"].to_pylist()]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, [0, 1, 2, 3]),
        ({"pin": [{"item": "i250", "rank": 2}, {"item": "i000", "rank": 4}]}, [1, 250, 2, 0]),
        ({"pin": [{"item": "i005", "rank": 4}], "cap": {"kind": 2}}, [0, 6, 7, 5]),
        ({"boost": [{"only": {"kind": "b"}, "by": 3}]}, [0, 1, 6, 7]),
        ({"boost": [{"only": {"kind": "d"}, "by": 1000}]}, [299, 0, 1, 2]),
        ({"boost": [{"only": {"kind": {"not": "d"}}, "by": 0.001}]}, [299, 0, 1, 2]),
        ({"diversity": {"kind": 0.5}}, [0, 1, 6, 9]),
        ({"rotate": {"after": 1, "within": "7d"}}, [1, 3, 4, 5]),
        ({"rotate": {"after": 1, "within": "7d"}, "allow": ["i000", "i002", "i009"]}, [9, 0, 2]),
    ],
)
def test_what_each_rule_does_to_the_order(tmp_path, rule, expected):
    assert listed(small(tmp_path, rested=[(0, 0, 0), (0, 0, 2)], rules=rule)) == expected


@pytest.mark.parametrize(
    ("had", "repeats", "expected"),
    [
        (["buy"], None, [1, 3, 4, 5]),
        (["buy"], "allow", [0, 1, 3, 4]),
        (["buy"], "only", [0]),
        ([], None, [0, 1, 2, 3]),
        ([], "never", [1, 3, 4, 5]),
        ([], "only", [0]),
    ],
)
def test_repeats_tell_a_purchase_from_a_view_and_from_a_dislike(tmp_path, had, repeats, expected):
    events = [(0, 0, 1, True, bool(had)), (0, 1, 1, False, False), (0, 2, 0, False, bool(had))]
    stated = {"feedback": {"had": had, "predict": ["buy"]}, "lists": {"slot": {"repeats": repeats}}}
    assert listed(small(tmp_path, events, **stated), list="slot") == expected


def test_shelves_are_the_best_values_with_their_best_items(tmp_path):
    recommender = small(
        tmp_path,
        rules={"cap": {"kind": 1}},
        lists={"aisles": {"per": "kind", "shelves": 4, "top_n": 2}},
    )
    rows = recommender.popular().to_pandas()
    assert list(
        zip(rows["shelf_rank"], rows["shelf"], rows["rank"], rows["item"], strict=True)
    ) == [
        *[(1, "a", 1, "i000"), (1, "a", 2, "i001"), (2, "b", 1, "i006"), (2, "b", 2, "i007")],
        *[(3, "c", 1, "i009"), (3, "c", 2, "i010"), (4, "d", 1, "i299")],
    ]


def test_a_search_page_keeps_repeats_and_loses_only_what_is_forbidden(tmp_path):
    rule = {"deny": ["i003"], "cap": {"kind": 1}, "pin": [{"item": "i250"}]}
    recommender = small(
        tmp_path, [(0, 1, 1, True, True), (0, 2, 0, False, True)], rules=rule, lists={"slot": {}}
    )
    found = ["i250", "i007", "i003", "what?", "i002", "i001", "i020", "i007", "i000"]
    assert listed(recommender, items=found, exclude="i000") == [1, 2, 7, 20, 250]
    assert listed(recommender, 2, items=found) == [0, 1]
    assert listed(recommender, items=found, list="slot") == [250, 0, 7]
    assert listed(recommender, items=[]) == []
    with pytest.raises(InputError, match="did you mean 'slot'"):
        listed(recommender, list="slots")


def test_a_pin_that_a_short_answer_has_no_room_for_is_no_reason(tmp_path):
    recommender = small(tmp_path, rules={"pin": [{"item": "i000", "rank": 4}]})
    for top_n, expected in [(3, "popular"), (4, "pinned")]:
        rows = recommender.answer([Request("u000")], top_n).to_pandas().set_index("item")
        assert rows.at["i000", "reason_code"] == expected


def test_lists_are_made_once_only_if_they_are_alike(tmp_path):
    boost, rotate = [{"items": ["i009"], "by": 2}], {"after": 1, "within": "7d"}
    lists = {
        "same": {"repeats": "never"},
        "long": {"top_n": 9},
        "less": {"rules": {"deny": ["i001"]}},
    }
    lists |= {"more": {"rules": {"boost": boost}}, "mail": {"rules": {"rotate": rotate}}}
    found = small(tmp_path, rules={"boost": boost}, lists=lists | {"post": lists["mail"]}).index
    assert {a: b for a, b in found.first_like.items() if a != b} == {"same": "recommendations"}


def test_a_basket_gets_its_companions_and_then_the_users_list(tmp_path):
    together = {(0, 20): 0.3, (0, 21): 0.2, (0, 22): 0.9, (0, 30): 0.8, (30, 21): 0.2, (30, 0): 0.5}
    recommender = small(tmp_path, together=together, rules={"deny": ["i022"]})
    rows = recommender.answer([Request("new", basket=["i030", "i000", "what?"])]).to_pydict()
    assert rows["item"] == ["i021", "i020", "i001", "i002"]
    assert rows["reason_code"] == ["bought_together"] * 2 + ["popular"] * 2
    assert rows["reason_items"] == [["i000", "i030"], ["i000"], [], []]


def test_mixed_requests_come_back_in_their_order(tmp_path):
    recommender = small(tmp_path, lists={"short": {"top_n": 1}})
    asked = [Request("a", list="short"), Request("b", items=["i009"]), Request("c", list="short")]
    rows = recommender.answer([*asked, Request("d", items=["i008", "i007"])]).to_pydict()
    assert (rows["row"], rows["item"]) == (
        [0, 1, 2, 3, 3],
        ["i000", "i009", "i000", "i007", "i008"],
    )


def test_the_holdout_is_its_share_and_keeps_its_members_when_it_grows(tmp_path):
    ids, groups = [f"u{user:03}" for user in range(1000)], []
    for share in (0.1, 0.3):
        recommender = small(tmp_path / str(share), n_users=len(ids), holdout={"share": share})
        batches = (batch for bucket in range(4) for batch in recommender.published(bucket))
        rows = pa.Table.from_batches(batches).to_pandas()
        groups.append(set(rows["user"][rows["group"] == "holdout"]))
        served = recommender.answer(list(map(Request, ids)), 1)["group"].to_pylist()
        assert {
            user for user, group in zip(ids, served, strict=True) if group == "holdout"
        } == groups[-1]
        assert abs(len(groups[-1]) - share * len(ids)) < 40
    assert groups[0] < groups[1]
