import pytest

from recsys.errors import CrossloopError
from recsys.publish.followers import Followers
from recsys.publish.pointer import Publisher
from recsys.workspace.folder import Pointer
from tests.publish.test_sinks import saved_lists
from tests.shop import tiny_shop


def publish(config):
    publisher = Publisher(config)
    with (workspace := publisher.workspace).locked():
        run = workspace.new_run("key")
        run.table("recommendations").mkdir(parents=True)
        saved_lists(run.table("recommendations"), run.id, ["u"])
        workspace.point(Pointer(run=run.id))
    publisher.mend()
    return run.id


def test_a_name_that_spark_redacts_keeps_its_table(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(Followers, "_move_alias", lambda *arguments: False)
    ours, theirs = (
        tiny_shop(tmp_path / f"{name} é", name=name, publish=[{"table": "Redacted"}]).config()
        for name in ("hourly", "nft-tokens")
    )
    for _ in range(2):
        assert publish(ours) == spark.sql("SELECT run_id FROM redacted").first()[0]
    with pytest.raises(CrossloopError, match="something else made it"):
        publish(theirs)
