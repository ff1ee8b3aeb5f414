"""Arguments that several commands take, and the config that two of them name."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from recsys.config.job import Config


def load_config(conf: Path, overrides: list[str] | None) -> "Config":
    """Imported late: a config brings pydantic, fsspec and NumPy, and `--help` needs none."""
    from recsys.config import loading

    return loading.load_config(conf, overrides)


def moment_option(meaning: str) -> Any:
    formats = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M"]
    return typer.Option(formats=formats, metavar="DATE[THH:MM]", help=meaning)


Conf = Annotated[Path, typer.Argument(metavar="CONF", help="The config file.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a dotted key. Repeatable."),
]
AsOf = Annotated[
    datetime | None,
    moment_option(
        "See only rows from before this day, or this time of it, in the config's timezone. "
        "Default: the day after the newest interaction."
    ),
]
Full = Annotated[bool, typer.Option("--full", help="Start from nothing; reuse no earlier work.")]
Destination = Annotated[Path, typer.Option(help="A file ending in .csv, .jsonl or .parquet.")]
Models = Annotated[str, typer.Option(metavar="A,B", help="Models or variants, by name.")]
