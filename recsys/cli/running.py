"""Commands that lead to a night's lists: propose a config, check it, and run the job or a part.

Like the other commands, they import Spark, torch and MLflow only when called, so `--help` is quick.
"""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from recsys.cli.display import TerminalMonitor, say, show_table
from recsys.cli.options import AsOf, Conf, Full, Overrides, load_config, moment_option
from recsys.errors import InputError, Problems

if TYPE_CHECKING:
    from recsys.publish.pointer import Result

NoPublish = Annotated[bool, typer.Option("--no-publish", help="Make a shadow run.")]
RefreshAsOf = Annotated[
    datetime | None,
    moment_option(
        "When the items must be available, in the config's timezone. Default: the live run's."
    ),
]


def init(
    file: Annotated[Path, typer.Argument(help="A file, folder or glob of interactions.")],
    to: Annotated[Path, typer.Option(help="The config to write.")] = Path("recsys.yaml"),
    encoding: Annotated[str | None, typer.Option(help="The text's, if it is not UTF-8.")] = None,
    overrides: Overrides = None,
) -> None:
    """Write a commented config for an export of interactions, from a sample of its rows."""
    from recsys.proposal import propose_config
    from recsys.workspace.overlap import check_destination

    check_destination(to, [file.resolve()])
    stated = [f"inputs.interactions.encoding='{encoding}'"] if encoding else []
    proposal = propose_config(file.resolve(), [*stated, *(overrides or [])])
    try:
        with to.open("x", encoding="utf-8") as config:
            config.write(str(proposal))
    except OSError as error:
        raise InputError(f"{to}: {error.strerror}. Choose another name with --to.") from None
    typer.echo(str(proposal))
    for key, question in proposal.blanks.items():
        say(f"Left blank: {key}: {question}")
    task = "Fill in each ???" if proposal.blanks else "Look it over"
    say(f"Wrote {to}. {task}, then run: recsys check {to}")


def check(conf: Conf, as_of: AsOf = None, overrides: Overrides = None) -> None:
    """Read and check the config and the inputs, and say what a run would do."""
    from recsys.config.validation import InvalidSettings
    from recsys.evaluation.model_specs import check_named_models
    from recsys.pipeline.checking import check_config, check_inputs

    problems, inputs_known = Problems(), True
    try:
        config = load_config(conf, overrides)
    except InvalidSettings as error:
        if error.rest is None:
            raise
        problems.found.append(error)
        config, inputs_known = error.rest, error.inputs_known
    with problems.noted():
        check_config(config, inputs_known)
    with problems.noted():
        check_named_models(config)
    problems.refuse()
    with TerminalMonitor().stage("Read and check the inputs"):
        found = check_inputs(config, as_of)
    show_table(f"What a run as of {found.as_of} sees", found.domains)
    for line in found.notes:
        say(line)


def run(
    conf: Conf,
    as_of: AsOf = None,
    full: Full = False,
    no_publish: NoPublish = False,
    overrides: Overrides = None,
) -> None:
    """Run the nightly job: train, make lists, check them and publish."""
    from recsys.pipeline.nightly import run_nightly

    config = load_config(conf, overrides)
    _tell(run_nightly(config, as_of, full=full, shadow=no_publish, monitor=TerminalMonitor()))


def refresh(
    conf: Conf,
    as_of: RefreshAsOf = None,
    no_publish: NoPublish = False,
    overrides: Overrides = None,
) -> None:
    """Apply the current items, stock, rules and lists to the live model, with no training."""
    from recsys.pipeline.refresh import run_refresh

    config = load_config(conf, overrides)
    _tell(run_refresh(config, as_of, shadow=no_publish, monitor=TerminalMonitor()))


def up_to(stage: str) -> Callable[..., None]:
    def command(conf: Conf, as_of: AsOf = None, overrides: Overrides = None) -> None:
        """Run this stage, and any unfinished stage before it."""
        from recsys.pipeline.nightly import run_nightly

        config = load_config(conf, overrides)
        _tell(run_nightly(config, as_of, until=stage, monitor=TerminalMonitor()))

    return command


def demo(
    folder: Annotated[Path, typer.Option(help="Where the data and results go.")] = Path(
        "work/demo"
    ),
    overrides: Overrides = None,
) -> None:
    """Run the whole job on a generated shop, and print some lists and a product page."""
    from recsys.generator.demo import write_demo
    from recsys.pipeline.nightly import run_nightly
    from recsys.publish.tables import shop_window

    conf = write_demo(folder)
    say(f"Generated data and its config: {conf}")
    result = run_nightly(load_config(conf, overrides), monitor=TerminalMonitor())
    for sample in shop_window(result.run):
        show_table(sample.heading, sample.rows)
    _tell(result)
    say(f"Next, compare it with the baselines: recsys evaluate {conf}")


def _tell(result: "Result") -> None:
    run, record = result.run, result.run.record
    for name, counts in record.input_rows.items():
        if counts["skipped"] and (saved := run.inputs / "bad_rows" / name).exists():
            say(f"Skipped {counts['skipped']:,} bad rows of {name}; they are in {saved}")
    for note in record.notes:
        say(note)
    for name, found in {} if record.night else record.validation.items():
        say(f"Validation {name}: {found.model:.4f}, against a baseline of {found.baseline:.4f}")
    for warning in (*record.warnings, *result.warnings):
        say(f"Warning: {warning}", stderr=True)
    if record.started_from:
        say(f"Started from run {record.started_from}; the last refit was as of {record.refitted}.")
    lists = f", with lists for {record.lists.users:,} users" if record.lists else ""
    say(f"Run {run.id} as of {record.moment}{lists}. {result.outcome}")
    if run.report.exists():
        say(f"Report: {run.report}")
