"""Commands for the first hour: propose a config, and check one."""

from pathlib import Path
from typing import Annotated

import typer

from recsys.cli.display import TerminalMonitor, say, show_table
from recsys.cli.options import AsOf, Conf, Overrides
from recsys.config.loading import load_config
from recsys.errors import InputError


def init(
    file: Annotated[Path, typer.Argument(help="A file of interactions.")],
    to: Annotated[Path, typer.Option(help="The config to write.")] = Path("recsys.yaml"),
) -> None:
    """Write a commented config for a file of interactions."""
    from recsys.ingest import propose_config
    from recsys.workspace.overlap import check_destination

    check_destination(to, [file.resolve()])
    proposal = propose_config(file.resolve())
    try:
        with to.open("x", encoding="utf-8") as config:
            config.write(proposal)
    except OSError as error:
        raise InputError(f"{to}: {error.strerror}. Choose another name with --to.") from None
    typer.echo(proposal)
    say(f"Wrote {to}. Look at its columns, then run: recsys check {to}")


def check(conf: Conf, as_of: AsOf = None, overrides: Overrides = None) -> None:
    """Read and check the config and the inputs, and say what a run would do."""
    from recsys.pipeline.checking import check_inputs

    config = load_config(conf, overrides)
    with TerminalMonitor().stage("Read and check the inputs"):
        found = check_inputs(config, as_of.date() if as_of else None)
    show_table(f"What a run as of {found.as_of} sees", found.domains)
    for line in found.notes:
        say(line)
