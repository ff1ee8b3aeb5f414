"""Time a piece of work or a nightly job, and sample the memory of the processes that do it."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from recsys.config.loading import load_config

ROOT = Path(__file__).resolve().parents[1]
SECONDS_TO_STOP = 15
STAGES = ("ingest", "topics", "intervals", "neighbourhoods", "train", "score", "publish")
Peaks = dict[str, float]
"""In GB. `all` counts shared pages once; `driver`, `JVM` and `task` are single processes."""


class Failed(SystemExit):
    """With the end of the command's output."""


@dataclass
class Usage:
    seconds: float = 0.0
    by_phase: dict[str, Peaks] = field(default_factory=lambda: defaultdict(dict))

    @property
    def peaks(self) -> Peaks:
        return highest(*self.by_phase.values())

    def __str__(self) -> str:
        return described(self.seconds, self.peaks)


@dataclass(frozen=True)
class Night:
    """A run's folder, its run.json, and the peaks of each stage."""

    folder: Path
    record: dict[str, Any]
    by_stage: dict[str, Peaks]

    @property
    def peaks(self) -> Peaks:
        return highest(*self.by_stage.values())

    def __str__(self) -> str:
        seconds = self.record["seconds"]
        lines = [
            f"  {stage}: {described(seconds[stage], self.by_stage.get(stage, {}))}"
            for stage in STAGES
            if stage in seconds
        ]
        return "\n".join([f"{self.folder}: {self.record['sizes']}", *lines])


def highest(*found: Peaks) -> Peaks:
    return {role: max(each.get(role, 0) for each in found) for role in set().union(*found)}


def described(seconds: float, peaks: Peaks) -> str:
    sizes = ", ".join(f"{role} {size:.2f}" for role, size in sorted(peaks.items()))
    return f"{seconds:.1f} s" + (f"; peak GB: {sizes}" if sizes else "")


@contextmanager
def watching(
    pid: int | None = None, phase: Callable[[], str] = str, every: float = 0.5
) -> Iterator[Usage]:
    """That process, by default this one, and its descendants. `phase` names what they are at."""
    usage, done, root = Usage(), threading.Event(), psutil.Process(pid)

    def sample() -> None:
        name, total = phase(), 0.0
        peaks = usage.by_phase[name]
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory, role = process.memory_full_info(), _role(process)
                peaks[role] = max(peaks.get(role, 0), memory.rss / 1e9)
                total += memory.pss / 1e9
        peaks["all"] = max(peaks.get("all", 0), total)

    def watch() -> None:
        while not done.wait(every):
            with suppress(psutil.Error):
                sample()

    watcher, started = threading.Thread(target=watch), time.monotonic()
    watcher.start()
    try:
        yield usage
    finally:
        usage.seconds = time.monotonic() - started
        done.set()
        watcher.join()


def timed(
    *command: object,
    checkout: Path = ROOT,
    every: float = 1,
    limit: float | None = None,
    accepted: Sequence[int] = (0,),
    variables: Mapping[str, str] | None = None,
) -> Usage:
    """A command of this Python environment, from its start to its exit, on that checkout's code.

    Its paths must be absolute. Memory is sampled `every` so many seconds, which slows the job if
    done often. After `limit` seconds it is stopped, and subprocess.TimeoutExpired is raised.
    """
    if not (checkout / "recsys").is_dir():  # or the installed package would stand in for it
        raise SystemExit(f"{checkout} has no folder recsys.")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "PYTHONPATH": str(checkout.resolve()), **(variables or {})}
    env.pop("MLFLOW_REGISTRY_URI", None)  # a benchmark's models stay in its workspace
    # Spark's workers would import a package in the working folder first. A pipe for the output
    # would stay open for as long as any descendant lingers.
    with (
        tempfile.TemporaryDirectory() as empty,
        tempfile.TemporaryFile("w+", errors="replace") as output,
    ):
        words = list(map(str, command))
        job = subprocess.Popen(words, stdout=output, stderr=output, env=env, cwd=empty)
        try:
            with watching(job.pid, every=every) as usage:
                job.wait(limit)
        finally:
            if job.returncode is None:
                _stop(psutil.Process(job.pid))
        if job.returncode not in accepted:
            output.seek(0)
            raise Failed(f"{' '.join(words)}\n{output.read()[-2000:]}")
    return usage


def last_record(workspace: Path) -> dict[str, Any]:
    """The newest run's run.json, which every release writes."""
    return json.loads(max(workspace.glob("runs/*/run.json")).read_text())


def stage_times(record: dict[str, Any]) -> str:
    return ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in record["seconds"].items())


def watched_night(conf: Path, overrides: Sequence[str], until: str = "publish") -> Night:
    """Run jobs/UNTIL.py in a process of its own. It skips finished stages, whose peaks are kept.

    Stages that run side by side are counted under the later one.
    """
    runs = Path(str(load_config(conf, overrides).workspace)) / "runs"

    def newest() -> tuple[Path, dict[str, Any]]:
        file = max(runs.glob("*/run.json"))
        return file.parent, json.loads(file.read_text())

    def phase() -> str:
        with suppress(OSError, ValueError, StopIteration):
            folder, record = newest()
            stage = next(stage for stage in STAGES if stage not in record["seconds"])
            is_training = stage == "neighbourhoods" and (folder / "model").exists()
            return f"{folder.name} {'train' if is_training else stage}"
        return ""

    script = ["-P", "-c", f"from recsys.cli import job; job({until!r})"]
    job = subprocess.Popen(
        [sys.executable, *script, conf, *(f"--set={each}" for each in overrides)]
    )
    with watching(job.pid, phase, every=0.25) as usage:
        job.wait()
    saved = conf.with_name("peaks.json")
    peaks = dict(usage.by_phase)
    for name, earlier in (json.loads(saved.read_text()) if saved.exists() else {}).items():
        peaks[name] = highest(peaks.get(name, {}), earlier)
    saved.write_text(json.dumps(peaks, indent=1))
    if job.returncode:
        raise SystemExit(job.returncode)
    folder, record = newest()
    if record["failure"]:
        raise SystemExit(record["failure"])
    return Night(
        folder, record, {stage: peaks.get(f"{folder.name} {stage}", {}) for stage in STAGES}
    )


def _stop(root: psutil.Process) -> None:
    """Gently at first, so that Spark removes what it has spilled."""
    family = [root, *root.children(recursive=True)]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with suppress(psutil.Error):
                end(process)
        family = psutil.wait_procs(family, SECONDS_TO_STOP)[1]


def _role(process: psutil.Process) -> str:
    if "pyspark.daemon" in process.cmdline():
        return "task"
    return "driver" if "python" in process.exe() else "JVM"
