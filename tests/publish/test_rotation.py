from collections import defaultdict

import numpy as np
import pytest

from recsys.publish import list_log
from tests.logged import ITEMS, Site, jan
from tests.shop import tiny_shop

DEFAULT = "recommendations"


def rotating(folder, **rotate):
    return Site(tiny_shop(folder, rules={"rotate": rotate}).config())


@pytest.mark.parametrize("seed", range(3))
def test_it_rests_what_the_definition_says(tmp_path, monkeypatch, seed):
    """Users arrive, so later runs have more parts than earlier ones."""
    monkeypatch.setattr(list_log, "USERS_PER_PART", 4)
    random, weekly = np.random.default_rng(seed), {"after": 1, "within": "7d", "days": ["mon"]}
    rules = {"rotate": {"after": 3, "within": "6d"}}
    lists = {"mail": {"rules": {"rotate": weekly}}}
    site = Site(tiny_shop(tmp_path, rules=rules, lists=lists).config())
    dates = defaultdict(list)
    for day in range(1, 12):
        users = [f"u{n}" for n in range(2 * day)]
        made = {
            name: {user: random.choice(ITEMS, 3, replace=False).tolist() for user in users}
            for name in (DEFAULT, "mail")
        }
        site.publish(jan(day), made)
        for name, user in ((name, user) for name in made for user in users):
            for item in made[name][user]:
                if 4 <= day < 10 if name == DEFAULT else day == 6:
                    dates[name, user, item].append(day)
    done = [(u, random.choice(ITEMS), int(random.integers(1, 10))) for u in users * 3]
    wanted = {
        (name, user, item)
        for (name, user, item), days in dates.items()
        if len(days) >= (3 if name == DEFAULT else 1)
        and not any((u, i) == (user, item) and day >= days[0] for u, i, day in done)
    }
    assert {name for name, *_ in wanted} == {DEFAULT, "mail"}
    assert site.rested(jan(10), users, [(u, i, jan(day)) for u, i, day in done]) == wanted


def test_a_date_counts_once_and_the_small_hours_do_not_count(tmp_path):
    site = rotating(tmp_path, after=2, within="7d")
    site.publish(jan(1), {"u": "ab"}, at=jan(1, 3))
    site.publish(jan(1), {"u": "abc"}, at=jan(1, 9))
    site.publish(jan(2), {"u": "cd"}, at=jan(2, 3))
    assert site.rested(jan(3), ["u"]) == {(DEFAULT, "u", "c")}
    assert site.rested(jan(3), ["u"], [("u", "c", jan(1, 6))]) == {(DEFAULT, "u", "c")}
    assert site.rested(jan(3), ["u"], [("u", "c", jan(1, 10))]) == set()
    assert site.rested(jan(3), ["u"], [("u", "c", jan(1))]) == set(), "it has only a date"


def test_a_list_that_stays_live_counts_every_day(tmp_path):
    site = rotating(tmp_path, after=3, within="7d")
    site.publish(jan(1), {"u": "a", "gone": "a"})
    assert site.rested(jan(3), ["u"]) == set()
    assert site.rested(jan(4), ["u"]) == {(DEFAULT, "u", "a")}


def test_a_rerun_does_not_see_its_own_date_even_if_that_went_live_the_day_before(tmp_path):
    site = rotating(tmp_path, after=1, within="7d")
    site.publish(jan(2), {"u": "a"}, at=jan(1, 20), as_of_given=False)
    site.publish(jan(3), {"u": "b"}, at=jan(2, 20), as_of_given=False)
    assert site.rested(jan(3), ["u"]) == {(DEFAULT, "u", "a")}
