"""An input's `where`: a Spark SQL condition on the input's own columns."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.errors import PySparkException
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from recsys import columns
from recsys.config.inputs import Column, Input
from recsys.errors import InputError
from recsys.ingest.checking import COMPARED, DAMAGE, DOUBTFUL_ROW, NUMBER_KEYS, PROBLEM, TIME_KEYS
from recsys.ingest.names import locate, matches
from recsys.ingest.where.conditions import lenient, with_numbers
from recsys.ingest.where.expressions import Node
from recsys.spark.sessions import moved_to, with_settings

WANTED = "wanted"
DOUBT = "doubt"
"""The column whose empty cell alone keeps a row from passing, if there is one."""
_ROW, _PASSES = "crossloop row", "crossloop passes"


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class FileCondition:
    """A file's columns are text, but those mapped to a number or a time are read as such."""

    def __init__(self, spark: SparkSession, spec: Input, names: Sequence[str], zone: str) -> None:
        self._spec, self._names = spec, names
        local = with_settings(spark, {"spark.sql.session.timeZone": zone})
        self._tree = Node.parse(local, str(spec.where))
        mapped = spec.columns.by_key()
        self._columns: dict[str, tuple[Column, ...]] = {
            name: (names[locate([name], names, spec.path)[name]],) if found else mapped[name]
            for name in self._tree.names()
            if (found := matches(name, names)) or name in mapped
        }
        tests = (node for node in self._tree.walk() if node.kind in ("EqualTo", "In"))
        compared = {operand.name for test in tests for operand in test.children}
        self.carried = {
            f"{COMPARED if name in compared else 'text_'}{at}": each
            for at, (name, each) in enumerate(self._columns.items())
        }
        """What the checker has to pass on as text."""

    def judged(self, rows: DataFrame) -> DataFrame:
        """The checker's rows with WANTED, and without the carried columns."""
        offered: dict[str, str] = {}
        tree, aliases, as_written, watched = self._tree, {}, {}, {}
        unparsed, bare_line = F.lit(False), F.lit(None)
        for (name, column), text in zip(self._columns.items(), self.carried, strict=True):
            # Spark does not tell apart names that differ only in case.
            alias = f"{name} {text}" if name.lower() in map(str.lower, offered) else name
            keys = _keys_of(column, self._spec, self._names)
            key = next((key for key in keys if key in (*NUMBER_KEYS, *TIME_KEYS)), None)
            offered[alias], aliases[name] = key or text, Node.parse(tree.spark, quoted(alias))
            if key in TIME_KEYS:
                offered[f"{alias} as text"] = text
                as_written[alias] = Node.parse(tree.spark, quoted(f"{alias} as text"))
            if key:
                problem = F.col(_ROW)[PROBLEM].rlike(f"(?m)^{key} ['\"]")
                unparsed |= F.col(_ROW)[key].isNull() & problem
            if _may_be_empty(keys, self._spec):
                watched[alias] = _spelt(name)
                if columns.EVENT in keys:  # an order's later line, which has the order's event
                    bare_line = F.when(F.col(quoted(alias)).isNull(), _spelt(name))
        # The checker's columns are packed away, so that the condition sees only the file's.
        cells = moved_to(tree.spark, rows).select(
            F.struct(*(quoted(name) for name in rows.columns if name not in self.carried)).alias(
                _ROW
            ),
            *(F.col(source).alias(alias) for alias, source in offered.items()),
        )
        tree = tree.transformed(lambda node: aliases.get(node.name or "", node))
        tree = with_numbers(tree, cells, as_written)
        _check(tree, cells, self._spec, self._names)
        passes = F.when(F.col(_ROW)[DAMAGE].isNull(), tree.column).otherwise(True)
        # A value that could not be parsed must be reported, not filtered away.
        wanted = F.coalesce(_PASSES, unparsed, F.lit(False))
        loosely, empty = lenient(tree, watched)
        doubt = F.when(
            F.col(_PASSES).isNull() & ~wanted, F.coalesce(F.when(loosely, empty), bare_line)
        )
        judged = cells.withColumn(_PASSES, passes).select(
            f"{quoted(_ROW)}.*", wanted.alias(WANTED), doubt.cast("string").alias(DOUBT)
        )
        return moved_to(rows.sparkSession, refusing_doubts(judged, self._spec))


def filtered_table(
    table: DataFrame, spec: Input, names: Sequence[str]
) -> tuple[DataFrame, SparkColumn | None]:
    """The rows that pass or are in doubt, and their DOUBT if there can be any."""
    tree = with_numbers(Node.parse(table.sparkSession, str(spec.where)), table, {})
    _check(tree, table, spec, names)
    watched = {
        node.name: node.java.sql()
        for node in tree.walk()
        if node.name and _may_be_empty(_keys_of([node.name], spec, names), spec)
    }
    loosely, empty = lenient(tree, watched)
    return table.where(loosely), empty


def refusing_doubts(rows: DataFrame, spec: Input) -> DataFrame:
    """Rows with a DOUBT become wanted, with a problem that cannot be skipped."""
    name, in_doubt = F.col(DOUBT), F.col(DOUBT).isNotNull()
    problem = F.format_string(
        "`where: %2$s` drops the row only because %1$s is empty. Write that test as "
        "(%1$s is null or ...) to keep such rows, or as (%1$s is not null and ...) to drop them.",
        name,
        F.lit(_on_one_line(spec)),
    )
    return rows.withColumns(
        {
            WANTED: F.col(WANTED) | in_doubt,
            PROBLEM: F.when(in_doubt, problem).otherwise(F.col(PROBLEM)),
            DAMAGE: F.when(in_doubt, DOUBTFUL_ROW).otherwise(F.col(DAMAGE)),
        }
    ).drop(DOUBT)


def _check(tree: Node, cells: DataFrame, spec: Input, names: Sequence[str]) -> None:
    passing = cells.where(tree.column)  # Spark refuses what is not a condition on a single row
    # Where it finds no such column, Spark takes `user` for the account that it runs under.
    if columns.USER in map(str.lower, tree.names()):
        before, after = (
            rows._jdf.queryExecution().analyzed().toString() for rows in (cells, passing)
        )
        if after.count("current_user()") > before.count("current_user()"):
            in_subquery = "a subquery cannot see the row's `user`. Write user in (select ...)."
            exists = columns.USER in map(str.lower, cells.columns)
            raise _refusal(spec, in_subquery if exists else _no_column("`user`", names))


def _keys_of(own: Sequence[Column], spec: Input, names: Sequence[str]) -> list[str]:
    def positions(given: Sequence[Column]) -> list[list[int]]:
        return [[each] if isinstance(each, int) else matches(each, names) for each in given]

    return [key for key, each in spec.columns.by_key().items() if positions(each) == positions(own)]


def _may_be_empty(keys: Sequence[str], spec: Input) -> bool:
    """Nobody means to keep a row that lacks its user, so dropping it is not in doubt."""
    mapped, required = spec.columns.by_key(), {columns.USER, columns.ITEM, columns.TIME}
    required |= {columns.WEIGHT, columns.EVENT if columns.EVENT in mapped else columns.RATING}
    return not set(keys) & required - ({columns.EVENT} if columns.BASKET in mapped else set())


def _spelt(name: str) -> str:
    return name if name.isidentifier() and name.isascii() else quoted(name)


def _on_one_line(spec: Input) -> str:
    return " ".join(str(spec.where).strip().splitlines())


def _no_column(name: str, names: Sequence[str]) -> str:
    return (
        f"there is no column {name}; the columns are {', '.join(names)}. "
        "Text needs quotes, as in lang = 'en'."
    )


def _refusal(spec: Input, reason: str) -> InputError:
    return InputError(f"{spec.path or spec.table}: `where: {_on_one_line(spec)}`: {reason}")


@contextmanager
def explaining_where(spec: Input, names: Sequence[str]) -> Iterator[None]:
    """Turns Spark's complaints about the condition into an InputError."""
    # PySpark would also print the failure, as JSON with a Java stack trace.
    from pyspark.logger import PySparkLogger  # late, so that Spark 3 gets as far as its refusal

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
            reason = _no_column(details["objectName"], names)
        elif condition == "CAST_INVALID_INPUT":
            kind = re.sub(r'"(DOUBLE|DECIMAL.*)"', "number", details["targetType"])
            reason = (
                f"the value {details['expression'][:60]} is not a {kind}. "
                "Compare it with text in quotes, or use try_cast."
            )
        else:
            reason = re.sub(r"^\[\S+\] | SQLSTATE.*", "", str(error).strip().splitlines()[0])
        raise _refusal(spec, reason) from None
    finally:
        logger.removeFilter(_nothing)


def _nothing(record: logging.LogRecord) -> bool:
    return False
