"""Charts as image addresses. Inside an image, no label can act as markup."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

INK = "#1f6f8b"
CURVES_PER_ROW = 4
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
}


@matplotlib.rc_context(_STYLE)
def intervals_chart(rows: pd.DataFrame, label: str) -> str:
    """One line per model, from `low` to `high`, with a dot at `mean`."""
    figure = Figure((7, 0.7 + 0.26 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    axes.hlines(places, rows["low"], rows["high"], color=INK, linewidth=2, alpha=0.5)
    axes.plot(rows["mean"], places, "o", color=INK)
    axes.set_yticks(places, rows["model"])
    axes.set(xlabel=f"{label}, with its 95% interval", ylim=(len(rows) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.25)
    return _address(figure)


@matplotlib.rc_context(_STYLE)
def curves_chart(curves: Mapping[str, Sequence[float]]) -> str | None:
    drawn = {name: curve for name, curve in curves.items() if len(curve) > 1}
    if not drawn:
        return None
    n_rows = -(-len(drawn) // CURVES_PER_ROW)
    figure = Figure((11, 1.9 * n_rows), layout="constrained")
    for place, (name, curve) in enumerate(drawn.items(), start=1):
        axes = figure.add_subplot(n_rows, CURVES_PER_ROW, place)
        axes.plot(range(1, len(curve) + 1), curve, color=INK)
        axes.set_title(name, fontsize=9, loc="left")
        axes.locator_params(axis="x", integer=True, nbins=5)
    return _address(figure)


def _address(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
