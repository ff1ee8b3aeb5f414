"""Commands that show or change which run is live."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from recsys.cli.display import say, show_table
from recsys.cli.options import Conf, Overrides, load_config

if TYPE_CHECKING:
    from recsys.workspace.folder import Pointer
    from recsys.workspace.run import Run


def promote(
    conf: Conf,
    run: Annotated[str | None, typer.Argument(help="Default: the run that ran last.")] = None,
    overrides: Overrides = None,
) -> None:
    """Publish a run that was held back, and lift any hold."""
    from recsys.publish.pointer import Publisher

    result = Publisher(load_config(conf, overrides)).promote(run)
    _now_live(result.run, result.warnings)


def rollback(
    conf: Conf,
    hold: Annotated[bool, typer.Option("--hold", help="Publish nothing until `promote`.")] = False,
    overrides: Overrides = None,
) -> None:
    """Go back to the run that was live before."""
    from recsys.publish.pointer import Publisher

    result = Publisher(load_config(conf, overrides)).rollback(hold)
    _now_live(result.run, result.warnings)


def status(conf: Conf, overrides: Overrides = None) -> None:
    """List the runs, and put the `champion` alias and the sinks on the live one."""
    import pandas as pd

    from recsys.publish.barred import barred_by_now
    from recsys.publish.list_log import ListLog
    from recsys.publish.pointer import Publisher
    from recsys.workspace.folder import Workspace

    config = load_config(conf, overrides)
    workspace = Workspace(config)
    pointer, runs = workspace.pointer(), workspace.runs()
    rows = [
        (
            run.id,
            run.record.moment or "",
            run.record.model_version or "",
            _state(run, pointer),
        )
        for run in runs
    ]
    if rows:
        show_table(config.name, pd.DataFrame(rows, columns=["run", "as of", "version", "state"]))
    if pointer is None:
        say("Nothing is published yet.")
        return
    publisher, live = Publisher(config), workspace.require_live()
    warnings = [*barred_by_now(config, read_files=False), *publisher.followers.left_behind()]
    _now_live(live, [*warnings, *ListLog(config).users_back_in(live)])
    if pointer.hold:
        say("On hold: no run publishes until `recsys promote`.")
    for follower in publisher.mend():
        say(f"{follower} was behind, and is now on the live run.")
    for warning in publisher.followers.warnings.values():
        say(f"Warning: {warning}", stderr=True)


def _state(run: "Run", pointer: "Pointer | None") -> str:
    record = run.record
    if pointer and run.id == pointer.run:
        return "live"
    if record.published:
        return "was live"
    if record.refusals:
        return "refused: " + " ".join(record.refusals)
    return "not published" if record.mlflow_run else "unfinished"


def _now_live(run: "Run", warnings: Iterable[str]) -> None:
    say(f"Live: run {run.id} as of {run.record.moment}, model version {run.record.model_version}.")
    for warning in warnings:
        say(f"Warning: {warning}", stderr=True)
