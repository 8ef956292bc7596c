import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda


@pytest.mark.parametrize(("dtype", "threads"), [("i4", 64), ("f8", 45)])
def test_warp_matches(device, dtype, threads):
    @cuda.jit
    def kernel(out, values):
        i = cuda.grid(1)
        out[i, 0] = cuda.match_any_sync(0xFFFFFFFF, values[i])
        out[i, 1], out[i, 2] = cuda.match_all_sync(0xFFFFFFFF, values[i])
        cuda.nanosleep(10)

    values = np.random.default_rng(0).integers(-2, 3, threads).astype(dtype)
    values[32:] = 7
    out = np.zeros((threads, 3), "u4")
    kernel[1, threads](out, values)
    for i, value in enumerate(values):
        warp = values[i // 32 * 32 :][:32]
        peers = sum(1 << lane for lane, other in enumerate(warp) if other == value)
        assert out[i].tolist() == ([peers, peers, 1] if i >= 32 else [peers, 0, 0])


def test_grid_sync(device):
    @cuda.jit(device=True)
    def step(rows, n, group):
        i = cuda.grid(1)
        own = cuda.shared.array(32, np.int64)
        own[cuda.threadIdx.x] = rows[n - 1, -1 - i]
        group.sync()
        rows[n, i] = own[31 - cuda.threadIdx.x] + 1
        group.sync()

    @cuda.jit
    def kernel(rows):
        for n in range(1, len(rows)):
            step(rows, n, cuda.cg.this_grid())

    rows = np.zeros((20, 7 * 32), np.int64)
    rows[0] = np.arange(7 * 32)
    kernel[7, 32](rows)
    np.testing.assert_array_equal(
        rows[1:], rows[:-1].reshape(19, 7, 32)[:, ::-1].reshape(19, -1) + 1
    )


def test_print(device, capfd):
    @cuda.jit
    def kernel(values):
        i = cuda.grid(1)
        if i != 1:
            print(i, '5%d "é"\\', values[i], i > 2, (np.uint64(-1), 2j), None, sep="|")
        print(cuda.blockDim)

    kernel[2, 2](np.array([0.5, 0, -2, 3], "f4"))
    cuda.synchronize()
    tail = "(18446744073709551615, complex(0.000000, 2.000000))|None"
    assert sorted(capfd.readouterr().out.splitlines()) == [
        *["(2, 1, 1)"] * 4,
        f'0|5%d "é"\\|0.500000|False|{tail}',
        f'2|5%d "é"\\|-2.000000|False|{tail}',
        f'3|5%d "é"\\|3.000000|True|{tail}',
    ]


def test_an_array_cannot_be_printed():
    with pytest.raises(lw.CompileError, match="print takes numbers"):
        cuda.jit(lambda a: print(a))[1, 1](np.zeros(1))


def test_a_constant_argument_may_be_a_shape(device):
    @cuda.jit(device=True)
    def total(shape, dtype, position):
        shared = cuda.shared.array(shape, dtype)
        shared[:] = 1
        cuda.atomic.add(shared, position, 2)
        return shared.sum()

    @cuda.jit(device=True)
    def square(side):
        return total((side, side), np.int32, (1, 1.5))

    @cuda.jit
    def kernel(out):
        out[:] = total(4, np.int32, out.size), total(5, np.int32, 0), square(3)

    out = np.zeros(3)
    kernel[1, 1](out)
    assert out.tolist() == [6, 7, 11]
    with pytest.raises(lw.CompileError, match="must be known at compile time"):
        cuda.jit(lambda out: out.fill(square(cuda.threadIdx.x)))[1, 2](out)
