"""Eight kernels of other kinds than those in `workloads`, so that no ten are tuned for."""

import math

import numpy as np
from scipy import ndimage
from workload import Workload, cuda, float32, int32, loops, prange, reordering_loops
from workloads import close_to, rng, uniform


def convolution(full):
    """Short constant inner loops."""
    n = 1536 if full else 32
    image, weights = uniform((n + 4, n + 4)), uniform((5, 5))

    @cuda.jit
    def kernel(image, weights, n, out):
        col, row = cuda.grid(2)
        if row < n and col < n:
            total = float32(0)
            for i in range(5):
                for j in range(5):
                    total += weights[i, j] * image[row + i, col + j]
            out[row, col] = total

    @loops
    def cpu_loops(image, weights, n, out):
        for row in prange(n):
            for col in range(n):
                total = float32(0)
                for i in range(5):
                    for j in range(5):
                        total += weights[i, j] * image[row + i, col + j]
                out[row, col] = total

    opencl = """kernel void k(global const float *image, global const float *w, int n,
                              global float *out) {
        int col = get_global_id(0), row = get_global_id(1);
        float total = 0;
        for (int i = 0; i < 5; i++)
            for (int j = 0; j < 5; j++) total += w[i * 5 + j] * image[(row + i) * (n + 4) + col + j];
        out[row * n + col] = total; }"""
    expected = ndimage.correlate(image, weights)[2:-2, 2:-2]
    args = (image, weights, np.int32(n), np.zeros((n, n), np.float32))
    return Workload(
        args, (n // 16, n // 16), (16, 16), kernel, cpu_loops, opencl, close_to(expected)
    )


def particles(full):
    """An array of structs: each row is a position and a velocity."""
    n = 2**20 if full else 256
    state, dt, drag = uniform((n, 6), -1, 1), np.float32(0.01), np.float32(0.1)

    @cuda.jit
    def kernel(state, dt, drag, out):
        i = cuda.grid(1)
        if i < state.shape[0]:
            vx, vy, vz = state[i, 3], state[i, 4], state[i, 5]
            keep = float32(1) - drag * dt * math.sqrt(vx * vx + vy * vy + vz * vz)
            for axis in range(3):
                out[i, axis] = state[i, axis] + dt * keep * state[i, 3 + axis]

    @loops
    def cpu_loops(state, dt, drag, out):
        for i in prange(state.shape[0]):
            vx, vy, vz = state[i, 3], state[i, 4], state[i, 5]
            keep = float32(1) - drag * dt * math.sqrt(vx * vx + vy * vy + vz * vz)
            for axis in range(3):
                out[i, axis] = state[i, axis] + dt * keep * state[i, 3 + axis]

    opencl = """kernel void k(global const float *state, float dt, float drag, global float *out) {
        int i = get_global_id(0);
        global const float *s = state + 6 * i;
        float keep = 1 - drag * dt * sqrt(s[3] * s[3] + s[4] * s[4] + s[5] * s[5]);
        for (int a = 0; a < 3; a++) out[3 * i + a] = s[a] + dt * keep * s[3 + a]; }"""
    keep = 1 - drag * dt * np.linalg.norm(state[:, 3:], axis=1, keepdims=True)
    expected = state[:, :3] + dt * keep * state[:, 3:]
    args = (state, dt, drag, np.zeros((n, 3), np.float32))
    return Workload(args, (n // 256,), (256,), kernel, cpu_loops, opencl, close_to(expected))


def box_blur(full):
    """Boundary tests inside loops whose length is an argument."""
    n, radius = (1024 if full else 32), 3
    image = uniform((n, n))

    @cuda.jit
    def kernel(image, n, radius, out):
        col, row = cuda.grid(2)
        if row >= n or col >= n:
            return
        total, count = float32(0), 0
        for r in range(row - radius, row + radius + 1):
            for c in range(col - radius, col + radius + 1):
                if 0 <= r < n and 0 <= c < n:
                    total += image[r, c]
                    count += 1
        out[row, col] = total / float32(count)

    @loops
    def cpu_loops(image, n, radius, out):
        for signed in prange(n):
            row = np.int64(signed)
            for col in range(n):
                total, count = float32(0), 0
                for r in range(max(row - radius, 0), min(row + radius + 1, n)):
                    for c in range(max(col - radius, 0), min(col + radius + 1, n)):
                        total += image[r, c]
                        count += 1
                out[row, col] = total / float32(count)

    opencl = """kernel void k(global const float *image, int n, int radius, global float *out) {
        int col = get_global_id(0), row = get_global_id(1), count = 0;
        float total = 0;
        for (int r = row - radius; r <= row + radius; r++)
            for (int c = col - radius; c <= col + radius; c++)
                if (r >= 0 && r < n && c >= 0 && c < n) { total += image[r * n + c]; count++; }
        out[row * n + col] = total / count; }"""
    total, count = (
        ndimage.uniform_filter(a, 2 * radius + 1, mode="constant") for a in (image, np.ones((n, n)))
    )
    args = (image, np.int32(n), np.int32(radius), np.zeros_like(image))
    return Workload(
        args, (n // 16, n // 16), (16, 16), kernel, cpu_loops, opencl, close_to(total / count)
    )


def haversine(full):
    """float64, with maths."""
    n = 2**20 if full else 256
    lat, lon = rng.uniform(-1.5, 1.5, n), rng.uniform(-3, 3, n)

    @cuda.jit
    def kernel(lat, lon, out):
        i = cuda.grid(1)
        if i < out.size:
            h = (
                math.sin((lat[i] - 0.9) / 2) ** 2
                + 0.62 * math.cos(lat[i]) * math.sin(lon[i] / 2) ** 2
            )
            out[i] = 12742.0 * math.atan2(math.sqrt(h), math.sqrt(abs(1 - h)))

    @loops
    def cpu_loops(lat, lon, out):
        for i in prange(out.size):
            h = (
                math.sin((lat[i] - 0.9) / 2) ** 2
                + 0.62 * math.cos(lat[i]) * math.sin(lon[i] / 2) ** 2
            )
            out[i] = 12742.0 * math.atan2(math.sqrt(h), math.sqrt(abs(1 - h)))

    opencl = """kernel void k(global const double *lat, global const double *lon, global double *out) {
        int i = get_global_id(0);
        double a = sin((lat[i] - 0.9) / 2), b = sin(lon[i] / 2);
        double h = a * a + 0.62 * cos(lat[i]) * b * b;
        out[i] = 12742.0 * atan2(sqrt(h), sqrt(fabs(1 - h))); }"""
    h = np.sin((lat - 0.9) / 2) ** 2 + 0.62 * np.cos(lat) * np.sin(lon / 2) ** 2
    check = close_to(12742 * np.arctan2(np.sqrt(h), np.sqrt(abs(1 - h))), 1e-10, 1e-8)
    return Workload((lat, lon, np.zeros(n)), (n // 256,), (256,), kernel, cpu_loops, opencl, check)


def interpolate(full):
    """Table look-ups."""
    n, knots = (2**22 if full else 256), 1024
    x, table, scale = uniform(n), uniform(knots + 2), np.float32(knots)

    @cuda.jit
    def kernel(x, table, scale, out):
        i = cuda.grid(1)
        if i < x.size:
            position = x[i] * scale
            knot = int(position)
            out[i] = table[knot] + (position - float32(knot)) * (table[knot + 1] - table[knot])

    @loops
    def cpu_loops(x, table, scale, out):
        for i in prange(x.size):
            position = x[i] * scale
            knot = int(position)
            out[i] = table[knot] + (position - float32(knot)) * (table[knot + 1] - table[knot])

    opencl = """kernel void k(global const float *x, global const float *table, float scale,
                              global float *out) {
        int i = get_global_id(0);
        float position = x[i] * scale;
        int knot = (int)position;
        out[i] = table[knot] + (position - knot) * (table[knot + 1] - table[knot]); }"""
    expected = np.interp(x * scale, np.arange(table.size), table)
    args = (x, table, scale, np.zeros_like(x))
    return Workload(args, (n // 256,), (256,), kernel, cpu_loops, opencl, close_to(expected))


def dot_product(full):
    """A global float atomic for each thread."""
    n = 2**20 if full else 256
    a, b = uniform(n, -1, 1), uniform(n, -1, 1)

    @cuda.jit
    def kernel(a, b, out):
        i = cuda.grid(1)
        if i < a.size:
            cuda.atomic.add(out, 0, a[i] * b[i])

    @reordering_loops
    def cpu_loops(a, b, out):
        total = float32(0)
        for i in prange(a.size):
            total += a[i] * b[i]
        out[0] += total

    opencl = """kernel void k(global const float *a, global const float *b, global float *out) {
        int i = get_global_id(0), seen;
        float term = a[i] * b[i];
        volatile global int *cell = (volatile global int *)out;
        do seen = *cell; while (atomic_cmpxchg(cell, seen, as_int(as_float(seen) + term)) != seen); }"""
    check = close_to(a.astype(float) @ b, 1e-3, 0.1)
    return Workload(
        (a, b, np.zeros(1, np.float32)), (n // 256,), (256,), kernel, cpu_loops, opencl, check
    )


def row_norms(full):
    """A warp to a row, summed by shuffles. OpenCL has none, so it sums in local memory."""
    rows, length = (2**14 if full else 8), 256
    matrix = uniform((rows, length))

    @cuda.jit
    def kernel(matrix, length, out):
        row, lane = cuda.grid(1) // 32, cuda.threadIdx.x % 32
        total = float32(0)
        for col in range(lane, length, 32):
            total += matrix[row, col] * matrix[row, col]
        offset = 16
        while offset > 0:
            total += cuda.shfl_down_sync(0xFFFFFFFF, total, offset)
            offset //= 2
        if lane == 0:
            out[row] = math.sqrt(total)

    @reordering_loops
    def cpu_loops(matrix, length, out):
        for row in prange(out.size):
            total = float32(0)
            for col in range(length):
                total += matrix[row, col] * matrix[row, col]
            out[row] = math.sqrt(total)

    opencl = """kernel void k(global const float *matrix, int length, global float *out) {
        local float sums[128];
        int row = get_global_id(0) / 32, t = get_local_id(0), lane = t % 32;
        float total = 0;
        for (int c = lane; c < length; c += 32) total += matrix[row * length + c] * matrix[row * length + c];
        sums[t] = total;
        for (int offset = 16; offset > 0; offset /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (lane < offset) sums[t] += sums[t + offset]; }
        if (lane == 0) out[row] = sqrt(sums[t]); }"""
    args = (matrix, np.int32(length), np.zeros(rows, np.float32))
    check = close_to(np.linalg.norm(matrix, axis=1))
    return Workload(args, (rows // 4,), (128,), kernel, cpu_loops, opencl, check)


def median_filter(full):
    """A local array, sorted by insertion."""
    n = 512 if full else 32
    image = rng.integers(0, 1000, (n + 2, n + 2), dtype=np.int32)

    @cuda.jit
    def kernel(image, n, out):
        col, row = cuda.grid(2)
        if row < n and col < n:
            window = cuda.local.array(9, int32)
            for k in range(9):
                value, j = image[row + k // 3, col + k % 3], k
                while j > 0 and window[j - 1] > value:
                    window[j] = window[j - 1]
                    j -= 1
                window[j] = value
            out[row, col] = window[4]

    @loops
    def cpu_loops(image, n, out):
        for row in prange(n):
            window = np.empty(9, np.int32)
            for col in range(n):
                for k in range(9):
                    value, j = image[np.int64(row) + k // 3, col + k % 3], k
                    while j > 0 and window[j - 1] > value:
                        window[j] = window[j - 1]
                        j -= 1
                    window[j] = value
                out[row, col] = window[4]

    opencl = """kernel void k(global const int *image, int n, global int *out) {
        int col = get_global_id(0), row = get_global_id(1), window[9];
        for (int k = 0; k < 9; k++) {
            int value = image[(row + k / 3) * (n + 2) + col + k % 3], j = k;
            for (; j > 0 && window[j - 1] > value; j--) window[j] = window[j - 1];
            window[j] = value; }
        out[row * n + col] = window[4]; }"""
    check = close_to(ndimage.median_filter(image, 3)[1:-1, 1:-1], 0, 0)
    args = (image, np.int32(n), np.zeros((n, n), np.int32))
    return Workload(args, (n // 16, n // 16), (16, 16), kernel, cpu_loops, opencl, check)


WORKLOADS = [
    convolution, particles, box_blur, haversine, interpolate, dot_product, row_norms, median_filter,
]  # fmt: skip
