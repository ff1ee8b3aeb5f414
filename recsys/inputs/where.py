"""An input's `where`: a Spark SQL condition on the input's own columns."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys.config.inputs import Column, Input
from recsys.errors import InputError
from recsys.inputs.checking import DAMAGE, NUMBER_KEYS, PROBLEM, TIME_KEYS
from recsys.inputs.names import matches

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A word before ( or ', or after AS, is a function, a literal's prefix or a type.
_NAME = re.compile(
    rf"{_STRING}|\bas\s+\w+|`(?P<quoted>[^`]+)`|(?P<bare>\b[^\W\d][\w.]*+)(?!\s*[('])",
    re.IGNORECASE,
)
_AGAINST_A_NUMBER = re.compile(r"\s*([<>=!]+|between\b)\s*\d", re.IGNORECASE)
_COMPARED_NUMBERS = re.compile(
    rf"{_STRING}|(?P<numbers>(?:[<>=]|\bbetween\b|\band\b)\s*-?[\w.]+|\bin\s*\([-\d\s,.]+\))",
    re.IGNORECASE,
)
_SHORT_INTEGER = re.compile(r"(?<![\w.])\d{1,15}(?![\w.])")


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@dataclass(frozen=True)
class FileCondition:
    sql: str
    carried: dict[str, Column]
    """The name in `sql` -> the file's column, as text."""
    typed: list[str]
    """The keys whose parsed numbers and times `sql` uses."""

    def on(self, rows: DataFrame) -> SparkColumn:
        # Spark checks that this is a condition, and on the file's columns alone.
        rows.select(*self.carried, *self.typed).where(self.sql)
        # A value that could not be parsed must be reported, not filtered away.
        unparsed = F.lit(False)
        for key in self.typed:
            unparsed |= F.col(key).isNull() & F.col(PROBLEM).startswith(f"{key} '")
        return F.col(DAMAGE).isNotNull() | F.coalesce(F.expr(self.sql), unparsed, F.lit(False))


def file_condition(spec: Input, names: Sequence[str], timezone: str) -> FileCondition:
    """A file's columns are text, but those mapped to a number or a time are read as such."""
    mapped = dict(spec.columns.mapped())
    keys_at = {
        position: key
        for key, column in mapped.items()
        for position in ([column] if isinstance(column, int) else matches(column, names))
        if key in (*NUMBER_KEYS, *TIME_KEYS)
    }
    carried: dict[str, Column] = {}
    typed: list[str] = []

    def rename(found: re.Match[str]) -> str:
        name = found["quoted"] or found["bare"]
        positions = matches(name, names) if name else []
        if not positions and name not in mapped:
            return found[0]
        key = keys_at.get(positions[0]) if positions else name
        as_time = key in TIME_KEYS and not _AGAINST_A_NUMBER.match(found.string, found.end())
        if key and (as_time or key in NUMBER_KEYS):
            typed.extend({key} - set(typed))
            return f"from_utc_timestamp({key}, '{timezone}')" if as_time else key
        alias = re.sub(r"\W", "_", name) + f"_{len(carried)}"
        carried[alias] = names[positions[0]] if positions else mapped[name]
        return quoted(alias)

    def widen(found: re.Match[str]) -> str:
        # Beside an integer Spark casts text to an integer, which fails on 3.5.
        return _SHORT_INTEGER.sub(r"\g<0>D", found[0]) if found["numbers"] else found[0]

    sql = _COMPARED_NUMBERS.sub(widen, _NAME.sub(rename, spec.where or "true"))
    if sql.strip() in map(quoted, carried):
        sql = f"boolean({sql})"  # Spark casts text to a boolean beside AND or NOT, but not alone
    return FileCondition(sql, carried, typed)


@contextmanager
def explaining_where(spec: Input, names: Sequence[str]) -> Iterator[None]:
    """Turns Spark's complaints about the condition into an InputError."""
    # PySpark would also print the failure, as JSON with a Java stack trace.
    logger = PySparkLogger.getLogger("SQLQueryContextLogger")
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
