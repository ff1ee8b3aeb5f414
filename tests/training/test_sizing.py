import sys
from functools import partial

import pytest

from recsys.errors import ConfigError
from recsys.models.ranking import ranker_type
from recsys.models.rating import RATERS, rater_type
from recsys.training import sizing
from recsys.training.sizing import Memory, Size, choose_workers, machine_memory, memory_of
from recsys.workspace.folder import Workspace
from tests.processes import finished, started
from tests.shop import night, tiny_shop

MILLION, GB, GIB = 10**6, 10**9, 2**30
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


def kind_of(name):
    return rater_type(name) if name in RATERS else ranker_type(name)


@pytest.fixture
def place(spark, tmp_path, monkeypatch):
    """By default with a driver of 10 GB and executors of 6, of which 1 is heap."""
    monkeypatch.setattr(sizing, "_counted", lambda _, at_most: at_most)
    shop = tiny_shop(tmp_path)

    def place(size, executors, models="unified", stated="null", gb=(10, 6), buckets=2520, **more):
        driver, executor = (Memory(each * GB, (each - 1) * GB) for each in gb)
        monkeypatch.setattr(sizing, "memory_of", lambda *_: driver)
        monkeypatch.setattr(sizing, "is_one_machine", lambda _: executors == "local")
        monkeypatch.setattr(sizing, "allocates_dynamically", lambda _: executors == "dynamic")
        monkeypatch.setattr(sizing, "_executors", lambda *_: (executors, executor))
        config = shop.config(f"training.workers={stated}")
        kinds = {name: kind_of(name) for name in models.split()}
        return choose_workers(config, kinds, size, buckets, lambda: None, lambda: spark, **more)

    return place


@pytest.fixture
def choose(place, monkeypatch):
    """The count for rows of so many GB, in a process of 1 GB."""
    monkeypatch.setattr(sizing, "RANKER_BYTES", Size(events=GB))
    monkeypatch.setattr(sizing, "PROCESS_BYTES", GB)
    return lambda rows, *rest, **more: place(Size(rows), *rest, **more).count


def test_the_fewest_workers_that_hold_the_rows(choose):
    assert [choose(rows, 20) for rows in (0, 8, 9, 40, 41, 80, 200)] == [1, 1, 3, 10, 11, 20, 20]
    assert choose(9, 2) == 2


def test_training_goes_to_the_executors_if_only_they_have_gpus(place, choose, monkeypatch):
    monkeypatch.setattr(sizing, "only_executors_have_gpus", lambda _: True)
    placed = [place(Size(rows), 20) for rows in (0, 4, 8)]
    assert [(each.count, each.for_gpu) for each in placed] == [(1, True), (1, True), (2, True)]
    assert placed[0].takes(kind_of("listwise-mf"))
    assert not place(Size(8), 20, "listwise-mf").for_gpu
    assert not place(Size(0), 20, stated=1).for_gpu


def test_workers_take_whole_buckets(choose):
    assert choose(9, 20, buckets=4) == 4  # one of three would have half the rows
    assert choose(30, 20, buckets=4) == 4
    assert choose(12, 3, buckets=4) == 2
    with pytest.raises(ConfigError, match="users enough for only 4 workers"):
        choose(60, 20, buckets=4)


def test_rows_that_might_fit_the_driver_are_not_refused(choose):
    assert {choose(19, executors) for executors in ("local", "dynamic", 1)} == {1}
    assert choose(19, 20, "listwise-mf") == 1


@pytest.mark.parametrize(
    ("rows", "executors", "model", "cause"),
    [
        (21, "local", "unified", "22.0 GB, where the driver has 10.0 GB.*Spark is local"),
        (21, "dynamic", "unified", "spark.dynamicAllocation.enabled=false"),
        (241, 20, "unified", r"too few or too small \(20 of 6.0 GB\)"),
        (21, 20, "listwise-mf", "listwise-mf.*cannot train on executors.*ranking.model"),
    ],
)
def test_a_refusal_names_its_cause_and_yields_to_a_number(choose, rows, executors, model, cause):
    with pytest.raises(ConfigError, match=f"^training.workers: .*{cause}"):
        choose(rows, executors, model)
    assert [choose(rows, executors, model, stated) for stated in (1, 7)] == [1, 7]


@pytest.mark.parametrize(
    ("model", "size", "gb"),
    [
        ("unified", Size(10 * MILLION, 0, MILLION, 200_000, MILLION), 5.0),
        ("unified", Size(9 * MILLION, 0, 2_300_000, 2 * MILLION, 20_000), 2.0),
        ("rlt", Size(0, 10 * MILLION, 0, 200_000, MILLION), 5.3),
    ],
)
def test_the_estimate_gives_the_measured_peaks(place, model, size, gb):
    assert f"takes about {gb} GB" in place(size, "local", model, gb=(1.9, 0)).note


def test_items_and_users_count_however_few_the_rows(place):
    few_rows = partial(Size, 2 * MILLION, 2 * MILLION, 0, 200_000)
    for model in ("rlt", "unified", "listwise-mf"):
        stays = place(few_rows(3 * MILLION), "local", model, gb=(8, 0))
        assert stays.count == 1 and "training.workers" in stays.note
    assert place(few_rows(MILLION), 8, gb=(1.4, 16)).count == 2
    assert place(Size(users=50 * MILLION), 8, gb=(1.4, 16)).count == 2
    with pytest.raises(ConfigError, match="Training unified"):
        place(few_rows(30 * MILLION), "local", gb=(8, 0))
    assert place(few_rows(30 * MILLION), "local", "pop", gb=(8, 0)) == sizing.ON_THE_DRIVER


def test_only_unnamed_models_that_need_the_driver_are_left_out(place):
    size, usual = Size(300 * MILLION, 0, 0, 5 * MILLION, 100_000), ["pop", "timepop", "trend-cf"]
    evaluating = partial(place, size, 16, " ".join(["unified", *usual]), chosen_by="--models")
    for stated in ("null", 4):
        workers = evaluating(stated, optional=usual, gb=(16, 8))
        assert workers.count > 1 and workers.left_out == ("trend-cf",)
        assert "trend-cf. Name one in --models" in workers.note
    assert evaluating(1, optional=usual) == sizing.ON_THE_DRIVER
    assert evaluating(4) == sizing.Workers(4)
    with pytest.raises(ConfigError, match=r"Training trend-cf.*--models"):
        evaluating()


def test_a_run_stops_after_ingest_and_counts_repeated_rows_once(spark, tmp_path, monkeypatch):
    shop = tiny_shop(tmp_path)
    shop.frames["interactions"].loc[[*range(360)] * 10].to_csv(tmp_path / "interactions.csv")
    monkeypatch.setattr(sizing, "POPULARITY_BYTES", Size(events=GB))
    monkeypatch.setattr(sizing, "machine_memory", lambda: 100 * GB)
    with pytest.raises(ConfigError, match=r"training\.workers: Training timepop takes about 3\d\d"):
        shop.run(**night(31))
    (stopped,) = Workspace(shop.config()).runs()
    assert list(stopped.record.seconds) == ["ingest"]
    assert shop.run(**night(31), until="topics").run.id == stopped.id
    monkeypatch.setattr(sizing, "machine_memory", lambda: 300 * GB)
    assert shop.run(**night(31), until="train").run.id == stopped.id


@pytest.mark.slow
def test_popularity_on_workers_gives_the_drivers_lists(spark, tmp_path):
    lists = []
    for workers in (1, 2):
        settings = {"ranking": {"model": "pop"}, "training": {"workers": workers}}
        shop = tiny_shop(tmp_path / str(workers), **settings)
        record = shop.run(**night(31)).run.record
        assert record.parameters["ranking"]["workers"] == workers and record.validation
        lists.append(shop.table().drop(columns="run_id"))
    assert len(lists[0]) and lists[0].equals(lists[1])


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
    assert any("`training.workers: 2`" in note for note in record.notes)
