"""The data, splits and measures of the listwise benchmark."""

from pathlib import Path

import numpy as np
from scipy import sparse

from recsys.data.holdout import Holdout, next_choices
from recsys.data.snapshot import Catalogue, Counts, Events, Snapshot, Timeline, Users
from recsys.metrics import accuracy
from recsys.models.ranking.base import Ranker
from recsys.models.ranking.lists import ListMaker
from recsys.models.ranking.validation import AreaUnderCurve

HELD_SHARE = 0.1


def read_interactions(ratings: Path) -> Snapshot:
    """Every rating as one event, whatever its value, without time."""
    table = np.array(ratings.read_text().replace("::", " ").split(), np.int64).reshape(-1, 4)
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    user, item = (np.unique(ids, return_inverse=True)[1].astype(np.int32) for ids in table.T[:2])
    return snapshot_of(user, item, (user.max() + 1, item.max() + 1))


def snapshot_of(user: np.ndarray, item: np.ndarray, shape: tuple[int, int]) -> Snapshot:
    """From pairs that are sorted by user and item."""
    (n_users, n_items), every = shape, np.ones(len(user), bool)
    catalogue = Catalogue(
        available_from=np.full(n_items, -np.inf),
        available_until=np.full(n_items, np.inf),
        launch=np.zeros(n_items),
        topics=np.zeros((n_items, 0), np.float32),
        terms=sparse.csr_array((n_items, 0), dtype=np.float32),
    )
    events = Events(user, item, np.zeros(len(user)), every.astype(np.float32), every, every)
    users = Users(np.arange(n_users, dtype=np.int32), events, Counts.empty(), Counts.empty())
    return Snapshot(Timeline.untimed(), catalogue, users)


def split(data: Snapshot, random: np.random.Generator) -> Holdout:
    held = random.random(len(data.users.events)) < HELD_SHARE
    return next_choices(data, data.with_events(~held), held)


def measure(ranker: Ranker, holdout: Holdout) -> np.ndarray:
    """(users, 2): AUC and NDCG@10, over all items that the user had not had."""
    maker, values = ListMaker.at(holdout.past, ranker), []
    auc = AreaUnderCurve(maker, seed=0, exact=True)
    for block in maker.blocks(len(holdout.rows)):
        users, truth = holdout.past.users.select(holdout.rows[block]), holdout.truth[block]
        allowed = maker.allowed(users)
        hits = accuracy.hits_in(maker.recommend(users, 10, allowed).items, truth)
        ndcg = accuracy.ndcg(hits, truth.sum(axis=1))
        values.append(np.column_stack([auc(users, allowed, truth), ndcg]))
    return np.concatenate(values)


def training_auc(ranker: Ranker, data: Snapshot) -> float:
    """The training items against all others."""
    chosen = data.users.matrix(data.n_items).toarray() > 0
    scores = ranker.score(data.users, np.broadcast_to(np.arange(data.n_items), chosen.shape))
    return float(accuracy.auc(scores, chosen).mean())
