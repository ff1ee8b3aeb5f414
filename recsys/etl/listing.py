"""The rules that depend on the item alone: allow and deny lists, and idleness."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from recsys.columns import ITEM
from recsys.config.inputs import Items
from recsys.config.job import Config
from recsys.config.period import day_number
from recsys.config.rules import Rules
from recsys.data.index import LISTABLE, RuleCounts
from recsys.errors import InputError
from recsys.etl.spelling import Ids, absent, look_alike, respelt, spelling_matters
from recsys.ingest.ids import count_rows, read_ids

ENOUGH_IDS_TO_EXPECT_A_MATCH = 20


def is_not_idle(last_active: Column, rules: Rules, as_of: date) -> Column:
    """`last_active` is an item's newest event or its launch, or null if it has neither."""
    if not rules.idle:
        return F.lit(True)
    return F.coalesce(last_active >= day_number(rules.idle.before(as_of)), F.lit(True))


def rule_ids(spark: SparkSession, rule: list[str] | Items, timezone: str) -> pa.Array:
    if isinstance(rule, Items):
        return pc.unique(read_ids(spark, rule, ITEM, timezone).toArrow()[ITEM])
    return pc.unique(pa.array(rule, pa.string()))


def apply_id_rules(
    spark: SparkSession, items: pa.Table, config: Config
) -> tuple[pa.Table, dict[str, RuleCounts]]:
    """`items` with `listable` narrowed by allow and deny, and what each of those met."""
    listable, counts = items[LISTABLE], {}
    for name, rule in config.rules.id_lists.items():
        ids = rule_ids(spark, rule, config.timezone)
        unmatched = absent(ids, items[ITEM])
        _check_spelling(f"rules.{name}", ids, unmatched, items[ITEM])
        named = pc.is_in(items[ITEM], value_set=ids)
        listable = pc.and_(listable, named if name == "allow" else pc.invert(named))
        rows = None
        if isinstance(rule, Items):
            rows = count_rows(spark, rule) if rule.where else len(ids)
        counts[name] = RuleCounts(len(ids), len(ids) - len(unmatched), rows)
    return items.set_column(items.column_names.index(LISTABLE), LISTABLE, listable), counts


def unmatched_ids(counts: dict[str, RuleCounts]) -> list[str]:
    """Sentences for `check` and the report. An item that is not out yet may well be named."""
    return [
        f"rules.{name}: {each.ids - each.matched:,} of its {each.ids:,} ids match no item."
        for name, each in counts.items()
        if each.matched < each.ids
    ]


def _check_spelling(key: str, ids: Ids, unmatched: Ids, items: Ids) -> None:
    twins = respelt(unmatched, items)
    if twins and not spelling_matters(items):
        raise InputError(
            f"{key}: '{twins[0][0]}' matches no item, but '{twins[0][1]}' is one. "
            "Ids must be written exactly as in the interactions."
        )
    if len(unmatched) == len(ids) >= ENOUGH_IDS_TO_EXPECT_A_MATCH and not look_alike(ids, items):
        raise InputError(
            f"{key}: none of its {len(ids):,} ids is an item: they are like "
            f"'{pc.min(ids)}', and items are like '{pc.min(items)}'. Check its `columns.item`."
        )
