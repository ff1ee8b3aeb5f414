"""The `recsys` command, and the entry points of the spark-submit scripts."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer

from recsys import __version__
from recsys.cli import comparing, operating, outcomes, reading, running
from recsys.cli.display import say
from recsys.cli.stopping import stopping_on_signals
from recsys.errors import CrossloopError

NEW_OBJECTS_PER_COLLECTION = 50_000
COMMANDS: list[Callable[..., None]] = [
    running.demo,
    running.init,
    running.check,
    running.run,
    running.refresh,
    comparing.evaluate,
    comparing.tune,
    reading.show,
    reading.export,
    reading.predict,
    outcomes.outcomes,
    reading.audience,
    operating.status,
    operating.promote,
    operating.rollback,
]


def main(arguments: list[str] | None = None) -> None:
    """Exit codes: 0 done, 2 bad config or input, 3 refused by the gate, 1 anything else."""
    _invoke(COMMANDS, arguments)


def job(stage: str | None = None) -> None:
    """The whole nightly job, the part of it that ends with `stage`, or a "refresh"."""
    from recsys.spark import join_spark_submit

    whole: dict[str | None, Callable[..., None]] = {None: running.run, "refresh": running.refresh}
    _invoke([whole.get(stage) or running.up_to(str(stage))], None, join_spark_submit)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"Crossloop {__version__}")
        raise typer.Exit


def _common_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


@contextmanager
def _explaining_storage() -> Iterator[None]:
    """As `explaining_storage`, whose module is imported only after a failure."""
    try:
        yield
    except Exception:
        from recsys.storage import explaining_storage

        with explaining_storage():
            raise


def _invoke(
    commands: Sequence[Callable[..., None]],
    arguments: list[str] | None,
    first: Callable[[], None] = lambda: None,
) -> None:
    # Torch and MLflow bring a million objects, and walking them often, and at exit, costs seconds.
    gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    app = typer.Typer(
        help="Crossloop: a nightly batch recommender.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for command in commands:
        app.command()(command)
    if len(commands) > 1:
        app.callback()(_common_options)
    try:
        with stopping_on_signals(), _explaining_storage():
            first()
            app(arguments)
    except CrossloopError as error:
        for line in str(error).split("\n"):
            say(f"Error: {line}", stderr=True)
        sys.exit(error.exit_code)
