"""Returns and cancellations: which purchase each takes back, and what was left at any moment.

A return changes only earlier rows, so one pass over the log serves every cut-off. It saves with
each row all that the row has stood for, and `net_of_returns` picks the amount of a moment.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from recsys.columns import BASKET, EVENT, ITEM, TIME, USER, WEIGHT
from recsys.config.inputs import Feedback
from recsys.config.job import Config
from recsys.config.section import digest, unknown_name
from recsys.errors import ConfigError
from recsys.etl.user_batches import map_users
from recsys.ingest import Inputs
from recsys.ingest.saved import DEFAULT_WEIGHT, INTERACTIONS, read_rows, write_rows
from recsys.kernels import kernel
from recsys.spark.tasks import Tables, with_columns
from recsys.storage import Place, remove_tree

IS_RETURN, AMOUNTS, CHANGED_AT = "is_return", "amounts", "changed_at"
"""A row stands for its first amount, and for the next after each change. That is its weight; but a
return's is 1 while the user has nothing left of the item, which keeps it out of their lists."""
VOID, KEEPS_OUT = "void", "keeps_out"
MAX_TYPES, MAX_COUNTED_TYPES = 1000, 100_000
LENT_SHARE = 2 / 3

_THING = r"(order|item|product|purchase|sale|booking|reservation|customer|user|wc|full|fully)s?"
_RETURN = re.compile(
    rf"({_THING})*(return|refund|cancell?(ation)?|void|chargeback)(s|ed)?({_THING})?"
)
_PURCHASE = re.compile(r"purchas|buy|bought|order|sale|sold|paid|transaction|book(ed|ing)")
_BROWSING = re.compile(r"(?<!re)view|click|cart|basket|wish|search|impression")
_LOAN = re.compile(r"(book|item)?(borrow|loan|lend|lent|rent|hire)(s|d|ed|al|ing)?")
_HISTORY = pa.schema({AMOUNTS: pa.list_(pa.float64()), CHANGED_AT: pa.list_(pa.int64())})
_MATCHED = pa.schema([*INTERACTIONS, *_HISTORY, (IS_RETURN, pa.bool_())])


@dataclass(frozen=True)
class EventTypes:
    """What the log holds. Without an `event` column, or without a value in it, the type is None."""

    rows: dict[str | None, int]
    negative: dict[str | None, int]
    """Rows with a negative weight."""

    @classmethod
    def of(cls, interactions: Tables, feedback: Feedback) -> "EventTypes":
        """A misspelt type would silently weigh or predict the wrong thing, so it is refused."""

        def first(counts: pa.Table) -> pa.Table:
            sums = [("rows", "sum"), ("negative", "sum")]
            found = counts.group_by(EVENT, use_threads=False).aggregate(sums)
            found = with_columns(found.select([EVENT]), {n: found[f"{n}_sum"] for n, _ in sums})
            is_stated = pc.is_in(found[EVENT], pa.array(feedback.event_types, pa.string()))
            order = [(name, "descending") for name in ("stated", "negative", "rows")]
            order.append((EVENT, "ascending"))
            places = pc.sort_indices(with_columns(found, {"stated": is_stated}), order)
            return found.take(places[:MAX_COUNTED_TYPES])

        def counted(rows: pa.Table) -> pa.Table:
            counts = {"rows": np.ones(len(rows), int), "negative": rows[WEIGHT].to_numpy() < 0}
            return first(pa.table({EVENT: rows[EVENT]} | {n: 1 * c for n, c in counts.items()}))

        found = interactions.reduce(counted, lambda *both: first(pa.concat_tables(both)))
        names, *counts = found[:MAX_TYPES].to_pydict().values()
        types = cls(*(dict(zip(names, each, strict=True)) for each in counts))
        present = sorted([name for name in types.rows if name][:30])
        missing = sorted(feedback.event_types - set(types.rows))
        if lines := [f"feedback: {unknown_name('event type', each, present)}" for each in missing]:
            raise ConfigError("\n".join(lines))
        return types

    def returns(self, feedback: Feedback) -> list[str]:
        named = feedback.returns
        if named is None:
            wanted = {*(feedback.predict or []), *(n for n, w in feedback.weights.items() if w > 0)}
            plain = [name for name in self.rows if name and _RETURN.fullmatch(_letters(name))]
            ends_of_loans = self._ends_of_loans(plain)
            named = [name for name in plain if name not in wanted | ends_of_loans]
        return sorted({*named, *(name for name, weight in feedback.weights.items() if weight < 0)})

    def _ends_of_loans(self, plain: list[str]) -> set[str]:
        """What is lent is meant to come back. Names may say so, or that most of it does."""
        back = {name for name in plain if "return" in _letters(name)}
        others = [(_letters(name), n) for name, n in self.rows.items() if name not in plain]
        taken = [(name, n) for name, n in others if not _BROWSING.search(name)]
        sells = any(_PURCHASE.search(name) for name, _ in taken)
        most = 0 < LENT_SHARE * sum(n for _, n in taken) <= sum(self.rows[name] for name in back)
        lends = any(_LOAN.fullmatch(name) for name, _ in others) or (most and not sells)
        return back if lends else set()


def match_returns(inputs: Inputs, config: Config, folder: Place) -> tuple[Inputs, list[str]]:
    """Check the event types, and save the interactions again if they hold returns or bare lines.

    Args:
        inputs: As `read_inputs` saved them in `folder`.

    Returns:
        The inputs to use from here on, which `open_matched` opens again, and notes for the user.
    """
    mapped, rules = config.inputs.interactions.columns, config.feedback
    if mapped.event is None and mapped.weight is None:
        return inputs, []
    types, saved = EventTypes.of(inputs.interactions, rules), _place(folder, config)
    has_bare_lines = None not in (mapped.event, mapped.basket) and None in types.rows
    names = types.returns(rules)
    has_returns = names or any(types.negative.values())
    remove_tree(saved)
    if not (has_returns or has_bare_lines):
        return inputs, []
    rows = read_rows(inputs.interactions.spark, folder / "interactions", INTERACTIONS)
    rows = rows.fillna(DEFAULT_WEIGHT, WEIGHT)
    if has_bare_lines:
        rows = _with_types_of_orders(rows)
    if not has_returns:
        write_rows(rows, saved / "typed")
        return open_matched(inputs, config, folder), []
    is_return = F.coalesce(F.col(EVENT).isin(names), F.lit(False)) | (F.col(WEIGHT) < 0)
    rows = rows.withColumn(IS_RETURN, is_return)
    write_rows(_matched(rows, _standings(types.rows, rules), names), saved / "matched")
    kinds = [f"events of type {', '.join(names)}"] if names else []
    kinds += ["negative weights"] if any(types.negative.values()) else []
    note = f"Returns, which take a purchase back: {' and '.join(kinds)}."
    return open_matched(inputs, config, folder), [note]


def open_matched(inputs: Inputs, config: Config, folder: Place) -> Inputs:
    spark, saved = inputs.interactions.spark, _place(folder, config)
    for name, schema in [("matched", _MATCHED), ("typed", INTERACTIONS)]:
        if (saved / name).exists():
            return replace(inputs, interactions=Tables.of_files(spark, saved / name, schema))
    return inputs


def net_of_returns(
    rows: pa.Table, is_past: Callable[[pa.Array], np.ndarray] | None = None
) -> pa.Table:
    """The weights after the changes whose time `is_past`, which are the only ones that are kept.

    Adds VOID, for a return or a row that is wholly taken back, and KEEPS_OUT. The rows of a log
    without returns stay as they are.
    """
    if IS_RETURN not in rows.column_names:
        return rows
    changes, amounts = (rows[name].combine_chunks() for name in (CHANGED_AT, AMOUNTS))
    row, times = pc.list_parent_indices(changes).to_numpy(), changes.flatten()
    if is_past:
        past = np.flatnonzero(is_past(times))
        row, times = row[past], times.take(past)
    n_changes, is_return = np.bincount(row, minlength=len(rows)), rows[IS_RETURN].to_numpy()
    amount, matched = rows[WEIGHT].to_numpy().copy(), np.asarray(amounts.is_valid())
    amount[matched] = amounts.values.to_numpy()[
        (amounts.offsets.to_numpy()[:-1] + n_changes)[matched]
    ]
    found = {
        CHANGED_AT: pa.ListArray.from_arrays(np.append(0, n_changes.cumsum()), times),
        WEIGHT: np.where(is_return, 0.0, amount),
        VOID: is_return | ((n_changes > 0) & (amount == 0)),
        KEEPS_OUT: is_return & (amount > 0),
    }
    return with_columns(rows, found)


def with_every_return(inputs: Inputs) -> Inputs:
    """To judge lists by, never to learn from: returns count however late they came."""
    rows = inputs.interactions.map(lambda own: net_of_returns(own).select(INTERACTIONS.names))
    return replace(inputs, interactions=rows)


def stands(rows: pa.Table) -> np.ndarray:
    """Whether a row of `net_of_returns` is neither a return nor wholly taken back."""
    return ~rows[VOID].to_numpy() if VOID in rows.column_names else np.ones(len(rows), bool)


def _place(folder: Place, config: Config) -> Place:
    """Evaluations with different `feedback` share their inputs."""
    return folder / f"returns-{digest(config.feedback)}"


def _letters(name: str | None) -> str:
    return re.sub(r"[\W_]", "", name or "").lower()


def _with_types_of_orders(rows: DataFrame) -> DataFrame:
    """Some shops write an order's status on its first line only."""
    order = Window.partitionBy(USER, BASKET).orderBy(TIME, F.col(EVENT).asc_nulls_last())
    whole = order.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    so_far = order.rowsBetween(Window.unboundedPreceding, Window.currentRow)
    stated = F.coalesce(F.last(EVENT, True).over(so_far), F.first(EVENT, True).over(whole))
    return rows.withColumn(EVENT, F.when(F.col(BASKET).isNull(), F.col(EVENT)).otherwise(stated))


def _standings(names: Iterable[str | None], feedback: Feedback) -> dict[str, int]:
    """How like a purchase each type is. 0 is for browsing, which is nothing to return."""

    def signs(name: str) -> tuple[float, ...]:
        chosen = name in (feedback.had or []), name in (feedback.predict or [])
        if _BROWSING.search(_letters(name)) and not all(chosen):
            return ()
        return bool(_PURCHASE.search(_letters(name))), *chosen, feedback.weights.get(name, 1)

    found = {name or "": signs(name or "") for name in names}
    ranked = sorted({(), *found.values()})
    return {name: ranked.index(each) for name, each in found.items()}


def _matched(rows: DataFrame, standings: dict[str, int], names: list[str]) -> DataFrame:
    """Only the pairs that have a return pass through Python."""
    pair = [USER, ITEM]
    pairs = rows.where(IS_RETURN).select(pair).distinct().withColumn("affected", F.lit(True))
    rows = rows.join(pairs, pair, "left")
    affected = rows.where("affected").drop("affected").withColumn(TIME, F.unix_micros(TIME))
    in_micros = StructType([*affected.schema, *from_arrow_schema(_HISTORY)])
    match = partial(match_rows, standings=standings, return_types=names)
    matched = map_users(affected.fillna(0, TIME).repartition(USER), match, in_micros)
    matched = matched.withColumn(TIME, F.timestamp_micros(TIME))
    others = rows.where(F.col("affected").isNull()).drop("affected")
    return matched.unionByName(others, allowMissingColumns=True)


def match_rows(
    rows: pd.DataFrame, standings: dict[str, int], return_types: list[str]
) -> pd.DataFrame:
    """All rows of some pairs, with AMOUNTS and CHANGED_AT. At one time, returns come last."""
    rows = rows.sort_values([USER, ITEM, TIME, IS_RETURN, BASKET, EVENT, WEIGHT], ignore_index=True)
    event, weight = rows[EVENT].fillna(""), rows[WEIGHT].to_numpy()
    basket = pd.factorize(rows[BASKET])[0]
    # "refunded" describes the order that the line is on, where "refund" may be a credit note.
    statuses = [name for name in return_types if re.search(r"ed(\b|_)", name.lower())]
    row, by, amount, keeps_out = _take_back(
        rows.groupby([USER, ITEM], sort=False).ngroup().to_numpy(),
        rows[IS_RETURN].to_numpy(),
        event.isin(statuses).to_numpy() & (basket >= 0) & (weight >= 0),
        event.map(standings).fillna(1).to_numpy(np.int64),
        basket,
        np.abs(weight),
    )
    order, sizes = np.argsort(row, kind="stable"), np.bincount(row, minlength=len(rows))
    ends, first = np.cumsum(sizes), np.where(rows[IS_RETURN], keeps_out, weight)
    amounts = np.insert(amount[order], ends - sizes, first)
    times = rows[TIME].to_numpy()[by[order]]
    spans = list(enumerate(zip((ends - sizes).tolist(), ends.tolist(), strict=True)))
    rows[AMOUNTS] = pd.Series([amounts[a + n : b + n + 1] for n, (a, b) in spans], dtype=object)
    rows[CHANGED_AT] = pd.Series([times[a:b] for _, (a, b) in spans], dtype=object)
    return rows


@kernel(nogil=True)
def _take_back(
    pair: np.ndarray,
    is_return: np.ndarray,
    is_status: np.ndarray,
    standing: np.ndarray,
    basket: np.ndarray,
    quantity: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each change's row, cause and new amount; and which returns left nothing."""
    left, is_open = quantity.copy(), ~is_return
    keeps_out = np.zeros(len(pair), np.bool_)
    changed, by, amounts = [0][:0], [0][:0], [0.0][:0]

    def change(row: int, cause: int, amount: float) -> None:
        changed.append(row)
        by.append(cause)
        amounts.append(amount)
        left[row], is_open[row] = amount, amount > 0

    first = bought = 0
    for now in range(len(pair)):
        if now and pair[now] != pair[now - 1]:
            first = bought = now
        if not is_return[now]:
            if standing[now] and quantity[now]:
                for row in range(bought, now):
                    if keeps_out[row]:
                        change(row, now, 0.0)
                bought = now
            continue
        # Putting an item back on the shelf undoes browsing alone.
        ceiling = np.inf if standing[now] else 0
        in_order = top = 0
        for row in range(first, now):
            if not is_return[row] and standing[row] <= ceiling:
                if basket[now] >= 0 and basket[row] == basket[now]:
                    in_order = max(in_order, standing[row])
                if is_open[row]:
                    top = max(top, standing[row])
        kind = in_order or top
        owed = 0.0 if is_status[now] and not in_order else quantity[now]
        takes_one = not quantity[now] and (in_order or not is_status[now])
        remains = False
        for row in range(now - 1, first - 1, -1):
            if not (kind and is_open[row] and standing[row] >= kind):
                continue
            is_meant = standing[row] == kind and (not in_order or basket[row] == basket[now])
            if is_meant and (owed > 0 or takes_one):
                rest = 0.0 if takes_one else left[row] - owed
                owed, takes_one = owed - left[row], False
                change(row, now, rest if rest > 1e-9 * quantity[row] else 0.0)
            remains |= is_open[row]
        if not remains:
            keeps_out[now] = standing[now] > 0
            for row in range(first, now):
                if is_open[row] and standing[row] <= ceiling:
                    change(row, now, 0.0)
    return np.array(changed), np.array(by), np.array(amounts), keeps_out
