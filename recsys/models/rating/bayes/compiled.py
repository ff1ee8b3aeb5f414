"""The steps of `batched`, compiled for the CPU, where they need no padding and stay in cache."""

import numpy as np
import torch
from torch import Tensor

from recsys.kernels import kernel
from recsys.models.rating.bayes import batched
from recsys.models.rating.bayes.layout import JITTER, Given, Layout
from recsys.models.rating.bayes.posterior import vector_estimates
from recsys.models.rating.rows import padded_width
from recsys.models.threads import THREADS, in_threads

CHUNK = 128
"""Ratings per matrix product: few enough for the first-level cache and for one BLAS thread."""

RATINGS_PER_THREAD = 20_000
ESTIMATES_PER_TASK = 2**18


def conditionals(layout: Layout, given: Given) -> tuple[Tensor, Tensor]:
    if layout.group.size > 1:
        return batched.conditionals(layout, given, grams)
    mean, deviation = torch.empty_like(given.noise), torch.empty_like(given.noise)
    _share_out(layout, given, mean, deviation, mean.new_empty(0, 0, 0))
    return mean, deviation


def grams(layout: Layout, given: Given) -> Tensor:
    side, unused = given.noise.shape[1] + 1, given.noise.new_empty(0, 0)
    found = given.noise.new_empty(len(layout), side, side)
    _share_out(layout, given, unused, unused, found)
    return found


def estimates(*tensors: Tensor) -> Tensor:
    """Takes the arguments of `batched.estimates`."""
    tables, columns = _arrays(*tensors[:3]), (c.split(ESTIMATES_PER_TASK) for c in tensors[3:])
    parts = [_arrays(*part) for part in zip(*columns, strict=True)]
    found = in_threads(lambda part: vector_estimates(*tables, *part), parts)
    return torch.from_numpy(np.concatenate(found))


def _share_out(layout: Layout, given: Given, *outputs: Tensor) -> None:
    """Rows are shared out among Numba's number of threads, which does not change the result."""
    columns = _arrays(layout.starts, layout.other, layout.session, layout.rating)
    inputs, results = _arrays(*given), _arrays(*outputs)
    padded = padded_width(given.noise.shape[1] + 1)
    threads = min(THREADS, 1 + len(layout.rating) // RATINGS_PER_THREAD)
    shares = [np.arange(thread, len(layout), threads) for thread in range(threads)]
    in_threads(lambda rows: _conditionals(rows, columns, inputs, results, padded), shares)


def _arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    return tuple(tensor.contiguous().numpy() for tensor in tensors)


@kernel(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _conditionals(
    rows: np.ndarray, columns: tuple, given: tuple, outputs: tuple, padded: int
) -> None:
    """Fills in the last of the `outputs`, the Gram matrices, if it has rows; else the others."""
    starts, other, session, rating = columns
    other_vectors, other_weight, weight, context, offset, prior_precision, prior_pull, noise = given
    mean, deviation, whole_grams = outputs
    width = other_vectors.shape[1]
    rank = width - context.shape[1]
    # The target is the design's column `width`, so one product gives both Σ w x xᵀ and Σ w y x.
    design = np.zeros((CHUNK, padded), np.float32)
    part, gram = np.empty((padded, padded), np.float32), np.empty((padded, padded), np.float64)
    precision = np.empty((width, width), np.float32)
    for row in rows:
        gram[:] = 0
        for first in range(starts[row], starts[row + 1], CHUNK):
            count = min(CHUNK, starts[row + 1] - first)
            for n in range(count):
                o, s = np.uint64(other[first + n]), np.uint64(session[first + n])
                target, root = rating[first + n] - offset[s], np.sqrt(other_weight[o])
                for k in range(rank):
                    design[n, k] = root * other_vectors[o, k]
                for k in range(context.shape[1]):
                    design[n, np.uint64(rank + k)] = root * context[s, k]
                    target -= other_vectors[o, np.uint64(rank + k)] * context[s, k]
                design[n, width] = root * target
            np.dot(design[:count].T, design[:count], part)
            for a in range(width + 1):
                for b in range(padded):
                    gram[a, b] += part[a, b]
        if len(whole_grams):
            for a in range(width + 1):
                for b in range(width + 1):
                    whole_grams[row, a, b] = gram[a, b]
            continue
        for a in range(width):
            mean[row, a] = weight[row] * gram[width, a] + prior_pull[row, a]
            deviation[row, a] = noise[row, a]
            for b in range(a + 1):
                precision[a, b] = weight[row] * gram[a, b] + prior_precision[a, b]
            precision[a, a] *= 1 + JITTER
        _solve(precision, mean[row], deviation[row])


@kernel(nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _solve(matrix: np.ndarray, pull: np.ndarray, noise: np.ndarray) -> None:
    """In place, with L Lᵀ = matrix: pull becomes matrix⁻¹ pull, and noise becomes L⁻ᵀ noise.

    L overwrites the lower triangle, with its diagonal inverted. It is built column by column,
    because the entries of a column do not wait for each other.
    """
    width = len(pull)
    for b in range(width):
        for a in range(b, width):
            rest = matrix[np.uint64(a), b]
            for k in range(b):
                rest -= matrix[np.uint64(a), k] * matrix[b, k]
            matrix[np.uint64(a), b] = rest * matrix[b, b] if a > b else 1 / np.sqrt(rest)
        rest = pull[b]
        for k in range(b):
            rest -= matrix[b, k] * pull[k]
        pull[b] = rest * matrix[b, b]
    for a in range(width - 1, -1, -1):
        solved, spread = pull[a] * matrix[a, a], noise[a] * matrix[a, a]
        pull[a], noise[a] = solved, spread
        for k in range(a):
            pull[k] -= matrix[a, k] * solved
            noise[k] -= matrix[a, k] * spread
