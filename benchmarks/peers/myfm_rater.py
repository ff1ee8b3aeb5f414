"""myFM's Bayesian SVD++ with both implicit sides. Usage: SPLIT.npz RESULT.npz SETTINGS_JSON.

The features are the user, the item, the user's items, the item's users and, with
`time_effects`, the day.
"""

import json
import sys
import time

import numpy as np
from myfm import MyFMRegressor, RelationBlock
from scipy import sparse

BURN_IN = 5


def side_features(rated: sparse.csr_matrix) -> sparse.csr_matrix:
    """Each row's own indicator, then its partners' divided by the root of their number."""
    norm = sparse.diags(np.maximum(rated.getnnz(axis=1), 1) ** -0.5)
    return sparse.hstack([sparse.identity(rated.shape[0]), norm @ rated], format="csr")


def main() -> None:
    split, settings = dict(np.load(sys.argv[1])), json.loads(sys.argv[3])
    user, item, test = split["user"], split["item"], split["test"]
    started = time.process_time()
    n_users, n_items, train = user.max() + 1, item.max() + 1, ~test
    rated = sparse.csr_matrix(
        (np.ones(train.sum()), (user[train], item[train])), shape=(n_users, n_items)
    )
    sides = [(user, side_features(rated)), (item, side_features(rated.T.tocsr()))]
    groups, days = [n_users, n_items, n_items, n_users], None
    if settings["time_effects"]:
        day = np.unique(np.floor(split["time"]), return_inverse=True)[1]
        days = sparse.identity(day.max() + 1, format="csr")[day]
        groups.insert(0, days.shape[1])

    def features(rows: np.ndarray) -> dict:
        blocks = [RelationBlock(index[rows], table) for index, table in sides]
        return {"X": None if days is None else days[rows], "X_rel": blocks}

    model = MyFMRegressor(rank=settings["rank"], random_seed=0)
    model.fit(
        y=split["rating"][train].astype(np.float64),
        n_iter=settings["sweeps"],
        n_kept_samples=settings["sweeps"] - BURN_IN,
        group_shapes=groups,
        **features(train),
    )
    fitted = time.process_time()
    estimates = model.predict(**features(test))
    seconds = [fitted - started, time.process_time() - fitted]
    np.savez(sys.argv[2], estimates=estimates, seconds=seconds)


if __name__ == "__main__":
    main()
