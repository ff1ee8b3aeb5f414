"""Run a function on several workers, joined by gloo on loopback."""

import os
import socket
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from datetime import timedelta
from multiprocessing import get_context

from torch import distributed

from recsys.models.torch_group import TorchProcessGroup


class Workers:
    """Processes that stay in one group, to run one function after another."""

    def __init__(self, size, folder):
        store = f"file://{folder / 'rendezvous'}"
        self.pools = [
            ProcessPoolExecutor(1, get_context("spawn"), _join, (store, rank, size))
            for rank in range(size)
        ]

    def run(self, function, *arguments):
        """Each worker's result of function(group, *arguments)."""
        calls = [pool.submit(_call, function, arguments) for pool in self.pools]
        done, _ = wait(calls, return_when=FIRST_EXCEPTION)
        for call in done:
            call.result()
        return [call.result() for call in calls]

    def close(self):
        for pool in self.pools:
            pool.shutdown()


def _join(store, rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    distributed.init_process_group("gloo", store, timedelta(seconds=120), size, rank)


def _call(function, arguments):
    return function(TorchProcessGroup("cpu"), *arguments)
