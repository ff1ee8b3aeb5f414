import gc
import weakref

import numpy as np
import pyarrow as pa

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


def test_text_past_two_gigabytes_can_be_joined_and_less_stays_as_it_is():
    texts = pa.chunked_array([pa.array(["x" * 2**24])] * 129)  # one buffer, many times
    lists = pa.chunked_array([pa.array([["x" * 2**24]])] * 129)
    table = pa.table({"id": map(str, range(129)), "text": texts, "labels": lists})
    wide = [pa.string(), pa.large_string(), pa.list_(pa.large_string())]
    assert memory.with_wide_offsets(table).schema.types == wide
    assert memory.with_wide_offsets(table.slice(2)).schema == table.schema
