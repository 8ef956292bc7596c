import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, float32, float64, int32

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.slow_on_drivers]


def fill(out, value):
    out[cuda.grid(1)] = value


def test_one_compilation_for_each_set_of_types():
    kernel = cuda.jit(fill)
    for dtype, value, block in [("f4", 1, 2), ("f4", 2**40, 4), ("f4", 0.5, 4), ("i4", 1, 4)]:
        out = np.zeros(4, dtype)
        kernel[4 // block, block](out, value)
        assert (out == value).all()
    assert len(kernel.overloads) == 3


@pytest.mark.parametrize(
    "signature",
    [
        "void(float32[:], int32)",
        " ( F4[:], Int32 ) ",
        "f4[::1], i4",
        lw.void(float32[:], int32),
        (float32[:], int32),
        [float32[:], int32],
    ],
    ids=str,
)
def test_a_signature_compiles_that_and_no_other(signature):
    kernel = cuda.jit(signature)(fill)
    assert len(kernel.overloads) == 1
    out = np.zeros(3, "f4")
    for value in (7, np.int8(-3), 2**31 - 1, 8):  # The later ones take the native path.
        kernel[1, 3](out, value)
        assert (out == np.float32(value)).all()
    with pytest.raises(OverflowError, match=r"`value`.*int32"):
        kernel[1, 3](out, 2**31)
    with pytest.warns(lw.LossyCastWarning) as caught:
        kernel[1, 3](out, 2.75)
    assert caught[0].filename == __file__ and (out == 2).all()
    for wrong in [(np.zeros(3), 1), (np.zeros((3, 1), "f4"), 1), (out, 1j)]:
        with pytest.raises(TypeError, match="no signature"):
            kernel[1, 3](*wrong)
    assert len(kernel.overloads) == 1


def test_exact_then_lossless_then_lossy():
    @cuda.jit([(float64[:], float32), (float64[:], int32), (float64[:], float64)])
    def kernel(out, value):
        out[0] = 1 if isinstance(value, np.float32) else 2 if isinstance(value, np.int32) else 3

    out = np.zeros(1)
    for value, chosen in [(np.float32(1), 1), (np.int16(1), 2), (0.1, 3), (np.uint32(1), 3)] * 2:
        kernel[1, 1](out, value)
        assert out[0] == chosen, value


def test_a_device_function_converts_its_arguments_and_result():
    @cuda.jit(["int8(int32)", "float32(float32)"], device=True)
    def double(x):
        return x * 2

    @cuda.jit
    def kernel(out):
        out[0], out[1] = double(np.int16(100)), double(0.1)

    out = np.zeros(2)
    kernel[1, 1](out)
    assert out.tolist() == [-56, float(np.float32(0.1) * 2)]
    assert double.signatures == [(int32,), (float32,)]


def test_any_number_of_block_shapes_needs_few_compilations():
    @cuda.jit
    def reverse(out):
        tile = cuda.shared.array(64, np.int64)
        t = cuda.threadIdx.x
        tile[t] = t
        cuda.syncthreads()
        out[cuda.grid(1)] = tile[cuda.blockDim.x - 1 - t]

    for block in range(1, 41, 2):
        out = np.zeros(2 * block, np.int64)
        reverse[2, block](out)
        assert out.tolist() == list(range(block))[::-1] * 2
    assert sum(map(len, reverse._variants.executables.values())) == 13


def test_tuples_and_none_as_arguments():
    @cuda.jit
    def kernel(pair, nothing):
        (source, (scale, out)) = pair
        if nothing is None:
            out[cuda.grid(1)] = source[cuda.grid(1)] * scale

    out = np.zeros(5)
    kernel[1, 5]((np.arange(5), (np.float32(1.5), out)), None)
    assert out.tolist() == [0, 1.5, 3, 4.5, 6]


def test_fusing_can_be_turned_off():
    def residual(a, out):
        out[0] = a[0] * a[0] - a[1]

    a, out = np.array([1 + 2.0**-30, 1 + 2.0**-29]), np.ones(1)
    cuda.jit(residual, fma=False)[1, 1](a, out)
    assert out[0] == 0
    cuda.jit(residual)[1, 1](a, out)
    assert out[0] == 2.0**-60


def test_a_signature_may_return_an_array_from_any_memory():
    @cuda.jit("Tuple((float32[:], int32))(float32[:])", device=True)
    def tail(a):
        return a[1:], 2.5

    @cuda.jit
    def kernel(out):
        shared, local = cuda.shared.array(2, float32), cuda.local.array(2, float32)
        shared[1], local[1] = 3, 4
        rest, count = tail(out)
        rest[:] = tail(shared)[0][0], tail(local)[0][0], count

    out = np.zeros(4, "f4")
    kernel[1, 1](out)
    assert out.tolist() == [0, 3, 4, 2]
