import numpy as np
import pytest
from pyspark.sql import functions as F

from recsys import datasets
from recsys.errors import CrossloopError

TYPES = {"user": "i4", "value": "f8"}


@pytest.fixture
def folder(spark, tmp_path):
    rows = spark.range(100).selectExpr("id % 10 AS user", "-id / 2 AS value")
    by_user = rows.repartition("user")
    datasets.write_dataset(by_user, tmp_path / "a dataset", TYPES, F.expr("user % 3"), list(TYPES))
    return tmp_path / "a dataset"


def test_both_engines_read_every_row_in_the_order_written(folder, monkeypatch):
    first = datasets.read_dataset(folder, TYPES)
    monkeypatch.setattr(datasets, "ENGINE", "pyarrow")
    for columns in (first, datasets.read_dataset(folder, TYPES)):
        assert columns["value"][columns["user"] == 4].tolist() == list(np.arange(-94, 0, 10) / 2)
        assert sorted(columns["value"]) == list(np.arange(-99, 1) / 2)


def test_shards_share_out_the_rows_and_may_be_empty(folder):
    shards = [datasets.read_dataset(folder, TYPES, buckets) for buckets in ([0, 2], [1], [7])]
    assert [set(shard["user"] % 3) for shard in shards] == [{0, 2}, {1}, set()]
    assert sum(len(shard["user"]) for shard in shards) == 100


def test_petastorm_itself_knows_the_dataset(folder):
    metadata = pytest.importorskip("petastorm.etl.dataset_metadata")
    assert set(metadata.get_schema_from_dataset_url(f"file://{folder}").fields) == set(TYPES)


def test_many_buckets_take_few_tasks_and_petastorm_knows_each(spark, tmp_path):
    petastorm = pytest.importorskip("petastorm")
    rows, context = spark.range(40).selectExpr("id AS user", "id AS value"), spark.sparkContext
    context.setJobGroup("many buckets", "")
    datasets.write_dataset(rows.coalesce(1), tmp_path / "many", TYPES, F.col("user"))
    context.setLocalProperty("spark.jobGroup.id", None)
    tracker = context.statusTracker()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup("many buckets"))
    tasks = [tracker.getStageInfo(stage).numTasks for job in jobs for stage in job.stageIds]
    assert max(tasks) <= context.defaultParallelism
    with petastorm.make_batch_reader(f"file://{tmp_path}/many", reader_pool_type="dummy") as reader:
        assert sorted(user for batch in reader for user in batch.user) == list(range(40))


def test_an_empty_dataset(spark, tmp_path):
    rows = spark.range(5).selectExpr("id AS user", "id AS value").where("user > 9")
    assert datasets.write_dataset(rows, tmp_path / "none", TYPES) == 0
    assert datasets.read_dataset(tmp_path / "none", TYPES)["user"].tolist() == []


@pytest.mark.parametrize(
    "damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"PAR1")]
)
def test_a_lost_or_truncated_file_is_never_read_as_fewer_rows(folder, damage):
    damage(max(folder.rglob("*.parquet")))
    with pytest.raises(CrossloopError, match="is damaged"):
        datasets.read_dataset(folder, TYPES)
