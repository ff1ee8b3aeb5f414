"""What another account can read and write, tried as that account."""

import grp
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from recsys.errors import ConfigError
from recsys.pipeline import Monitor
from recsys.storage import make_folder
from recsys.workspace.folder import Workspace
from tests.shop import Shop, exit_code, night, tiny_shop

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="acting as another account needs root")
STRANGER, TEAM = 61_001, 61_002


@pytest.fixture
def folder():
    """Open to all, unlike pytest's own."""
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory() as made:
        Path(made).chmod(0o755)
        yield Path(made)
    assert os.umask(before) == 0o022


def as_another(*command, groups=()):
    account = {"user": STRANGER, "group": STRANGER, "extra_groups": groups, "cwd": "/"}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **account)


def files_in(folder):
    return {file for file in folder.rglob("*") if file.is_file() and file.stat().st_size}


def readable(folder, groups=()):
    """By name, so a folder that cannot be listed hides nothing."""
    trying = 'for file; do [ -r "$file" ] && echo "$file"; done'
    found = as_another("sh", "-c", trying, "sh", *files_in(folder), groups=groups)
    return set(map(Path, found.stdout.splitlines()))


def meant_for_readers(workspace):
    tables = {file for run in workspace.glob("runs/*/tables") for file in files_in(run)}
    return tables | set(workspace.glob("*.json"))


def test_others_read_the_tables_and_at_no_time_anything_else(spark, folder):
    shop, workspace, exposed = tiny_shop(folder), folder / "workspace", set()

    class Watching(Monitor):
        @contextmanager
        def stage(self, title):
            yield
            exposed.update(readable(workspace) - meant_for_readers(workspace))

    shop.run(**night(30), monitor=Watching())
    assert not exposed
    assert readable(workspace) == meant_for_readers(workspace)
    assert readable(shop.live.table("recommendations"))
    assert exit_code("export", shop.conf, "--to", folder / "out" / "lists.csv") == 0
    assert readable(folder / "out")
    os.seteuid(STRANGER)
    try:
        assert len(shop.table()) == 120
    finally:
        os.seteuid(0)


@pytest.mark.parametrize(
    ("activity", "file"),
    [
        ("check", "checked-inputs/interactions/part"),
        ("evaluation", "evaluation-cache/key/part"),
        ("evaluation", "evaluations/today/report.html"),
        ("evaluation", "mlflow.db"),
        ("run", "logs/spark-2025-01-01.log"),
    ],
)
def test_what_a_command_writes_is_private_from_the_start(folder, activity, file):
    with (workspace := Workspace(tiny_shop(folder).config())).locked(activity):
        make_folder((workspace.folder / file).parent)
        (workspace.folder / file).write_text("histories")
        assert readable(workspace.folder) == {workspace.folder / "workspace.json"}


def test_an_open_workspace_is_closed_then_shared_with_a_group_and_closed_again(folder):
    shop = Shop(shutil.copytree(Path(__file__).parents[1] / "formats" / "1", folder / "old"), {})
    workspace = shop.folder / "workspace"
    left = ["mlflow.db", "mlflow-artifacts/1/model", "frames/interactions/rows", "logs/spark-1.log"]
    for name in (*left, "mine.csv"):
        make_folder((workspace / name).parent)
        (workspace / name).write_text("histories")
    subprocess.run(["chmod", "-R", "a+rX", shop.folder], check=True)
    for shared in (False, True, False):
        with Workspace(shop.config(*[f"share.group={TEAM}"] * shared)).locked():
            shop.live.save()
            for_all = meant_for_readers(workspace) | {workspace / "mine.csv"}
            assert readable(workspace) == for_all
            assert readable(workspace, [TEAM]) == (files_in(workspace) if shared else for_all)
            assert as_another("touch", shop.live.model / "new", groups=[TEAM]).returncode


def test_executors_of_the_group_can_write_in_a_run_and_nobody_else(folder):
    config = tiny_shop(folder, share={"group": TEAM, "write": True}).config()
    with (workspace := Workspace(config)).locked():
        deep = workspace.new_run("key").features / "datasets"
        make_folder(deep)
        assert as_another("touch", deep / "part").returncode
        assert as_another("touch", deep / "part", groups=[TEAM]).returncode == 0


def test_sparks_scratch_files_are_private(spark):
    spark.range(9).repartition(2).count()
    (scratch,) = Path(spark.sparkContext.getConf().get("spark.local.dir")).glob("blockmgr-*")
    assert files_in(scratch)
    assert as_another("ls", str(scratch)).returncode


def test_a_group_goes_by_name_and_must_exist(folder):
    with Workspace(tiny_shop(folder, share={"group": grp.getgrgid(1).gr_name}).config()).locked():
        assert (folder / "workspace" / "mlflow.db").stat().st_gid == 1
    unknown = Workspace(tiny_shop(folder, share={"group": "no such"}).config())
    with pytest.raises(ConfigError, match="no group 'no such'"), unknown.locked():
        pass
