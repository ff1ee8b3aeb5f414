"""Choose the device, and make the models that a config names."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from threadpoolctl import threadpool_limits

from recsys.config.job import Config
from recsys.config.period import PAPERS_INTERVAL, Period
from recsys.errors import ConfigError, Problems
from recsys.models.base import Model, Runtime
from recsys.models.ranking import BASELINE_RANKERS, NIGHTLY_RANKERS, RANKERS, ranker_type
from recsys.models.ranking.base import Ranker
from recsys.models.rating import BASELINE_RATERS, NIGHTLY_RATERS, rater_type
from recsys.models.rating.base import Rater
from recsys.serving.choice import check_name, make_model
from recsys.training.workers import only_executors_have_gpus

_HOW_TO_GET = {
    "time": "inputs.interactions.columns.time",
    "sources": "a source under inputs.sources",
    "topics": "a text column in inputs.items or in a source",
    "repeats": "lists that may repeat an item: set feedback.had, to [] for any item",
}


def runtime_for(config: Config, progress: Callable[[str, int, int], None]) -> Runtime:
    import torch

    has_gpu, wanted = torch.cuda.is_available(), config.training.device
    workers = config.training.workers
    on_driver = workers == 1 or not (workers or only_executors_have_gpus(config))
    if wanted == "cuda" and not has_gpu and on_driver:
        raise ConfigError("training.device is cuda, but torch sees no GPU.")
    return Runtime(
        config.seed, "cuda" if has_gpu and wanted != "cpu" else "cpu", _in_passes(progress)
    )


def _in_passes(progress: Callable[[str, int, int], None]) -> Callable[[str, int, int], None]:
    """Validation and the final fit count the same steps, so a count that starts again says so."""
    last: dict[str, tuple[int, int]] = {}

    def report(label: str, done: int, total: int) -> None:
        number, before = last.get(label, (1, -1))
        number += done <= before
        last[label] = number, done
        progress(label if number == 1 else f"{label}, pass {number}", done, total)

    return report


def missing_for(kind: type[Ranker], config: Config) -> str | None:
    """What the config would have to map for this ranker to run."""
    given = {"time": config.timed, "sources": config.inputs.sources, "topics": config.has_text}
    given["repeats"] = config.feedback.had is not None
    return " and ".join(_HOW_TO_GET[need] for need in sorted(kind.needs) if not given[need]) or None


def blas_threads_for(ranker: Ranker) -> AbstractContextManager[object]:
    """To train in. It is set here because the models may not depend on threadpoolctl."""
    return threadpool_limits(1 if ranker.fits_in_threads else None, "blas")


def fixed_interval(config: Config) -> Period | None:
    """The nightly job's interval, or None if that is derived from the log."""
    is_papers = config.ranker in RANKERS and ranker_type(config.ranker).keeps_papers_interval
    return config.interval or (PAPERS_INTERVAL if is_papers else None)


def nightly_ranker(config: Config, runtime: Runtime, inputs_known: bool = True) -> Ranker | None:
    if config.ranker is None:
        return None
    _check_nightly(config.ranker, NIGHTLY_RANKERS, BASELINE_RANKERS, "ranking.model")
    kind = ranker_type(config.ranker)
    problems = Problems()
    if inputs_known and (missing := missing_for(kind, config)):
        problems.found.append(ConfigError(f"ranking.model: {config.ranker} needs {missing}."))
    with problems.noted():
        ranker = make_model(kind, config.ranking.settings, runtime, "ranking.settings")
    problems.refuse()
    return ranker


def nightly_rater(config: Config, runtime: Runtime) -> Rater | None:
    if config.rater is None:
        return None
    _check_nightly(config.rater, NIGHTLY_RATERS, BASELINE_RATERS, "rating.model")
    return make_model(rater_type(config.rater), config.rating.settings, runtime, "rating.settings")


def nightly_types(config: Config) -> dict[str, type[Model]]:
    """By name."""
    models = {
        config.ranker: nightly_ranker(config, Runtime()),
        config.rater: nightly_rater(config, Runtime()),
    }
    return {name: type(model) for name, model in models.items() if name and model}


def check_models(config: Config, runtime: Runtime, inputs_known: bool = True) -> None:
    """A bad name or setting should stop a run at once, not after the Spark stages."""
    problems = Problems()
    with problems.noted():
        nightly_ranker(config, runtime, inputs_known)
    with problems.noted():
        nightly_rater(config, runtime)
    problems.refuse()


def learns_attributes(config: Config) -> bool:
    return config.ranker is not None and ranker_type(config.ranker).uses_attributes


def unused_attributes(config: Config) -> list[str]:
    """A sentence for each mapped attribute that no model learns from and no rule reads."""
    learns = learns_attributes(config)
    reason = (
        "Set `learn: true` on it" if learns else f"{config.ranker or 'The rater'} learns from none"
    )
    reason += ", or use it in a rule." if learns else ", and no rule or shelf reads it."
    return [
        f"Nothing uses inputs.{key}.columns.attributes.{name}. {reason}"
        for key, given, ruled in [
            ("items", config.inputs.items, config.ruled_item_attributes),
            ("users", config.inputs.users, config.ruled_user_attributes),
        ]
        if given
        for name in given.columns.attributes
        if name not in ruled and not (learns and name in given.columns.learned)
    ]


def _check_nightly(name: str, nightly: dict[str, str], baselines: dict[str, str], key: str) -> None:
    if name in baselines:
        raise ConfigError(
            f"{key}: {name} is for evaluation only; choose from {', '.join(nightly)}."
        )
    check_name(name, [*nightly, "none"], key)
