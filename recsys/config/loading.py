"""Read a config file, with `--set` overrides."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from recsys.config.job import Config
from recsys.config.validation import BLANK, validated
from recsys.errors import ConfigError


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, whose first value YAML would drop without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key '{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("!blank", re.compile(f"{re.escape(BLANK)}$"), BLANK[0])
_Loader.add_constructor("!blank", lambda loader, node: ...)


def load_config(path: Path | str, overrides: Iterable[str] | None = None) -> Config:
    """Each override is `dotted.key=value`, with the value in YAML."""
    path = Path(path)
    try:
        settings = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path}: expected keys such as name, workspace and inputs.")
    apply_overrides(settings, overrides or ())
    return make_config(settings, path.resolve().parent, str(path), path.resolve())


def apply_overrides(settings: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    for override in overrides:
        _apply(settings, override)
    return settings


def make_config(
    settings: dict[str, Any], folder: Path, origin: str, file: Path | None = None
) -> Config:
    """Relative paths start at `folder`. `origin` says in messages where the settings are from."""
    return validated(settings, {"folder": folder, "file": file}, origin)


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{origin}, line {line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise ConfigError(f"{origin}: this is not UTF-8 text.") from None
    except ValueError as error:
        raise ConfigError(f"{origin}: {error}.") from None


def _apply(settings: dict[str, Any], override: str) -> None:
    dotted, has_value, value = override.partition("=")
    if not has_value:
        raise ConfigError(f"--set {override}: write it as dotted.key=value.")
    *parents, key = dotted.strip().split(".")
    for parent in parents:
        if settings.get(parent) is None:
            settings[parent] = {}
        settings = settings[parent]
        if not isinstance(settings, dict):
            raise ConfigError(f"--set {dotted}: '{parent}' has no keys of its own.")
    settings[key] = _parse(value, f"--set {dotted}")
