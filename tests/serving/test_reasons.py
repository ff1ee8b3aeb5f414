from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from recsys.models.ranking.base import NearItems, Phrase, Repeat, SourceActivity
from recsys.models.topics.twitter_lda import TopicModel
from recsys.serving.reasons import Together, Wording
from recsys.serving.text_model import TextModel

TITLES = ["Blue mug", "BLUE  MUG ", "Teapot", "Teapot", None, "Tray", "x" * 90, "x" * 91]
TERMS = ["mast", "keel", "tides", "buoy", "drums", "oven"]
ON_FORUM = "Fits your activity on forum"
SOURCE = ("source_activity", [])


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        (Phrase("Back in stock"), ("Back in stock", "other", [])),
        (Repeat(), ("You showed interest in this before", "repeat", ["i0"])),
        (
            NearItems(0, (1, 2, 3, 4, 5)),
            ("Near your “Teapot” and “i4”", "near_items", ["i2", "i4"]),
        ),
        (Repeat(), ("You showed interest in this before", "seen", ["i0"])),
        (NearItems(0, (1,)), ("Fits your history", "history", [])),
        (NearItems(6, (7,)), ("Fits your history", "history", [])),
        (
            SourceActivity(1, 0, np.array([1])),
            (ON_FORUM + ", on the topic: mast, keel, tides, buoy", *SOURCE),
        ),
        (SourceActivity(1, 0, np.array([4])), (ON_FORUM, *SOURCE)),
        (SourceActivity(1, 1, np.array([5])), (ON_FORUM, *SOURCE)),
        (Together((5,)), ("Often bought with “Tray”", "bought_together", ["i5"])),
    ],
    ids=[
        "phrase",
        "repeat",
        "titles",
        "only viewed",
        "own title",
        "cut title",
        "topic",
        "mixed topic",
        "no label",
        "basket",
    ],
)
def test_wording(reason, expected):
    words = np.array([[30, 25, 20, 14, 10, 1], [1, 1, 1, 1, 1, 95]]).T / 100
    topics = TopicModel(words, np.ones((2, 6)) / 6, np.ones(2))
    text_model = TextModel(TERMS, topics, np.tile([True, False], (6, 1)))
    items = pa.table({"item": [f"i{n}" for n in range(len(TITLES))], "title": TITLES})
    index = SimpleNamespace(items=items, sources=["forum"])
    wording = Wording(SimpleNamespace(index=index, text_model=text_model))
    found = pa.table(
        wording(
            [reason], np.array([getattr(reason, "listed", 0)]), np.array([expected[1] != "seen"])
        )
    ).to_pylist()
    assert [tuple(row.values()) for row in found] == [expected]
