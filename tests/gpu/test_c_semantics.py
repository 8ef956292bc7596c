"""What C leaves undefined, or a GPU does differently, gives the same on every device."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, float32, int32, int64

BOUNDS = ["raise", "skip", "unchecked"]


def edges(dtype):
    info = np.iinfo(dtype)
    near = [0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 65, 100, -1, -2, -7, -64]
    near += [info.min, info.min + 1, info.max - 1, info.max]
    return np.array(sorted({n for n in near if info.min <= n <= info.max}), dtype)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u4", "i8", "u8"])
def test_integer_arithmetic_is_total(device, dtype):
    @cuda.jit(bounds="unchecked")
    def kernel(xs, out):
        i, j = cuda.threadIdx.x, cuda.blockIdx.x
        x, y, row = xs[i], xs[j], out[i, j]
        row[0], row[1], row[2], row[3] = x + y, x * y, x // y, x % y
        row[4], row[5], row[6], row[7] = x << y, x >> y, x // np.uint8(4), x % np.uint8(4)
        row[8], row[9], row[10] = cuda.popc(x), cuda.clz(x), cuda.brev(x)

    xs = edges(dtype)
    bits, word = 8 * xs.itemsize, max(8 * xs.itemsize, 32)
    out = np.zeros((xs.size, xs.size, 11), dtype)
    kernel[xs.size, xs.size](xs, out)
    expected = []
    for x, y in itertools.product(xs.tolist(), repeat=2):
        count, digits = y if 0 <= y < 64 else 64, f"{x % 2**word:0{word}b}"
        expected += [x + y, x * y, y and x // y, y and x % y, x << count, x >> count, x // 4, x % 4]
        own = x % 2**bits
        expected += [own.bit_count(), bits - own.bit_length(), int(digits[::-1], 2)]
    assert out.ravel().view(f"u{xs.itemsize}").tolist() == [n % 2**bits for n in expected]


def test_a_negative_integer_stays_negative_when_it_is_widened(device):
    @cuda.jit(bounds="unchecked")
    def kernel(xs, wide, out):
        i = cuda.grid(1)
        x = xs[i] if wide.size else wide[0]
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = x < 0, x >= -5, max(x, -9), abs(x)
        out[i, 4] = xs[i] // xs[i - 1]

    xs, out = np.array([-4, -23, 23, -(2**31)], "i4"), np.zeros((4, 5), "i8")
    kernel[1, 4](xs, np.zeros(1, "i8"), out)
    x = xs.astype("i8")
    assert (out.T == [x < 0, x >= -5, np.maximum(x, -9), abs(x), x // np.roll(x, 1)]).all()


def test_a_long_loop_is_right_or_refused(device):
    @cuda.jit(bounds="unchecked")
    def kernel(out, turns):
        for _ in range(turns):
            out[0] = out[0] * 3 % 1000003

    out = np.ones(1, "i8")
    try:
        kernel[1, 1](out, 70000)
    except lw.LaunchError as error:
        assert "llvmpipe" in device.name and "65,535 turns" in str(error)
    else:
        assert out[0] == pow(3, 70000, 1000003)


@pytest.mark.parametrize("source", ["f4", "f8"])
def test_casts_to_integers_saturate(device, source):
    @cuda.jit(bounds="unchecked")
    def kernel(xs, a, b, c, d, e):
        i = cuda.grid(1)
        a[i] = b[i] = c[i] = d[i] = e[i] = xs[i]

    magnitudes = [0.0, 0.9, 1.5, 127.9, 128.5, 2.0**31, 2.0**32, 2.0**63, 2.0**64, np.inf]
    xs = np.array([*magnitudes, *(-x for x in magnitudes), np.nan], source)
    outs = [np.zeros(xs.size, dtype) for dtype in ("i1", "i4", "u4", "i8", "u8")]
    kernel[1, xs.size](xs, *outs)
    for out in outs:
        info = np.iinfo(out.dtype)
        assert out.tolist() == [int(max(info.min, min(info.max, x))) for x in xs[:-1].tolist()] + [
            0
        ]


def test_literals_keep_every_bit(device):
    @cuda.jit
    def kernel(singles, doubles, integers):
        singles[0], singles[1], singles[2], singles[3] = 0.1, 1e-45, 16777216.0, -np.inf
        singles[4], singles[5], singles[6] = 3.4028235e38, -0.0, 1e10
        doubles[0], doubles[1], doubles[2], doubles[3] = 0.1, 5e-324, 1e300, np.nan
        integers[0], integers[1] = -(2**63), -(2**31)

    singles, doubles, integers = np.ones(7, "f4"), np.ones(4), np.ones(2, "i8")
    kernel[1, 1](singles, doubles, integers)
    wanted = np.array([0.1, 1e-45, 2**24, -np.inf, 3.4028235e38, -0.0, 1e10], "f4")
    assert singles.tobytes() == wanted.tobytes()
    assert doubles.tobytes() == np.array([0.1, 5e-324, 1e300, np.nan]).tobytes()
    assert integers.tolist() == [-(2**63), -(2**31)]


def test_scalar_arguments_of_every_width(device):
    @cuda.jit
    def kernel(out, flag, tiny, short, big, huge, single, double):
        out[0], out[1], out[2], out[3] = flag, tiny, short, big
        out[4], out[5], out[6] = huge >> 1, single, double

    for big in (-5, -(2**40)):
        out = np.zeros(7)
        kernel[1, 1](
            out, True, np.int8(-3), np.uint16(65535), big, 2**63 + 2**20, np.float32(1.5), 0.1
        )
        assert out.tolist() == [1, -3, 65535, big, 2**62 + 2**19, 1.5, 0.1]


@pytest.mark.parametrize("dtype", ["i4", "u8", "i8", "f4", "f8"])
def test_atomics_that_a_device_may_have_to_emulate(device, dtype):
    @cuda.jit(bounds="unchecked")
    def kernel(values, cells):
        near = cuda.shared.array(2, cells.dtype)
        if cuda.threadIdx.x == 0:
            near[0] = near[1] = 0
        cuda.syncthreads()
        value = values[cuda.grid(1)]
        cuda.atomic.add(near, 0, value)
        cuda.atomic.max(near, 1, value)
        cuda.atomic.sub(cells, 2, value)
        cuda.atomic.min(cells, 3, value)
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            cuda.atomic.add(cells, 0, near[0])
            cuda.atomic.nanmax(cells, 1, near[1])

    values = np.random.default_rng(0).integers(3 if dtype == "u8" else -50, 99, 256).astype(dtype)
    cells = np.array([0, 0, 90000, 50], dtype)
    kernel[4, 64](values, cells)
    assert cells.tolist() == [values.sum(), values.max(), 90000 - values.sum(), values.min()]


@pytest.mark.parametrize("bounds", BOUNDS)
def test_threads_that_return_do_not_hold_up_barriers(device, bounds):
    @cuda.jit(bounds=bounds)
    def kernel(data, sums, counts):
        tile = cuda.shared.array(32, int64)
        t, i = cuda.threadIdx.x, cuda.grid(1)
        tile[t] = 0
        if i >= data.size:
            return
        tile[t] = data[i]
        counts[i] = cuda.syncthreads_count(data[i] % 3 == 0)
        step = 16
        while step:
            if t >= step:
                return
            tile[t] += tile[t + step]
            cuda.syncthreads()
            step //= 2
        sums[cuda.blockIdx.x] = tile[0]

    data, sums, counts = np.arange(70), np.zeros(4, "i8"), np.zeros(70, "i8")
    kernel[4, 32](data, sums, counts)
    assert sums.tolist() == [data[n : n + 32].sum() for n in range(0, 128, 32)]
    assert counts.tolist() == [11] * 64 + [2] * 6


@pytest.mark.parametrize("bounds", BOUNDS)
def test_a_spin_lock_within_a_block(device, bounds):
    @cuda.jit(bounds=bounds)
    def kernel(lock, total, seen):
        while cuda.atomic.cas(lock, 0, 0, 1) != 0:
            pass
        cuda.threadfence()
        total[0] += 1
        cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)
        cuda.syncthreads()
        seen[cuda.threadIdx.x] = total[0]

    total, seen = np.zeros(1, "i8"), np.zeros(40, "i8")
    kernel[1, 40](np.zeros(1, "i4"), total, seen)
    assert seen.tolist() == [40] * 40


def test_a_thread_may_wait_for_a_later_one(device):
    @cuda.jit(bounds="unchecked")
    def kernel(chain):
        t = cuda.threadIdx.x
        while chain[t + 1] == 0:
            pass
        chain[t] = chain[t + 1] + 1

    chain = np.array([0] * 8 + [1], "i4")
    kernel[1, 8](chain)
    assert chain.tolist() == list(range(9, 0, -1))


def test_an_error_frees_the_threads_that_wait(device):
    @cuda.jit
    def kernel(flag, limit):
        if cuda.threadIdx.x == 5:
            if limit > 1:
                raise ValueError("too large", limit, np.int8(-cuda.threadIdx.x))
            flag[0] = 1
        while flag[0] == 0:
            pass
        cuda.syncthreads()

    with pytest.raises(ValueError) as caught:
        kernel[1, 8](np.zeros(1, "i4"), np.float32(2.5))
    assert caught.value.args == ("too large", 2.5, -5)
    assert "thread (5, 0, 0) of block (0, 0, 0)" in caught.value.__notes__[0]
    flag = np.zeros(1, "i4")
    kernel[1, 8](flag, np.float32(0))
    assert flag[0] == 1


def test_values_that_swap_round_a_loop(device):
    @cuda.jit(bounds="unchecked")
    def kernel(out, turns):
        a, b, c = out[0], out[1], out[2]
        for _ in range(turns):
            a, b, c = b, c, a
        out[0], out[1], out[2] = a, b, c

    out = np.arange(3)
    kernel[1, 1](out, 4)
    assert out.tolist() == [1, 2, 0]


def test_misaligned_arrays_and_packed_records(device):
    @cuda.jit
    def kernel(shifted, records):
        i = cuda.grid(1)
        shifted[i] += records[i]["weight"]
        records[i]["weight"] = records[i]["tag"]

    for start in (0, 1):
        shifted = np.zeros(41, "u1")[start : start + 40].view("f8")
        records = np.array([(n, n / 2) for n in range(5)], [("tag", "u1"), ("weight", "f8")])
        kernel[1, 5](shifted, records)
        assert shifted.tolist() == [0, 0.5, 1, 1.5, 2]
        assert records["weight"].tolist() == [0, 1, 2, 3, 4]


def test_one_buffer_under_two_types(device):
    @cuda.jit(bounds="unchecked")
    def kernel(out, first, second):
        reals, words = cuda.shared.array(0, float32), cuda.shared.array(0, int32)
        words[first] = 7
        reals[second] = 1.0
        out[0], out[1] = words[first], words.size

    out = np.zeros(2, "i4")
    kernel[1, 1, 0, 40](out, 3, 3)
    assert out.tolist() == [0x3F800000, 10]


def test_large_shared_arrays_beside_dynamic_and_captured_ones(device):
    squares, cubes = np.arange(5, dtype="u1") ** 2, np.arange(5) ** 3
    if device._max_shared_bytes < 57000:
        pytest.skip("the device has too little shared memory")

    @cuda.jit(bounds="unchecked")
    def kernel(out):
        large, sized = cuda.shared.array(7000, int64), cuda.shared.array(0, int64)
        t = cuda.threadIdx.x
        large[t], large[-1 - t], sized[t] = squares[t], cubes[t], sized.size
        cuda.syncthreads()
        out[t] = large[4 - t] + large[t - 5] + sized[4 - t]

    out = np.zeros(5, "i8")
    kernel[1, 5, 0, 48](out)
    assert out.tolist() == (squares + cubes + 6)[::-1].tolist()


def test_names_and_paths_cannot_break_the_source(device):
    source = "def kernel(float, __global, é):\n    int = float[0]\n    __global[é] = int + 1\n"
    scope = {}
    exec(compile(source, 'C:\\odd "path"??/\n*/ é\\', "exec"), scope)
    scope["kernel"].__name__ = "main(); é"
    kernel, out = cuda.jit(scope["kernel"]), np.zeros(2)
    kernel[1, 1](np.ones(1), out, 1)
    assert out.tolist() == [0, 2]
    with pytest.raises(IndexError, match="index 2 is out of bounds for axis 0 of `__global`"):
        kernel[1, 1](np.ones(1), out, 2)


def test_branches_may_nest_deeper_than_c_allows(device):
    source = "def kernel(keys, out):\n x = keys[cuda.grid(1)]\n if x < 0: y = 0\n"
    source += "".join(f" elif x == {n}: y = {n * n}\n" for n in range(300))
    scope = {"cuda": cuda}
    exec(source + " else: y = 5\n out[cuda.grid(1)] = y", scope)
    out = np.zeros(4, "i8")
    cuda.jit(scope["kernel"], bounds="unchecked")[1, 4](np.array([-1, 0, 299, 300]), out)
    assert out.tolist() == [0, 0, 299**2, 5]


def test_printed_text_stays_text(device, capfd):
    @cuda.jit
    def kernel(x, n):
        print('100%d "é"??/ \\', x, n, n < 0, np.uint64(n))

    kernel[1, 1](np.float32(1.5), -2)
    assert capfd.readouterr().out == f'100%d "é"??/ \\ 1.500000 -2 True {2**64 - 2}\n'


def test_functions_that_stay_calls_can_fail(device, monkeypatch):
    monkeypatch.setattr("lanewise.passes.transforms.inline._ALWAYS_INLINED_SIZE", 0)
    monkeypatch.setattr("lanewise.passes.transforms.inline._MAX_GROWTH", 0)

    @cuda.jit(device=True)
    def mix(x, table):
        x = (x * 37 + table[(x + 2) % 7]) % 1009
        return x, x > 500

    @cuda.jit(cache=False)
    def kernel(out, table):
        x, _ = mix(cuda.grid(1), table)
        for _ in range(2):
            x = mix(mix(x, table)[0], table)[0]
        cuda.syncthreads()
        x, high = mix(mix(mix(x, table)[0], table)[0], table)
        out[cuda.grid(1)] = x + 1000 * high

    out, table = np.zeros(4, "i8"), np.arange(7) ** 2
    kernel[1, 4](out, table)
    for start, found in enumerate(out):
        x = start
        for _ in range(8):
            x, high = mix.py_func(x, table)
        assert found == x + 1000 * high
    with pytest.raises(IndexError, match="`table` with shape"):
        kernel[1, 4](out, table[:2])


def test_a_function_that_stays_a_call_sees_the_blocks_shared_array(device, monkeypatch):
    monkeypatch.setattr("lanewise.passes.transforms.inline._ALWAYS_INLINED_SIZE", 0)
    monkeypatch.setattr("lanewise.passes.transforms.inline._MAX_GROWTH", 0)

    @cuda.jit(device=True)
    def neighbour(tile, step):
        return tile[(cuda.threadIdx.x + step) % 8] + cuda.blockIdx.x

    @cuda.jit(cache=False, bounds="unchecked")
    def kernel(out):
        tile, t = cuda.shared.array(8, int64), cuda.threadIdx.x
        tile[t] = 10 * t
        cuda.syncthreads()
        out[cuda.blockIdx.x, t] = neighbour(tile, 1) + neighbour(tile, 2) - neighbour(tile, t)

    out, t = np.zeros((2, 8), "i8"), np.arange(8)
    kernel[2, 8](out)
    assert (out == 10 * ((t + 1) % 8 + (t + 2) % 8 - 2 * t % 8) + [[0], [1]]).all()


def test_streams_are_ordered_around_the_default_one(device):
    @cuda.jit(bounds="unchecked")
    def step(data, turns):
        i = cuda.grid(1)
        for _ in range(turns):
            data[i] = (data[i] * 3 + 1) % 1000003

    data, first, second = lw.zeros(64, "i8"), cuda.stream(), cuda.stream()
    start, end = cuda.event(), cuda.event()
    start.record(first)
    step[1, 64, first](data, 20000)
    end.record(first)
    end.wait(second)
    step[1, 64, second](data, 1)
    step[1, 64](data, 1)
    step[1, 64, first](data, 1)
    assert data.copy_to_host().tolist() == [(3**20003 - 1) // 2 % 1000003] * 64
    assert end.query()
    try:
        assert start.elapsed_time(end) > 0
    except RuntimeError as error:
        assert "rusticl" in device.name and "does not time events" in str(error)


def test_a_repeated_launch_notices_what_has_changed(device):
    step = 1

    @cuda.jit
    def kernel(out, n):
        out[cuda.threadIdx.x] += n + step * cuda.blockDim.x

    data, expected = lw.zeros(4), np.zeros(4)
    for cut, threads, n in 2 * [(1, 2, 1), (1, 2, 2**40), (1, 2, 0.5), (2, 2, 1), (1, 3, 1)]:
        kernel[1, threads](data[::cut], n)
        expected[::cut][:threads] += n + threads
    step = 0
    kernel.recompile()
    kernel[1, 2](data, 1)
    assert data.copy_to_host().tolist() == (expected + np.array([1, 1, 0, 0])).tolist()


def test_a_fast_power_of_a_negative_number_has_its_sign(device):
    @cuda.jit(fastmath=True)
    def kernel(x, y, out):
        i = cuda.grid(1)
        out[0, i], out[1, i] = x[i] ** y[i], x[i] ** 3

    x, y = np.float32([[-2, -2, -0.5, 3, 1], [3, 2, -1, 0, 50]])
    kernel[1, 5](x, y, out := np.zeros((2, 5), "f4"))
    np.testing.assert_allclose(out, [x**y, x**3], rtol=1e-5)


def test_threads_may_count_at_barriers_that_they_reach_apart(device):
    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        if t % 3:
            out[t] = cuda.syncthreads_count(t < 10)
        else:
            out[t] = -cuda.syncthreads_count(True)

    kernel[1, 40](out := np.zeros(40, "i8"))
    assert out.tolist() == [20 if t % 3 else -20 for t in range(40)]
