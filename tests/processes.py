"""Servers on loopback and spark-submit jobs, which the tests start and end themselves."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, process, seconds=400):
    """The condition's first true value, as long as the process lives."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process.poll() is None, process.stdout and process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def family(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def listening(process):
    with suppress(psutil.Error):
        return {c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
    return set()


@contextmanager
def started(command, folder, log=None, **environment):
    """It and its children are killed afterwards. Without `log`, output can be read from it."""
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    with (folder / (log or os.devnull)).open("w") as file:
        process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | path | {name: str(value) for name, value in environment.items()},
            cwd=folder,
            stdout=file if log else subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        for member in family(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def serving(command, port, folder, **environment):
    with started(command, folder, f"server-{port}.log", **environment) as process:
        wait_for(lambda: answers(port), process)
        yield process


def submit(script, conf, *arguments, spark=()):
    job = ROOT / "jobs" / f"{script}.py"
    return started([BIN / "spark-submit", *spark, job, conf, *arguments], conf.parent)


def documented_options(cluster):
    """Those of the spark-submit line at the top of the shipped conf."""
    text = (ROOT / "conf" / "cluster" / f"{cluster}.conf").read_text()
    words = text.partition("spark-submit ")[2].partition(" jobs/")[0].split()
    return [ROOT / word if word.endswith(".conf") else word for word in words]


def finished(starting):
    """The exit code and the output."""
    with starting as process:
        output, _ = process.communicate(timeout=600)
    return process.returncode, output


def mlflow_server(folder, port, *options, **environment):
    store = ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    place = ["--host", "127.0.0.1", "--port", port, "--workers", 1]
    command = [
        BIN / "mlflow",
        "server",
        *store,
        "--artifacts-destination",
        folder / "served",
        *place,
        *options,
    ]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return serving(command, port, folder, **quiet, **environment)
