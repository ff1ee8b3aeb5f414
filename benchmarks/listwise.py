"""The listwise loss on ML-1M, against other losses and implicit's ALS. See docs/papers.md."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from listwise_figures import draw_auc, draw_curves
from listwise_peer import ImplicitALS
from listwise_protocol import measure, read_interactions, split, training_auc

from recsys.data.holdout import Holdout
from recsys.data.snapshot import Snapshot
from recsys.models.base import Range, Runtime
from recsys.models.ranking.base import Ranker
from recsys.models.ranking.baselines.sampled_mf import BprMF, PointwiseMF
from recsys.models.ranking.listwise_mf.ranker import ListwiseMF
from recsys.models.ranking.popularity import Pop

Settings = dict[str, Any]
Tuned = dict[str, dict[str, Settings]]

DOWNLOAD = "https://grouplens.org/datasets/movielens/1m/"
METRICS = ("auc", "ndcg")
DIMENSIONS = (8, 16, 32, 64, 128)
SWEEPS = (2, 4, 8, 15)
SEEDS = (0, 1, 2)
CURVE_SWEEPS = 15
PUBLISHED, FREE, ALS = "listwise, published", "listwise-mf", "implicit ALS"
MODELS: dict[str, type[Ranker]] = {
    "pointwise-mf": PointwiseMF,
    "bpr-mf": BprMF,
    PUBLISHED: ListwiseMF,
    FREE: ListwiseMF,
    ALS: ImplicitALS,
}


def build(name: str, settings: Settings, seed: int = 0) -> Any:
    kind = MODELS[name]
    fixed = {"published": True} if name == PUBLISHED else {}
    return kind(kind.settings_type(**settings, **fixed), Runtime(seed=seed))


def tune(name: str, validation: Holdout, trials: int) -> dict[str, Settings]:
    """The best settings by each metric, from one study at d = 64 that starts at the defaults."""
    space = dict(MODELS[name].search_space)
    del space["dimensions"]
    if name == PUBLISHED:
        space = {"regularization": Range(0.05, 1.0)}

    def objective(trial: optuna.Trial) -> list[float]:
        settings = {
            key: trial.suggest_float(key, values.low, values.high, log=True)
            if isinstance(values, Range)
            else trial.suggest_categorical(key, values)
            for key, values in space.items()
        }
        ranker = build(name, settings)
        ranker.fit(validation.past)
        return measure(ranker, validation).mean(axis=0).tolist()

    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=trials // 3)
    study = optuna.create_study(directions=["maximize"] * len(METRICS), sampler=sampler)
    study.enqueue_trial({key: getattr(build(name, {}).settings, key) for key in space})
    study.optimize(objective, n_trials=trials)
    best = np.argmax([trial.values for trial in study.trials], axis=0)
    return {metric: study.trials[at].params for metric, at in zip(METRICS, best, strict=True)}


def fit_seconds(ranker: Ranker, data: Snapshot) -> float:
    """CPU seconds until there are factors for all items and all users."""
    start = time.process_time()
    ranker.fit(data)
    if isinstance(ranker, ListwiseMF):
        ranker.user_factors(data.users)
    return ranker.cpu_seconds if isinstance(ranker, ImplicitALS) else time.process_time() - start


def popularity(test: Holdout) -> np.ndarray:
    ranker = Pop()
    ranker.fit(test.past)
    return measure(ranker, test).mean(axis=0)


def auc_by_dimensions(tuned: Tuned, test: Holdout, images: Path) -> None:
    auc = {"pop": [popularity(test)[0]] * len(DIMENSIONS)}
    for name in MODELS:
        auc[name] = []
        for dimensions in DIMENSIONS:
            ranker = build(name, tuned[name]["auc"] | {"dimensions": dimensions})
            ranker.fit(test.past)
            auc[name].append(measure(ranker, test)[:, 0].mean())
    print_row("Test AUC", *(f"d = {dimensions}" for dimensions in DIMENSIONS))
    for name, values in auc.items():
        print_row(name, *(f"{value:.4f}" for value in values))
    draw_auc(DIMENSIONS, auc, images / "listwise-auc.png")


def convergence(tuned: Tuned, test: Holdout, images: Path) -> None:
    ranker = build(PUBLISHED, tuned[PUBLISHED]["auc"] | {"sweeps": CURVE_SWEEPS})
    for _ in ranker.sweeps(test.past):
        ranker.record("training_auc", training_auc(ranker, test.past))
        ranker.record("test_auc", measure(ranker, test)[:, 0].mean())
    print_row("Curve", "First sweep", "Last sweep")
    for curve, values in ranker.curves.items():
        print_row(curve, f"{values[0]:.4f}", f"{values[-1]:.4f}")
    draw_curves(ranker.curves, images / "listwise-curves.png")


def top_of_the_list(tuned: Tuned, test: Holdout, images: Path) -> None:
    def row(label: str, name: str, settings: Settings) -> np.ndarray:
        rankers = [build(name, settings, seed) for seed in SEEDS]
        seconds = np.median([fit_seconds(ranker, test.past) for ranker in rankers])
        values = np.mean([measure(ranker, test) for ranker in rankers], axis=0)
        auc, ndcg = values.mean(axis=0)
        print_row(label, f"{ndcg:.4f}", f"{auc:.4f}", f"{seconds:.2f}")
        return values[:, 1]

    print_row("Tuned for NDCG@10, d = 64", "NDCG@10", "AUC", "Fit, CPU seconds")
    print_row("pop", *(f"{value:.4f}" for value in popularity(test)[::-1]), "")
    ndcg = {name: row(name, name, tuned[name]["ndcg"]) for name in MODELS}
    row(f"{FREE}, defaults", FREE, {})
    for name in (FREE, ALS):
        for sweeps in SWEEPS:
            row(f"{name}, {sweeps} sweeps", name, tuned[name]["ndcg"] | {"sweeps": sweeps})
    lead = ndcg[FREE] - ndcg[ALS]
    margin = 1.96 * lead.std(ddof=1) / np.sqrt(len(lead))
    print(f"{FREE} less {ALS}: {lead.mean():+.4f} ± {margin:.4f} (95%, {len(lead)} users)")


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


PARTS = {"auc": auc_by_dimensions, "curves": convergence, "ndcg": top_of_the_list}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"ML-1M, unpacked from {DOWNLOAD}")
    parser.add_argument("--peer-python", type=Path, required=True, help="a Python with implicit")
    parser.add_argument("--trials", type=int, default=15, help="for each model")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tuned", type=Path, help="JSON of tuned settings, reused if it exists")
    parser.add_argument("--images", type=Path, default=Path(__file__).parents[1] / "docs/images")
    arguments = parser.parse_args()
    places = [arguments.folder / "ratings.dat", arguments.folder / "ml-1m/ratings.dat"]
    ratings = next(filter(Path.exists, places), None)
    if ratings is None:
        parser.error(f"{arguments.folder} has no ratings.dat; download ML-1M from {DOWNLOAD}")
    if not arguments.peer_python.is_file():
        parser.error(f"{arguments.peer_python} does not exist; see docs/results.md")
    ImplicitALS.python = arguments.peer_python

    random = np.random.default_rng(0)
    test = split(read_interactions(ratings), random)
    if arguments.tuned and arguments.tuned.exists():
        tuned = json.loads(arguments.tuned.read_text())
    else:
        validation = split(test.past, random)
        tuned = {name: tune(name, validation, arguments.trials) for name in MODELS}
        if arguments.tuned:
            arguments.tuned.write_text(json.dumps(tuned, indent=2))
    for name, settings in tuned.items():
        print(f"{name}: {settings}")
    arguments.images.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        print()
        PARTS[part](tuned, test, arguments.images)


if __name__ == "__main__":
    main()
