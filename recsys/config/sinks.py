"""The `publish:` section: tables elsewhere that follow the live run."""

from typing import Literal

from pydantic import Field

from recsys.config.section import Section


class Target(Section):
    """A table in the database at `url`, or without one in Spark's catalog."""

    table: str = Field(pattern=r"^\w+(\.\w+){0,2}$")
    rows: Literal["recommendations", "similar_items", "item_topics"] = "recommendations"
    url: str | None = Field(None, min_length=1, repr=False)


def catalog_name(table: str) -> tuple[str, ...]:
    """(database, table), the same however a table in Spark's own catalog is spelt."""
    parts = table.lower().replace("`", "").removeprefix("spark_catalog.").split(".")
    return tuple(parts if len(parts) > 1 else ["default", *parts])
