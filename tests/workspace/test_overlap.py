"""Nothing is written where an input is read from, nor over somebody else's files."""

import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.config.loading import load_config
from recsys.errors import ConfigError, InputError
from recsys.ingest.files import list_files
from recsys.pipeline.exporting import write_file
from recsys.workspace.folder import Workspace
from tests.shop import exit_code

EVENTS = "user,item\nu1,i1\n"
PAIR = {"user": "user", "item": "item"}


def configured(folder, events="events", name="shop.yaml", **settings):
    inputs = {"interactions": {"path": events, "columns": {**PAIR, "time": "time"}}}
    inputs |= settings.pop("inputs", {})
    text = json.dumps({"name": "shop", "workspace": "workspace", "inputs": inputs} | settings)
    (folder / name).write_text(text)
    return load_config(folder / name)


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(EVENTS)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def export(config, to):
    rows = pa.table({"user": ["exported"]})
    write_file(rows.to_batches(), rows.schema, to, config)


def lock(config):
    with Workspace(config).locked():
        pass


@pytest.fixture
def linked(tmp_path):
    """A config with every kind of input, some of them reached through links."""
    put(tmp_path, "events/a.csv", "disk/old/b.csv", "disk/c.csv", "posts/2024/p.csv")
    put(tmp_path, "map/m.csv", "stock/out.csv", "new.csv")
    (tmp_path / "events/old").symlink_to(tmp_path / "disk/old")
    (tmp_path / "events/c.csv").symlink_to(tmp_path / "disk/c.csv")
    (tmp_path / "disk/old/loop").symlink_to(tmp_path / "events")
    (tmp_path / "shortcut").symlink_to(tmp_path / "events")
    forum = {
        "path": "posts/*/p*.csv",
        "columns": {"user": "user", "time": "time", "text": "text"},
        "user_map": {"path": "map", "columns": {"source_user": "a", "user": "b"}},
    }
    users = {"table": f"parquet.`{tmp_path}/people`", "columns": {"user": "user"}}
    config = configured(
        tmp_path,
        name="shop.jsonl",
        inputs={"sources": {"forum": forum}, "users": users},
        rules={"deny": {"path": "stock", "columns": {"item": "item"}}},
        evaluation={"new_users": {"path": "new.csv"}},
    )
    lock(config)
    return config


@pytest.mark.parametrize(
    "to",
    [
        "events/a.csv",
        "events/new/lists.parquet",
        "stock/../events/lists.csv",
        "shortcut/lists.csv",
        "disk/old/lists.csv",
        "disk/c.csv",
        "posts/2025/picks.csv",
        "map/lists.csv",
        "stock/lists.csv",
        "people/lists.parquet",
        "new.csv",
        "shop.jsonl",
        "workspace/runs/20250101-000000-00000/tables/recommendations/more.parquet",
        "workspace/evaluations/results.csv",
    ],
)
def test_an_export_goes_neither_where_an_input_is_read_nor_among_the_workspaces_files(
    tmp_path, linked, to
):
    before = contents(tmp_path)
    with pytest.raises(InputError, match="Choose another place"):
        export(linked, tmp_path / to)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "to", ["lists.csv", "events.csv", "disk/lists.csv", "posts/2024/lists.csv", "workspace/a.csv"]
)
def test_an_export_may_go_beside_them(tmp_path, linked, to):
    export(linked, tmp_path / to)
    assert "exported" in (tmp_path / to).read_text()


@given(
    st.lists(st.sampled_from(["a", "b", "*", "**", "[ab]"]), max_size=2),
    st.sampled_from(["*.csv", "a*", "a", "**"]),
    st.lists(st.sampled_from(["a", "b", "c"]), max_size=3),
    st.sampled_from(["a.csv", "z.csv", "z.jsonl"]),
)
def test_an_export_is_refused_exactly_if_it_would_be_read(tmp_path_factory, above, last, to, name):
    folder = tmp_path_factory.mktemp("glob")
    put(folder, "data/a/a/a/a.csv", "data/b/c/z.csv")
    config = configured(folder, "/".join(["data", *above, last]))
    file = folder.joinpath("data", *to, name)
    try:
        export(config, file)
        refused = False
    except InputError:
        put(folder, file)
        refused = True
    try:
        read = [each.place for each in list_files(config.inputs.interactions.path)]
    except InputError:
        read = []
    assert refused == (file in read)


@pytest.mark.parametrize(
    ("events", "workspace"),
    [
        ("events", "events/work"),
        ("events", "events"),
        ("**/*.csv", "work"),
        ("events/**/*.parquet", "events/2024/work"),
        ("work/checked-inputs/a.csv", "work"),
        ("work/evaluation-*/*/a.csv", "work"),
    ],
)
def test_a_workspace_and_an_input_may_not_overlap(tmp_path, events, workspace):
    put(tmp_path, "events/a.csv", "work/checked-inputs/a.csv", "work/evaluation-cache/x/a.csv")
    config, before = configured(tmp_path, events, workspace=workspace), contents(tmp_path)
    with pytest.raises(ConfigError, match=r"workspace: the input .* overlaps"):
        lock(config)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("events", "workspace"),
    [
        ("events/*.csv", "events/work"),
        ("**/a.csv", "work"),
        ("events", "events/.work"),
        ("events", "."),
        ("events", "events-work"),
    ],
)
def test_a_workspace_may_lie_beside_an_input(tmp_path, events, workspace):
    put(tmp_path, "events/a.csv")
    for _ in range(2):
        lock(configured(tmp_path, events, workspace=workspace))


@pytest.mark.parametrize(
    ("events", "workspace"),
    [("s3://b/shop", "s3a://b/shop/work"), ("s3://b/work/runs/x/a.csv", "s3://b/work")],
)
def test_nor_may_they_overlap_at_a_uri(tmp_path, events, workspace):
    from recsys.workspace.overlap import check_workspace

    tracking = {"tracking_uri": "sqlite://"}
    check_workspace(configured(tmp_path, "s3://b/shop/*.csv", workspace=workspace, mlflow=tracking))
    with pytest.raises(ConfigError, match="overlaps"):
        check_workspace(configured(tmp_path, events, workspace=workspace, mlflow=tracking))


@pytest.mark.parametrize(
    "theirs",
    [
        "runs/20250101-000000-00000/notes.csv",
        "logs/spark-2020-01-01.log",
        "checked-inputs/a.csv",
        "evaluation-cache/a.csv",
        "mlflow.db",
        "live.json",
        "workspace.json",
    ],
)
def test_a_folder_with_somebody_elses_files_does_not_become_a_workspace(tmp_path, theirs):
    put(tmp_path, f"workspace/{theirs}")
    config, before = configured(tmp_path), contents(tmp_path)
    with pytest.raises(ConfigError, match="was not made by this recommender"):
        lock(config)
    assert contents(tmp_path) == before


def test_a_publish_target_is_not_an_input(tmp_path):
    put(tmp_path, "events/a.csv")
    with pytest.raises(ConfigError, match=r"publish: .* is where the input"):
        lock(
            configured(tmp_path, publish=[{"table": "a", "url": f"sqlite:///{tmp_path}/events/b"}])
        )
    items = {"items": {"table": "spark_catalog.default.`Lists`", "columns": {"item": "item"}}}
    with pytest.raises(ConfigError, match="lists is also an input"):
        configured(tmp_path, inputs=items, publish=[{"table": "lists"}])


def test_init_writes_no_config_among_the_events(tmp_path):
    put(tmp_path, "events/a.csv")
    assert exit_code("init", tmp_path / "events", "--to", tmp_path / "events/shop.yaml") == 2
    assert exit_code("init", tmp_path / "events/a.csv", "--to", tmp_path / "events/shop.yaml") == 0
