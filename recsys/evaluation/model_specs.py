"""The models that an evaluation compares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from recsys.config.evaluation import Variant
from recsys.config.job import Config
from recsys.errors import ConfigError, Problems
from recsys.evaluation.spark_als import SparkALS
from recsys.models.base import Model, Runtime
from recsys.models.ranking import NIGHTLY_RANKERS, RANKERS, ranker_type
from recsys.models.ranking.base import Ranker
from recsys.models.rating import RATERS, rater_type
from recsys.serving.choice import check_name, make_model
from recsys.training.setup import missing_for

SPARK_ALS = "spark-als"
OUR_MODELS = {"unified", "unified-paper", "rlt", "rlt-paper"}
USUAL_RANKERS = [
    *("pop", "timepop", "trending", "buy-again", "item-knn", "ease"),
    *("listwise-mf", "trend-cf", "source-knn", SPARK_ALS),
]
USUAL_RATERS = ["svdpp", "icf"]


@dataclass(frozen=True)
class ModelSpec:
    """`optional`: nobody named it, so it is left out where it may not fit in memory."""

    label: str
    kind: type[Model]
    settings: Mapping[str, Any] = field(default_factory=dict)
    baseline: bool = True
    optional: bool = False

    @property
    def ranks(self) -> bool:
        return issubclass(self.kind, Ranker)

    @property
    def nightly_name(self) -> str | None:
        """What `ranking.model` calls it, if it can run there."""
        name = f"{self.kind.__module__}:{self.kind.__name__}"
        return next((key for key, path in NIGHTLY_RANKERS.items() if name.endswith(path)), None)

    def grid(self) -> list["ModelSpec"]:
        """With the defaults, and then with all of the ranker's `grid`. What is stated stays."""
        grid = self.kind.grid if issubclass(self.kind, Ranker) else {}
        free = {name: values for name, values in grid.items() if name not in self.settings}
        defaults = tuple(getattr(self.kind.settings_type, name) for name in free)
        return [
            replace(self, settings={**self.settings, **dict(zip(free, values, strict=True))})
            for values in dict.fromkeys([defaults, *product(*free.values())])
        ]

    def make(self, runtime: Runtime) -> Any:
        return make_model(self.kind, self.settings, runtime, f"the settings of {self.label}")


def choose_models(config: Config, labels: Sequence[str] = ()) -> list[ModelSpec]:
    """Those named, or else the nightly models and the usual baselines that the data allows."""
    if labels := labels or config.evaluation.models:
        return [_checked(_spec(label, config), config) for label in dict.fromkeys(labels)]
    usual = [
        *([config.ranker, *USUAL_RANKERS] if config.ranker else []),
        *([config.rater, *USUAL_RATERS] if config.rater else []),
        *config.evaluation.variants,
    ]
    named = {config.ranker, config.rater, *config.evaluation.variants}
    specs = (
        replace(_spec(each, config), optional=each not in named) for each in dict.fromkeys(usual)
    )
    return [_checked(each, config) for each in specs if not _lacks(each, config)]


def check_named_models(config: Config) -> None:
    """Those of `evaluation.models` and `evaluation.variants`."""
    problems = Problems()
    for label in [*config.evaluation.models, *config.evaluation.variants]:
        with problems.noted():
            _spec(label, config, "evaluation.models").make(Runtime())
    problems.refuse()


def _spec(label: str, config: Config, key: str = "--models") -> ModelSpec:
    variants, models = config.evaluation.variants, [*RANKERS, SPARK_ALS, *RATERS]
    check_name(label, [*variants, *models], key)
    variant = variants.get(label, Variant())
    name = variant.model or label
    check_name(name, models, f"evaluation.variants.{label}.model")
    kind: type[Model] = SparkALS
    if name != SPARK_ALS:
        kind = ranker_type(name) if name in RANKERS else rater_type(name)
    nightly = {config.ranker: config.ranking.settings, config.rater: config.rating.settings}
    is_baseline = name not in OUR_MODELS and name not in nightly
    return ModelSpec(
        label,
        kind,
        nightly.get(name, {}) | variant.settings,
        is_baseline if variant.baseline is None else variant.baseline,
    )


def _lacks(spec: ModelSpec, config: Config) -> str | None:
    if issubclass(spec.kind, Ranker):
        return missing_for(spec.kind, config)
    return None if config.rated else "inputs.interactions.columns.rating"


def _checked(spec: ModelSpec, config: Config) -> ModelSpec:
    if missing := _lacks(spec, config):
        raise ConfigError(f"{spec.label} needs {missing}.")
    spec.make(Runtime())
    return spec
