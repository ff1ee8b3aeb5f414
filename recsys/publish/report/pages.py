"""The report of a nightly run, and that of an evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from recsys.publish.report import comparison
from recsys.storage import Place


@dataclass(frozen=True)
class Sample:
    heading: str
    rows: pd.DataFrame


@dataclass(frozen=True)
class Findings:
    """What an evaluation found. Curves, topics and samples are from its last fold.

    summary         a row per cohort, metric and model, with intervals
    by_split        the main metric in each window
    breakdown       as `summary`: light and heavy users, repeats, and the candidates' recall
    against_lists   as `summary`, paired with another system's lists, if any were given
    tuned           by model, the settings that the evaluation chose on earlier windows
    advice          set if a model that could run nightly is ahead of the one that does
    """

    summary: pd.DataFrame
    by_split: pd.DataFrame
    breakdown: pd.DataFrame
    against_lists: pd.DataFrame | None
    tuned: dict[str, dict[str, Any]]
    advice: comparison.Advice | None
    not_serving_new_users: list[str]
    top_n: int
    curves: dict[str, list[float]]
    topics: list[list[str]]
    samples: list[Sample]
    input_rows: dict[str, dict[str, int]]

    @property
    def sections(self) -> list[comparison.Section]:
        return list(comparison.sections(self.summary, self.not_serving_new_users))

    @property
    def remarks(self) -> list[str]:
        """A line for each finding that no table holds."""
        return list(comparison.remarks(self.breakdown, self.against_lists, self.tuned, self.names))

    @property
    def names(self) -> dict[str, str]:
        return {key: name.format(n=self.top_n) for key, name in comparison.NAMES.items()}


def write_run_report(
    file: Place,
    name: str,
    record: Mapping[str, Any],
    topics: list[list[str]],
    samples: list[Sample],
) -> None:
    _write(file, "run.html.j2", name=name, topics=topics, samples=samples, **record)


def write_evaluation_report(file: Place, name: str, findings: Findings) -> None:
    content = {"sections": findings.sections, "names": findings.names, **vars(findings)}
    _write(file, "evaluation.html.j2", name=name, remarks=findings.remarks, **content)


def _write(file: Place, template: str, **content: Any) -> None:
    from recsys.publish.report import charts  # matplotlib is slow to import, and `show` never draws

    pages = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    pages.globals |= {"charts": charts, "verdict": comparison.verdict, "parts": comparison.parts}
    file.write_text(pages.get_template(template).render(content), encoding="utf-8")
