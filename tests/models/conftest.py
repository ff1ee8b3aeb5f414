import pytest


@pytest.fixture
def gpu():
    """The name of a GPU: the real one if torch sees one, or else a simulation of its rules."""
    from tests.models.gpu.simulation import real_or_simulated_gpu

    with real_or_simulated_gpu() as device:
        yield device
