"""Generated snapshots with a known answer: users choose items of their own taste group."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from recsys.data.snapshot import (
    Attributes,
    Catalogue,
    Counts,
    Events,
    Segments,
    Snapshot,
    Timeline,
    Users,
)
from recsys.models.ranking.lists import ListMaker

GROUPS = 4
AS_OF = 19000
INTERVAL_DAYS = 7
TOPICS = 2 * GROUPS
TERMS = 10 * GROUPS
LOYALTY = 0.9


def group_of(numbers):
    """The taste group of users, items, topics or terms."""
    return np.asarray(numbers) % GROUPS


def planted(
    seed=0,
    n_users=160,
    n_items=120,
    n_intervals=8,
    per_user=14,
    n_new=16,
    time=True,
    sources=1,
    topics=True,
    skew=0,
):
    """The last `n_new` users have no target events, and the very last one has no posts either.

    An item's appeal falls with a random rank to the power `skew`.
    With time, item 0 is withdrawn before the snapshot's date and item 1 is not out yet.
    """
    random = np.random.default_rng(seed)
    timeline = weekly(n_intervals) if time else Timeline.untimed()
    start = AS_OF - n_intervals * INTERVAL_DAYS
    appeal = random.uniform(0.4, 1, n_items)
    if skew:
        appeal *= (10 + random.permutation(n_items)) ** -float(skew)
    if time:
        appeal[1] = 0
    rows = []
    for user in range(n_users - n_new):
        for item in random.choice(n_items, per_user, replace=False, p=_taste(user, appeal)):
            rows.append((user, item, random.uniform(start, AS_OF - 1) if time else 0))
    data = snapshot_of(rows, n_users, n_items, timeline)

    catalogue, users = data.catalogue, data.users
    if time:
        catalogue.available_until[0] = AS_OF - 1
        catalogue.available_from[1] = AS_OF + 1
    if topics or sources:
        words = np.array([_draw(random, item, TERMS, 8) for item in range(n_items)])
        catalogue = replace(catalogue, terms=sparse.csr_array(words))
        shape = (n_users - 1 if n_new else n_users, sources, timeline.n_intervals)
        users = replace(users, terms=_activity(random, shape, TERMS, 20))
    if topics:
        shares = np.array([_draw(random, item, TOPICS, 8) / 8 for item in range(n_items)])
        catalogue = replace(catalogue, topics=shares)
        users = replace(users, topics=_activity(random, shape, TOPICS, 4))
    return Snapshot(timeline, catalogue, users, sources)


def with_segments(data):
    """Every user but the last has two attributes: their taste group, and one that tells nothing."""
    user = np.arange(data.n_users - 1, dtype=np.int32)
    values = np.column_stack([group_of(user), user // GROUPS % 2]).ravel()
    segments = Segments(user.repeat(2), np.resize(np.int32([0, 1]), len(values)), values)
    return replace(data, users=replace(data.users, segments=segments), n_segments=(GROUPS, 2))


def with_attributes(data, labels=True, numbers=True):
    """Items have a label and a price that follow their taste group, and tags that tell nothing.

    Every tenth item has none of them.
    """
    items, random = np.arange(data.n_items), np.random.default_rng(0)
    category = np.eye(GROUPS, dtype=np.float32)[group_of(items)]
    tags = (random.random((data.n_items, 6)) < 0.3).astype(np.float32)
    price = 10.0 ** (group_of(items) + random.random(data.n_items))
    attributes = Attributes(
        tuple(map(sparse.csr_array, (category, tags))) if labels else (),
        price.astype(np.float32)[:, None][:, : int(numbers)],
    )
    attributes = attributes.without(items % 10 == 9)
    return replace(data, catalogue=replace(data.catalogue, attributes=attributes))


def large(**options):
    """With five times as many items as a two-stage ranker takes as candidates."""
    shape = {"n_users": 280, "n_items": 1000, "n_intervals": 5, "per_user": 24, "skew": 0.7}
    return planted(**shape | options)


def weekly(n_intervals):
    return Timeline(AS_OF - INTERVAL_DAYS * np.arange(n_intervals, dtype=np.int32))


def snapshot_of(rows, n_users, n_items, timeline=None):
    """A snapshot without text, from rows of (user, item, time) or (user, item, time, weight)."""
    table = np.array([(*row, 1)[:4] for row in rows], float).reshape(-1, 4)
    user, item, time, weight = table[np.lexsort(table.T[[1, 2, 0]])].T
    user, item = user.astype(np.int32), item.astype(np.int32)
    events = Events(user, item, time, weight.astype(np.float32), weight > 0, user >= 0)
    launch = np.full(n_items, np.inf)
    np.minimum.at(launch, item, np.floor(time))
    catalogue = Catalogue(
        np.full(n_items, -np.inf),
        np.full(n_items, np.inf),
        launch,
        np.zeros((n_items, 0), np.float32),
        sparse.csr_array((n_items, 0), dtype=np.float32),
    )
    users = Users(np.arange(n_users, dtype=np.int32), events, Counts.empty(), Counts.empty())
    return Snapshot(timeline or Timeline.untimed(), catalogue, users)


def lists_for(ranker, data, users, n=5):
    """The users' lists and the basis of each."""
    maker = ListMaker.at(data, ranker)
    return maker.recommend(users, n, maker.allowed(users)).items, ranker.basis(users)


def share_in_own_group(lists, rows):
    """Chance is 1 / GROUPS."""
    return np.mean(group_of(lists) == group_of(rows)[:, None])


def _taste(number, appeal):
    own = group_of(np.arange(len(appeal))) == group_of(number)
    chances = appeal * np.where(own, LOYALTY, (1 - LOYALTY) / (GROUPS - 1))
    return chances / chances.sum()


def _draw(random, number, n_features, total):
    return random.multinomial(total, _taste(number, np.ones(n_features))).astype(np.float32)


def _activity(random, shape, n_features, total):
    counts = np.zeros((*shape, n_features), np.float32)
    for user, domain, interval in np.ndindex(shape):
        counts[user, domain, interval] = _draw(random, user, n_features, total)
    user, domain, interval, feature = (axis.astype(np.int32) for axis in counts.nonzero())
    return Counts(user, domain + 1, interval, feature, counts[counts > 0])
