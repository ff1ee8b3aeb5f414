"""The report of a nightly run, and that of an evaluation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from recsys.publish.report import comparison
from recsys.storage import Place

if TYPE_CHECKING:
    from recsys.publish.report.merchandising import Merchandising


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


def run_report(
    name: str, record: Mapping[str, Any], topics: list[list[str]], shop: "Merchandising | None"
) -> Callable[..., str]:
    """A function that gives the page, `with_users` or without."""
    return _page("run.html.j2", name=name, topics=topics, shop=shop, **record)


def write_evaluation_report(file: Place, name: str, findings: Findings) -> None:
    content = {"sections": findings.sections, "names": findings.names, **vars(findings)}
    page = _page("evaluation.html.j2", name=name, remarks=findings.remarks, **content)
    file.write_text(page(charts=_charts()), encoding="utf-8")


def _charts() -> ModuleType:
    from recsys.publish.report import charts  # matplotlib is slow to import, and often not needed

    return charts


def _page(template: str, **content: Any) -> Callable[..., str]:
    pages = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined
    )
    pages.globals |= {"verdict": comparison.verdict, "parts": comparison.parts}
    curves_image = _charts().curves_chart(content["curves"]) if content["curves"] else None
    return partial(pages.get_template(template).render, content, curves_image=curves_image)
