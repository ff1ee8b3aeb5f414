"""The sampler's two heavy steps as batched torch, for any device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from recsys.models.rating.bayes.layout import JITTER, Given, Layout

BATCH_VALUES = 2**26
"""About the most numbers in one intermediate tensor."""


def conditionals(layout: Layout, given: Given) -> tuple[Tensor, Tensor]:
    """Each row's conditional mean and a deviation from it, both (rows, width); see `Given`."""
    mean, deviation = torch.empty_like(given.noise), torch.empty_like(given.noise)
    width, sizes = mean.shape[1], layout.sizes
    rank = width - given.context.shape[1]
    for batch, longest in _similar_sizes(sizes.cpu().numpy(), width):
        rows = torch.from_numpy(batch).to(mean.device)
        slot = torch.arange(longest, device=mean.device)
        present = slot < sizes[rows, None]
        entry = layout.starts[rows, None] + slot * present
        other, session = layout.other[entry], layout.session[entry]
        vectors, context = given.other_vectors[other], given.context[session]
        known = given.offset[session] + (vectors[..., rank:] * context).sum(-1)
        target = layout.rating[entry] - known
        weight = given.weight[rows, None] * given.other_weight[other] * present
        design = torch.cat([vectors[..., :rank], context, target[..., None]], -1)
        design *= weight.sqrt()[..., None]
        gram = design.mT @ design

        precision = gram[:, :width, :width] + given.prior_precision
        precision.diagonal(dim1=1, dim2=2).mul_(1 + JITTER)
        # A failed factorisation is not checked here: it surfaces as a training error of NaN.
        lower = torch.linalg.cholesky_ex(precision).L
        pull = gram[:, :width, width:] + given.prior_pull[rows, :, None]
        half = torch.linalg.solve_triangular(lower, pull, upper=False)
        both = torch.cat([half, given.noise[rows, :, None]], -1)
        solved = torch.linalg.solve_triangular(lower.mT, both, upper=True)
        mean[rows], deviation[rows] = solved.unbind(-1)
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


def _similar_sizes(sizes: np.ndarray, width: int) -> Iterator[tuple[np.ndarray, int]]:
    """Batches of rows, each with its longest row's size. Padding at most doubles a row."""
    octave = np.ceil(np.log2(sizes))
    for level in np.unique(octave):
        rows = np.flatnonzero(octave == level)
        longest = int(sizes[rows].max())
        step = max(BATCH_VALUES // (width * max(longest, width)), 1)
        for first in range(0, len(rows), step):
            yield rows[first : first + step], longest
