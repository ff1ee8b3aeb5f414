"""Conditions on attributes, and the lists and rules that cannot work."""

from datetime import date

import numpy as np
import pytest

from recsys.errors import ConfigError, InputError
from tests.serving.small_model import TODAY, config_for, index_for

PRICES = ["19.99", "20", "$1,200.00", None, "n/a", "5"]
DATES = ["2025-02-20 13:00:00", "2025-01-30", "2025-01-29", None, "2025-03-02"]


@pytest.mark.parametrize(
    ("cells", "condition", "expected"),
    [
        (PRICES, {"below": 20}, [0, 5]),
        (PRICES, {"at_most": 20, "above": 5}, [0, 1]),
        (PRICES, {"at_least": 1000}, [2]),
        (["19,99", "25,50", "3"], {"below": 20}, [0, 2]),
        (["7.0", "7.50", "007", "8"], [7, 7.5], [0, 1]),
        (["Acme", "acme", "Bolt", None, ["Bolt", "ACME"]], {"not": "acme"}, [2, 3]),
        (["Acme", "Bolt", None, ["Bolt", "Cog"]], "bolt", [1, 3]),
        (["TRUE", "false", "yes", "0", "1", None], True, [0, 2, 4]),
        (DATES, {"within": "30d"}, [0, 1]),
        (DATES, {"at_most": date(2025, 2, 20), "above": date(2025, 1, 29)}, [0, 1]),
        (["20/02/2025", "01/02/2025", "02/01/2025"], {"within": "1mo"}, [0, 1]),
    ],
)
def test_a_condition(tmp_path, cells, condition, expected):
    config = config_for(tmp_path, ["x"], rules={"only": {"x": condition}})
    index = index_for(config, len(cells), {"x": cells})
    assert np.flatnonzero(index.listable).tolist() == expected
    assert index.removed["rules.only.x"].count == len(cells) - len(expected)


def test_new_items_need_no_attribute(tmp_path):
    config = config_for(tmp_path, lists={"new": {"rules": {"only": {"launch": {"within": "1w"}}}}})
    index = index_for(config, 3, {}, launch=[TODAY - 8.0, TODAY - 7.0, np.inf])
    assert index.listable.all() and index.listable_in("new").tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("cells", "condition", "setting", "expected"),
    [
        (["1.200", "15"], {"below": 20}, {"decimal": ","}, [False, True]),
        (
            ["01/02/2025", "02/01/2025"],
            {"within": "1mo"},
            {"time_format": "day-first"},
            [True, False],
        ),
        (
            ["01/02/2025", "02/01/2025"],
            {"within": "1mo"},
            {"time_format": "month-first"},
            [False, True],
        ),
    ],
)
def test_a_value_with_two_readings_needs_a_setting(tmp_path, cells, condition, setting, expected):
    rules = {"only": {"x": condition}}
    with pytest.raises(InputError, match=rf"two ways. Set inputs.items.{next(iter(setting))}"):
        index_for(config_for(tmp_path, ["x"], rules=rules), 2, {"x": cells})
    index = index_for(config_for(tmp_path, ["x"], item_input=setting, rules=rules), 2, {"x": cells})
    assert index.listable.tolist() == expected


def test_pins_that_break_a_cap_stop_a_check(tmp_path):
    rules = {"cap": {"x": 1}, "pin": [{"item": "i000"}, {"item": "i001", "rank": 2}]}
    with pytest.raises(InputError, match="pins 2 items of the x 'a', but its cap is 1"):
        index_for(config_for(tmp_path, ["x"], rules=rules), 2, {"x": ["a", "a"]}, strict=True)


def test_a_stray_word_among_numbers_fails_with_a_note(tmp_path):
    config = config_for(tmp_path, ["x"], rules={"only": {"x": {"below": 3}}})
    index = index_for(config, 21, {"x": ["1"] * 20 + ["#DIV/0!"]})
    assert index.listable.sum() == 20 and "such as '#DIV/0!', fail" in index.rule_notes[0]


def test_a_bound_on_words_is_refused(tmp_path):
    config = config_for(tmp_path, ["x"], rules={"only": {"x": {"below": 3}}})
    with pytest.raises(InputError, match="needs a number, but items have values like 'red'"):
        index_for(config, 2, {"x": ["1", "red"]})


def slot(**rules):
    return {"lists": {"slot": {"rules": rules}}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lists": {"slot": {"per": "kinds"}}}, "lists.slot.per.*did you mean 'kind'"),
        ({"lists": {"slot": {"shelves": 2}}}, "shelves needs `per`"),
        ({"lists": {"recommendations": {}}}, "is the default list"),
        ({"lists": {"slot": {"repeats": "no"}}}, "'allow', 'never' or 'only'"),
        ({"lists": {"a b": {}}}, "should match pattern"),
        (slot(only={"price": {"below": 3}}), "lists.slot.rules.*unknown attribute 'price'"),
        (slot(only={"kind": {"under": 3}}), "unknown key 'under'"),
        (slot(only={"kind": {"below": "3"}}), "must be a number"),
        (slot(only={"kind": date(2025, 1, 1)}), "compare a date with at_least"),
        (slot(only={"launch": {"below": 3}}), "launch is a date"),
        (slot(diversity={"brand": 0.5}), "unknown attribute 'brand'"),
        (slot(boost=[{"by": 2}]), "say which items"),
        (slot(boost=[{"only": {"brand": "a"}, "by": 2}]), "unknown attribute 'brand'"),
        (slot(pin=[{"item": "a"}]) | {"rules": {"deny": ["a"]}}, "'a' is kept out by rules.deny"),
        (slot(pin=[{"item": "a"}], allow=["b"]), "kept out by lists.slot.rules.allow"),
        (slot(pin=[{"item": "a", "rank": 11}]), "past the end of a list of 10"),
        (slot(pin=[{"item": "a"}]) | {"rules": {"pin": [{"item": "b"}]}}, "have one rank"),
        (slot(rotate={"after": 2, "within": "7d", "days": "mon"}), "no item can be listed on 2"),
        ({"holdout": {"share": 5}}, "less than 1"),
    ],
)
def test_the_config_refuses_what_cannot_work_on_any_data(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        config_for(tmp_path, ["kind"], **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (slot(pin=[{"item": "i009"}]), "'i009' cannot be shown, as the model of 2025-03-01 has no"),
        (slot(pin=[{"item": "i002"}]), "'i002' cannot be shown, as it is not available"),
        (slot(pin=[{"item": "i000"}], only={"kind": "b"}), "lists.slot.rules.only.kind keeps it"),
        (slot(only={"kind": "bb"}), "list slot is empty, as lists.slot.rules.only.kind leaves no"),
    ],
)
def test_what_cannot_work_today_stops_a_check_and_is_noted_at_night(tmp_path, settings, message):
    given = (config_for(tmp_path, ["kind"], **settings), 3, {"kind": ["a", "b", "b"]})
    with pytest.raises(InputError, match=message):
        index_for(*given, strict=True, listable=[True, True, False])
    index = index_for(*given, listable=[True, True, False])
    assert message in index.rule_notes[-1] and not index.policies["slot"].pins
