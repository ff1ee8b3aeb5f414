"""Read every input once, refuse or count what is wrong with it, and save the rest."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from recsys import columns
from recsys.config.inputs import Input, InputsConfig
from recsys.errors import InputError, Problems
from recsys.ingest import saved
from recsys.ingest.checking import NUMBER, ORIGIN, PROBLEM
from recsys.ingest.chunks import place, shown
from recsys.ingest.saved import InputCounts, Inputs
from recsys.ingest.scanning import Batches, Scan, Spark, scan
from recsys.ingest.tally import Tally
from recsys.ingest.where import quoted
from recsys.storage import (
    Place,
    children,
    make_folder,
    parquet_dataset,
    remove_tree,
    spark_url,
    write_atomically,
    write_from_task,
)

SOURCE_USER, USER_MAP = "source_user", ".user_map"
_KEYS = {"items": columns.ITEM, "users": columns.USER}
FILE_BYTES = 8 * 2**20
"""In memory. Small files let one large input reach every core."""
MAX_IDS_ON_DRIVER = 5_000_000


def read_inputs(
    spark: SparkSession, inputs: InputsConfig, timezone: str, folder: Place, thorough: bool = False
) -> Inputs:
    """Check the inputs and save the clean rows in `folder`. `timezone` is for zoneless times.

    Every path and header is checked before the first long read. If `thorough`, a refusal of one
    input waits until the others have been read.
    """
    specs: dict[str, Input | None] = {"items": inputs.items, "users": inputs.users}
    for domain, source in inputs.sources.items():
        specs |= {saved.SOURCE + domain + USER_MAP: source.user_map, saved.SOURCE + domain: source}
    specs["interactions"] = inputs.interactions
    problems, scans, counts = Problems(), dict[str, Scan](), dict[str, InputCounts]()
    for name, spec in specs.items():
        with problems.noted():
            scans |= {name: scan(lambda: spark, spec, timezone)} if spec else {}
    make_folder(folder)
    (folder / saved.COUNTS_FILE).unlink(missing_ok=True)
    for name, found in scans.items():
        if not thorough:
            problems.refuse()
        if name + USER_MAP in counts:
            user_map = saved.read_rows(spark, folder / (name + USER_MAP))
            found.steps.append(partial(_with_own_ids, user_map))
        key = SOURCE_USER if name.endswith(USER_MAP) else _KEYS.get(name)
        with problems.noted():
            counts[name] = _save(found, folder, name, key)
    problems.refuse()
    saved.write_counts({"interactions": counts["interactions"]} | counts, folder)
    return saved.open_inputs(spark, folder)


def keyed_rows(
    spark: Spark, name: str, spec: Input, timezone: str, folder: Place
) -> tuple[pa.Table, InputCounts]:
    """As `read_inputs`, for the items or the users alone. Spark starts only if it is needed.

    The table has a column for each mapped key, such as `attributes.brand`.
    """
    found = scan(spark, spec, timezone)
    counts, schema = _save(found, folder, name, _KEYS[name]), found.checker.kept()
    rows = parquet_dataset(folder / name).to_table(schema.names).cast(schema)
    remove_tree(folder / name)
    return rows, counts


def distinct_ids(spark: Spark, spec: Input, column: str, timezone: str) -> tuple[pa.Array, int]:
    """The ids that pass `where`, and the count of rows whether or not they do."""

    def distinct(task: int, batches: Batches) -> tuple[Tally, pa.Array]:
        tally = Tally(spec)
        ids = (pc.unique(good[column]) for good, _ in tally.sorted(batches))
        return tally, pc.unique(pa.chunked_array(ids, pa.string()))

    found = scan(spark, spec, timezone)
    results = found.each_task(distinct)
    tally = _summed(found, (each for each, _ in results))
    ids = pc.unique(pa.chunked_array([each for _, each in results], pa.string()))
    return ids, tally.counts.total() if spec.where else len(ids)


def _with_own_ids(user_map: DataFrame, rows: DataFrame) -> DataFrame:
    rows = rows.withColumnRenamed(columns.USER, SOURCE_USER)
    return rows.join(user_map.select(SOURCE_USER, columns.USER), SOURCE_USER, "left")


def _summed(found: Scan, tallies: Iterable[Tally]) -> Tally:
    tally = reduce(Tally.add, tallies, Tally(found.spec))
    tally.refuse_bad_rows()
    tally.counts["filtered"] += found.filtered_at_source()
    return tally


def _save(found: Scan, folder: Place, name: str, key: str | None) -> InputCounts:
    """The one pass over an input. With a `key`, one row is kept for each of its values."""
    good, bad = folder / name, folder / saved.BAD_ROWS_FOLDER / name
    for each in (good, bad):
        remove_tree(each)
    schema = found.checker.kept(with_places=bool(key))
    tally = _summed(found, found.each_task(partial(_write, found.spec, schema, good, bad)))
    tally.refuse_if_empty()
    counts = InputCounts(**tally.counts)
    if key and (counts.kept > MAX_IDS_ON_DRIVER or _count_distinct(good, key) < counts.kept):
        return replace(counts, kept=_merge_repeats(found.spark(), good, key, found.checker.keys))
    return counts


def _write(
    spec: Input, schema: pa.Schema, good: Place, bad: Place, task: int, batches: Batches
) -> Tally:
    """A task that is tried again writes the same files."""
    tally, rows, skipped, numbers = Tally(spec), list[pa.Table](), bytearray(), count()

    def flush() -> None:
        name = f"rows-{task:05}-{next(numbers):05}"
        if rows:
            write_from_task(pa.concat_tables(rows), good / f"{name}.parquet")
        if skipped and spec.bad_rows == "skip":
            write_atomically(bad / f"{name}.json", bytes(skipped))
        rows.clear()
        skipped.clear()

    for kept, lines in tally.sorted(batches):
        rows += [pa.Table.from_batches([kept.select(schema.names)]).cast(schema)] if kept else []
        skipped += lines.encode()
        if sum(each.nbytes for each in rows) + len(skipped) >= FILE_BYTES:
            flush()
    flush()
    return tally


def _count_distinct(folder: Place, key: str) -> int:
    return pc.count_distinct(parquet_dataset(folder).to_table([key])[key]).as_py()


def _merge_repeats(spark: SparkSession, folder: Place, key: str, keys: list[str]) -> int:
    """Identical repeats are merged, and others refused. Returns the rows that are left."""
    files, rows = children(folder), saved.read_rows(spark, folder)
    cells, seen = F.struct(*map(quoted, keys)), Observation()
    unique = rows.groupBy(key).agg(F.min(cells).alias("one"), F.max(cells).alias("other"))
    conflict = F.min(F.when(F.col("one") != F.col("other"), F.col(key)))
    unique = unique.observe(seen, F.count("*").alias("rows"), conflict.alias(PROBLEM))
    unique.select("one.*").write.mode("append").parquet(spark_url(folder))
    if (conflicting := seen.get[PROBLEM]) is not None:
        raise InputError(_conflict(rows.where(F.col(key) == conflicting), key, keys))
    for file in files:
        file.unlink()
    return seen.get["rows"]


def _conflict(repeats: DataFrame, key: str, keys: list[str]) -> str:
    versions = repeats.where(F.col(ORIGIN).isNotNull()).groupBy(*map(quoted, keys))
    one, other = versions.agg(F.min(F.struct(ORIGIN, NUMBER)).alias("at")).orderBy("at").take(2)
    differing = next(each for each in keys if str(one[each]) != str(other[each]))
    return (
        f"{place(*other['at'])}: {key} {shown(one[key])} is repeated with another {differing} "
        f"than in {place(*one['at'])}. Keep one row for it, or choose one with `where`."
    )
