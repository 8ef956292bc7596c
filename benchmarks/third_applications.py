"""A third dozen kernels from applications. The rules of applications.py hold here too."""

import math

import numpy as np
from applications import CORES, blocks_for, device
from scipy.linalg import hadamard as hadamard_matrix
from scipy.linalg import solve_banded
from scipy.ndimage import correlate, laplace
from scipy.spatial.distance import cdist
from second_applications import equal_to
from workload import Workload, cuda, float32, int32, loops, prange
from workloads import close_to, rng, uniform


def skinning(full):
    """Moves each vertex of a mesh by a blend of four bones' 3x4 matrices."""
    n, count = (600_000, 60) if full else (200, 5)
    vertices, bones = uniform((n, 3), -1), uniform((count, 3, 4), -1)
    chosen = (np.arange(n)[:, None] * count // n + rng.integers(0, 4, (n, 4))) % count
    weights = rng.dirichlet(np.ones(4), n).astype(np.float32)

    @device
    def moved(vertices, chosen, weights, bones, v):
        x, y, z = vertices[v, 0], vertices[v, 1], vertices[v, 2]
        px = py = pz = float32(0)
        for slot in range(4):
            b, w = chosen[v, slot], weights[v, slot]
            px += w * (
                bones[b, 0, 0] * x + bones[b, 0, 1] * y + bones[b, 0, 2] * z + bones[b, 0, 3]
            )
            py += w * (
                bones[b, 1, 0] * x + bones[b, 1, 1] * y + bones[b, 1, 2] * z + bones[b, 1, 3]
            )
            pz += w * (
                bones[b, 2, 0] * x + bones[b, 2, 1] * y + bones[b, 2, 2] * z + bones[b, 2, 3]
            )
        return px, py, pz

    @cuda.jit
    def kernel(vertices, chosen, weights, bones, n, out):
        v = cuda.grid(1)
        if v < n:
            out[v, 0], out[v, 1], out[v, 2] = moved(vertices, chosen, weights, bones, v)

    @loops
    def cpu_loops(vertices, chosen, weights, bones, n, out):
        for v in prange(n):
            out[v, 0], out[v, 1], out[v, 2] = moved(vertices, chosen, weights, bones, v)

    opencl = """kernel void k(global const float *vertices, global const int *chosen, global const float *weights,
                  global const float4 *bones, int n, global float *out) {
        int v = get_global_id(0);
        if (v >= n) return;
        float4 point = (float4)(vload3(v, vertices), 1);
        float3 moved = 0;
        for (int slot = 0; slot < 4; slot++) {
            global const float4 *rows = bones + 3 * chosen[4 * v + slot];
            moved += weights[4 * v + slot] * (float3)(dot(rows[0], point), dot(rows[1], point), dot(rows[2], point)); }
        vstore3(moved, v, out); }"""
    blended = sum(weights[:, slot, None, None] * bones[chosen[:, slot]] for slot in range(4))
    expected = (blended[..., :3] * vertices[:, None]).sum(2) + blended[..., 3]
    args = (vertices, np.int32(chosen), weights, bones, np.int32(n), np.zeros_like(vertices))
    return Workload(
        args, (blocks_for(n, 256),), (256,), kernel, cpu_loops, opencl, close_to(expected)
    )


def forest(full):
    """The mean prediction of decision trees of uneven depth, for each row of features."""
    n, features, trees = (20_000, 20, 40) if full else (100, 4, 3)
    rows, lefts = uniform((n, features)), []

    def grow(node, depth):
        if depth < 3 or (depth < 12 and rng.random() < 0.8):
            lefts[node] = len(lefts)
            lefts.extend([-1, -1])
            for child in (0, 1):
                grow(lefts[node] + child, depth + 1)

    lefts.extend([-1] * trees)
    for root in range(trees):
        grow(root, 0)
    left, values = np.int32(lefts), uniform(len(lefts), 0.2, 0.8)
    tested = rng.integers(0, features, left.size, dtype=np.int32)

    @device
    def predict(rows, r, left, tested, values, trees):
        total = float32(0)
        for tree in range(trees):
            node = tree
            while left[node] != -1:
                if rows[r, tested[node]] <= values[node]:
                    node = left[node]
                else:
                    node = left[node] + 1
            total += values[node]
        return total / float32(trees)

    @cuda.jit
    def kernel(rows, left, tested, values, trees, features, n, out):
        r = cuda.grid(1)
        if r < n:
            out[r] = predict(rows, r, left, tested, values, trees)

    @loops
    def cpu_loops(rows, left, tested, values, trees, features, n, out):
        for r in prange(n):
            out[r] = predict(rows, r, left, tested, values, trees)

    opencl = """kernel void k(global const float *rows, global const int *left, global const int *tested, global const float *values,
                  int trees, int features, int n, global float *out) {
        int r = get_global_id(0);
        if (r >= n) return;
        float total = 0;
        for (int tree = 0; tree < trees; tree++) {
            int node = tree;
            while (left[node] != -1) node = left[node] + (rows[r * features + tested[node]] > values[node]);
            total += values[node]; }
        out[r] = total / trees; }"""
    nodes = np.tile(np.arange(trees), (n, 1))
    for _ in range(12):
        goes_right = np.take_along_axis(rows, tested[nodes], 1) > values[nodes]
        nodes = np.where(left[nodes] < 0, nodes, left[nodes] + goes_right)
    args = (rows, left, tested, values, *np.int32([trees, features, n]), np.zeros(n, np.float32))
    check = close_to(values[nodes].mean(1))
    return Workload(args, (blocks_for(n, 128),), (128,), kernel, cpu_loops, opencl, check)


def tiled_blur(full):
    """A 5x5 filter whose block first copies its tile, with a halo of zeros, to shared memory."""
    height, width = (1500, 2000) if full else (20, 24)
    image, taps = uniform((height, width)), uniform((5, 5), 0, 0.08)

    @cuda.jit
    def kernel(image, taps, height, width, out):
        tile = cuda.shared.array((20, 20), float32)
        tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
        left, top = cuda.blockIdx.x * 16, cuda.blockIdx.y * 16
        for row in range(ty, 20, 16):
            for col in range(tx, 20, 16):
                y, x = top + row - 2, left + col - 2
                tile[row, col] = image[y, x] if 0 <= y < height and 0 <= x < width else 0
        cuda.syncthreads()
        if top + ty < height and left + tx < width:
            total = float32(0)
            for i in range(5):
                for j in range(5):
                    total += taps[i, j] * tile[ty + i, tx + j]
            out[top + ty, left + tx] = total

    @loops
    def cpu_loops(image, taps, height, width, out):
        for y in prange(height):
            padded = np.zeros((5, width + 4), np.float32)
            for i in range(max(0, 2 - y), min(5, height + 2 - y)):
                for x in range(width):
                    padded[i, x + 2] = image[y + i - 2, x]
            for x in range(width):
                total = float32(0)
                for i in range(5):
                    for j in range(5):
                        total += taps[i, j] * padded[i, x + j]
                out[y, x] = total

    opencl = """kernel void k(global const float *image, global const float *taps, int height, int width, global float *out) {
        local float tile[20][20];
        int tx = get_local_id(0), ty = get_local_id(1), left = get_group_id(0) * 16, top = get_group_id(1) * 16;
        for (int row = ty; row < 20; row += 16) for (int col = tx; col < 20; col += 16) {
            int y = top + row - 2, x = left + col - 2;
            tile[row][col] = y >= 0 && y < height && x >= 0 && x < width ? image[y * width + x] : 0; }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (top + ty >= height || left + tx >= width) return;
        float total = 0;
        for (int i = 0; i < 5; i++) for (int j = 0; j < 5; j++) total += taps[5 * i + j] * tile[ty + i][tx + j];
        out[(top + ty) * width + left + tx] = total; }"""
    args = (image, taps, np.int32(height), np.int32(width), np.zeros_like(image))
    grid = (blocks_for(width, 16), blocks_for(height, 16))
    check = close_to(correlate(image, taps, mode="constant"))
    return Workload(args, grid, (16, 16), kernel, cpu_loops, opencl, check)


def gray_scott(full):
    """A step of reaction and diffusion in a periodic cube, with both species on the last axis."""
    n = 112 if full else 10
    field = rng.random((n, n, n, 2))

    @device
    def around(field, i, j, k, species, n):
        return (
            field[(i + 1) % n, j, k, species] + field[i - 1, j, k, species]
            + field[i, (j + 1) % n, k, species] + field[i, j - 1, k, species]
            + field[i, j, (k + 1) % n, species] + field[i, j, k - 1, species]
        )  # fmt: skip

    @device
    def stepped(u, v, around_u, around_v):
        reaction = u * v * v
        return (
            u + 0.1 * (around_u - 6 * u) - reaction + 0.04 * (1 - u),
            v + 0.05 * (around_v - 6 * v) + reaction - 0.1 * v,
        )

    @cuda.jit
    def kernel(field, n, out):
        i, j, k = cuda.grid(3)
        if i < n and j < n and k < n:
            around_u, around_v = around(field, i, j, k, 0, n), around(field, i, j, k, 1, n)
            u, v = stepped(field[i, j, k, 0], field[i, j, k, 1], around_u, around_v)
            out[i, j, k, 0] = u
            out[i, j, k, 1] = v

    @loops
    def cpu_loops(field, n, out):
        for plane in prange(n):
            i = np.int64(plane)
            for j in range(n):
                own, a, b = field[i, j], field[(i + 1) % n, j], field[i - 1, j]
                c, d = field[i, (j + 1) % n], field[i, j - 1]
                for k in range(n):
                    after = k + 1 if k + 1 < n else 0
                    us = a[k, 0] + b[k, 0] + c[k, 0] + d[k, 0] + own[after, 0] + own[k - 1, 0]
                    vs = a[k, 1] + b[k, 1] + c[k, 1] + d[k, 1] + own[after, 1] + own[k - 1, 1]
                    out[i, j, k, 0], out[i, j, k, 1] = stepped(own[k, 0], own[k, 1], us, vs)

    opencl = """#define AT(i, j, k) field[((i) * n + (j)) * n + (k)]
    kernel void k(global const double2 *field, int n, global double2 *out) {
        int k = get_global_id(0), j = get_global_id(1), i = get_global_id(2);
        if (i >= n || j >= n || k >= n) return;
        double2 own = AT(i, j, k), around = AT((i + 1) % n, j, k) + AT(i ? i - 1 : n - 1, j, k) + AT(i, (j + 1) % n, k)
            + AT(i, j ? j - 1 : n - 1, k) + AT(i, j, (k + 1) % n) + AT(i, j, k ? k - 1 : n - 1);
        double reaction = own.x * own.y * own.y;
        out[(i * n + j) * n + k] = own + (double2)(0.1, 0.05) * (around - 6 * own)
            + (double2)(0.04 * (1 - own.x) - reaction, reaction - 0.1 * own.y); }"""
    u, v = field[..., 0], field[..., 1]
    du = 0.1 * laplace(u, mode="wrap") - u * v * v + 0.04 * (1 - u)
    dv = 0.05 * laplace(v, mode="wrap") + u * v * v - 0.1 * v
    check = close_to(field + np.stack([du, dv], 3), 1e-12, 1e-12)
    args = (field, np.int32(n), np.zeros_like(field))
    return Workload(args, (blocks_for(n, 8),) * 3, (8, 8, 8), kernel, cpu_loops, opencl, check)


def pair_counts(full):
    """A histogram of the distances between all pairs of galaxies, gathered in shared memory."""
    n, bins = 4000 if full else 150, 64
    # Integer coordinates make squared distances exact, so that all forms agree on the bins.
    x, y, z = rng.integers(0, 100, (3, n)).astype(np.float32)

    @device
    def bin_of(x, y, z, i, j):
        return int(
            math.sqrt((x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 + (z[i] - z[j]) ** 2) + float32(0.5)
        )

    @cuda.jit
    def kernel(x, y, z, n, out):
        counts = cuda.shared.array(bins, int32)
        t, i = cuda.threadIdx.x, cuda.grid(1)
        if t < bins:
            counts[t] = 0
        cuda.syncthreads()
        if i < n:
            for j in range(i + 1, n):
                b = bin_of(x, y, z, i, j)
                if b < bins:
                    cuda.atomic.add(counts, b, 1)
        cuda.syncthreads()
        if t < bins:
            cuda.atomic.add(out, t, counts[t])

    @loops
    def cpu_loops(x, y, z, n, out):
        counts = np.zeros((CORES, 2 * bins), np.int32)
        for core in prange(CORES):
            for i in range(core, n, CORES):
                for j in range(i + 1, n):
                    counts[core, min(bin_of(x, y, z, i, j), bins)] += 1
        for core in range(CORES):
            out += counts[core, :bins]

    opencl = """kernel void k(global const float *x, global const float *y, global const float *z, int n, global int *out) {
        local int counts[64];
        int t = get_local_id(0), i = get_global_id(0);
        if (t < 64) counts[t] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int j = i + 1; j < n; j++) {
            float dx = x[i] - x[j], dy = y[i] - y[j], dz = z[i] - z[j];
            int b = sqrt(dx * dx + dy * dy + dz * dz) + 0.5f;
            if (b < 64) atomic_inc(counts + b); }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (t < 64) atomic_add(out + t, counts[t]); }"""
    points = np.stack([x, y, z], 1)
    expected = np.bincount((cdist(points, points) + 0.5).astype(int).ravel())[:bins]
    expected[0] -= n
    args = (x, y, z, np.int32(n), np.zeros(bins, np.int32))
    return Workload(
        args, (blocks_for(n, 128),), (128,), kernel, cpu_loops, opencl, equal_to(expected // 2)
    )


def max_pool(full):
    """Windows of 3x3 with a stride of 2, over a batch of images, with a thread for each output."""
    planes, side = (512, 113) if full else (3, 9)
    images, pooled = uniform((planes, side, side), -1), (side - 1) // 2

    @cuda.jit
    def kernel(images, planes, side, pooled, window, stride, out):
        index = cuda.grid(1)
        if index < planes * pooled * pooled:
            x, y, plane = index % pooled, index // pooled % pooled, index // (pooled * pooled)
            best = float32(-np.inf)
            for i in range(window):
                for j in range(window):
                    best = max(best, images[plane, y * stride + i, x * stride + j])
            out[plane, y, x] = best

    @loops
    def cpu_loops(images, planes, side, pooled, window, stride, out):
        for plane in prange(planes):
            for y in range(pooled):
                for x in range(pooled):
                    best = float32(-np.inf)
                    for i in range(window):
                        for j in range(window):
                            best = max(best, images[plane, y * stride + i, x * stride + j])
                    out[plane, y, x] = best

    opencl = """kernel void k(global const float *images, int planes, int side, int pooled, int window, int stride, global float *out) {
        int index = get_global_id(0), x = index % pooled, y = index / pooled % pooled, plane = index / (pooled * pooled);
        if (plane >= planes) return;
        float best = -INFINITY;
        for (int i = 0; i < window; i++) for (int j = 0; j < window; j++)
            best = max(best, images[(plane * side + y * stride + i) * side + x * stride + j]);
        out[index] = best; }"""
    shifted = [images[:, i : i + side - 2 : 2, j : j + side - 2 : 2] for i, j in np.ndindex(3, 3)]
    expected = np.max(shifted, 0)
    args = (images, *np.int32([planes, side, pooled, 3, 2]), np.zeros(expected.shape, np.float32))
    grid = (blocks_for(expected.size, 256),)
    return Workload(args, grid, (256,), kernel, cpu_loops, opencl, equal_to(expected))


def kepler(full):
    """Solves Kepler's equation by Newton's method, for as many steps as each orbit needs."""
    n = 300_000 if full else 100
    anomalies, eccentricities = rng.uniform(0, 2 * np.pi, n), rng.uniform(0, 0.95, n)

    @device
    def solve(mean, e):
        angle = mean if e < 0.8 else math.pi
        for _ in range(50):
            step = (angle - e * math.sin(angle) - mean) / (1 - e * math.cos(angle))
            angle -= step
            if abs(step) < 1e-12:
                break
        return angle

    @cuda.jit
    def kernel(anomalies, eccentricities, n, out):
        i = cuda.grid(1)
        if i < n:
            out[i] = solve(anomalies[i], eccentricities[i])

    @loops
    def cpu_loops(anomalies, eccentricities, n, out):
        for i in prange(n):
            out[i] = solve(anomalies[i], eccentricities[i])

    opencl = """kernel void k(global const double *anomalies, global const double *eccentricities, int n, global double *out) {
        int i = get_global_id(0);
        if (i >= n) return;
        double mean = anomalies[i], e = eccentricities[i], angle = e < 0.8 ? mean : M_PI;
        for (int turn = 0; turn < 50; turn++) {
            double step = (angle - e * sin(angle) - mean) / (1 - e * cos(angle));
            angle -= step;
            if (fabs(step) < 1e-12) break; }
        out[i] = angle; }"""

    def is_right(out):
        return abs(out - eccentricities * np.sin(out) - anomalies).max() < 1e-11

    args = (anomalies, eccentricities, np.int32(n), np.zeros(n))
    return Workload(args, (blocks_for(n, 256),), (256,), kernel, cpu_loops, opencl, is_right)


def hough_lines(full):
    """Each of an image's few edge pixels votes for all the lines through it."""
    side, angles = (1024, 180) if full else (24, 12)
    edges = (rng.random((side, side)) < 0.04).astype(np.uint8)
    # Multiples of 1/1024 make distances exact, so that all forms agree on the bins.
    turns = np.exp(1j * np.pi * np.arange(angles) / angles)
    cosines, sines = (np.rint(np.stack([turns.real, turns.imag]) * 1024) / 1024).astype(np.float32)

    @cuda.jit
    def kernel(edges, cosines, sines, side, angles, out):
        x, y = cuda.grid(2)
        if x < side and y < side and edges[y, x] != 0:
            for a in range(angles):
                distance = float32(x) * cosines[a] + float32(y) * sines[a]
                cuda.atomic.add(out, (a, int(distance + float32(side))), 1)

    @loops
    def cpu_loops(edges, cosines, sines, side, angles, out):
        ys, xs = np.nonzero(edges)
        for a in prange(angles):
            for p in range(xs.size):
                distance = float32(xs[p]) * cosines[a] + float32(ys[p]) * sines[a]
                out[a, int(distance + float32(side))] += 1

    opencl = """kernel void k(global const uchar *edges, global const float *cosines, global const float *sines, int side, int angles, global int *out) {
        int x = get_global_id(0), y = get_global_id(1);
        if (x >= side || y >= side || !edges[y * side + x]) return;
        for (int a = 0; a < angles; a++) atomic_inc(out + a * 3 * side + (int)(x * cosines[a] + y * sines[a] + side)); }"""
    ys, xs = np.nonzero(edges)
    distances = (np.outer(cosines, xs) + np.outer(sines, ys) + side).astype(int)
    expected = np.int32([np.bincount(row, minlength=3 * side) for row in distances])
    args = (edges, cosines, sines, np.int32(side), np.int32(angles), np.zeros_like(expected))
    grid = (blocks_for(side, 16),) * 2
    return Workload(args, grid, (16, 16), kernel, cpu_loops, opencl, equal_to(expected))


def hadamard(full):
    """The fast Walsh-Hadamard transform of each row, with a thread for each element."""
    rows, size = 16_000 if full else 3, 256
    signals = uniform((rows, size), -1)

    @cuda.jit
    def kernel(signals, out):
        work = cuda.shared.array(size, float32)
        row, t = cuda.blockIdx.x, cuda.threadIdx.x
        value, bit = signals[row, t], 1
        while bit < cuda.blockDim.x:
            work[t] = value
            cuda.syncthreads()
            value = work[t ^ bit] - value if t & bit else value + work[t ^ bit]
            cuda.syncthreads()
            bit <<= 1
        out[row, t] = value

    @loops
    def cpu_loops(signals, out):
        for row in prange(rows):
            work, spare = signals[row].copy(), out[row]
            for _ in range(8):
                for i in range(size // 2):
                    a, b = work[2 * i], work[2 * i + 1]
                    spare[i], spare[i + size // 2] = a + b, a - b
                work, spare = spare, work
            for i in range(size):
                out[row, i] = work[i]

    opencl = """kernel void k(global const float *signals, global float *out) {
        local float work[256];
        int t = get_local_id(0);
        float value = signals[get_global_id(0)];
        for (int bit = 1; bit < 256; bit <<= 1) {
            work[t] = value;
            barrier(CLK_LOCAL_MEM_FENCE);
            value = t & bit ? work[t ^ bit] - value : value + work[t ^ bit];
            barrier(CLK_LOCAL_MEM_FENCE); }
        out[get_global_id(0)] = value; }"""
    check = close_to(signals @ hadamard_matrix(size, np.float32), atol=1e-3)
    return Workload(
        (signals, np.zeros_like(signals)), (rows,), (size,), kernel, cpu_loops, opencl, check
    )


def tridiagonal(full):
    """Thomas's algorithm for the implicit diffusion of each column of soil."""
    columns, layers = (40_000, 50) if full else (70, 6)
    conduction, heat = rng.uniform(0.1, 2, (2, columns, layers))

    @device
    def solve(conduction, heat, c, layers, ratios, out):
        ratio = value = 0.0
        for layer in range(layers):
            k = conduction[c, layer]
            pivot = 1 + 2 * k + k * ratio
            ratio, value = -k / pivot, (heat[c, layer] + k * value) / pivot
            ratios[layer], out[c, layer] = ratio, value
        for layer in range(layers - 2, -1, -1):
            out[c, layer] -= ratios[layer] * out[c, layer + 1]

    @cuda.jit
    def kernel(conduction, heat, columns, layers, out):
        ratios = cuda.local.array(64, np.float64)
        c = cuda.grid(1)
        if c < columns:
            solve(conduction, heat, c, layers, ratios, out)

    @loops
    def cpu_loops(conduction, heat, columns, layers, out):
        for core in prange(CORES):
            ratios = np.empty(64)
            for c in range(core * columns // CORES, (core + 1) * columns // CORES):
                solve(conduction, heat, c, layers, ratios, out)

    opencl = """kernel void k(global const double *conduction, global const double *heat, int columns, int layers, global double *out) {
        int c = get_global_id(0), first = c * layers;
        if (c >= columns) return;
        double ratios[64], ratio = 0, value = 0;
        for (int layer = 0; layer < layers; layer++) {
            double k = conduction[first + layer], pivot = 1 + 2 * k + k * ratio;
            ratios[layer] = ratio = -k / pivot;
            out[first + layer] = value = (heat[first + layer] + k * value) / pivot; }
        for (int layer = layers - 2; layer >= 0; layer--) out[first + layer] -= ratios[layer] * out[first + layer + 1]; }"""
    above, below = -conduction, -conduction
    above[:, -1] = below[:, 0] = 0
    bands = [np.roll(above.ravel(), 1), 1 + 2 * conduction.ravel(), np.roll(below.ravel(), -1)]
    expected = solve_banded((1, 1), np.array(bands), heat.ravel()).reshape(heat.shape)
    args = (conduction, heat, np.int32(columns), np.int32(layers), np.zeros_like(heat))
    grid = (blocks_for(columns, 64),)
    return Workload(args, grid, (64,), kernel, cpu_loops, opencl, close_to(expected, 1e-10, 1e-10))


def nearest_word(full):
    """A block for each query, which finds the embedding with the largest inner product."""
    queries, words, dims = (64, 8000, 64) if full else (3, 300, 8)
    # Small integers make the products exact, so that all forms break ties alike.
    table, asked = (rng.integers(-8, 9, (n, dims)).astype(np.float32) for n in (words, queries))

    @cuda.jit
    def kernel(table, asked, words, dims, out):
        scores, places = cuda.shared.array(128, float32), cuda.shared.array(128, int32)
        q, t = cuda.blockIdx.x, cuda.threadIdx.x
        best, place = float32(-np.inf), 0
        for w in range(t, words, cuda.blockDim.x):
            score = float32(0)
            for d in range(dims):
                score += table[w, d] * asked[q, d]
            if score > best:
                best, place = score, w
        scores[t], places[t] = best, place
        step = cuda.blockDim.x // 2
        while step > 0:
            cuda.syncthreads()
            if t < step and scores[t + step] > scores[t]:
                scores[t], places[t] = scores[t + step], places[t + step]
            step //= 2
        if t == 0:
            out[q] = places[0]

    @loops
    def cpu_loops(table, asked, words, dims, out):
        for q in prange(queries):
            best = float32(-np.inf)
            for w in range(words):
                score = float32(0)
                for d in range(dims):
                    score += table[w, d] * asked[q, d]
                if score > best:
                    best, out[q] = score, w

    opencl = """kernel void k(global const float *table, global const float *asked, int words, int dims, global int *out) {
        local float scores[128];
        local int places[128];
        int q = get_group_id(0), t = get_local_id(0), place = 0;
        float best = -INFINITY;
        for (int w = t; w < words; w += 128) {
            float score = 0;
            for (int d = 0; d < dims; d++) score += table[w * dims + d] * asked[q * dims + d];
            if (score > best) { best = score; place = w; } }
        scores[t] = best; places[t] = place;
        for (int step = 64; step > 0; step /= 2) {
            barrier(CLK_LOCAL_MEM_FENCE);
            if (t < step && scores[t + step] > scores[t]) { scores[t] = scores[t + step]; places[t] = places[t + step]; } }
        if (t == 0) out[q] = places[0]; }"""
    products = asked @ table.T

    def is_right(out):
        return np.array_equal(products[np.arange(queries), out], products.max(1))

    args = (table, asked, np.int32(words), np.int32(dims), np.zeros(queries, np.int32))
    return Workload(args, (queries,), (128,), kernel, cpu_loops, opencl, is_right)


def quantum_gate(full):
    """Applies a 2x2 gate to one qubit of a state vector, with a thread for each pair of amplitudes."""
    qubits, target = (21, 5) if full else (8, 2)
    state = (uniform(2**qubits, -1) + 1j * uniform(2**qubits, -1)).astype(np.complex64)
    gate = np.complex64([[0.6, 0.8j], [0.8j, 0.6]])

    @cuda.jit
    def kernel(state, gate, target, pairs, out):
        pair = cuda.grid(1)
        if pair < pairs:
            low = ((pair >> target) << (target + 1)) | (pair & ((1 << target) - 1))
            high = low | (1 << target)
            out[low] = gate[0, 0] * state[low] + gate[0, 1] * state[high]
            out[high] = gate[1, 0] * state[low] + gate[1, 1] * state[high]

    @loops
    def cpu_loops(state, gate, target, pairs, out):
        span = 1 << target
        a, b, c, d = gate[0, 0], gate[0, 1], gate[1, 0], gate[1, 1]
        for group in prange(pairs >> target):
            first = np.uint64(2 * span * group)
            for within in range(span):
                low, high = first + np.uint64(within), first + np.uint64(within + span)
                zero, one = state[low], state[high]
                out[low], out[high] = a * zero + b * one, c * zero + d * one

    opencl = """float2 times(float2 a, float2 b) { return (float2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
    kernel void k(global const float2 *state, global const float2 *gate, int target, int pairs, global float2 *out) {
        int pair = get_global_id(0), low = pair >> target << (target + 1) | (pair & ((1 << target) - 1)), high = low | 1 << target;
        if (pair >= pairs) return;
        float2 zero = state[low], one = state[high];
        out[low] = times(gate[0], zero) + times(gate[1], one);
        out[high] = times(gate[2], zero) + times(gate[3], one); }"""
    expected = (gate @ state.reshape(-1, 2, 2**target)).ravel()
    args = (state, gate, np.int32(target), np.int32(state.size // 2), np.zeros_like(state))
    grid = (blocks_for(state.size // 2, 256),)
    return Workload(args, grid, (256,), kernel, cpu_loops, opencl, close_to(expected))


WORKLOADS = [
    skinning, forest, tiled_blur, gray_scott, pair_counts, max_pool,
    kepler, hough_lines, hadamard, tridiagonal, nearest_word, quantum_gate,
]  # fmt: skip
