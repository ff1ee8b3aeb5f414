"""The command that says what users did after the published lists."""

from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from recsys import columns as c
from recsys.cli.display import say, show_table
from recsys.cli.options import Conf, Overrides, load_config

if TYPE_CHECKING:
    import pandas as pd

_HEADINGS = {
    "hit_rate": "chose a listed item",
    "hits_per_user": "hits per user",
    "goal_rate": "had a goal event",
    "goals_per_user": "goal events per user",
}


def outcomes(
    conf: Conf,
    to: Annotated[
        Path | None, typer.Option(help="Write the figures to a .csv, .jsonl or .parquet file.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Say what users did after the published lists, and what lift the holdout shows."""
    import pyarrow as pa

    from recsys.evaluation import outcomes as measuring
    from recsys.pipeline.exporting import write_file

    config = load_config(conf, overrides)
    found = measuring.outcomes(config)
    for (since, until), figures in found.figures.groupby(["since", "until"]):
        when = f"from {since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M}, with 95% intervals"
        of_lists = figures[c.LIST].notna()
        show_table(f"Hits {when}", _as_text(figures[of_lists], [c.LIST, c.GROUP]))
        show_table("All goal events, listed or not", _as_text(figures[~of_lists], [c.GROUP]))
    for note in found.notes:
        say(note)
    if to:
        rows = pa.Table.from_pandas(found.figures, measuring.FIGURES, preserve_index=False)
        write_file(rows.to_batches(), measuring.FIGURES, to, config)
        say(f"Wrote {len(rows):,} figures to {to}")


def _as_text(figures: "pd.DataFrame", keys: list[str]) -> "pd.DataFrame":
    """A row for each of the keys' values, and a column for each metric."""
    import pandas as pd

    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for each in figures.to_dict("records"):
        own = {key: each[key] for key in keys}
        row = rows.setdefault(tuple(own.values()), own | {"users": f"{each['users']:,}"})
        sign = "+" if each[c.GROUP] in ("difference", "lift") else ""
        is_share = each["metric"].endswith("rate") or each[c.GROUP] == "lift"
        style = sign + (".2%" if is_share else ".4f")
        value, low, high = (
            "?" if isnan(each[name]) else format(each[name], style)
            for name in ("value", "low", "high")
        )
        row[_HEADINGS[each["metric"]]] = value if low == "?" else f"{value} ({low} to {high})"
    return pd.DataFrame(rows.values())
