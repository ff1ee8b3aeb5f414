"""Commands that compare and tune models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from recsys.cli.display import TerminalMonitor, say, show_table
from recsys.cli.options import Conf, Models, Overrides, load_config

if TYPE_CHECKING:
    from recsys.evaluation.evaluating import Evaluated


def evaluate(
    conf: Conf,
    models: Models = "",
    lists: Annotated[Path | None, typer.Option(help="Another system's lists, to score.")] = None,
    overrides: Overrides = None,
) -> None:
    """Compare models on a backtest or by cross-validation."""
    from recsys.evaluation import evaluating
    from recsys.evaluation.model_specs import choose_models

    config = load_config(conf, overrides)
    specs = choose_models(config, _names(models))
    print_findings(evaluating.evaluate(config, specs, lists, TerminalMonitor()))


def print_findings(result: "Evaluated") -> None:
    from recsys.publish.report.comparison import as_text, parts, parts_as_text

    findings, names = result.findings, result.findings.names
    for section in findings.sections:
        show_table(section.title, as_text(section, names))
        if section.note:
            say(section.note)
    for section in findings.sections:
        if len(rows := parts(section, findings.breakdown)):
            title = f"{names['ndcg']} of existing users, in parts"
            show_table(title, parts_as_text(section, rows, names))
    for remark in findings.remarks:
        say(remark)
    if findings.advice:
        say(findings.advice)
        typer.echo(findings.advice.lines, nl=False)
    say(f"Report: {result.report}")


def tune(conf: Conf, models: Models = "", overrides: Overrides = None) -> None:
    """Search for better settings on validation data, by default for the nightly models."""
    from recsys.evaluation import tuning
    from recsys.evaluation.model_specs import choose_models

    config = load_config(conf, overrides)
    names = _names(models) or [name for name in (config.ranker, config.rater) if name]
    results = tuning.tune(config, choose_models(config, names), TerminalMonitor())
    for each in results:
        figures = f"{each.before:.4f} as set, {each.after:.4f} at best"
        say(f"# {each.spec.label}: validation {each.metric} {figures}")
    typer.echo(tuning.settings_to_paste(config, results), nl=False)


def _names(models: str) -> list[str]:
    return [name.strip() for name in models.split(",") if name.strip()]
