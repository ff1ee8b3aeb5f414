import pytest
import yaml
from pydantic import ValidationError

from recsys.config.inputs import InputsConfig

PAIR = "columns: {user: u, item: i}"
TIMED = "interactions: {path: a, columns: {user: u, item: i, time: t}}"


def test_paths_start_at_the_config_and_unmapped_keys_are_none(tmp_path):
    text = 'interactions: {path: r.dat, separator: "::", columns: {user: 0, item: 1, rating: 2}}'
    config = InputsConfig.model_validate(yaml.safe_load(text), context={"folder": tmp_path})
    assert config.interactions.path == tmp_path / "r.dat"
    assert config.interactions.columns.time is None


def test_a_config_survives_being_saved():
    text = f"""
    {TIMED}
    items:
      table: shop.items
      columns: {{item: i, text: a, attributes: {{x: b, y: {{column: c, separator: "|"}}}}}}
    """
    config = InputsConfig(**yaml.safe_load(text))
    assert InputsConfig.model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"interactions: {{{PAIR}}}", "either path or table"),
        (f"interactions: {{path: a, seperator: x, {PAIR}}}", "did you mean 'separator'"),
        (f"interactions: {{path: a, encoding: utf-9, {PAIR}}}", "unknown encoding"),
        (f"interactions: {{path: a, time_format: dd/MM/yyyy, {PAIR}}}", "strptime"),
        ("interactions: {path: a, columns: {user: 0, item: i}}", "every column by name"),
        ("interactions: {path: a, columns: {user: u, item: u}}", "different columns"),
        ("interactions: {path: a, columns: {user: -1, item: yes}}", "position from 0"),
        (TIMED + "\nsources: {s: {path: b, columns: {user: u, time: t}}}", "either text"),
        (
            f"interactions: {{path: a, {PAIR}}}\n"
            "sources: {s: {path: b, columns: {user: u, time: t, text: x}}}",
            "interactions with a time",
        ),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(ValidationError, match=message):
        InputsConfig(**yaml.safe_load(text))
