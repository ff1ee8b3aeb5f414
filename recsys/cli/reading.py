"""Commands that read what is published. None starts Spark."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from recsys import columns as c
from recsys.cli.display import say, show_table
from recsys.cli.options import Conf, Destination, Overrides, load_config
from recsys.errors import InputError

if TYPE_CHECKING:
    from recsys.config.job import Config
    from recsys.workspace.run import Run


class TableName(StrEnum):
    RECOMMENDATIONS = c.RECOMMENDATIONS
    LISTS = c.LISTS
    POPULAR = c.POPULAR
    SIMILAR_ITEMS = c.SIMILAR_ITEMS
    BOUGHT_TOGETHER = c.BOUGHT_TOGETHER
    ITEM_TOPICS = c.ITEM_TOPICS
    ITEM_EMBEDDINGS = c.ITEM_EMBEDDINGS
    USER_EMBEDDINGS = c.USER_EMBEDDINGS


def show(
    conf: Conf,
    user: str,
    only: Annotated[
        str | None, typer.Option("--list", metavar="NAME", help="Only this one.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Print a user's lists and shelves, with titles and reasons."""
    from recsys.publish.tables import user_lists

    live = _live(load_config(conf, overrides))
    if not (samples := user_lists(live, user, only)):
        raise InputError(
            f"The user '{user}' has no list as of {live.record.moment}: they are in no input "
            "before that date, or have had every available item."
        )
    show_table(f"{samples[0].heading}, as of {live.record.moment}", samples[0].rows)
    for sample in samples[1:]:
        show_table(sample.heading, sample.rows)


def export(
    conf: Conf,
    to: Destination,
    table: TableName = TableName.RECOMMENDATIONS,
    titles: Annotated[bool, typer.Option("--titles", help="Add each item's title.")] = False,
    overrides: Overrides = None,
) -> None:
    """Write a published table to one file."""
    from recsys.pipeline.exporting import write_file
    from recsys.publish.on_demand import read_rows, with_titles

    config = load_config(conf, overrides)
    live = _live(config)
    rows = with_titles(live, read_rows(live, table)) if titles else read_rows(live, table)
    count = write_file(rows, rows.schema.remove_metadata(), to, config)
    say(f"Wrote {count:,} rows to {to}")


def predict(
    conf: Conf,
    pairs: Annotated[Path, typer.Argument(help="A file with user, item and perhaps time.")],
    to: Destination,
    overrides: Overrides = None,
) -> None:
    """Add a predicted rating to each (user, item) pair of a file."""
    from recsys.ingest.pairs import read_pairs, times_of
    from recsys.pipeline.exporting import write_file
    from recsys.serving.recommender import Recommender

    config = load_config(conf, overrides)
    live, rows = _live(config), read_pairs(pairs, config.inputs.interactions)
    rated = Recommender(live.model).rate(rows, times_of(rows, config, pairs))
    for name in (c.PREDICTED_RATING, c.RATING_BASIS):
        rows = rows.drop_columns([name] if name in rows.column_names else [])
        rows = rows.append_column(name, rated[name])
    write_file(rows.to_batches(), rows.schema, to, config, pairs.resolve())
    say(f"Wrote {len(rows):,} predicted ratings to {to}")


def audience(
    conf: Conf,
    item: Annotated[str, typer.Argument(help="The item's id.")],
    to: Destination,
    top: Annotated[
        int | None, typer.Option(min=1, help="The most users to write. Default: 1,000.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--list", help="Follow this list's repeats and rules.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write the users most likely to want an item, best first."""
    from recsys.config.lists import AUDIENCE_SIZE
    from recsys.pipeline.exporting import write_file
    from recsys.publish.on_demand import read_audience
    from recsys.serving.recommender import Recommender

    config = load_config(conf, overrides)
    live, top = _live(config), top or AUDIENCE_SIZE
    rows = read_audience(live, Recommender(live.model), item, top, name)
    count = write_file(rows, rows.schema, to, config)
    say(f"Wrote {count:,} users to {to}")
    if count < top:
        say("Any others are in the holdout, or kept from the item by `repeats` or a match rule.")


def _live(config: "Config") -> "Run":
    from recsys.workspace.folder import Workspace

    return Workspace(config).require_live()
