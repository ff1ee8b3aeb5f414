import sys

import pytest

from recsys.errors import ConfigError
from recsys.models.ranking import ranker_type
from recsys.training import sizing
from recsys.training.sizing import Memory, Size, choose_workers, machine_memory, memory_of
from recsys.workspace.folder import Workspace
from tests.processes import finished, started
from tests.shop import night, tiny_shop

GB, GIB = 10**9, 2**30
YARN = {"spark.master": "yarn", "spark.driver.memory": "4g", "spark.executor.memory": "10240"}
DEPLOYED = {"spark.submit.deployMode": "cluster"}


@pytest.mark.parametrize(
    ("role", "conf", "total", "heap"),
    [
        ("driver", {"spark.master": "local[*]"}, 64, 1),
        ("driver", YARN, 64, 4),
        ("driver", YARN | DEPLOYED, 4.4, 4),
        ("driver", YARN | DEPLOYED | {"spark.driver.memoryOverhead": "12G"}, 16, 4),
        ("driver", YARN | DEPLOYED | {"spark.master": "k8s://https://api"}, 5.6, 4),
        ("driver", YARN | DEPLOYED | {"spark.driver.memory": "1024mb"}, 1.375, 1),
        ("executor", YARN | {"spark.executor.pyspark.memory": "2g"}, 13, 10),
        ("executor", YARN | {"spark.executor.memoryOverheadFactor": "9"}, 64, 10),
        ("executor", YARN | {"spark.master": "spark://master:7077"}, 64, 10),
    ],
)
def test_a_container_has_its_heap_and_its_overhead(role, conf, total, heap):
    assert memory_of(role, conf, 64 * GIB) == pytest.approx((total * GIB, (total - heap) * GIB))


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/pod/job", {"pod/job/memory.max": "max", "pod/memory.max": 5000, "memory.max": 6000}),
        ("0::/", {"memory.max": 5000}),
        ("5:cpu:/a\n4:memory:/not/mounted", {"memory/memory.limit_in_bytes": 5000}),
    ],
)
def test_the_tightest_control_group_counts(tmp_path, groups, limits):
    assert machine_memory(tmp_path) > GB
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine_memory(tmp_path) == 5000


@pytest.fixture
def choose(spark, tmp_path, monkeypatch):
    """For rows of so many GB, with a driver of 10 GB and executors of 6, of which 1 is heap."""
    monkeypatch.setattr(sizing, "RANKER_BYTES", Size(events=GB))
    monkeypatch.setattr(sizing, "PROCESS_BYTES", GB)
    monkeypatch.setattr(sizing, "memory_of", lambda *_: Memory(10 * GB, 9 * GB))
    monkeypatch.setattr(sizing, "_counted", lambda _, at_most: at_most)
    shop = tiny_shop(tmp_path)

    def choose(rows, executors, model="unified", stated="null"):
        monkeypatch.setattr(sizing, "is_one_machine", lambda _: executors == "local")
        monkeypatch.setattr(sizing, "allocates_dynamically", lambda _: executors == "dynamic")
        monkeypatch.setattr(sizing, "_executors", lambda *_: (executors, Memory(6 * GB, 5 * GB)))
        config, models = shop.config(f"training.workers={stated}"), {model: ranker_type(model)}
        return choose_workers(config, models, Size(rows), lambda: None, lambda: spark).count

    return choose


def test_the_fewest_workers_that_hold_the_rows(choose):
    assert [choose(rows, 20) for rows in (0, 8, 9, 40, 41, 80, 240)] == [1, 1, 3, 10, 11, 20, 20]
    assert choose(9, 2) == 2


def test_rows_that_might_fit_the_driver_are_not_refused(choose):
    assert {choose(20, executors) for executors in ("local", "dynamic", 1)} == {1}
    assert choose(20, 20, "listwise-mf") == 1


@pytest.mark.parametrize(
    ("rows", "executors", "model", "cause"),
    [
        (21, "local", "unified", "22.0 GB, where the driver has 10.0 GB.*Spark is local"),
        (21, "dynamic", "unified", "spark.dynamicAllocation.enabled=false"),
        (241, 20, "unified", r"too few or too small \(20 of 6.0 GB\)"),
        (21, 20, "listwise-mf", "listwise-mf.*cannot train on executors"),
    ],
)
def test_a_refusal_names_its_cause_and_yields_to_a_number(choose, rows, executors, model, cause):
    with pytest.raises(ConfigError, match=f"^training.workers: .*{cause}"):
        choose(rows, executors, model)
    assert [choose(rows, executors, model, stated) for stated in (1, 7)] == [1, 7]


def test_a_run_stops_after_ingest_and_counts_repeated_rows_once(spark, tmp_path, monkeypatch):
    shop = tiny_shop(tmp_path)
    shop.frames["interactions"].loc[[*range(360)] * 10].to_csv(tmp_path / "interactions.csv")
    monkeypatch.setattr(sizing, "RANKER_BYTES", Size(events=GB))
    monkeypatch.setattr(sizing, "machine_memory", lambda: 100 * GB)
    with pytest.raises(ConfigError, match=r"training\.workers: Training timepop takes about 3\d\d"):
        shop.run(**night(31))
    (stopped,) = Workspace(shop.config()).runs()
    assert list(stopped.record.seconds) == ["ingest"]
    assert shop.run(**night(31), until="topics").run.id == stopped.id
    monkeypatch.setattr(sizing, "machine_memory", lambda: 300 * GB)
    assert shop.run(**night(31), until="train").run.id == stopped.id


MOVING = """
import sys
from recsys.cli import main
from recsys.training import sizing

real, tiny = sizing.memory_of, sizing.Memory(1, 1)
sizing.memory_of = lambda role, *rest: tiny if role == "driver" else real(role, *rest)
sizing.PROCESS_BYTES = 0
main(["run", sys.argv[1]])
"""


@pytest.mark.slow
def test_training_moves_to_real_executors(tmp_path):
    cluster = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.pyspark.python": sys.executable,
        "spark.sql.shuffle.partitions": 2,
    }
    shop = tiny_shop(tmp_path, ranking={"model": "unified"}, spark=cluster)
    command = [sys.executable, "-c", MOVING, shop.conf]
    code, output = finished(started(command, tmp_path, SPARK_LOCAL_IP="127.0.0.1"))
    assert code == 0, output
    record = shop.live.record
    assert record.parameters["ranking"]["workers"] == 2
    assert "`training.workers: 2`" in record.notes[-1]
