"""What each part of `unified` earns in a config's backtest: the model with one part taken away."""

import argparse
from dataclasses import replace
from pathlib import Path

from recsys.cli.comparing import print_findings
from recsys.cli.display import TerminalMonitor
from recsys.config.loading import load_config
from recsys.evaluation.evaluating import evaluate
from recsys.evaluation.model_specs import choose_models
from recsys.models.ranking.unified.features import FEATURES

PARTS = ",".join([*FEATURES, "sources", "softmax"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conf", type=Path)
    parser.add_argument("--parts", default=PARTS, help="without softmax, the paper's loss is used")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    config = load_config(arguments.conf, arguments.set)
    (whole,) = choose_models(config, ["unified"])
    specs = [replace(whole, baseline=True)]
    for part in arguments.parts.split(","):
        other = {"softmax": {"loss": "listwise"}, "sources": {"sources": False}}
        change = other.get(part, {"without": [part]})
        specs.append(replace(whole, label=f"no {part}", settings={**whole.settings, **change}))
    print_findings(evaluate(config, specs, monitor=TerminalMonitor()))


if __name__ == "__main__":
    main()
