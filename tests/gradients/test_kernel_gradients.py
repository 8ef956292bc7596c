"""Gradients through all that a kernel can do, against central differences."""

import cmath
import math

import numpy as np
import pytest

import lanewise as lw
from gradients.differences import check_gradients
from lanewise import cuda

N = 64
RNG = np.random.default_rng(1)
X, Y = RNG.uniform(0.2, 0.9, (2, N))


@cuda.jit(device=True)
def smooth(x, limit):
    if x > limit:
        return math.log(x) * x
    return x * x


def branches(x, y, out):
    i = cuda.grid(1)
    if i >= x.size - 3:
        return
    if x[i] > 0.7:
        value = math.sqrt(x[i] - 0.7)
    elif y[i] < 0.4:
        out[i] = y[i] ** 2
        return
    else:
        value = smooth(x[i], y[i]) / y[i - 1]
    out[i] = max(value, -0.3) * x[i + 1]


def uneven_loops(x, y, out):
    i = cuda.grid(1)
    value, other = x[i], 1.0
    for j in range(i % 7):
        if y[j] > 0.8:
            continue
        turns = 0
        while other < 2 + i:
            other *= 1.5 + x[(j + turns) % N]
            turns += 1
            if other > 40:
                break
        else:
            value = math.sin(value * other / 9 - j)
        if value < -0.9:
            out[i] = other
            return
        other = y[i] + value * value
    out[i] = value * other


def return_from_three_loops(x, y, out):
    i = cuda.grid(1)
    value = x[i]
    for _ in range(i % 4):
        for _ in range(i % 3):
            value *= y[i]
            turns = 0
            while turns < 5 and i % 5:
                turns += 1
                if value < 0.2:
                    out[i] = value**2
                    return
    out[i] = value


def search_that_writes_its_find(x, y, out):
    for i in range(cuda.grid(1), N, cuda.gridsize(1)):
        for _ in range(int(x[1] * 4) + 1):
            left = 5 * x[i]
            while left > 0.013:
                left -= 1 + y[i]
                if i % 2 or out[i] > 0.23:
                    out[i] = x[N - 1 - i] ** 2
                    return


def loop_that_tests_its_output(x, y, out):
    i, turns, value = cuda.grid(1), 0, x[cuda.grid(1)]
    own = out[i * 7 % N :]
    while turns < 40 and value < 2 and own[0] < 0.5:
        turns += 1
        value += y[i] ** 2
    own[0] += value


def long_loop(x, y, out):
    i = cuda.grid(1)
    value, time = x[i], 0.0
    while time < 3 + i % 5:
        value += 0.01 * math.sin(value * y[i])
        time += 0.01
    out[i] = value


def in_place(x, y, out):
    i = cuda.grid(1)
    for _ in range(i % 3 + 1):
        x[i] = math.sin(x[i]) * y[i]
        y[i] += x[i] * x[i]
    out[i] = x[i] * y[i]


def local_array(x, y, out):
    i = cuda.grid(1)
    cells = cuda.local.array(9, np.float64)
    for k in range(9):
        cells[k] = x[(i + k) % N]
    for k in range(i % 11):
        cells[k * i % 9] *= math.cos(cells[(k + i) % 9] + y[i])
    out[i] = cells[i % 9] * cells.sum()


def tree_product(x, y, out):
    i, t = cuda.grid(1), cuda.threadIdx.x
    cells = cuda.shared.array(32, np.float64)
    cells[t] = x[i] + 0.5
    half = out.size // 4
    while half > 0:
        cuda.syncthreads()
        if t < half:
            cells[t] *= cells[t + half]
        half //= 2
    cuda.syncthreads()
    out[i] = cells[0] * y[i]


def tiles_after_a_return(x, y, out):
    i, t = cuda.grid(1), cuda.threadIdx.x
    tile = cuda.shared.array(0, np.float64)
    tile[t] = y[i]
    cuda.syncthreads()
    total = tile[31 - t]
    if t >= 20:
        return
    for start in range(0, x.size - 20, 20):
        cuda.syncthreads()
        tile[t] = x[start + t] * total
        cuda.syncthreads()
        for k in range(20):
            total += math.sin(tile[k] * y[i]) / 20
    out[i] = total


def refilled_tiles(x, y, out):
    i, t = cuda.grid(1), cuda.threadIdx.x
    tile = cuda.shared.array((32, 2), np.float64)
    clear = y[i]
    for start in range(0, x.size, 25):
        if start + t < x.size:  # The last tile keeps some of the one before.
            tile[t, 0], tile[t, 1] = x[start + t] * clear, y[start + t]
        cuda.syncthreads()
        for k in range(i % 30):
            clear *= 1 - tile[k, 0] * tile[31 - k, 1] / 9
        cuda.syncthreads()
    out[i] = clear


def grid_strides(x, y, out):
    total, last = 0.0, 1.0
    for k in range(cuda.grid(1), 4 * x.size + 9, cuda.gridsize(1)):
        total += x[k // 5] * y[k % 7]
    for k in range(cuda.grid(1), 3 * x.size, cuda.gridsize(1)):
        last = math.sin(last + x[k // 3])
    out[cuda.grid(1)] = total * last


def small_table(x, y, out):
    i = cuda.grid(1)
    value = x[i]
    for _ in range(out.size // 4):
        for k in range(out.size // 20):
            value = math.sin(value * y[k + 5] + 1)
    out[i] = value


def same_value_stores(x, y, out):
    cell = cuda.shared.array(1, np.float64)
    cell[0] = x[cuda.blockIdx.x] ** 3
    cuda.syncthreads()
    out[cuda.blockIdx.x] = cell[0] * y[0]
    out[5] = y[7] ** 2


def atomic_sums(x, y, out):
    i, t = cuda.grid(1), cuda.threadIdx.x
    bins = cuda.shared.array(32, np.float64)
    bins[t] = y[i]
    cuda.syncthreads()
    cuda.atomic.add(bins, i * i % 5, x[i] * y[i])
    cuda.syncthreads()
    cuda.atomic.sub(out, int(x[i] * 9), bins[t % 7] ** 2)


def atomic_extremes(x, y, out):
    i, t = cuda.grid(1), cuda.threadIdx.x
    least = cuda.shared.array(32, np.float64)
    least[t] = y[i] / 2
    cuda.syncthreads()
    cuda.atomic.min(least, i % 11, x[i // 22])
    cuda.syncthreads()
    cuda.atomic.max(out, i % 9, least[t % 11] ** 2 * y[i])


def swapped_buffers(x, y, out):
    t, start = cuda.threadIdx.x, cuda.blockIdx.x * 32
    old, new = x[start : start + 32], y[start : start + 32]
    for _ in range(out.size // 20):
        new[t] += math.tanh(old[t - 1] * old[t])
        cuda.syncthreads()
        old, new = new, old
    out[start + t] = old[31 - t]


def collectives(x, y, out):
    i = cuda.grid(1)
    largest = lw.block.reduce(x[i], max)
    out[i] = lw.block.inclusive_scan(math.exp(x[i] - largest)) * lw.block.sort(y[i])


def in_lock_step(x, y, out):
    i, t = cuda.grid(1), cuda.threadIdx.x
    cells = cuda.shared.array(32, np.float64)
    cells[t] = x[i] * y[i]
    cuda.syncthreads()
    if t < 8:
        cells[t] *= cells[t + 8]
        cells[t] += cells[t + 4]
        cells[t] *= cells[t + 2]
    cuda.syncthreads()
    out[i] = cells[t % 2]


def shuffles(x, y, out):
    i = cuda.grid(1)
    value = x[i] * cuda.shfl_xor_sync(-1, y[i], 5)
    for distance in (1, 4):
        value *= cuda.shfl_down_sync(-1, value + 0.5, distance)
    if cuda.threadIdx.x >= 20:
        return
    out[i] = value * cuda.shfl_sync(-1, value, i % 3)


def grid_barrier(x, y, out):
    i = cuda.grid(1)
    if i >= 50:
        return
    for _ in range(x.size // 32):
        y[i] = math.sin(x[49 - i] * y[i])
        cuda.cg.this_grid().sync()
        x[i] *= y[49 - i]
        cuda.cg.this_grid().sync()
    out[i] = x[i]


def launched(function, shared_bytes=256):
    kernel = cuda.jit(function)

    def program(x, y):
        out = np.zeros_like(x)
        kernel[2, 32, 0, shared_bytes](x, y, out)
        return out

    return program


KERNELS = [
    *(branches, uneven_loops, long_loop, in_place, local_array, tree_product, tiles_after_a_return),
    *(return_from_three_loops, loop_that_tests_its_output, search_that_writes_its_find),
    *(same_value_stores, atomic_sums, swapped_buffers, collectives, in_lock_step, shuffles),
    *(grid_barrier, atomic_extremes, refilled_tiles, grid_strides, small_table),
]


@pytest.mark.parametrize("function", KERNELS)
def test_a_kernel_agrees_with_differences(device, function):
    if function in (shuffles, grid_barrier) and str(device).startswith("opencl"):
        pytest.skip("OpenCL has neither shuffles nor a grid barrier")
    if function is in_lock_step and str(device).startswith("cuda"):
        pytest.skip("CUDA does not promise lock step")
    check_gradients(launched(function), X, Y)


def unused_infinities(x, y, out):
    i = cuda.grid(1)
    distance = math.sqrt((x[i] - x[i // 2 * 2]) ** 2)
    inverse, logarithm = 1 / distance, math.log(y[i] - 0.5)
    out[i] = distance**2 + (y[i] * inverse if distance > 0 else 1)
    out[i] += logarithm * x[i] if y[i] > 0.5 else 0


@pytest.mark.parametrize("little_work", [0, math.inf], ids=["quick first", "careful at once"])
def test_what_a_thread_did_not_use_leaks_no_nan(device, monkeypatch, little_work):
    monkeypatch.setattr("lanewise.gradients.tape._LITTLE_WORK", little_work)
    program = launched(unused_infinities)
    for _ in range(2):
        assert np.isfinite(check_gradients(program, X, Y, step=1e-7)).all()


def every_real_function(x, y, out):
    i = cuda.grid(1)
    a, b = x[i], y[i]
    values = (
        *(math.acos(a), math.asin(a), math.atan(a), math.acosh(a + 1), math.asinh(a)),
        *(math.atanh(a), math.cos(a), math.sin(a), math.tan(a), math.cosh(a), math.sinh(a)),
        *(math.tanh(a), math.exp(a), math.exp2(a), math.expm1(a), math.log(a), math.log2(a)),
        *(math.log10(a), math.log1p(a), math.log(a, b), math.sqrt(a), math.cbrt(-a)),
        *(math.erf(a), math.erfc(a), math.gamma(5 * a), math.gamma(-a), math.lgamma(a - 2)),
        *(math.fabs(a - b), math.copysign(a, b - 0.5), math.pow(a, b), a**-1.5, a ** (i // 20)),
        *(math.atan2(a, -b), math.hypot(a, b), math.fmod(7 * a, b), math.remainder(7 * a, b)),
        *(-7 * a % b, a * (7 * a // b), math.degrees(a), math.radians(a), math.modf(7 * a)[0]),
        *(math.frexp(9 * a)[0], math.ldexp(a, 3), math.nextafter(a, b), min(a, b)),
        *(a * math.floor(9 * b), cuda.fma(a, b, a)),
    )
    out[i] = values[i % len(values)]


@pytest.mark.slow_on_drivers
def test_every_real_function(device):
    program = launched(every_real_function)
    with lw.Tape() as tape:
        out = program(X, Y)
    by_x, by_y = tape.gradient(out, [X, Y], np.ones(N))
    np.testing.assert_allclose(
        by_x, (program(X + 1e-6, Y) - program(X - 1e-6, Y)) / 2e-6, 1e-6, 1e-8
    )
    np.testing.assert_allclose(
        by_y, (program(X, Y + 1e-6) - program(X, Y - 1e-6)) / 2e-6, 1e-6, 1e-8
    )


def every_complex_function(x, y, out):
    i = cuda.grid(1)
    z, w = x[i], y[i]
    values = (
        *(z * w, z / w, z**w, z**3, z.conjugate() * abs(w), cmath.exp(z), cmath.log(z)),
        *(cmath.sqrt(z), cmath.sin(z), cmath.cos(z), cmath.tan(z), cmath.tanh(z), cmath.acos(z)),
        *(cmath.asin(z), cmath.atanh(z), cmath.acosh(z + 1), cmath.log10(z) * cmath.phase(w)),
    )
    out[i] = values[i % len(values)]


def test_every_complex_function_on_and_off_the_real_axis():
    program = launched(every_complex_function)
    z, w = X + 1j * np.where(np.arange(N) < 34, 0, Y - 0.5), np.where(Y > 0.5, 2, Y + 1j * X)
    check_gradients(program, z, w)
