"""Fit `listwise-mf` as peers/implicit_als.py fits ALS. Usage: MATRIX RESULT SETTINGS_JSON."""

import json
import sys
import time

import numpy as np
from listwise_protocol import snapshot_of
from scipy import sparse

from recsys.models.ranking.listwise_mf.ranker import ListwiseMF

WARM_UP_USERS = 20


def main() -> None:
    matrix = sparse.csr_array(sparse.load_npz(sys.argv[1]))
    ranker = ListwiseMF(ListwiseMF.settings_type(**json.loads(sys.argv[3])))
    for rows in (matrix[:WARM_UP_USERS], matrix):  # the first loads the compiled kernels
        data, started = snapshot_of(*rows.nonzero(), rows.shape), time.process_time()
        ranker.fit(data)
        users = ranker.user_factors(data.users)
        seconds = time.process_time() - started
    np.savez(sys.argv[2], user_factors=users, item_factors=ranker.item_factors, cpu_seconds=seconds)


if __name__ == "__main__":
    main()
