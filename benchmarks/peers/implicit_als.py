"""Fit implicit's ALS. Runs in an environment of its own, built from rankers.txt.

Reads a (users, items) matrix written by scipy.sparse.save_npz. Writes an .npz of user_factors,
item_factors, and the cpu_seconds of the fit alone.
"""

import argparse
import json
import time

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrix")
    parser.add_argument("result")
    parser.add_argument("settings", type=json.loads, help="the model's arguments, as JSON")
    arguments = parser.parse_args()
    matrix = sparse.csr_matrix(sparse.load_npz(arguments.matrix), dtype=np.float32)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)

    # implicit runs threads of its own and asks that BLAS does not.
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(**arguments.settings)
        started = time.process_time()
        model.fit(matrix, show_progress=False)
        seconds = time.process_time() - started
    np.savez(
        arguments.result,
        user_factors=model.user_factors,
        item_factors=model.item_factors,
        cpu_seconds=seconds,
    )


if __name__ == "__main__":
    main()
