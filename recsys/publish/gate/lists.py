"""Are the tables, as the rules left them, as good as the live ones for what people choose now?"""

from collections.abc import Iterator

import numpy as np

from recsys import columns as c
from recsys.publish.gate.sizes import CHECK_RULES
from recsys.publish.tables import Outputs
from recsys.workspace.run import ListHealth, Record

TABLE_SHRUNK_BELOW = 0.5
SERVED_BELOW = 0.8
VARIETY_LOST_BELOW = 0.25
SAME_LISTS_ABOVE = 0.9
VARIED_LISTS_BELOW = 0.7
PERSONAL_LOST_BELOW = 0.5
DEMAND_LOST_BELOW = 0.5
APPEAL_LOST_BELOW = 0.2
MIN_CHOICES = 50
MIN_ITEMS = 5
MIN_USERS = 5

IN_MOST_LISTS = 0.3
IN_FEW_LISTS = 0.1
MIN_PUSHERS = 20
PUSHED_ABOVE = 0.9
USUAL_NEWCOMERS_BELOW = 0.6


def unfit_alone(tonight: Outputs) -> Iterator[str]:
    if tonight.run.record.lists and (met := _demand_met(tonight)) < 1 - DEMAND_LOST_BELOW:
        yield f"Only {met:.0%} of the recent choices are of items that may be listed. {CHECK_RULES}"


def unfit_to_replace(tonight: Outputs, live: Outputs) -> Iterator[str]:
    yield from _shrunk_tables(tonight, live)
    now, then = tonight.run.record.lists, live.run.record.lists
    if not (now and then):
        return
    # The live lists, under tonight's item numbers.
    earlier = live.index.item_numbers(tonight.index.items[c.ITEM])
    live_places = np.where(earlier >= 0, live.places[earlier], 0)
    yield from _revived(tonight, live, earlier)
    yield from _left_without(tonight.run.record, live.run.record)
    yield from _pushed(tonight, live, tonight.places / now.users, live_places / then.users)
    met = _demand_met(tonight)
    if met < DEMAND_LOST_BELOW and met < DEMAND_LOST_BELOW * (before := _demand_met(live)):
        yield (
            f"Only {met:.0%} of the recent choices are of items that may be listed, down from "
            f"{before:.0%}. {CHECK_RULES}"
        )
    # Another ranker, length or horizon is meant to make other lists.
    ours, theirs = (each.run.record.parameters["ranking"] for each in (tonight, live))
    if (ours["model"], tonight.top_n) != (theirs["model"], live.top_n):
        return
    yield from _less_personal(now, then)
    if tonight.run.record.has_horizon_of(live.run.record):
        # A rule that wins validation may well be one list for all.
        if ours.get("leaders") == theirs.get("leaders"):
            yield from _less_varied(tonight, live)
        yield from _less_appealing(tonight, live_places, live.places.sum())


def _shrunk_tables(tonight: Outputs, live: Outputs) -> Iterator[str]:
    """A lower `top_n`, or a table that the config has stopped making, is meant."""
    shorter = min(tonight.top_n / live.top_n, 1)
    for table, side in [(c.RECOMMENDATIONS, "users"), (c.SIMILAR_ITEMS, "items")]:
        now, then = tonight.rows_of(table), live.rows_of(table)
        if now is None or not then or then - now < MIN_CHOICES:
            continue
        fewer = min(tonight.run.record.sizes[side] / live.run.record.sizes[side], 1)
        if now < TABLE_SHRUNK_BELOW * shorter * fewer * then:
            yield f"The table {table} shrank sharply, from {then:,} rows to {now:,}. {CHECK_RULES}"


def _left_without(run: Record, live: Record) -> Iterator[str]:
    assert run.lists and live.lists
    due = run.sizes["users"] * live.lists.users / live.sizes["users"]
    if run.lists.users < SERVED_BELOW * due and due - run.lists.users >= MIN_USERS:
        yield (
            f"Only {run.lists.users:,} of {run.sizes['users']:,} users have a list, against "
            f"{live.lists.users:,} of {live.sizes['users']:,} in the live run. Check the values "
            "of the attributes that `rules.match` uses."
        )


def _revived(tonight: Outputs, live: Outputs, earlier: np.ndarray) -> Iterator[str]:
    """An item without a row counts as available, so a lost row undoes a withdrawal."""
    until, live_until = (each.index.items[c.AVAILABLE_UNTIL].to_numpy() for each in (tonight, live))
    had_ended = (earlier >= 0) & (live_until[earlier] <= tonight.run.record.cutoff)
    revived = np.flatnonzero(had_ended & np.isinf(until) & (tonight.places > 0))
    if len(revived) >= MIN_ITEMS:
        yield (
            f"{len(revived):,} withdrawn items are back in the lists, such as "
            f"'{tonight.index.items[c.ITEM][revived[0]]}', since inputs.items has lost their rows "
            "or their `available_until`. Check its export."
        )


def _pushed(
    tonight: Outputs, live: Outputs, reach: np.ndarray, live_reach: np.ndarray
) -> Iterator[str]:
    """A real hit is chosen by regulars too."""
    recent = tonight.recent_choices
    if not tonight.index.timeline.timed:
        is_new = live.index.user_numbers(tonight.index.users[c.USER]) < 0
        recent = recent.assign(by_newcomer=is_new[recent[c.USER]])
    risen = (reach > IN_MOST_LISTS) & (live_reach < IN_FEW_LISTS)
    choosers = recent[risen[recent[c.ITEM]]].groupby(c.ITEM)["by_newcomer"].agg(["size", "mean"])
    pushed = choosers[(choosers["size"] >= MIN_PUSHERS) & (choosers["mean"] > PUSHED_ABOVE)]
    others = recent["by_newcomer"][~recent[c.ITEM].isin(pushed.index)]
    if len(pushed) and others.mean() < USUAL_NEWCOMERS_BELOW:
        item = pushed["size"].idxmax()
        yield (
            f"The item '{tonight.index.items[c.ITEM][item]}' is suddenly in {reach[item]:.0%} of "
            f"the lists, and {pushed['mean'][item]:.0%} of those who chose it are new accounts. "
            "If they are fake, leave them out with `where`."
        )


def _demand_met(outputs: Outputs) -> float:
    chosen = outputs.recent_choices[c.ITEM]
    return outputs.index.listable[chosen].mean() if len(chosen) >= MIN_CHOICES else 1.0


def _less_personal(now: ListHealth, then: ListHealth) -> Iterator[str]:
    for basis in ("history", "source"):
        count, before = (each.by_basis.get(basis, 0) for each in (now, then))
        lost = min(before - count, now.by_basis.get("popular", 0) - then.by_basis.get("popular", 0))
        if lost >= max(MIN_USERS, (1 - PERSONAL_LOST_BELOW) * before):
            yield (
                f"{lost:,} more users get the popular list, and only {count:,} one from their "
                f"{basis}, down from {before:,}. Check the ratings, weights, event types and texts."
            )


def _less_varied(tonight: Outputs, live: Outputs) -> Iterator[str]:
    now, then = tonight.run.record.lists, live.run.record.lists
    assert now and then
    if then.sameness >= VARIED_LISTS_BELOW:
        return
    listed, before = (np.count_nonzero(each.places) for each in (tonight, live))
    if now.sameness > SAME_LISTS_ABOVE:
        yield (
            f"Nearly everyone gets the same list: a few items take {now.sameness:.0%} of all "
            f"places, up from {then.sameness:.0%}. Check the rules, and the newest events."
        )
    elif listed < VARIETY_LOST_BELOW * before:
        yield f"The lists hold only {listed:,} different items, down from {before:,}. {CHECK_RULES}"


def _less_appealing(tonight: Outputs, live_places: np.ndarray, live_total: int) -> Iterator[str]:
    """Both runs' lists against the same events, which tonight's has the advantage of knowing."""
    chosen = tonight.recent_choices[c.ITEM]
    if len(chosen) < MIN_CHOICES:
        return
    # The root keeps one hit from deciding it.
    demand = np.sqrt(np.bincount(chosen, minlength=len(live_places)))
    # Items that have ended since are no fair rivals.
    ended = tonight.index.items[c.AVAILABLE_UNTIL].to_numpy() <= tonight.run.record.cutoff
    appeal = tonight.places @ demand / tonight.places.sum()
    before = (live_places * ~ended) @ demand / live_total
    if appeal < APPEAL_LOST_BELOW * before:
        yield (
            f"The lists hold what hardly anyone chooses now: their items have "
            f"{appeal / before:.0%} of the recent demand that the live lists' items have. "
            + CHECK_RULES
        )
