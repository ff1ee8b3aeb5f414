"""Validate settings so that no mistake hides another."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from recsys.columns import ITEM, RATING, TIME, USER
from recsys.config.job import UNRELATED, Config
from recsys.config.lists import MAX_TOP_N
from recsys.config.section import UNKNOWN_KEY
from recsys.errors import ConfigError

BLANK = "???"
"""Stands, without quotes, where `init` leaves a choice to the user. It loads as an Ellipsis."""
# In place of a bad value, one that nothing else in a config can be at odds with.
_STAND_INS = {
    "name": "name",
    "workspace": "/workspace",
    "top_n": MAX_TOP_N,
    "keep_lists": "100y",
    "mlflow": {"tracking_uri": "uri"},
}


class InvalidSettings(ConfigError):
    """`rest` is the config without its bad values, to look for more problems in but not to run.

    Unless `inputs_known`, its inputs only stand in for ones that are in doubt.
    """

    def __init__(self, message: str, rest: Config | None = None, inputs_known: bool = True) -> None:
        super().__init__(message)
        self.rest, self.inputs_known = rest, inputs_known


def validated(settings: dict[str, Any], context: dict[str, Any], origin: str) -> Config:
    """Raises InvalidSettings with a line for each problem, which begins with `origin`."""
    try:
        return Config.model_validate(settings, context=context)
    except ValidationError as error:
        problems = list(problems_of(error))
    rest = _without_bad_values(settings, context)
    inputs_known = rest is not None
    rest = rest or _without_bad_values(settings | {"inputs": _inputs_like(settings)}, context)
    problems += rest.conflicts(inputs_known) if rest else []
    lines = (f"{origin}: {each}" for each in dict.fromkeys(problems))
    raise InvalidSettings("\n".join(lines), rest, inputs_known)


def problems_of(error: ValidationError, prefix: str = "") -> Iterator[str]:
    for problem in error.errors():
        place = problem["loc"][:-1] if problem["type"] == UNKNOWN_KEY else problem["loc"]
        key = ".".join(filter(None, [prefix, *map(str, place)]))
        reason = "is required" if problem["type"] == "missing" else problem["msg"]
        if problem["input"] is ...:
            key = key.removesuffix(".0")
            reason = f"is blank ({BLANK}). Fill it in; the comment beside it has the candidates"
        for line in reason.removeprefix("Value error, ").splitlines():
            yield f"{key}: {line}" if key else line


def _inputs_like(settings: dict[str, Any]) -> dict[str, Any]:
    """Valid inputs that choose the same default models."""
    stated: Any = settings
    for key in ("inputs", "interactions", "columns"):
        stated = stated.get(key) if isinstance(stated, dict) else None
    keys = [
        USER,
        ITEM,
        *(key for key in (TIME, RATING) if isinstance(stated, dict) and key in stated),
    ]
    return {"interactions": {"path": "path", "columns": {key: key for key in keys}}}


def _without_bad_values(settings: dict[str, Any], context: dict[str, Any]) -> Config | None:
    """None if that would take an input or a column away, on which much else depends."""
    unused = dict(_STAND_INS)
    while True:
        try:
            return Config.model_validate(settings, context=context | {UNRELATED: True})
        except ValidationError as error:
            place = error.errors()[0]["loc"]
        if (key := str(place[0]) if place else "") in unused:
            settings = settings | {key: unused.pop(key)}
        elif (
            place[:1] == ("inputs",)
            and ("columns" in place or len(place) < 3 + ("sources" in place))
        ) or not (settings := _without(settings, place)):
            return None


def _without(value: Any, place: tuple[int | str, ...]) -> Any:
    """A copy that lacks the deepest value on the way to the place. None if there is none."""
    if not isinstance(value, dict | list):
        return None
    keys = value if isinstance(value, dict) else range(len(value))
    # The tags of a union are on the way, but not in the settings.
    for depth, key in enumerate(place):
        if key in keys:
            copy: Any = value.copy()
            if (inner := _without(copy[key], place[depth + 1 :])) is not None:
                copy[key] = inner
            else:
                del copy[key]
            return copy
    return None
