"""Small generated rating data with a known answer."""

from dataclasses import fields, replace

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from recsys.data.neighbours import jaccard_neighbours
from recsys.data.process_group import SINGLE_PROCESS
from recsys.data.snapshot import Ratings
from recsys.models.base import Runtime
from recsys.models.rating import rater_type
from recsys.models.rating.base import UNKNOWN, Pairs, RatingData

QUICK = {"rank": 4, "burn_in": 8, "sweeps": 8, "learning_rate": 0.04}


def rating_data(user, item, rating, time=None, shape=None):
    user, item = np.asarray(user, np.int32), np.asarray(item, np.int32)
    days = np.zeros(len(user)) if time is None else np.asarray(time, float)
    ratings = Ratings(user, item, np.asarray(rating, np.float32), days)
    shape = shape or (int(user.max()) + 1, int(item.max()) + 1)
    rated = sparse.csr_array((np.ones(len(user)), (user, item)), shape=shape)
    ordered = ratings.where(np.lexsort((item, user)))
    return RatingData(*shape, ordered, jaccard_neighbours(rated, 50), timed=time is not None)


def split(matrix, observed, time=None, seed=0):
    """Training data from four fifths of the observed cells, and the rest as test ratings.

    The last user and the last item of the training data have no ratings.
    """
    user, item = np.nonzero(observed)
    test = np.random.default_rng(seed).random(len(user)) < 0.2
    shape = (matrix.shape[0] + 1, matrix.shape[1] + 1)

    def part(u, i):
        return rating_data(u, i, matrix[u, i], None if time is None else time[u, i], shape)

    return part(user[~test], item[~test]), part(user[test], item[test]).ratings


def planted(timed=True):
    """Two camps of users, who mostly rate, and prefer, their own camp's items."""
    random = np.random.default_rng(0)
    same = np.arange(120)[:, None] % 2 == np.arange(60) % 2
    biases = random.normal(0, 0.3, (120, 1)) + random.normal(0, 0.3, 60)
    matrix = 2 + 2 * same + biases + random.normal(0, 0.2, same.shape)
    time = 19000 + random.uniform(0, 10, same.shape) if timed else None
    return split(matrix.clip(1, 5), random.random(same.shape) < np.where(same, 0.8, 0.3), time)


def with_values(data, values):
    return replace(data, ratings=replace(data.ratings, rating=np.asarray(values, np.float32)))


def fitted(name, data, seed=0, device="cpu", group=SINGLE_PROCESS, **settings):
    kind = rater_type(name)
    known = {field.name for field in fields(kind.settings_type)}
    quick = {key: value for key, value in QUICK.items() if key in known}
    rater = kind(
        kind.settings_type(**quick | settings), Runtime(seed=seed, device=device, group=group)
    )
    rater.fit(data)
    return rater


def predict(rater, data, rows):
    return rater.predict(Pairs(rows.user, rows.item, rows.time), data.ratings, data.neighbours)


def rmse(estimates, truth):
    return np.sqrt(np.mean((estimates - truth) ** 2))


def every_pair(data, first=UNKNOWN):
    user, item = np.mgrid[first : data.n_users, first : data.n_items].astype(np.int32)
    shuffled = np.random.default_rng(0).permutation(user.size)
    return Pairs(user.ravel()[shuffled], item.ravel()[shuffled])


@st.composite
def tiny_data(draw):
    cells = st.tuples(st.integers(0, 5), st.integers(0, 6))
    values = st.tuples(st.integers(1, 5), st.floats(-3, 3))
    table = draw(st.dictionaries(cells, values, min_size=1, max_size=30))
    return rating_data(*zip(*table, strict=True), *zip(*table.values(), strict=True), shape=(6, 7))
