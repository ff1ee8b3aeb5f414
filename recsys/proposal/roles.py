"""Choose the column for each key of the interactions, by its name and its values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import pandas as pd

from recsys.columns import BASKET, EVENT, ITEM, RATING, TIME, USER, WEIGHT
from recsys.proposal import words
from recsys.proposal.profile import ENOUGH_ROWS, MOST, Profile, determines
from recsys.proposal.words import ANONYMOUS, id_score, kinds_in, value_score

LEAST_SCORE = 5
CLEAR_LEAD = 1
MAX_EVENT_TYPES = 500
MAX_RATING = 100
MAX_GRADES = 41
MANY_ROWS = 200
FILLED = 0.9
"""A time or rating is mapped only if `where` would keep this share of the rows."""


@dataclass
class Roles:
    """`chosen` has a key's columns, of which the first that is filled counts.

    `candidates` has the likeliest columns of a key that the sample does not settle.
    """

    profiles: Sequence[Profile]
    chosen: dict[str, list[Profile]] = field(default_factory=dict)
    candidates: dict[str, list[Profile]] = field(default_factory=dict)
    _values: dict[str, pd.Series] = field(default_factory=dict)

    @property
    def free(self) -> list[Profile]:
        taken = [each for columns in self.chosen.values() for each in columns]
        return [each for each in self.profiles if each not in taken]

    @property
    def named(self) -> bool:
        return any(each.name for each in self.profiles)

    @property
    def is_small(self) -> bool:
        return len(self.profiles[0].text) < ENOUGH_ROWS

    @property
    def usable(self) -> pd.Series:
        """The rows that have a user and an item."""
        rows = pd.Series(True, self.profiles[0].text.index)
        for key in {USER, ITEM} & set(self.chosen):
            rows &= self.values(key).notna()
        return rows

    def values(self, key: str) -> pd.Series:
        """The key's cells, without those that stand for no id."""
        if key not in self._values:
            text = reduce(lambda a, b: a.where(a.notna(), b), (c.text for c in self.chosen[key]))
            nobody = self.placeholders(key) if key in (USER, ITEM) else []
            self._values[key] = text.mask(text.isin(nobody))
        return self._values[key]

    def placeholders(self, key: str) -> list[str]:
        found = [value for each in self.chosen[key] for value in each.placeholders]
        counts = self.chosen[key][0].counts
        if key == USER and counts.index[:1].isin(["0", "0.0"]).any() and self._is_shared(counts):
            found.append(counts.index[0])
        return list(dict.fromkeys(found))

    def _is_shared(self, counts: pd.Series) -> bool:
        """Shops file guests under customer 0, who has far more rows or e-mail addresses."""
        rows = self.chosen[USER][0].text == counts.index[0]
        emails = [each for each in self.profiles if words.words_of(each.name)[-1:] == ("email",)]
        return any(each.text[rows].nunique() > 1 for each in emails) or (
            counts.iloc[0] >= max(ENOUGH_ROWS, 3 * counts.iloc[1:2].sum())
        )

    def fill_of(self, column: Profile) -> float:
        return float(column.text[self.usable].notna().mean())


def choose_roles(profiles: Sequence[Profile], given: dict[str, list[Profile]]) -> Roles:
    """`given` has the user's own choices, with no column for a key that is to stay unmapped."""
    roles = Roles(profiles, {key: columns for key, columns in given.items() if columns})
    # The times help to judge the ids, which in turn tell the event's time from others.
    times = given.get(TIME) or [c for _, c in _ranked(profiles, partial(_time_score, roles=roles))]
    for key in (USER, ITEM):
        if key not in roles.chosen:
            _id_by_name(roles, key, times[0] if times else None)
    scores = {
        TIME: _time_score,
        BASKET: _basket_score,
        EVENT: _event_score,
        RATING: _rating_score,
        WEIGHT: _weight_score,
    }
    for key, score in scores.items():
        if key not in given and (ranked := _ranked(roles.free, partial(score, roles=roles))):
            roles.chosen[key] = [ranked[0][1]]
    _ids_by_elimination(roles)
    return roles


def _ranked(
    columns: Sequence[Profile], score: Callable[[Profile], float]
) -> list[tuple[float, Profile]]:
    scored = ((score(column), column) for column in columns)
    return sorted((pair for pair in scored if pair[0] >= LEAST_SCORE), key=lambda pair: -pair[0])


def _id_name(column: Profile) -> str:
    """Values speak only where the name says nothing: e-mail addresses may be sellers'."""
    is_mute = len(column.name) < 2 or not words.words_of(column.name.removeprefix("col"))
    return column.implied_name if is_mute else column.name


def _ids_of(roles: Roles, kind: str, time: Profile | None) -> list[tuple[float, Profile]]:
    named = [c for c in roles.free if id_score(_id_name(c), kind) and c.could_be_id]
    fullest = max((column.filled for column in named), default=1)
    # Some shops number their customers anew in each order, beside an id that lasts.
    lasting = [c for c in named if time and time.text.groupby(c.ids).nunique().max() > 1]

    def score(column: Profile) -> float:
        is_constant = len(column.counts) == 1 and column.text.count() >= ENOUGH_ROWS
        is_one_off = column.is_unique or (
            bool(lasting) and column not in lasting and not roles.is_small
        )
        doubts = 4 * (is_one_off + is_constant + 1 - column.filled / fullest)
        if kind == ITEM and USER in roles.chosen and column.text.count() >= MANY_ROWS:
            # No two users share it, as with the number of a line, which shops call item_id too.
            doubts += 6 * (
                roles.values(USER).groupby(column.ids).nunique().max()
                == 1
                < roles.values(USER).nunique()
            )
        return id_score(_id_name(column), kind) - doubts

    return _ranked(named, score)


def _id_by_name(roles: Roles, key: str, time: Profile | None) -> None:
    anonymous = _ids_of(roles, ANONYMOUS, time) if key == USER else []
    if not (ranked := _ids_of(roles, key, time) or anonymous):
        return
    top, best = ranked[0]
    rivals = [
        column
        for score, column in ranked[1:]
        if top - score < CLEAR_LEAD
        and determines(best.ids, column.ids) is False
        and determines(column.ids, best.ids) is False
    ]
    if rivals:
        roles.candidates[key] = [best, *rivals]
        return
    if key == USER:
        # Until someone signs in, an analytics tool knows them by a cookie of the site's domain.
        stand_ins = [c for _, c in ranked if "domain" in words.words_of(c.name)]
        stand_ins += [c for _, c in anonymous if "session" not in words.words_of(c.name)]
    else:
        stand_ins = [c for c in roles.free if words.words_of(c.name) == words.words_of(best.name)]
    roles.chosen[key], missing = [best], best.text.isna()
    for column in stand_ins:
        if (missing & column.ids.notna()).any() and words.action_of(column.name) != words.RETURN:
            roles.chosen[key].append(column)
            missing &= column.text.isna()


def _time_score(column: Profile, roles: Roles) -> float:
    by_name = value_score(column.name, TIME)
    is_number = column.mostly(r"[\d.,]+")
    if is_number and not by_name and (column.name or not column.mostly(r"\d{9,}(\.\d+)?")):
        return 0
    if not column.time_formats:
        # Under a plain name it is a time all the same, in a form that the user has to state.
        is_plain = by_name >= (10 if column.mostly(r"[\d:]{1,8}") else 9) and column.mostly(
            r".*\d.*"
        )
        return LEAST_SCORE * (is_plain and roles.fill_of(column) >= MOST)
    if (fill := roles.fill_of(column)) < FILLED:
        return 0
    # A time that each item or user has just one of is a fact about them.
    facts = {determines(roles.values(key), column.text) for key in {USER, ITEM} & set(roles.chosen)}
    of_record = True in facts and not roles.is_small
    has_clock = column.mostly(r".*\d:\d\d.*|\d{9,}.*", 0.5)
    penalty = words.time_penalty(column.name, varies=facts == {False})
    return 8 + max(by_name, 7) + has_clock - penalty - 3 * of_record - 20 * (1 - fill)


def _is_an_order(column: Profile, roles: Roles) -> bool:
    """Each value has one time and one customer, and some have several rows."""
    facts = [roles.values(key) for key in (USER, TIME) if key in roles.chosen]
    return TIME in roles.chosen and all(determines(column.ids, fact) for fact in facts)


def _basket_score(column: Profile, roles: Roles) -> float:
    if not (score := id_score(_id_name(column), BASKET)):
        is_unnamed = roles.named and kinds_in(column.name) <= {ITEM} and USER in roles.chosen
        if not (is_unnamed and column.mostly(r"\S*\d\S*") and column.filled >= MOST):
            return 0
        score = LEAST_SCORE * (_is_an_order(column, roles) and not roles.is_small)
        score += 2 * LEAST_SCORE * (id_score(column.implied_name, BASKET) > 0)
    if not score or not column.could_be_id or column.placeholders or column.is_unique:
        return 0
    if USER in roles.chosen and determines(column.ids, roles.values(USER)) is False:
        return 0
    return score + column.filled


def _event_score(column: Profile, roles: Roles) -> float:
    by_name = value_score(column.name, EVENT)
    if (column.name and not by_name) or not column.could_be_id:
        return 0
    types = column.text[roles.usable].value_counts(normalize=True)
    if not 0 < len(types) <= MAX_EVENT_TYPES or column.is_unique:
        return 0
    actions = types.groupby(types.index.map(words.action_of)).sum()
    known, has_returns = actions.sum(), words.RETURN in actions
    if not column.name:
        fits = known >= 0.8 and len(types) <= ENOUGH_ROWS
    elif by_name <= LEAST_SCORE or "status" in words.words_of(column.name):
        # A type or status may be of anything, so that its values have to tell.
        is_full = filled_down(column.text, roles)[roles.usable].notna().all()
        fits = is_full and (known >= 0.5 or has_returns)
    else:
        fits = known > 0 or (by_name >= 9 and not words.says_id(column.name))
    return fits * (max(by_name, LEAST_SCORE) + 2 * known + 2 * has_returns)


def filled_down(events: pd.Series, roles: Roles) -> pd.Series:
    """A line without an event type takes its order's."""
    if BASKET not in roles.chosen:
        return events
    orders = roles.values(BASKET)
    return events.where(events.notna(), orders.map(events.groupby(orders).first()))


def _is_of_the_item(column: Profile, roles: Roles) -> bool:
    varies = len(column.counts) > 1 and not roles.is_small and ITEM in roles.chosen
    return varies and bool(determines(roles.values(ITEM), column.text))


def _looks_counted(numbers: pd.Series) -> bool:
    """Whole numbers of which 1 is by far the commonest, as no rating is."""
    shares = numbers.value_counts(normalize=True)
    is_whole = (shares.index % 1 == 0).all() and 0 not in shares.index
    return (
        numbers.count() >= ENOUGH_ROWS
        and is_whole
        and shares.index[0] == 1
        and shares.iloc[0] > 0.3
    )


def _is_spare(column: Profile) -> bool:
    """Without a header, the first two columns are kept for the user and the item."""
    return isinstance(column.column, int) and column.column > 1


def _rating_score(column: Profile, roles: Roles) -> float:
    score = value_score(column.name, RATING)
    if not score and not _is_spare(column):
        return 0
    numbers = column.any_numbers[roles.usable]
    if not numbers.count() or _is_of_the_item(column, roles):
        return 0
    if not score:
        is_scale = numbers.abs().max() <= 10 and (numbers.nunique() > 1 or numbers.max() > 1)
        is_scale = is_scale and numbers.notna().all() and not _looks_counted(numbers)
        return LEAST_SCORE * (is_scale and numbers.nunique() <= MAX_GRADES)
    # Without event types a row needs its rating, and `where` would drop the others.
    is_filled = EVENT in roles.chosen or numbers.notna().mean() >= FILLED
    return score * (is_filled and numbers.median() <= MAX_RATING)


def _weight_score(column: Profile, roles: Roles) -> float:
    score = value_score(column.name, WEIGHT)
    if not score and not _is_spare(column):
        return 0
    numbers = column.any_numbers[roles.usable]
    is_in_grams = "weight" in words.words_of(column.name) and _is_of_the_item(column, roles)
    if numbers.isna().any() or not (numbers > 0).mean() > 0.5 or is_in_grams:
        return 0
    return score or LEAST_SCORE * _looks_counted(numbers)


def _ids_by_elimination(roles: Roles) -> None:
    """A key that no name settles takes the only column left for it, or else gets candidates."""
    missing = [key for key in (USER, ITEM) if key not in roles.chosen]
    ids = [column for column in roles.free if missing and column.could_be_id]
    ids = [c for c in ids if not any(value_score(c.name, key) for key in (TIME, RATING, WEIGHT))]
    likely = [column for column in ids if _is_unexplained(column, roles)]
    if roles.named:
        is_settled = len(missing) == len(likely) == len(ids) == 1 and BASKET not in roles.chosen
        is_settled = is_settled and (len(roles.free) == 1 or words.says_id(ids[0].name))
    else:
        # An item's category or title follows from its id. By custom, the user comes first.
        likely = [
            column
            for at, column in enumerate(likely)
            if at < len(missing) or not any(determines(c.ids, column.ids) for c in likely[:at])
        ]
        is_settled = len(likely) == len(missing) or (
            roles.is_small
            and [column.column for column in likely[: len(missing)]] == [0, 1]
            and determines(likely[0].ids, likely[1].ids) is False
            and not _is_an_order(likely[0], roles)
        )
    if is_settled and not roles.candidates:
        roles.chosen |= {key: [column] for key, column in zip(missing, likely, strict=False)}
        return
    lists = [column for column in roles.free if column.has_lists]
    for key in missing:
        named = [column for column in ids if id_score(column.name, key)]
        roles.candidates.setdefault(key, named + likely or ids or lists)


def _is_unexplained(column: Profile, roles: Roles) -> bool:
    """Nothing says that it is some other thing than a user or an item."""
    if kinds_in(_id_name(column)) or (column.name and words.is_bare(column.name)):
        return False
    return roles.is_small or not (
        len(column.counts) <= 2 or column.is_unique or _is_an_order(column, roles)
    )
