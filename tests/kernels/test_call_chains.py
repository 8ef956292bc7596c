"""Errors and race reports in a device function name the calls that led there."""

import inspect
import re
import traceback

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda


def lines_shown(error):
    """The source of each place in the message, in order."""
    text = "".join(traceback.format_exception_only(error))
    source = inspect.getsource(inspect.getmodule(lines_shown)).splitlines()
    return [source[int(n) - 1].strip() for n in re.findall(r'\.py", line (\d+)', text)]


@cuda.jit(device=True)
def load(a, i):
    return a[i]


@cuda.jit(device=True)
def difference(a, i, j):
    left = load(a, i)
    right = load(a, j)
    return right - left


@cuda.jit(bounds="raise")
def two_differences(x, at):
    x[0] = difference(x, at[0], at[1])
    x[1] = difference(x, at[2], at[3])
    x[2] = load(x, at[4])


FIRST, SECOND = "x[0] = difference(x, at[0], at[1])", "x[1] = difference(x, at[2], at[3])"
LEFT, RIGHT = "left = load(a, i)", "right = load(a, j)"
CHAINS = [[LEFT, FIRST], [RIGHT, FIRST], [LEFT, SECOND], [RIGHT, SECOND], ["x[2] = load(x, at[4])"]]


def check_each_stray_index():
    for wrong, callers in enumerate(CHAINS):
        with pytest.raises(IndexError, match="99") as caught:
            two_differences[1, 1](np.zeros(4), 99 * (np.arange(5) == wrong))
        assert lines_shown(caught.value) == ["return a[i]", *callers]


def test_a_stray_index_names_its_calls(device):
    check_each_stray_index()


def test_so_it_does_under_the_sanitizer():
    with lw.sanitize():
        check_each_stray_index()


def test_a_raise_names_its_only_call(device):
    @cuda.jit(device=True)
    def positive(value):
        if value < 0:
            raise ValueError("negative", value)

    @cuda.jit(debug=True)
    def kernel(n):
        positive(n)

    with pytest.raises(ValueError) as caught:
        kernel[1, 1](-4)
    assert caught.value.args == ("negative", -4)
    assert lines_shown(caught.value) == ['raise ValueError("negative", value)', "positive(n)"]


@pytest.mark.parametrize("is_checked", [False, True])
def test_a_recursion_counts_as_one_call(is_checked):
    @cuda.jit(device=True)
    def total(a, n):
        if n == 0:
            return 0.0
        return total(a, n - 1) + difference(a, 0, n)

    @cuda.jit
    def kernel(x, n):
        x[0] = total(x, 2)
        x[1] = total(x, n)

    with pytest.raises(IndexError) as caught, lw.sanitize(is_checked):
        kernel[1, 1](lw.zeros(4, device="cpu"), 6)
    within = "return total(a, n - 1) + difference(a, 0, n)"
    assert lines_shown(caught.value) == ["return a[i]", RIGHT, within, "x[1] = total(x, n)"]


def test_a_race_names_both_calls():
    @cuda.jit(device=True)
    def put(tile, i, value):
        tile[i] = value

    @cuda.jit
    def reverse(data):
        tile = cuda.shared.array(64, np.float32)
        t = cuda.threadIdx.x
        put(tile, t, data[0])
        cuda.syncthreads()
        put(tile, t, data[t] + 1)
        data[t] = load(tile, 63 - t)

    with pytest.raises(lw.SanitizerError) as caught, lw.sanitize():
        reverse[1, 64](np.ones(64, np.float32))
    assert sorted(lines_shown(caught.value)) == [
        "data[t] = load(tile, 63 - t)",
        "put(tile, t, data[t] + 1)",
        "return a[i]",
        "tile[i] = value",
    ]


def test_cuda_cxx_names_its_calls():
    source = """__device__ float get(float *a, int i) { return a[i]; }
        __device__ float pair(float *a, int i) { return get(a, 0) + get(a, i); }
        __global__ void kernel(float *a, int i) {
            a[0] = pair(a, 1);
            a[1] = pair(a, i);
        }"""
    with pytest.raises(IndexError) as caught:
        lw.CudaModule(source).kernel("kernel")[1, 1](np.zeros(4, np.float32), 9)
    assert re.findall(r"line (\d+)", str(caught.value)) == ["1", "2", "5"]
