"""Losses over one list of items per row. Each returns a value per row."""

from torch import Tensor


def listwise_loss(scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """(1 − μ₊)² + σ₊² + μ₋² + σ₋², over the scores of the two classes.

    That is the mean of (1 − r)² over positives plus the mean of r² over negatives, so a uniform
    sample of each class estimates it without bias. All arguments are (rows, items). `positive` and
    `negative` are masks, or weights that undo uneven sampling. An empty class adds nothing.
    """
    return _mean((1 - scores) ** 2, positive) + _mean(scores**2, negative)


def softmax_loss(scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """The mean over positives of −log(exp(r) / Σⱼ wⱼ exp(rⱼ)), with w = positive + negative.

    The arguments are those of `listwise_loss`: a weight says how many items a cell stands for.
    """
    stands_for = positive.to(scores.dtype) + negative.to(scores.dtype)
    # Finite, so that a row without any weight adds nothing instead of NaN.
    shifted = (scores + stands_for.clamp(min=1e-30).log()).masked_fill(stands_for == 0, -1e9)
    return _mean(shifted.logsumexp(dim=1, keepdim=True) - scores, positive)


def attention_loss(self_attention: Tensor) -> Tensor:
    """Σ over networks of (1 − φ(s, s))², from `self_attention` (rows, networks)."""
    return ((1 - self_attention) ** 2).sum(dim=1)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    weights = weights.to(values.dtype)
    return (values * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-12)
