from collections import Counter
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from recsys.etl import baskets
from recsys.etl.baskets import best_partners
from recsys.spark.tasks import columns_of
from tests.tables import by_user

MINUTE = 1 / 1440


def cut_into_baskets(events, as_of):
    return pd.DataFrame(baskets.cut_into_baskets({n: events[n].to_numpy() for n in events}, as_of))


def cut(rows, columns=("user", "item", "time")):
    lines = cut_into_baskets(pd.DataFrame(rows, columns=list(columns)), 20_010)
    return sorted(lines.groupby("basket")["item"].agg(list))


def test_a_pause_of_over_half_an_hour_ends_a_visit():
    times = [0, 30, 60, 91, 91]
    rows = [(1, item, 20_000 + minutes * MINUTE) for item, minutes in enumerate(times)]
    assert cut([*rows, (2, 9, 20_000), (1, 0, 20_000)][::-1]) == [[0, 1, 2], [3, 4], [9]]


def test_whole_dates_give_a_basket_a_day_and_no_time_one_a_user():
    assert cut([(1, 0, 20_000), (1, 1, 20_000), (1, 2, 20_001)]) == [[0, 1], [2]]
    assert cut([(1, 0, 0.0), (1, 1, 0.0), (2, 2, 0.0)]) == [[0, 1], [2]]


def test_an_order_id_joins_neither_two_users_nor_two_days():
    rows = [
        (1, 0, 20_000.3, 7),
        (1, 1, 20_000.99, 7),
        (1, 2, 20_001.01, 7),
        (1, 3, 20_002.01, 7),
        (1, 4, 20_000.3, 8),
        (2, 5, 20_000.3, 7),
    ]
    assert cut(rows, ("user", "item", "time", "basket")) == [[0, 1, 2], [3], [4], [5]]


def test_a_huge_basket_is_cut_into_parts_that_weigh_little():
    rows = [(1, item, 0.0) for item in range(2500)] + [(2, 0, 0.0), (2, 1, 0.0)]
    lines = cut_into_baskets(pd.DataFrame(rows, columns=["user", "item", "time"]), 1)
    found = lines.groupby("basket")["weight"].agg(["size", "max"])
    assert found["size"].tolist() == [834, 833, 833, 2]
    assert found["max"].iloc[0] < found["max"].iloc[-1] / 100


def test_users_without_a_liked_event_have_no_basket():
    none = pd.DataFrame({"user": [1], "item": [1], "time": [0.0]})[:0]
    assert cut_into_baskets(none, 1).empty


@pytest.mark.parametrize("panel_pairs", [10**6, 150])
def test_partners_follow_the_equation_on_each_side_of_the_stock(spark, tmp_path, panel_pairs):
    random, n_items, keep = np.random.default_rng(0), 20, 3
    user = random.integers(70, size=400)
    events = pd.DataFrame({"user": user, "item": random.integers(18, size=400), "time": user * 3.0})
    lines, listable = cut_into_baskets(events, 210), np.arange(n_items) % 3 > 0
    index = SimpleNamespace(items=range(n_items), listable=listable)
    rows = by_user(spark, lines.assign(user=lines["basket"]))
    table, _ = best_partners(rows, columns_of, index, keep, tmp_path, panel_pairs)

    alone, together, count, weights = Counter(), Counter(), Counter(), []
    for number, items in events.groupby("user")["item"].agg(set).items():
        weight = (0.05 + 0.5 ** ((210 - 3 * number) / 120)) / len(items) ** 0.75
        weights.append(weight)
        alone.update(dict.fromkeys(items, weight))
        together.update(dict.fromkeys(permutations(items, 2), weight))
        count.update(permutations(items, 2))
    usual = alone.total() / len(lines)
    for item in range(n_items):
        scores = {
            other: together[item, other]
            / (alone[item] + 10 * usual)
            * n
            / (n + 5)
            * (1 - alone[other] / (sum(weights) + 10 * usual)) ** 2
            / (alone[other] / usual + 10) ** 0.1
            for other in range(n_items)
            if (n := count[item, other]) >= baskets.MIN_BASKETS
        }
        best = sorted(scores, key=scores.get, reverse=True)
        kept = [j for side in (0, 1) for j in [j for j in best if listable[j] == side][:keep]]
        own = slice(*table.starts[item : item + 2])
        assert table.neighbour[own].tolist() == [other for other in best if other in kept]
        assert table.similarity[own] == pytest.approx(
            [scores[other] for other in table.neighbour[own]], rel=1e-4
        )
