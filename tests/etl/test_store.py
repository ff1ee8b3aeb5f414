"""What training reads back, against pandas on the input files."""

import numpy as np
import pandas as pd
import pytest

from recsys.data.holdout import hold_out
from recsys.data.neighbours import RANKING_CUT, jaccard_rows
from recsys.data.snapshot import TARGET
from recsys.etl.store import FeatureStore
from recsys.serving.text_model import COUNT_UNIT
from recsys.text import words
from tests.shop import AS_OF


@pytest.fixture(scope="module")
def store(shop):
    return FeatureStore(shop.live.folder / "features")


@pytest.fixture(scope="module")
def posts(shop, store):
    rows = shop.before("posts")
    age = (pd.Timestamp(AS_OF, tz="UTC") - rows["time"].dt.floor("D")).dt.days - 1
    return rows.assign(user=store.index.user_numbers(rows["user"]), interval=age // 14)


def test_term_counts_per_interval(store, posts):
    terms = pd.DataFrame(vars(store.snapshot().users.terms))
    terms["word"] = np.array(store.text_model.terms)[terms["feature"]]
    expected = posts.assign(word=posts["text"].map(words)).explode("word")
    keys = ["user", "interval", "word"]
    assert terms.set_index(keys)["count"].to_dict() == expected.groupby(keys).size().to_dict()


def test_each_post_adds_one_to_its_intervals_topics(store, posts):
    topics = pd.DataFrame(vars(store.snapshot().users.topics))
    totals, expected = (rows.groupby(["user", "interval"]) for rows in (topics, posts))
    assert totals["count"].sum().to_dict() == pytest.approx(expected.size().to_dict(), rel=1e-3)


def test_rows_come_sorted_as_the_models_expect(store):
    users = store.snapshot().users
    for rows, keys in [
        (users.events, ["user", "time", "item"]),
        (users.terms, ["user", "domain", "interval", "feature"]),
        (store.rating_data().ratings, ["user", "item"]),
    ]:
        index = pd.DataFrame(vars(rows)).set_index(keys).index
        assert index.is_monotonic_increasing and index.is_unique


def test_the_catalogue_has_each_titles_words_and_topics(store):
    catalogue, titles = store.snapshot().catalogue, store.index.items["title"].to_pylist()
    topics, terms = store.text_model.encode(TARGET, titles, [None] * len(titles))
    assert catalogue.topics.any()
    assert catalogue.topics == pytest.approx(topics.toarray() * COUNT_UNIT)
    assert catalogue.terms.toarray() == pytest.approx(terms.toarray() * COUNT_UNIT)


def test_the_ranker_and_the_rater_each_read_their_own_neighbours(store):
    data, n_items = store.snapshot(), len(store.index.items)
    pairs = data.users.matrix(n_items, np.ones(len(data.users.events)))
    for found, cut in [(data.neighbours(), RANKING_CUT), (store.rating_data().neighbours, [1000])]:
        np.testing.assert_equal(vars(found), vars(jaccard_rows(pairs, np.arange(n_items), *cut)))


def test_a_sample_of_the_source_rows_is_whole_for_its_users_and_only_they_are_validated(
    store, monkeypatch
):
    whole = store.snapshot(samples_sources=True)
    monkeypatch.setattr("recsys.etl.store.SAMPLED_USERS", whole.n_users // 2)
    monkeypatch.setattr("recsys.etl.store.SAMPLED_ROWS", 1)
    part, terms = store.snapshot(samples_sources=True), whole.users.terms
    assert whole.sampled is None and store.snapshot().sampled is None
    assert part.sampled.mean() == pytest.approx(0.5, abs=0.01)
    np.testing.assert_equal(vars(part.users.terms), vars(terms.where(part.sampled[terms.user])))
    np.testing.assert_equal(vars(part.users.events), vars(whole.users.events))
    assert part.sampled[hold_out(part, 0).rows].all()
    assert not part.sampled[hold_out(whole, 0).rows].all()
