"""The default ranker.

user ─► candidate generators ─► feature groups ─► re-ranker ─► top k

Generators and feature groups are fitted in closed form at each of several past cut-offs. The
re-ranker learns, from what users chose after those cut-offs, how to weigh the features.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
import torch

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.data.holdout import Holdout
from recsys.data.process_group import ProcessGroup
from recsys.data.snapshot import Snapshot, Users
from recsys.memory import trim_heap
from recsys.models.base import Arrays, Range, Start
from recsys.models.ranking.base import Basis, Ranker, Reason, TopK
from recsys.models.ranking.towers import load_weights, seeded, weights_of
from recsys.models.ranking.unified.components import Context
from recsys.models.ranking.unified.examples import (
    HELD_OUT_SHARE,
    Examples,
    examples_of,
    joined,
    split_at,
    windows,
)
from recsys.models.ranking.unified.reranker import Reranker
from recsys.models.ranking.unified.scoring import Scorer
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.trainer import Trainer
from recsys.models.ranking.unified.users import UserEncoder, UserFeatures

KINDS = ("new", "existing")
VALIDATED, VALIDATED_UNTIL = "validated", "validated_until"
SAMPLED_USERS, SAMPLED_EVENTS = 60_000, 3_000_000
MIN_EXAMPLES = 200
HELD_OUT_SPLITS = 4
CATCH_UP_EPOCHS = 4
REFRESH_RATE = 0.1


@dataclass(frozen=True)
class Checkpoint:
    """For each of KINDS, the lists to go on with, and the trainer unless the start was warm."""

    examples: list[Examples]
    trainers: list[Trainer] | None


class Unified(Ranker[UnifiedSettings]):
    settings_type = UnifiedSettings
    search_space = {
        "profile_size": (32, 64, 96, 160),
        "hidden": (16, 32, 64),
        "epochs": Range(4, 24),
        "learning_rate": Range(2e-3, 2e-2),
        "weight_decay": Range(0.003, 0.3),
    }
    serves_new_users = True
    stops_by_validation = True
    trains_distributed = True
    uses_neighbours = True
    samples_sources = True

    signals: Signals
    rerankers: tuple[Reranker, ...]
    validated: Arrays
    """The weights before they saw the holdout, and their date. Later nights validate with them."""

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> Checkpoint | None:
        self.curves.clear()
        with self._context(data) as context:
            self.signals, self.validated = Signals.fit(context), {}
            if holdout is None:
                self._train(self._past_examples(context), None, context)
                return None
            checks, recalls = examples_of(
                holdout, self.signals, self.settings.candidates, context.random
            )
            self._record_recall(recalls)
            if start and self._can_validate(start.arrays, data):
                self.rerankers = self._rerankers(start.arrays, VALIDATED)
                self.validated = _with_prefix(start.arrays, VALIDATED)
                return Checkpoint(checks, None)
            examples = self._past_examples(context)
            trainers = self._train(examples, checks, context)
        if data.timeline.timed:
            self.validated = self._weights(VALIDATED) | {VALIDATED_UNTIL: data.timeline.cutoffs[:1]}
        return Checkpoint([joined(both) for both in zip(examples, checks, strict=True)], trainers)

    def refit(self, data: Snapshot, checkpoint: object = None, start: Start | None = None) -> None:
        """Train on with the lists that validation held back, and fit the signals anew."""
        if not isinstance(checkpoint, Checkpoint):
            self.fit(data)
            return
        with self._context(data) as context:
            trainers, epochs = checkpoint.trainers, CATCH_UP_EPOCHS
            if trainers is None:
                assert start is not None
                trainers, epochs = self._gentle_trainers(start.arrays, context), 1
            for kind, trainer, examples in zip(KINDS, trainers, checkpoint.examples, strict=True):
                for _ in range(epochs):
                    self._record(kind, "loss", trainer.epoch(examples))
            self.rerankers = tuple(trainer.average for trainer in trainers)
            self.signals = self.signals.refitted(context)

    def fitted_copy(self, data: Snapshot) -> Self:
        """The re-rankers have no weight for any user or item, so only the signals are fitted."""
        other = copy(self)
        with self._context(data) as context:
            other.signals = self.signals.refitted(context)
        return other

    def encode(self, users: Users) -> UserFeatures:
        return self.signals.encoder.encode(users)

    def recommend(self, users: Users, k: int, allowed: ItemFilter) -> TopK:
        users = self.encode(users)
        items = self.candidates(users, k, allowed)
        n, top = items.shape[1], TopK.empty(len(users), k)
        scores = np.where(items == NO_ITEM, np.float32(-np.inf), self.score(users, items))
        # A score that is not a number comes first, so that it is noticed.
        best = torch.from_numpy(scores).topk(min(k, n)).indices.numpy()
        for part, values in zip(top, (items, scores), strict=True):
            part[:, :n] = np.take_along_axis(values, best, axis=1)
        return top

    def candidates(self, users: Users, k: int, allowed: ItemFilter) -> np.ndarray:
        n = min(max(self.settings.candidates, k), allowed.n_items)
        return self.signals.candidates(self.encode(users), allowed, n)

    def score(self, users: Users, items: np.ndarray) -> np.ndarray:
        return Scorer(self.signals, self.rerankers).scores(self.encode(users), _padded(items))

    def explain(self, users: Users, items: np.ndarray) -> list[list[Reason]]:
        return Scorer(self.signals, self.rerankers).reasons(self.encode(users), _padded(items))

    def basis(self, users: Users) -> np.ndarray:
        has_source = users.has_source & self.signals.uses_sources
        known = [users.has_history, has_source, self.signals.knows_segments(users)]
        return np.select(known, [Basis.HISTORY, Basis.SOURCE, Basis.ATTRIBUTES], Basis.POPULAR)

    @property
    def item_topics(self) -> np.ndarray:
        return self.signals.topics.shares

    @torch.no_grad()
    def attention(self, users: Users) -> list[np.ndarray]:
        """Per domain, target first, the towers' weights (users, past intervals), newest first."""
        if "towers" not in self.signals.trained:
            return [np.zeros((len(users), 0))]
        inputs = self.signals.trained["towers"].user_inputs(self.encode(users))
        new, existing = (
            each.terms["towers"].network.preferences(each.tensor(inputs)).past_attention()
            for each in self.rerankers
        )
        return list(np.where(users.has_history[:, None], existing, new))

    def state_dict(self) -> Arrays:
        return self.signals.state_dict() | self._weights("reranker") | self.validated

    def load_state_dict(self, arrays: Arrays) -> None:
        self.signals = Signals.from_state_dict(arrays)
        with seeded(self.runtime):
            self.rerankers = self._rerankers(arrays, "reranker")
        self.validated = _with_prefix(arrays, VALIDATED)

    @contextmanager
    def _context(self, data: Snapshot) -> Iterator[Context]:
        """Torch's draws are the same for all workers, and NumPy's are each one's own."""
        group = self.runtime.group
        with seeded(self.runtime) as shared:
            random, encoder = group.own_random(shared), UserEncoder.fit(data, group)
            yield Context(data, _sample(data, random, group), encoder, self.settings, random, group)

    def _past_examples(self, context: Context) -> list[Examples]:
        """From the newest cut-offs back, until there are enough."""
        settings, group, random = self.settings, context.group, context.random
        data, parts, count = context.data, [], 0

        def add(past: Snapshot, later: np.ndarray) -> int:
            trim_heap()
            split = split_at(data, past, later, random, group)
            asked = np.unique(past.users.events.of_users(split.rows).item)
            signals = self.signals.refitted(context.at(past, asked))
            parts.append(examples_of(split, signals, settings.candidates, random)[0])
            return group.count(len(split.rows))

        for cutoff, later in islice(windows(data, group), settings.cutoffs):
            count += add(data.earlier(cutoff).settled(), later)
            self.runtime.progress("unified: examples", len(parts), settings.cutoffs)
            if count >= settings.examples:
                break
        # With no past to speak of, a random share of the events is hidden from the rest.
        for _ in range(HELD_OUT_SPLITS if count < MIN_EXAMPLES else 0):
            hidden = random.random(len(data.users.events)) < HELD_OUT_SHARE
            add(data.hiding(hidden, group), hidden)
        trim_heap()
        return [joined(own) for own in zip(*parts, strict=True)]

    def _train(
        self, examples: list[Examples], checks: list[Examples] | None, context: Context
    ) -> list[Trainer]:
        trainers = self._trainers(self._rerankers(), self.settings, context)
        for number, (kind, trainer) in enumerate(zip(KINDS, trainers, strict=True)):
            trainer.fit(
                examples[number], checks[number] if checks else None, partial(self._record, kind)
            )
            self.runtime.progress("unified: training", number + 1, len(KINDS))
        self.rerankers = tuple(trainer.average for trainer in trainers)
        trim_heap()
        return trainers

    def _gentle_trainers(self, live: Arrays, context: Context) -> list[Trainer]:
        """For the live weights, at a rate that follows the share of the holdout that is new."""
        today, learned_until = context.data.timeline.as_of, self.signals.encoder.today
        newness = min(max(today - live["encoder.cutoffs"][0], 1 / 24) / (today - learned_until), 1)
        rate = self.settings.learning_rate * REFRESH_RATE * newness
        gentle = replace(self.settings, learning_rate=rate)
        return self._trainers(self._rerankers(live, "reranker"), gentle, context)

    def _trainers(
        self, rerankers: tuple[Reranker, ...], settings: UnifiedSettings, context: Context
    ) -> list[Trainer]:
        signals, group = self.signals, context.group
        return [Trainer(each, signals, settings, group, context.random) for each in rerankers]

    def _rerankers(self, arrays: Arrays | None = None, label: str = "") -> tuple[Reranker, ...]:
        """New ones, or those saved in `arrays` under `label`."""
        rerankers = [Reranker(self.signals, self.settings, kind == "existing") for kind in KINDS]
        for kind, reranker in zip(KINDS, rerankers, strict=True):
            if arrays is not None:
                load_weights(reranker, arrays, f"{label}.{kind}")
        return tuple(each.to(self.runtime.device).eval() for each in rerankers)

    def _weights(self, label: str) -> Arrays:
        new, existing = map(weights_of, self.rerankers, (f"{label}.{kind}" for kind in KINDS))
        return new | existing

    def _can_validate(self, live: Arrays, past: Snapshot) -> bool:
        """Whether `live` has weights for these features that learned nothing from after `past`."""
        same = np.array_equal(live["columns"], self.signals.signature)
        return same and VALIDATED_UNTIL in live and live[VALIDATED_UNTIL][0] <= past.timeline.as_of

    def _record(self, kind: str, curve: str, value: float) -> None:
        self.record(curve if kind == "existing" else f"{curve}_{kind}", value)

    def _record_recall(self, recalls: list[np.ndarray]) -> None:
        """The share of what users went on to choose that was among their candidates."""
        for kind, own in zip(KINDS, recalls, strict=True):
            if len(shares := self.runtime.group.gather(own)):
                self._record(kind, "retrieval_recall", shares.mean())


def _padded(items: np.ndarray) -> np.ndarray:
    """Feature groups need not know of NO_ITEM."""
    return np.maximum(items, 0, dtype=np.int32, order="C")


def _with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {key: values for key, values in arrays.items() if key.startswith(prefix)}


def _sample(data: Snapshot, random: np.random.Generator, group: ProcessGroup) -> np.ndarray:
    """(users,) bool. Those with a source side are drawn apart too, as they may be few."""
    users, draws = data.users, random.random(data.n_users, np.float32)
    known = np.ones(len(users), bool) if data.sampled is None else data.sampled
    sizes, sampled = np.bincount(users.events.user, minlength=len(users)), np.zeros_like(known)
    for members in (known, users.has_source):
        n_users, n_events = group.count(members.sum()), group.count(sizes[members].sum())
        share = min(SAMPLED_USERS / max(n_users, 1), SAMPLED_EVENTS / max(n_events, 1))
        sampled |= members & (draws < share)
    return sampled
