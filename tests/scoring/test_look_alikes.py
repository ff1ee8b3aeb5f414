import numpy as np
from scipy import sparse

from recsys.data.filters import NO_ITEM, pairs_matrix
from recsys.data.snapshot import Attributes, Catalogue
from recsys.scoring import look_alikes
from recsys.scoring.look_alikes import LookAlikes


def fitted(n_items, terms=None, labels=(), numbers=None):
    dates, items = np.zeros(n_items), np.arange(n_items)
    terms = sparse.csr_array((n_items, 0)) if terms is None else terms
    labels = [pairs_matrix(items, each, (n_items, each.max() + 1)) for each in labels]
    attributes = Attributes(tuple(labels), np.zeros((n_items, 0)) if numbers is None else numbers)
    catalogue = Catalogue(dates, dates, dates, np.zeros((n_items, 0)), terms, attributes)
    return LookAlikes.from_state_dict(LookAlikes.fit(catalogue, items).state_dict())


def test_the_search_finds_what_comparing_all_pairs_does(monkeypatch):
    monkeypatch.setattr(look_alikes, "BLOCK_STEPS", 30_000)
    terms = sparse.random_array((300, 60), density=0.08, format="csr", rng=0)
    model, listable, items = fitted(300, terms), np.arange(300) % 4 > 0, np.arange(300)
    likeness = (model.tokens @ model.tokens.T).toarray() * listable * ~np.eye(300, dtype=bool)
    found = model.best(items, 5, listable)
    assert listable[found].all() and (found != items[:, None]).all()
    best = -np.sort(-likeness)[:, :5]
    np.testing.assert_allclose(np.take_along_axis(likeness, found, 1), best, rtol=0.011)


def test_twins_are_found_when_each_of_their_labels_is_common(monkeypatch):
    monkeypatch.setattr(look_alikes, "SEARCH_STEPS", 1)
    items = np.arange(3000)
    found = fitted(3000, labels=[items % 20, items // 20 % 20]).best(items, 5, items >= 0)
    assert (found % 400 == items[:, None] % 400).all()


def test_a_number_counts_by_its_range_and_demand_serves_an_item_without_one():
    prices = np.append(np.arange(40.0) ** 3, np.nan)[:, None]
    found = fitted(41, numbers=prices).best(np.array([5, 40]), 4, np.ones(41, bool))
    assert found.tolist() == [[7, 6, 4, 40], [39, 38, 37, 36]]


def test_a_row_is_short_only_if_too_few_items_are_listable():
    found = fitted(3).best(np.arange(3), 3, np.array([True, True, False]))
    assert found.tolist() == [[1, NO_ITEM, NO_ITEM], [0, NO_ITEM, NO_ITEM], [1, 0, NO_ITEM]]
