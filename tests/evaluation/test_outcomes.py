from math import isnan

import pandas as pd
import pyarrow as pa
import pytest

from recsys.api import Crossloop
from recsys.config.period import day_number
from recsys.data.policy import HoldoutShare
from recsys.errors import ConfigError, InputError, RefusedError
from recsys.evaluation.outcomes import measure, outcomes
from recsys.publish import list_log
from recsys.publish.list_log import ListLog, parts_of
from recsys.publish.pointer import Publisher
from tests.logged import Site, jan
from tests.shop import exit_code, night, tiny_shop

USERS = [f"u{n}" for n in range(200)]


def measured(site, events, newest=None):
    goals = pd.DataFrame(events, columns=["user", "item", "time"]).astype(object)
    goals["time"] = goals["time"].map(day_number).astype(float)
    spans = site.log.spans()
    n_parts = max(span.entry.parts for span in spans)
    part = parts_of(pa.array(goals["user"], "string"), n_parts)
    newest = day_number(newest) if newest else goals["time"].max()
    return measure(site.log, spans, newest, lambda wanted: goals[part == wanted])


def values(figures):
    rows = figures.fillna({"list": ""}).itertuples()
    return {(row.list, row.group, row.metric): (row.users, row.value) for row in rows}


def test_an_event_is_credited_to_the_lists_that_were_live(tmp_path, monkeypatch):
    monkeypatch.setattr(list_log, "USERS_PER_PART", 1)
    site = Site(tiny_shop(tmp_path, lists={"shelves": {}}).config())
    site.publish(jan(1), {"recommendations": {"u": "a", "v": "a"}, "shelves": {"u": "aa"}})
    site.publish(jan(2), {"recommendations": dict.fromkeys("uvw", "b"), "shelves": {"u": "c"}})
    site.publish(jan(3), {"recommendations": dict.fromkeys("uvwx", "d"), "shelves": {"v": "d"}})
    hits = [("u", "a", jan(1, 5)), ("u", "a", jan(1, 6)), ("w", "b", jan(2))]
    too_early_and_too_late = [("v", "b", jan(1, 23)), ("v", "a", jan(2, 1))]
    before_any_list = [("w", "a", jan(1, 9)), ("stranger", "a", jan(1, 9))]
    found = measured(site, hits + too_early_and_too_late + before_any_list)
    assert values(found.figures) == {
        ("recommendations", "model", "hit_rate"): (3, 2 / 3),
        ("recommendations", "model", "hits_per_user"): (3, 1),
        ("shelves", "model", "hit_rate"): (1, 1),
        ("shelves", "model", "hits_per_user"): (1, 2),
        ("", "model", "goal_rate"): (3, 1),
        ("", "model", "goals_per_user"): (3, 5 / 3),
    }
    assert set(found.figures["until"]) == {pd.Timestamp(jan(2, 1))}
    assert "show no causal lift. Set `holdout" in found.notes[-1]


def test_each_setting_of_the_holdout_is_a_period_of_its_own(tmp_path):
    shop = tiny_shop(tmp_path)
    site, lists = Site(shop.config()), dict.fromkeys(USERS, "a")
    for day, share in [(1, 0), (2, 0.3), (3, 0.01)]:
        site.config = shop.config(f"holdout.share={share}")
        site.publish(jan(day), lists)
    held = HoldoutShare(0.3).holds(USERS)
    events = [(user, "b", jan(day, 1)) for user in USERS for day in (1, 2, 3)]
    events += [(user, "b", jan(2, 2)) for user, out in zip(USERS, held, strict=True) if not out]
    found = measured(site, events)
    without, large, tiny = (values(rows) for _, rows in found.figures.groupby("since"))
    assert {group for _, group, _ in without} == {"model"}
    assert large["", "holdout", "goals_per_user"] == (held.sum(), 1)
    assert large["", "lift", "goals_per_user"] == (200, 1)
    assert tiny["", "model", "goals_per_user"][1] == 1
    assert "raised goal events per user: +100.0%" in found.notes[0]
    assert found.notes[1].startswith("From 2025-01-03 00:00: Too few users")


def test_no_later_events_an_empty_log_and_no_time(tmp_path):
    shop = tiny_shop(tmp_path, holdout={"share": 0.5})
    for setting, message in [("35d", "when `recsys run` publishes"), ("off", "keep_lists is off")]:
        with pytest.raises(InputError, match=message):
            outcomes(shop.config(f"keep_lists={setting}"))
    with pytest.raises(ConfigError, match=r"needs inputs\.interactions\.columns\.time"):
        outcomes(shop.config("inputs.interactions.columns.time=null"))
    site = Site(shop.config())
    site.publish(jan(5), dict.fromkeys(USERS, "a"))
    early = measured(site, [], newest=jan(4))
    assert early.figures.empty
    assert early.notes[0].startswith("No events yet after the published lists")
    only_views = values(measured(site, [], newest=jan(6)).figures)
    assert only_views["", "difference", "goal_rate"] == (200, 0)
    assert isnan(only_views["", "lift", "goal_rate"][1])


@pytest.mark.slow
def test_a_few_nights_with_rotation_and_a_holdout(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(list_log, "USERS_PER_PART", 10)
    shop = tiny_shop(
        tmp_path,
        users=40,
        timezone="Asia/Tokyo",
        holdout={"share": 0.4},
        lists={"home": {"rules": {"rotate": {"after": 2, "within": "7d"}}}},
    )
    events = shop.frames["interactions"].replace({"user": {"u1": "用户"}})
    events.to_csv(tmp_path / "interactions.csv", index=False)
    shown = {}
    for day in (20, 21, 22):
        shop.run(**night(day))
        shown[f"2025-01-{day}"] = shop.table("lists")
    first, second, third = (set(zip(t["user"], t["item"], strict=True)) for t in shown.values())
    in_model_group = set(shown["2025-01-22"].query("group == 'model'")["user"])
    worn = {pair for pair in first & second if pair[0] in in_model_group}
    assert worn
    assert not worn & third

    events.query("time < '2025-01-09' and user < 'u2'").to_csv(
        tmp_path / "interactions.csv", index=False
    )
    with pytest.raises(RefusedError):
        shop.run(**night(23))
    assert len(ListLog(shop.config()).spans()) == 3
    assert Publisher(shop.config()).mend() == []

    events = events[events["time"] < "2025-01-23"]
    events.to_csv(tmp_path / "interactions.csv", index=False)
    listed = pd.concat([rows.assign(time=day) for day, rows in shown.items()])
    users = listed.groupby("group")["user"].nunique()
    hits = listed.merge(events).groupby("group").size() / users
    assert exit_code("outcomes", shop.conf, "--to", tmp_path / "figures.csv") == 0
    assert "Only the holdout shows a causal lift" in capsys.readouterr().out
    for figures in (
        pd.read_csv(tmp_path / "figures.csv"),
        Crossloop(shop.config()).outcomes().figures,
    ):
        found = values(figures)
        for group in ("model", "holdout"):
            assert found["home", group, "hits_per_user"] == pytest.approx(
                (users[group], hits[group])
            )
            assert found["", group, "goals_per_user"] == (users[group], 3)
    assert not (tmp_path / "workspace" / "checked-inputs").exists()
