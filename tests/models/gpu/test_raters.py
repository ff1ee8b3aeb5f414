"""The raters, on a GPU against the CPU, on generated data. Only `rlt` trains in torch."""

import numpy as np
import pytest

from recsys.models.base import Runtime, Start
from recsys.models.rating import NIGHTLY_RATERS
from recsys.models.rating.rlt import Rlt
from tests.models.rating.generated import fitted, planted, predict

DATA, TEST = planted()


def assert_predict_alike(rater, other):
    assert predict(rater, DATA, TEST) == pytest.approx(predict(other, DATA, TEST), abs=0.02)


@pytest.mark.parametrize("name", NIGHTLY_RATERS)
def test_a_seed_gives_one_model_on_a_gpu_and_it_is_the_cpus(name, gpu):
    expected, first, second = (fitted(name, DATA, device=device) for device in ("cpu", gpu, gpu))
    np.testing.assert_equal(second.state_dict(), first.state_dict())
    restored = type(first)(first.settings)
    restored.load_state_dict(first.state_dict())
    assert_predict_alike(restored, expected)


def test_a_gpu_validates_alike(gpu):
    raters = [fitted("rlt", DATA, device=d).for_validation(len(DATA.ratings)) for d in ("cpu", gpu)]
    for rater in raters:
        rater.fit(DATA)
    assert_predict_alike(*raters)


def test_a_gpu_goes_on_from_what_a_cpu_trained(gpu):
    champion = fitted("rlt", DATA)
    start = Start(champion.state_dict(), np.arange(DATA.n_users), np.arange(DATA.n_items))
    raters = [Rlt(champion.settings, Runtime(device=device)) for device in ("cpu", gpu)]
    for rater in raters:
        rater.fit(DATA, start)
    assert_predict_alike(*raters)
