"""A night that starts from the night before."""

from datetime import date, timedelta

import pandas as pd
import pytest

from recsys.etl import topics
from recsys.etl.store import DAILY_COUNTS, FeatureStore
from recsys.ingest import open_inputs
from recsys.models.base import Runtime
from recsys.pipeline.feature_stages import FeatureStages
from recsys.pipeline.fingerprint import lineage, run_to_start_from
from recsys.serving.artifact import Artifact
from recsys.workspace.folder import Pointer, Workspace
from tests.shop import AS_OF, Shop, assert_live, quick_shop, tiny_shop

LEAVER = "1205640308657491975"


@pytest.fixture(scope="module")
def nights(spark, tmp_path_factory):
    """Between the two, a user leaves, one joins, and old posts come late, change and go."""
    shop = quick_shop(tmp_path_factory.mktemp("nights"))
    first = shop.run(as_of=AS_OF - timedelta(days=1)).run
    frames = {
        name: rows[rows["user"] != LEAVER] if "user" in rows else rows
        for name, rows in shop.frames.items()
    }
    posts = frames["posts"] = (
        frames["posts"].sort_values("time", ignore_index=True).drop(index=[0, 1])
    )
    posts.loc[2, "text"] = posts.loc[500, "text"]
    late = posts.loc[[3, 4]].assign(user=["0 joins", posts.loc[4, "user"]])
    frames["posts"] = pd.concat([posts, late])
    frames["items"] = frames["items"].replace({frames["items"]["title"][3]: "Sourdough"})
    shop = Shop.write(shop.folder, frames, shop.conf.read_text())
    return shop, first, shop.run().run


def test_topics_stay_and_both_models_go_on_from_the_champion(nights):
    shop, first, second = nights
    assert_live(shop, second)
    assert (second.record.started_from, second.record.refitted) == (first.id, first.record.as_of)
    for name in ("topics.safetensors", "terms.parquet"):
        assert (second.model / name).read_bytes() == (first.model / name).read_bytes()
    for curve in ("ranking.loss", "rating.stage_1_train_rmse"):
        assert len(second.record.curves[curve]) < len(first.record.curves[curve])
    assert set(shop.table().query("user == '0 joins'")["basis"]) == {"source"}
    assert second.record.validation["ndcg_existing"].difference.low > 0


def test_late_corrected_and_deleted_posts_give_the_counts_of_inferring_everything(nights, spark):
    shop, _, second = nights
    store, keys = FeatureStore(second.features), ["user", "network", "day", "is_topic", "feature"]
    stages = FeatureStages(
        shop.config(), open_inputs(spark, second.inputs), AS_OF, store, Runtime(), True
    )
    everything = topics.daily_counts(stages.documents, store.text_model)
    found, expected = (
        rows.toPandas().groupby(keys).sum()
        for rows in (store.daily(spark, DAILY_COUNTS), everything)
    )
    pd.testing.assert_frame_equal(found, expected)


def test_only_changed_days_are_inferred(spark):
    def documents(*rows):
        return spark.createDataFrame(
            [(user, 1, day, text, None) for user, day, text in rows],
            "user int, network int, day int, text string, item string",
        )

    before = documents((0, 1, "same"), (0, 2, "old"), (0, 3, "kept"), (0, 3, "gone"))
    now = documents((5, 1, "same"), (5, 2, "new"), (5, 3, "kept"), (5, 4, "same"))
    counts = spark.createDataFrame(
        [(0, 1, day, False, 9, 1) for day in (1, 2, 3)], topics.DAILY_COUNTS
    )
    new, kept = topics.split_by_novelty(
        now, topics.day_digests(now), topics.day_digests(before), counts
    )
    assert sorted(row.day for row in new.collect()) == [2, 3, 4]
    assert list(map(tuple, kept.collect())) == [(5, 1, 1, False, 9, 1)]


def test_a_removed_user_leaves_no_id_row_or_vector(nights):
    shop, first, second = nights

    def mentions(run):
        tables = (pd.read_parquet(file).astype(str) for file in run.folder.rglob("*.parquet"))
        return sum((table == LEAVER).any(axis=None) for table in tables)

    assert mentions(first) and not mentions(second)
    artifact, events = Artifact(second.model), shop.before("interactions")
    assert len(artifact.arrays("rater")["first.user_vectors"]) == len(artifact.index.users)
    assert artifact.rated["users"].sum() == events["user"].nunique()
    assert len(pd.read_parquet(second.model / "state" / "ratings")) == len(
        events.groupby(["user", "item"])
    )


def test_which_run_a_night_starts_from(tmp_path):
    config = tiny_shop(tmp_path).config()
    workspace = Workspace(config)

    def run(day, **facts):
        dates = {"as_of": date(2025, 1, day), "refitted": date(2025, 1, 10)}
        return workspace.update(workspace.new_run(""), lineage=lineage(config), **dates, **facts)

    def start(day, **facts):
        found = run_to_start_from(workspace, config, run(day, **facts))
        return found and found.id

    assert start(11) is None
    before = run(11)
    live = run(12, started_from=before.id)
    workspace.point(Pointer(run=live.id))
    assert [start(day) for day in (11, 12, 13, 16, 17)] == [None, before.id, live.id, live.id, None]
    assert start(13, full=True) is None
    workspace.update(live, lineage="other settings")
    assert start(13) is None


def test_paths_and_rules_keep_the_lineage_and_what_is_learned_does_not(shop):
    own = lineage(shop.config())
    for change in ("inputs.interactions.path=today.csv", "rules.deny=['i1']", "top_n=5"):
        assert lineage(shop.config(change)) == own
    for change in ("topics.count=9", "ranking.settings.hidden=8", "inputs.sources={}"):
        assert lineage(shop.config(change)) != own
