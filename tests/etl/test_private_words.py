"""Words that few people wrote stay out of the vocabulary and the topics' labels."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys.config.job import Topics
from recsys.etl.store import FeatureStore
from recsys.generator.themes import THEME_WORDS
from recsys.ingest import read_inputs
from recsys.models.base import Runtime
from recsys.pipeline.feature_stages import FeatureStages
from recsys.serving.text_model import TextModel
from tests.shop import Shop, tiny_shop

SECRET = "ottoline larkspur dialysis"
THEMES = {word for theme in THEME_WORDS[:2] for word in theme}


def fitted(*more):
    """Thirty people write on two themes. `more` has rows of (network, author, text)."""
    random = np.random.default_rng(0)
    rows = [(1, n % 30, " ".join(random.choice(THEME_WORDS[n % 2], 6))) for n in range(300)]
    sample = pd.DataFrame([*rows, *more], columns=["network", "author", "text"])
    return TextModel.fit(pa.table(sample), 3, Topics(count=6, sweeps=30), Runtime())


def labelled(model):
    return {word for label in model.top_words for word in label}


@pytest.mark.parametrize(
    "more",
    [
        [(1, 0, SECRET)] * 80,
        [(domain, author, SECRET) for domain in (1, 2) for author in range(4)] * 10,
        [(1, 0, "山田花子は透析中")] * 80,
        [(0, 7, SECRET), *[(1, author, SECRET) for author in range(4)] * 20],
    ],
    ids=["one author", "four on two sources", "no spaces", "and one item"],
)
def test_a_word_of_few_authors_is_not_in_the_vocabulary(more):
    model = fitted(*more)
    assert set(model.terms) == THEMES
    assert len(labelled(model)) >= 20


def test_five_authors_or_two_items_are_enough():
    model = fitted(*[(1, author, "fondue") for author in range(5)], (0, 1, "yurt"), (0, 2, "yurt"))
    assert set(model.terms) == THEMES | {"fondue", "yurt"}


def test_words_that_others_use_elsewhere_do_not_label_one_persons_topic(tmp_path):
    elsewhere = [
        (1, author, " ".join([word, *THEME_WORDS[0]]))
        for word in SECRET.split()
        for author in range(1, 7)
    ]
    fitted(*elsewhere, *[(1, 0, SECRET)] * 80).save(tmp_path)
    model = TextModel.load(tmp_path)
    topics, _ = model.encode(1, [SECRET], [None])
    assert model.top_words[topics.argmax()] == []


def test_a_term_leaves_a_kept_vocabulary_when_its_authors_do(spark, tmp_path):
    def night(name, n_authors, earlier=None):
        rows = [(f"u{n}", "2025-01-05", "oven") for n in range(12)]
        rows += [(f"u{n}", "2025-01-06", "dialysis") for n in range(n_authors)]
        rows += [(f"u{n}", "2025-01-07", "larkspur") for n in range(4)]
        posts = pd.DataFrame(rows, columns=["user", "time", "what"])
        Shop.write(tmp_path, {"posts": posts}, shop.conf.read_text())
        config = shop.config(
            "topics={count: 2, sweeps: 5}",
            "inputs.sources.forum={path: posts.csv, columns: {user: user, time: time, text: what}}",
            "inputs.sources.pages={path: posts.csv, columns: {user: user, time: time, item: what}}",
        )
        inputs = read_inputs(spark, config.inputs, "UTC", tmp_path / "inputs")
        store = FeatureStore(tmp_path / name)
        stages = FeatureStages(config, inputs, date(2025, 1, 31), store, Runtime(), False)
        stages.index()
        stages.topics(earlier)
        return store

    shop = tiny_shop(tmp_path)
    first = night("first", 5)
    assert first.text_model.terms == ["oven", "dialysis", "2 oven", "2 dialysis", "2 larkspur"]
    assert labelled(first.text_model) == {"oven", "dialysis"}
    kept = night("second", 4, first).text_model
    assert "oven" in kept.terms and "dialysis" not in kept.terms
    assert "2 dialysis" in kept.terms, "an item needs only two users"
    assert "dialysis" not in "".join(night("third", 1, first).text_model.terms)
    assert labelled(kept) == {"oven"} and kept.catalogue_domains == {2}
