"""Replay consecutive nights of the Congress data, and compare some with full refits.

All runs share one process, after a first night that is not counted, so start-up is left out.
"""

import argparse
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
from congress import Congress

from recsys.config.job import Config
from recsys.pipeline.nightly import run_nightly


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the Congress files")
    parser.add_argument("--first", type=date.fromisoformat, default=date(2021, 10, 11))
    parser.add_argument("--nights", type=int, default=14)
    parser.add_argument("--compare", type=int, nargs="*", default=[7, 14], help="nights, from 1")
    parser.add_argument("--seeds", type=int, default=3)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        data = Congress(options.folder, Path(scratch))

        def measure(config: Config, night: int, full: bool) -> None:
            as_of, started = options.first + timedelta(days=night - 1), time.monotonic()
            run = run_nightly(config, as_of, full=full).run  # a refusal ends the benchmark
            kind = "incremental" if run.record.started_from else "full"
            row = {"night": night, "kind": kind, "seconds": time.monotonic() - started}
            row |= data.ndcg(run.model, as_of) if night in options.compare else {}
            rows.append(row | run.record.seconds)
            print(pd.DataFrame(rows[-1:]).round(4).to_dict("records")[0], flush=True)

        for night in range(1, options.nights + 1):
            measure(data.config("replay"), night, full=False)
        for night in options.compare:
            for seed in range(options.seeds):
                measure(data.config("full", f"seed={seed}"), night, full=True)
    table = pd.DataFrame(rows[1:])
    times = table.drop(columns=["night", "existing", "new"], errors="ignore").groupby("kind").mean()
    print(
        times.round(1),
        f"\nincremental / full: {times['seconds'].iloc[1] / times['seconds'].iloc[0]:.2f}",
    )
    if options.compare:
        quality = table.dropna().groupby(["night", "kind"])[["existing", "new"]]
        print(quality.agg(["mean", "min", "max"]).round(4))


if __name__ == "__main__":
    main()
