import gc
import weakref

import numpy as np

from recsys import memory


def test_a_large_process_lets_go_of_arrays_that_only_a_cycle_holds(monkeypatch):
    monkeypatch.setattr(memory, "PROCESS_WORTH_COLLECTING", 2**20)
    cycle = [np.ones(3)]
    cycle.append(cycle)
    array = weakref.ref(cycle[0])
    gc.collect()  # into the oldest generation, which is seldom looked at
    del cycle
    assert array() is not None
    memory.release_own_memory()
    assert array() is None
