"""What every generator and feature group in the tables must do, on generated data."""

import re
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from recsys.data.filters import NO_ITEM, ItemFilter
from recsys.errors import InputError
from recsys.models.ranking.unified import features
from recsys.models.ranking.unified.candidates import GENERATORS
from recsys.models.ranking.unified.components import Component
from recsys.models.ranking.unified.features import FEATURES
from recsys.models.ranking.unified.ranker import Unified
from recsys.models.ranking.unified.saving import flatten, unflatten
from recsys.models.ranking.unified.settings import UnifiedSettings
from recsys.models.ranking.unified.signals import Signals
from tests.models.ranking.planted import planted, with_attributes, with_segments
from tests.models.ranking.unified.contexts import context_of

DATA = with_attributes(with_segments(planted(n_users=200, n_items=1000, sources=2)))
ITEMS = np.random.default_rng(0).integers(DATA.n_items, size=(DATA.n_users, 30), dtype=np.int32)
ITEMS[DATA.users.events.user, 0] = DATA.users.events.item
SOME = np.array([DATA.n_users - 1, 7, DATA.n_users - 2, 3])
PAGE = Path(__file__).parents[4] / "docs" / "add-a-feature.md"


@cache
def fitted():
    return Signals.fit(context_of(DATA, profile_size=16, source_size=16))


@cache
def loaded():
    return Signals.from_state_dict(
        {key: each.copy() for key, each in fitted().state_dict().items()}
    )


def columns(signals, name, users, items):
    return signals.features[name].compute(signals.encoder.encode(users), items)


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_depends_on_its_own_user_and_item_alone_and_survives_saving(name):
    whole = columns(fitted(), name, DATA.users, ITEMS)
    assert whole.shape == (*ITEMS.shape, len(fitted().features[name].columns))
    assert (np.abs(whole) < 1000).all(), "training keeps features in half precision"
    strangers = replace(DATA.users.select(SOME), index=np.full(len(SOME), -1))
    part = columns(loaded(), name, strangers, ITEMS[SOME, 4::-1].copy())
    np.testing.assert_allclose(part, whole[SOME, 4::-1], atol=1e-3)
    assert not columns(loaded(), name, DATA.users.select(SOME[:0]), ITEMS[:0]).size


@cache
def fitted_for_some():
    """As at a past cut-off, where tables have rows only for the items of those who come back."""
    context = context_of(DATA, profile_size=16, source_size=16)
    return Signals.fit(replace(context, asked=np.unique(DATA.users.select(SOME).events.item)))


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_does_not_tell_who_comes_back(name):
    users = DATA.users.select(SOME)
    found = (columns(each, name, users, ITEMS[SOME]) for each in (fitted_for_some(), fitted()))
    np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generator_gives_each_user_allowed_items_once_and_survives_saving(name):
    available = np.arange(DATA.n_items) % 3 == 0
    found = []
    for signals, rows in [(fitted(), np.arange(DATA.n_users)), (loaded(), SOME)]:
        users = signals.encoder.encode(DATA.users.select(rows))
        nothing_had = replace(users, events=users.events.where(~users.events.had))
        allowed = ItemFilter.of(nothing_had, available)
        found.append(signals.generators[name].generate(users, allowed, 20))
    assert (np.hstack(found[0]) != NO_ITEM).any()
    for whole, part in zip(*found, strict=True):
        listed = [row[row != NO_ITEM] for row in whole]
        assert whole.shape[1] <= 20
        assert all(available[row].all() and len(set(row)) == len(row) for row in listed)
        np.testing.assert_array_equal(part, whole[SOME])


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generators_scores_are_what_its_rankings_follow(name):
    generator, users = loaded().generators[name], loaded().encoder.encode(DATA.users)
    allowed = ItemFilter.of(users.as_new(), DATA.catalogue.available(DATA.timeline.as_of))
    rankings = generator.generate(users, allowed, 20)
    assert len(rankings) == len(generator.rankings)
    for place, items in enumerate(rankings):
        scores = generator.score(users, np.maximum(items, 0))[:, :, place]
        assert (scores[items != NO_ITEM] > 0).all()
        assert (scores[:, 1:] <= 1.01 * scores[:, :-1])[items[:, 1:] != NO_ITEM].all()


def test_the_documented_feature_takes_one_file_and_one_line(tmp_path, monkeypatch):
    source, line = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    name, path = re.findall(r'"(.*?)"', line)
    monkeypatch.delitem(FEATURES, name, raising=False)
    settings = UnifiedSettings(epochs=1, cutoffs=1, profile_size=8, source_size=8)
    before, after, served = Unified(settings), Unified(settings), Unified(settings)
    before.fit(DATA)

    (tmp_path / f"{name}.py").write_text(source)
    with monkeypatch.context() as added:
        added.setattr(features, "__path__", [*features.__path__, str(tmp_path)])
        added.setitem(FEATURES, name, path)
        after.fit(DATA)
        assert after.rerankers[True].shift[after.signals.layout[name]].all()
        for ranker in (before, after):
            served.load_state_dict(ranker.state_dict())
            scores = (each.score(DATA.users, ITEMS) for each in (served, ranker))
            np.testing.assert_array_equal(*scores)
    del sys.modules[f"{features.__name__}.{name}"]
    with pytest.raises(InputError, match=name):
        served.load_state_dict(after.state_dict())


@dataclass(frozen=True)
class Tuples(Component):
    many: tuple[np.ndarray, ...]
    mixed: tuple[sparse.csr_array, np.ndarray]


def test_tuples_are_saved_and_loaded():
    saved = flatten(Tuples(tuple(np.eye(11)), (sparse.csr_array(np.eye(2)), np.ones(3))))
    found = unflatten(Tuples, "", saved, {})
    assert len(found.many) == 11 and sparse.issparse(found.mixed[0])
    np.testing.assert_equal(flatten(found), saved)
