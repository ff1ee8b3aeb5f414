"""How good the default ranker's lists are on public logs, as one Markdown table.

peers      `unified` with its defaults against the strongest of the tuned peers
ablation   what `unified` loses without each of its parts
tune       search the peers' settings on windows before the test, and keep them in peers/tuned.yaml
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from recsys.cli.display import TerminalMonitor
from recsys.config.job import Config
from recsys.config.loading import load_config
from recsys.errors import CrossloopError
from recsys.evaluation.evaluating import evaluate
from recsys.evaluation.model_specs import choose_models
from recsys.evaluation.tuning import as_yaml, tune
from recsys.models.ranking.unified.candidates import GENERATORS
from recsys.models.ranking.unified.features import FEATURES

ROOT = Path(__file__).parents[1]
LOGS = ["retail", "retail-new", "grocery", "beauty", "news", "ml-1m", "congress"]
OURS = "unified"
SEARCHED = ["item-knn", "ease", "listwise-mf"]
# None of them reads sources or topics.
QUICK_TUNING = ["inputs.sources={}", "topics.sweeps=1", "evaluation.max_users=2000"]


def config_of(log: str, arguments: argparse.Namespace, *overrides: str) -> Config:
    """`log` is the name of a file in conf/, or the path of any config."""
    file = Path(log)
    if not file.suffix:
        text = (ROOT / "conf" / f"{log}.yaml").read_text()
        file = arguments.work / f"{log}.yaml"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text.replace("../data/", f"{arguments.data.resolve()}/"))
        overrides = (f"workspace={log}", *overrides)
    return load_config(file, ["evaluation.auc=false", *overrides, *arguments.set])


def variant(label: str, **content: Any) -> str:
    return f"evaluation.variants.{label}={json.dumps(content)}"


def ndcg(config: Config, models: list[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """`recsys evaluate`. Per cohort: what to call it, and a row for each model."""
    started = time.monotonic()
    result = evaluate(config, choose_models(config, models), monitor=TerminalMonitor())
    rows = result.findings.summary.query("metric == 'ndcg'")
    print(f"{config.name}: {time.monotonic() - started:.0f} s, {result.report}", file=sys.stderr)
    has_new_users = config.evaluation.new_users.share != 0 and config.inputs.sources
    for cohort, own in rows.groupby("cohort", sort=False):
        if cohort == "existing" or has_new_users:
            yield config.name + ", new users" * (cohort == "new"), own.set_index("model")


def tuned_peers(log: str, arguments: argparse.Namespace, anew: bool = False) -> dict[str, Any]:
    """The SEARCHED peers' settings. A log that has none yet is tuned first."""
    file = arguments.tuned
    saved = yaml.safe_load(file.read_text()) if file.exists() else {}
    if anew or log not in saved:
        config = config_of(log, arguments, *QUICK_TUNING)
        results = tune(config, choose_models(config, SEARCHED), TerminalMonitor())
        saved[log] = {each.spec.label: dict(each.spec.settings) for each in results}
        file.write_text(as_yaml(saved))
    return saved[log]


def peers_table(arguments: argparse.Namespace) -> list[dict[str, str]]:
    """A config's own variants are peers too. `evaluate` tunes trending and buy-again itself."""
    table = []
    for log in arguments.logs:
        tuned = tuned_peers(log, arguments).items()
        config = config_of(log, arguments, *(variant(name, settings=each) for name, each in tuned))
        buy_again = ["buy-again"] if config.feedback.had is not None else []
        for name, rows in ndcg(config, [OURS, "trending", *buy_again, *config.evaluation.variants]):
            ours = rows.loc[OURS]
            peer = rows.loc[ours["best_baseline"]]
            table.append(
                {
                    "Log": name,
                    "Lists": f"{ours['cases']:,}",
                    f"`{OURS}`": with_interval(ours),
                    "Strongest peer": f"`{peer.name}` {peer['mean']:.3f}",
                    "Difference": difference(ours),
                }
            )
    return table


def ablation_table(arguments: argparse.Namespace) -> list[dict[str, str]]:
    table = {part: {"Without": f"`{part}`"} for part in arguments.parts}
    whole, labels = {"Without": "Nothing"}, {p: f"no-{n}" for n, p in enumerate(arguments.parts)}
    variants = [variant(labels[part], model=OURS, settings=without(part)) for part in labels]
    for log in arguments.logs:
        config = config_of(log, arguments, variant(OURS, baseline=True), *variants)
        for name, rows in ndcg(config, [OURS, *labels.values()]):
            whole[name] = with_interval(rows.loc[OURS])
            for part, label in labels.items():
                table[part][name] = difference(rows.loc[label])
    return [whole, *table.values()]


def without(part: str) -> dict[str, Any]:
    """The settings for "text", "text+towers" or "loss=listwise"."""
    setting, _, value = part.partition("=")
    return {setting: yaml.safe_load(value)} if value else {"without": part.split("+")}


def with_interval(row: pd.Series) -> str:
    return f"{row['mean']:.3f} ({row['low']:.3f}–{row['high']:.3f})"


def difference(row: pd.Series) -> str:
    """In bold if the interval excludes 0."""
    low, high = row["difference_low"], row["difference_high"]
    bold = "" if low <= 0 <= high else "**"
    return f"{bold}{row['difference']:+.3f}{bold} ({low:+.3f} to {high:+.3f})".replace("-", "−")


def markdown(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def parsed(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """With the options that `config_of` reads."""
    parser.add_argument("--data", type=Path, default=ROOT / "data", help="see docs/datasets.md")
    parser.add_argument("--work", type=Path, default=ROOT / "work" / "benchmark")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    return parser.parse_args()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["peers", "ablation", "tune"])
    parser.add_argument("--logs", nargs="+", default=LOGS, help="names in conf/, or config files")
    parser.add_argument(
        "--parts",
        nargs="+",
        default=list(FEATURES | GENERATORS),
        help="each a generator or feature group, several joined by +, or a SETTING=VALUE",
    )
    parser.add_argument("--tuned", type=Path, default=ROOT / "benchmarks" / "peers" / "tuned.yaml")
    arguments = parsed(parser)
    if arguments.mode == "tune":
        for log in arguments.logs:
            print(as_yaml({log: tuned_peers(log, arguments, anew=True)}), end="")
    else:
        print(
            markdown({"peers": peers_table, "ablation": ablation_table}[arguments.mode](arguments))
        )


if __name__ == "__main__":
    try:
        main()
    except CrossloopError as error:
        sys.exit(str(error))
