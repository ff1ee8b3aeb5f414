"""Generated two-domain data, at any size, for the demo, tests and scale benchmarks.

Users' interests drift, items appear and fade, activity follows a power law, and ratings mix taste
with item quality. Items have a category and a price, and events a basket. The same settings
give the same files.
"""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys.generator.themes import CATEGORIES, POST_FILLER, THEME_WORDS, TITLE_FILLER

USERS_PER_FILE = 20_000
ITEM_HALF_LIFE_DAYS = 30
WORDS_PER_POST = 8
RATING_FACTORS = 4
STAPLES = 4
_WORDS = np.array(THEME_WORDS)


@dataclass(frozen=True)
class Scale:
    """`events` and `posts` are expected totals. New users post, but have no events.

    `reordered` is the share of baskets that repeat an earlier choice of their user, and
    `accompanied` the share that also hold the item that goes with the chosen one.
    """

    users: int = 600
    items: int = 800
    events: int = 24_000
    posts: int = 24_000
    days: int = 182
    new_user_share: float = 0.15
    start: date = date(2025, 1, 1)
    seed: int = 0
    reordered: float = 0.0
    accompanied: float = 0.0


def generate(folder: Path, scale: Scale) -> None:
    """Write items.parquet, and the folders interactions/ and posts/ of Parquet files."""
    random = np.random.default_rng(scale.seed)
    catalogue = _Catalogue(scale, random)
    activity = np.minimum(random.pareto(1.8, scale.users) + 0.3, 50)
    is_new = random.random(scale.users) < scale.new_user_share
    event_rates = activity * ~is_new * scale.events / (activity * ~is_new).sum()
    event_rates /= 1 + scale.accompanied
    post_rates = np.sqrt(activity) * scale.posts / np.sqrt(activity).sum()
    for name in ("interactions", "posts"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    pq.write_table(catalogue.table(), folder / "items.parquet")
    for part, first in enumerate(range(0, scale.users, USERS_PER_FILE)):
        rows = slice(first, min(first + USERS_PER_FILE, scale.users))
        people = _People(np.arange(scale.users)[rows], scale, random)
        events = people.interactions(event_rates[rows], catalogue)
        pq.write_table(events, folder / "interactions" / f"part-{part:05}.parquet")
        pq.write_table(people.posts(post_rates[rows]), folder / "posts" / f"part-{part:05}.parquet")


class _Catalogue:
    def __init__(self, scale: Scale, random: np.random.Generator) -> None:
        self.scale, self.random = scale, random
        self.theme = np.arange(scale.items) % len(_WORDS)
        self.launch = random.integers(-scale.days // 3, scale.days, scale.items)
        self.launch[: len(_WORDS)] = -1  # every theme has an item from the start
        self.appeal = random.lognormal(0, 0.8, scale.items)
        self.factors = random.normal(0, 0.6, (scale.items, RATING_FACTORS))
        self.price = np.rint(random.spawn(1)[0].lognormal(2.8, 0.6, scale.items)) + 0.99

    def companions(self) -> np.ndarray:
        """(items,) the one of its theme that came out just before it; -1 for a theme's first."""
        order = np.lexsort([self.launch, self.theme])
        follows = self.theme[order[1:]] == self.theme[order[:-1]]
        companion = np.full(len(order), -1)
        companion[order[1:][follows]] = order[:-1][follows]
        return companion

    def choose(self, theme: np.ndarray, day: np.ndarray) -> np.ndarray:
        """An item per event: of its theme, out by its day, and likelier if appealing and young."""
        by_theme = np.argsort(self.theme, kind="stable")
        bounds = np.concatenate([[0], np.cumsum(np.bincount(self.theme))])
        chosen = np.empty(len(day), np.int64)
        for today in np.unique(day):
            age, events = today - self.launch[by_theme], np.flatnonzero(day == today)
            fading = 0.02 + 0.5 ** (np.maximum(age, 0) / ITEM_HALF_LIFE_DAYS)
            totals = np.concatenate([[0], np.cumsum(self.appeal[by_theme] * fading * (age >= 0))])
            draws = self.random.uniform(*(totals[bounds[theme[events] + end]] for end in (0, 1)))
            chosen[events] = by_theme[np.searchsorted(totals, draws, side="right") - 1]
        return chosen

    def table(self) -> pa.Table:
        n = self.scale.items
        picks = self.random.random((n, _WORDS.shape[1])).argsort(axis=1)[:, :3]
        words = _WORDS[self.theme[:, None], picks]
        title = _sentences(np.column_stack([words, self.random.choice(TITLE_FILLER, n)]))
        return pa.table(
            {
                "item": _ids("i", np.arange(n)),
                "title": pc.utf8_capitalize(title),
                "released": np.datetime64(self.scale.start) + self.launch,
                "category": pa.array(CATEGORIES).take(self.theme),
                "price": self.price.round(2),
            }
        )


class _People:
    def __init__(self, numbers: np.ndarray, scale: Scale, random: np.random.Generator) -> None:
        self.numbers, self.scale, self.random = numbers, scale, random
        # Two favourite themes at the start and two at the end, of which the first stays.
        self.favourites = random.integers(len(_WORDS), size=(len(numbers), 2, 2))
        self.favourites[:, 1, 0] = self.favourites[:, 0, 0]
        self.factors = random.normal(0, 0.6, (len(numbers), RATING_FACTORS))
        self.generosity = random.normal(0, 0.35, len(numbers))

    def interactions(self, rates: np.ndarray, catalogue: _Catalogue) -> pa.Table:
        user, day, theme = self._activity(rates)
        item = catalogue.choose(theme, day.astype(np.int64))
        if self.scale.reordered:
            item = self._with_reorders(user, day, item)
        basket = np.arange(len(item))
        if self.scale.accompanied:
            companion = catalogue.companions()[item]
            more = (self.random.random(len(item)) < self.scale.accompanied) & (companion >= 0)
            basket, item = np.append(basket, basket[more]), np.append(item, companion[more])
            user, day = user[basket], day[basket]
        taste = (self.factors[user] * catalogue.factors[item]).sum(axis=1)
        quality = 0.4 * np.log(catalogue.appeal[item]) + self.generosity[user]
        rating = np.clip(np.rint(self.random.normal(3.6 + taste + quality, 0.5)), 1, 5)
        baskets = _ids(f"b{self.numbers[0] // USERS_PER_FILE}-", basket)
        return self._table(user, day, item=_ids("i", item), rating=rating, basket=baskets)

    def posts(self, rates: np.ndarray) -> pa.Table:
        user, day, theme = self._activity(rates)
        shape = (len(user), WORDS_PER_POST)
        topical = _WORDS[theme[:, None], self.random.integers(_WORDS.shape[1], size=shape)]
        filler = self.random.choice(POST_FILLER, shape)
        words = np.where(self.random.random(shape) < 0.55, topical, filler)
        return self._table(user, day, text=_sentences(words))

    def _with_reorders(self, user: np.ndarray, day: np.ndarray, item: np.ndarray) -> np.ndarray:
        """`user` is sorted. A reorder is of one of the user's first few choices."""
        order, first = np.lexsort([day, user]), np.searchsorted(user, user)
        staples = np.minimum(np.arange(len(user)) - first, STAPLES)
        staple = order[first + (self.random.random(len(user)) * staples).astype(int)]
        again = self.random.random(len(user)) < self.scale.reordered
        chosen = item.copy()
        chosen[order[again]] = item[staple[again]]
        return chosen

    def _activity(self, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        random = self.random
        user = np.repeat(np.arange(len(rates)), random.poisson(rates))
        progress = random.random(len(user))
        has_drifted = (random.random(len(user)) < progress).astype(int)
        theme = self.favourites[user, has_drifted, random.integers(2, size=len(user))]
        strays = random.random(len(user)) < 0.1
        theme[strays] = random.integers(len(_WORDS), size=strays.sum())
        return user, progress * self.scale.days, theme

    def _table(self, user: np.ndarray, day: np.ndarray, **columns: object) -> pa.Table:
        seconds = np.datetime64(self.scale.start, "s") + (day * 86_400).astype(np.int64)
        time = pa.array(seconds, pa.timestamp("s", "UTC"))
        return pa.table({"user": _ids("u", self.numbers[user]), "time": time, **columns})


def _ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _sentences(words: np.ndarray) -> pa.Array:
    columns = (pa.array(column.tolist(), pa.string()) for column in words.T)
    return pc.binary_join_element_wise(*columns, " ")
