"""A SQL condition as the tree that Spark's own parser makes of it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pyspark.sql import Column, SparkSession

from recsys.spark.sessions import activated

_SUBQUERIES = {"Exists", "ListQuery", "ScalarSubquery"}


@dataclass(frozen=True, eq=False)
class Node:
    spark: SparkSession
    java: Any

    @classmethod
    def parse(cls, spark: SparkSession, sql: str) -> Self:
        with activated(spark):
            return cls(spark, spark._jsparkSession.sessionState().sqlParser().parseExpression(sql))

    @cached_property
    def kind(self) -> str:
        """A function's name in lower case, or else Spark's class, such as EqualTo."""
        kind = self.java.nodeName()
        return self._parts()[-1].lower() if kind == "UnresolvedFunction" else kind

    @cached_property
    def children(self) -> list["Node"]:
        # Each question is a call to the JVM, and a list may hold thousands of ids.
        return [] if self.kind == "Literal" else self._nodes(self.java.children())

    @cached_property
    def name(self) -> str | None:
        """The column that the node stands for, with dots for nested fields."""
        return ".".join(self._parts()) if self.kind == "UnresolvedAttribute" else None

    @property
    def column(self) -> Column:
        return Column(self._jvm.org.apache.spark.sql.classic.ExpressionUtils.column(self.java))

    def walk(self) -> Iterator["Node"]:
        """Itself and all below it, but not the inside of a subquery."""
        yield self
        for child in self.children:
            yield from child.walk()

    def names(self) -> Iterator[str]:
        """All that may be columns of the row, those in lambdas and subqueries included."""
        for node in self.walk():
            if node.name or node.kind == "UnresolvedNamedLambdaVariable":
                yield ".".join(node._parts())
            elif node.kind in _SUBQUERIES:
                for step in Node(self.spark, node.java.plan()).walk():
                    for expression in self._nodes(step.java.expressions()):
                        yield from expression.names()

    def with_children(self, children: Sequence["Node"]) -> "Node":
        if all(new is old for new, old in zip(children, self.children, strict=True)):
            return self
        sequence = self._jvm.PythonUtils.toSeq([child.java for child in children])
        return Node(self.spark, self.java.withNewChildren(sequence))

    def transformed(self, change: Callable[["Node"], "Node"]) -> "Node":
        """From the leaves up."""
        return change(self.with_children([child.transformed(change) for child in self.children]))

    def like(self, template: str, *operands: "Node") -> "Node":
        """The SQL of `template`, with the operands in place of _0, _1 and so on."""
        return self.parse(self.spark, template).transformed(
            lambda node: operands[int(node.name[1:])] if node.name else node
        )

    @property
    def _jvm(self) -> Any:
        return self.spark._jvm

    def _parts(self) -> list[str]:
        return self.java.nameParts().mkString("\0").split("\0")

    def _nodes(self, sequence: Any) -> list["Node"]:
        return [Node(self.spark, sequence.apply(at)) for at in range(sequence.size())]
