import os
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest

from recsys import __version__
from recsys.pipeline import checking
from recsys.training.setup import runtime_for
from recsys.workspace.folder import Workspace
from tests.processes import family, started, wait_for
from tests.shop import HOSTILE, exit_code, tiny_shop

AS_TEXT = {"dtype": {"user": str}}


def test_show_prints_titles_as_text(shop, capsys):
    assert exit_code("show", shop.conf, "007") == 0
    printed = capsys.readouterr().out
    assert "[/bold]" in printed
    assert all(item in printed for item in shop.table().query("user == '007'")["item"])
    assert exit_code("show", shop.conf, "07") == 2


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("lists.csv", lambda file: pd.read_csv(file, keep_default_na=False, **AS_TEXT)),
        ("lists.jsonl", lambda file: pd.read_json(file, lines=True, **AS_TEXT)),
        ("lists.parquet", pd.read_parquet),
    ],
)
def test_export_keeps_ids_exact(shop, tmp_path, name, read):
    assert exit_code("export", shop.conf, "--to", tmp_path / name) == 0
    exported = read(tmp_path / name).sort_values(["user", "item"], ignore_index=True)
    assert list(exported.columns) == list(shop.table().columns)
    keys = ["user", "item", "rank", "score"]
    pd.testing.assert_frame_equal(exported[keys], shop.table()[keys], check_dtype=False)


def test_export_adds_titles_after_the_usual_columns(shop, tmp_path):
    titles, to = shop.frames["items"].set_index("item")["title"], tmp_path / "similar.csv"
    assert exit_code("export", shop.conf, "--table", "similar_items", "--to", to, "--titles") == 0
    rows = pd.read_csv(to)
    assert list(rows) == [*shop.table("similar_items"), "title", "similar_title"]
    for item, title in [("item", "title"), ("similar_item", "similar_title")]:
        assert list(rows[title]) == list("'" + rows[item].map(titles))
    assert exit_code("export", shop.conf, "--table", "user_embeddings", "--to", to, "--titles") == 2


def test_predict_keeps_the_rows_and_guards_prose_but_not_ids(shop, tmp_path):
    listed = shop.table().merge(shop.before("interactions")[["item"]]).iloc[0]
    pairs = {
        "user": [listed["user"], "-1", "007"],
        "item": [listed["item"], "i5", "?"],
        "title": HOSTILE,
    }
    pd.DataFrame(pairs).to_csv(tmp_path / "pairs.csv", index=False)
    assert (
        exit_code("predict", shop.conf, tmp_path / "pairs.csv", "--to", tmp_path / "out.csv") == 0
    )
    rated = pd.read_csv(tmp_path / "out.csv", **AS_TEXT)
    assert rated["user"].tolist() == pairs["user"]
    assert rated["predicted_rating"][0] == pytest.approx(listed["predicted_rating"])
    assert rated["rating_basis"].tolist() == ["history", "unknown_user", "unknown_item"]
    assert rated["title"].str.startswith("'=1+1").all()


def test_export_never_overwrites_an_input(shop):
    before = (shop.folder / "items.csv").read_bytes()
    assert exit_code("export", shop.conf, "--to", shop.folder / "items.csv") == 2
    assert (shop.folder / "items.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", "--set", "inputs.interactions.path=gone.csv"], "gone.csv"),
        (["run", "--set", "inputs.interactions.columns.user=member"], "member"),
        (["run", "--set", "ranking.modle=pop"], "modle"),
        (["show", "u1"], "Nothing is published"),
        (["evaluate", "--models", "tdcn"], "tdcn needs"),
    ],
)
def test_a_mistake_ends_in_one_line_and_exit_code_2(spark, tmp_path, capsys, arguments, named):
    assert exit_code(arguments[0], tiny_shop(tmp_path).conf, *arguments[1:]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line


def test_init_names_its_blanks_and_no_command_goes_past_them(tmp_path, capsys):
    file, conf = tmp_path / "a.csv", tmp_path / "a.yaml"
    file.write_bytes("user,item\nJürgen,a\n".encode("cp1252"))
    assert exit_code("init", file, "--to", conf) == 0
    assert "Left blank: inputs.interactions.encoding" in capsys.readouterr().out
    for command, *arguments in [["check"], ["run"], ["show", "Jürgen"]]:
        assert exit_code(command, conf, *arguments) == 2
        assert "inputs.interactions.encoding: is blank" in " ".join(capsys.readouterr().err.split())
    conf.unlink()
    assert exit_code("init", file, "--to", conf, "--encoding", "cp1252", "--set", "top_n=3") == 0
    assert all(line in conf.read_text() for line in ["encoding: cp1252\n", "top_n: 3\n"])


def test_init_then_check(spark, tmp_path, capsys):
    tiny_shop(tmp_path)
    arguments = ("init", tmp_path / "interactions.csv", "--to", tmp_path / "new.yaml")
    assert exit_code(*arguments) == 0
    assert exit_code(*arguments) == 2
    assert exit_code("check", tmp_path / "new.yaml") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "interactions 360 12 50 2025-01-01 to 2025-01-30" in printed
    assert "Lists: unified. Ratings: none." in printed


def problems_named(capsys, shop, *overrides):
    assert exit_code("check", shop.conf, *(f"--set={each}" for each in overrides)) == 2
    lines = capsys.readouterr().err.splitlines()
    assert all(line.startswith("Error: ") for line in lines)
    return lines


def assert_one_line_each(lines, named):
    assert [sum(each in line for line in lines) for each in named] == [1] * len(named), lines
    assert len(lines) == len(named), lines


WITHOUT_INPUTS = {
    "topn=5": "unknown key 'topn'",
    "sed=1": "unknown key 'sed'",
    "top_n=0": "top_n: ",
    "timezone=Mars": "unknown time zone",
    "topics={cuont: 5}": "'cuont'",
    "topics.sweeps=0": "topics.sweeps",
    "ranking.settings={intervls: 2}": "unknown setting 'intervls'",
    "ranking.settings.count_launch_day=3": "ranking.settings.count_launch_day",
    "rating.model=rtl": "unknown model 'rtl'",
    "evaluation.models=[pop, esae]": "unknown model 'esae'",
    "publish=[{table: t}, {table: t}]": "named twice",
}


@pytest.mark.parametrize(
    "more",
    [
        {
            "inputs.interactions.encoding=klingon": "unknown encoding",
            "rules.cap={brand: 1}": "unknown attribute 'brand'",
            "rules.deny={path: 3, columns: {item: id}}": "must be a path",
            "feedback.had=[buy]": "feedback needs",
            "rating.settings={}": "rating.model needs",
        },
        {"inputs.interactions.columns.item=[]": "columns.item", "name=/": "name: use"},
    ],
)
def test_check_names_all_of_a_configs_problems_without_spark(tmp_path, capsys, monkeypatch, more):
    monkeypatch.delattr(checking, "start_spark_for")
    mistakes = WITHOUT_INPUTS | more
    assert_one_line_each(problems_named(capsys, tiny_shop(tmp_path), *mistakes), mistakes.values())


def test_check_names_all_of_the_datas_problems(spark, tmp_path, capsys):
    shop = tiny_shop(tmp_path, feedback={"predict": ["byu"], "scale": [1, 5]})
    rows = shop.frames["interactions"].assign(event="buy", rating=[9, *[3] * 359])
    rows.to_csv(tmp_path / "interactions.csv", index=False)
    mistakes = {
        "inputs.interactions.columns.event=event": "unknown event type 'byu'",
        "inputs.interactions.columns.rating=rating": "outside `feedback.scale",
        "inputs.items={path: lost.csv, columns: {item: id}}": "lost.csv",
        "rules.deny={path: gone.csv, columns: {item: id}}": "gone.csv",
    }
    assert_one_line_each(problems_named(capsys, shop, *mistakes), mistakes.values())


def test_attributes_that_nothing_uses_are_named(spark, tmp_path, capsys):
    shop = tiny_shop(tmp_path, rules={"cap": {"brand": 9}})
    (tmp_path / "items.csv").write_text("id,brand,size\ni1,a,b\n")
    columns = "{item: id, attributes: {brand: brand, size: size}}"
    items = f"inputs.items={{path: items.csv, columns: {columns}}}"
    assert exit_code("check", shop.conf, "--set", items) == 0
    (note,) = [line for line in capsys.readouterr().out.splitlines() if "attributes" in line]
    assert "Nothing uses inputs.items.columns.attributes.size. timepop learns from none" in note
    users = "inputs.users={path: u.csv, columns: {user: id, attributes: {age: age}}}"
    (note,) = checking.unused_attributes(shop.config(items, users, "ranking.model=unified"))
    assert "inputs.users.columns.attributes.age. Set `learn: true`" in note


def test_version(capsys):
    assert exit_code("--version") == 0
    assert capsys.readouterr().out == f"Crossloop {__version__}\n"


def test_a_count_that_starts_again_is_another_pass(tmp_path):
    seen = []
    runtime = runtime_for(tiny_shop(tmp_path).config(), lambda *step: seen.append(step[:2]))
    for label, done in [("a", 1), ("a", 2), ("b", 1), ("a", 1), ("a", 2)]:
        runtime.progress(label, done, 2)
    assert seen == [("a", 1), ("a", 2), ("b", 1), ("a, pass 2", 1), ("a, pass 2", 2)]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_a_run_with_one_line_and_leaves_nothing_running(tmp_path, number, code):
    shop = tiny_shop(tmp_path)
    # A shell starts its background jobs with SIGINT ignored.
    program = "import signal as s, recsys.cli as c; s.signal(2, s.default_int_handler); c.main()"
    with started([sys.executable, "-c", program, "run", shop.conf], tmp_path) as process:
        wait_for(lambda: list(tmp_path.glob("workspace/runs/*/inputs/interactions")), process)
        (jvm,) = [each for each in family(process) if each.name() == "java"]
        os.kill(process.pid, number)
        assert process.wait(60) == code
        assert not psutil.pid_exists(jvm.pid)
        assert process.stdout.read().splitlines() == [f"Stopped by {number.name}."]
    with Workspace(shop.config()).locked():
        assert shop.live is None


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (["--help"], {"numpy", "pydantic", "fsspec", "mlflow", "pyspark"}),
        (["show", "CONF", "007"], {"mlflow", "pyspark"}),
        (["status", "CONF"], set()),  # MLflow imports PySpark itself
    ],
)
def test_light_commands_import_nothing_heavy(shop, arguments, unused):
    program = "import sys, atexit, recsys.cli as c; atexit.register(lambda: print(*sys.modules))"
    words = [shop.conf if each == "CONF" else each for each in arguments]
    command = [sys.executable, "-c", f"{program}; c.main()", *words]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    loaded = set(printed.splitlines()[-1].split())
    assert loaded & {"recsys.spark", "torch", "numba", "matplotlib", *unused} == set()
