"""Are the tables, as the rules left them, as good as the live ones for what people choose now?"""

from collections.abc import Iterator

import numpy as np

from recsys import columns as c
from recsys.publish.gate.sizes import CHECK_RULES, selects_alike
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

CHECK_BASKETS = "Check `columns.basket` and the events' times, and `rules`."
_MAKE_BASKETS = ("inputs", "feedback", "history")


def unfit_alone(tonight: Outputs) -> Iterator[str]:
    record = tonight.run.record
    is_judged = record.lists and not record.design_of(c.RECOMMENDATIONS).only
    if is_judged and (met := _demand_met(tonight)) < 1 - DEMAND_LOST_BELOW:
        yield f"Only {met:.0%} of the recent choices are of items that may be listed. {CHECK_RULES}"


def unfit_to_replace(tonight: Outputs, live: Outputs) -> Iterator[str]:
    ours, theirs = tonight.run.record, live.run.record
    if is_alike := selects_alike(ours, theirs):
        yield from _shrunk_tables(tonight, live)
    now, then = ours.lists, theirs.lists
    if not (now and then):
        return
    # The live lists, under tonight's item numbers.
    earlier = live.index.item_numbers(tonight.index.items[c.ITEM])
    live_places = np.where(earlier >= 0, live.places[earlier], 0)
    yield from _revived(tonight, live, earlier)
    if not is_alike:
        return
    yield from _left_without(ours, theirs)
    yield from _pushed(tonight, live, tonight.places / now.users, live_places / then.users)
    met = _demand_met(tonight)
    if met < DEMAND_LOST_BELOW and met < DEMAND_LOST_BELOW * (before := _demand_met(live)):
        yield (
            f"Only {met:.0%} of the recent choices are of items that may be listed, down from "
            f"{before:.0%}. {CHECK_RULES}"
        )
    # Another ranker, length, horizon, holdout, boost or pin is meant to make other lists.
    if (_ranker(ours), tonight.top_n) != (_ranker(theirs), live.top_n):
        return
    if tonight.index.holdout == live.index.holdout:
        yield from _less_personal(now, then)
    design = ours.design_of(c.RECOMMENDATIONS)
    if design != theirs.design_of(c.RECOMMENDATIONS) or design.boosts_by_calendar:
        return
    if is_same_ranking(ours, theirs):
        listed = (np.count_nonzero(each.places) for each in (tonight, live))
        yield from (f"{doubt} {CHECK_RULES}" for doubt in less_varied(now, then, *listed))
    if ours.has_horizon_of(theirs):
        yield from _less_appealing(tonight, live_places, live.places.sum())


def is_same_ranking(run: Record, live: Record) -> bool:
    """A rule that wins validation may well be one list for all."""
    ours, theirs = (each.parameters["ranking"].get("leaders") for each in (run, live))
    return _ranker(run) == _ranker(live) and run.has_horizon_of(live) and ours == theirs


def _ranker(run: Record) -> str:
    return run.parameters["ranking"]["model"]


def _shrunk_tables(tonight: Outputs, live: Outputs) -> Iterator[str]:
    """A lower `top_n`, or a table that the config has stopped making or fills anew, is meant."""
    ours, theirs, shorter = tonight.run.record, live.run.record, min(tonight.top_n / live.top_n, 1)
    sides = {c.RECOMMENDATIONS: "users", c.SIMILAR_ITEMS: "items"}
    if all(ours.learned.get(key) == theirs.learned.get(key) for key in _MAKE_BASKETS):
        sides[c.BOUGHT_TOGETHER] = "items"
    for table, side in sides.items():
        now, then = tonight.rows_of(table), live.rows_of(table)
        if now is None or not then or then - now < MIN_CHOICES:
            continue
        fewer = min(ours.sizes[side] / theirs.sizes[side], 1)
        if now < TABLE_SHRUNK_BELOW * shorter * fewer * then:
            advice = CHECK_BASKETS if table == c.BOUGHT_TOGETHER else CHECK_RULES
            yield f"The table {table} shrank sharply, from {then:,} rows to {now:,}. {advice}"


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


def less_varied(now: ListHealth, then: ListHealth, items: int, live_items: int) -> Iterator[str]:
    if then.sameness >= VARIED_LISTS_BELOW:
        return
    if now.sameness > SAME_LISTS_ABOVE:
        yield (
            f"Nearly everyone gets the same list: a few items take {now.sameness:.0%} of all "
            f"places, up from {then.sameness:.0%}."
        )
    elif items < VARIETY_LOST_BELOW * live_items:
        yield f"The lists hold only {items:,} different items, down from {live_items:,}."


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
