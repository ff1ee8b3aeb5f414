"""Judge a log's newest days against its own past: silence, volume, duplicates, ids, dominance.

"Usual" is the most extreme past day, leaving out the one most extreme episode, so that a single
outage or bot does not blind the gate. What the live run saw on its last days is usual too: that
is how a `promote` settles a lasting change.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import pandas as pd

from recsys.config.period import date_of, day_number
from recsys.workspace.run import DomainHealth, Record

OVERLAP_DAYS = 3
"""The live run's last days are judged again, since an export may still change them."""
MAX_JUDGED_DAYS = 28
MIN_PAST_DAYS = 3
MAX_ROLLED_DAYS = 31
"""A rolling export may drop a whole month at once."""
A_YEAR_AGO = (357, 378)

STALE_AFTER_DAYS = 3
STALE_AFTER_USUAL_GAPS = 2
YOUNG_DAYS = 28
STALE_AFTER_DAYS_IF_YOUNG = 14
STRAY_SHARE_OF_A_DAY = 0.5
STRAY_SHARE_OF_THE_LOG = 0.01

LULL_DAYS = 3
MIN_USUAL_ROWS = 6
MIN_ROWS = 50
FEW_ROWS = 20
MIN_NEW_IDS = 10
DOMINANT_SHARE = 0.25
TIMES_USUAL = 5.0
TIMES_USUAL_COPIES = 1.7


@dataclass(frozen=True)
class Log:
    name: str
    health: DomainHealth
    as_of: date
    has_today: bool = False
    """The run has a time of day, so its newest day is `as_of` itself, and is not over."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per day that has rows, by day number, oldest first. What is unknown is NaN."""
        health = self.health
        columns: dict[str, list] = {
            "rows": health.daily_rows,
            "distinct": health.daily_distinct,
            "useful": health.daily_useful,
        }
        for side, ids in health.ids.items():
            columns |= {f"{side}_{key}": each for key, each in ids if isinstance(each, list)}
        days = pd.DataFrame({key: pd.Series(each) for key, each in columns.items() if each})
        days.index = day_number(self.as_of) - 1 + self.has_today - days.index
        return days[days["rows"] > 0].sort_index() if len(days) else pd.DataFrame({"rows": []})

    @cached_property
    def real_days(self) -> pd.Index:
        """The days that have rows, less stray ones: a few rows with silence on both sides."""
        rows = self.table["rows"]
        if rows.sum() <= STRAY_SHARE_OF_THE_LOG * self.health.rows and len(rows) <= LULL_DAYS:
            return rows.index[:0]
        spell = (rows.index.to_series().diff() > STALE_AFTER_DAYS + 1).cumsum()
        rows = rows[rows.groupby(spell).transform("sum") >= STRAY_SHARE_OF_A_DAY * rows.median()]
        # Rows dated long before the log begins would make a gap that it never had.
        return rows.index[rows.cumsum() > STRAY_SHARE_OF_THE_LOG * rows.sum()]

    @property
    def newest_day(self) -> int | None:
        return int(self.real_days[-1]) if len(self.real_days) else None

    def since(self, day: date, side: str | None = None) -> int:
        """The rows, or the new users or items, from that day on."""
        daily = self.health.ids[side].new if side else self.health.daily_rows
        return sum(daily[: max((self.as_of - day).days + self.has_today, 0)])


@dataclass(frozen=True)
class Signal:
    """`values` are by day, and higher is worse. Only days where it `matters` can be refused."""

    values: pd.Series
    matters: pd.Series
    complaint: str
    """A format string for the day's row of the table, and for `usual`, `most` and `least`."""
    times_usual: float = TIMES_USUAL
    is_lull: bool = False
    """Its values are 1 / rows, and it is harmless once it is over."""


def logs_of(run: Record) -> dict[str, Log]:
    run = run.as_trained
    assert run.as_of is not None
    has_today = run.moment != run.as_of
    return {name: Log(name, health, run.as_of, has_today) for name, health in run.domains.items()}


def silence(log: Log) -> str | None:
    """Why the log is stale, if it is. Its weekends and yearly closures are no alarm."""
    if not log.health.daily_rows:
        return None
    rows, newest, today = log.table["rows"], log.newest_day, day_number(log.as_of)
    if newest is None:
        return f"{log.name} is stale: it has next to no rows in the year before {log.as_of}."
    idle = int(today) - 1 - newest - int((rows.index > newest).sum())
    past, (fewest, most) = log.real_days.to_series(), A_YEAR_AGO
    steps = past.diff()
    usual = int(max([1, *steps.dropna().nlargest(2).iloc[1:]]))
    last_year = steps[(past >= today - most) & (past - steps <= today - fewest)]
    is_young = newest - past.min() < YOUNG_DAYS  # it has not shown its gaps yet
    limit = STALE_AFTER_DAYS_IF_YOUNG if is_young else STALE_AFTER_DAYS
    if idle <= max(limit, STALE_AFTER_USUAL_GAPS * usual, *last_year):
        return None
    return (
        f"{log.name} is stale: no row for {idle} days after {date_of(newest)}, where its usual "
        f"gaps are at most {usual - 1}. Check its export, and the run's date."
    )


def unusual_days(log: Log, live: Log | None) -> Iterator[str]:
    """One complaint at most: a spoilt day trips several signals, and the first tells the cause."""
    days, today = log.table, day_number(log.as_of)
    if days.empty:
        return
    seen_until = min(today, day_number(live.as_of)) if live else today
    start = max(min(seen_until, days.index[-1] + 1) - OVERLAP_DAYS, today - MAX_JUDGED_DAYS)
    accepted = _signals(live) if live and len(live.table) else {}
    for key, signal in _signals(log).items():
        values = signal.values.dropna()
        past, judged = values[values.index < start], values[values.index >= start]
        if len(past) < MIN_PAST_DAYS:
            continue
        usual = _usual(past, today, signal.times_usual)
        if key in accepted:
            usual = _settled(usual, accepted[key])
        judged = judged.tail(1) if signal.is_lull else judged
        judged = judged[signal.matters[judged.index] & (judged > signal.times_usual * usual)]
        if len(judged) and (not signal.is_lull or 1 / usual >= MIN_USUAL_ROWS):
            day = judged.idxmax()
            facts = {"day": date_of(day), "value": judged[day], "most": usual, "least": 1 / usual}
            yield f"{log.name} {signal.complaint.format(**facts, **days.loc[day])}"
            return


def lost_days(log: Log, live: Log) -> Iterator[str]:
    """Days that the live run had. A rolling export drops its oldest ones, which is fine."""
    now, then = log.table["rows"], live.table["rows"]
    if not (len(log.real_days) and len(live.real_days)):
        return
    rolled = (log.as_of - live.as_of).days + MAX_ROLLED_DAYS
    first = min(log.real_days[0], live.real_days[0] + rolled)
    is_shared = (then.index > first) & (then.index < day_number(log.as_of))
    expected = then[is_shared].clip(upper=then.median())
    lost = expected[now.reindex(expected.index, fill_value=0) * TIMES_USUAL < expected]
    if lost.sum() > max(2 * then.median(), FEW_ROWS):
        yield (
            f"{log.name} has lost the rows of {len(lost)} days that the live run had, from "
            f"{date_of(lost.index[0])} to {date_of(lost.index[-1])}. Look for missing files, "
            "or times that were rewritten."
        )


def _usual(past: pd.Series, today: float, times_usual: float) -> float:
    is_high = past > past.median() * times_usual**0.5
    episode = (is_high != is_high.shift()).cumsum()
    is_outlier = is_high & (episode == episode[past.idxmax()])
    is_season = (today - past.index.to_series()).between(*A_YEAR_AGO)
    return float(past[~is_outlier | is_season].max())


def _settled(usual: float, live: Signal) -> float:
    """What was promoted is usual from then on, and so is what has been live for most of a week."""
    week = live.values.dropna().tail(7)
    if (newest := week.tail(OVERLAP_DAYS).max()) > live.times_usual * usual:
        return float(newest)
    return max(usual, float(week.median()))


def _signals(log: Log) -> dict[str, Signal]:
    """A part of a day can have too much, but only a whole one too little, or an odd mix."""
    days = log.table
    whole = days[days.index < day_number(log.as_of)]
    rows, signals = days["rows"], {}
    if "distinct" in days:
        signals["copies"] = Signal(
            rows / days["distinct"],
            rows >= FEW_ROWS,
            "has each row of {day} about {value:.1f} times, where it is usually {most:.1f} at "
            "most. Look for files that were delivered again.",
            TIMES_USUAL_COPIES,
        )
    for side in ("user", "item"):
        if f"{side}_active" in days:
            signals |= _id_signals(days, whole.index, side)
    signals["surge"] = Signal(
        rows,
        rows >= MIN_ROWS,
        "grew implausibly: {day} has {rows:,.0f} rows, where its busiest days have {most:,.0f}. "
        "Look for repeated files, wrong times or a bot.",
    )
    for column, what in [("rows", "rows"), ("useful", "rows that it can learn from")]:
        if column in days:
            signals[f"lull of {column}"] = Signal(
                1 / whole[column].clip(lower=0.5).rolling(LULL_DAYS).max(),
                rows > 0,
                f"lost its usual volume: {{day}} has {{{column}:,.0f}} {what}, and the "
                f"{LULL_DAYS - 1} days before are as quiet, where its lulls have {{least:,.0f}} a "
                "day. Check its export.",
                is_lull=True,
            )
    return signals


def _id_signals(days: pd.DataFrame, whole: pd.Index, side: str) -> dict[str, Signal]:
    active, new, top_rows = (days[f"{side}_{key}"] for key in ("active", "new", "top_rows"))
    newcomers = (
        f"has {{{side}_new:,.0f}} {side}s on {{day}} that it never had before, out of "
        f"{{{side}_active:,.0f}}, which is far more than usual. Look for ids in another form, "
        "swapped columns or fake accounts."
    )
    is_dominated = (top_rows >= MIN_ROWS) & (top_rows >= DOMINANT_SHARE * days["rows"])
    # A quiet day may well have one user or item to itself.
    is_busy = top_rows >= DOMINANT_SHARE * days["rows"].median()
    dominated = (
        f"is dominated by the {side} '{{{side}_top}}': it has {{{side}_top_rows:,.0f}} of the "
        "{rows:,.0f} rows of {day}, which is far more than usual. If those rows are not real, "
        "leave them out with `where`."
    )
    return {
        f"top {side}": Signal(top_rows, is_dominated, dominated),
        f"few {side}s": Signal(
            (days["rows"] / active).loc[whole], is_dominated & is_busy, dominated
        ),
        f"new {side}s": Signal(
            new.clip(lower=1), (new >= MIN_NEW_IDS) & (new >= DOMINANT_SHARE * active), newcomers
        ),
        f"few returning {side}s": Signal(
            (active / (active - new + 1)).loc[whole], new >= MIN_NEW_IDS, newcomers
        ),
    }
