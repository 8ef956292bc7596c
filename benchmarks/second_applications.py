"""Twelve more kernels from applications, from other fields than those of applications.py.

The rules of that file hold here too.
"""

import math

import numpy as np
from applications import CORES, blocks_for, device
from scipy.ndimage import convolve, correlate
from scipy.sparse import csr_matrix
from scipy.special import logsumexp
from workload import Workload, cuda, float32, int32, loops, prange, reordering_loops, uint32
from workloads import close_to, rng, uniform


def equal_to(expected):
    return lambda out: np.array_equal(out, expected)


def demosaic(full):
    """Bilinear interpolation of a camera's RGGB mosaic of 16-bit samples, mirrored at the edges."""
    height, width = (2000, 3000) if full else (20, 24)
    raw = rng.integers(0, 4096, (height, width), dtype=np.uint16)

    @device
    def colour_at(raw, y, x, height, width):
        up, down = abs(y - 1), y + 1 if y + 1 < height else y - 1
        left, right = abs(x - 1), x + 1 if x + 1 < width else x - 1
        own = int32(raw[y, x])
        across = int32(raw[y, left]) + int32(raw[y, right])
        along = int32(raw[up, x]) + int32(raw[down, x])
        corners = int32(raw[up, left]) + raw[up, right] + raw[down, left] + raw[down, right]
        if y % 2 == 0 and x % 2 == 0:
            return own + 0, (across + along) // 4, corners // 4
        if y % 2 == 0:
            return across // 2, own + 0, along // 2
        if x % 2 == 0:
            return along // 2, own + 0, across // 2
        return corners // 4, (across + along) // 4, own + 0

    @cuda.jit
    def kernel(raw, height, width, out):
        x, y = cuda.grid(2)
        if x < width and y < height:
            out[y, x, 0], out[y, x, 1], out[y, x, 2] = colour_at(raw, y, x, height, width)

    @loops
    def cpu_loops(raw, height, width, out):
        for row in prange(height):
            y = np.int64(row)
            for x in range(width):
                out[y, x, 0], out[y, x, 1], out[y, x, 2] = colour_at(raw, y, x, height, width)

    opencl = """kernel void k(global const ushort *raw, int height, int width, global ushort *out) {
        int x = get_global_id(0), y = get_global_id(1);
        if (x >= width || y >= height) return;
        int up = abs(y - 1) * width, down = (y + 1 < height ? y + 1 : y - 1) * width, row = y * width;
        int left = abs(x - 1), right = x + 1 < width ? x + 1 : x - 1, own = raw[row + x], r, g, b;
        int across = raw[row + left] + raw[row + right], along = raw[up + x] + raw[down + x];
        int corners = raw[up + left] + raw[up + right] + raw[down + left] + raw[down + right];
        if (y % 2 == 0 && x % 2 == 0) { r = own; g = (across + along) / 4; b = corners / 4; }
        else if (y % 2 == 0) { r = across / 2; g = own; b = along / 2; }
        else if (x % 2 == 0) { r = along / 2; g = own; b = across / 2; }
        else { r = corners / 4; g = (across + along) / 4; b = own; }
        out[3 * (row + x)] = r; out[3 * (row + x) + 1] = g; out[3 * (row + x) + 2] = b; }"""
    site = (np.indices(raw.shape, np.int8) % 2).sum(0)
    tent, cross = np.outer([1, 2, 1], [1, 2, 1]), np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]])
    planes = [
        convolve(np.where(site == channel, raw, 0).astype(np.int32), weights, mode="mirror") // 4
        for channel, weights in enumerate([tent, cross, tent])
    ]
    args = (raw, np.int32(height), np.int32(width), np.zeros((height, width, 3), np.uint16))
    grid = (blocks_for(width, 32), blocks_for(height, 8))
    return Workload(args, grid, (32, 8), kernel, cpu_loops, opencl, equal_to(np.stack(planes, 2)))


def k_means(full):
    """A step of Lloyd's algorithm: each point is added to the sums and count of its nearest centre."""
    n, dims, clusters = (400_000, 8, 32) if full else (300, 5, 4)
    # Small integers make distances and sums exact, so that all forms break ties alike.
    points = rng.integers(0, 32, (n, dims)).astype(np.float32)
    centres = points[:clusters].copy()

    @device
    def nearest(points, p, centres, dims, clusters):
        best, least = 0, float32(np.inf)
        for c in range(clusters):
            distance = float32(0)
            for d in range(dims):
                gap = points[p, d] - centres[c, d]
                distance += gap * gap
            if distance < least:
                best, least = c, distance
        return best

    @cuda.jit
    def kernel(points, centres, n, dims, clusters, out):
        p = cuda.grid(1)
        if p >= n:
            return
        best = nearest(points, p, centres, dims, clusters)
        for d in range(dims):
            cuda.atomic.add(out, (best, d), points[p, d])
        cuda.atomic.add(out, (best, dims), float32(1))

    @loops
    def cpu_loops(points, centres, n, dims, clusters, out):
        sums = np.zeros((CORES, clusters + 2, dims + 1), np.float32)
        for core in prange(CORES):
            for p in range(core * n // CORES, (core + 1) * n // CORES):
                best = nearest(points, p, centres, dims, clusters)
                for d in range(dims):
                    sums[core, best, d] += points[p, d]
                sums[core, best, dims] += 1
        for core in range(CORES):
            out += sums[core, :clusters]

    opencl = """void add(global float *cell, float value) {
        int seen = as_int(*cell), old;
        do { old = seen; seen = atomic_cmpxchg((global int *)cell, old, as_int(as_float(old) + value)); } while (seen != old); }
    kernel void k(global const float *points, global const float *centres, int n, int dims, int clusters, global float *out) {
        int p = get_global_id(0), best = 0;
        if (p >= n) return;
        float least = INFINITY;
        for (int c = 0; c < clusters; c++) {
            float distance = 0;
            for (int d = 0; d < dims; d++) { float gap = points[p * dims + d] - centres[c * dims + d]; distance += gap * gap; }
            if (distance < least) { best = c; least = distance; } }
        for (int d = 0; d < dims; d++) add(out + best * (dims + 1) + d, points[p * dims + d]);
        add(out + best * (dims + 1) + dims, 1.0f); }"""
    labels = ((centres**2).sum(1) - 2 * points @ centres.T).argmin(1)
    expected = np.stack([np.bincount(labels, w, clusters) for w in (*points.T, np.ones(n))], 1)
    sizes = np.int32([n, dims, clusters])
    args = (points, centres, *sizes, np.zeros((clusters, dims + 1), np.float32))
    return Workload(
        args, (blocks_for(n, 256),), (256,), kernel, cpu_loops, opencl, equal_to(expected)
    )


def photon_slab(full):
    """Monte Carlo transport: each photon scatters until it is absorbed or leaves the slab."""
    n, thickness, albedo = 400_000 if full else 2000, np.float32(6), np.float32(0.95)
    seeds = rng.integers(1, 2**32, n, dtype=np.uint32)

    @device
    def advance(state):
        state = uint32(state ^ (state << 13))
        state = uint32(state ^ (state >> 17))
        state = uint32(state ^ (state << 5))
        return state, (float32(state >> 9) + float32(0.5)) * float32(2.0**-23)

    @device
    def distance_travelled(state, thickness, albedo):
        depth, cosine, path = float32(0), float32(1), float32(0)
        while True:
            state, u = advance(state)
            step = -math.log(u)
            depth += cosine * step
            path += step
            state, u = advance(state)
            if depth < 0 or depth > thickness or u > albedo:
                break
            state, u = advance(state)
            cosine = float32(2) * u - float32(1)
        return path

    @cuda.jit
    def kernel(seeds, thickness, albedo, n, out):
        i = cuda.grid(1)
        if i < n:
            out[i] = distance_travelled(seeds[i], thickness, albedo)

    @loops
    def cpu_loops(seeds, thickness, albedo, n, out):
        for i in prange(n):
            out[i] = distance_travelled(seeds[i], thickness, albedo)

    opencl = """float advance(uint *state) {
        *state ^= *state << 13; *state ^= *state >> 17; *state ^= *state << 5;
        return ((*state >> 9) + 0.5f) * 0x1p-23f; }
    kernel void k(global const uint *seeds, float thickness, float albedo, int n, global float *out) {
        int i = get_global_id(0);
        if (i >= n) return;
        uint state = seeds[i];
        float depth = 0, cosine = 1, path = 0;
        while (true) {
            float step = -log(advance(&state)), u = advance(&state);
            depth += cosine * step; path += step;
            if (depth < 0 || depth > thickness || u > albedo) break;
            cosine = 2 * advance(&state) - 1; }
        out[i] = path; }"""

    def draw(states):
        states ^= states << 13
        states ^= states >> 17
        states ^= states << 5
        return ((states >> 9) + 0.5) * 2.0**-23

    alive, states, depth, cosine, expected = np.arange(n), seeds.copy(), 0, 1, np.zeros(n)
    while alive.size:
        step = -np.log(draw(states))
        depth = depth + cosine * step
        expected[alive] += step
        stays = (depth >= 0) & (depth <= thickness) & (draw(states) <= albedo)
        alive, states, depth = alive[stays], states[stays], depth[stays]
        cosine = 2 * draw(states) - 1

    def is_right(out):
        """Rounding decides the fate of a photon that stops on the very surface."""
        return np.isclose(out, expected, rtol=1e-4, atol=1e-5).mean() > 0.9999

    args = (seeds, thickness, albedo, np.int32(n), np.zeros(n, np.float32))
    return Workload(args, (blocks_for(n, 128),), (128,), kernel, cpu_loops, opencl, is_right)


def page_rank(full):
    """A step on a graph whose degrees follow a power law: each vertex pushes rank along its edges."""
    n = 300_000 if full else 200
    degrees = np.minimum(rng.pareto(1.8, n) * 8 + 1, n // 100 + 5).astype(np.int32)
    starts = np.concatenate([[0], degrees.cumsum()]).astype(np.int32)
    targets = (n * rng.random(starts[-1]) ** 2).astype(np.int32)
    rank = rng.random(n)

    @cuda.jit
    def kernel(starts, targets, rank, n, out):
        for v in range(cuda.grid(1), n, cuda.gridsize(1)):
            share = 0.85 * rank[v] / (starts[v + 1] - starts[v])
            for edge in range(starts[v], starts[v + 1]):
                cuda.atomic.add(out, targets[edge], share)

    @loops
    def cpu_loops(starts, targets, rank, n, out):
        sums = np.zeros((CORES, n))
        for core in prange(CORES):
            for v in range(core * n // CORES, (core + 1) * n // CORES):
                share = 0.85 * rank[v] / (starts[v + 1] - starts[v])
                for edge in range(starts[v], starts[v + 1]):
                    sums[core, targets[edge]] += share
        for v in prange(n):
            for core in range(CORES):
                out[v] += sums[core, v]

    opencl = """#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
    kernel void k(global const int *starts, global const int *targets, global const double *rank, int n, global double *out) {
        int size = get_global_size(0), each = (n + size - 1) / size, first = get_global_id(0) * each;
        for (int v = first; v < min(first + each, n); v++) {
            double share = 0.85 * rank[v] / (starts[v + 1] - starts[v]);
            for (int edge = starts[v]; edge < starts[v + 1]; edge++) {
                global long *cell = (global long *)(out + targets[edge]);
                long seen = *cell, old;
                do { old = seen; seen = atom_cmpxchg(cell, old, as_long(as_double(old) + share)); } while (seen != old); } } }"""
    expected = csr_matrix((np.ones(targets.size), targets, starts), (n, n)).T @ (
        0.85 * rank / degrees
    )
    args = (starts, targets, rank, np.int32(n), np.zeros(n))
    return Workload(
        args, (160,), (256,), kernel, cpu_loops, opencl, close_to(expected, 1e-10, 1e-12)
    )


def shared_fft(full):
    """A block for each signal of 512 complex samples: a radix-2 transform in shared memory."""
    signals, size, half = 4000 if full else 2, 512, 256
    samples = (uniform((signals, size), -1) + 1j * uniform((signals, size), -1)).astype(
        np.complex64
    )
    twiddles = np.exp(-2j * np.pi * np.arange(half) / size).astype(np.complex64)
    reversal = np.int32([int(f"{i:09b}"[::-1], 2) for i in range(size)])

    @cuda.jit
    def kernel(samples, twiddles, reversal, out):
        work = cuda.shared.array(size, np.complex64)
        signal, t = cuda.blockIdx.x, cuda.threadIdx.x
        work[t] = samples[signal, reversal[t]]
        work[t + half] = samples[signal, reversal[t + half]]
        span = 1
        while span < size:
            cuda.syncthreads()
            within = t % span
            low = 2 * span * (t // span) + within
            even, odd = work[low], work[low + span] * twiddles[within * (half // span)]
            work[low], work[low + span] = even + odd, even - odd
            span *= 2
        cuda.syncthreads()
        out[signal, t], out[signal, t + half] = work[t], work[t + half]

    @loops
    def cpu_loops(samples, twiddles, reversal, out):
        for signal in prange(signals):
            work = out[signal]
            for i in range(size):
                work[i] = samples[signal, reversal[i]]
            span = 1
            while span < size:
                stride = half // span
                for first in range(0, size, 2 * span):
                    for within in range(span):
                        low = first + within
                        even, odd = work[low], work[low + span] * twiddles[within * stride]
                        work[low], work[low + span] = even + odd, even - odd
                span *= 2

    opencl = """kernel void k(global const float2 *samples, global const float2 *twiddles, global const int *reversal, global float2 *out) {
        local float2 work[512];
        int first = get_group_id(0) * 512, t = get_local_id(0);
        work[t] = samples[first + reversal[t]]; work[t + 256] = samples[first + reversal[t + 256]];
        for (int span = 1; span < 512; span *= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            int within = t % span, low = 2 * span * (t / span) + within;
            float2 even = work[low], b = work[low + span], w = twiddles[within * (256 / span)];
            float2 odd = (float2)(b.x * w.x - b.y * w.y, b.x * w.y + b.y * w.x);
            work[low] = even + odd; work[low + span] = even - odd; }
        barrier(CLK_LOCAL_MEM_FENCE);
        out[first + t] = work[t]; out[first + t + 256] = work[t + 256]; }"""
    args = (samples, twiddles, reversal, np.zeros_like(samples))
    check = close_to(np.fft.fft(samples), atol=1e-3)
    return Workload(args, (signals,), (half,), kernel, cpu_loops, opencl, check)


def ising(full):
    """A Metropolis update of one colour of a checkerboard of int8 spins, with a flat index."""
    rows, cols = (2048, 1024) if full else (12, 10)
    spins, others = rng.choice(np.int8([-1, 1]), (2, rows, cols))
    chances, beta = uniform((rows, cols)), np.float32(0.44)

    @device
    def updated(spins, others, chances, beta, i, j, up, down, side):
        around = others[up, j] + others[i, j] + others[down, j] + others[i, side]
        spin = spins[i, j]
        if chances[i, j] < math.exp(float32(-2) * beta * float32(around * spin)):
            return -spin
        return spin

    @cuda.jit
    def kernel(spins, others, chances, beta, rows, cols, out):
        cell = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
        i, j = cell // cols, cell % cols
        if i >= rows:
            return
        side = (j + 1) % cols if i % 2 else (j - 1) % cols
        up, down = (i - 1) % rows, (i + 1) % rows
        out[i, j] = updated(spins, others, chances, beta, i, j, up, down, side)

    @loops
    def cpu_loops(spins, others, chances, beta, rows, cols, out):
        for row in prange(rows):
            i = np.int64(row)
            up, down, shift = (i - 1) % rows, (i + 1) % rows, 1 if i % 2 else -1
            for j in range(cols):
                side = j + shift if j + shift < cols else 0
                out[i, j] = updated(spins, others, chances, beta, i, j, up, down, side)

    opencl = """kernel void k(global const char *spins, global const char *others, global const float *chances,
                  float beta, int rows, int cols, global char *out) {
        int cell = get_global_id(0), i = cell / cols, j = cell % cols;
        if (i >= rows) return;
        int side = i % 2 ? (j + 1) % cols : (j + cols - 1) % cols, up = (i + rows - 1) % rows, down = (i + 1) % rows;
        int around = others[up * cols + j] + others[cell] + others[down * cols + j] + others[i * cols + side], spin = spins[cell];
        out[cell] = chances[cell] < exp(-2.0f * beta * (around * spin)) ? -spin : spin; }"""
    beside = np.where(np.arange(rows)[:, None] % 2, np.roll(others, -1, 1), np.roll(others, 1, 1))
    around = np.roll(others, 1, 0) + others + np.roll(others, -1, 0) + beside
    limit = np.exp(-2.0 * float(beta) * (around * spins))
    clear, expected = abs(chances - limit) > 1e-6, np.where(chances < limit, -spins, spins)
    args = (spins, others, chances, beta, np.int32(rows), np.int32(cols), np.zeros_like(spins))
    grid = (blocks_for(rows * cols, 128),)
    return Workload(
        args, grid, (128,), kernel, cpu_loops, opencl, lambda out: (out == expected)[clear].all()
    )


def back_projection(full):
    """Tomography: each pixel sums what every view saw of it, between two detectors."""
    side, views = (400, 180) if full else (12, 9)
    detectors = side * 3 // 2
    sinogram = uniform((views, detectors))
    angles = np.linspace(0, np.pi, views, endpoint=False)
    cosines, sines = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

    @device
    def pixel(sinogram, cosines, sines, views, detectors, side, x, y):
        u, v = float32(x - side // 2), float32(y - side // 2)
        total = float32(0)
        for view in range(views):
            position = u * cosines[view] + v * sines[view] + float32(detectors // 2)
            left = int(math.floor(position))  # noqa: RUF046
            if 0 <= left < detectors - 1:
                weight = position - float32(left)
                total += (float32(1) - weight) * sinogram[view, left]
                total += weight * sinogram[view, left + 1]
        return total

    @cuda.jit
    def kernel(sinogram, cosines, sines, views, detectors, side, out):
        y, x = cuda.grid(2)
        if x < side and y < side:
            out[y, x] = pixel(sinogram, cosines, sines, views, detectors, side, x, y)

    @loops
    def cpu_loops(sinogram, cosines, sines, views, detectors, side, out):
        for y in prange(side):
            for x in range(side):
                out[y, x] = pixel(sinogram, cosines, sines, views, detectors, side, x, np.int64(y))

    opencl = """kernel void k(global const float *sinogram, global const float *cosines, global const float *sines,
                  int views, int detectors, int side, global float *out) {
        int x = get_global_id(0), y = get_global_id(1);
        if (x >= side || y >= side) return;
        float u = x - side / 2, v = y - side / 2, total = 0;
        for (int view = 0; view < views; view++) {
            float position = u * cosines[view] + v * sines[view] + detectors / 2;
            int left = floor(position);
            if (left >= 0 && left < detectors - 1) {
                float weight = position - left;
                total += (1 - weight) * sinogram[view * detectors + left];
                total += weight * sinogram[view * detectors + left + 1]; } }
        out[y * side + x] = total; }"""
    v, u = np.indices((side, side)) - side // 2
    expected = sum(
        np.interp(u * c + v * s + detectors // 2, np.arange(detectors), view, 0, 0)
        for view, c, s in zip(sinogram, cosines, sines, strict=True)
    )
    sizes = np.int32([views, detectors, side])
    args = (sinogram, cosines, sines, *sizes, np.zeros((side, side), np.float32))
    grid = (blocks_for(side, 16),) * 2
    return Workload(args, grid, (16, 16), kernel, cpu_loops, opencl, close_to(expected, atol=2e-3))


def edit_distance(full):
    """Levenshtein's distance from each read to one reference, with a row of the table in each thread."""
    n, longest = 12_000 if full else 20, 48
    reads = rng.integers(0, 4, (n, longest), dtype=np.uint8)
    lengths = rng.integers(32, longest + 1, n, dtype=np.int32)
    reference = rng.integers(0, 4, 44, dtype=np.uint8)

    @device
    def distance(reads, r, length, reference, size, row):
        for j in range(size + 1):
            row[j] = j
        for i in range(length):
            diagonal, row[0] = row[0], i + 1
            for j in range(1, size + 1):
                cost = 0 if reads[r, i] == reference[j - 1] else 1
                diagonal, row[j] = row[j], min(diagonal + cost, row[j] + 1, row[j - 1] + 1)
        return row[size]

    @cuda.jit
    def kernel(reads, lengths, reference, size, n, out):
        row = cuda.local.array(65, int32)
        r = cuda.grid(1)
        if r < n:
            out[r] = distance(reads, r, lengths[r], reference, size, row)

    @loops
    def cpu_loops(reads, lengths, reference, size, n, out):
        for core in prange(CORES):
            row = np.empty(65, np.int32)
            for r in range(core * n // CORES, (core + 1) * n // CORES):
                out[r] = distance(reads, r, lengths[r], reference, size, row)

    opencl = """kernel void k(global const uchar *reads, global const int *lengths, global const uchar *reference, int size, int n, global int *out) {
        int row[65], r = get_global_id(0);
        if (r >= n) return;
        for (int j = 0; j <= size; j++) row[j] = j;
        for (int i = 0, length = lengths[r]; i < length; i++) {
            int diagonal = row[0]; row[0] = i + 1;
            for (int j = 1; j <= size; j++) {
                int above = row[j];
                row[j] = min(diagonal + (reads[r * 48 + i] != reference[j - 1]), min(above, row[j - 1]) + 1);
                diagonal = above; } }
        out[r] = row[size]; }"""
    columns, expected = np.arange(reference.size + 1), np.zeros(n)
    table = np.tile(columns, (n, 1))
    for i in range(longest):
        table[:, 1:] = np.minimum(
            table[:, :-1] + (reads[:, i, None] != reference), table[:, 1:] + 1
        )
        table[:, 0] = i + 1
        table = np.minimum.accumulate(table - columns, 1) + columns
        expected[lengths == i + 1] = table[lengths == i + 1, -1]
    args = (reads, lengths, reference, np.int32(reference.size), np.int32(n), np.zeros(n, np.int32))
    return Workload(
        args, (blocks_for(n, 64),), (64,), kernel, cpu_loops, opencl, equal_to(expected)
    )


def cross_entropy(full):
    """A warp for each row of logits, which finds their maximum and their sum by shuffles."""
    rows, classes = (8192, 1000) if full else (8, 70)
    logits, labels = uniform((rows, classes), -8, 8), rng.integers(0, classes, rows, dtype=np.int32)

    @cuda.jit
    def kernel(logits, labels, classes, out):
        row, lane = cuda.grid(1) // 32, cuda.threadIdx.x % 32
        peak, total = float32(-np.inf), float32(0)
        for c in range(lane, classes, 32):
            peak = max(peak, logits[row, c])
        for offset in (16, 8, 4, 2, 1):
            peak = max(peak, cuda.shfl_xor_sync(0xFFFFFFFF, peak, offset))
        for c in range(lane, classes, 32):
            total += math.exp(logits[row, c] - peak)
        for offset in (16, 8, 4, 2, 1):
            total += cuda.shfl_down_sync(0xFFFFFFFF, total, offset)
        if lane == 0:
            out[row] = peak + math.log(total) - logits[row, labels[row]]

    @reordering_loops
    def cpu_loops(logits, labels, classes, out):
        for row in prange(rows):
            peak, total = float32(-np.inf), float32(0)
            for c in range(classes):
                peak = max(peak, logits[row, c])
            for c in range(classes):
                total += math.exp(logits[row, c] - peak)
            out[row] = peak + math.log(total) - logits[row, labels[row]]

    opencl = """kernel void k(global const float *logits, global const int *labels, int classes, global float *out) {
        int row = get_global_id(0) / 32, t = get_local_id(0), lane = t % 32;
        local float peaks[128], totals[128];
        global const float *own = logits + row * classes;
        float peak = -INFINITY, total = 0;
        for (int c = lane; c < classes; c += 32) peak = max(peak, own[c]);
        peaks[t] = peak;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int other = 0; other < 32; other++) peak = max(peak, peaks[t - lane + other]);
        for (int c = lane; c < classes; c += 32) total += exp(own[c] - peak);
        totals[t] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane) return;
        for (int other = 1; other < 32; other++) total += totals[t + other];
        out[row] = peak + log(total) - own[labels[row]]; }"""
    expected = logsumexp(logits, 1) - logits[np.arange(rows), labels]
    args = (logits, labels, np.int32(classes), np.zeros(rows, np.float32))
    return Workload(args, (rows // 4,), (128,), kernel, cpu_loops, opencl, close_to(expected))


def binomial_put(full):
    """American puts on a binomial tree: a block for each option, and a barrier for each level."""
    options, steps = 1500 if full else 3, 255
    spots, strikes = rng.uniform(80, 120, (2, options))
    up, discount = math.exp(0.3 / math.sqrt(steps)), math.exp(-0.05 / steps)
    chance = (1 / discount - 1 / up) / (up - 1 / up)

    @cuda.jit
    def kernel(spots, strikes, up, discount, chance, out):
        values = cuda.shared.array(steps + 1, np.float64)
        option, t = cuda.blockIdx.x, cuda.threadIdx.x
        price = spots[option] * up ** float(2 * t - steps)
        value = max(strikes[option] - price, 0.0)
        for level in range(steps, 0, -1):
            values[t] = value
            cuda.syncthreads()
            if t < level:
                price *= up
                held = discount * (chance * values[t + 1] + (1 - chance) * value)
                value = max(held, strikes[option] - price)
            cuda.syncthreads()
        if t == 0:
            out[option] = value

    @loops
    def cpu_loops(spots, strikes, up, discount, chance, out):
        for option in prange(options):
            prices, values, strike = np.empty(steps + 1), np.empty(steps + 1), strikes[option]
            for t in range(steps + 1):
                prices[t] = spots[option] * up ** float(2 * t - steps)
                values[t] = max(strike - prices[t], 0.0)
            for level in range(steps, 0, -1):
                for t in range(level):
                    prices[t] *= up
                    held = discount * (chance * values[t + 1] + (1 - chance) * values[t])
                    values[t] = max(held, strike - prices[t])
            out[option] = values[0]

    opencl = """kernel void k(global const double *spots, global const double *strikes, double up, double discount, double chance, global double *out) {
        local double values[256];
        int option = get_group_id(0), t = get_local_id(0);
        double price = spots[option] * pow(up, 2 * t - 255), value = max(strikes[option] - price, 0.0);
        for (int level = 255; level > 0; level--) {
            values[t] = value;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (t < level) { price *= up; value = max(discount * (chance * values[t + 1] + (1 - chance) * value), strikes[option] - price); }
            barrier(CLK_LOCAL_MEM_FENCE); }
        if (t == 0) out[option] = value; }"""
    prices = spots[:, None] * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strikes[:, None] - prices, 0)
    for _ in range(steps):
        prices = prices[:, :-1] * up
        held = discount * (chance * values[:, 1:] + (1 - chance) * values[:, :-1])
        values = np.maximum(held, strikes[:, None] - prices)
    args = (spots, strikes, *np.float64([up, discount, chance]), np.zeros(options))
    check = close_to(values[:, 0], 1e-10, 1e-10)
    return Workload(args, (options,), (steps + 1,), kernel, cpu_loops, opencl, check)


def sobel(full):
    """The strength of edges in an image of bytes, from two constant masks and clamped indices."""
    height, width = (2160, 3840) if full else (20, 24)
    image = rng.integers(0, 256, (height, width), dtype=np.uint8)
    mask = np.int32([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])

    @device
    def strength(gx, gy):
        return min(int32(math.sqrt(float32(gx * gx + gy * gy))), 255)

    @cuda.jit
    def kernel(image, height, width, out):
        weights = cuda.const.array_like(mask)
        x, y = cuda.grid(2)
        if x >= width or y >= height:
            return
        gx = gy = 0
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                value = image[min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)]
                gx += weights[dy + 1, dx + 1] * value
                gy += weights[dx + 1, dy + 1] * value
        out[y, x] = strength(gx, gy)

    @loops
    def cpu_loops(image, height, width, out):
        for row in prange(height):
            y = np.int64(row)
            above, own, below = image[max(y - 1, 0)], image[y], image[min(y + 1, height - 1)]
            smooth, slope = np.empty(width + 2, np.int32), np.empty(width + 2, np.int32)
            for x in range(width):
                smooth[x + 1] = int32(above[x]) + 2 * int32(own[x]) + int32(below[x])
                slope[x + 1] = int32(below[x]) - int32(above[x])
            smooth[0], smooth[-1], slope[0], slope[-1] = smooth[1], smooth[-2], slope[1], slope[-2]
            for x in range(width):
                gx = int32(smooth[x + 2] - smooth[x])
                gy = int32(slope[x] + 2 * slope[x + 1] + slope[x + 2])
                out[y, x] = min(int32(math.sqrt(float32(int32(gx * gx + gy * gy)))), 255)

    opencl = """constant int weights[3][3] = {{-1, 0, 1}, {-2, 0, 2}, {-1, 0, 1}};
    kernel void k(global const uchar *image, int height, int width, global uchar *out) {
        int x = get_global_id(0), y = get_global_id(1), gx = 0, gy = 0;
        if (x >= width || y >= height) return;
        for (int dy = -1; dy < 2; dy++) for (int dx = -1; dx < 2; dx++) {
            int value = image[clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1)];
            gx += weights[dy + 1][dx + 1] * value; gy += weights[dx + 1][dy + 1] * value; }
        out[y * width + x] = min((int)sqrt((float)(gx * gx + gy * gy)), 255); }"""
    slopes = [correlate(image.astype(np.float32), w, mode="nearest") for w in (mask, mask.T)]
    exact = np.minimum(np.hypot(*slopes), 255)
    args = (image, np.int32(height), np.int32(width), np.zeros_like(image))
    grid = (blocks_for(width, 16), blocks_for(height, 16))
    return Workload(
        args,
        grid,
        (16, 16),
        kernel,
        cpu_loops,
        opencl,
        lambda out: abs(out + 0.5 - exact).max() < 0.501,
    )


def hash_join(full):
    """Looks keys up in a table with linear probing, whose size is a prime known only at run time."""
    n, slots = (2_000_000, 200_003) if full else (300, 101)
    stored = rng.choice(4 * slots, slots // 2, replace=False)
    table = [[-1, -1] for _ in range(slots)]
    for position, key in enumerate(stored.tolist()):
        slot = key * 2654435761 % 2**32 % slots
        while table[slot][0] != -1:
            slot = (slot + 1) % slots
        table[slot] = [key, position]
    keys = np.where(rng.random(n) < 0.5, rng.choice(stored, n), rng.integers(0, 4 * slots, n))

    @device
    def look_up(table, slots, key):
        slot = (key * 2654435761 & 0xFFFFFFFF) % slots
        while table[slot, 0] != -1:
            if table[slot, 0] == key:
                return table[slot, 1]
            slot = (slot + 1) % slots
        return -1

    @cuda.jit
    def kernel(table, slots, keys, n, out):
        i = cuda.grid(1)
        if i < n:
            out[i] = look_up(table, slots, keys[i])

    @loops
    def cpu_loops(table, slots, keys, n, out):
        for i in prange(n):
            out[i] = look_up(table, slots, keys[i])

    opencl = """kernel void k(global const int *table, int slots, global const int *keys, int n, global int *out) {
        int i = get_global_id(0), found = -1;
        if (i >= n) return;
        for (int key = keys[i], slot = key * 2654435761u % slots; table[2 * slot] != -1; slot = (slot + 1) % slots)
            if (table[2 * slot] == key) { found = table[2 * slot + 1]; break; }
        out[i] = found; }"""
    positions = np.full(4 * slots, -1)
    positions[stored] = np.arange(stored.size)
    args = (np.int32(table), np.int32(slots), np.int32(keys), np.int32(n), np.zeros(n, np.int32))
    check = equal_to(positions[keys])
    return Workload(args, (blocks_for(n, 256),), (256,), kernel, cpu_loops, opencl, check)


WORKLOADS = [
    demosaic, k_means, photon_slab, page_rank, shared_fft, ising,
    back_projection, edit_distance, cross_entropy, binomial_put, sobel, hash_join,
]  # fmt: skip
