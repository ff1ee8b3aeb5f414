import pandas as pd
import pytest

from recsys.api import Crossloop, Request
from recsys.text import words


def test_frames_in_and_frames_out(spark, tmp_path):
    rows = [(user, item, 1 + (user + item) % 5) for user in range(9) for item in range(user, 14)]
    ratings = pd.DataFrame(rows, columns=["user", "item", "rating"])
    items = spark.range(20).selectExpr("id AS item", "concat('Film ', id) AS title")
    models = {"ranking": {"model": "pop"}, "rating": {"model": "rlt-paper"}}
    loop = Crossloop.from_frames(tmp_path, ratings, items, top_n=2, **models)
    loop.run()
    lists = loop.recommend([8, Request("new", recent_items=["10"])])
    assert lists[["user", "title"]].to_numpy().tolist() == [
        ["8", "Film 7"],
        ["8", "Film 6"],
        ["new", "Film 11"],
        ["new", "Film 12"],
    ]
    assert loop.recommend([]).empty
    predicted = loop.predict(pd.DataFrame({"user": [8], "item": [7]}))["predicted_rating"]
    assert predicted[0] == pytest.approx(lists["predicted_rating"][0])


def test_one_user_over_time(shop):
    loop, posts = Crossloop.open(shop.conf), shop.before("posts").query("user == '007'")
    topics = loop.topics_over_time("007").query("network == 'forum'")
    assert topics["weight"].sum() == pytest.approx(len(posts), rel=1e-3)
    favourite = topics.groupby("words")["weight"].sum().idxmax()
    assert set(words(favourite)) & set(words(" ".join(posts["text"])))
    attention = loop.attention("007")
    assert set(attention["network"]) == {"target", "forum"}
    assert attention["weight"].between(0, 1).all() and attention["weight"].any()
