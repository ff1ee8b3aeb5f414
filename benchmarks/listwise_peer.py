"""Factor models that are fitted in a process of their own, such as implicit's ALS."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from raters import ONE_THREAD
from scipy import sparse
from watching import watching

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Range, SettingsT, Start
from recsys.models.ranking.dense import DenseRanker

HERE = Path(__file__).parent
SAMPLE_SECONDS = 0.05


class FittedApart(DenseRanker[SettingsT]):
    def fit_by(self, command: list[Path], data: Snapshot, arguments: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            matrix, result = Path(folder, "matrix.npz"), Path(folder, "result.npz")
            sparse.save_npz(matrix, data.users.matrix(data.n_items), compressed=False)
            whole = [*command, matrix, result, json.dumps(arguments)]
            child = subprocess.Popen(whole, env=os.environ | ONE_THREAD)
            with watching(child.pid, every=SAMPLE_SECONDS) as usage:
                if child.wait():
                    raise SystemExit(child.returncode)
            with np.load(result) as fitted:
                self.user_factors = fitted["user_factors"]
                self.item_factors = fitted["item_factors"]
                self.cpu_seconds = float(fitted["cpu_seconds"])
        self.peak_megabytes = 1000 * max(usage.peaks.values())

    @property
    def n_items(self) -> int:
        return len(self.item_factors)

    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        return self.user_factors[users.index] @ self.item_factors.T


@dataclass(frozen=True)
class ImplicitALSSettings:
    """`regularization` and `alpha` start at values that suit MovieLens, not at the library's."""

    dimensions: int = 64
    sweeps: int = 15
    regularization: float = 40.0
    alpha: float = 2.0


class ImplicitALS(FittedApart[ImplicitALSSettings]):
    settings_type = ImplicitALSSettings
    search_space = {
        "dimensions": (16, 32, 64, 128),
        "regularization": Range(5.0, 200.0),
        "alpha": Range(1.0, 20.0),
    }
    python: ClassVar[Path]
    """The interpreter of the environment that has implicit; set it before fitting."""

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> None:
        arguments = {
            "factors": self.settings.dimensions,
            "iterations": self.settings.sweeps,
            "regularization": self.settings.regularization,
            "alpha": self.settings.alpha,
            "num_threads": 1,
            "random_state": self.runtime.seed,
        }
        self.fit_by([self.python, HERE / "peers" / "implicit_als.py"], data, arguments)
