"""`recsys evaluate`: measure every model on every fold, and report."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from recsys.columns import ITEM, RANK, TITLE, USER
from recsys.config.job import Config
from recsys.data.index import Index
from recsys.errors import ConfigError, InputError
from recsys.evaluation.evaluator import open_evaluator
from recsys.evaluation.given_lists import GivenLists
from recsys.evaluation.measuring import COHORT, EXISTING, NEW
from recsys.evaluation.model_specs import ModelSpec
from recsys.evaluation.splits import Window, testing_splits
from recsys.evaluation.summary import (
    ACCURACY_METRICS,
    MODEL,
    SEED,
    SPLIT,
    against,
    breakdown,
    by_split,
    summarise,
)
from recsys.evaluation.tuning import as_yaml
from recsys.pipeline import Monitor
from recsys.publish.registry.tracker import Tracker
from recsys.publish.report.comparison import Advice
from recsys.publish.report.pages import Findings, Sample, write_evaluation_report
from recsys.storage import Place, make_folder


@dataclass(frozen=True)
class Evaluated:
    """`left_out` are the usual baselines that might not have fitted in the driver's memory."""

    findings: Findings
    report: Place
    left_out: tuple[str, ...] = ()


def evaluate(
    config: Config,
    specs: Sequence[ModelSpec],
    lists: Path | None = None,
    monitor: Monitor | None = None,
) -> Evaluated:
    given = GivenLists.read(lists) if lists else None
    if given and given.dates and not config.evaluation.dates:
        dated = config.evaluation.model_copy(update={"dates": given.dates})
        config = config.model_copy(update={"evaluation": dated})
    curves: dict[str, list[float]] = {}
    parts, samples, topics = [], [], []
    with open_evaluator(config, monitor or Monitor()) as evaluator:
        tracker = Tracker(config, confirm=evaluator.workspace.confirm)
        splits = testing_splits(evaluator.inputs, config)
        if given and not isinstance(splits[0], Window):
            raise ConfigError(
                "--lists needs a backtest: the other system saw any random test rows."
            )
        for fold in evaluator.folds(splits, specs):
            specs = [each for each in specs if each.label not in fold.workers.left_out]
            if fold.split == splits[0]:
                stated, specs = specs, [evaluator.tuned(each, fold) for each in specs]
                tuned = {each.label: dict(each.settings) for each in specs if each not in stated}
            place = {SPLIT: str(fold.split), SEED: config.seed}
            if given:
                parts.append(
                    evaluator.measure_lists(given, fold).assign(model=given.label, **place)
                )
            for spec in specs:
                for seed in range(config.seed, config.seed + config.evaluation.seeds):
                    rows, found = evaluator.measure(spec, fold, seed)
                    parts.append(rows.assign(model=spec.label, **place | {SEED: seed}))
                    curves |= {f"{spec.label}: {name}": curve for name, curve in found.items()}
                if spec.ranks and fold.split == splits[-1]:
                    store = fold.for_model(spec.kind).data.store
                    samples += _sample_lists(spec.label, rows, store.index)
                    topics = store.text_model.top_words
        rows = _joined(parts)
        baselines = [each.label for each in specs if each.baseline] + (
            [given.label] if given else []
        )
        findings = Findings(
            summary=summarise(rows, baselines),
            by_split=by_split(rows),
            breakdown=breakdown(rows, baselines),
            against_lists=_against_lists(rows, specs, given) if given else None,
            tuned=tuned,
            advice=_advice(rows, specs, config),
            not_serving_new_users=_not_serving(rows, specs),
            top_n=config.top_n,
            curves=curves,
            topics=topics,
            samples=samples,
            input_rows={name: vars(counts) for name, counts in evaluator.inputs.counts.items()},
        )
        report = _save(config, specs, findings, tracker, fold.workers.count)
        return Evaluated(findings, report, fold.workers.left_out)


def _against_lists(
    rows: pd.DataFrame, specs: Sequence[ModelSpec], given: GivenLists
) -> pd.DataFrame:
    """Our rankers, or the baselines if there is none of ours."""
    rankers = [each for each in specs if each.ranks]
    ours = [each for each in rankers if not each.baseline] or rankers
    return against(rows, [each.label for each in ours], given.label, ACCURACY_METRICS)


def _advice(rows: pd.DataFrame, specs: Sequence[ModelSpec], config: Config) -> Advice | None:
    """For the best ranker that can run nightly, if it is ahead of the one that does."""
    rivals = {each.label: each for each in specs if each.nightly_name}
    nightly = rivals.pop(str(config.ranker), None)
    if nightly is None or config.evaluation.new_items:
        return None
    gaps = against(rows, rivals, nightly.label, ["ndcg"])
    ahead = gaps[(gaps[COHORT] == EXISTING) & (gaps["difference"] > 0)]
    if not len(ahead):
        return None
    row = ahead.sort_values("difference", ascending=False, kind="stable").iloc[0]
    best = rivals[row[MODEL]]
    lines = as_yaml({"ranking": {"model": best.nightly_name, "settings": dict(best.settings)}})
    return Advice(row, lines, loses_new_users=_not_serving(rows, [nightly, best]) == [best.label])


def _sample_lists(label: str, rows: pd.DataFrame, index: Index) -> list[Sample]:
    """A tested list per cohort, with titles, to show what the figures stand for."""
    samples = []
    for row in rows.drop_duplicates(COHORT).to_dict("records"):
        listed = row["items"] >= 0
        items = index.items.select([ITEM, TITLE]).take(row["items"][listed]).to_pandas().fillna("")
        items.insert(0, RANK, range(1, len(items) + 1))
        items["chosen next"] = ["yes" if hit else "" for hit in row["hits"][listed]]
        samples.append(Sample(f"{label}, for the {row[COHORT]} user {row[USER]}", items))
    return samples


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    if not any(len(part) for part in parts):
        raise InputError(
            "Nothing could be tested: no known user chose a known item in the test rows. "
            "Widen evaluation.window, or choose other evaluation.dates."
        )
    return pd.concat([part for part in parts if len(part)], ignore_index=True)


def _not_serving(rows: pd.DataFrame, specs: Sequence[ModelSpec]) -> list[str]:
    served = set(rows.loc[rows[COHORT] == NEW, MODEL])
    return [each.label for each in specs if each.ranks and each.label not in served]


def _save(
    config: Config, specs: Sequence[ModelSpec], findings: Findings, tracker: Tracker, workers: int
) -> Place:
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3]
    folder = config.workspace / "evaluations" / name
    make_folder(folder)
    for file_name, table in {
        "results.csv": findings.summary,
        "by_split.csv": findings.by_split,
        "breakdown.csv": findings.breakdown,
        "against_lists.csv": findings.against_lists,
    }.items():
        if table is not None:
            (folder / file_name).write_text(table.to_csv(index=False), encoding="utf-8")
    if findings.advice:
        (folder / "ranking.yaml").write_text(findings.advice.lines, encoding="utf-8")
    write_evaluation_report(folder / "report.html", config.name, findings)
    settings = config.evaluation.model_dump(mode="json", exclude={"variants"})
    settings |= {each.label: dict(each.settings) for each in specs} | {"workers": workers}
    metrics = {
        f"{row[MODEL]}.{row[COHORT]}.{row['metric']}": row["mean"]
        for table in (findings.summary, findings.breakdown)
        for row in table.to_dict("records")
    }
    with tracker.run(f"evaluation {name}", "evaluation") as run:
        tracker.log(run, settings, metrics)
        for file in folder.iterdir():
            tracker.attach(run, file)
    return folder / "report.html"
