"""The folder of clean inputs: its tables, their schemas, and the counts of rows."""

import json
import re
from dataclasses import asdict, dataclass

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from recsys import columns
from recsys.errors import InputError
from recsys.ingest.checking import ATTRIBUTE, type_of
from recsys.spark.tasks import Tables, with_columns
from recsys.storage import Place, parquet_dataset, spark_url

SOURCE = "sources."
DEFAULT_WEIGHT = 1.0
COUNTS_FILE = "counts.json"
BAD_ROWS_FOLDER = "bad_rows"


def _schema(*names: str) -> pa.Schema:
    return pa.schema([(name, type_of(name)) for name in names])


INTERACTIONS = _schema(
    columns.USER,
    columns.ITEM,
    columns.TIME,
    columns.RATING,
    columns.EVENT,
    columns.WEIGHT,
    columns.BASKET,
)
ITEMS = _schema(
    columns.ITEM,
    columns.TITLE,
    columns.TEXT,
    columns.AVAILABLE_FROM,
    columns.AVAILABLE_UNTIL,
)
USERS = _schema(columns.USER)
POSTS = _schema(columns.USER, columns.TIME, columns.TEXT, columns.ITEM)


@dataclass(frozen=True)
class InputCounts:
    kept: int = 0
    skipped: int = 0
    """Bad rows, under `bad_rows: skip`. They are saved in the folder's bad_rows/."""
    filtered: int = 0
    """Rows that `where` removed."""
    unmapped: int = 0
    """Rows whose user is not in the source's user map."""


@dataclass(frozen=True)
class Inputs:
    """Clean rows. A column that is not mapped is null, and an input that is absent has no rows.

    Items and users also have a column for each attribute, such as `attributes.brand`.
    """

    interactions: Tables
    items: Tables
    users: Tables
    sources: dict[str, Tables]
    counts: dict[str, InputCounts]


def write_rows(rows: DataFrame, folder: Place) -> None:
    """Small files and row groups, so that one large input still reaches every core."""
    writer = rows.write.option("maxRecordsPerFile", 250_000).option("parquet.block.size", 2**22)
    writer.mode("overwrite").parquet(spark_url(folder))


def read_rows(spark: SparkSession, folder: Place, schema: pa.Schema | None = None) -> DataFrame:
    """For Spark SQL. By default as it was saved, with a column for each mapped key."""
    known = from_arrow_schema(schema or parquet_dataset(folder).schema)  # Spark would take a job
    # Spark takes every path that it reads for a glob.
    return spark.read.schema(known).parquet(re.sub(r"[][{}*?\\]", r"\\\g<0>", spark_url(folder)))


def write_counts(counts: dict[str, InputCounts], folder: Place) -> None:
    """Written last: it marks the folder as complete."""
    plain = {name: asdict(each) for name, each in counts.items()}
    (folder / COUNTS_FILE).write_text(json.dumps(plain, indent=2), "utf-8")


def open_inputs(spark: SparkSession, folder: Place) -> Inputs:
    """The inputs that `read_inputs` saved in `folder`."""
    if not (folder / COUNTS_FILE).exists():
        raise InputError(f"{folder} holds no saved inputs. Read the inputs first.")
    saved = json.loads((folder / COUNTS_FILE).read_text("utf-8"))

    def table(schema: pa.Schema, name: str) -> Tables:
        if name not in saved:
            return Tables.of_files(spark, None, schema)
        keys = parquet_dataset(folder / name).schema.names
        attributes = _schema(*(key for key in keys if key.startswith(ATTRIBUTE)))
        return Tables.of_files(spark, folder / name, pa.schema([*schema, *attributes]))

    sources = [name for name in saved if name.startswith(SOURCE) and name.count(".") == 1]
    return Inputs(
        interactions=table(INTERACTIONS, "interactions").map(with_weights),
        items=table(ITEMS, "items"),
        users=table(USERS, "users"),
        sources={name.removeprefix(SOURCE): table(POSTS, name) for name in sources},
        counts={name: InputCounts(**each) for name, each in saved.items()},
    )


def with_weights(rows: pa.Table) -> pa.Table:
    return with_columns(rows, {columns.WEIGHT: rows[columns.WEIGHT].fill_null(DEFAULT_WEIGHT)})
