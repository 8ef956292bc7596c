"""Device arrays as globals and captured values."""

import gc
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from remote_device import REMOTE

import lanewise as lw
from lanewise import algorithms, cuda


def weigher(weights):
    @cuda.jit
    def weigh(out):
        i = cuda.grid(1)
        out[i] += weights[i]

    return weigh


def test_it_is_read_at_each_launch(anywhere, monkeypatch):
    weights, out = lw.asarray([1.0, 2.0, 3.0], "f4"), lw.zeros(3, "f4")
    weigh = weigher(weights)
    weigh[1, 3](out)
    weights[:] = [10, 20, 30]
    monkeypatch.setattr(weigh._variants, "executable", None)  # Leaves the fast paths.
    weigh[1, 3](out)
    assert out.tolist() == [11, 22, 33]


def test_device_functions_read_and_write_it_and_keep_it_alive(anywhere):
    state = SimpleNamespace(table=lw.asarray(np.arange(12).reshape(3, 4))[::-1, 1::2])
    pair = lw.zeros(1, np.int32), lw.zeros(2, np.int64)

    @cuda.jit("int64(int64)", device=True)
    def row_total(r):
        cuda.atomic.add(pair[0], 0, 1)
        return state.table[r].sum()

    @cuda.jit
    def totals(out):
        tile = cuda.shared.array(state.table.shape[0], np.int64)
        r = cuda.threadIdx.x
        tile[r] = row_total(r)
        out[r] = pair[1][-1] = 0
        out[r] += tile[r]

    out = np.zeros(3, np.int64)
    totals[1, 3](out)
    del state.table
    gc.collect()
    lw.zeros((3, 4), np.int64)
    totals[1, 3](out)
    assert out.tolist() == [20, 12, 4] and pair[0].tolist() == [6]


def test_ufuncs_and_algorithms_may_capture_it():
    table = lw.asarray([5, 6, 7])
    look_up = cuda.jit(device=True)(lambda n: table[n])
    ufunc = cuda.vectorize(["int64(int64)"])(look_up.py_func)
    for want in ([7, 5], [0, 0]):
        assert algorithms.transform([2, 0], look_up).tolist() == want
        assert ufunc(np.array([2, 0])).tolist() == want
        table[:] = 0


def test_it_chooses_the_device_unless_only_its_shape_is_used():
    there = lw.asarray([1.0, 2.0, 3.0], device=REMOTE)
    out = np.zeros(3)
    weigher(there)[1, 3](out)
    assert out.tolist() == [1, 2, 3]
    here = lw.zeros(3, device="cpu")
    with pytest.raises(lw.LaunchError, match="different devices"):
        weigher(there)[1, 3](here)
    cuda.jit(lambda out: out.fill(there.size + len(there)))[1, 1](here)
    assert here.tolist() == [6, 6, 6]


def test_the_disk_cache_and_pickles_hold_no_address(monkeypatch):
    first, out = weigher(lw.asarray([1.0, 2.0])), np.zeros(2)
    first[1, 2](out)
    monkeypatch.setattr("lanewise.backends.cpu.llvm.toolchain.to_object", None)
    weigher(lw.asarray([10.0, 20.0]))[1, 2](out)
    pickle.loads(pickle.dumps(first))[1, 2](out)
    assert out.tolist() == [12, 24]


def test_the_sanitizer_watches_it():
    total = lw.zeros(1)

    @cuda.jit
    def racy(values):
        total[0] += values[cuda.grid(1)]

    with lw.sanitize(), pytest.raises(lw.SanitizerError, match=r"total\[0\]"):
        racy[1, 2](np.ones(2))


def test_code_that_is_made_ahead_refuses_it(tmp_path):
    weigh = weigher(lw.zeros(3))

    @lw.entry("void(float64[::1])")
    def weighed(out):
        weigh[1, 3](out)

    with pytest.raises(lw.CompileError, match=r"captured device array.*as an argument"):
        lw.export(tmp_path / "libweigh.so", weighed, cpu="native")
    with pytest.raises(lw.CompileError, match="as an argument"):
        cuda.compile_ptx(weigh.py_func, "void(float64[::1])")
