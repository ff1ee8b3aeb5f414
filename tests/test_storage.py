import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from upath import UPath

from recsys import storage
from recsys.storage import DamagedArraysError, read_arrays, write_arrays

ARRAYS = {
    "flags": np.array([True, False, True]),
    "halves": np.arange(3, dtype="f2"),
    "transposed": np.arange(15, dtype="f4").reshape(3, 5).T,
    "strided": np.arange(20)[::3],
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 4), "i4"),
    "größe": np.arange(5, dtype="u1"),
}


def assert_same(found):
    assert found.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.fixture(params=["local", "remote"])
def file(request, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_TRANSFER_BYTES", 16)
    return (tmp_path if request.param == "local" else UPath(f"memory://{tmp_path}")) / "arrays"


def test_arrays_are_safetensors_as_the_library_reads_and_writes_them(file):
    write_arrays(ARRAYS, file)
    assert_same(safetensors.numpy.load(file.read_bytes()))
    assert_same(own := read_arrays(file))
    assert all(each.flags.carray and type(each) is np.ndarray for each in own.values())
    plain = {name: np.array(array, order="C") for name, array in ARRAYS.items()}
    (other := file.with_name("other")).write_bytes(safetensors.numpy.save(plain, {"by": "them"}))
    assert_same(read_arrays(other))


def test_loaded_arrays_and_their_file_do_not_change_each_other(file):
    write_arrays(ARRAYS, file)
    read_arrays(file)["transposed"][:] = 0
    loaded = read_arrays(file)
    write_arrays({name: np.zeros_like(array) for name, array in ARRAYS.items()}, file)
    assert_same(loaded)


def test_a_file_cut_anywhere_is_refused(file):
    write_arrays(ARRAYS, file)
    content = file.read_bytes()
    for size in range(len(content)):
        (cut := file.with_name(f"cut{size}")).write_bytes(content[:size])
        with pytest.raises(DamagedArraysError):
            read_arrays(cut)


def test_neither_writing_nor_reading_a_local_file_copies_the_arrays(tmp_path):
    large = np.ones(1 << 20)
    tracemalloc.start()
    write_arrays({"large": large}, tmp_path / "arrays")
    total = read_arrays(tmp_path / "arrays")["large"].sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == len(large) and peak < large.nbytes / 10
