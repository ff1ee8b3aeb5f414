"""Where SQL's own rules would misread a condition: text beside numbers, and empty cells."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from recsys.ingest.where.expressions import Node

_COMPARISONS = {
    *("EqualTo", "EqualNullSafe", "LessThan", "LessThanOrEqual", "GreaterThan"),
    *("GreaterThanOrEqual", "In", "between"),
}
_SCALINGS = {"Multiply", "Divide"}
# What these give may go on to be compared with a long id.
_KEEPING_DIGITS = {
    *("Add", "Subtract", "Remainder", "IntegralDivide", "mod", "pmod"),
    *("coalesce", "nvl", "ifnull", "nullif", "greatest", "least"),
}
_DIGITS = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 19, "float": 0, "double": 0}
_DIGITS_IN_A_DOUBLE = 15
_NEGATIVE_TESTS = {"NotLikeAll", "NotLikeAny"}


def with_numbers(tree: Node, cells: DataFrame, as_written: Mapping[str, Node]) -> Node:
    """Casts text that stands beside a number. `as_written` has the text of each parsed time.

    Spark would cast it to an integer, which fails on 3.5, or to a double, which rounds long ids.
    """

    def cast(node: Node) -> Node:
        if node.kind not in _COMPARISONS | _SCALINGS | _KEEPING_DIGITS:
            return node
        types = [_type_of(operand, cells) for operand in node.children]
        digits = [count for kind in types if (count := _digits(kind)) is not None]
        operands = [as_written.get(operand.name or "", operand) for operand in node.children]
        texts = [
            operand
            for operand, original, kind in zip(operands, node.children, types, strict=True)
            if kind == "string" or operand is not original
        ]
        # Spark reads a quoted number rightly beside an integer, and can then skip a table's files.
        only_quoted = all(text.kind == "Literal" for text in texts)
        if not digits or not texts or (only_quoted and not any("decimal" in t for t in types)):
            return node
        is_long = max(digits) > _DIGITS_IN_A_DOUBLE or len(texts) > 1
        exact = node.kind in _KEEPING_DIGITS or (is_long and node.kind in _COMPARISONS)
        target = f"decimal(38, {38 - max(28, *digits)})" if exact else "double"
        target = "double" if {"float", "double"} & set(types) else target
        operands = [node.like(f"cast(_0 as {target})", o) if o in texts else o for o in operands]
        if node.kind == "between":  # Spark would cast first, even where an earlier test has failed
            return node.like("_0 >= _1 and _0 <= _2", *operands)
        return node.with_children(operands)

    tree = tree.transformed(cast)
    # Spark casts text to a boolean beside AND or NOT, but not alone.
    is_text = tree.name and _type_of(tree, cells) == "string"
    return tree.like("boolean(_0)", tree) if is_text else tree


def _type_of(node: Node, cells: DataFrame) -> str:
    if node.kind == "Literal":
        return node.java.dataType().simpleString()
    try:
        return cells.select(node.column).dtypes[0][1]
    except AnalysisException:  # a lambda's variable, or a mistake that Spark will report
        return ""


def _digits(kind: str) -> int | None:
    """Before the decimal mark; None if the type is not a number."""
    found = re.fullmatch(r"decimal\((\d+),(\d+)\)", kind)
    return int(found[1]) - int(found[2]) if found else _DIGITS.get(kind)


class Lenient(NamedTuple):
    passes: Column
    """The condition, if an empty cell passed `!=`, `not in` and their like."""
    empty: Column | None
    """The name of the column whose empty cell makes the difference; None if none can."""


def lenient(node: Node, watched: Mapping[str, str], negated: bool = False) -> Lenient:
    """`watched` maps names in the tree to the names to report."""
    if node.kind == "Not":
        passes, empty = lenient(node.children[0], watched, not negated)
        return Lenient(~passes, empty)
    if node.kind in ("And", "Or"):
        left, right = (lenient(child, watched, negated) for child in node.children)
        passes = left.passes & right.passes if node.kind == "And" else left.passes | right.passes
        names = [side.empty for side in (left, right) if side.empty is not None]
    else:
        passes, names = node.column, []
        if negated != (node.kind in _NEGATIVE_TESTS) and not _names_the_empty_text(node):
            cells = [cell for cell in node.walk() if cell.name in watched]
            names = [F.when(cell.column.isNull(), watched[str(cell.name)]) for cell in cells]
        if names:
            passes = F.coalesce(passes, F.when(F.coalesce(*names).isNotNull(), not negated))
    return Lenient(passes, F.when(node.column.isNull(), F.coalesce(*names)) if names else None)


def _names_the_empty_text(test: Node) -> bool:
    """`email != ''` says what it wants of empty cells."""
    return any(each.kind == "Literal" and each.java.sql() == "''" for each in test.children)
