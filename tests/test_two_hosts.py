"""Standalone Spark on two hosts, which are network namespaces that reach only each other.

As on Debian and Ubuntu, each resolves its own name to 127.0.1.1.
"""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.processes import BIN, finished, started, wait_for

pytestmark = pytest.mark.slow
UNSHARE = ["unshare", "--net", "--uts", "--mount"]
ADDRESSES = {"left": "10.99.0.1", "right": "10.99.0.2"}
MASTER = "spark://10.99.0.1:7077"
ADDING_UP = f"""
import socket, numpy
from pathlib import Path
from recsys.config.job import Training
from recsys.spark import start_spark
from recsys.training.workers import own_address, run_on_workers

def work(runtime):
    rank = ["left", "right"].index(socket.gethostname())
    return own_address(["left", "right"], rank), int(runtime.group.sum(numpy.ones(1))[0])

settings = {{"spark.master": "{MASTER}", "spark.ui.enabled": "false"}}
print(sorted(run_on_workers(start_spark(Path("spark.log"), settings), 2, Training(), 0, work)))
"""


@pytest.fixture
def left(tmp_path):
    """The start of a command that runs beside the master and one of the two workers."""
    if subprocess.run(f"{' '.join(UNSHARE)} ip link", shell=True, capture_output=True).returncode:
        pytest.skip("needs `ip`, and the right to make namespaces")
    with ExitStack() as stack:

        def start(name, command):
            return stack.enter_context(started(command, tmp_path, f"{name}.log"))

        def host(name):
            hosts = {"localhost": "127.0.0.1", **ADDRESSES, name: "127.0.1.1"}
            (tmp_path / name).write_text("".join(f"{ip} {each}\n" for each, ip in hosts.items()))
            named = f"hostname {name} && mount --bind {name} /etc/hosts && ip link set lo up"
            holder = start(name, [*UNSHARE, "sh", "-c", f"{named} && exec sleep infinity"])
            wait_for(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", holder)
            assert (
                Path(f"/proc/{holder.pid}/ns/net").readlink()
                != Path("/proc/self/ns/net").readlink()
            )
            return ["nsenter", "-t", str(holder.pid), *UNSHARE[1:], f"--wd={tmp_path}"]

        def daemon(name, kind, *arguments):
            command = [BIN / "spark-class", f"org.apache.spark.deploy.{kind}", *arguments]
            process = start(f"{name}-{kind}", [*on[name], *command])
            log = tmp_path / f"{name}-{kind}.log"
            wait_for(lambda: "Successfully started service" in log.read_text(), process)

        on = {name: host(name) for name in ADDRESSES}
        cable = "ip link add name left type veth peer name right"
        plugged = f"{cable} && ip link set dev right netns {on['right'][2]}"
        subprocess.run([*on["left"], "sh", "-c", plugged], check=True)
        for name, address in ADDRESSES.items():
            up = f"ip addr add {address}/24 dev {name} && ip link set dev {name} up"
            subprocess.run([*on[name], "sh", "-c", up], check=True)
        daemon("left", "master.Master", "--host", ADDRESSES["left"])
        for name in on:
            size = ["--cores", 1, "--memory", "1g", "--work-dir", tmp_path / f"{name}-work"]
            daemon(name, "worker.Worker", *size, MASTER)
        yield on["left"]


def test_workers_on_two_hosts_find_each_other(left, tmp_path):
    command = [*left, sys.executable, "-c", ADDING_UP]
    code, output = finished(started(command, tmp_path, PYSPARK_PYTHON=sys.executable))
    assert code == 0 and "[('10.99.0.1', 2), ('10.99.0.2', 2)]" in output, output
