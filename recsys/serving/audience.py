"""The users most likely to want an item.

score = the choices to expect of the user in the next interval × the item's share of their choices

A ranker's own score leaves out the first factor, and has another scale for each user.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.special import logsumexp

from recsys import columns as c
from recsys.config.lists import TOP_LEVEL, rules_key
from recsys.data.filters import ItemFilter, repeat_pairs
from recsys.data.index import Index
from recsys.data.snapshot import Users
from recsys.errors import InputError
from recsys.models.ranking.lists import ListMaker
from recsys.serving.activity import ActivityModel
from recsys.serving.artifact import Artifact, has_retired_ranker, retired_ranker_error
from recsys.serving.named_list import NamedList
from recsys.serving.recommender import Recommender

BEST_ITEMS = 200
SAMPLED_ITEMS = 128
RANK_OFFSET = 5
SAMPLED_BUCKETS = 4
_ROW = np.dtype([("user", "i4"), ("log_score", "f8"), ("is_repeat", "?")])


def audience(recommender: Recommender, item: str, top_n: int, name: str | None = None) -> pa.Table:
    """The best of the users who may get the item, apart from the holdout. It reads each user once.

    Args:
        recommender: The model.
        item: An id.
        top_n: The most users to give.
        name: The list whose repeats and rules hold. By default that of `recommendations`.

    Returns:
        user, item, rank, score and is_repeat, best first.

    Raises:
        InputError: The item or the list is unknown, or no user may get the item.
    """
    artifact, index, name = recommender.artifact, recommender.index, name or c.RECOMMENDATIONS
    if has_retired_ranker(artifact.folder):
        raise retired_ranker_error("find an audience")
    if top_n < 1:
        raise InputError(f"An audience needs at least 1 user, not {top_n}.")
    named = recommender.named(name)
    number = _listable_number(index, item, name)
    buckets = map(index.users_of_bucket, range(min(index.n_buckets, SAMPLED_BUCKETS)))
    sample = map(artifact.state.users, buckets)
    activity = ActivityModel.fit(index.timeline, named.policy.repeats, sample)
    held = [np.zeros(0, _ROW)]
    for rows in _scored(artifact, named, activity, number):
        held.append(rows)
        if sum(map(len, held[1:])) > top_n:
            held = [_best(held, top_n)]
    best = _best(held, top_n)
    return pa.table(
        {
            c.USER: index.users[c.USER].take(best["user"]),
            c.ITEM: pa.repeat(item, len(best)),
            c.RANK: np.arange(1, len(best) + 1, dtype=np.int32),
            c.SCORE: np.exp(best["log_score"]),
            c.IS_REPEAT: best["is_repeat"],
        }
    )


def log_shares(maker: ListMaker, users: Users, item: int, rivals: ItemFilter) -> np.ndarray:
    """(users,) the logarithm of the item's share of each user's choices among their `rivals`.

    Logits go through a softmax over the user's best items. Of any other score only the order can be
    trusted, so there the share falls with the item's rank, by Zipf's law.
    """
    users, rows = maker.ranker.encode(users), np.arange(len(users))[:, None]
    best = maker.recommend(users, BEST_ITEMS, rivals)
    others = np.where(best.items == item, -np.inf, best.scores)
    if maker.ranker.scores_are_logits:
        own = maker.score(users, np.full(rows.shape, item, np.int32))
        return own[:, 0] - logsumexp(np.hstack([own, others]), axis=1)
    # Below the best items, evenly spaced ones tell the rank.
    available = np.flatnonzero(rivals.available)
    step = -(-len(available) // SAMPLED_ITEMS)
    items = np.tile(np.append(item, available[::step]).astype(np.int32), rows.shape)
    own, sampled = np.hsplit(maker.score(users, items), [1])
    between = (own < sampled) & (sampled < best.scores[:, -1:]) & rivals.allows(rows, items[:, 1:])
    rank = (others > own).sum(axis=1) + step * between.sum(axis=1)
    return -np.log((rank + RANK_OFFSET) * np.log1p(BEST_ITEMS / RANK_OFFSET))


def _scored(
    artifact: Artifact, named: NamedList, activity: ActivityModel, item: int
) -> Iterator[np.ndarray]:
    index = artifact.index
    for bucket in range(index.n_buckets):
        numbers = index.users_of_bucket(bucket)
        held_out = index.holdout.holds(index.users[c.USER].take(numbers))
        users = artifact.state.users(numbers[~held_out])
        allowed = named.allowed(users)
        wanted = np.flatnonzero(allowed.allows(np.arange(len(users)), np.array(item)))
        # Among the few items of a narrow list, one would have a large share even if unwanted.
        rivals = replace(allowed, available=index.listable, only=None)
        for rows in (wanted[each] for each in named.maker.blocks(len(wanted))):
            block, found = users.select(rows), np.zeros(len(rows), _ROW)
            shares = log_shares(named.maker, block, item, rivals.select(rows))
            found["user"], found["log_score"] = block.index, activity.log_rates(block) + shares
            own = block.events.where(block.events.item == item)
            repeats = repeat_pairs(own, (len(rows), rivals.n_items), index.unliked_are_repeats)
            found["is_repeat"][repeats.nonzero()[0]] = True
            yield found


def _best(parts: list[np.ndarray], top_n: int) -> np.ndarray:
    rows = np.concatenate(parts)
    return rows[np.lexsort((rows["user"], -rows["log_score"]))[:top_n]]


def _listable_number(index: Index, item: str, name: str) -> int:
    number = int(index.item_numbers([item])[0])
    if number < 0:
        raise InputError(
            f"The model does not know the item '{item}': it is in no input, or was not out "
            f"before {index.as_of}."
        )
    if not index.listable_in(name)[number]:
        raise InputError(f"No user may get the item '{item}', as {_obstacle(index, number, name)}.")
    return number


def _obstacle(index: Index, item: int, name: str) -> str:
    """A model keeps only some of the items that each rule removed, so it may name several rules."""
    is_own = index.listable[item]
    starts = (f"{rules_key(name)}.", f"lists.{name}.per") if is_own else f"{TOP_LEVEL}."
    rules = [key for key, gone in index.removed.items() if key.startswith(starts) and gone.count]
    if certain := [key for key in rules if item in index.removed[key].items]:
        return f"{certain[0]} keeps it out"
    likely = [key for key in rules if index.removed[key].count > len(index.removed[key].items)]
    causes = [] if is_own else ["it is not available (see its available_from and available_until)"]
    return ", or ".join(causes + [f"{key} keeps it out" for key in likely])
