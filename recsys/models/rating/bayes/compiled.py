"""The steps of `batched`, compiled for the CPU, where they need no padding and stay in cache."""

import numpy as np
import torch
from torch import Tensor

from recsys.kernels import kernel
from recsys.models.lanes import LANES, load, multiply_add, prefetch, spread, store
from recsys.models.rating.bayes import batched
from recsys.models.rating.bayes.layout import JITTER, Given, Layout
from recsys.models.rating.bayes.posterior import vector_estimates
from recsys.models.threads import THREADS, in_threads

CHUNK = 128
"""Ratings per matrix product: few enough for the first-level cache."""

BAND = 6
"""Rows of a Gram matrix that are summed at once. More would not fit AVX2's registers."""

AHEAD = 16
"""Ratings between asking the memory for a vector and using it."""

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
    side = given.noise.shape[1] + 1
    stride = -(-side // LANES) * LANES
    shapes = [(CHUNK + 1, stride), (LANES, side + BAND, stride), (side + 1, side, LANES)]
    threads = min(THREADS, 1 + len(layout.rating) // RATINGS_PER_THREAD)

    def work(thread: int) -> None:
        room = _arrays(*map(torch.zeros, shapes))  # torch aligns them with the cache's lines
        _conditionals(thread, threads, columns, inputs, results, room)

    in_threads(work, range(threads))


def _arrays(*tensors: Tensor) -> tuple[np.ndarray, ...]:
    return tuple(tensor.contiguous().numpy() for tensor in tensors)


@kernel(nogil=True, error_model="numpy")
def _conditionals(
    thread: int, threads: int, columns: tuple, given: tuple, outputs: tuple, room: tuple
) -> None:
    """Fills in the last of the `outputs`, the Gram matrices, if it has rows; else the others."""
    starts, other, session, rating = columns
    other_vectors, other_weight, weight, context, offset, prior_precision, prior_pull, noise = given
    (mean, deviation, whole_grams), (design, grams, systems) = outputs, room
    n_rows, width, stride = len(starts) - 1, other_vectors.shape[1], design.shape[1]
    rank, zero = width - context.shape[1], spread(0)
    # Numba checks a signed index for being negative, and would do so for every number.
    bias, side, in_lanes = np.uint64(rank), np.uint64(width), np.uint64(rank - rank % LANES)
    for first_row in range(thread * LANES, n_rows, threads * LANES):
        lanes = min(LANES, n_rows - first_row)
        for lane in range(lanes):
            start, end = starts[first_row + lane], starts[first_row + lane + 1]
            for first in range(start, max(end, start + 1), CHUNK):
                count = min(CHUNK, end - first)
                # The target is column `width`, so one product gives both Σ w x xᵀ and Σ w y x.
                for n in range(count):
                    entry, at = np.uint64(first + n), np.uint64(n)
                    later = np.uint64(min(first + n + AHEAD, len(other) - 1))
                    for k in range(0, width, LANES):
                        prefetch(other_vectors, other[later] * width + k)
                    prefetch(other_weight, other[later])
                    o, s = np.uint64(other[entry]), np.uint64(session[entry])
                    target, root = rating[entry] - offset[s], np.sqrt(other_weight[o])
                    for k in range(0, rank - LANES + 1, LANES):
                        factors = load(other_vectors, other[entry] * width + k)
                        store(design, n * stride + k, multiply_add(spread(root), factors, zero))
                    for column in range(in_lanes, bias):
                        design[at, column] = root * other_vectors[o, column]
                    design[at, bias] = root * context[s, 0]
                    target -= other_vectors[o, bias] * context[s, 0]
                    if rank + 1 < width:
                        prefetch(context, session[later] * context.shape[1])
                        prefetch(offset, session[later])
                        for k in range(1, context.shape[1]):
                            design[at, np.uint64(rank + k)] = root * context[s, k]
                            target -= other_vectors[o, np.uint64(rank + k)] * context[s, k]
                    design[at, side] = root * target
                _add_lower_products(design, count, width + 1, grams[lane], first > start)
        if len(whole_grams):
            for lane in range(lanes):
                for a in range(width + 1):
                    for b in range(a + 1):
                        row, value = first_row + lane, grams[lane, a, b]
                        whole_grams[row, a, b] = whole_grams[row, b, a] = value
        else:
            own = weight[first_row:]
            for i in range(side):
                for j in range(i + np.uint64(1)):
                    prior = prior_precision[i, j]
                    for each in range(np.uint64(lanes)):
                        systems[i, j, each] = own[each] * grams[each, i, j] + prior
                for lane in range(lanes):
                    row = first_row + lane
                    systems[i, i, lane] *= 1 + JITTER
                    systems[width, i, lane] = own[lane] * grams[lane, width, i] + prior_pull[row, i]
                    systems[width + 1, i, lane] = noise[row, i]
            _solve(systems, width)
            for lane in range(lanes):
                for a in range(width):
                    mean[first_row + lane, a] = systems[width, a, lane]
                    deviation[first_row + lane, a] = systems[width + 1, a, lane]


@kernel(nogil=True)
def _add_lower_products(
    design: np.ndarray, count: int, side: int, gram: np.ndarray, goes_on: bool
) -> None:
    """Writes XᵀX, for X = design[:count, :side], or adds it if the sum `goes_on`.

    Outside its lower triangle, `gram` means nothing.
    """
    stride, kept = design.shape[1], spread(goes_on)
    for left in range(0, side, LANES):
        for top in range(left, side, BAND):
            a = b = c = d = e = f = spread(0)
            for n in range(count):
                x, at = load(design, n * stride + left), n * stride + top
                a = multiply_add(x, spread(design.flat[at]), a)
                b = multiply_add(x, spread(design.flat[at + 1]), b)
                c = multiply_add(x, spread(design.flat[at + 2]), c)
                d = multiply_add(x, spread(design.flat[at + 3]), d)
                e = multiply_add(x, spread(design.flat[at + 4]), e)
                f = multiply_add(x, spread(design.flat[at + 5]), f)
            place = top * stride + left
            for sums in (a, b, c, d, e, f):
                store(gram, place, multiply_add(kept, load(gram, place), sums))
                place += stride


@kernel(nogil=True, error_model="numpy")
def _solve(systems: np.ndarray, width: int) -> None:
    """In place, for one system in each lane. Its rows are a matrix L Lᵀ, a pull and noise.

    The pull becomes (L Lᵀ)⁻¹ pull, and the noise L⁻ᵀ noise. L overwrites the lower triangle, with
    its diagonal inverted. As one more row of the matrix, the pull becomes L⁻¹ pull on the way.
    """
    down, zero, minus = systems.shape[1] * LANES, spread(0), spread(-1)
    for b in range(width):
        column = b * LANES
        for a in range(b, width + 1):
            known = zero
            for k in range(0, column, LANES):
                known = multiply_add(
                    load(systems, a * down + k), load(systems, b * down + k), known
                )
            rest = multiply_add(minus, known, load(systems, a * down + column))
            if a > b:
                rest = multiply_add(rest, load(systems, b * down + column), zero)
            store(systems, a * down + column, rest)
            for lane in range(LANES if a == b else 0):
                systems[b, b, lane] = np.float32(1) / np.sqrt(systems[b, b, lane])
    for vector in (width * down, (width + 1) * down):
        for a in range(width - 1, -1, -1):
            row, column = a * down, a * LANES
            solved = multiply_add(load(systems, vector + column), load(systems, row + column), zero)
            store(systems, vector + column, solved)
            solved = multiply_add(minus, solved, zero)
            for k in range(0, column, LANES):
                rest = multiply_add(solved, load(systems, row + k), load(systems, vector + k))
                store(systems, vector + k, rest)
