"""Reading generated events, against Spark reading the same file and writing it as Parquet.

Each side is a new process, and Spark's start is left out of both. Spark is given the schema, so it
reads the file once, and checks nothing.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from recsys.config.inputs import InputsConfig
from recsys.ingest import read_inputs
from recsys.spark import start_spark

ROOT = Path(__file__).parents[1]
SCHEMA = "user string, item string, time timestamp, rating double"
COLUMNS = {name: name for name in ("user", "item", "time", "rating")}
FORMATS = ["csv", "json", "parquet"]


def generate(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    seconds = np.sort(random.integers(1_672_531_200, 1_704_067_200, rows)).astype("datetime64[s]")
    events = pd.DataFrame(
        {
            "user": "u" + pd.Series(random.integers(rows // 50, size=rows)).astype(str),
            "item": "sku-" + pd.Series(random.zipf(1.2, rows) % (rows // 100)).astype(str),
            "time": seconds,
            "rating": random.integers(2, 11, rows) / 2,
        }
    )
    events.to_parquet(folder / "events.parquet", coerce_timestamps="us")
    events["time"] = np.datetime_as_string(seconds, timezone="UTC")
    events.to_csv(folder / "events.csv", index=False)
    events.to_json(folder / "events.json", orient="records", lines=True)


def time_one(side: str, file: Path, scratch: Path) -> float:
    spark = start_spark(scratch / "spark.log")
    started = time.monotonic()
    if side == "spark":
        rows = spark.read.load(str(file), file.suffix[1:], SCHEMA, header=True)
        rows.write.parquet(str(scratch / "rows"))
    else:
        inputs = InputsConfig(interactions={"path": file, "columns": COLUMNS})
        read_inputs(spark, inputs, "UTC", scratch / "rows")
    return time.monotonic() - started


def in_new_process(side: str, file: Path) -> float:
    command = [sys.executable, __file__, "--one", side, file]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def whole_stage(file: Path) -> float:
    """As jobs/ingest.py records it: with the index of ids, and the counts for the gate."""
    with tempfile.TemporaryDirectory() as scratch:
        conf, interactions = Path(scratch, "conf.yaml"), {"path": str(file), "columns": COLUMNS}
        conf.write_text(
            json.dumps({"name": "a", "workspace": "w", "inputs": {"interactions": interactions}})
        )
        command = [sys.executable, ROOT / "jobs" / "ingest.py", conf]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        (record,) = Path(scratch).glob("w/runs/*/run.json")
        return json.loads(record.read_text())["seconds"]["ingest"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3, help="each runs both sides, in turn")
    parser.add_argument("--folder", type=Path, help="keep the generated files here")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.one:
            print(time_one(options.one[0], Path(options.one[1]), Path(scratch)))
            return
        folder = (options.folder or Path(scratch)).resolve()
        if not (folder / "events.json").exists():
            generate(folder, options.rows)
        for file in (folder / f"events.{ending}" for ending in options.formats):
            rounds = [
                (in_new_process("spark", file), in_new_process("ours", file), whole_stage(file))
                for _ in range(options.rounds)
            ]
            spark, ours, stage = np.median(rounds, axis=0)
            print(
                f"{file.name}: Spark {spark:.1f} s; reading {ours:.1f} s (× {ours / spark:.2f}); "
                f"the whole stage {stage:.1f} s (× {stage / spark:.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
