import time

import pytest
from py4j.protocol import Py4JJavaError

from recsys.spark.background import in_background

FOR_EVER = "reflect('java.lang.Thread', 'sleep', id * 0 + 100)"


def test_the_work_is_done_when_the_block_ends(spark):
    with in_background(spark, spark.range(7).count) as work:
        assert spark.range(3).count() == 3
    assert work.result(timeout=0) == 7


def test_a_failure_of_the_work_is_raised(spark):
    with pytest.raises(ZeroDivisionError), in_background(spark, lambda: 1 / 0):
        pass


def test_a_failure_of_the_block_stops_even_a_job_that_had_not_begun(spark):
    def endless():
        time.sleep(0.5)
        spark.range(10**9).selectExpr(FOR_EVER).write.format("noop").mode("append").save()

    with pytest.raises(KeyError), in_background(spark, endless) as work:
        raise KeyError
    with pytest.raises(Py4JJavaError, match="cancelled"):
        work.result(timeout=0)
    assert spark.range(3).count() == 3
