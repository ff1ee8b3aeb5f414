"""Whole nights on a generated log, through the commands."""

import re
from dataclasses import replace
from datetime import date, timedelta

import pandas as pd
import pytest
import yaml

from benchmarks.spoilers import DAY, SPOILERS, Export
from recsys.generator import Scale, generate
from tests.shop import Shop, exit_code

TONIGHT = date(2025, 3, 25)
REASONS = {
    "nearly_all_out_of_stock": "items that may be listed shrank sharply",
    "user_and_item_swapped_lately": "swapped columns",
    "items_file_cut_short": r"rows in items shrank sharply, from \d+ to 20",
    "user_ids_as_floats": r"another spelling, such as '(u\d+)\.0' for '\1'",
    "new_accounts_push_an_item": "fake accounts",
    "last_days_delivered_50_times": "delivered again",
    "dead_feed_with_an_ancient_row": "stale: no row for 60 days",
}
SLOW_REASONS = {
    "nearly_all_expired": "items that may be listed shrank sharply",
    "user_ids_as_floats_lately": "another spelling",
    "user_keys_dealt_out_anew": "histories do not carry on",
    "a_few_new_accounts_push_an_item": "suddenly in .* of the lists",
    "best_sellers_out_of_stock": "of the recent choices are of items that may be listed",
    "everyone_is_a_guest_lately": "dominated by the user 'guest'",
    "stock_file_cut_short": "the file of rules.deny shrank sharply",
    "everything_back_in_stock": "rules.deny names only 0 items",
    "end_dates_lost": "items.available_until has lost its values",
    "users_file_full_of_test_accounts": "rows in users grew implausibly",
    "whole_log_delivered_twice": "interactions grew implausibly",
}


@pytest.fixture(scope="module")
def log(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    generate(folder, Scale(users=400, items=300, events=15_000, posts=10, days=100))
    events = pd.read_parquet(folder / "interactions", columns=["user", "item", "time"])
    return events.assign(time=(events["time"] - pd.Timestamp(0, tz="UTC")) // pd.Timedelta("1s"))


def run(folder, night, *options):
    settings = {"name": "gate", "workspace": "workspace", "ranking": {"model": "timepop"}}
    (folder / "shop.yaml").write_text(yaml.safe_dump(settings | night.write(folder / "export")))
    return exit_code("run", folder / "shop.yaml", "--as-of", night.as_of, *options)


@pytest.fixture(scope="module")
def published(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    assert run(folder, Export.of(log, TONIGHT - timedelta(days=1)).with_tables()) == 0
    return Shop(folder, {})


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *REASONS.items(),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in SLOW_REASONS.items()),
    ],
)
def test_a_spoilt_night_is_refused_with_its_cause(log, published, name, reason, capsys):
    live, night = published.live.id, SPOILERS[name](Export.of(log, TONIGHT).with_tables())
    assert run(published.folder, night, "--no-publish") == 3
    message = capsys.readouterr().err
    assert re.search(reason, message), message
    assert f"Run {live} stays live" in message and "`recsys promote" in message
    is_barring = re.search("out_of_stock|expired", name)
    assert bool(is_barring) == ("denied or expired by now" in message)


def test_the_clean_night_after_a_bad_one_that_was_promoted_passes(log, tmp_path):
    before, tonight, after = (Export.of(log, TONIGHT + timedelta(days=n)) for n in (-1, 0, 1))
    fakes = SPOILERS["new_accounts_push_an_item"](tonight.with_tables()).events
    assert run(tmp_path, before) == 0
    assert run(tmp_path, replace(tonight, events=fakes)) == 3
    assert exit_code("promote", tmp_path / "shop.yaml") == 0
    assert run(tmp_path, after) == 0
    assert Shop(tmp_path, {}).live.record.as_of == after.as_of


def test_promote_settles_a_lasting_fall_and_then_a_lasting_silence(log, tmp_path, capsys):
    fall, day = date(2025, 3, 20), log["time"] // DAY
    fallen = log[(log["time"] < Export.of(log, fall).end) | (day.groupby(day).cumcount() < 3)]

    def night(days):
        return run(tmp_path, Export.of(fallen, fall + timedelta(days=days)))

    assert [night(0), night(3)] == [0, 3]
    assert "lost its usual volume" in capsys.readouterr().err
    assert exit_code("promote", tmp_path / "shop.yaml") == 0
    assert [night(4), night(9), night(60)] == [0, 0, 3]
    assert exit_code("promote", tmp_path / "shop.yaml") == 0
    assert night(61) == 0
    assert "A promotion has accepted this" in capsys.readouterr().err


def test_a_night_without_validation_does_not_replace_one_with_it(log, published, capsys):
    night, options = Export.of(log, TONIGHT).with_tables(), ["--no-publish"]
    assert run(published.folder, night, *options, "--set", "training.validation=false") == 3
    assert "existing users has 0 users" in capsys.readouterr().err
    assert run(published.folder, night, *options) == 0
