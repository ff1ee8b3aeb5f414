import pandas as pd
import pytest

from recsys.errors import InputError
from recsys.publish.pointer import Outcome
from tests.shop import AS_OF, ODD_IDS, SILENT_USER, WITHDRAWN, Shop, tiny_shop


def available(shop):
    items = shop.frames["items"]
    return set(items["item"][items["released"] < AS_OF]) - set(WITHDRAWN)


def test_every_user_gets_available_items_that_they_have_not_had(shop):
    lists, events = shop.table(), shop.before("interactions")
    everyone = {*events["user"], *shop.before("posts")["user"], SILENT_USER}
    assert set(lists["user"]) == everyone >= set(ODD_IDS.values())
    assert set(lists["item"]) <= available(shop)
    assert lists.merge(events, on=["user", "item"]).empty
    for _, own in lists.sort_values("rank").groupby("user"):
        assert own["rank"].tolist() == list(range(1, 11))
        assert own["score"].is_monotonic_decreasing and own["item"].is_unique
    assert lists["predicted_rating"].between(1, 5).all()
    assert set(zip(lists["run_id"], lists["as_of"], strict=True)) == {(shop.live.id, AS_OF)}


def test_the_basis_says_what_a_list_rests_on(shop):
    basis, events = shop.table().groupby("user")["basis"].first(), shop.before("interactions")
    new = set(shop.before("posts")["user"]) - set(events["user"])
    assert set(basis[list(new)]) == {"source"}
    assert basis[SILENT_USER] == "popular"
    assert basis[events["user"].mode()[0]] == "history"


def test_the_default_models_beat_their_baselines_in_validation(shop):
    validation = shop.live.record.validation
    assert validation["ndcg_existing"].difference.low > 0
    assert validation["ndcg_new"].difference.mean > 0
    assert validation["rmse"].difference.mean < 0


def test_similar_items_are_jaccard_neighbours_that_are_available(shop):
    users = shop.before("interactions").groupby("item")["user"].agg(set)
    similar = shop.table("similar_items")
    assert set(similar["similar_item"]) <= available(shop)
    sizes = similar.groupby("item").size()
    assert sizes.max() == 10 and set(sizes[list(available(shop))]) == {10}
    for row in similar.dropna().itertuples():
        one, other = users[row.item], users[row.similar_item]
        assert len(one & other) >= 2
        assert row.similarity == pytest.approx(len(one & other) / len(one | other))


def test_each_items_topics_add_up_to_one(shop):
    totals = shop.table("item_topics").groupby("item")["weight"].sum()
    assert set(totals.index) >= available(shop)
    assert totals.to_numpy() == pytest.approx(1, abs=1e-3)


def test_later_rows_row_order_and_partitioning_change_nothing(shop, spark, tmp_path):
    items = shop.frames["items"]
    earlier = {
        **shop.frames,
        **{name: shop.before(name) for name in ("interactions", "posts")},
        "items": items[items["released"] < AS_OF],
    }
    assert all(
        len(earlier[name]) < len(shop.frames[name]) for name in ("interactions", "posts", "items")
    )
    other = Shop.write(tmp_path, {name: rows[::-1] for name, rows in earlier.items()})
    partitions = spark.conf.get("spark.sql.shuffle.partitions")
    spark.conf.set("spark.sql.shuffle.partitions", "3")
    try:
        other.run()
    finally:
        spark.conf.set("spark.sql.shuffle.partitions", partitions)
    for name in ("recommendations", "similar_items", "bought_together", "item_topics"):
        ours, theirs = (each.table(name).drop(columns="run_id") for each in (shop, other))
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_a_rerun_does_nothing(shop):
    before, result = shop.live, shop.run()
    assert result.outcome == Outcome.UNCHANGED
    assert result.run == before.with_facts(last_run_at=result.run.record.last_run_at)


def test_without_time_and_with_a_user_who_had_everything(spark, tmp_path):
    shop = tiny_shop(tmp_path, ranking={})
    glutton = pd.DataFrame({"user": "all", "item": [f"i{n}" for n in range(50)]})
    nearly = glutton[3:].assign(user="nearly all")
    pd.concat([shop.frames["interactions"], glutton, nearly]).to_csv(tmp_path / "interactions.csv")
    result = shop.run("inputs.interactions.columns.time=null", as_of=None)
    assert result.run.record.parameters["ranking"]["model"] == "listwise-mf"
    lengths = shop.table()["user"].value_counts()
    assert "all" not in lengths and lengths["nearly all"] == 3 and lengths["u1"] == 10


def test_days_end_at_midnight_in_the_time_zone(spark, tmp_path):
    shop = tiny_shop(tmp_path, timezone="Asia/Tokyo")
    with (tmp_path / "interactions.csv").open("a") as file:
        file.write("in time,i1,2025-01-30T14:59:59Z\ntoo late,i1,2025-01-30T15:00:00Z\n")
    record = shop.run(as_of=pd.Timestamp("2025-01-31").date(), until="ingest").run.record
    assert record.sizes["users"] == 13
    assert str(shop.run(as_of=None, until="ingest").run.record.as_of) == "2025-02-01"
    with pytest.raises(InputError, match="no row before 2025-01-01"):
        shop.run(as_of=pd.Timestamp("2025-01-01").date())


def test_a_source_without_text_serves_new_users(shop, tmp_path):
    clicks = shop.frames["posts"].assign(page=lambda rows: rows["text"].str.split()).explode("page")
    other = Shop.write(tmp_path, {**shop.frames, "posts": clicks.drop(columns="text")})
    result = other.run(
        "inputs.sources.forum.columns={user: user, time: time, item: page}",
        "inputs.items=null",
        "rating.model=none",
    )
    assert not result.run.table("item_topics").exists()
    assert result.run.record.lists.by_basis["source"] > 10
    assert result.run.record.validation["ndcg_new"].difference.mean > 0


def test_item_ids_that_match_no_interaction_are_refused(spark, tmp_path):
    (tmp_path / "items.csv").write_text("item\ni1.0\ni2.0\n")
    with pytest.raises(InputError, match=r"ids are like 'i1\.0', and those are like 'i1'"):
        tiny_shop(tmp_path).run("inputs.items={path: items.csv, columns: {item: item}}")
