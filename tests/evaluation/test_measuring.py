from types import SimpleNamespace

import pandas as pd

from recsys.evaluation.measuring import measure_rater
from recsys.models.rating.rlt import Rlt, RltSettings
from tests.models.rating.test_rlt import moods


def test_a_rater_is_not_told_the_times_of_a_random_fold():
    data, test = moods()
    rows = pd.DataFrame(vars(test)).assign(id=test.user)
    fold = SimpleNamespace(rating_data=data, test_ratings=rows)
    on, off = (Rlt(RltSettings(4, 8, 8, time_effects=each)) for each in (True, False))
    assert measure_rater(on, fold).equals(measure_rater(off, fold))
