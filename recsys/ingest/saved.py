"""The folder of clean inputs: its tables, their schemas, and the counts of rows."""

import json
import re
from dataclasses import asdict, dataclass
from functools import reduce
from itertools import chain

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import (
    ArrayType,
    DataType,
    DoubleType,
    MapType,
    StringType,
    StructField,
    StructType,
    TimestampType,
)

from recsys import columns
from recsys.errors import InputError
from recsys.ingest.checking import ATTRIBUTE
from recsys.ingest.where import quoted
from recsys.storage import Place, parquet_dataset, spark_url

DOMAIN = "network"
ATTRIBUTES = "attributes"
SOURCE = "sources."
COUNTS_FILE = "counts.json"
BAD_ROWS_FOLDER = "bad_rows"

_TYPES: dict[str, DataType] = {
    columns.TIME: TimestampType(),
    columns.AVAILABLE_FROM: TimestampType(),
    columns.AVAILABLE_UNTIL: TimestampType(),
    columns.RATING: DoubleType(),
    columns.WEIGHT: DoubleType(),
    ATTRIBUTES: MapType(StringType(), ArrayType(StringType())),
}


def _schema(*names: str) -> StructType:
    return StructType([StructField(name, _TYPES.get(name, StringType())) for name in names])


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
    ATTRIBUTES,
)
USERS = _schema(columns.USER, ATTRIBUTES)
POSTS = _schema(DOMAIN, columns.USER, columns.TIME, columns.TEXT, columns.ITEM)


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
    """Clean rows. A column that is not mapped is null, and an input that is absent has no rows."""

    interactions: DataFrame
    items: DataFrame
    users: DataFrame
    posts: DataFrame
    counts: dict[str, InputCounts]


def write_rows(rows: DataFrame, folder: Place) -> None:
    """Small files and row groups, so that one large input still reaches every core."""
    writer = rows.write.option("maxRecordsPerFile", 250_000).option("parquet.block.size", 2**22)
    writer.mode("overwrite").parquet(spark_url(folder))


def read_rows(spark: SparkSession, folder: Place, schema: StructType | None = None) -> DataFrame:
    """By default as it was saved, with a column for each mapped key."""
    schema = schema or from_arrow_schema(parquet_dataset(folder).schema)  # Spark would take a job
    # Spark takes every path that it reads for a glob.
    return spark.read.schema(schema).parquet(re.sub(r"[][{}*?\\]", r"\\\g<0>", spark_url(folder)))


def write_counts(counts: dict[str, InputCounts], folder: Place) -> None:
    """Written last: it marks the folder as complete."""
    plain = {name: asdict(each) for name, each in counts.items()}
    (folder / COUNTS_FILE).write_text(json.dumps(plain, indent=2), "utf-8")


def open_inputs(spark: SparkSession, folder: Place) -> Inputs:
    """The inputs that `read_inputs` saved in `folder`."""
    if not (folder / COUNTS_FILE).exists():
        raise InputError(f"{folder} holds no saved inputs. Read the inputs first.")
    saved = json.loads((folder / COUNTS_FILE).read_text("utf-8"))

    def table(schema: StructType, *names: str) -> DataFrame:
        found = [(read_rows(spark, folder / name), name) for name in names if name in saved]
        parts = [_as_schema(*each, schema) for each in found or [(spark.range(0), "")]]
        return reduce(lambda one, other: one.union(other), parts)

    sources = [name for name in saved if name.startswith(SOURCE) and name.count(".") == 1]
    return Inputs(
        interactions=table(INTERACTIONS, "interactions"),
        items=table(ITEMS, "items"),
        users=table(USERS, "users"),
        posts=table(POSTS, *sources),
        counts={name: InputCounts(**each) for name, each in saved.items()},
    )


def _as_schema(rows: DataFrame, name: str, schema: StructType) -> DataFrame:
    cells = {DOMAIN: F.lit(name.removeprefix(SOURCE)), columns.WEIGHT: F.lit(1.0)}
    cells |= {key: F.col(quoted(key)) for key in rows.columns}
    attributes = [key for key in rows.columns if key.startswith(ATTRIBUTE)]
    if pairs := [(F.lit(key.removeprefix(ATTRIBUTE)), cells[key]) for key in attributes]:
        cells[ATTRIBUTES] = F.create_map(*chain.from_iterable(pairs))
    return rows.select(
        [cells.get(f.name, F.lit(None)).cast(f.dataType).alias(f.name) for f in schema]
    )
