"""The scoring stage of `unified`, with reasons, for many generated users and items."""

import argparse
import tempfile
from pathlib import Path

from watching import watching

from recsys.cli.display import TerminalMonitor
from recsys.config.loading import load_config
from recsys.generator import Scale
from recsys.generator.demo import write_demo
from recsys.pipeline.nightly import run_nightly

# Less training, which changes the weights but not the cost of scoring.
OVERRIDES = ["rating.model=none", "training.validation=false", "ranking.settings.cutoffs=1"]
# With so few events each, the other generated users have none, and are in no input.
ACTIVE_SHARE = 0.88


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=2_000_000)
    parser.add_argument("--items", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        users = round(options.users / ACTIVE_SHARE)
        scale = Scale(users, options.items, 4 * users, users)
        config = load_config(write_demo(Path(folder), scale), OVERRIDES)
        with watching() as usage:
            run_nightly(config, until="train", monitor=TerminalMonitor())
        print(f"Up to training: {usage}", flush=True)
        with watching() as usage:
            record = run_nightly(config, until="score").run.record
    assert record.lists is not None
    print(f"Scoring {record.sizes}, by basis {record.lists.by_basis}: {usage}")
    print(f"{record.lists.users / usage.seconds:,.0f} users a second")


if __name__ == "__main__":
    main()
