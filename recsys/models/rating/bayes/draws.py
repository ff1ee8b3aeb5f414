"""The random numbers of the sampler."""

import math

import numpy as np
import torch
from torch import Tensor

LARGE_DRAW = 2**18
LEVELS = 2**16
"""A large draw picks among this many evenly spaced quantiles, in a quarter of the time."""


class Draws:
    """Random numbers from one host generator, so that a seed means the same on every device."""

    def __init__(self, generator: np.random.Generator, device: str) -> None:
        self.generator, self.device = generator, torch.device(device)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        if (size := math.prod(shape)) <= LARGE_DRAW:
            return self.tensor(self.generator.standard_normal(shape, np.float32))
        levels = self.generator.bit_generator.random_raw(-(-size // 4)).view(np.int16)[:size]
        uniform = torch.from_numpy(levels).to(self.device).float().add_(0.5).mul_(2 / LEVELS)
        return uniform.erfinv_().mul_(2**0.5).view(shape)

    def precision(self, strength: float, count: int, squares: float) -> float:
        """Given a Gamma(1, strength) prior and `count` normal values with these summed squares."""
        return self.generator.gamma(1 + count / 2) / (strength + squares / 2)

    def precisions(self, strength: float, counts: Tensor, squares: Tensor) -> Tensor:
        """The same for many precisions, each with a Gamma(strength, strength) prior of mean 1."""
        shapes = strength + counts.cpu().numpy() / 2
        return self.tensor(self.generator.gamma(shapes)) / (strength + squares / 2)

    def wishart(self, degrees: int, scatter: np.ndarray) -> np.ndarray:
        """A precision matrix of mean degrees × scatter⁻¹, by Bartlett's decomposition."""
        width = len(scatter)
        bartlett = np.tril(self.generator.standard_normal((width, width)), -1)
        bartlett += np.diag(np.sqrt(self.generator.chisquare(degrees - np.arange(width))))
        root = np.linalg.solve(np.linalg.cholesky(scatter).T, bartlett)
        return root @ root.T


def overrelaxed(current: Tensor, mean: Tensor, deviation: Tensor, relaxation: float) -> Tensor:
    """A step to the far side of a normal conditional's mean (Adler 1981); a plain draw at 0.

    It leaves the distribution unchanged, and successive samples' errors partly cancel.
    """
    return torch.lerp(mean, current, -relaxation).add_(deviation, alpha=(1 - relaxation**2) ** 0.5)
