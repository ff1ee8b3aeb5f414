import gc
import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")

# On tiny data, the JVM's optimising compiler and extra threads cost more than they save.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Without credentials, boto would look for them on the network.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """A night collects garbage several times, and would go through all that earlier files left."""
    gc.collect()
    gc.freeze()


# The fixtures import late, so that the model tests run on a host without Spark.
@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from recsys.spark import start_spark
    from recsys.spark.compiler import SMALL_JOB_DEFAULTS

    folder = tmp_path_factory.mktemp("spark")
    settings = SMALL_JOB_DEFAULTS | {"spark.sql.warehouse.dir": str(folder / "tables")}
    return start_spark(folder / "spark.log", settings)


@pytest.fixture(scope="session")
def shop(spark, tmp_path_factory):
    """One published run of the default models, on generated data, for tests that only read."""
    from tests.shop import Shop

    shop = Shop.generate(tmp_path_factory.mktemp("shop") / "a földer")
    shop.run()
    return shop


@pytest.fixture(scope="session")
def _store(spark, tmp_path_factory):
    from tests.store import Store

    store = Store.generate(tmp_path_factory.mktemp("store"))
    store.run()
    return store


@pytest.fixture
def store(_store):
    """One published night with several lists. A test may change its files and refresh it."""
    yield _store
    _store.restore()


@pytest.fixture
def s3():
    from tests.object_stores import s3_server

    with s3_server() as server:
        yield server
