"""Torch's fused AdamW step without its optimiser class, which takes a second to import."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.optim.adamw import adamw


class AdamW:
    def __init__(
        self, weights: Iterable[nn.Parameter], learning_rate: float, weight_decay: float
    ) -> None:
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self._moments = [
            (each, torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(()))
            for each in weights
        ]

    @torch.no_grad()
    def step(self) -> None:
        """Moves the weights that have a gradient, and clears it."""
        moving = [
            (each.grad, each, *rest) for each, *rest in self._moments if each.grad is not None
        ]
        if not moving:
            return
        gradients, weights, means, squares, steps = map(list, zip(*moving, strict=True))
        adamw(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for each in weights:
            each.grad = None
