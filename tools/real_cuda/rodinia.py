"""Kernels of the Rodinia benchmarks, launched as their programs launch them."""

import itertools
from functools import partial

import cases
import numpy as np
from cases import blocks, close, equal, uniform, unwritten

ROOT = "gpu-rodinia/cuda"
each = partial(cases.each, includes=[f"{ROOT}/util"])
together = partial(cases.together, includes=[f"{ROOT}/util"])


def neighbours(field, axis):
    """Before and after each cell. An edge is its own neighbour."""
    places = np.arange(field.shape[axis])
    return [field.take(places + step, axis, mode="clip") for step in (-1, 1)]


@each(f"{ROOT}/pathfinder/pathfinder.cu", "dynproc_kernel")
def cheapest_paths(random, module, kernel):
    wall, out = random.integers(0, 10, (6, 700), np.int32), np.zeros(700, np.int32)
    kernel[blocks(700, 246), 256](5, wall[1:], wall[0], out, 700, 6, 0, 5)
    costs = wall[0]
    for row in wall[1:]:
        costs = row + np.min([costs, *neighbours(costs, 0)], 0)
    equal(out, costs)


@together(f"{ROOT}/nw/needle.cu", "needle_cuda_shared_1", "needle_cuda_shared_2")
def alignment(random, module, upper, lower):
    likeness, scores = random.integers(-4, 9, (49, 49), np.int32), np.zeros((49, 49), np.int32)
    scores[0] = scores[:, 0] = -3 * np.arange(49)
    expected = scores.copy()
    for kernel, count in (upper, 1), (upper, 2), (upper, 3), (lower, 2), (lower, 1):
        kernel[count, 16](likeness, scores, 49, 3, count, 3)
    for i, j in itertools.product(range(1, 49), repeat=2):
        gap = max(expected[i - 1, j], expected[i, j - 1]) - 3
        expected[i, j] = max(gap, expected[i - 1, j - 1] + likeness[i, j])
    equal(scores, expected)


@each(f"{ROOT}/nn/nn_cuda.cu", "euclid")
def distances(random, module, kernel):
    places, out = uniform(random, 900, 2), unwritten(900)
    kernel[(2, 2), 256](places, out, 900, 0.5, 0.25)
    close(out, np.hypot(*(places - [0.5, 0.25]).T))


@together(f"{ROOT}/gaussian/gaussian.cu", "Fan1", "Fan2")
def elimination(random, module, find_factors, subtract):
    matrix, right = uniform(random, 19, 19) + 9 * np.eye(19, dtype="f4"), uniform(random, 19)
    expected, factors = np.linalg.solve(matrix, right), np.zeros_like(matrix)
    for step in range(18):
        find_factors[1, 512](factors, matrix, 19, step)
        subtract[(5, 5), (4, 4)](factors, matrix, right, 19, 19 - step, step)
    close(np.linalg.solve(np.triu(matrix), right), expected)


@together(f"{ROOT}/lud/cuda/lud_kernel.cu", "lud_diagonal", "lud_perimeter", "lud_internal")
def decomposition(random, module, diagonal, perimeter, interior):
    matrix = uniform(random, 64, 64) + 9 * np.eye(64, dtype="f4")
    both = matrix.copy()
    for done in range(4):
        diagonal[1, 16](both, 64, 16 * done)
        perimeter[3 - done, 32](both, 64, 16 * done)
        interior[(3 - done, 3 - done), (16, 16)](both, 64, 16 * done)
    close((np.tril(both, -1) + np.eye(64)) @ np.triu(both), matrix)


@each(f"{ROOT}/hotspot/hotspot.cu", "calculate_temp")
def chip_heat(random, module, kernel):
    (power, heat), out = uniform(random, 2, 40, 50, low=1, high=90), unwritten(40, 50)
    kernel[(5, 4), (16, 16)](2, power, heat, out, 50, 40, 2, 2, 2.0, 3.0, 4.0, 5.0, 0.1, 0.0)
    for _ in range(2):
        down, across = (sum(neighbours(heat, axis)) - 2 * heat for axis in (0, 1))
        heat = heat + 0.05 * (power + down / 4 + across / 3 + (80 - heat) / 5)
    close(out, heat)


@each(f"{ROOT}/hotspot3D/3D.cu", "hotspotOpt1")
def stacked_chip_heat(random, module, kernel):
    (power, heat), out = uniform(random, 2, 5, 8, 64, low=0), unwritten(5, 8, 64)
    east, west, north, south, top, bottom, own = weights = uniform(random, 7, low=0)
    kernel[(1, 2), (64, 4)](power, heat, out, 0.5, 64, 8, 5, *weights)
    around = [side for axis in range(3) for side in neighbours(heat, axis)]
    flow = np.tensordot([bottom, top, north, south, west, east], around, 1)
    close(out, own * heat + flow + 0.5 * power + 80 * top)


@together(f"{ROOT}/srad/srad_v1/main.cu", "srad", "srad2")
def despeckling(random, module, measure, diffuse):
    image = np.asfortranarray(uniform(random, 30, 40, low=1, high=2))
    (north, south), (west, east) = (neighbours(np.arange(n, dtype="i4"), 0) for n in image.shape)
    common = 0.5, 30, 40, 1200, north, south, east, west, *unwritten(4, 1200)
    rates, out = unwritten(1200), image.copy("F")
    measure[3, 512](*common, 0.05, rates, out)
    diffuse[3, 512](*common, rates, out)
    slopes = np.array([*neighbours(image, 0), *neighbours(image, 1)]) - image
    squares, bend = (slopes**2).sum(0) / image**2, slopes.sum(0) / image
    variation = (squares / 2 - bend**2 / 16) / (1 + bend / 4) ** 2
    rate = np.clip(1 / (1 + (variation - 0.05) / (0.05 * 1.05)), 0, 1)
    close(out, image + 0.125 * (slopes * [rate, rate[south], rate, rate[:, east]]).sum(0))


@together(f"{ROOT}/bfs/bfs.cu", "Kernel", "Kernel2")
def breadth_first_search(random, module, expand, advance):
    edges = random.integers(0, 900, (900, 3), np.int32)
    nodes = np.array([(3 * n, 3) for n in range(900)], np.int32)
    frontier, found, seen = np.zeros((3, 900), bool)
    depths, goes_on = np.full(900, -1, np.int32), np.ones(1, bool)
    frontier[0], seen[0], depths[0] = True, True, 0
    expected = depths.copy()
    while goes_on[0]:
        goes_on[0] = False
        expand[2, 512](nodes, edges, frontier, found, seen, depths, 900)
        advance[2, 512](frontier, found, seen, goes_on, 900)
    for depth in range(100):
        reached = edges[expected == depth].ravel()
        expected[reached[expected[reached] < 0]] = depth + 1
    equal(depths, expected)


@each(f"{ROOT}/backprop/backprop_cuda.cu", "bpnn_layerforward_CUDA")
def forward_layer(random, module, kernel):
    inputs, weights, sums = uniform(random, 65), uniform(random, 65, 17), unwritten(4, 16)
    expected = (inputs[1:, None] * weights[1:, 1:]).reshape(4, 16, 16).sum(1)
    kernel[(1, 4), (16, 16)](inputs, unwritten(17), weights, sums, 64, 16)
    close(sums, expected)


@each(f"{ROOT}/backprop/backprop_cuda.cu", "bpnn_adjust_weights_cuda")
def weight_update(random, module, kernel):
    errors, inputs = uniform(random, 17), uniform(random, 65)
    (weights, changes), inputs[0] = uniform(random, 2, 65, 17), 1
    expected = weights + 0.3 * (np.outer(inputs, errors) + changes)
    kernel[(1, 4), (16, 16)](errors, 16, inputs, 64, weights, changes)
    close(weights[:, 1:], expected[:, 1:])


@each(f"{ROOT}/kmeans/kmeans_cuda.cu", "invert_mapping")
def features_first(random, module, kernel):
    points, out = uniform(random, 300, 7), unwritten(7, 300)
    kernel[2, 256](points, out, 300, 7)
    equal(out, points.T)


@each(f"{ROOT}/kmeans/kmeans_cuda.cu", "kmeansPoint")
def nearest_centres(random, module, kernel):
    points, nearest = uniform(random, 7, 256), np.zeros(256, np.int32)
    centres = module.variable("c_clusters")[:35] = uniform(random, 35)
    kernel[1, 256](points, 7, 256, 5, nearest, centres, None, None)
    equal(nearest, ((points - centres.reshape(5, 7, 1)) ** 2).sum(1).argmin(0))


@each(f"{ROOT}/lavaMD/kernel/kernel_gpu_cuda_wrapper.cu", "kernel_gpu_cuda")
def particle_forces(random, module, kernel):
    place = [("position", "i4", 3), ("number", "i4"), ("offset", "i8")]
    boxes = np.zeros(2, np.dtype([*place, ("count", "i4"), ("others", place, 26)], align=True))
    boxes["offset"], boxes["count"], boxes["others"]["number"][:, 0] = (0, 100), 1, (1, 0)
    particles, charges, forces = random.random((200, 4)), random.random(200), np.zeros((200, 4))
    sizes = np.zeros((), [("options", "i4", 4), ("boxes", "i8"), ("others", "i8", 4)])
    sizes["boxes"] = 2
    kernel[2, 128]((0.5,), sizes[()], boxes, particles, charges, forces)
    own, positions = particles[:, 0], particles[:, 1:]
    energies = charges * np.exp(-0.5 * (own[:, None] + own - positions @ positions.T))
    close(forces[:, 0], energies.sum(1), 1e-12)
    close(forces[:, 1:], (2 * energies[..., None] * (positions[:, None] - positions)).sum(1), 1e-10)


@each(f"{ROOT}/b+tree/kernel/kernel_gpu_cuda_wrapper.cu", "findK")
def tree_search(random, module, kernel):
    fields = [("at", "i4"), ("children", "i4", 257), ("keys", "i4", 257), ("rest", "i4", 2)]
    nodes, keys = np.zeros(5, fields), np.arange(400).reshape(4, 100)
    nodes["keys"] = 2**31 - 1
    nodes["keys"][0, :4], nodes["children"][0, :4] = 2 * keys[:, 0], (1, 2, 3, 4)
    nodes["keys"][1:, :100], nodes["children"][1:, :100] = 2 * keys, keys
    values, wanted = random.integers(0, 1000, 400, np.int32), random.integers(0, 800, 20, np.int32)
    out = np.full(20, -1, np.int32)
    kernel[20, 256](1, nodes, 5, values, *np.zeros((2, 20), np.int64), wanted, out)
    equal(out, np.where(wanted % 2, -1, values[wanted // 2]))


@each(f"{ROOT}/streamcluster/streamcluster_cuda.cu", "kernel_compute_cost")
def gains_of_a_centre(random, module, kernel):
    fields = [("weight", "f4"), ("address", "u8"), ("centre", "i8"), ("cost", "f4")]
    points, places = np.zeros(600, np.dtype(fields, align=True)), uniform(random, 3, 600)
    points["weight"], points["cost"] = uniform(random, 2, 600, low=1, high=2)
    points["centre"] = random.integers(0, 4, 600)
    gains, switches = np.zeros((600, 5), np.float32), np.zeros(600, bool)
    kernel[2, 512](600, 3, 9, points, 4, 5, places, gains, np.arange(4, dtype="i4"), switches)
    change = ((places - places[:, 9:10]) ** 2).sum(0) * points["weight"] - points["cost"]
    expected = np.zeros((600, 5))
    expected[np.arange(600), np.where(change < 0, 4, points["centre"])] = -abs(change)
    equal(switches, change < 0)
    close(gains, expected)


@each(f"{ROOT}/particlefilter/ex_particle_CUDA_naive_seq.cu", "kernel")
def resampling(random, module, kernel):
    (x, y, weights, draws), out = random.random((4, 300)), np.zeros((2, 300))
    shares = weights.cumsum() / weights.sum()
    kernel[3, 128](x, y, shares, draws, *out, 300)
    equal(out, np.array([x, y])[:, shares.searchsorted(draws)])
