import pytest

from recsys.errors import CrossloopError
from recsys.spark.failures import explaining_failures

LONGEST_ARRAY = 2**31 - 1


def test_a_full_heap_names_the_setting(spark, tmp_path):
    named = pytest.raises(CrossloopError, match=r"OutOfMemoryError.*Raise spark\.driver\.memory")
    with named, explaining_failures(tmp_path / "spark.log"):
        spark._jvm.java.util.ArrayList(LONGEST_ARRAY)
