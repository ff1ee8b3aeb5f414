"""`recsys tune`: search each model's settings on data from before the test, with equal effort."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import optuna
import pandas as pd
import yaml

from recsys.config.job import Config
from recsys.errors import InputError, TrainingError
from recsys.evaluation.evaluator import Evaluator, open_evaluator
from recsys.evaluation.folds import Fold
from recsys.evaluation.model_specs import ModelSpec
from recsys.evaluation.splits import validation_splits
from recsys.models.base import Range
from recsys.pipeline import Monitor
from recsys.publish.registry.tracker import Tracker

RANDOM_TRIALS = 5


@dataclass(frozen=True)
class Tuned:
    """`before` is the validation figure of the present settings, and `after` that of the best."""

    spec: ModelSpec
    metric: str
    before: float
    after: float


def tune(config: Config, specs: Sequence[ModelSpec], monitor: Monitor | None = None) -> list[Tuned]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    without_auc = config.evaluation.model_copy(update={"auc": False})
    config = config.model_copy(update={"evaluation": without_auc})
    with open_evaluator(config, monitor or Monitor()) as evaluator:
        tracker = Tracker(config, confirm=evaluator.workspace.confirm)
        folds = list(evaluator.folds(validation_splits(evaluator.inputs, config), specs))
        return [_search(each, folds, evaluator, tracker) for each in specs]


def settings_to_paste(config: Config, results: Sequence[Tuned]) -> str:
    sections: dict[str, Any] = {}
    for tuned in results:
        label, settings = tuned.spec.label, dict(tuned.spec.settings)
        if role := {config.ranker: "ranking", config.rater: "rating"}.get(label):
            sections[role] = {"model": label, "settings": settings}
        elif settings:
            known = config.evaluation.variants.get(label)
            variant = known.model_dump(exclude_defaults=True) if known else {}
            variants = sections.setdefault("evaluation", {"variants": {}})["variants"]
            variants[label] = variant | {"settings": settings}
    return as_yaml(sections) if sections else ""


def as_yaml(sections: dict[str, Any]) -> str:
    return yaml.safe_dump(sections, sort_keys=False, default_flow_style=None)


def _search(spec: ModelSpec, folds: list[Fold], evaluator: Evaluator, tracker: Tracker) -> Tuned:
    """The present settings are the first trial, so tuning never suggests worse ones."""
    config, metric = evaluator.config, "ndcg" if spec.ranks else "rmse"
    sampler = optuna.samplers.TPESampler(seed=config.seed, n_startup_trials=RANDOM_TRIALS)
    study = optuna.create_study(direction="maximize" if spec.ranks else "minimize", sampler=sampler)
    with tracker.run(f"tuning {spec.label}", "tuning") as parent:

        def objective(trial: optuna.Trial) -> float:
            space = spec.kind.search_space if trial.number else {}
            drawn = {name: _suggest(trial, name, values) for name, values in space.items()}
            tried = replace(spec, settings={**spec.settings, **drawn})
            trial.set_user_attr("settings", tried.settings)
            with tracker.run(f"trial {trial.number}", "trial", parent) as run:
                value = _validation_figure(tried, folds, evaluator, metric)
                tracker.log(run, asdict(tried.make(evaluator.runtime).settings), {metric: value})
            return value

        study.optimize(objective, n_trials=1)
        if spec.kind.search_space:
            study.optimize(objective, n_trials=config.tuning.trials - 1, catch=(TrainingError,))
        best = replace(spec, settings=study.best_trial.user_attrs["settings"])
        tracker.log(parent, best.settings, {metric: study.best_value})
    return Tuned(best, metric, study.trials[0].values[0], study.best_value)


def _validation_figure(
    spec: ModelSpec, folds: list[Fold], evaluator: Evaluator, metric: str
) -> float:
    rows = pd.concat(evaluator.measure(spec, fold, evaluator.config.seed)[0] for fold in folds)
    if not len(rows):
        raise InputError(f"{spec.label} has nobody to validate on. Raise tuning.windows.")
    mean = rows[metric].mean()
    return float(np.sqrt(mean) if metric == "rmse" else mean)


def _suggest(trial: optuna.Trial, name: str, values: Range | tuple[Any, ...]) -> Any:
    if not isinstance(values, Range):
        return trial.suggest_categorical(name, values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return trial.suggest_int(name, values.low, values.high, log=True)
    # Rounded before it is tried, so that what is printed is what was measured.
    return float(f"{trial.suggest_float(name, values.low, values.high, log=True):.3g}")
