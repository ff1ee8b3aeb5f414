"""A standalone master with two workers that lack the package, and a real MLflow server."""

import json
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, suppress

import mlflow
import pandas as pd
import psutil
import pytest

from recsys.workspace.folder import Workspace
from tests.processes import (
    BIN,
    LOOPBACK,
    documented_options,
    family,
    finished,
    free_port,
    listening,
    mlflow_server,
    serving,
    submit,
    wait_for,
)
from tests.shop import AS_OF, assert_live, quick_shop

pytestmark = pytest.mark.slow


@pytest.fixture
def bare_python(tmp_path):
    """It has Crossloop's dependencies, but not Crossloop."""
    folder = tmp_path / "bare"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin" / "python"
    assert subprocess.run(
        [python, "-c", "import recsys"], cwd=folder, capture_output=True
    ).returncode
    return python


@pytest.fixture
def cluster(tmp_path):
    """The master's URL and the workers. Each declares a GPU, which Spark takes on trust."""
    gpus = tmp_path / "gpus.json"
    gpus.write_text(
        json.dumps(
            [{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": ["0"]}]
        )
    )
    declared = f"-Dspark.worker.resource.gpu.amount=1 -Dspark.worker.resourcesFile={gpus}"
    with ExitStack() as stack:

        def daemon(kind, port, *arguments):
            place = ["--host", "127.0.0.1", "--port", port, "--webui-port", free_port()]
            command = [BIN / "spark-class", f"org.apache.spark.deploy.{kind}", *place, *arguments]
            options = {
                "SPARK_WORKER_OPTS": declared,
                "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
            }
            return stack.enter_context(
                serving(command, port, tmp_path, SPARK_LOCAL_IP="127.0.0.1", **options)
            )

        port = free_port()
        daemon("master.Master", port)
        url, size = f"spark://127.0.0.1:{port}", ["--cores", 1, "--memory", "1g"]
        yield (
            url,
            [
                daemon(
                    "worker.Worker", free_port(), *size, "--work-dir", tmp_path / f"worker{n}", url
                )
                for n in range(2)
            ],
        )


def running(worker, name):
    found = []
    for process in family(worker)[1:]:
        with suppress(psutil.Error):
            found += [process] if name in " ".join(process.cmdline()) else []
    return found


def in_a_group(worker):
    """Its Python tasks that have joined torch.distributed. Their parent listens for Spark."""
    daemons = running(worker, "pyspark.daemon")
    return [each for each in daemons if listening(each) and each.parent() in daemons]


def test_two_workers_a_killed_executor_and_a_killed_training_worker(
    tmp_path, bare_python, cluster, monkeypatch
):
    (master, workers), port = cluster, free_port()
    tracking = f"http://127.0.0.1:{port}"
    shop = quick_shop(tmp_path / "shop", training={"workers": 2}, mlflow={"tracking_uri": tracking})
    settings = {
        "spark.master": master,
        "spark.archives": "",
        "spark.pyspark.python": bare_python,
        "spark.pyspark.driver.python": sys.executable,
        "spark.executor.cores": 1,
        "spark.executor.memory": "1g",
        "spark.executor.resource.gpu.amount": 1,
        "spark.sql.shuffle.partitions": 4,
    }
    defaults = ["spark.driver.host 127.0.0.1", "spark.ui.enabled false"]
    (tmp_path / "spark-defaults.conf").write_text("\n".join(defaults))
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    options = documented_options("standalone")
    options += [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]

    def stages_done():
        return [stage for run in Workspace(shop.config()).runs() for stage in run.record.seconds]

    with mlflow_server(tmp_path, port):
        with submit("nightly", shop.conf, "--as-of", AS_OF, spark=options) as job:
            wait_for(lambda: "topics" in stages_done(), job)
            running(workers[0], "CoarseGrainedExecutorBackend")[0].kill()
            (trainer,) = wait_for(lambda: in_a_group(workers[1]), job)
            assert listening(trainer) <= LOOPBACK
            trainer.kill()
            output, _ = job.communicate(timeout=120)  # far below torch's own timeout
        assert job.returncode == 1 and "Error: Spark failed" in output, output
        assert stages_done()[-1] == "neighbourhoods" and shop.live is None

        code, output = finished(submit("nightly", shop.conf, "--as-of", AS_OF, spark=options))
        assert code == 0, output
        assert_live(shop, shop.live)
        record = shop.live.record
        assert (
            record.parameters["ranking"]["workers"] == record.parameters["rating"]["workers"] == 2
        )
        assert record.validation["ndcg_existing"].difference.low > 0
        assert record.validation["rmse"].difference.mean < 0

        mlflow.set_tracking_uri(tracking)
        try:
            model = mlflow.pyfunc.load_model("models:/shop@champion")
        finally:
            mlflow.set_tracking_uri(None)
        batch = shop.table().sort_values("rank").groupby("user")["item"].agg(list)
        assert (
            model.predict(pd.DataFrame({"user": batch.index}))["items"].tolist() == batch.tolist()
        )
