from datetime import date

import numpy as np
import pandas as pd
import pytest

from recsys.config.period import Period, day_number
from recsys.etl.intervals import COUNT_KEYS, interval_counts, timeline_back_from

AS_OF = date(2024, 3, 31)
TODAY = day_number(AS_OF)


@pytest.mark.parametrize(
    ("period", "step"),
    [
        (Period(1, "d"), lambda n: pd.DateOffset(days=n)),
        (Period(14, "d"), lambda n: pd.DateOffset(days=14 * n)),
        (Period(1, "mo"), lambda n: pd.DateOffset(months=n)),
    ],
)
def test_buckets_match_pandas(spark, period, step):
    random = np.random.default_rng(0)
    daily = pd.DataFrame(
        random.integers(1, 4, (900, 4)), columns=["user", "network", "feature", "units"]
    )
    daily["day"] = TODAY - random.integers(1, 130, len(daily))
    timeline = timeline_back_from(AS_OF, period, daily["day"].min())
    found = interval_counts(spark.createDataFrame(daily), timeline).toPandas()

    edges = [pd.Timestamp(AS_OF) - step(n) for n in range(130, -1, -1)]
    daily["interval"] = 129 - pd.cut(
        pd.to_datetime(daily["day"], unit="D"), edges, right=False, labels=False
    )
    expected = daily.groupby(COUNT_KEYS)["units"].sum() / 10_000
    assert found.set_index(COUNT_KEYS)["count"].to_dict() == pytest.approx(expected.to_dict())
    assert timeline.n_intervals == daily["interval"].max() + 1
