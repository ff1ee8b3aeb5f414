"""The listwise loss's figures in docs/results.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

DPI = 90
PANELS = {
    "Loss per interaction": {"loss": "with the ridge"},
    "Class means": {"positive_mean": "interacted", "negative_mean": "not interacted"},
    "Class variances": {"positive_variance": "interacted", "negative_variance": "not interacted"},
    "AUC": {"training_auc": "training", "test_auc": "test"},
}


def draw_auc(dimensions: Sequence[int], auc: Mapping[str, list[float]], path: Path) -> None:
    """Popularity lies far below the others, so it is given in the title and not drawn."""
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for (name, values), marker in zip(
        ((name, values) for name, values in auc.items() if name != "pop"), "os^Dv", strict=True
    ):
        axes.plot(dimensions, values, marker=marker, markersize=4, label=name)
    axes.set_xscale("log", base=2)
    axes.set_xticks(dimensions, map(str, dimensions))
    axes.set(xlabel="dimensions", ylabel="test AUC", title=f"ML-1M (pop: {auc['pop'][0]:.3f})")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=DPI)


def draw_curves(curves: Mapping[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(2, 2).flat, PANELS.items(), strict=True):
        for curve, label in lines.items():
            axes.plot(range(1, len(curves[curve]) + 1), curves[curve], marker=".", label=label)
        axes.set(title=title, xlabel="sweep")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=DPI)
