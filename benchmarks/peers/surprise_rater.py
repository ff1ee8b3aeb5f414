"""Surprise's SVD++, in its faster cached form. Usage: SPLIT.npz RESULT.npz SETTINGS_JSON."""

import json
import sys
import time

import numpy as np
from surprise import Dataset, Reader, SVDpp


def main() -> None:
    split, settings = dict(np.load(sys.argv[1])), json.loads(sys.argv[3])
    columns, test = [split[name] for name in ("user", "item", "rating", "time")], split["test"]
    rows = list(zip(*(column[~test].tolist() for column in columns), strict=True))
    ratings = Dataset(Reader(rating_scale=(1, 5))).construct_trainset(rows)
    model = SVDpp(
        n_factors=settings["rank"], n_epochs=settings["epochs"], cache_ratings=True, random_state=0
    )
    started = time.process_time()
    model.fit(ratings)
    fitted = time.process_time()
    pairs = zip(split["user"][test].tolist(), split["item"][test].tolist(), strict=True)
    estimates = [model.predict(user, item).est for user, item in pairs]
    seconds = [fitted - started, time.process_time() - fitted]
    np.savez(sys.argv[2], estimates=estimates, seconds=seconds)


if __name__ == "__main__":
    main()
