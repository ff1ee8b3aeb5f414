"""Choose how many workers train, from the data's size and the driver's and executors' memory.

The estimate is rough. So training leaves the driver as soon as the estimate passes what is free
there, but is refused only if a fraction of the estimate passes all that there is.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import SparkContext
from pyspark.sql import SparkSession

from recsys.columns import ITEM, RATING, TEXT, TIME, USER
from recsys.config.job import Config
from recsys.errors import ConfigError
from recsys.etl.cutoff import IN_HISTORY, Visible
from recsys.etl.hashing import Distinct
from recsys.models.base import Model
from recsys.models.ranking.base import Ranker
from recsys.models.ranking.popularity import PopularityRanker
from recsys.training.workers import allocates_dynamically, is_one_machine, only_executors_have_gpus


class Size(NamedTuple):
    """A number for each thing that training holds. An event is a user, an item and a day."""

    events: int = 0
    ratings: int = 0
    posts: int = 0
    users: int = 0
    items: int = 0


# Bytes for each at the peak of training. Workers divide the first three, and each holds the rest.
# The ranker's and the rater's are fitted to the peaks of unified and rlt in docs/cluster.md.
RANKER_BYTES = Size(events=100, posts=100, users=50, items=3200)
RATER_BYTES = Size(ratings=100, users=200, items=3600)
POPULARITY_BYTES = Size(events=60, posts=100, users=50, items=200)
PROCESS_BYTES = 700_000_000
"""Python and the libraries, before any row is read."""
CERTAIN_OF_ROWS, CERTAIN_OF_TABLES = 0.5, 0.1
"""The shares of the estimate that any settings take. A table's width depends much on them."""
REGISTERING_SECONDS = 60
"""A younger session may not have all its executors yet."""

_MIB = 2**20


class Memory(NamedTuple):
    """The bytes of one container or machine: in all, and beside a full JVM heap."""

    total: float
    free: float


@dataclass(frozen=True)
class Workers:
    """`note` tells the user of a number that was not stated, of a doubt, or of `left_out`."""

    count: int
    note: str | None = None
    left_out: tuple[str, ...] = ()
    for_gpu: bool = False
    """Even a single worker is on an executor, since the driver has no GPU."""

    def takes(self, kind: type[Model]) -> bool:
        """Whether such a model trains on the executors."""
        return self.for_gpu if self.count == 1 else kind.trains_distributed


ON_THE_DRIVER = Workers(1)
ON_GPUS = Workers(1, "Training runs on the executors, since the driver has no GPU.", for_gpu=True)


@dataclass(frozen=True)
class _Need:
    """One model's memory. `chosen_by` is the setting or option that would choose another."""

    name: str
    kind: type[Model]
    size: Size
    buckets: int
    chosen_by: str | None

    def peak(self, workers: int = 1) -> float:
        return PROCESS_BYTES + sum(self._bytes(workers))

    def might_fit(self, memory: Memory, workers: int = 1) -> bool:
        """Posts do not count, as they may be sampled, or have no word in the vocabulary."""
        events, ratings, _, users, items = self._bytes(workers)
        least = CERTAIN_OF_ROWS * (PROCESS_BYTES + events + ratings)
        return least + CERTAIN_OF_TABLES * (users + items) <= memory.total

    def _bytes(self, workers: int) -> list[float]:
        """As in Size, on the busiest worker. Each takes whole buckets of users."""
        costs = RANKER_BYTES if issubclass(self.kind, Ranker) else RATER_BYTES
        costs = POPULARITY_BYTES if issubclass(self.kind, PopularityRanker) else costs
        events, ratings, posts, *tables = (n * b for n, b in zip(self.size, costs, strict=True))
        own = -(-self.buckets // workers)
        return [*(rows * own / self.buckets for rows in (events, ratings, posts)), *tables]


def choose_workers(
    config: Config,
    models: Mapping[str, type[Model]],
    at_most: Size,
    buckets: int,
    visible: Callable[[], Visible],
    spark: Callable[[], SparkSession],
    optional: Collection[str] = (),
    chosen_by: str | None = None,
) -> Workers:
    """`training.workers` if it is stated, and else the fewest that hold the data.

    Args:
        models: By name, all that will train, one after the other.
        at_most: Counts that cost nothing to get, and in which repeated rows count each time.
        buckets: How many the users are stored in.
        visible: The rows themselves, which are counted only if `at_most` does not fit the driver.
        spark: Not called for small data.
        optional: The models to leave out if they need the driver and outgrow it, unless the
            stated number is 1.
        chosen_by: What chose the models, if not the nightly job's settings.

    Raises:
        ConfigError: A model fits neither the driver nor the executors, and no number is stated.
    """
    stated = config.training.workers
    as_stated = Workers(stated or 1)
    needs = [_Need(name, kind, at_most, buckets, chosen_by) for name, kind in models.items()]
    if stated:
        needs = [need for need in needs if stated > 1 and need.name in optional]
    for_gpu = not stated and only_executors_have_gpus(config)
    if all(need.peak() <= 1.5 * PROCESS_BYTES for need in needs):
        return ON_GPUS if for_gpu else as_stated
    context = spark().sparkContext
    if for_gpu and (moved := _on_gpus(needs, context)):
        return moved
    if for_gpu and config.training.device == "cuda":
        raise ConfigError(
            "training.device is cuda, but the driver has no GPU, and the executors that have one "
            "are too few or too small. Give them more memory, or set training.device to auto."
        )
    driver = memory_of("driver", dict(context.getConf().getAll()), machine_memory())
    if all(need.peak() <= driver.free for need in needs):
        return as_stated
    size = _counted(visible(), at_most)
    needs = [replace(need, size=size) for need in needs]
    movable = [need for need in needs if need.kind.trains_distributed]
    stuck = [need for need in needs if need not in movable and need.peak() > driver.total]
    left_out = tuple(need.name for need in stuck if need.name in optional)
    notes: list[str | None] = [
        _stay(need, driver, "it cannot train on executors").note
        for need in stuck
        if need.name not in left_out
    ]
    if left_out:
        notes.append(
            f"Left out, since they train on the driver and may not fit its {_gb(driver.total)}: "
            f"{', '.join(left_out)}. Name one in {chosen_by} to try it."
        )
    placed = as_stated
    if not stated and any(need.peak() > driver.free for need in movable):
        placed = _place(movable, driver, context)
    return Workers(placed.count, " ".join(filter(None, [placed.note, *notes])) or None, left_out)


def memory_of(role: str, conf: Mapping[str, str], machine: float) -> Memory:
    """What the "driver" or an "executor" may use, where its machine gives it `machine` bytes.

    YARN and Kubernetes end a container that passes what Spark asked for: the heap and an overhead.
    """

    def setting(name: str, default: float) -> float:
        return _bytes(conf[name]) if name in conf else default

    master, heap = conf.get("spark.master", ""), setting(f"spark.{role}.memory", 1024 * _MIB)
    is_deployed = role == "executor" or conf.get("spark.submit.deployMode") == "cluster"
    if is_deployed and master.startswith(("yarn", "k8s")):
        usual = conf.get("spark.kubernetes.memoryOverheadFactor", 0.4) if "k8s" in master else 0.1
        share = float(conf.get(f"spark.{role}.memoryOverheadFactor", usual))
        least = setting(f"spark.{role}.minMemoryOverhead", 384 * _MIB)
        overhead = setting(f"spark.{role}.memoryOverhead", max(share * heap, least))
        machine = min(machine, heap + overhead + setting(f"spark.{role}.pyspark.memory", 0))
    return Memory(machine, machine - heap)


def machine_memory(root: Path = Path("/")) -> int:
    """The machine's bytes, or the tightest limit of this process's control groups."""
    limits, groups = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")], []
    with suppress(OSError):
        groups = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in groups):
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # not mounted here, or "max"
                    file = root / "sys/fs/cgroup" / controllers / group / name
                    limits.append(int(file.read_text()))
    return min(limits)


def _on_gpus(needs: list[_Need], context: SparkContext) -> Workers | None:
    """The fewest executors that hold the data, if any do."""
    divisible = all(need.kind.trains_distributed for need in needs)
    most = min(need.buckets for need in needs) if divisible else 1

    def fewest(count: int, each: Memory) -> int:
        counts = range(1, min(count, most) + 1)
        return next((n for n in counts if all(need.peak(n) <= each.free for need in needs)), 0)

    count = fewest(*_executors(context, lambda n, each: n >= most or bool(fewest(n, each))))
    return replace(ON_GPUS, count=count) if count else None


def _place(needs: list[_Need], driver: Memory, context: SparkContext) -> Workers:
    """A worker to an executor, since two would share its memory."""

    def peak(workers: int) -> float:
        return max(need.peak(workers) for need in needs)

    def are_enough(count: int, each: Memory) -> bool:
        return count >= largest.buckets or (count > 1 and peak(count) <= each.free)

    largest, count, executor = max(needs, key=_Need.peak), 0, driver
    if is_one_machine(context):
        obstacle = "Spark is local, so it has no executors to move to"
    elif allocates_dynamically(context):
        obstacle = "training on the executors needs spark.dynamicAllocation.enabled=false"
    else:
        count, executor = _executors(context, are_enough)
        obstacle = f"the executors are too few or too small ({count} of {_gb(executor.total)})"
        if count > largest.buckets:
            count = largest.buckets
            obstacle = (
                f"executors of {_gb(executor.total)} are too small, with users enough for only "
                f"{count} workers"
            )
    if count > 1:
        # Where none fit, the fewest that take as little as all would.
        bound = max(executor.free, peak(count))
        count = next(n for n in range(2, count + 1) if peak(n) <= bound)
        could_move = all(need.might_fit(executor, count) for need in needs)
        could_stay = all(need.might_fit(driver) for need in needs)
        is_roomier = peak(count) / executor.total < peak(1) / driver.total
        if peak(count) <= executor.free or (could_move and (is_roomier or not could_stay)):
            moved = f"{_outgrown(largest, driver)}, so {count} workers train on the executors"
            if peak(count) > executor.total:
                moved += f", though each may need {_gb(peak(count))} of {_gb(executor.total)}"
            stated = f"`training.workers: {count}` gives the same on any cluster"
            return Workers(count, f"{moved}; {stated}.")
    worst = next((need for need in needs if not need.might_fit(driver)), largest)
    return _stay(worst, driver, obstacle)


def _stay(need: _Need, driver: Memory, obstacle: str) -> Workers:
    """On the driver, unless it cannot fit there."""
    outgrown = _outgrown(need, driver)
    if not need.might_fit(driver):
        nightly = "ranking.model" if issubclass(need.kind, Ranker) else "rating.model"
        cluster = "run on a cluster that can hold it, " if need.kind.trains_distributed else ""
        raise ConfigError(
            f"training.workers: {outgrown}, and {obstacle}. Give the driver more memory, {cluster}"
            f"choose another model with {need.chosen_by or nightly}, or set training.workers to 1 "
            "to try all the same."
        )
    if need.peak() <= driver.total:
        return ON_THE_DRIVER
    return Workers(
        1,
        f"{outgrown}. It trains there all the same, as {obstacle}; "
        "`training.workers: 1` does so without this note.",
    )


def _executors(
    context: SparkContext, are_enough: Callable[[int, Memory], bool]
) -> tuple[int, Memory]:
    """How many there are, and the memory of one. Those on one host divide it."""
    conf, jvm_context = dict(context.getConf().getAll()), context._jsc.sc()
    machine = context.parallelize([0], 1).map(lambda _: machine_memory()).collect()[0]
    while True:
        infos: Any = jvm_context.statusTracker().getExecutorInfos()
        hosts = Counter(info.host() for info in infos) - Counter([conf["spark.driver.host"]])
        count = max(hosts.total(), int(conf.get("spark.executor.instances", 0)))
        memory = memory_of("executor", conf, machine / max(hosts.values(), default=1))
        if are_enough(count, memory) or time.time() > context.startTime / 1e3 + REGISTERING_SECONDS:
            return count, memory
        time.sleep(1)


def _counted(visible: Visible, at_most: Size) -> Size:
    """As the training sets will have them, with repeats merged."""

    def of_events(rows: pa.Table) -> tuple[Distinct, Distinct]:
        pairs, is_rated = (
            rows.select([USER, ITEM]),
            pc.and_(rows[IN_HISTORY], rows[RATING].is_valid()),
        )
        days = pairs.append_column(TIME, pc.floor(rows[TIME]))
        return Distinct.of(days), Distinct.of(pairs.filter(is_rated))

    def of_posts(rows: pa.Table) -> Distinct:
        return Distinct.of(rows.select([USER, TEXT, ITEM]).filter(rows[IN_HISTORY]))

    both = visible.interactions.reduce(of_events, lambda a, b: (a[0] + b[0], a[1] + b[1]))
    events, ratings = (each.counts().item() for each in both)
    posts = sum(each.reduce(of_posts, add).counts().item() for each in visible.sources.values())
    return at_most._replace(events=events, ratings=ratings, posts=posts)


def _outgrown(need: _Need, driver: Memory) -> str:
    return (
        f"Training {need.name} takes about {_gb(need.peak())}, where the driver has "
        f"{_gb(driver.total)} with its JVM"
    )


def _gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def _bytes(text: str) -> float:
    """As Spark reads a memory setting, where a bare number is in MiB."""
    found = re.fullmatch(r"(\d+)([kmgtp]?)(b?)", text.strip().lower())
    assert found, text  # Spark has started with it
    return int(found[1]) * 1024 ** "bkmgtp".index(found[2] or found[3] or "m")
