import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    # Imported here so that the model tests run on a host without Spark.
    from recsys.spark import start_spark

    folder = tmp_path_factory.mktemp("spark")
    return start_spark(folder / "spark.log", {"spark.sql.warehouse.dir": str(folder / "tables")})
