"""The nightly job's memory and time, stage by stage, on generated data.

items    a whole default night with 1 million items and 10 million rated events
users    training a ranker on 2 million light users
events   whole default nights with 1 and 10 million events, and one user who has every item
night    `recsys run` on those 10 million events, from start to exit: a full night, the next one,
         which adds two days, and the same full night of another checkout. Compile the kernels of
         each checkout first, with `recsys demo`.
"""

import argparse
import shutil
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import pandas as pd
from watching import ROOT, STAGES, Night, Usage, last_record, stage_times, timed, watched_night

from recsys.errors import RefusedError
from recsys.generator import Scale
from recsys.generator.demo import write_sample

# The demo's config sets the number of topics.
DEFAULTS = ["topics={}"]
# With so few events each, the other generated users have none, and are in no input.
ACTIVE_SHARE = 0.88
ADDED = timedelta(days=2)
# The gate would refuse a night with such a user in its last few days.
EVERYTHING_AGO = timedelta(days=7)


def many_items(options: argparse.Namespace) -> None:
    items = round(1_000_000 * options.share)
    scale = Scale(users=items // 5, items=items, events=10 * items, posts=items)
    night = _night(_demo(options.folder, scale), options, DEFAULTS)
    print(f"{items:,} items and {scale.events:,} events: {night.peaks['all']:.2f} GB in all")


def light_users(options: argparse.Namespace) -> None:
    users = round(2_000_000 * options.share / ACTIVE_SHARE)
    scale = Scale(users, items=20_000, events=4 * users, posts=users)
    night = _night(_demo(options.folder, scale), options, ["rating.model=none"], until="train")
    if training := night.by_stage["train"]:
        users = night.record["sizes"]["users"]
        print(f"Training with {users:,} light users: {training['driver']:.2f} GB in the driver")


def more_events(options: argparse.Namespace) -> None:
    seconds = []
    for events in (round(1_000_000 * options.share), round(10_000_000 * options.share)):
        conf = _demo(options.folder, _half_posts(events))
        _add_user_with_everything(conf.with_name("generated"))
        seconds.append(sum(_night(conf, options, DEFAULTS).record["seconds"].values()))
    print(f"Ten times the events take × {seconds[1] / seconds[0]:.1f}")


def whole_nights(options: argparse.Namespace) -> None:
    scale = _half_posts(round(10_000_000 * options.share))
    conf = _demo(options.folder.resolve() / "night", scale)
    _add_user_with_everything(conf.with_name("generated"), EVERYTHING_AGO)
    end = scale.start + timedelta(days=scale.days)
    ours, theirs = conf.with_name("workspace"), conf.with_name("other-workspace")
    for workspace in (ours, theirs):  # a finished stage would be skipped
        shutil.rmtree(workspace, ignore_errors=True)
    print(f"Generated data and its config: {conf}", flush=True)

    def run(title: str, as_of: object, checkout: Path = ROOT) -> tuple[Usage, dict]:
        workspace = ours if checkout is ROOT else theirs
        # 0.1.0 does not know the sample's key under `mlflow`.
        overrides = [*DEFAULTS, "mlflow={}", f"workspace={workspace}", *options.set]
        command = ["recsys", "run", conf, f"--as-of={as_of}", *(f"--set={x}" for x in overrides)]
        usage = timed(*command, checkout=checkout, accepted=(0, RefusedError.exit_code))
        record = last_record(workspace)
        print(f"{title}, {_events(record):,} events: {usage}; stages: {stage_times(record)}")
        for refusal in record["refusals"]:
            print(f"  Not published: {refusal}")
        return usage, record

    full, first = run("A full night", end - ADDED)
    later, second = run("The next night", end)
    start = "the first" if second["started_from"] == first["run_id"] else "NOTHING"
    print(
        f"The next night adds {_events(second) / _events(first) - 1:.2%}, starts from {start}, "
        f"and takes {later.seconds / full.seconds:.2f} of the full night's time"
    )
    if options.against:
        other, _ = run(f"The full night of {options.against}", end - ADDED, options.against)
        print(
            f"The full night is × {other.seconds / full.seconds:.2f} as fast as that, in "
            f"{full.peaks['all']:.2f} GB against {other.peaks['all']:.2f}"
        )


def _events(record: dict) -> int:
    """The interactions and posts before the run's date."""
    return sum(domain["rows"] for domain in record["networks"].values())


def _half_posts(events: int) -> Scale:
    """Half of the events are rated interactions, and half are posts."""
    return Scale(events // 100, 10_000, events // 2, events // 2)


def _demo(folder: Path, scale: Scale) -> Path:
    return write_sample(folder / f"{scale.users}-users-{scale.items}-items", scale)


def _night(
    conf: Path, options: argparse.Namespace, overrides: list[str], until: str = "publish"
) -> Night:
    night = watched_night(conf, [*overrides, *options.set], options.until or until)
    print(night, flush=True)
    return night


def _add_user_with_everything(generated: Path, ago: timedelta = timedelta()) -> None:
    if not (file := generated / "interactions" / "all.parquet").exists():
        last = pd.read_parquet(file.with_name("part-00000.parquet"))["time"].max()
        everything = pd.read_parquet(generated / "items.parquet", columns=["item"])
        everything.assign(user="all", time=last - ago, rating=4.0).to_parquet(file)


def main() -> None:
    cases = {
        "items": many_items,
        "users": light_users,
        "events": more_events,
        "night": whole_nights,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("--folder", type=Path, help="keep the data and finished stages here")
    parser.add_argument("--until", choices=STAGES, help="the last stage to run")
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="for night: a checkout")
    parser.add_argument("--share", type=float, default=1, help="of the case's full size")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        cases[options.case](options)


if __name__ == "__main__":
    main()
