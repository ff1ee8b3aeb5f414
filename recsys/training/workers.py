"""Train on several workers: one Spark barrier task each, joined by torch.distributed."""

import os
import socket
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from ipaddress import ip_address
from typing import TypeVar

import psutil
from pyspark import BarrierTaskContext, SparkConf, SparkContext
from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import SparkSession

from recsys.config.job import Config, Training
from recsys.errors import ConfigError
from recsys.models.base import Runtime

ResultT = TypeVar("ResultT")

# Spark ends all workers when one dies, so this only bounds the wait for a slow or stuck one.
TIMEOUT = timedelta(minutes=15)
EXECUTOR_GPUS = "spark.executor.resource.gpu.amount"
_DYNAMIC = "spark.dynamicAllocation.enabled"


def run_on_workers(
    spark: SparkSession,
    workers: int,
    training: Training,
    seed: int,
    work: Callable[[Runtime], ResultT],
) -> list[ResultT]:
    """What `work` returned on each worker, in order of rank. It must pickle, and use no Spark."""
    context = spark.sparkContext
    _check_cluster(context, workers)
    one_machine = is_one_machine(context)

    def task(_: Iterable[int]) -> Iterator[ResultT]:
        from torch import distributed

        from recsys.models.torch_group import TorchProcessGroup

        barrier = BarrierTaskContext.get()
        device = _device(barrier, training, one_machine)
        _join(barrier, device)
        result = work(Runtime(seed, device, group=TorchProcessGroup(device)))
        # Not after a failure: the others would then report a lost peer before its cause.
        distributed.destroy_process_group()
        yield result

    results = context.parallelize(range(workers), workers).barrier().mapPartitions(task)
    if training.device != "cpu" and int(context.getConf().get(EXECUTOR_GPUS) or 0):
        # Only this stage asks for GPUs, so that the others can use every core.
        needs = TaskResourceRequests().cpus(_task_cpus(context)).resource("gpu", 1)
        results = results.withResources(ResourceProfileBuilder().require(needs).build)
    return results.collect()


def is_one_machine(context: SparkContext) -> bool:
    return str(context.master).partition("[")[0] == "local"


def allocates_dynamically(context: SparkContext) -> bool:
    """Spark then runs no barrier tasks."""
    return (context.getConf().get(_DYNAMIC) or "").lower() == "true"


def only_executors_have_gpus(config: Config) -> bool:
    """And a barrier task can get one. This starts no Spark: one that is to have GPUs has been
    submitted with them, or has them in the config.
    """
    context = SparkContext._active_spark_context
    given = dict((context.getConf() if context else SparkConf()).getAll())
    conf = given if context else given | config.spark
    if config.training.device == "cpu" or not int(conf.get(EXECUTOR_GPUS, 0)):
        return False
    import torch

    local = conf.get("spark.master", "local").partition("[")[0] == "local"
    return not (local or conf.get(_DYNAMIC, "").lower() == "true" or torch.cuda.is_available())


def _check_cluster(context: SparkContext, workers: int) -> None:
    if allocates_dynamically(context):
        raise ConfigError("training.workers above 1 needs spark.dynamicAllocation.enabled=false.")
    slots = context.defaultParallelism // _task_cpus(context)
    if is_one_machine(context) and workers > slots:
        raise ConfigError(
            f"training.workers is {workers}, but Spark runs only {slots} tasks at once."
        )


def _task_cpus(context: SparkContext) -> int:
    return int(context.getConf().get("spark.task.cpus") or 1)


def _device(barrier: BarrierTaskContext, training: Training, one_machine: bool) -> str:
    """The GPU that Spark assigned or, on one machine, each worker's own. All use one kind."""
    import torch

    assigned, gpu = barrier.resources().get("gpu"), ""
    if assigned and torch.cuda.is_available():
        gpu = f"cuda:{assigned.addresses[0]}"
    elif one_machine and torch.cuda.device_count() >= len(barrier.getTaskInfos()):
        gpu = f"cuda:{barrier.partitionId()}"
    if training.device != "cpu" and all(barrier.allGather(gpu)):
        torch.cuda.set_device(gpu)
        return gpu
    if training.device == "cuda":
        raise ConfigError(f"training.device is cuda, but a worker has no GPU. Set {EXECUTOR_GPUS}.")
    return "cpu"


def own_address(hosts: list[str], rank: int) -> str:
    """The address at which the other workers reach this one. `hosts` are the executors'.

    Debian and Ubuntu resolve a machine's own name to 127.0.1.1, which no other can reach.
    """
    addresses = [socket.gethostbyname(host) for host in hosts]
    elsewhere = [each for each in addresses if not ip_address(each).is_loopback]
    if addresses[rank] in elsewhere or not elsewhere:
        return addresses[rank]
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((elsewhere[0], 1))  # sends nothing, but chooses the route
        return probe.getsockname()[0]


def _interface(address: str) -> str | None:
    if ip_address(address).is_loopback:
        return socket.if_indextoname(1)
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if address in [a.address for a in own]), None)


def _join(barrier: BarrierTaskContext, device: str) -> None:
    """Each worker listens on its executor's address alone.

    By itself torch would listen on every one, and gloo on whatever the host's name resolves to.
    """
    from torch import distributed

    rank, peers = barrier.partitionId(), barrier.getTaskInfos()
    own = own_address([peer.address.rpartition(":")[0] or peer.address for peer in peers], rank)
    if interface := _interface(own):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        if ip_address(own).is_loopback:  # NCCL finds the others well, and may prefer InfiniBand
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    listener = socket.create_server((own, 0)) if rank == 0 else None
    first = barrier.allGather(f"{own}:{listener.getsockname()[1]}" if listener else "")[0]
    host, _, port = first.partition(":")
    descriptor = listener.detach() if listener else None
    store = distributed.TCPStore(
        host, int(port), len(peers), rank == 0, TIMEOUT, master_listen_fd=descriptor
    )
    backend = "gloo" if device == "cpu" else "nccl"
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=len(peers), timeout=TIMEOUT
    )
