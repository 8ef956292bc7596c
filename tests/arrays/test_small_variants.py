"""Every way to launch picks a 32-bit variant for the same launches, right up to the limits."""

import numpy as np
import pytest
import tvm_ffi
from handmade import Exchanged
from numpy.lib.stride_tricks import as_strided
from remote_device import REMOTE

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu.device import CpuDevice
from lanewise.limits import SMALL
from lanewise.runtime.storage.view import wrap

UINT8 = (1, 8, 1)
MARK = 123_456_789
SIZES, INTEGERS = 1, 2
BOTH = SIZES | INTEGERS
PLAIN = {"shape": (2, 2), "strides": (8, 2), "blocks": 1, "signed": 0, "unsigned": 0}
# What differs from a plain launch, and what is still small then. No array is contiguous.
CASES = [
    ({}, BOTH),
    ({"strides": (SMALL // 2 - 2, 2)}, BOTH),
    ({"shape": (1, 2), "strides": (SMALL - 3, 2)}, INTEGERS),
    ({"strides": (2 - SMALL // 2, -2)}, BOTH),
    ({"strides": (1 - SMALL // 2, -2)}, INTEGERS),
    ({"shape": (SMALL - 4, 2), "strides": (0, 2)}, BOTH),
    ({"shape": (SMALL - 3, 2), "strides": (0, 2)}, INTEGERS),
    ({"strides": (2**32, 2)}, INTEGERS),
    ({"blocks": SMALL // 256}, BOTH),
    ({"blocks": SMALL // 256 + 1}, INTEGERS),
    ({"blocks": 2**24 + 1}, INTEGERS),
    ({"signed": 2**31 - 1}, BOTH),
    ({"signed": 2**31}, SIZES),
    ({"signed": -(2**31)}, BOTH),
    ({"signed": -(2**31) - 1}, SIZES),
    ({"signed": 2**32}, SIZES),
    ({"unsigned": 2**31 - 1}, BOTH),
    ({"unsigned": 2**31}, SIZES),
]


def telling(told, array, signed, unsigned):
    """Never touches `array`, whose memory is made up. Raising ends a huge launch at once."""
    told[0] = MARK
    raise ValueError("told")


@pytest.fixture
def kernel(monkeypatch):
    """Each of its variants has what it assumes in place of MARK."""
    emit = CpuDevice._emit

    def marked(self, kernel, assumptions, *symbol):
        code = SIZES * assumptions.small_sizes + INTEGERS * assumptions.small_integers
        source = emit(self, kernel, assumptions, *symbol)
        return source._replace(text=source.text.replace(str(MARK), str(code)))

    monkeypatch.setattr(CpuDevice, "_emit", marked)
    return cuda.jit(telling, cache=False)


def on_the_host(shape, strides):
    return as_strided(np.zeros(1, "u1"), shape, strides)


def exchanged(shape, strides):
    return Exchanged(shape, strides, dtype=UINT8)


def on_a_device(shape, strides):
    block = lw.empty(1, "u1", device=REMOTE)
    return wrap(lw.Array, block._handle, 0, shape, strides, block.dtype, REMOTE, block)


def assumed(launch, make_array, told, changes):
    shape, strides, blocks, signed, unsigned = (PLAIN | changes).values()
    told[0] = -1
    with pytest.raises(ValueError, match="told"):
        launch(blocks, told, make_array(shape, strides), signed, unsigned)
    return told[0]


@pytest.mark.parametrize("make_array", [on_the_host, exchanged, on_a_device])
def test_python_and_the_fast_paths_agree(kernel, monkeypatch, make_array):
    told = lw.zeros(1, "i8", device=REMOTE if make_array is on_a_device else "cpu")

    def launch(blocks, told, array, signed, unsigned):
        kernel[blocks, 256](told, array, signed, np.uint64(unsigned))

    for changes, small in CASES:
        kernel._forget()  # So that Python decides.
        kernel._repeats.clear()
        assert assumed(launch, make_array, told, changes) == small, changes
    for changes, _ in CASES:
        assumed(launch, make_array, told, changes)
    monkeypatch.setattr(kernel._variants, "executable", None)  # Leaves the fast paths.
    for changes, small in CASES:
        assert assumed(launch, make_array, told, changes) == small, changes


def test_an_exported_library_agrees(kernel, tmp_path):
    @lw.entry("void(int64, int64[::1], uint8[:, :], int64, uint64)")
    def launch(blocks, told, array, signed, unsigned):
        kernel[blocks, 256](told, array, signed, unsigned)

    lw.export(tmp_path / "libtelling.so", launch, cpu="native")
    library = tvm_ffi.load_module(str(tmp_path / "libtelling.so"))
    for changes, small in CASES:
        found = assumed(library.launch, on_the_host, np.zeros(1, "i8"), changes)
        # A library has fewer variants, so it may assume less than it could, but never more.
        assert found & ~small == 0 and found & SIZES == small & SIZES, changes


def test_an_exported_library_knows_whether_its_arrays_overlap(monkeypatch, tmp_path):
    emit = CpuDevice._emit

    def marked(self, kernel, assumptions, *symbol):
        source, code = emit(self, kernel, assumptions, *symbol), int(assumptions.separate_arrays)
        return source._replace(text=source.text.replace(str(MARK), str(code)))

    @cuda.jit(cache=False)
    def tell(source, told):
        told[0] = MARK
        told[1] = source[0]

    @lw.entry("void(int64[::1], int64[::1])")
    def launch(source, told):
        tell[1, 1](source, told)

    monkeypatch.setattr(CpuDevice, "_emit", marked)
    lw.export(tmp_path / "libapart.so", launch, cpu="native")
    library, cells = tvm_ffi.load_module(str(tmp_path / "libapart.so")), np.zeros(6, "i8")
    for run in (library.launch, tell[1, 1], tell[1, 1]):
        for start, is_separate in enumerate([True, False, False, False, True]):
            run(cells[start : start + 2], cells[2:4])
            assert cells[2] == is_separate
