"""The whole default run on generated data of two sizes, with one user who has every item."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from watching import Usage, watching

from recsys.config.loading import load_config
from recsys.generator import Scale
from recsys.generator.demo import write_demo
from recsys.workspace.folder import Workspace

ITEMS, EVENTS_PER_USER = 10_000, 100


def measure(events: int, overrides: list[str]) -> Usage:
    """Half of the events are rated interactions, and half are posts."""
    with tempfile.TemporaryDirectory() as folder:
        scale = Scale(events // EVENTS_PER_USER, ITEMS, events // 2, events // 2)
        conf, generated = write_demo(Path(folder), scale), Path(folder, "generated")
        last = pd.read_parquet(generated / "interactions" / "part-00000.parquet")["time"].max()
        everything = pd.read_parquet(generated / "items.parquet", columns=["item"])
        everything.assign(user="all", time=last, rating=4.0).to_parquet(
            generated / "interactions" / "all.parquet"
        )
        overrides = ["topics={}", *overrides]
        workspace = Workspace(load_config(conf, overrides))

        def phase() -> str:
            done = [stage for run in workspace.runs() for stage in run.record.seconds]
            if "neighbourhoods" not in done:
                return "before training"
            return "after training" if "train" in done else "in training"

        command = [Path(sys.executable).with_name("recsys"), "run", conf]
        job = subprocess.Popen([*command, *(f"--set={each}" for each in overrides)])
        with watching(job.pid, phase) as usage:
            if job.wait():
                raise SystemExit(job.returncode)
    print(f"{events:,} events: {usage}", flush=True)
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    found = [measure(events, options.set) for events in options.events]
    print(f"The largest takes × {found[-1].seconds / found[0].seconds:.1f}")


if __name__ == "__main__":
    main()
