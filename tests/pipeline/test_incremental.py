"""A night that starts from the night before."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from recsys.etl.store import FeatureStore
from recsys.pipeline.fingerprint import lineage, run_to_start_from
from recsys.serving.artifact import Artifact
from recsys.serving.text_model import COUNT_UNIT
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


def test_late_corrected_and_deleted_posts_count_that_night(nights):
    shop, _, second = nights
    store, posts = FeatureStore(second.features), shop.before("posts")
    user, users = store.index.user_numbers(posts["user"].tolist()), store.snapshot().users
    expected = store.text_model.encode(1, posts["text"].tolist(), [None] * len(posts))
    by_user = np.equal.outer(np.arange(len(users)), user)
    for stored, of_posts in zip((users.topics, users.terms), expected, strict=True):
        found = np.zeros((len(users), of_posts.shape[1]))
        np.add.at(found, (stored.user, stored.feature), stored.count)
        assert found.any()
        np.testing.assert_allclose(found, by_user @ of_posts.toarray() * COUNT_UNIT, atol=1e-4)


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
