"""From a snapshot to a trained network: which examples, how many epochs, and when to stop."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile

import numpy as np

from recsys.data.holdout import Holdout
from recsys.data.process_group import ProcessGroup
from recsys.data.snapshot import Snapshot
from recsys.models.base import Model
from recsys.models.ranking.unified.evidence import Evidence
from recsys.models.ranking.unified.examples import Examples, examples_of
from recsys.models.ranking.unified.lessons import held_out_lesson, lesson_at, windows
from recsys.models.ranking.unified.network import Network
from recsys.models.ranking.unified.readings import Reader
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.training import Trainer

MIN_EXAMPLES = 200
HELD_OUT_LESSONS = 4
MIN_EPOCHS = 4
PATIENCE = 2
CATCH_UP_EPOCHS = 2
REFRESH_RATE = 0.1


@dataclass
class Schooling:
    """One network's examples and trainer. `model` gives the settings, and takes the curves."""

    model: Model[UnifiedSettings]
    group: ProcessGroup
    examples: list[Examples] = field(default_factory=list)

    def from_nothing(
        self,
        network: Network,
        data: Snapshot,
        evidence: Evidence,
        holdout: Holdout | None,
        random: np.random.Generator,
    ) -> Network:
        self._learn_from_the_past(data, evidence.reader, random)
        if self._count(self.examples) < MIN_EXAMPLES:
            for _ in range(HELD_OUT_LESSONS):
                lesson = held_out_lesson(data, random, self.group)
                self.examples.append(self._examples_of(lesson, evidence.reader, random))
        checks = examples_of(holdout, evidence, random) if holdout else None
        self._trainer = self._new_trainer(network, evidence, self.model.settings)
        if self._count(self.examples):
            self.examples = [Examples.join(self.examples)]
            self._trainer.calibrate(self.examples[0], random)
            self._train(self.examples[0], checks, random)
        return self._trainer.average

    def catch_up(
        self, data: Snapshot, reader: Reader, learned_until: int, random: np.random.Generator
    ) -> Network:
        """Train on, now also with the examples that validation held back."""
        self._learn_from_the_past(data, reader, random, learned_until)
        if self._count(self.examples):
            self.examples = [Examples.join(self.examples)]
            for epoch in range(CATCH_UP_EPOCHS):
                self.model.record("loss", self._trainer.epoch(self.examples[0], random))
                self.model.runtime.progress("unified: catching up", epoch + 1, CATCH_UP_EPOCHS)
        return self._trainer.average

    def refresh(
        self, network: Network, evidence: Evidence, newness: float, random: np.random.Generator
    ) -> Network:
        """One gentle epoch for an earlier network, to which that share of the examples is new."""
        settings = self.model.settings
        gentle = replace(settings, learning_rate=settings.learning_rate * REFRESH_RATE * newness)
        trainer = self._new_trainer(network, evidence, gentle)
        self.model.record("loss", trainer.epoch(Examples.join(self.examples), random))
        return trainer.average

    def _new_trainer(
        self, network: Network, evidence: Evidence, settings: UnifiedSettings
    ) -> Trainer:
        topics, device = evidence.reader.item_topics, self.model.runtime.device
        return Trainer(network, topics, settings, device, self.group)

    def _count(self, parts: list[Examples]) -> int:
        return self.group.count(sum(map(len, parts)))

    def _examples_of(
        self, lesson: Holdout, reader: Reader, random: np.random.Generator
    ) -> Examples:
        evidence = Evidence.gather(
            lesson.past, reader, self.model.settings.profile_size, random, self.group
        )
        return examples_of(lesson, evidence, random)

    def _learn_from_the_past(
        self, data: Snapshot, reader: Reader, random: np.random.Generator, since: float = -np.inf
    ) -> None:
        """Examples from the newest cut-offs, back to the day `since` or until there are enough."""
        settings, earlier = self.model.settings, len(self.examples)
        newest = islice(windows(data, self.group), settings.cutoffs)
        wanted = takewhile(lambda window: data.timeline.cutoffs[window[0]] >= since, newest)
        for done, (cutoff, later) in enumerate(wanted, start=1):
            lesson = lesson_at(data, data.earlier(cutoff), later, random, self.group)
            self.examples.append(self._examples_of(lesson, reader, random))
            self.model.runtime.progress("unified: examples", done, settings.cutoffs)
            if self._count(self.examples[earlier:]) >= settings.examples:
                break

    def _train(
        self, examples: Examples, checks: Examples | None, random: np.random.Generator
    ) -> None:
        """Leaves the trainer as it was after its best epoch."""
        model, trainer, epochs = self.model, self._trainer, self.model.settings.epochs
        best, best_epoch, best_loss = None, 0, np.inf
        for epoch in range(1, epochs + 1):
            model.record("loss", trainer.epoch(examples, random))
            model.runtime.progress("unified: training", epoch, epochs)
            if checks is not None:
                loss = trainer.validation_loss(checks)
                model.record("validation_loss", loss)
                if loss < best_loss or epoch <= MIN_EPOCHS:
                    best_epoch, best_loss = epoch, loss
                    best = deepcopy(trainer.average.state_dict())
                elif epoch >= best_epoch + PATIENCE:
                    break
        if best is not None:
            trainer.go_back_to(best)
