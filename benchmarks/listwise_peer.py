"""implicit's ALS as a Ranker, fitted by a subprocess in the peer's own environment."""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from scipy import sparse

from recsys.models.base import Range
from recsys.models.holdout import Holdout
from recsys.models.ranking.base import Ranker
from recsys.models.snapshot import Snapshot, Users

SCRIPT = Path(__file__).parent / "peers" / "implicit_als.py"


@dataclass(frozen=True)
class ImplicitALSSettings:
    """`regularization` and `alpha` start at values that suit MovieLens, not at the library's."""

    dimensions: int = 64
    sweeps: int = 15
    regularization: float = 40.0
    alpha: float = 2.0
    threads: int = 1


class ImplicitALS(Ranker[ImplicitALSSettings]):
    settings_type = ImplicitALSSettings
    search_space = {
        "dimensions": (16, 32, 64, 128),
        "regularization": Range(5.0, 200.0),
        "alpha": Range(1.0, 20.0),
    }
    python: ClassVar[Path]
    """The interpreter of the environment that has implicit; set it before fitting."""

    def fit(self, data: Snapshot, holdout: Holdout | None = None) -> None:
        arguments = {
            "factors": self.settings.dimensions,
            "iterations": self.settings.sweeps,
            "regularization": self.settings.regularization,
            "alpha": self.settings.alpha,
            "num_threads": self.settings.threads,
            "random_state": self.runtime.seed,
        }
        with tempfile.TemporaryDirectory() as folder:
            matrix, result = Path(folder, "matrix.npz"), Path(folder, "result.npz")
            sparse.save_npz(matrix, data.users.matrix(data.n_items), compressed=False)
            subprocess.run([self.python, SCRIPT, matrix, result, json.dumps(arguments)], check=True)
            with np.load(result) as fitted:
                self.user_factors = fitted["user_factors"]
                self.item_factors = fitted["item_factors"]
                self.cpu_seconds = float(fitted["cpu_seconds"])

    def score(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        return self.user_factors[users.index] @ self.item_factors.T
