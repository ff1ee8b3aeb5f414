"""Read every input once, refuse or count what is wrong with it, and save the rest."""

import json
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from recsys import columns
from recsys.config.inputs import Input, InputsConfig, Source
from recsys.errors import ConfigError, InputError
from recsys.ingest import saved
from recsys.ingest.checking import (
    ATTRIBUTE,
    BROKEN_FILE,
    BROKEN_ROW,
    DAMAGE,
    NUMBER,
    ORIGIN,
    PROBLEM,
    RECORD,
    place,
)
from recsys.ingest.chunks import shown
from recsys.ingest.saved import InputCounts, Inputs
from recsys.ingest.scanning import WANTED, Scan, scan
from recsys.ingest.where import explaining_where, quoted
from recsys.storage import Place, make_folder, remove_tree, spark_url

SOURCE_USER = "source_user"


def read_inputs(spark: SparkSession, inputs: InputsConfig, timezone: str, folder: Place) -> Inputs:
    """Check the inputs and save the clean rows in `folder`. `timezone` is for zoneless times."""
    try:
        ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(f"timezone: '{timezone}' is not a name such as Europe/Paris") from None
    specs: dict[str, Input | None] = {
        "interactions": inputs.interactions,
        "items": inputs.items,
        "users": inputs.users,
    }
    for domain, source in inputs.sources.items():
        name = saved.SOURCE + domain
        specs |= {name: source, f"{name}.user_map": source.user_map}
    present = {name: spec for name, spec in specs.items() if spec}
    # Every path and header is checked before the first long read.
    scans = {name: scan(spark, spec, timezone) for name, spec in present.items()}
    reader = _Reader(spark, folder, present, scans, {})
    reader.clear()
    reader.save_interactions()
    for name, key in (("items", columns.ITEM), ("users", columns.USER)):
        if name in present:
            reader.save_unique(name, key)
    for domain, source in inputs.sources.items():
        reader.save_source(domain, source)
    saved.write_counts(reader.counts, reader.folder)
    return saved.open_inputs(spark, folder)


def read_unique(
    spark: SparkSession, name: str, spec: Input, key: str, timezone: str, folder: Place
) -> tuple[DataFrame, InputCounts]:
    """As `read_inputs`, for the items or the users alone."""
    reader = _Reader(spark, folder, {name: spec}, {name: scan(spark, spec, timezone)}, {})
    return reader.save_unique(name, key), reader.counts[name]


@dataclass(frozen=True)
class _Reader:
    spark: SparkSession
    folder: Place
    specs: dict[str, Input]
    scans: dict[str, Scan]
    counts: dict[str, InputCounts]

    def clear(self) -> None:
        make_folder(self.folder)
        (self.folder / saved.COUNTS_FILE).unlink(missing_ok=True)
        remove_tree(self.folder / saved.BAD_ROWS_FOLDER)

    def save_interactions(self) -> None:
        rows = _without_places(self.scans["interactions"].rows)
        if columns.WEIGHT not in rows.columns:
            rows = rows.withColumn(columns.WEIGHT, F.lit(1.0))
        self._save("interactions", rows, self.folder / "interactions")

    def save_source(self, domain: str, source: Source) -> None:
        name = saved.SOURCE + domain
        rows = _without_places(self.scans[name].rows).withColumn(saved.DOMAIN, F.lit(domain))
        if source.user_map:
            user_map = self.save_unique(f"{name}.user_map", SOURCE_USER)
            rows = rows.withColumnRenamed(columns.USER, SOURCE_USER)
            rows = rows.join(user_map, SOURCE_USER, "left").drop(SOURCE_USER)
        self._save(name, rows, self.folder / name)

    def save_unique(self, name: str, key: str) -> DataFrame:
        """One row per key: identical repeats are merged, and others refused."""
        staging = self.folder / f"{name}.repeats"
        rows = self._save(name, self.scans[name].rows, staging).where(F.col(PROBLEM).isNull())
        keys = self.scans[name].keys
        cells = F.struct(*map(quoted, keys))
        unique = rows.groupBy(key).agg(F.min(cells).alias("one"), F.max(cells).alias("other"))
        seen = Observation()
        unique = unique.observe(
            seen,
            F.count("*").alias("rows"),
            F.min(F.when(F.col("one") != F.col("other"), F.col(key))).alias("conflict"),
        )
        unique = _with_attribute_map(unique.select("one.*"), keys)
        saved.write_rows(unique, self.folder / name)
        if (conflict := seen.get["conflict"]) is not None:
            raise InputError(_conflict(rows.where(F.col(key) == conflict), key, keys))
        remove_tree(staging)
        self.counts[name] = replace(self.counts[name], kept=seen.get["rows"])
        return saved.read_rows(self.spark, unique.schema, self.folder / name)

    def _save(self, name: str, rows: DataFrame, folder: Place) -> DataFrame:
        """The one pass over an input: Spark counts the rows while it writes them."""
        spec, found = self.specs[name], self.scans[name]
        wanted, has_problem = F.col(WANTED), F.col(PROBLEM).isNotNull()
        has_user = F.col(columns.USER).isNotNull() if columns.USER in rows.columns else F.lit(True)
        bad = wanted & has_problem
        # What cannot be skipped comes first, then the earliest bad row.
        skippable = F.coalesce(F.col(DAMAGE) == BROKEN_ROW, F.lit(True)).alias("skippable")
        first = F.min(F.when(bad, F.struct(skippable, ORIGIN, NUMBER, PROBLEM, DAMAGE)))
        seen = Observation()
        rows = rows.observe(
            seen,
            F.count_if(wanted & ~has_problem & has_user).alias("kept"),
            F.count_if(bad).alias("skipped"),
            F.count_if(~wanted).alias("filtered"),
            F.count_if(wanted & ~has_problem & ~has_user).alias("unmapped"),
            F.to_json(first).alias("first_bad"),
        )
        rows = rows.where(wanted & (has_problem | has_user)).drop(WANTED, DAMAGE)
        with explaining_where(spec, found.names):
            saved.write_rows(rows, folder)
        metrics = dict(seen.get)
        first_bad = metrics.pop("first_bad")
        if found.unfiltered is not None:
            metrics["filtered"] = found.unfiltered.count() - sum(metrics.values())
        self.counts[name] = InputCounts(**metrics)
        _refuse_if_unfit(spec, self.counts[name], first_bad and json.loads(first_bad))
        written = saved.read_rows(self.spark, rows.schema, folder)
        if first_bad:
            _save_bad_rows(written, self.folder / saved.BAD_ROWS_FOLDER / name)
        return written


def _without_places(rows: DataFrame) -> DataFrame:
    """Only bad rows keep their file and line, which would be much of what is saved."""
    bad = F.col(PROBLEM).isNotNull()
    return rows.withColumns({name: F.when(bad, F.col(name)) for name in (ORIGIN, NUMBER)})


def _with_attribute_map(rows: DataFrame, keys: list[str]) -> DataFrame:
    attributes = [key for key in keys if key.startswith(ATTRIBUTE)]
    if not attributes:
        return rows
    pairs = [(F.lit(key.removeprefix(ATTRIBUTE)), F.col(quoted(key))) for key in attributes]
    return rows.select(
        *(key for key in keys if key not in attributes),
        F.create_map(*chain.from_iterable(pairs)).alias(saved.ATTRIBUTES),
    )


def _conflict(repeats: DataFrame, key: str, keys: list[str]) -> str:
    versions = repeats.groupBy(*map(quoted, keys)).agg(F.min(F.struct(ORIGIN, NUMBER)).alias("at"))
    one, other = versions.orderBy("at").take(2)
    differing = next(each for each in keys if str(one[each]) != str(other[each]))
    return (
        f"{place(*other['at'])}: {key} {shown(one[key])} is repeated with another {differing} "
        f"than in {place(*one['at'])}. Keep one row for it, or choose one with `where`."
    )


def _refuse_if_unfit(spec: Input, counts: InputCounts, first_bad: dict[str, Any] | None) -> None:
    if first_bad and first_bad.get(DAMAGE) == BROKEN_FILE:
        raise InputError(first_bad[PROBLEM])
    if first_bad and not first_bad["skippable"]:
        raise InputError(f"{place(first_bad[ORIGIN], first_bad[NUMBER])}: {first_bad[PROBLEM]}")
    if first_bad and (spec.bad_rows == "refuse" or not counts.kept):
        fix = "To leave such rows out, set `bad_rows: skip`."
        raise InputError(
            f"{place(first_bad[ORIGIN], first_bad[NUMBER])}: {first_bad[PROBLEM]} "
            + (fix if spec.bad_rows == "refuse" else "No good row is left.")
        )
    origin = spec.path or f"table {spec.table}"
    if counts.unmapped and not counts.kept:
        raise InputError(f"{origin}: none of its users is in the map. Check `user_map.columns`.")
    if counts.filtered and not counts.kept:
        raise InputError(f"{origin}: `where: {spec.where}` removes all {counts.filtered:,} rows.")
    if not counts.kept:
        raise InputError(f"{origin} has no rows.")


def _save_bad_rows(rows: DataFrame, folder: Place) -> None:
    at = F.concat_ws(" ", ORIGIN, F.nullif(F.col(NUMBER), F.lit(0))).alias("place")
    bad = rows.where(F.col(PROBLEM).isNotNull()).select(at, PROBLEM, RECORD)
    bad.coalesce(1).write.json(spark_url(folder))
