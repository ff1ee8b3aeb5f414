import numpy as np
import pytest

from recsys import datasets
from recsys.errors import CrossloopError
from recsys.spark.tasks import run_tasks

TYPES = {"user": "i4", "value": "f8"}


def write(spark, folder, users, values, n_buckets):
    rows = {"user": np.array(users), "value": np.array(values)}
    with datasets.writing(spark, folder, TYPES) as table:

        def of_bucket(bucket):
            own = rows["user"] % n_buckets == bucket
            table.write("0", {name: column[own] for name, column in rows.items()}, bucket)

        run_tasks(spark, lambda buckets: list(map(of_bucket, buckets)), [range(n_buckets)])
    return folder


@pytest.fixture
def folder(spark, tmp_path):
    return write(
        spark, tmp_path / "a dataset", np.arange(99, -1, -1) % 10, np.arange(-99, 1) / 2, 3
    )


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
    context = spark.sparkContext
    context.setJobGroup("many buckets", "")
    write(spark, tmp_path / "many", range(40), range(40), 40)
    context.setLocalProperty("spark.jobGroup.id", None)
    tracker = context.statusTracker()
    jobs = map(tracker.getJobInfo, tracker.getJobIdsForGroup("many buckets"))
    tasks = [tracker.getStageInfo(stage).numTasks for job in jobs for stage in job.stageIds]
    assert max(tasks) <= context.defaultParallelism
    with petastorm.make_batch_reader(f"file://{tmp_path}/many", reader_pool_type="dummy") as reader:
        assert sorted(user for batch in reader for user in batch.user) == list(range(40))


def test_an_empty_dataset(spark, tmp_path):
    assert datasets.count_rows(write(spark, tmp_path / "none", [], [], 2)) == 0
    assert datasets.read_dataset(tmp_path / "none", TYPES)["user"].tolist() == []


@pytest.mark.parametrize(
    "damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"PAR1")]
)
def test_a_lost_or_truncated_file_is_never_read_as_fewer_rows(folder, damage):
    damage(max(folder.rglob("*.parquet")))
    with pytest.raises(CrossloopError, match="is damaged"):
        datasets.read_dataset(folder, TYPES)
