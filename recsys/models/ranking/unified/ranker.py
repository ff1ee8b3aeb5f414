"""The default ranker.

user ─► candidate generators ─► feature groups ─► re-ranker ─► top k

Generators and feature groups are fitted in closed form at each of several past cut-offs. The
re-ranker learns, from what users chose after those cut-offs, how to weigh the features. New
users have a re-ranker of their own, and so has each further way to treat repeats.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from scipy import sparse

from recsys.data.filters import ItemFilter
from recsys.data.holdout import Holdout
from recsys.data.policy import Repeats
from recsys.data.snapshot import Snapshot, Users
from recsys.memory import trim_heap
from recsys.metrics.statistics import compare
from recsys.models.base import Arrays, Range, Start
from recsys.models.ranking.base import Basis, Embeddings, Ranker, Reason, TopK
from recsys.models.ranking.towers import load_weights, seeded, weights_of
from recsys.models.ranking.unified.components import Context, sample_users
from recsys.models.ranking.unified.cutoffs import cold_cohorts, past_cohorts
from recsys.models.ranking.unified.embeddings import TasteEmbeddings
from recsys.models.ranking.unified.examples import (
    LIST_LENGTH,
    Cohort,
    Examples,
    cohorts_of,
    joined,
    list_ndcg,
)
from recsys.models.ranking.unified.leaders import NONE, Challenger, Trial
from recsys.models.ranking.unified.pairs import PairValues
from recsys.models.ranking.unified.reranker import Reranker
from recsys.models.ranking.unified.scoring import Scorer
from recsys.models.ranking.unified.settings import FURTHER, UnifiedSettings
from recsys.models.ranking.unified.signals import Signals
from recsys.models.ranking.unified.splits import Split
from recsys.models.ranking.unified.trainer import Trainer
from recsys.models.ranking.unified.users import UserEncoder, UserFeatures
from recsys.models.threads import two_at_a_time

NEW, EXISTING = "new", "existing"
WHO = {
    NEW: "new users",
    EXISTING: "existing users",
    Repeats.ALLOW: "lists with repeats",
    Repeats.NEVER: "lists without repeats",
}
VALIDATED, VALIDATED_UNTIL = "validated", "validated_until"
CHALLENGERS, LEADERS, KIND = "validated_challengers", "leaders", "kind"
CATCH_UP_EPOCHS = 2
REFRESH_RATE = 0.1


@dataclass(frozen=True)
class Checkpoint:
    """For each re-ranker, the lists to go on with, and the trainer unless the start was warm."""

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
    uses_attributes = True
    uses_neighbours = True
    samples_sources = True
    fits_in_threads = True

    signals: Signals
    kinds: tuple[str, ...] = (NEW, EXISTING)
    """What each of the `rerankers` is for. Further kinds are for users with a history too."""
    rerankers: tuple[Reranker, ...]
    validated: Arrays
    """The weights before they saw the holdout, and their date. Later nights validate with them."""
    leaders: tuple[int, ...]
    """For each of `kinds`, the place of the generator's ranking that orders the lists, or NONE."""

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> Checkpoint | None:
        self.curves.clear()
        self.kinds = (NEW, EXISTING, *data.further_repeats)
        self.notes, self.validated, self.leaders = [], {}, (NONE,) * len(self.kinds)
        with self._context(data) as context:
            self.signals = Signals.fit(context)
            if holdout is None:
                past = [each.examples for each in self._past_cohorts(context)]
                self._train(self._with_cold_items(past, context), None, context)
                return None
            split = Split.of(holdout)
            held_out = cohorts_of(split, self.signals, self.settings.candidates, context.random)
            checks = [each.examples for each in held_out]
            if start and self._can_validate(start.arrays, data):
                self.rerankers = self._rerankers(start.arrays, VALIDATED)
                self.validated = _with_prefix(start.arrays, VALIDATED)
                self._validate(split, held_out, self.validated[CHALLENGERS])
                return Checkpoint(checks, None)
            cohorts = self._past_cohorts(context)
            examples = [each.examples for each in cohorts]
            trainers = self._train(examples, checks, context)
            challengers = np.array([*map(_challenger, cohorts, trainers)])
            self._validate(split, held_out, challengers)
        if data.timeline.timed:
            facts = {VALIDATED_UNTIL: data.timeline.cutoffs[:1], CHALLENGERS: challengers}
            self.validated = self._weights(VALIDATED) | facts
        return Checkpoint([joined(both) for both in zip(examples, checks, strict=True)], trainers)

    def refit(self, data: Snapshot, checkpoint: object = None, start: Start | None = None) -> None:
        """Fit the signals anew, and train on with the lists that validation held back."""
        if not isinstance(checkpoint, Checkpoint):
            self.fit(data)
            return
        with self._context(data) as context:
            trainers, lists, epochs = checkpoint.trainers, checkpoint.examples, CATCH_UP_EPOCHS
            if trainers is None:
                assert start is not None
                trainers, epochs = self._gentle_trainers(start.arrays, context), 1
            self.signals = self.signals.refitted(context)
            if checkpoint.trainers:
                lists = self._with_cold_items(lists, context)
            for kind, trainer, examples in zip(self.kinds, trainers, lists, strict=True):
                for _ in range(epochs):
                    self._record(kind, "loss", trainer.epoch(examples))
            self.rerankers = tuple(trainer.average for trainer in trainers)

    def fitted_copy(self, data: Snapshot) -> Self:
        """The re-rankers have no weight for any user or item, so only the signals are fitted."""
        other = copy(self)
        with self._context(data) as context:
            other.signals = self.signals.refitted(context)
        return other

    def for_repeats(self, repeats: Repeats) -> Self:
        return self._of_kind(self.kinds.index(repeats)) if repeats in self.kinds else self

    def encode(self, users: Users) -> UserFeatures:
        return self.signals.encoder.encode(users)

    def recommend(self, users: Users, k: int, allowed: ItemFilter) -> TopK:
        n = self._n_candidates(k, allowed)
        return self._scorer.recommend(self.encode(users), k, allowed, n)

    def candidates(self, users: Users, k: int, allowed: ItemFilter) -> np.ndarray:
        return self._scorer.candidates(self.encode(users), allowed, self._n_candidates(k, allowed))

    def score(self, users: Users, items: np.ndarray) -> np.ndarray:
        return self._scorer.scores(self.encode(users), items)

    def explain(self, users: Users, items: np.ndarray) -> list[list[Reason]]:
        return self._scorer.reasons(self.encode(users), items)

    def basis(self, users: Users) -> np.ndarray:
        has_source = users.has_source & self.signals.uses_sources
        known = [users.has_history, has_source, self.signals.knows_segments(users)]
        return np.select(known, [Basis.HISTORY, Basis.SOURCE, Basis.ATTRIBUTES], Basis.POPULAR)

    @property
    def embeddings(self) -> Embeddings | None:
        return TasteEmbeddings.of(self.signals)

    @property
    def scores_are_logits(self) -> bool:
        return self.settings.loss == "softmax" and self.leaders[self.kinds.index(EXISTING)] == NONE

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
            for each in self.rerankers[:2]
        )
        return list(np.where(users.has_history[:, None], existing, new))

    def state_dict(self) -> Arrays:
        arrays = self.signals.state_dict() | self._weights("reranker") | self.validated
        return (
            arrays
            | {LEADERS: np.array(self.leaders)}
            | {f"{KIND}.{kind}": np.array([place]) for place, kind in enumerate(self.kinds)}
        )

    def load_state_dict(self, arrays: Arrays) -> None:
        self.signals = Signals.from_state_dict(arrays)
        self.kinds = _saved_kinds(arrays)
        with seeded(self.runtime):
            self.rerankers = self._rerankers(arrays, "reranker")
        self.validated = _with_prefix(arrays, VALIDATED)
        self.leaders = tuple(arrays[LEADERS].tolist())

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self.signals, self.rerankers[:2], self.leaders[:2])

    def _of_kind(self, place: int) -> Self:
        """With that re-ranker for the users who have a history."""
        other, kept = copy(self), (0, max(place, 1))
        other.kinds = (NEW, EXISTING)
        other.rerankers = tuple(self.rerankers[each] for each in kept)
        other.leaders = tuple(self.leaders[each] for each in kept)
        return other

    def _n_candidates(self, k: int, allowed: ItemFilter) -> int:
        return min(max(self.settings.candidates, k), allowed.n_items)

    @contextmanager
    def _context(self, data: Snapshot) -> Iterator[Context]:
        """Torch's draws are the same for all workers, and NumPy's are each one's own."""
        group = self.runtime.group
        with seeded(self.runtime) as shared:
            random, encoder = group.own_random(shared), UserEncoder.fit(data, group)
            sampled = sample_users(data, random, group)
            yield Context(data, sampled, encoder, self.settings, random, group)

    def _past_cohorts(self, context: Context) -> list[Cohort]:
        progress = partial(self.runtime.progress, "unified: examples")
        return past_cohorts(self.signals, context, progress)

    def _with_cold_items(self, examples: list[Examples], context: Context) -> list[Examples]:
        if not (cold := cold_cohorts(self.signals, context)):
            return examples
        # No cold item is a repeat, so one set of lists serves every kind.
        return [joined([own, dict(cold[place > 0].examples)]) for place, own in enumerate(examples)]

    def _validate(self, split: Split, held_out: list[Cohort], challengers: np.ndarray) -> None:
        """Record the candidates' recall, and let each cohort's challenger meet its re-ranker."""
        group, leaders, trials = self.runtime.group, list(self.leaders), {}
        n_users = [group.count(len(each.recall)) for each in held_out]
        for number, (kind, cohort) in enumerate(zip(self.kinds, held_out, strict=True)):
            if not n_users[number]:
                continue
            self._record(kind, "retrieval_recall", group.mean(cohort.recall))
            place, deficit = int(challengers[number, 0]), challengers[number, 1]
            if place == NONE:
                continue
            ours = two_at_a_time(self._of_kind(number)._ndcg, split.blocks(self.signals, number))
            theirs = group.gather(cohort.ndcg[:, place].copy())
            ndcg = compare(group.gather(np.concatenate(ours)), theirs, np.arange(len(theirs)))
            name = list(self.signals.ranking_names)[place]
            trials[kind] = trial = Trial(WHO[kind], name, ndcg, deficit)
            self.notes.append(str(trial))
            leaders[number] = place if trial.is_lost else NONE
        # Without side information nobody stands in for new users, whom a trend serves as well.
        if not n_users[0] and leaders[1] != NONE and trials[EXISTING].name.startswith("trending."):
            leaders[0] = leaders[1]
            self.notes.append(f"{trials[EXISTING].name} orders new users' lists too.")
        self.leaders = tuple(leaders)

    def _ndcg(self, users: Users, allowed: ItemFilter, truth: sparse.csr_array) -> np.ndarray:
        return list_ndcg(self.recommend(users, LIST_LENGTH, allowed).items, PairValues.of(truth))

    def _train(
        self, examples: list[Examples], checks: list[Examples] | None, context: Context
    ) -> list[Trainer]:
        trainers = self._trainers(self._rerankers(), self.settings, context)
        for number, (kind, trainer) in enumerate(zip(self.kinds, trainers, strict=True)):
            if kind in FURTHER:
                for each in (trainer.reranker, trainer.average):
                    each.load_state_dict(trainers[1].average.state_dict())
                epochs = min(FURTHER[kind].epochs, self.settings.epochs)
                trainer.settings = replace(self.settings, epochs=epochs)
            trainer.fit(
                examples[number], checks[number] if checks else None, partial(self._record, kind)
            )
            self.runtime.progress("unified: training", number + 1, len(self.kinds))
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
        rerankers = [Reranker(self.signals, self.settings, kind != NEW) for kind in self.kinds]
        for kind, reranker in zip(self.kinds, rerankers, strict=True):
            if arrays is not None:
                load_weights(reranker, arrays, f"{label}.{kind}")
        return tuple(each.to(self.runtime.device).eval() for each in rerankers)

    def _weights(self, label: str) -> Arrays:
        parts = map(weights_of, self.rerankers, (f"{label}.{kind}" for kind in self.kinds))
        return {key: weights for part in parts for key, weights in part.items()}

    def _can_validate(self, live: Arrays, past: Snapshot) -> bool:
        """Whether `live` has weights for these features that learned nothing from after `past`."""
        same = np.array_equal(live["columns"], self.signals.signature)
        same = same and _saved_kinds(live) == self.kinds
        return same and VALIDATED_UNTIL in live and live[VALIDATED_UNTIL][0] <= past.timeline.as_of

    def _record(self, kind: str, curve: str, value: float) -> None:
        self.record(curve if kind == EXISTING else f"{curve}_{kind}", value)


def _challenger(cohort: Cohort, trainer: Trainer) -> Challenger:
    rankings = trainer.group.sum(cohort.ndcg.sum(axis=0))
    return Challenger.best_of(rankings, trainer.summed_ndcg(cohort.examples), cohort.splits)


def _saved_kinds(arrays: Arrays) -> tuple[str, ...]:
    places = _with_prefix(arrays, f"{KIND}.")
    return tuple(key.partition(".")[2] for key in sorted(places, key=lambda key: places[key][0]))


def _with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {key: values for key, values in arrays.items() if key.startswith(prefix)}
