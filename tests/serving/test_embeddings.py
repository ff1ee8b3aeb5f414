import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from recsys.api import Crossloop
from recsys.models.ranking import ranker_type
from recsys.models.ranking.unified.ranker import Unified
from recsys.models.ranking.unified.settings import UnifiedSettings
from tests.models.ranking.planted import group_of, planted
from tests.shop import AS_OF, SILENT_USER, exit_code

DATA = planted(topics=False)
ITEMS, UNSOLD = np.arange(DATA.n_items), np.arange(100, 120)
QUICK = UnifiedSettings(epochs=1, cutoffs=1, profile_size=8, source_size=8)


def share_in_own_group(space, users, items):
    best = (space.embed_users(DATA.users.select(users)) @ space.embed_items(items).T).argmax(axis=1)
    return (group_of(items[best]) == group_of(users)).mean()


def test_unified_places_unsold_items_and_users_of_a_source_too():
    ranker = Unified(QUICK)
    ranker.fit(DATA.with_events(~np.isin(DATA.users.events.item, UNSOLD)))
    existing = np.flatnonzero(DATA.users.has_history)
    source_only = np.flatnonzero(DATA.users.has_source & ~DATA.users.has_history)
    for users in (existing, source_only):
        for items in (np.setdiff1d(ITEMS, UNSOLD), UNSOLD):
            assert share_in_own_group(ranker.embeddings, users, items) > 0.85


def test_unified_has_none_without_its_profiles():
    ranker = Unified(replace(QUICK, profiles=False))
    ranker.fit(DATA)
    assert ranker.embeddings is None


@pytest.mark.parametrize("name", ["listwise-mf", "bpr-mf"])
def test_a_factorisations_vectors_give_its_scores(name):
    ranker, users = ranker_type(name)(), DATA.users.select(np.array([7, 3]))
    ranker.fit(DATA)
    space, items = ranker.embeddings, ITEMS[::-3]
    products = space.embed_users(users) @ space.embed_items(items).T
    np.testing.assert_allclose(products, ranker.score(users, np.tile(items, (2, 1))), atol=1e-5)


def test_each_id_has_its_own_vector_so_that_users_are_near_their_items(shop):
    loop = Crossloop.open(shop.conf)
    users, items = (loop.table(f"{key}_embeddings").set_index(key) for key in ("user", "item"))
    assert users.index.is_unique and items.index.is_unique
    assert {*shop.before("posts")["user"]} <= {*users.index} and SILENT_USER not in users.index
    assert set(zip(items["run_id"], items["as_of"], strict=True)) == {(shop.live.id, AS_OF)}
    products = np.stack(users["vector"]) @ np.stack(items["vector"]).T
    ranks = pd.DataFrame(products, users.index, items.index).rank(axis=1, pct=True).stack()
    liked = shop.before("interactions").query("rating >= 4")
    assert ranks.reindex(pd.MultiIndex.from_frame(liked[["user", "item"]])).mean() > 0.8


def test_every_format_holds_the_same_vectors(shop, tmp_path, capsys):
    expected = Crossloop.open(shop.conf).table("item_embeddings")
    readers = {
        "csv": lambda file: pd.read_csv(file, converters={"vector": json.loads}),
        "jsonl": lambda file: pd.read_json(file, lines=True, precise_float=True),
        "parquet": pd.read_parquet,
    }
    for ending, read in readers.items():
        file = tmp_path / f"vectors.{ending}"
        assert exit_code("export", shop.conf, "--table", "item_embeddings", "--to", file) == 0
        assert f"Wrote {len(expected)} rows" in capsys.readouterr().out
        rows = read(file)
        assert list(rows.columns) == ["item", "vector", "run_id", "as_of"]
        np.testing.assert_array_equal(np.stack(rows["vector"]), np.stack(expected["vector"]))
