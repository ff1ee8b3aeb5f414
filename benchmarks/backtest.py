"""The default ranker, as it comes, against tuned baselines in a config's backtest.

Each baseline, implicit's ALS among them, is first tuned on the windows before the test.
"""

import argparse
from pathlib import Path

from listwise_peer import ImplicitALS

from recsys.cli.comparing import print_findings
from recsys.cli.display import TerminalMonitor
from recsys.config.loading import load_config
from recsys.evaluation.evaluating import evaluate
from recsys.evaluation.model_specs import ModelSpec, choose_models
from recsys.evaluation.tuning import settings_to_paste, tune

BASELINES = ["timepop", "listwise-mf", "trend-cf", "spark-als"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conf", type=Path)
    parser.add_argument("--peer-python", type=Path, required=True, help="one that has implicit")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    ImplicitALS.python = arguments.peer_python
    config, monitor = load_config(arguments.conf, arguments.set), TerminalMonitor()

    baselines = [*choose_models(config, BASELINES), ModelSpec("implicit-als", ImplicitALS)]
    tuned = tune(config, baselines, monitor)
    print(settings_to_paste(config, tuned))
    specs = [*choose_models(config, ["unified"]), *(each.spec for each in tuned)]
    print_findings(evaluate(config, specs, monitor=monitor))


if __name__ == "__main__":
    main()
