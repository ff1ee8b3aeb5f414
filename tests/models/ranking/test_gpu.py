"""The rankers that train in torch, on a GPU against the CPU."""

import numpy as np
import pytest
import torch

from recsys.data.holdout import hold_out
from recsys.models.base import Runtime
from recsys.models.ranking import ranker_type
from recsys.models.ranking.validation import holdout_ndcg
from tests.models.ranking.planted import planted

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

DATA = planted()
HOLDOUT = hold_out(DATA, seed=0)
EVERYTHING = np.ones((DATA.n_users, DATA.n_items), bool)


def fit(name, device, **settings):
    kind = ranker_type(name)
    ranker = kind(kind.settings_type(**settings), Runtime(device=device))
    ranker.fit(HOLDOUT.past, HOLDOUT)
    return ranker


# Dropout draws other numbers on a GPU.
@pytest.mark.parametrize(("name", "settings"), [("listwise-mf", {}), ("unified", {"dropout": 0})])
def test_a_gpu_trains_the_same_model(name, settings):
    cpu, gpu = (
        fit(name, device, **settings).score(HOLDOUT.past.users, EVERYTHING)
        for device in ("cpu", "cuda")
    )
    assert np.corrcoef(cpu.ravel(), gpu.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("name", ["unified", "unified-paper", "time-lstm"])
def test_a_gpu_makes_lists_as_good(name):
    cpu, gpu = (holdout_ndcg(fit(name, device), HOLDOUT).mean() for device in ("cpu", "cuda"))
    assert gpu == pytest.approx(cpu, rel=0.2)


@pytest.mark.parametrize("name", ["listwise-mf", "unified", "unified-paper"])
def test_what_a_gpu_trained_scores_alike_on_a_cpu(name):
    trained = fit(name, "cuda")
    trained.refit(DATA)
    restored = ranker_type(name)(trained.settings)
    restored.load_state_dict(trained.state_dict())
    scores = (ranker.score(DATA.users, EVERYTHING) for ranker in (restored, trained))
    np.testing.assert_allclose(*scores, rtol=1e-3, atol=1e-3)
