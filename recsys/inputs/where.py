"""An input's `where`: a Spark SQL condition on the input's own columns."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.errors import PySparkException

from recsys.config.inputs import Column, Input
from recsys.errors import InputError
from recsys.inputs.names import matches

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NAME = re.compile(rf"{_STRING}|`(?P<quoted>[^`]+)`|(?P<bare>\b[^\W\d][\w.]*+)(?!\s*[('])")
_COMPARED_NUMBERS = re.compile(
    rf"{_STRING}|(?P<numbers>(?:[<>=]|\bbetween\b|\band\b)\s*-?[\w.]+|\bin\s*\([-\d\s,.]+\))",
    re.IGNORECASE,
)
_SHORT_INTEGER = re.compile(r"(?<![\w.])\d{1,15}(?![\w.])")


def for_text_columns(spec: Input, names: Sequence[str]) -> tuple[str, dict[str, Column]]:
    """The condition for a file, and the columns it uses under the names it gives them."""
    aliases = dict(spec.columns.mapped())
    carried: dict[str, Column] = {}

    def rename(found: re.Match[str]) -> str:
        name = found["quoted"] or found["bare"]
        positions = matches(name, names) if name else []
        if not positions and name not in aliases:
            return found[0]
        alias = f"where_{len(carried)}"
        carried[alias] = names[positions[0]] if positions else aliases[name]
        return alias

    def widen(found: re.Match[str]) -> str:
        # Beside an integer Spark casts text to an integer, which fails on 3.5.
        return _SHORT_INTEGER.sub(r"\g<0>D", found[0]) if found["numbers"] else found[0]

    return _COMPARED_NUMBERS.sub(widen, _NAME.sub(rename, spec.where or "true")), carried


@contextmanager
def explaining_where(spec: Input, names: Sequence[str]) -> Iterator[None]:
    """Turns Spark's complaints about the condition into an InputError."""
    # PySpark would also print the failure, as JSON with a Java stack trace.
    logger = logging.getLogger("SQLQueryContextLogger")
    logger.addFilter(_nothing)
    try:
        yield
    except PySparkException as error:
        condition = error.getCondition() or ""
        if not spec.where or not (error.getSqlState() or "").startswith(("22", "42")):
            raise
        details = error.getMessageParameters() or {}
        if condition.startswith("UNRESOLVED_COLUMN"):
            reason = (
                f"there is no column {details['objectName']}; the columns are {', '.join(names)}. "
                "Text needs quotes, as in lang = 'en'."
            )
        elif condition == "CAST_INVALID_INPUT":
            reason = (
                f"the value {details['expression'][:60]} is not a {details['targetType']}. "
                "Compare it with text in quotes, or use try_cast."
            )
        else:
            reason = re.sub(r"^\[\S+\] | SQLSTATE.*", "", str(error).strip().splitlines()[0])
        raise InputError(f"{spec.path or spec.table}: `where: {spec.where}`: {reason}") from None
    finally:
        logger.removeFilter(_nothing)


def _nothing(record: logging.LogRecord) -> bool:
    return False
