from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from recsys.models.ranking.base import NearItems, Phrase, Repeat, SourceActivity
from recsys.models.topics.twitter_lda import TopicModel
from recsys.serving.reasons import Wording
from recsys.serving.text_model import TextModel

TITLES = ["Blue mug", "BLUE  MUG ", "Teapot", "Teapot", None, "Tray", "x" * 90, "x" * 91]
TERMS = ["mast", "keel", "tides", "buoy", "drums", "oven"]
ON_FORUM = "Fits your activity on forum"


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        (Phrase("Back in stock"), "Back in stock"),
        (Repeat(), "You showed interest in this before"),
        (NearItems(0, (1, 2, 3, 4, 5)), "Near your “Teapot” and “i4”"),
        (NearItems(0, (1,)), "Fits your history"),
        (NearItems(6, (7,)), "Fits your history"),
        (SourceActivity(1, 0, np.array([1])), ON_FORUM + ", on the topic: mast, keel, tides, buoy"),
        (SourceActivity(1, 0, np.array([4])), ON_FORUM),
        (SourceActivity(1, 1, np.array([5])), ON_FORUM),
    ],
    ids=[
        "phrase",
        "repeat",
        "titles",
        "own title",
        "cut title",
        "topic",
        "mixed topic",
        "no label",
    ],
)
def test_wording(reason, expected):
    words = np.array([[30, 25, 20, 14, 10, 1], [1, 1, 1, 1, 1, 95]]).T / 100
    topics = TopicModel(words, np.ones((2, 6)) / 6, np.ones(2))
    text_model = TextModel(TERMS, topics, np.tile([True, False], (6, 1)))
    items = pa.table({"item": [f"i{n}" for n in range(len(TITLES))], "title": TITLES})
    index = SimpleNamespace(items=items, sources=["forum"])
    assert Wording(SimpleNamespace(index=index, text_model=text_model))([reason]) == [expected]
