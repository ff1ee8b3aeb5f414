import pandas as pd
import pytest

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


def test_init_then_check(spark, tmp_path, capsys):
    tiny_shop(tmp_path)
    arguments = ("init", tmp_path / "interactions.csv", "--to", tmp_path / "new.yaml")
    assert exit_code(*arguments) == 0
    assert exit_code(*arguments) == 2
    assert exit_code("check", tmp_path / "new.yaml") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "interactions 360 12 50 2025-01-01 to 2025-01-30" in printed
    assert "Lists: unified. Ratings: none." in printed
