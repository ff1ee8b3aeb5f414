"""Choose how many workers train, from the rows and the memory of the driver and the executors.

The estimate is rough. So training leaves the driver as soon as the estimate passes what is free
there, but is refused only if a fraction of the estimate passes all that there is.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pyspark import SparkContext
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from recsys.columns import ITEM, RATING, TEXT, TIME, USER
from recsys.config.job import Config
from recsys.errors import ConfigError
from recsys.etl.cutoff import IN_HISTORY, Visible
from recsys.ingest.saved import DOMAIN
from recsys.models.base import Model
from recsys.models.ranking.base import Ranker
from recsys.training.workers import allocates_dynamically, is_one_machine


class Size(NamedTuple):
    """A number for each thing that training holds. An event is a user, an item and a day."""

    events: int = 0
    ratings: int = 0
    posts: int = 0
    users: int = 0
    items: int = 0


# Bytes for each at the peak of training. Workers divide the first three, and each holds the rest.
RANKER_BYTES = Size(events=120, posts=100, users=50, items=1000)
RATER_BYTES = Size(ratings=100, users=200, items=6000)
PROCESS_BYTES = 700_000_000
"""Python and the libraries, before any row is read."""
CERTAIN_SHARE = 0.5
"""Of the rows' bytes, what even the leanest model takes."""
REGISTERING_SECONDS = 60
"""A younger session may not have all its executors yet."""

_MIB = 2**20


class Memory(NamedTuple):
    """The bytes of one container or machine: in all, and beside a full JVM heap."""

    total: float
    free: float


@dataclass(frozen=True)
class Workers:
    """`note` tells the user of a number that was not stated, or of a doubt."""

    count: int
    note: str | None = None


ON_THE_DRIVER = Workers(1)


@dataclass(frozen=True)
class _Need:
    """One model's bytes: those that workers divide, and those that each holds."""

    name: str
    kind: type[Model]
    rows: int
    fixed: int

    @classmethod
    def of(cls, name: str, kind: type[Model], size: Size) -> "_Need":
        costs = RANKER_BYTES if issubclass(kind, Ranker) else RATER_BYTES
        events, ratings, posts, users, items = (n * b for n, b in zip(size, costs, strict=True))
        return cls(name, kind, events + ratings + posts, users + items + PROCESS_BYTES)

    def peak(self, workers: int = 1) -> float:
        return self.fixed + self.rows / workers

    def might_fit(self, memory: Memory, workers: int = 1) -> bool:
        return CERTAIN_SHARE * self.rows / workers <= memory.total


def choose_workers(
    config: Config,
    models: Mapping[str, type[Model]],
    at_most: Size,
    visible: Callable[[], Visible],
    spark: Callable[[], SparkSession],
) -> Workers:
    """`training.workers` if it is stated, and else the fewest that hold the rows.

    Args:
        models: By name, all that will train, one after the other.
        at_most: Counts that cost nothing to get, and in which repeated rows count each time.
        visible: The rows themselves, which are counted only if `at_most` does not fit the driver.
        spark: Not called for a few rows.

    Raises:
        ConfigError: A model fits neither the driver nor the executors.
    """
    if config.training.workers:
        return Workers(config.training.workers)
    needs = [_Need.of(name, kind, at_most) for name, kind in models.items()]
    if all(need.rows <= PROCESS_BYTES for need in needs):
        return ON_THE_DRIVER
    context = spark().sparkContext
    driver = memory_of("driver", dict(context.getConf().getAll()), machine_memory())
    if all(need.peak() <= driver.free for need in needs):
        return ON_THE_DRIVER
    size = _counted(visible(), at_most)
    needs = [_Need.of(name, kind, size) for name, kind in models.items()]
    too_large = [need for need in needs if need.peak() > driver.free]
    for need in too_large:
        if not (need.kind.trains_distributed or need.might_fit(driver)):
            raise _refusal(need, driver, "it cannot train on executors", "Choose another model")
    if not any(need.kind.trains_distributed for need in too_large):
        return ON_THE_DRIVER
    return _place([need for need in needs if need.kind.trains_distributed], driver, context)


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


def _place(needs: list[_Need], driver: Memory, context: SparkContext) -> Workers:
    """A worker to an executor, since two would share its memory."""

    def peak(workers: int) -> float:
        return max(need.peak(workers) for need in needs)

    largest, count, executor = max(needs, key=_Need.peak), 0, driver
    if is_one_machine(context):
        obstacle = "Spark is local, so it has no executors to move to"
    elif allocates_dynamically(context):
        obstacle = "training on the executors needs spark.dynamicAllocation.enabled=false"
    else:
        count, executor = _executors(context, lambda n, each: n > 1 and peak(n) <= each.free)
        obstacle = f"the executors are too few or too small ({count} of {_gb(executor.total)})"
    fewest = next((n for n in range(2, count + 1) if peak(n) <= executor.free), None)
    could_move = count > 1 and all(need.might_fit(executor, count) for need in needs)
    could_stay = all(need.might_fit(driver) for need in needs)
    is_roomier = could_move and peak(count) / executor.total < peak(1) / driver.total
    outgrown = _outgrown(largest, driver)
    if fewest or is_roomier or (could_move and not could_stay):
        count = fewest or count
        stated = f"`training.workers: {count}` gives the same on any cluster"
        return Workers(count, f"{outgrown}, so {count} workers train on the executors; {stated}.")
    if not could_stay:
        raise _refusal(largest, driver, obstacle, "Run on a cluster that can hold it")
    if peak(1) <= driver.total:
        return ON_THE_DRIVER
    return Workers(1, f"{outgrown}. It trains there all the same, as {obstacle}.")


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

    def distinct(*columns: Column | str, where: Column | None = None) -> Column:
        key = F.xxhash64(*columns)
        return F.approx_count_distinct(key if where is None else F.when(where, key))

    is_rated = F.col(IN_HISTORY) & F.col(RATING).isNotNull()
    events, ratings = visible.interactions.agg(
        distinct(USER, ITEM, F.floor(TIME)), distinct(USER, ITEM, where=is_rated)
    ).collect()[0]
    (posts,) = visible.posts.where(IN_HISTORY).agg(distinct(USER, DOMAIN, TEXT, ITEM)).collect()[0]
    return at_most._replace(events=events, ratings=ratings, posts=posts)


def _refusal(need: _Need, driver: Memory, obstacle: str, remedy: str) -> ConfigError:
    return ConfigError(
        f"training.workers: {_outgrown(need, driver)}, and {obstacle}. {remedy}, give the "
        "driver more memory, or set training.workers to 1 to try all the same."
    )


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
