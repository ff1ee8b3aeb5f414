from datetime import date
from pathlib import Path

import pytest

from recsys.config.loading import load_config
from recsys.config.period import Period
from recsys.errors import ConfigError
from recsys.evaluation.model_specs import choose_models
from recsys.models.base import Runtime
from recsys.training.setup import check_models

SMALLEST = """name: a
workspace: w
inputs:
  interactions: {path: d/x.csv, columns: {user: u, item: i}}
"""
TIME, RATING = (f"inputs.interactions.columns.{name}=c{name}" for name in ("time", "rating"))


@pytest.fixture
def conf(tmp_path):
    (tmp_path / "c.yaml").write_text(SMALLEST)
    return tmp_path / "c.yaml"


def test_paths_start_at_the_config_file(conf):
    config = load_config(conf)
    assert config.workspace == conf.parent / "w"
    assert config.inputs.interactions.path == conf.parent / "d" / "x.csv"


@pytest.mark.parametrize(
    ("overrides", "models"),
    [
        ([], ("listwise-mf", None)),
        ([TIME], ("unified", None)),
        ([TIME, RATING], ("unified", "rlt")),
        ([RATING, "ranking.model=none"], (None, "rlt")),
        ([RATING, "rating.model=none"], ("listwise-mf", None)),
    ],
)
def test_what_is_mapped_decides_what_runs(conf, overrides, models):
    config = load_config(conf, overrides)
    assert (config.ranker, config.rater) == models


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("topn=5", "unknown key 'topn'; did you mean 'top_n'"),
        ("topics.cuont=5", "topics: unknown key 'cuont'; did you mean 'count'"),
        ("top_n=1001", "top_n: .* 1000"),
        ("interval=14", "interval: '14' is not a period"),
        ("timezone=CEST", "timezone: unknown time zone"),
        ("workspace=a[1]", "workspace: .* contains '\\['"),
        ("workspace=viewfs://all/a", "workspace: unknown file system"),
        ("rating.model=rlt", "rating.model needs inputs.interactions.columns.rating"),
        ("history=1y", "history needs inputs.interactions.columns.time"),
        ("ranking.model=none", "nothing would run"),
        ("ranking.model=unifed", "ranking.model: .* did you mean 'unified'"),
        ("ranking.model=tbknn", "ranking.model: tbknn is for evaluation only"),
        ("ranking.model=timepop", "timepop needs inputs.interactions.columns.time"),
        ("ranking.settings.dimension=8", "ranking.settings: .* did you mean 'dimensions'"),
        ("ranking.settings.dimensions=many", "ranking.settings.dimensions: .* integer"),
        ("ranking.settings.dimensions=0", "ranking.settings: dimensions must be above 0"),
        ("top_n", "dotted.key=value"),
        ("name.first=b", "'name' has no keys"),
    ],
)
def test_a_bad_setting_is_named(conf, override, message):
    with pytest.raises(ConfigError, match=message):
        check_models(load_config(conf, [override]), Runtime())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "expected keys"),
        (b"name: a\n", "workspace: is required"),
        (SMALLEST.encode() + b"name: b\n", "line 5: the key 'name' is given twice"),
        (b"name: a\n\tworkspace: w", "line 2"),
        (b"name: caf\xe9\n", "not UTF-8"),
    ],
)
def test_a_bad_file_is_named(conf, content, message):
    conf.write_bytes(content)
    with pytest.raises(ConfigError, match=f"c.yaml.*{message}"):
        load_config(conf)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(conf, encoding):
    clean = load_config(conf)
    conf.write_text(SMALLEST, encoding=encoding, newline="\r\n")
    assert load_config(conf) == clean


@pytest.mark.parametrize(("given", "zone"), [("utc", "UTC"), ("europe/PARIS", "Europe/Paris")])
def test_a_zone_is_known_in_any_case(conf, given, zone):
    assert load_config(conf, [f"timezone={given}"]).timezone == zone


def test_months_count_back_without_drifting():
    month = Period(1, "mo")
    assert [month.before(date(2024, 3, 31), n).day for n in range(3)] == [31, 29, 31]


@pytest.mark.parametrize(
    "file", sorted((Path(__file__).parents[2] / "conf").rglob("*.yaml")), ids=str
)
def test_the_shipped_configs_are_valid(file):
    config = load_config(file)
    check_models(config, Runtime())
    assert choose_models(config, list(config.evaluation.variants))
