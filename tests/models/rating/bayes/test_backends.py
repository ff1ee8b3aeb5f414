"""Both forms of the sampler's heavy steps, against their equations."""

import numpy as np
import pytest
import torch

from recsys.models import threads
from recsys.models.lanes import LANES
from recsys.models.rating.bayes import bags, batched, compiled
from recsys.models.rating.bayes.chain import backend_for
from recsys.models.rating.bayes.layout import PIECE, Given, Layout

SIZES = [1, 2, 3, 3, 4, 17, compiled.CHUNK, 2 * compiled.CHUNK + 1]
SIZES += [5] * LANES  # more rows than are solved at once
RANK, WIDTH, OTHERS, SESSIONS = LANES + 5, LANES + 8, 30, 9


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"


@pytest.fixture
def backend(device):
    return backend_for(torch.device(device))


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batched, "BATCH_VALUES", 250)
    monkeypatch.setattr(compiled, "ESTIMATES_PER_TASK", 150)


def problem():
    random = np.random.default_rng(0)
    row = random.permutation(np.repeat(np.arange(len(SIZES)), SIZES))
    other, session = (random.integers(0, count, len(row)) for count in (OTHERS, SESSIONS))
    root = random.normal(size=(WIDTH, WIDTH))
    given = Given(
        other_vectors=random.normal(size=(OTHERS, WIDTH)),
        other_weight=random.uniform(0.5, 2, OTHERS),
        weight=random.uniform(0.5, 2, len(SIZES)),
        context=random.normal(size=(SESSIONS, WIDTH - RANK)),
        offset=random.normal(size=SESSIONS),
        prior_precision=root @ root.T + np.eye(WIDTH),
        prior_pull=random.normal(size=(len(SIZES), WIDTH)),
        noise=random.normal(size=(len(SIZES), WIDTH)),
    )
    return (row, other, session, random.normal(size=len(row))), given


def tensors(arrays, device="cpu"):
    single = (a.astype(np.float32) if a.dtype == float else a for a in arrays)
    return [torch.tensor(a, device=device) for a in single]


def test_conditionals_equal_the_equation(backend, device):
    columns, given = problem()
    layout = Layout.of(*tensors(columns, device))
    mean, deviation = backend.conditionals(layout, Given(*tensors(given, device)))
    for row in range(len(SIZES)):
        precision, pull = given.prior_precision.copy(), given.prior_pull[row].copy()
        for _, other, session, rating in (r for r in zip(*columns, strict=True) if r[0] == row):
            vector, context = given.other_vectors[other], given.context[session]
            regressors = np.append(vector[:RANK], context)
            weight = given.weight[row] * given.other_weight[other]
            precision += weight * np.outer(regressors, regressors)
            pull += weight * regressors * (rating - given.offset[session] - vector[RANK:] @ context)
        spread = np.linalg.solve(np.linalg.cholesky(precision).T, given.noise[row])
        assert mean[row].tolist() == pytest.approx(np.linalg.solve(precision, pull), abs=1e-3)
        assert deviation[row].tolist() == pytest.approx(spread, abs=1e-3)


def test_estimates_equal_the_equation(backend, device):
    (user, item, session, _), given = problem()
    users, items, context = given.noise, given.other_vectors, given.context
    found = backend.estimates(*tensors([users, items, context, user, item, session], device))
    expected = [
        users[u, :RANK] @ items[i, :RANK] + (users[u, RANK:] + items[i, RANK:]) @ context[s]
        for u, i, s in zip(user, item, session, strict=True)
    ]
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "sizes", [[0, 0], [1], [0, PIECE, 0, 1, 3 * PIECE + 5, 0], [PIECE - 1, 1, PIECE, 0]], ids=str
)
@pytest.mark.parametrize("width", [WIDTH, bags.WIDTH])
def test_sums_hold_each_entry_once_however_long_or_empty_the_rows(
    device, sizes, width, monkeypatch
):
    monkeypatch.setattr(bags, "ENTRIES_WORTH_COMPILING", 1)
    random = np.random.default_rng(0)
    row = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    other, values = random.integers(0, OTHERS, len(row)), random.normal(size=len(row))
    table, expected = random.normal(size=(OTHERS, width)), np.zeros((len(sizes), width))
    np.add.at(expected, row, table[other])
    layout = Layout.of(*tensors([row, other, other, values], device), len(sizes))
    vectors, scalars = tensors([table, values], device)
    np.testing.assert_allclose(layout.sum(vectors).cpu(), expected, atol=1e-3)
    assert layout.total(scalars).tolist() == pytest.approx(
        np.bincount(row, values, len(sizes)), abs=1e-3
    )


def test_the_number_of_threads_does_not_change_a_draw(monkeypatch):
    columns, given = problem()
    arguments = Layout.of(*tensors(columns)), Given(*tensors(given))
    one = compiled.conditionals(*arguments)
    monkeypatch.setattr(compiled, "RATINGS_PER_THREAD", 1)
    for module in (compiled, threads):
        monkeypatch.setattr(module, "THREADS", 3)
    assert all(map(torch.equal, one, compiled.conditionals(*arguments)))


def test_a_precision_that_cannot_be_factorised_gives_nothing_finite(device):
    columns, given = problem()
    given.prior_precision[-1, -1] = -1e6
    layout = Layout.of(*tensors(columns, device))
    for found in batched.conditionals(layout, Given(*tensors(given, device))):
        assert not found.isfinite().any().item()
