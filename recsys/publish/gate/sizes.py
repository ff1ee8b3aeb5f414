"""Does each input hold about as much as it did for the live run?"""

from collections.abc import Iterator
from datetime import timedelta

from recsys import columns as c
from recsys.config.lists import TOP_LEVEL, rules_key
from recsys.publish.gate.days import MAX_JUDGED_DAYS, OVERLAP_DAYS, Log, logs_of
from recsys.publish.tables import Outputs
from recsys.workspace.run import INTERACTIONS, RatingHealth, Record

SIZE_WITHIN = 0.7
STOCK_WITHIN = 0.5
MATCHES_LOST_BELOW = 0.2
FILLED_LOST_BELOW = 0.5
OVERLAP_LOST_BELOW = 0.5
SCALE_WITHIN = 0.6
FREED_ABOVE = 0.1
FREED_BY_A_FAULT_ABOVE = 0.05
MIN_LOST = 5
MIN_GAINED = 20
CHECK_RULES = "Check `rules`, their files, and the items' dates."


def changed_inputs(run: Record, live: Record) -> Iterator[str]:
    logs, live_logs = logs_of(run), logs_of(live)
    for name in sorted(logs.keys() & live_logs.keys()):
        yield from _changed_log(logs[name], live_logs[name], run.as_of_given)
    for name in sorted(run.input_rows.keys() & live.input_rows.keys() - logs.keys()):
        now, then = (each.input_rows[name]["kept"] for each in (run, live))
        arrived = _arrivals(run, live, c.ITEM if name == "items" else c.USER)
        yield from _resized(f"The count of rows in {name}", now, then, SIZE_WITHIN, arrived)
    if run.ratings and live.ratings:
        yield from _changed_ratings(run.ratings, live.ratings)
    for key in sorted(run.filled.keys() & live.filled.keys()):
        share, before = run.filled[key], live.filled[key]
        rows = run.input_rows[key.partition(".")[0]]["kept"]
        if share < FILLED_LOST_BELOW * before and (before - share) * rows >= MIN_LOST:
            yield (
                f"{key} has lost its values: {share:.0%} of the rows have one, down from "
                f"{before:.0%}. Check that column of the export."
            )


def _changed_ratings(now: RatingHealth, then: RatingHealth) -> Iterator[str]:
    spans = sorted(each.high - each.low for each in (now, then))
    if spans[0] < SCALE_WITHIN * spans[1]:
        yield (
            f"The ratings run from {now.low:g} to {now.high:g}, where they ran from {then.low:g} "
            f"to {then.high:g}. Check `columns.rating`, and its export."
        )
    elif now.lowest_like == then.lowest_like and now.liked < FILLED_LOST_BELOW * then.liked:
        yield (
            f"Only {now.liked:.0%} of the ratings are likes, down from {then.liked:.0%}. "
            "Check `columns.rating`, and its export."
        )


def changed_rules(tonight: Outputs, live: Outputs) -> Iterator[str]:
    """A list that is written in the config changes on purpose, so only its effect is judged."""
    yield from (said for said, is_doubt in _shrunk_files(tonight, live) if is_doubt)
    if selects_alike(tonight.run.record, live.run.record):
        counts = [{"may be listed": int(each.index.listable.sum())} for each in (tonight, live)]
    else:
        counts = [_let_through(tonight, live), _let_through(live, tonight)]
    added = max(len(tonight.index.items) - len(live.index.items), 0)
    for which in sorted(counts[0].keys() & counts[1].keys()):
        subject, now, then = f"The count of items that {which}", *(each[which] for each in counts)
        yield from _resized(subject, now, then, STOCK_WITHIN, added, CHECK_RULES)


def restocked(tonight: Outputs, live: Outputs) -> Iterator[str]:
    """Warnings of the `deny` files that lost most of their items, as they do after a delivery."""
    return (said for said, is_doubt in _shrunk_files(tonight, live) if not is_doubt)


def _shrunk_files(tonight: Outputs, live: Outputs) -> Iterator[tuple[str, bool]]:
    """Each with whether it is a doubt.

    A file may well go from no row to many, and a changed list may name another.
    """
    ours, theirs = tonight.run.record, live.run.record
    changed = [each for each in ours.named_lists if ours.design_of(each) != theirs.design_of(each)]
    for name, now in tonight.index.id_rules.items():
        if name.startswith(tuple(f"{rules_key(each)}." for each in changed)):
            continue
        then = live.index.id_rules.get(name)
        is_boost = name.endswith(".items")  # which keeps nothing in or out
        if is_boost or then is None or now.rows is None or then.rows is None:
            continue
        subject = f"The count of rows in the file of {name}"
        if cut := list(_resized(subject, now.rows, then.rows, STOCK_WITHIN, arrived=now.rows)):
            # A delivery takes no row from a file that has those in stock too.
            is_delivery = now.rows > 0 and then.rows == then.ids
            yield cut[0], not (is_delivery and _frees_few(name, tonight, live, is_suspect=True))
        elif now.matched < MATCHES_LOST_BELOW * then.matched and then.matched >= 2 * MIN_LOST:
            said = (
                f"{name} names only {now.matched:,} items, down from {then.matched:,}. "
                "Check its file, and its `where`."
            )
            yield said, not _frees_few(name, tonight, live, is_suspect=not now.matched)


def _frees_few(name: str, tonight: Outputs, live: Outputs, is_suspect: bool) -> bool:
    """`is_suspect` says that a broken export would look the same, which lowers the bar."""
    if not name.endswith(".deny") or name not in live.index.removed:
        return False
    freed = live.index.removed[name].count - tonight.index.removed[name].count
    among = _available(tonight) if name.startswith(TOP_LEVEL) else tonight.index.listable.sum()
    bar = FREED_BY_A_FAULT_ABOVE if is_suspect else FREED_ABOVE
    return freed < MIN_LOST or bool(freed <= bar * among)


def _let_through(outputs: Outputs, other: Outputs) -> dict[str, int]:
    """The items that each top-level rule leaves, but for conditions that are dated or changed."""
    ours, theirs = (each.run.record.design_of(c.RECOMMENDATIONS) for each in (outputs, other))
    steady = [key for key, _ in ours.conditions.items() & theirs.conditions.items()]
    keys = [*steady, *(f"{TOP_LEVEL}.{name}" for name in ("allow", "deny", "idle"))]
    available, removed = _available(outputs), outputs.index.removed
    counts = {f"pass {key}": available - removed[key].count for key in keys if key in removed}
    return {"are available": available} | counts


def _available(outputs: Outputs) -> int:
    items, now = outputs.index.items, outputs.run.record.cutoff
    start, end = (items[name].to_numpy() for name in (c.AVAILABLE_FROM, c.AVAILABLE_UNTIL))
    return int(((start < now) & (end > now)).sum())


def selects_alike(run: Record, live: Record) -> bool:
    """Whether the top-level `only` is the same, and no reason for other items to be listable."""
    now, then = (each.design_of(c.RECOMMENDATIONS) for each in (run, live))
    return now.only == then.only and not now.follows_calendar


def _changed_log(log: Log, live: Log, as_of_given: bool) -> Iterator[str]:
    """Growth is judged on the days that both runs saw whole; `days` judges the newer ones."""
    now, then = log.health, live.health
    if now.overlap is not None and now.overlap < OVERLAP_LOST_BELOW * (then.overlap or 0):
        yield (
            f"The overlap with {log.name} collapsed: it has {now.overlap:.0%} of the target "
            f"network's users, down from {then.overlap:.0%}. Check its ids and its user map."
        )
    since = min(log.as_of, live.as_of) - timedelta(days=OVERLAP_DAYS)
    # A date that was asked for explains why later rows are not there.
    settled_by = since if as_of_given else live.as_of - timedelta(days=OVERLAP_DAYS)
    counts = [(log.name, None, now.rows, then.rows)] + [
        (f"{side}s in {log.name}", side, now.ids[side].total, then.ids[side].total)
        for side in sorted(now.ids.keys() & then.ids.keys())
    ]
    for what, side, count, earlier in counts:
        # The live run's last days may have been the bad ones.
        established = earlier - live.since(settled_by, side)
        is_long_ago = now.daily_rows and (log.as_of - since).days > MAX_JUDGED_DAYS
        arrived = count if is_long_ago else log.since(since, side)
        subject = f"The count of {what}"
        if resized := list(
            _resized(subject, count, earlier, SIZE_WITHIN, arrived, floor=established)
        ):
            yield from resized
            return


def _arrivals(run: Record, live: Record, side: str) -> int:
    """The users or items that the interactions have gained, which their file should gain too."""
    now, then = (each.domains[INTERACTIONS].ids.get(side) for each in (run, live))
    if now and then:
        return max(now.total - then.total, 0)
    return max(run.sizes[f"{side}s"] - live.sizes[f"{side}s"], 0)


def _resized(
    subject: str,
    count: int,
    earlier: int,
    within: float,
    arrived: int,
    fix: str = "Check that its export is whole, and there only once.",
    floor: int | None = None,
) -> Iterator[str]:
    """`arrived` is growth that has a known cause. Shrinking is measured from `floor`, if given."""
    floor = earlier if floor is None else floor
    if count < within * floor and floor - count >= MIN_LOST:
        yield f"{subject} shrank sharply, from {earlier:,} to {count:,}. {fix}"
    elif within * (count - arrived) > earlier and count - arrived - earlier >= MIN_GAINED:
        yield f"{subject} grew implausibly, from {earlier:,} to {count:,}. {fix}"
