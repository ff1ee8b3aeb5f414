"""What a training worker does: read its shard, fit, validate, and save if it is the first."""

from dataclasses import asdict, dataclass, field
from typing import Any

from recsys.columns import ITEM, USER
from recsys.config.job import Config
from recsys.etl.store import FeatureStore
from recsys.metrics.statistics import Comparison
from recsys.models.base import Model, Runtime, Start
from recsys.models.ranking.lists import ListMaker
from recsys.serving import artifact
from recsys.storage import Place
from recsys.training.ranking import train_ranker
from recsys.training.rating import train_rater
from recsys.training.setup import nightly_ranker, nightly_rater

RANKING, RATING = "ranking", "rating"


@dataclass
class Trained:
    validation: dict[str, Comparison] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)

    def update(self, other: "Trained") -> None:
        for name, found in vars(other).items():
            getattr(self, name).update(found)


@dataclass(frozen=True)
class Task:
    """`champion` is the folder of the model to start from, if there is one."""

    config: Config
    features: Place
    model: Place
    champion: Place | None = None

    def train(self, roles: list[str], runtime: Runtime) -> Trained:
        """One after the other, so that only one's data is in memory."""
        trained = Trained()
        for role in roles:
            train = self._train_ranker if role == RANKING else self._train_rater
            trained.update(train(FeatureStore(self.features), runtime))
        return trained

    def _train_ranker(self, store: FeatureStore, runtime: Runtime) -> Trained:
        name, ranker = str(self.config.ranker), nightly_ranker(self.config, runtime)
        assert ranker is not None
        data, start = store.snapshot(runtime.group), self._start("ranker", store)
        validation = train_ranker(ranker, data, self.config.training.validation, start)
        maker = ListMaker.at(data, ranker)
        if runtime.group.leads:
            artifact.save_ranker(self.model, name, maker)
        return _described(RANKING, name, ranker, validation)

    def _train_rater(self, store: FeatureStore, runtime: Runtime) -> Trained:
        name, rater = str(self.config.rater), nightly_rater(self.config, runtime)
        assert rater is not None
        data, start = store.rating_data(runtime.group), self._start("rater", store)
        validation = train_rater(rater, data, self.config.training.validation, start)
        rated = data.rated(runtime.group)
        if runtime.group.leads:
            artifact.save_rater(self.model, name, rater, data.neighbours, rated)
        return _described(RATING, name, rater, validation)

    def _start(self, role: str, store: FeatureStore) -> Start | None:
        if self.champion is None:
            return None
        earlier, today = artifact.Artifact(self.champion), store.index
        return Start(
            earlier.arrays(role),
            earlier.index.user_numbers(today.users[USER]),
            earlier.index.item_numbers(today.items[ITEM]),
        )


def _described(role: str, name: str, model: Model, validation: dict[str, Comparison]) -> Trained:
    facts: dict[str, Any] = {"model": name, "settings": asdict(model.settings)}
    facts |= {"device": model.runtime.device, "workers": model.runtime.group.size}
    curves = {f"{role}.{curve}": values for curve, values in model.curves.items()}
    return Trained(validation, {role: facts}, curves)
