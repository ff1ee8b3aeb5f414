"""The sampler's heavy steps as batched torch, for any device."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from recsys.models.rating.bayes.layout import JITTER, Given, Layout

BATCH_VALUES = 2**26
"""About the most numbers in one intermediate tensor."""

ROWS_PER_EXCHANGE = 4096


def grams(layout: Layout, given: Given) -> Tensor:
    """(rows, width + 1, width + 1): Σ other_weight [x, y] [x, y]ᵀ over this worker's entries."""
    width, sizes = given.noise.shape[1], layout.starts.diff()
    rank = width - given.context.shape[1]
    found = given.noise.new_zeros(len(layout), width + 1, width + 1)
    for rows, longest in _similar_sizes(sizes, width):
        slot = torch.arange(longest, device=sizes.device)
        present = slot < sizes[rows, None]
        entry = layout.starts[rows, None] + slot * present
        other, session = layout.other[entry], layout.session[entry]
        vectors, context = given.other_vectors[other], given.context[session]
        known = given.offset[session] + (vectors[..., rank:] * context).sum(-1)
        target = layout.rating[entry] - known
        design = torch.cat([vectors[..., :rank], context, target[..., None]], -1)
        design *= (given.other_weight[other] * present).sqrt()[..., None]
        found[rows] = design.mT @ design
    return found


def conditionals(
    layout: Layout, given: Given, own_grams: Callable[[Layout, Given], Tensor] = grams
) -> tuple[Tensor, Tensor]:
    """Each row's conditional mean and a deviation from it, both (rows, width); see `Given`.

    Where a row's entries lie with several workers, their `own_grams` are added up.
    """
    group, side = layout.group, given.noise.shape[1] + 1
    step = max(BATCH_VALUES // side**2, 1) if group.size == 1 else ROWS_PER_EXCHANGE
    mean, deviation = torch.empty_like(given.noise), torch.empty_like(given.noise)
    for first in range(0, len(layout), step):
        rows = slice(first, first + step)
        gram = group.sum(own_grams(layout.block(rows), given))
        mean[rows], deviation[rows] = _solve(gram, given.of_rows(rows))
    return group.agree(mean), group.agree(deviation)


def _solve(gram: Tensor, given: Given) -> tuple[Tensor, Tensor]:
    """The conditional means and deviations, from the rows' whole `grams`."""
    width, gram = given.noise.shape[1], gram * given.weight[:, None, None]
    precision = gram[:, :width, :width] + given.prior_precision
    precision.diagonal(dim1=1, dim2=2).mul_(1 + JITTER)
    # A failed factor can be finite. As NaN it ends in a training error, without waiting for a GPU.
    lower, failed = torch.linalg.cholesky_ex(precision)
    lower.masked_fill_((failed != 0)[:, None, None], torch.nan)
    pull = gram[:, :width, width:] + given.prior_pull[:, :, None]
    half = torch.linalg.solve_triangular(lower, pull, upper=False)
    both = torch.cat([half, given.noise[:, :, None]], -1)
    mean, deviation = torch.linalg.solve_triangular(lower.mT, both, upper=True).unbind(-1)
    return mean, deviation


def estimates(
    user_vectors: Tensor,
    item_vectors: Tensor,
    context: Tensor,
    user: Tensor,
    item: Tensor,
    session: Tensor,
) -> Tensor:
    """U_u · V_i + (A_u + B_i) · c for each (user, item, session)."""
    width = user_vectors.shape[1]
    rank, step, parts = width - context.shape[1], BATCH_VALUES // width, []
    for u, i, s in zip(user.split(step), item.split(step), session.split(step), strict=True):
        users, items = user_vectors[u], item_vectors[i]
        slopes = users[:, rank:] + items[:, rank:]
        parts.append((users[:, :rank] * items[:, :rank]).sum(1) + (slopes * context[s]).sum(1))
    return torch.cat(parts)


def _similar_sizes(sizes: Tensor, width: int) -> Iterator[tuple[Tensor, int]]:
    """Batches of rows with entries, and their longest's size. Padding at most doubles a row."""
    # Each copy between host and GPU waits for the GPU's queue to empty, so all come first.
    counts = sizes.cpu().numpy()
    octave = np.where(counts > 0, np.ceil(np.log2(counts.clip(1))), -1).astype(np.int8)
    order = np.argsort(octave, kind="stable")
    rows = torch.from_numpy(order).to(sizes.device)
    for level in np.unique(octave[counts > 0]):
        first, last = np.searchsorted(octave, [level, level + 1], sorter=order)
        longest = int(counts[order[first:last]].max())
        for batch in rows[first:last].split(max(BATCH_VALUES // (width * max(longest, width)), 1)):
            yield batch, longest
