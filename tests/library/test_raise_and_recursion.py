import numpy as np
import pytest

from lanewise import cuda

TABLE = np.asfortranarray(np.arange(6).reshape(2, 3) * 1j)


class TooLargeError(Exception):
    pass


def checked_copy(out, values):
    i = cuda.grid(1)
    assert values[i] >= 0, "negative"
    if values[i] > 9:
        raise TooLargeError("value", values[i])
    out[i] = values[i]


def test_raise_and_assert_reach_the_host(device):
    kernel = cuda.jit(checked_copy, bounds="raise")
    with pytest.raises(TooLargeError) as caught:
        kernel[1, 3](np.zeros(3), np.array([1, 12, 3]))
    assert caught.value.args == ("value", 12)
    with pytest.raises(AssertionError, match="negative"):
        kernel[1, 3](np.zeros(3), np.array([1, -2, 3]))


def test_unchecked_raise_only_ends_its_thread(device):
    out = np.zeros(3)
    cuda.jit(checked_copy, bounds="unchecked")[1, 3](out, np.array([1, 12, -3]))
    assert out.tolist() == [1, 0, -3]


def test_recursion(device):
    @cuda.jit(device=True)
    def paths(n):
        return 1 if n < 2 else paths(n - 1) + paths(n - 2)

    @cuda.jit
    def kernel(out):
        out[cuda.grid(1)] = paths(cuda.grid(1))

    out = np.zeros(8)
    kernel[1, 8](out)
    assert out.tolist() == [1, 1, 2, 3, 5, 8, 13, 21]


def test_constant_arrays(device):
    @cuda.jit
    def kernel(out):
        i = cuda.grid(1)
        out[i] = cuda.const.array_like(TABLE)[1, i] + TABLE[0, -1 - i]

    out = np.zeros(3, complex)
    kernel[1, 3](out)
    np.testing.assert_array_equal(out, TABLE[1] + TABLE[0, ::-1])
