"""How often the gate refuses real nights, and whether it refuses spoilt ones. See docs/results.md.

LOG is a Parquet file with the columns user, item and time, in epoch seconds. Each night gets an
export of the log as it stood, and is a whole `recsys run`; all share one process.
"""

import argparse
import tempfile
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
from spoilers import SPOILERS, Export

from recsys.config.job import Config
from recsys.config.loading import make_config
from recsys.errors import InputError, RefusedError
from recsys.pipeline.nightly import run_nightly
from recsys.publish.pointer import Outcome, Publisher


class Nights:
    def __init__(self, folder: Path, ranker: str) -> None:
        self.folder, self.ranker = folder, ranker
        self.config: Config

    def refusal(self, night: Export) -> str | None:
        settings = {"name": "gate", "workspace": "workspace", "ranking": {"model": self.ranker}}
        self.config = make_config(settings | night.write(self.folder / "export"), self.folder, "")
        try:
            outcome = run_nightly(self.config, night.as_of).outcome
        except (RefusedError, InputError) as error:
            return str(error).removeprefix("Refused to publish. ").partition(" Run 2")[0]
        assert outcome == Outcome.PUBLISHED, outcome
        return None


def replay(nights: Nights, log: pd.DataFrame, options: argparse.Namespace) -> None:
    """A refused night is promoted, as its operator would on finding it real."""
    refused = 0
    for night in range(options.nights + 1):
        as_of = options.first + timedelta(days=night - 1)
        export = Export.of(log, as_of, options.days)
        reason = nights.refusal(export.with_tables() if options.tables else export)
        print(f"{as_of}: {reason or 'published'}", flush=True)
        if reason:
            refused += 1
            Publisher(nights.config).promote()
    print(f"Refused {refused} of {options.nights} real nights.")


def spoil(nights: Nights, log: pd.DataFrame, options: argparse.Namespace) -> None:
    before, clean = (
        Export.of(log, options.first - timedelta(days=back), options.days).with_tables()
        for back in (options.live_age, 0)
    )
    assert not nights.refusal(before)
    reasons = {}
    for name in options.spoil or SPOILERS:
        reasons[name] = nights.refusal(SPOILERS[name](clean))
        print(f"{name}: {reasons[name] or 'PUBLISHED'}", flush=True)
        if not reasons[name]:
            Publisher(nights.config).rollback()
    print(f"Refused {sum(map(bool, reasons.values()))} of {len(reasons)} spoilt nights.")
    print(f"The clean night after them: {nights.refusal(clean) or 'published'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("first", type=date.fromisoformat, help="the first night that is judged")
    parser.add_argument("--nights", type=int, default=0, help="real nights to replay")
    parser.add_argument("--spoil", nargs="*", choices=SPOILERS, help="default: in every way")
    parser.add_argument("--days", type=int, help="export only this many days")
    parser.add_argument("--tables", action="store_true", help="replay with items, users and stock")
    parser.add_argument("--live-age", type=int, default=1, help="in days, on a spoilt night")
    parser.add_argument("--ranker", default="listwise-mf")
    options = parser.parse_args()
    log = pd.read_parquet(options.log, columns=["user", "item", "time"])
    log = log.astype({"user": str, "item": str})
    for part, is_wanted in [(spoil, options.spoil is not None), (replay, options.nights)]:
        if is_wanted:
            with tempfile.TemporaryDirectory() as folder:
                part(Nights(Path(folder), options.ranker), log, options)


if __name__ == "__main__":
    main()
