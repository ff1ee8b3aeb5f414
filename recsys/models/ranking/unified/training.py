"""Gradient descent on the examples, with a running average of the weights as the result."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from recsys.data.process_group import ProcessGroup
from recsys.models.adamw import AdamW
from recsys.models.ranking.losses import attention_loss
from recsys.models.ranking.unified.examples import Examples
from recsys.models.ranking.unified.network import Network
from recsys.models.ranking.unified.scorer import LIST_LENGTH
from recsys.models.ranking.unified.settings import LOSSES, UnifiedSettings
from recsys.models.threads import torch_threads

BATCH = 64
MIN_BATCH = 8
MIN_STEPS = 24
CALIBRATION_ROWS = 1000


class Trainer:
    """`average` is the network to score with. Each worker gives its part of every batch."""

    def __init__(
        self,
        network: Network,
        item_topics: np.ndarray,
        settings: UnifiedSettings,
        device: str,
        group: ProcessGroup,
    ) -> None:
        self.network, self.settings, self.device, self.group = network, settings, device, group
        self.item_topics = torch.tensor(item_topics, dtype=torch.float32, device=device)
        self.optimiser = AdamW(network.parameters(), settings.learning_rate, settings.weight_decay)
        self.average = deepcopy(network).eval()

    def calibrate(self, examples: Examples, random: np.random.Generator) -> None:
        for existing, head in enumerate(self.network.heads):
            rows = random.permutation(np.flatnonzero(_rows_of(examples, existing)))
            sample = self.group.gather(
                examples.columns[rows[: self.group.share_of(CALIBRATION_ROWS)]]
            )
            if len(sample):
                head.calibrate(self._tensor(sample).flatten(0, 1).float())
        self.average = deepcopy(self.network).eval()

    @torch_threads(1)
    def epoch(self, examples: Examples, random: np.random.Generator) -> float:
        """One pass. Returns its mean loss."""
        total, order, summed_loss = (
            self.group.count(len(examples)),
            random.permutation(len(examples)),
            0.0,
        )
        size = int(np.clip(total // MIN_STEPS, MIN_BATCH, BATCH))
        averaged, weights = list(self.average.parameters()), list(self.network.parameters())
        for start in range(0, total, size):
            end = min(start + size, total)
            rows = order[start * len(order) // total : end * len(order) // total]
            if len(rows):
                full, helping = self._losses(self.network, examples, rows)
                ((full + helping) / size).backward()
                summed_loss += full.item()
            if self.group.size > 1:
                self._add_up_gradients(weights)
            self.optimiser.step()
            with torch.no_grad():
                for mean, weight in zip(averaged, weights, strict=True):
                    mean.lerp_(weight, (end - start) / total)
        return self.group.total(summed_loss) / total

    @torch.no_grad()
    @torch_threads(1)
    def validation_loss(self, examples: Examples) -> float:
        group = self.group
        self.average.centre_on(group.gather(examples.topics), group.gather(examples.has_history))
        batches = _batches(np.arange(len(examples)), BATCH)
        total = sum(self._losses(self.average, examples, rows)[0].item() for rows in batches)
        return group.total(total) / group.count(len(examples))

    def go_back_to(self, weights: dict[str, Tensor]) -> None:
        self.network.load_state_dict(weights)
        self.average.load_state_dict(weights)

    def _add_up_gradients(self, weights: list[nn.Parameter]) -> None:
        own = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        summed = self.group.sum(torch.cat([gradient.flatten() for gradient in own]))
        for weight, gradient in zip(
            weights, summed.split([each.numel() for each in own]), strict=True
        ):
            weight.grad = gradient.view_as(weight)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def _losses(
        self, network: Network, examples: Examples, rows: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Summed over rows and heads: the loss of the full scores, and of what only helps them."""
        loss_of, batch = LOSSES[self.settings.loss], examples.select(rows)
        weights, self_attention = network.topic_weights(self._tensor(batch.topics).float())
        topics = torch.embedding(self.item_topics, self._tensor(batch.items))
        by_topic = weights.transpose(0, 1) @ topics.transpose(1, 2)
        lists = [self._tensor(part) for part in (batch.columns, batch.positive, batch.negative)]
        full, helping = weights.new_zeros(()), attention_loss(self_attention).sum()
        for existing, head in enumerate(network.heads):
            own = self._tensor(np.flatnonzero(_rows_of(batch, existing)))
            columns, positive, negative = (part.index_select(0, own).float() for part in lists)
            if not existing:
                # An item that the user has touched has them among its adopters, as no stranger is.
                untouched = columns[:, :, network.layout["history.repeats"].start] == 0
                positive, negative = positive * untouched, negative * untouched
            quick, scores = head(columns)
            scores = scores + by_topic[:, existing].index_select(0, own)
            importance = positive.sum(dim=1).clamp(max=LIST_LENGTH).sqrt()
            full = full + importance @ loss_of(scores, positive, negative)
            helping = helping + importance @ loss_of(quick, positive, negative)
        return full, helping


def _rows_of(examples: Examples, existing: int) -> np.ndarray:
    """A new user has no target events to learn from, so those who have sources stand in."""
    return examples.has_history if existing else examples.has_source | ~examples.has_history


def _batches(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
