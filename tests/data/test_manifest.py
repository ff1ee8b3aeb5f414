import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from recsys.errors import InputError
from recsys.serving.fresh_activity import Request
from recsys.serving.stored_lists import open_recommender

(UNLISTED,) = (Path(__file__).parents[1] / "formats" / "1" / "workspace").glob("runs/*/model")


@pytest.fixture(params=["today's", "0.1.0's"])
def model(request, tmp_path):
    saved = request.getfixturevalue("shop").live.model if request.param == "today's" else UNLISTED
    shutil.copytree(saved.parent / "tables", tmp_path / "tables")
    return shutil.copytree(saved, tmp_path / "model")


def lists(model):
    recommender = open_recommender(model)
    users = recommender.index.users["user"].to_pylist()[:8]
    return recommender.answer([Request(user) for user in users])


def read_all(model):
    artifact = open_recommender(model).artifact
    everyone = np.arange(len(artifact.index.users))
    artifact.state.users(everyone), artifact.state.ratings(everyone)
    for name in ("ranker", "fallback", "neighbours", "rated"):
        artifact.arrays(name)
    return artifact.text_model and artifact.rater and lists(model)


def test_any_missing_part_stops_the_loading(model, tmp_path):
    for part in sorted(model.rglob("*")):
        part.rename(tmp_path / "aside")
        with pytest.raises(InputError, match=r"is incomplete: .* is missing"):
            open_recommender(model)
        (tmp_path / "aside").rename(part)


def test_any_file_that_is_cut_short_is_refused(model):
    for file in [*model.glob("*.*"), *model.glob("state/*/bucket=1/*")]:
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2])
        with pytest.raises(InputError, match="is incomplete"):
            read_all(model)
        file.write_bytes(content)


def test_a_whole_model_loads_by_a_relative_path_or_a_link(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("link").symlink_to(model)
    shutil.copytree(model, "links", copy_function=os.symlink)
    assert lists(Path("model")) == lists(Path("link")) == lists(Path("links")) == lists(model)


def test_without_ratings_to_vouch_for_them_missing_events_are_still_noticed(shop, tmp_path):
    model = shutil.copytree(shop.live.model, tmp_path / "model")
    (model / "model.json").write_text('{"format": 2, "top_n": 10}')
    for file in [*model.glob("rate*"), model / "neighbours.safetensors"]:
        file.unlink()
    assert len(lists(model))
    shutil.rmtree(model / "state" / "events" / "bucket=2")
    with pytest.raises(InputError, match="state/events/bucket=2 is missing"):
        open_recommender(model)
