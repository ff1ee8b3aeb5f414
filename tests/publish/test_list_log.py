from math import inf

import pyarrow.parquet as pq
import pytest

from recsys.config.period import day_number
from recsys.errors import ConfigError, CrossloopError, InputError
from recsys.publish import list_log
from recsys.publish.followers import Followers
from recsys.publish.pointer import Publisher
from recsys.workspace.folder import Pointer
from recsys.workspace.overlap import check_destination, check_workspace
from tests.logged import Site, jan
from tests.shop import tiny_shop

EVERYONE = {f"user {n}": "ab" for n in range(20)}
BUT_ONE = {user: items for user, items in EVERYONE.items() if user != "user 7"}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(list_log, "USERS_PER_PART", 5)
    return Site(tiny_shop(tmp_path).config())


def timeline(site):
    start = day_number(jan(0))
    spans = site.log.spans()
    return [(e.run, round(e.since - start, 3), round(until - start, 3)) for e, until in spans]


def users_in_files(folder):
    """Dictionaries included, which can hold a value that no row has."""
    tables = [pq.read_table(file, read_dictionary=["user"]) for file in folder.rglob("*.parquet")]
    return {u for t in tables for chunk in t["user"].chunks for u in chunk.dictionary.to_pylist()}


def test_named_lists_and_the_default_one_are_logged_with_their_groups(tmp_path, site):
    site = Site(tiny_shop(tmp_path, lists={"home": {}}, holdout={"share": 0.4}).config())
    site.publish(jan(1), {"recommendations": EVERYONE, "home": dict.fromkeys(EVERYONE, "c")})
    ((entry, _),) = site.log.spans()
    rows = site.logged(entry)
    assert entry.parts == 4
    assert rows.groupby(["list", "item", "rank"]).size().to_dict() == {
        ("home", "c", 1): 20,
        ("recommendations", "a", 1): 20,
        ("recommendations", "b", 2): 20,
    }
    assert rows["group"].nunique() == 2
    assert (rows.groupby("user")["group"].nunique() == 1).all()
    assert site.log.folder.stat().st_mode & 0o077 == 0


def test_in_a_replay_lists_count_from_their_moment_and_a_rollback_takes_their_place(site):
    first, second = (site.publish(jan(day), EVERYONE) for day in (1, 2))
    site.publish(jan(3), EVERYONE)
    site.go_live(second)
    last = site.publish(jan(4, 12), EVERYONE)
    assert timeline(site) == [
        (first.id, 1, 2),
        (second.id, 2, 3),
        (second.id, 3, 4.5),
        (last.id, 4.5, inf),
    ]


def test_in_production_lists_count_from_when_the_pointer_moved(site):
    first = site.publish(jan(1), EVERYONE, at=jan(1, 3))
    second = site.publish(jan(2), EVERYONE, at=jan(2, 3))
    refresh = site.publish(jan(2), EVERYONE, at=jan(5, 6), refreshes=second)
    site.go_live(first, at=jan(5, 12))
    site.go_live(refresh, at=jan(5, 18))
    lagging = site.publish(jan(4), EVERYONE, at=jan(6, 3), as_of_given=False)
    assert [(run, since) for run, since, _ in timeline(site)] == [
        (first.id, 1.125),
        (second.id, 2.125),
        (refresh.id, 5.25),
        (first.id, 5.5),
        (refresh.id, 5.75),
        (lagging.id, 6.125),
    ]


def test_a_mistyped_year_neither_empties_the_log_nor_hides_later_lists(site):
    first = site.publish(jan(1), EVERYONE, at=jan(1, 3))
    site.publish(jan(2).replace(year=2035), EVERYONE, at=jan(2, 3))
    last = site.publish(jan(3), EVERYONE, at=jan(3, 3))
    assert timeline(site) == [(first.id, 1.125, 3.125), (last.id, 3.125, inf)]


def test_a_run_that_a_kill_kept_out_is_logged_before_a_rollback(site, monkeypatch):
    first, second = site.publish(jan(1), EVERYONE, at=jan(1, 3)), site.run(jan(2), EVERYONE)
    with site.workspace.locked():
        site.workspace.point(Pointer(run=second.id, earlier=[first.id]))
    (site.log.folder / second.id).mkdir()
    (site.log.folder / second.id / "part-0.parquet").write_text("cut short")
    monkeypatch.setattr(Publisher, "_moved_by_hand", lambda *_: None)
    Publisher(site.config).rollback()
    entry = site.log.spans()[-1].entry
    assert entry.run == second.id
    assert len(site.logged(entry)) == 40


def test_old_lists_go_and_turning_the_log_off_empties_it(tmp_path):
    shop = tiny_shop(tmp_path, keep_lists="3d")
    site = Site(shop.config())
    runs = [site.publish(jan(day), EVERYONE).id for day in (1, 2, 4, 5, 6)]
    assert [run for run, *_ in timeline(site)] == runs[1:]
    assert sorted(each.name for each in site.log.folder.glob("2*")) == runs[1:]
    site.config = shop.config("keep_lists=off")
    site.go_live(site.workspace.live())
    assert timeline(site)
    site.publish(jan(7), EVERYONE)
    assert [each.name for each in site.log.folder.iterdir()] == [".crossloop-list-log"]


def test_a_removed_user_leaves_and_only_their_files_are_rewritten(site):
    def versions():
        return {file: file.stat().st_mtime_ns for file in site.log.folder.glob("*/*.parquet")}

    site.publish(jan(1), EVERYONE)
    before = versions()
    site.publish(jan(2), EVERYONE)
    assert before.items() <= (before := versions()).items()
    site.publish(jan(3), BUT_ONE)
    assert users_in_files(site.log.folder) == set(BUT_ONE)
    assert len(before.items() - versions().items()) == 2
    assert [len(site.logged(entry)) for entry, _ in site.log.spans()] == [38] * 3


def test_runs_on_older_inputs_neither_remove_a_newcomer_nor_bring_back_a_removed_user(site):
    first, shadow = site.publish(jan(1), EVERYONE), site.run(jan(2), EVERYONE)
    site.publish(jan(3), BUT_ONE | {"new": "a"})
    site.publish(jan(4), BUT_ONE | {"new": "a"})
    for run in (first, site.run(jan(5), EVERYONE, refreshes=first), shadow):
        site.go_live(run)
        assert users_in_files(site.log.folder) == {*BUT_ONE, "new"}
        assert "new" in set(site.logged(site.log.spans()[1].entry)["user"])


def test_a_promoted_backfill_removes_only_those_who_are_in_no_row(site):
    site.publish(jan(8), EVERYONE | {"new": "a"})
    site.publish(jan(9), EVERYONE | {"new": "a"})
    site.publish(jan(2), BUT_ONE, later_users=["new"])
    assert set(site.logged(site.log.spans()[0].entry)["user"]) == {*BUT_ONE, "new"}
    site.publish(jan(10), BUT_ONE)
    assert users_in_files(site.log.folder) == set(BUT_ONE)


def test_a_users_own_folder_of_that_name_is_left_alone(site):
    with site.workspace.locked():
        theirs = site.workspace.folder / "list-log" / "20240101-000000-00000" / "mine.csv"
        theirs.parent.mkdir(parents=True)
        theirs.write_text("mine")
    modes = [each.stat().st_mode for each in (theirs, *theirs.parents[:2])]
    site.publish(jan(1), EVERYONE)
    assert site.log.folder.name == "list-log-2"
    assert [each.stat().st_mode for each in (theirs, *theirs.parents[:2])] == modes
    check_destination(theirs, [])
    with pytest.raises(InputError, match="keeps its own files there"):
        check_destination(site.log.folder / "lists.csv", [])
    theirs.parents[1].rename(site.workspace.folder / "elsewhere")
    assert timeline(site)


def test_an_input_in_the_log_and_a_rotation_beyond_it_are_refused(tmp_path):
    shop = tiny_shop(tmp_path, rules={"rotate": {"after": 2, "within": "6w"}})
    for setting in ("keep_lists=35d", "keep_lists=off"):
        with pytest.raises(ConfigError, match=r"rules\.rotate .* keep_lists"):
            shop.config(setting)
    inside = shop.config("keep_lists=42d", "inputs.interactions.path=workspace/list-log/*.csv")
    with pytest.raises(ConfigError, match="overlaps"):
        check_workspace(inside)


def test_a_damaged_log_is_named_and_does_not_stop_a_rollback(site):
    site.publish(jan(1), EVERYONE)
    (site.log.folder / "log.json").write_text("{")
    Followers(site.config, site.workspace).before_move()
    with pytest.raises(CrossloopError, match=r"log\.json is lost or damaged"):
        site.publish(jan(2), EVERYONE)
