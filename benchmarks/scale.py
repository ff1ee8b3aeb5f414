"""The nightly job's memory and time, stage by stage, on generated data.

items    a whole default night with 1 million items and 10 million rated events
users    training a ranker on 2 million light users
events   whole default nights with 1 and 10 million events, and one user who has every item
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from watching import STAGES, Night, watched_night

from recsys.generator import Scale
from recsys.generator.demo import write_sample

# The demo's config sets the number of topics.
DEFAULTS = ["topics={}"]
# With so few events each, the other generated users have none, and are in no input.
ACTIVE_SHARE = 0.88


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
    """Half of the events are rated interactions, and half are posts."""
    seconds = []
    for events in (round(1_000_000 * options.share), round(10_000_000 * options.share)):
        conf = _demo(options.folder, Scale(events // 100, 10_000, events // 2, events // 2))
        _add_user_with_everything(conf.with_name("generated"))
        seconds.append(sum(_night(conf, options, DEFAULTS).record["seconds"].values()))
    print(f"Ten times the events take × {seconds[1] / seconds[0]:.1f}")


def _demo(folder: Path, scale: Scale) -> Path:
    return write_sample(folder / f"{scale.users}-users-{scale.items}-items", scale)


def _night(
    conf: Path, options: argparse.Namespace, overrides: list[str], until: str = "publish"
) -> Night:
    night = watched_night(conf, [*overrides, *options.set], options.until or until)
    print(night, flush=True)
    return night


def _add_user_with_everything(generated: Path) -> None:
    if not (file := generated / "interactions" / "all.parquet").exists():
        last = pd.read_parquet(file.with_name("part-00000.parquet"))["time"].max()
        everything = pd.read_parquet(generated / "items.parquet", columns=["item"])
        everything.assign(user="all", time=last, rating=4.0).to_parquet(file)


def main() -> None:
    cases = {"items": many_items, "users": light_users, "events": more_events}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("--folder", type=Path, help="keep the data and finished stages here")
    parser.add_argument("--until", choices=STAGES, help="the last stage to run")
    parser.add_argument("--share", type=float, default=1, help="of the case's full size")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = options.folder or Path(scratch)
        cases[options.case](options)


if __name__ == "__main__":
    main()
