"""A config in the making: its settings with their reasons, written out as commented YAML."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from recsys.config.validation import BLANK

INPUT = "inputs.interactions"


class _Line(NamedTuple):
    value: str
    note: str
    is_set: bool = True


class Draft:
    """Keys are dotted. What the user gave stays, whatever is proposed for it."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = dict(_leaves(given))
        self.heading: list[str] = []
        self._lines: dict[str, _Line] = {}

    def set(self, key: str, value: Any, note: str = "") -> None:
        self._lines[key] = _Line(as_yaml(value), note)

    def suggest(self, key: str, value: Any, note: str) -> None:
        """A line that is commented out."""
        self._lines.setdefault(key, _Line(as_yaml(value), note, is_set=False))

    def leave_blank(self, key: str, question: str, candidates: Iterable[Any]) -> None:
        self._lines[key] = _Line(BLANK, f"{question}. Candidates: {listed(candidates) or 'none'}")

    @property
    def blanks(self) -> dict[str, str]:
        """Key -> what to choose, and from what."""
        return {key: line.note for key, line in self._final().items() if line.value == BLANK}

    def _final(self) -> dict[str, _Line]:
        lines = {
            key: line
            for key, line in self._lines.items()
            if not any(
                each.startswith(f"{key}.") or key.startswith(f"{each}.") for each in self.given
            )
        }
        return lines | {key: _Line(as_yaml(value), "") for key, value in self.given.items()}

    def __str__(self) -> str:
        return "".join([*(f"# {line}\n" for line in self.heading), *_written(self._final(), "")])


def _leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if value and isinstance(value, dict) and all(str(each).isidentifier() for each in value):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _written(lines: dict[str, _Line], indent: str) -> Iterator[str]:
    for name in dict.fromkeys(key.partition(".")[0] for key in lines):
        if line := lines.get(name):
            note = f"  # {line.note}" if line.note else ""
            yield f"{indent}{'' if line.is_set else '# '}{name}: {line.value}{note}\n"
            continue
        start = f"{name}."
        inner = {key.removeprefix(start): lines[key] for key in lines if key.startswith(start)}
        yield f"{indent}{'' if any(each.is_set for each in inner.values()) else '# '}{name}:\n"
        yield from _written(inner, indent + "  ")


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """On one line, whatever characters the text has."""
        style = None if data.isprintable() and data != BLANK and "'" not in data else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(value: Any) -> str:
    """With quotes only where they are needed."""
    options: dict[str, Any] = {"allow_unicode": True, "sort_keys": False, "width": 2**30}
    return yaml.dump([value], Dumper=_Dumper, default_flow_style=True, **options)[1:-2]


def listed(values: Iterable[Any], most: int = 12) -> str:
    """For a comment, spelt so that each can be pasted in."""
    texts = [as_yaml(value) for value in values]
    return ", ".join(texts[:most] + ["..."] * (len(texts) > most))
