"""One table that times every command, the Python API and the served model on generated data.

Each command is a new process, timed from start to exit. The API's `run`, `refresh`, `evaluate` and
`outcomes` have no rows, since they call what the commands call. Compile the kernels first, with
`recsys demo`, or the first column pays for that.
"""

import argparse
import json
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import pandas as pd
from watching import ROOT, Failed, timed

from recsys.config.loading import load_config
from recsys.generator import Scale
from recsys.generator.demo import write_sample
from recsys.publish.registry.destination import tracking_uri

START, DAYS, SEED = date(2023, 3, 9), 143, 7919
USERS, PAIRS = 1000, 10_000
NO_SAMPLING = 3600
# One window and few models: each more would cost about as much again.
EVALUATE = "--models unified,pop --set evaluation.windows=1"
TUNE = "--models listwise-mf --set tuning.trials=2 --set tuning.windows=1"


def shape(events: int) -> Scale:
    """Unlike that of the demo or any other benchmark. A fifth of the events are posts."""
    users, items, posts = events // 27, round(17 * events**0.5), events // 5
    return Scale(users, items, events - posts, posts, DAYS, 0.07, START, SEED, 0.1, 0.15)


class Column:
    """The seconds of each row on one input; None for one that failed."""

    def __init__(self, conf: Path, scratch: Path) -> None:
        self.conf, self.scratch = conf, scratch
        self.interactions = conf.with_name("generated") / "interactions"
        self.seconds: dict[str, float | None] = {}

    def make_lists(self) -> None:
        end = START + timedelta(days=DAYS)
        self._command("`init`", "init", self.interactions, "--to", self.scratch / "proposed.yaml")
        self._on_conf("check")
        self._on_conf("run", f"--as-of={end - timedelta(days=1)}", title="`run`, the first night")
        self._on_conf("run", f"--as-of={end}", title="`run`, the next night")
        self._on_conf("refresh", "--set", "top_n=12", title="`refresh` to longer lists")
        self._on_conf("outcomes")

    def read_lists(self) -> None:
        lists, pairs, out = (
            self.scratch / name for name in ("lists.csv", "pairs.parquet", "o.csv")
        )
        self._command("`--help`", "--help")
        self._on_conf("status")
        if not self._on_conf("export", "--to", lists, title="`export` to CSV"):
            return
        listed = pd.read_csv(lists, usecols=["user", "item", "basis"]).query("basis == 'history'")
        users = listed["user"].drop_duplicates().sample(USERS, replace=True, random_state=SEED)
        item = listed["item"].mode()[0]
        listed[["user", "item"]].sample(PAIRS, replace=True, random_state=SEED).to_parquet(
            pairs, index=False
        )
        self._on_conf("show", users.iloc[0])
        self._on_conf("predict", pairs, "--to", out, title=f"`predict`, {PAIRS:,} pairs")
        self._on_conf("audience", item, "--to", out)
        self._on_conf("rollback")
        self._on_conf("promote")
        self._calls(users=users.tolist(), item=item, pairs=pairs)

    def compare_models(self) -> None:
        for command, options in [("evaluate", EVALUATE), ("tune", TUNE)]:
            self._on_conf(command, *options.split(), title=f"`{command} {options}`")

    def _calls(self, **job: object) -> None:
        config, job_file = load_config(self.conf), self.scratch / "job.json"
        job |= {"conf": self.conf, "interactions": self.interactions}
        job |= {"tracking_uri": tracking_uri(config), "model": f"models:/{config.name}@champion"}
        job_file.write_text(json.dumps(job | {"new_workspace": self.scratch / "new"}, default=str))
        for way in ("api", "served"):
            times = self.scratch / f"{way}.json"
            taken = _seconds("python", ROOT / "benchmarks" / "calls.py", way, job_file, times)
            for title, seconds in (json.loads(times.read_text()) if times.exists() else {}).items():
                self._note(title, seconds)
            if taken is None:
                self._note(f"The remaining calls ({way})", None)

    def _on_conf(self, command: str, *arguments: object, title: str = "") -> bool:
        return self._command(title or f"`{command}`", command, self.conf, *arguments)

    def _command(self, title: str, *arguments: object) -> bool:
        self._note(title, seconds := _seconds("recsys", *arguments))
        return seconds is not None

    def _note(self, title: str, seconds: float | None) -> None:
        self.seconds[title] = seconds
        print(f"  {title}: {_cell(seconds)}", file=sys.stderr)


def _seconds(*command: object) -> float | None:
    """A failure does not cost the other rows."""
    try:
        return timed(*command, every=NO_SAMPLING).seconds
    except Failed as error:
        print(error, file=sys.stderr)
        return None


def _cell(seconds: float | None) -> str:
    if seconds is None:
        return "failed"
    if seconds < 1:
        return f"{1000 * seconds:.{1 if seconds < 0.01 else 0}f} ms"
    return f"{seconds:.1f} s"


def markdown(columns: dict[str, Column]) -> str:
    rows = [["What", *columns], ["---"] * (1 + len(columns))]
    found = [column.seconds for column in columns.values()]
    for title in dict.fromkeys(title for each in found for title in each):
        rows.append([title, *(_cell(each[title]) if title in each else "" for each in found)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="*", default=[20_000, 1_000_000])
    parser.add_argument(
        "--kept",
        type=Path,
        metavar="CONF",
        help="one more column, without training, for what `scale.py night --folder` has kept",
    )
    options, columns = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        for events in options.events:
            scale, folder = shape(events), Path(tempfile.mkdtemp(dir=scratch))
            heading = f"{events:,} generated events, {scale.users:,} users, {scale.items:,} items"
            print(heading, file=sys.stderr)
            columns[heading] = column = Column(write_sample(folder / "input", scale), folder)
            column.make_lists()
            column.read_lists()
            column.compare_models()
        if options.kept:
            print(options.kept, file=sys.stderr)
            columns[options.kept.parent.name] = kept = Column(options.kept.resolve(), Path(scratch))
            kept.read_lists()
    print(markdown(columns))
    sys.exit(any(None in column.seconds.values() for column in columns.values()))


if __name__ == "__main__":
    main()
