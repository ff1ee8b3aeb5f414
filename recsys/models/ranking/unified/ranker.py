"""The default ranker, from data to lists."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import islice, takewhile

import numpy as np

from recsys.models.base import Arrays, Range
from recsys.models.holdout import Holdout
from recsys.models.ranking.base import Basis, Ranker, Reason
from recsys.models.ranking.towers import load_weights, seeded, weights_of
from recsys.models.ranking.unified.evidence import Evidence
from recsys.models.ranking.unified.examples import Examples, examples_of
from recsys.models.ranking.unified.lessons import held_out_lesson, lesson_at, windows
from recsys.models.ranking.unified.network import Network
from recsys.models.ranking.unified.readings import Reader, Readings
from recsys.models.ranking.unified.reasons import reasons_for
from recsys.models.ranking.unified.saving import flatten, unflatten
from recsys.models.ranking.unified.scorer import Scorer
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.training import Trainer
from recsys.models.snapshot import Snapshot, Users

MIN_EXAMPLES = 200
HELD_OUT_LESSONS = 4
MIN_EPOCHS = 4
PATIENCE = 2
CATCH_UP_EPOCHS = 2
USERS_AT_ONCE = 128
CENTRING_USERS = 2000
RECALL_CELLS = 1 << 19


class Unified(Ranker[UnifiedSettings]):
    """Evidence is gathered in closed form at each cut-off; a small network learns to weigh it."""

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

    evidence: Evidence
    network: Network
    _unfinished: tuple[Trainer, list[Examples]] | None = None

    def fit(self, data: Snapshot, holdout: Holdout | None = None) -> None:
        self.curves.clear()
        with seeded(self.runtime) as random:
            self.evidence, readings = self._gather(data, random)
            parts = self._from_the_past(data, random)
            if sum(map(len, parts)) < MIN_EXAMPLES:
                for _ in range(HELD_OUT_LESSONS):
                    parts += self._examples(held_out_lesson(data, random), random)
            checks = examples_of(holdout, self.evidence, readings, random) if holdout else []
            network, topics = self._new_network(), self.evidence.reader.item_topics
            trainer = Trainer(network, topics, self.settings, self.runtime.device)
            if parts:
                parts = [Examples.join(parts)]
                trainer.calibrate(parts[0], random)
                self._train(trainer, parts[0], Examples.join(checks) if checks else None, random)
            self._adopt(trainer.average, readings, random)
            self._unfinished = (trainer, parts) if holdout and parts else None
            if not holdout:
                self._measure_retrieval(data, readings, random)

    def take_in(self, data: Snapshot) -> None:
        """Gather the evidence anew, and train on with the examples that validation held back."""
        if self._unfinished is None:
            self.fit(data)
            return
        (trainer, parts), self._unfinished = self._unfinished, None
        with seeded(self.runtime) as random:
            learned_until = self.evidence.cutoffs[0]
            self.evidence, readings = self._gather(data, random)
            examples = Examples.join(parts + self._from_the_past(data, random, learned_until))
            for epoch in range(CATCH_UP_EPOCHS):
                self.record("loss", trainer.epoch(examples, random))
                self.runtime.progress("unified: catching up", epoch + 1, CATCH_UP_EPOCHS)
            self._adopt(trainer.average, readings, random)
            self._measure_retrieval(data, readings, random)

    def score(self, users: Users, allowed: np.ndarray) -> np.ndarray:
        scores = np.empty(allowed.shape, np.float32)
        for rows, scorer, readings in self._groups(self.evidence.read(users)):
            scores[rows] = scorer.scores(readings, allowed[rows], self.settings.candidates)
        return scores

    def basis(self, users: Users) -> np.ndarray:
        has_source = users.has_source & bool(self.evidence.reader.sources)
        return np.select(
            [users.has_history, has_source], [Basis.HISTORY, Basis.SOURCE], Basis.POPULAR
        )

    def explain(self, users: Users, items: np.ndarray) -> list[list[Reason]]:
        reasons: dict[int, list[Reason]] = {}
        for rows, scorer, readings in self._groups(self.evidence.read(users)):
            found = reasons_for(scorer, readings, np.maximum(items[rows], 0).astype(np.int32))
            reasons |= zip(rows.tolist(), found, strict=True)
        return [reasons[row] for row in range(len(users))]

    @property
    def item_topics(self) -> np.ndarray:
        return self.evidence.reader.item_topics

    def attention(self, users: Users) -> list[np.ndarray]:
        """Per network, target first, the weights (users, past intervals), newest first."""
        return self.network.attention(self.evidence.read(users).topics)

    def arrays(self) -> Arrays:
        return weights_of(self.network) | flatten(self.evidence, "evidence")

    def restore(self, arrays: Arrays) -> None:
        self.evidence, self._unfinished = unflatten(Evidence, "evidence", arrays), None
        with seeded(self.runtime):
            self.network = self._new_network().eval()
        load_weights(self.network, arrays)

    def _new_network(self) -> Network:
        evidence = self.evidence
        sizes = (len(evidence.audiences), evidence.reader.item_topics.shape[1])
        return Network(evidence.layout, *sizes, self.settings).to(self.runtime.device)

    def _gather(self, data: Snapshot, random: np.random.Generator) -> tuple[Evidence, Readings]:
        reader = Reader.fit(data, self.settings, random)
        return Evidence.gather(data, reader, self.settings.profile_size, random)

    def _examples(self, lesson: Holdout, random: np.random.Generator) -> list[Examples]:
        reader, size = self.evidence.reader, self.settings.profile_size
        return examples_of(lesson, *Evidence.gather(lesson.past, reader, size, random), random)

    def _from_the_past(
        self, data: Snapshot, random: np.random.Generator, since: float = -np.inf
    ) -> list[Examples]:
        """Examples from the newest cut-offs, back to the day `since` or until there are enough."""
        newest = islice(windows(data), self.settings.cutoffs)
        wanted = list(takewhile(lambda window: data.timeline.cutoffs[window[0]] >= since, newest))
        parts: list[Examples] = []
        for done, (cutoff, later) in enumerate(wanted, start=1):
            if sum(map(len, parts)) < self.settings.examples:
                lesson = lesson_at(data, data.earlier(cutoff), later, random)
                parts += self._examples(lesson, random)
            self.runtime.progress("unified: examples", done, len(wanted))
        return parts

    def _train(
        self,
        trainer: Trainer,
        examples: Examples,
        checks: Examples | None,
        random: np.random.Generator,
    ) -> None:
        """Leaves the trainer as it was after its best epoch."""
        epochs = self.settings.epochs
        best, best_epoch, best_loss = None, 0, np.inf
        for epoch in range(1, epochs + 1):
            self.record("loss", trainer.epoch(examples, random))
            self.runtime.progress("unified: training", epoch, epochs)
            if checks is not None:
                loss = trainer.validation_loss(checks)
                self.record("validation_loss", loss)
                if loss < best_loss or epoch <= MIN_EPOCHS:
                    best_epoch, best_loss = epoch, loss
                    best = deepcopy(trainer.average.state_dict())
                elif epoch >= best_epoch + PATIENCE:
                    self.runtime.progress("unified: training", epochs, epochs)
                    break
        if best is not None:
            trainer.go_back_to(best)

    def _adopt(self, network: Network, readings: Readings, random: np.random.Generator) -> None:
        sample = random.permutation(len(readings.index))[:CENTRING_USERS]
        network.centre_on(readings.topics[sample], readings.has_history[sample])
        self.network = network

    def _groups(self, readings: Readings) -> Iterator[tuple[np.ndarray, Scorer, Readings]]:
        """A few users at a time, each with the head for their kind."""
        has_history = readings.has_history
        for existing in (False, True):
            scorer = Scorer(self.evidence, self.network, existing)
            members = np.flatnonzero(has_history == existing)
            for start in range(0, len(members), USERS_AT_ONCE):
                rows = members[start : start + USERS_AT_ONCE]
                yield rows, scorer, readings.select(rows)

    def _measure_retrieval(
        self, data: Snapshot, readings: Readings, random: np.random.Generator
    ) -> None:
        """On a sample of users: the share of the full score's best ten that is retrieved."""
        size = int(np.clip(RECALL_CELLS // data.n_items, 4, USERS_AT_ONCE))
        sample = random.permutation(data.n_users)[:size]
        allowed = np.tile(data.catalogue.available(data.timeline.as_of), (len(sample), 1))
        had = data.users.events.of_users(sample)
        allowed[had.user[had.had], had.item[had.had]] = False
        kept = [
            scorer.retrieved_among_best(seen, allowed[rows], self.settings.candidates)
            for rows, scorer, seen in self._groups(readings.select(sample))
        ]
        if sum(map(len, kept)):
            self.record("retrieval_recall", np.concatenate(kept).mean())
