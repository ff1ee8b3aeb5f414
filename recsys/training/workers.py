"""Train on several workers: one Spark barrier task each, joined by torch.distributed."""

import os
import socket
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from ipaddress import ip_address
from typing import TypeVar

from pyspark import BarrierTaskContext, SparkContext
from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import SparkSession

from recsys.config.job import Training
from recsys.errors import ConfigError
from recsys.models.base import Runtime

ResultT = TypeVar("ResultT")

# Spark ends all workers when one dies, so this only bounds the wait for a slow or stuck one.
TIMEOUT = timedelta(minutes=15)
EXECUTOR_GPUS = "spark.executor.resource.gpu.amount"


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
    return (context.getConf().get("spark.dynamicAllocation.enabled") or "").lower() == "true"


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


def _join(barrier: BarrierTaskContext, device: str) -> None:
    """The first worker listens on its executor's address alone; torch's default is every one."""
    from torch import distributed

    rank, peers = barrier.partitionId(), barrier.getTaskInfos()
    host = socket.gethostbyname(peers[0].address.rpartition(":")[0] or peers[0].address)
    if ip_address(host).is_loopback:
        for library in ("GLOO", "NCCL"):
            os.environ[f"{library}_SOCKET_IFNAME"] = socket.if_indextoname(1)
    listener = socket.create_server((host, 0)) if rank == 0 else None
    port = int(barrier.allGather(str(listener.getsockname()[1]) if listener else "")[0])
    descriptor = listener.detach() if listener else None
    store = distributed.TCPStore(
        host, port, len(peers), rank == 0, TIMEOUT, master_listen_fd=descriptor
    )
    backend = "gloo" if device == "cpu" else "nccl"
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=len(peers), timeout=TIMEOUT
    )
