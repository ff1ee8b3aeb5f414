"""Propose what the rows mean: which events to foresee, what may come again, what is no rating."""

from collections import defaultdict
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.columns import BASKET, EVENT, ITEM, RATING, TIME, USER, WEIGHT
from recsys.config.inputs import Feedback
from recsys.etl.stray_ratings import find_strays, zero_may_mean_unrated
from recsys.ingest.times import TimeParser
from recsys.ingest.values import AmbiguousError
from recsys.proposal.draft import Draft, listed
from recsys.proposal.roles import Roles, filled_down
from recsys.proposal.words import INTENT, LOAN, NO_INTEREST, PURCHASE, RETURN, VIEW, action_of

REPEAT_SHARE = 0.05
"""From this share of repeats on, lists may hold what a user has had."""
_WEIGHTS = {NO_INTEREST: 0, VIEW: 1, INTENT: 3, PURCHASE: 10}
_PAIRS_DATED = 1000
_DAY = 86_400 * 10**6


def propose_feedback(draft: Draft, roles: Roles, share: float) -> None:
    """`share` is the part of the input's rows that the sample holds."""
    rows = roles.usable
    had = None
    if EVENT in roles.chosen:
        events = filled_down(roles.values(EVENT), roles)
        goals, had = _event_types(draft, events[rows].value_counts().index.tolist())
        rows &= events.isin(goals)
    if WEIGHT in roles.chosen:
        rows &= roles.chosen[WEIGHT][0].any_numbers > 0
    if RATING in roles.chosen:
        _unrated(draft, roles.chosen[RATING][0].any_numbers[roles.usable].dropna().to_numpy())
    # A second rating of an item corrects the first.
    is_measurable = {USER, ITEM} <= set(roles.chosen) and rows.any()
    only_ratings = RATING in roles.chosen and not {EVENT, BASKET} & set(roles.chosen)
    repeats = _repeat_share(roles, rows, share) if is_measurable and not only_ratings else 0
    found = f"about {repeats:.0%} of the choices are repeats"
    if repeats >= REPEAT_SHARE:
        draft.set(
            "feedback.had",
            [],
            f"{found}, so lists may repeat an item; remove this for new items only",
        )
        return
    if is_measurable and _has_had_everything(roles, rows):
        draft.set("feedback.had", [], "every user has had every item, so lists can only repeat")
        return
    note = f"{found + '; ' if is_measurable else ''}[] lets lists hold what a user has had"
    if had:
        draft.set("feedback.had", had, f"not recommended again after these; {note}")
    else:
        draft.suggest("feedback.had", [], note)


def _has_had_everything(roles: Roles, rows: pd.Series) -> bool:
    pairs = pd.DataFrame({key: roles.values(key) for key in (USER, ITEM)})
    return len(pairs[rows].drop_duplicates()) == pairs[roles.usable].nunique().prod()


def _event_types(draft: Draft, types: list[str]) -> tuple[list[str], list[str] | None]:
    """The types that lists should foresee, and those after which an item is had, unless all."""
    by_action = defaultdict(list)
    for name in types:
        by_action[action_of(name)].append(name)
    purchases, returns = by_action[PURCHASE], by_action[RETURN]
    if by_action[LOAN]:  # what is lent is meant to come back
        returns = [name for name in returns if "return" not in name.lower()]
    liked = [name for name in types if name not in returns + by_action[NO_INTEREST]]
    if not liked:
        return types, None
    is_funnel = bool(purchases and (by_action[VIEW] or by_action[INTENT]))
    weights = {
        name: weight
        for action, weight in _WEIGHTS.items()
        for name in by_action[action]
        if not weight or is_funnel
    }
    if weights:
        draft.set("feedback.weights", weights, "the interest that each type shows; any other has 1")
    if is_funnel:
        draft.set("feedback.predict", purchases, "the types that lists should foresee")
    elif len(liked) > 1:
        draft.suggest("feedback.predict", liked[:1], f"to foresee only some of: {listed(liked)}")
    if returns:
        _returns(draft, types, returns)
    if is_funnel:
        return purchases, purchases
    return liked, liked if any("impression" in name.lower() for name in weights) else None


def _returns(draft: Draft, types: list[str], returns: list[str]) -> None:
    """A list would shut out the types that the sample lacks, so the default stays if it will do."""
    from recsys.etl.returns import EventTypes  # it loads Numba

    if EventTypes(dict.fromkeys(types, 1), {}).returns(Feedback()) == sorted(returns):
        draft.suggest("feedback.returns", returns, "take a purchase back; known by their names")
    else:
        draft.set("feedback.returns", returns, "these take a purchase back")


def _repeat_share(roles: Roles, rows: pd.Series, share: float) -> float:
    """Of the rows, the share that repeat a user's item of another day or order."""
    keys = [key for key in (USER, ITEM, BASKET, TIME) if key in roles.chosen]
    events = pd.DataFrame({key: roles.values(key)[rows] for key in keys})
    pair = events.groupby([USER, ITEM]).ngroup()
    again = events.assign(pair=pair)[pair.duplicated(keep=False)]
    pairs = again["pair"].unique()
    some = again[again["pair"].isin(pairs[:: 1 + len(again) // _PAIRS_DATED])][: 2 * _PAIRS_DATED]
    if some.empty:
        return 0.0
    occasion = some[BASKET] if BASKET in keys else some.index.to_series()
    if TIME in keys and (formats := roles.chosen[TIME][0].time_formats):
        with suppress(AmbiguousError):
            times = TimeParser(formats[0], "UTC").parse(pa.array(some[TIME], pa.string())).values
            occasion = pd.Series(times.to_numpy(zero_copy_only=False) // _DAY, some.index)
    repeats = (occasion.groupby(some["pair"]).nunique() - 1).clip(lower=0).sum()
    seen = repeats / len(some) * len(again) / len(events)
    # Unless a user's rows lie together, a sample misses most of the rows that its own repeat.
    runs = (events[USER] != events[USER].shift()).sum()
    is_whole = runs <= 1.01 * events[USER].nunique() and runs < 0.5 * len(events) and _spans(events)
    return float(seen if is_whole else seen / (seen + share * (1 - seen)))


def _spans(events: pd.DataFrame) -> bool:
    """Users come on several occasions, so the rows that lie together are not just one order's."""
    return TIME not in events or events.groupby(USER)[TIME].nunique().mean() > 1.2


def _unrated(draft: Draft, ratings: np.ndarray) -> None:
    values, counts = np.unique(ratings, return_counts=True)
    stray = find_strays(values, counts)
    unrated = [int(value) if value.is_integer() else value for value in values[stray].tolist()]
    values, counts = values[~stray], counts[~stray]
    if len(values) > 2 and values[0] == 0:
        if zero_may_mean_unrated(values, counts) or values[1] > values[-1] / 2:
            unrated.append(0)
            if values[1] > values[-1] / 2 and values[-1] in (5, 10):
                note = "no row has a low grade, and likes begin in the middle of this"
                draft.set("feedback.scale", [1, int(values[-1])], note)
        elif counts[0] > 2 * counts[1] and np.average(values, weights=counts) > values[-1] / 2:
            question = "[0] if 0 means not rated, [] if it is the lowest rating"
            draft.leave_blank("feedback.unrated", question, [[*unrated, 0], unrated])
            return
    if unrated:
        draft.set("feedback.unrated", unrated, "off the scale of the others, so read as not rated")
