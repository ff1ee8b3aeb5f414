"""The default ranker, from data to lists."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Self

import numpy as np

from recsys.data.filters import ItemFilter
from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot, Users
from recsys.models.base import Arrays, Range, Start
from recsys.models.ranking.base import Basis, Reason
from recsys.models.ranking.dense import DenseRanker
from recsys.models.ranking.towers import load_weights, seeded, weights_of
from recsys.models.ranking.unified.evidence import Evidence
from recsys.models.ranking.unified.examples import examples_of
from recsys.models.ranking.unified.network import Network
from recsys.models.ranking.unified.readings import Reader, Readings
from recsys.models.ranking.unified.reasons import reasons_for
from recsys.models.ranking.unified.saving import flatten, unflatten
from recsys.models.ranking.unified.schooling import Schooling
from recsys.models.ranking.unified.scorer import Scorer
from recsys.models.ranking.unified.settings import UnifiedSettings

VALIDATED, VALIDATED_UNTIL = "validated", "validated_until"
USERS_AT_ONCE = 128
CENTRING_USERS = 2000
RECALL_CELLS = 1 << 19


class Unified(DenseRanker[UnifiedSettings]):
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
    trains_distributed = True

    evidence: Evidence
    network: Network
    _validated: Arrays = {}
    """The weights before the holdout was taken in. Later nights can validate with them."""

    def fit(
        self, data: Snapshot, holdout: Holdout | None = None, start: Start | None = None
    ) -> object | None:
        self.curves.clear()
        schooling, self._validated = Schooling(self, self.runtime.group), {}
        if not (holdout and self._start_is_blind_to(data, start)):
            start = None
        with self._seeded(data) as random:
            self._gather(data, random)
            network = self._new_network()
            if start and holdout:
                load_weights(network.eval(), start.arrays, VALIDATED)
                schooling.examples.append(examples_of(holdout, self.evidence, random))
            else:
                network = schooling.from_nothing(network, data, self.evidence, holdout, random)
            self._adopt(network, data, random)
            if not holdout:
                self._measure_retrieval(data, random)
        if holdout and data.timeline.timed:
            until = start.arrays[VALIDATED_UNTIL] if start else data.timeline.cutoffs[:1]
            self._validated = weights_of(network, VALIDATED) | {VALIDATED_UNTIL: until}
        return (schooling, start) if holdout else None

    def refit(
        self, data: Snapshot, checkpoint: object | None = None, start: Start | None = None
    ) -> None:
        """Gather the evidence anew, and train on with the examples that validation held back."""
        if not isinstance(checkpoint, tuple):
            self.fit(data)
            return
        schooling, start = checkpoint
        today, learned_until = data.timeline.as_of, int(self.evidence.cutoffs[0])
        with self._seeded(data) as random:
            self._gather(data, random)
            if start:
                network = self._new_network()
                load_weights(network, start.arrays)
                days = max(today - int(start.arrays["evidence.cutoffs"][0]), 1)
                newness = min(days / (today - learned_until), 1)
                network = schooling.refresh(network, self.evidence, newness, random)
            else:
                network = schooling.catch_up(data, self.evidence.reader, learned_until, random)
            self._adopt(network, data, random)
            self._measure_retrieval(data, random)

    def fitted_copy(self, data: Snapshot) -> Self:
        """The network has no weight for any user or item, so only the evidence is gathered anew."""
        other, reader, size = copy(self), self.evidence.reader, self.settings.profile_size
        with self._seeded(data) as random:
            other.evidence = Evidence.gather(data, reader, size, random, self.runtime.group)
        return other

    @property
    def n_items(self) -> int:
        return len(self.item_topics)

    def score_all(self, users: Users, allowed: np.ndarray) -> np.ndarray:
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

    def state_dict(self) -> Arrays:
        return weights_of(self.network) | self._validated | flatten(self.evidence, "evidence")

    def load_state_dict(self, arrays: Arrays) -> None:
        self.evidence = unflatten(Evidence, "evidence", arrays)
        with seeded(self.runtime):
            self.network = self._new_network().eval()
        load_weights(self.network, arrays)
        self._validated = {key: each for key, each in arrays.items() if key.startswith(VALIDATED)}

    def _new_network(self) -> Network:
        evidence = self.evidence
        sizes = (len(evidence.audiences), evidence.reader.item_topics.shape[1])
        return Network(evidence.layout, *sizes, self.settings).to(self.runtime.device)

    def _start_is_blind_to(self, past: Snapshot, start: Start | None) -> bool:
        """Whether it has weights that learned nothing from after `past`, to validate with."""
        until = start.arrays.get(VALIDATED_UNTIL) if start else None
        return until is not None and until[0] <= past.timeline.as_of

    @contextmanager
    def _seeded(self, data: Snapshot) -> Iterator[np.random.Generator]:
        """Torch's draws are the same for all workers, and NumPy's are each one's own."""
        with seeded(self.runtime) as random:
            yield self.runtime.group.own_random(random)

    def _gather(self, data: Snapshot, random: np.random.Generator) -> None:
        reader = Reader.fit(data, self.settings, random, self.runtime.group)
        self.evidence = Evidence.gather(
            data, reader, self.settings.profile_size, random, self.runtime.group
        )

    def _adopt(self, network: Network, data: Snapshot, random: np.random.Generator) -> None:
        users, group = self._sample(data, CENTRING_USERS, random), self.runtime.group
        topics = self.evidence.reader.topic_shares(users, data.timeline)
        network.centre_on(group.gather(topics), group.gather(users.has_history))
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

    def _measure_retrieval(self, data: Snapshot, random: np.random.Generator) -> None:
        """On a sample of users: the share of the full score's best ten that is retrieved."""
        users = self._sample(
            data, int(np.clip(RECALL_CELLS // data.n_items, 4, USERS_AT_ONCE)), random
        )
        allowed = ItemFilter.of(users, data.catalogue.available(data.timeline.as_of)).dense()
        kept = [
            scorer.retrieved_among_best(seen, allowed[rows], self.settings.candidates)
            for rows, scorer, seen in self._groups(self.evidence.read(users))
        ]
        if len(found := self.runtime.group.gather(np.concatenate([np.zeros(0, bool), *kept]))):
            self.record("retrieval_recall", found.mean())

    def _sample(self, data: Snapshot, count: int, random: np.random.Generator) -> Users:
        return data.users.select(
            random.permutation(data.n_users)[: self.runtime.group.share_of(count)]
        )
