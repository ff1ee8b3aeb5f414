"""Train on several workers: one Spark barrier task each, joined by torch.distributed."""

import os
import socket
from collections.abc import Iterable, Iterator
from datetime import timedelta
from ipaddress import ip_address

from pyspark import BarrierTaskContext, SparkContext
from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import SparkSession

from recsys.config.job import Training
from recsys.errors import ConfigError
from recsys.models.base import Runtime
from recsys.training.task import Task, Trained

# Spark ends all workers when one dies, so this only bounds the wait for a slow or stuck one.
TIMEOUT = timedelta(minutes=15)
EXECUTOR_GPUS = "spark.executor.resource.gpu.amount"


def train_on_workers(spark: SparkSession, task: Task, roles: list[str]) -> Trained:
    context, training = spark.sparkContext, task.config.training
    _check_cluster(context, training)
    one_machine = _is_one_machine(context)

    def work(_: Iterable[int]) -> Iterator[Trained]:
        from torch import distributed

        from recsys.models.torch_group import TorchProcessGroup

        barrier = BarrierTaskContext.get()
        device = _device(barrier, training, one_machine)
        _join(barrier, device)
        trained = task.train(
            roles, Runtime(task.config.seed, device, group=TorchProcessGroup(device))
        )
        # Not after a failure: the others would then report a lost peer before its cause.
        distributed.destroy_process_group()
        yield trained

    tasks = context.parallelize(range(training.workers), training.workers).barrier()
    results = tasks.mapPartitions(work)
    if training.device != "cpu" and int(context.getConf().get(EXECUTOR_GPUS) or 0):
        # Only this stage asks for GPUs, so that the others can use every core.
        needs = TaskResourceRequests().cpus(_task_cpus(context)).resource("gpu", 1)
        results = results.withResources(ResourceProfileBuilder().require(needs).build)
    return results.collect()[0]


def _check_cluster(context: SparkContext, training: Training) -> None:
    if (context.getConf().get("spark.dynamicAllocation.enabled") or "").lower() == "true":
        raise ConfigError("training.workers above 1 needs spark.dynamicAllocation.enabled=false.")
    slots = context.defaultParallelism // _task_cpus(context)
    if _is_one_machine(context) and training.workers > slots:
        raise ConfigError(
            f"training.workers is {training.workers}, but Spark runs only {slots} tasks at once."
        )


def _is_one_machine(context: SparkContext) -> bool:
    return str(context.master).partition("[")[0] == "local"


def _task_cpus(context: SparkContext) -> int:
    return int(context.getConf().get("spark.task.cpus") or 1)


def _device(barrier: BarrierTaskContext, training: Training, one_machine: bool) -> str:
    """The GPU that Spark assigned or, on one machine, each worker's own. All use one kind."""
    import torch

    assigned, gpu = barrier.resources().get("gpu"), ""
    if assigned and torch.cuda.is_available():
        gpu = f"cuda:{assigned.addresses[0]}"
    elif one_machine and torch.cuda.device_count() >= training.workers:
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
