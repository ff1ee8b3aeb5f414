"""Why an item scored: take each network away in turn, and see which one the score needed most."""

from functools import reduce

import numba
import numpy as np

from recsys.data.snapshot import TARGET
from recsys.models.ranking.base import (
    NEAR_ITEMS,
    NEAR_SHARE,
    NearItems,
    Popular,
    Reason,
    Repeat,
    Rising,
    SourceActivity,
)
from recsys.models.ranking.unified.evidence import Evidence
from recsys.models.ranking.unified.readings import Readings
from recsys.models.ranking.unified.scorer import Scorer
from recsys.models.ranking.unified.sparse_rows import Parts, cells, parts_of, row_times, spread_row
from recsys.models.ranking.unified.trends import HALF_LIVES, PRIOR_COUNT, TRENDS

REFERENCE_ITEMS = 16
MAIN_TOPIC_SHARE = 0.5
USER_TOPIC_SHARE = 0.1
USER_TOPIC_LIFT = 1.5
RISING = 2.0
EVER = 1
NONE = -1


def reasons_for(scorer: Scorer, readings: Readings, items: np.ndarray) -> list[list[Reason]]:
    """A reason for each of `items` (users, n)."""
    evidence, domains = scorer.evidence, range(len(readings.words))
    # Only differences within a list mean anything, so scores are taken against popular items.
    compared = np.hstack(
        [items, np.tile(evidence.by_popularity[:REFERENCE_ITEMS], (len(items), 1))]
    )

    def standing(seen: Readings) -> np.ndarray:
        scores, reference = np.hsplit(scorer.full(seen, compared), [items.shape[1]])
        return scores - reference.mean(axis=1, keepdims=True)

    whole, anonymous = standing(readings), standing(reduce(Readings.without, domains, readings))
    present = readings.present
    losses = np.zeros((len(domains), *items.shape), np.float32)
    if present.sum(axis=0).max() > 1:
        losses += [whole - standing(readings.without(network)) for network in domains]
    needed = np.where(present[:, :, None], losses, -np.inf).argmax(axis=0)
    personal = (whole > anonymous) & present.any(axis=0)[:, None]

    near, rising = _nearest_own(scorer, readings, items), _is_rising(evidence.trends[items])
    topics = _shared_topics(evidence, readings, needed, items)
    again, words = cells(readings.own, items) > 0, evidence.reader.item_words

    def reason(
        item: int,
        again: bool,
        personal: bool,
        network: int,
        topic: int,
        near: list[int],
        rising: bool,
    ) -> Reason:
        if again:
            return Repeat()
        if personal and network != TARGET:
            terms = words.indices[words.indptr[item] : words.indptr[item + 1]]
            return SourceActivity(network, None if topic == NONE else topic, terms)
        if personal and (own := tuple(each for each in near if each != NONE)):
            return NearItems(item, own)
        return Rising() if rising else Popular()

    facts = (part.tolist() for part in (items, again, personal, needed, topics, near, rising))
    return [list(map(reason, *of_user)) for of_user in zip(*facts, strict=True)]


def _is_rising(trends: np.ndarray) -> np.ndarray:
    """Chosen faster of late than over the long run."""
    short, long = (
        (np.exp(trends[..., TRENDS.index(f"count_{name}")]) - PRIOR_COUNT) / HALF_LIVES[name]
        for name in ("short", "long")
    )
    return short > RISING * long + 1e-3


def _shared_topics(
    evidence: Evidence, readings: Readings, network: np.ndarray, items: np.ndarray
) -> np.ndarray:
    """(users, n): the item's main topic, if it is also one of the user's on `network`.

    NONE unless it has half of the item, and well above an even share of the user's posts.
    """
    of_items = evidence.reader.item_topics[items]
    n_topics = of_items.shape[2]
    if not n_topics:
        return np.full(items.shape, NONE)
    of_users = readings.topics.sum(axis=2)[np.arange(len(items))[:, None], network] ** 2
    of_users /= np.maximum(of_users.sum(axis=2, keepdims=True), 1e-12)
    main = of_items.argmax(axis=2)
    of_user = np.take_along_axis(of_users, main[:, :, None], axis=2)[:, :, 0]
    is_users = of_user > max(USER_TOPIC_SHARE, USER_TOPIC_LIFT / n_topics)
    return np.where(is_users & (of_items.max(axis=2) >= MAIN_TOPIC_SHARE), main, NONE)


def _nearest_own(scorer: Scorer, readings: Readings, items: np.ndarray) -> np.ndarray:
    """(users, n, NEAR_ITEMS): the user's items that add most to the quick score of each item.

    The taste and text matches are both sums over those items. The larger of the two is split up.
    """
    evidence, weights = scorer.evidence, scorer.network.quick_weights(scorer.existing)
    channels = evidence.channels(readings, items)

    def adds(*names: str) -> np.ndarray:
        return np.sum([channels[name] @ weights[name] for name in names], axis=0)

    by_taste, by_text = adds("history.profiles", "latest.profiles"), adds("history.text")
    audiences = evidence.audiences[TARGET]
    return _largest_terms(
        parts_of(readings.own),
        items,
        by_text > np.maximum(by_taste, 0),
        audiences.means[items, EVER] @ audiences.inverse,
        evidence.taste.directions,
        parts_of(evidence.reader.item_words),
        evidence.reader.item_words.shape[1],
    )


@numba.njit(cache=True, nogil=True, fastmath=True)
def _largest_terms(
    own: Parts,
    items: np.ndarray,
    by_text: np.ndarray,
    audiences: np.ndarray,
    directions: np.ndarray,
    item_words: Parts,
    n_terms: int,
) -> np.ndarray:
    starts, own_items, interest = own
    nearest = np.full((len(items), items.shape[1], NEAR_ITEMS), NONE, np.int32)
    words = np.zeros(n_terms, np.float32)
    for user in range(len(items)):
        mine = own_items[starts[user] : starts[user + 1]]
        terms = np.zeros(len(mine), np.float32)
        for place in range(items.shape[1] if len(mine) else 0):
            spread_row(item_words, items[user, place], words, 1.0)
            for number, item in enumerate(mine):
                term = np.float32(0)
                if by_text[user, place]:
                    term = row_times(item_words, item, words)
                else:
                    for axis in range(directions.shape[1]):
                        term += directions[item, axis] * audiences[user, place, axis]
                terms[number] = term * interest[starts[user] + number]
            spread_row(item_words, items[user, place], words, 0.0)
            least = NEAR_SHARE * max(terms.max(), 0)
            for rank in range(NEAR_ITEMS):
                best = terms.argmax()
                if terms[best] > least:
                    nearest[user, place, rank], terms[best] = mine[best], 0
    return nearest
