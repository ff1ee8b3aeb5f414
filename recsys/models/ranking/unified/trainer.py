"""Gradient descent on a re-ranker's lists. The result is a running average of the weights."""

from collections.abc import Callable, Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.swa_utils import get_ema_multi_avg_fn

from recsys.data.process_group import ProcessGroup
from recsys.models.ranking.unified.examples import HITS, LIST_LENGTH, Examples
from recsys.models.ranking.unified.reranker import Reranker
from recsys.models.ranking.unified.settings import LOSSES, UnifiedSettings
from recsys.models.ranking.unified.signals import Signals
from recsys.models.threads import torch_threads

BATCH = 64
MIN_BATCH = 8
MIN_STEPS = 48
MIN_EPOCHS = 3
PATIENCE = 2
AVERAGED_EPOCHS = 2
SAMPLED_LISTS = 1000
DISCOUNTS = 1 / np.log2(np.arange(2, LIST_LENGTH + 2, dtype=np.float32))
Batch = dict[str, Tensor]


class AdamW:
    """Torch's fused step. Its optimiser classes import its compiler, which takes seconds."""

    def __init__(self, weights: list[torch.nn.Parameter], settings: UnifiedSettings) -> None:
        self._rate, self._decay = settings.learning_rate, settings.weight_decay
        self._states = [
            (each, torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(()))
            for each in weights
        ]

    @torch.no_grad()
    def step(self) -> None:
        """Moves the weights that have a gradient, and clears it."""
        if not (states := [each for each in self._states if each[0].grad is not None]):
            return
        weights, means, squares, steps = map(list, zip(*states, strict=True))
        adamw(
            weights,
            [each.grad for each in weights],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._rate,
            weight_decay=self._decay,
            eps=1e-8,
            maximize=False,
        )
        for each in weights:
            each.grad = None


class Trainer:
    """`average` is the re-ranker to score with. Each worker gives its part of every batch."""

    def __init__(
        self,
        reranker: Reranker,
        signals: Signals,
        settings: UnifiedSettings,
        group: ProcessGroup,
        random: np.random.Generator,
    ) -> None:
        self.reranker, self.settings = reranker.train(), settings
        self.group, self.random = group, random
        self.average = deepcopy(reranker).eval()
        self._items = {name: reranker.tensor(g.item_inputs) for name, g in signals.trained.items()}
        self._optimiser = AdamW(list(reranker.parameters()), settings)

    def fit(
        self, examples: Examples, checks: Examples | None, record: Callable[[str, float], None]
    ) -> None:
        """With `checks` to validate on, it ends as it was after its best epoch."""
        if not self._count(examples):
            return
        sample = self._sample(examples["columns"]).flatten(0, 1)
        listed = self._sample(examples["positive"] + examples["negative"]).flatten() > 0
        self.reranker.calibrate(sample[listed])
        self.average = deepcopy(self.reranker).eval()
        best, best_epoch, best_loss = None, 0, np.inf
        for epoch in range(1, self.settings.epochs + 1):
            record("loss", self.epoch(examples))
            if checks is not None and self._count(checks):
                record("validation_loss", loss := self._validation_loss(checks))
                if loss < best_loss or epoch <= MIN_EPOCHS:
                    best, best_epoch, best_loss = deepcopy(self.average.state_dict()), epoch, loss
                elif epoch >= best_epoch + PATIENCE:
                    break
        if best is not None:
            self.reranker.load_state_dict(best)
            self.average.load_state_dict(best)

    @torch_threads(1)
    def epoch(self, examples: Examples) -> float:
        """One pass. Returns its mean loss."""
        if not (total := self._count(examples)):
            return 0.0
        lists, size = self._on_device(examples), int(np.clip(total // MIN_STEPS, MIN_BATCH, BATCH))
        order = self.reranker.tensor(self.random.permutation(len(examples["items"])))
        averaged, weights = list(self.average.parameters()), list(self.reranker.parameters())
        summed = self.reranker.out.new_zeros(())
        for start in range(0, total, size):
            end = min(start + size, total)
            rows = order[start * len(order) // total : end * len(order) // total]
            if len(rows):
                batch = {name: values.index_select(0, rows) for name, values in lists.items()}
                loss, penalty = self._losses(self.reranker, batch)
                ((loss + penalty) / size).backward()
                summed += loss.detach()
            if self.group.size > 1:
                self._add_up_gradients(weights)
            self._optimiser.step()
            get_ema_multi_avg_fn(1 - (end - start) / total / AVERAGED_EPOCHS)(
                averaged, weights, None
            )
        self.average.centre_on({name: self._sample(examples[name]) for name in self._items})
        return self.group.total(summed.item()) / total

    @torch.no_grad()
    @torch_threads(1)
    def summed_ndcg(self, examples: Examples) -> float:
        """Over all workers' lists. A hit's rank is estimated from the sampled places above it."""
        ideal, total = self.reranker.tensor(DISCOUNTS.cumsum()), 0.0
        for batch in self._batches(examples):
            scores, positive = self._scores(self.average, batch)[0], batch["positive"]
            is_above = scores[:, None, :] > scores[:, :HITS, None]
            above = (is_above * (positive + batch["negative"])[:, None, :]).sum(dim=2)
            gains = positive[:, :HITS] * (above < LIST_LENGTH) / (above + 2).log2()
            total += float((gains.sum(dim=1) / ideal[batch["chosen"] - 1]).sum())
        return self.group.total(total)

    @torch.no_grad()
    @torch_threads(1)
    def _validation_loss(self, examples: Examples) -> float:
        total = sum(self._losses(self.average, batch)[0] for batch in self._batches(examples))
        return self.group.total(float(total)) / self._count(examples)

    def _batches(self, examples: Examples) -> Iterator[Batch]:
        for start in range(0, len(examples["items"]), BATCH):
            yield self._on_device({n: each[start : start + BATCH] for n, each in examples.items()})

    def _losses(self, reranker: Reranker, batch: Batch) -> tuple[Tensor, Tensor]:
        """Summed over the lists: the listwise loss, and the trained groups' penalty."""
        (scores, penalty), positive = self._scores(reranker, batch), batch["positive"]
        importance = positive.sum(dim=1).clamp(max=LIST_LENGTH).sqrt()
        return importance @ LOSSES[self.settings.loss](scores, positive, batch["negative"]), penalty

    def _scores(self, reranker: Reranker, batch: Batch) -> tuple[Tensor, Tensor]:
        added, penalty = reranker.trained_terms(
            {name: batch[name].float() for name in self._items},
            {name: torch.embedding(table, batch["items"]) for name, table in self._items.items()},
        )
        return reranker(batch["columns"].float()) + added, penalty

    def _add_up_gradients(self, weights: list[torch.nn.Parameter]) -> None:
        own = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        summed = self.group.sum(torch.cat([gradient.flatten() for gradient in own]))
        parts = summed.split([each.numel() for each in own])
        for weight, gradient in zip(weights, parts, strict=True):
            weight.grad = gradient.view_as(weight)

    def _on_device(self, examples: Examples) -> Batch:
        return {name: self.reranker.tensor(values) for name, values in examples.items()}

    def _sample(self, values: np.ndarray) -> Tensor:
        """Evenly spaced lists, the same on every worker."""
        step = max(len(values) // self.group.share_of(SAMPLED_LISTS), 1)
        return self.reranker.tensor(self.group.gather(values[::step])).float()

    def _count(self, examples: Examples) -> int:
        return self.group.count(len(examples["items"]))
