"""Choose whom an evaluation keeps, and whose target side it hides to make them new users."""

from dataclasses import replace
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys.columns import USER
from recsys.config.evaluation import NewUsers
from recsys.config.inputs import UserColumns, Users
from recsys.config.job import Config
from recsys.errors import InputError
from recsys.etl.cutoff import visible_at
from recsys.evaluation.splits import draw
from recsys.ingest import Inputs
from recsys.ingest.ids import read_ids

DEFAULT_NEW_SHARE = 0.2


def active_enough(inputs: Inputs, config: Config, as_of: date) -> Inputs:
    """Only users with `min_interactions` before `as_of`, on the target and on the sources."""
    least = config.evaluation.min_interactions
    if not least:
        return inputs
    visible = visible_at(inputs, config, as_of)
    kept = _counts(visible.interactions).where(F.col("count") >= least)
    if config.inputs.sources:
        kept = kept.join(_counts(visible.posts).where(F.col("count") >= least), USER, "semi")
    if kept.isEmpty():
        raise InputError(f"evaluation.min_interactions: no user has {least} before {as_of}.")
    tables = ("interactions", "posts", "users")
    return replace(inputs, **{t: getattr(inputs, t).join(kept, USER, "semi") for t in tables})


def hidden_users(inputs: Inputs, config: Config, as_of: date) -> list[str]:
    choice = config.evaluation.new_users
    if choice.path:
        return _listed(inputs, choice, config)
    if choice.less_active_half:
        counts = _counts(visible_at(inputs, config, as_of).interactions).toArrow().to_pandas()
        return sorted(counts.sort_values(["count", USER])[USER][: len(counts) // 2])
    default = DEFAULT_NEW_SHARE if config.inputs.sources else 0.0
    share = default if choice.share is None else choice.share
    chosen = inputs.interactions.where(draw(config.seed + 1, USER) < share)
    return _ids(chosen)


def _listed(inputs: Inputs, choice: NewUsers, config: Config) -> list[str]:
    columns, formulas = UserColumns(user=choice.column), config.inputs.interactions.formulas
    spec = Users(path=choice.path, columns=columns, where=choice.where, formulas=formulas)
    listed = read_ids(inputs.interactions.sparkSession, spec, USER, config.timezone)
    if not (found := _ids(listed.join(inputs.interactions, USER, "semi"))):
        raise InputError(f"{choice.path}: none of its users has an interaction.")
    return found


def _ids(rows: DataFrame) -> list[str]:
    return sorted(rows.select(USER).distinct().toArrow()[USER].to_pylist())


def _counts(rows: DataFrame) -> DataFrame:
    return rows.groupBy(USER).count()
