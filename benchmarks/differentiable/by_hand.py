"""Backward kernels written by hand, as they are for a GPU.

Each program runs its forward pass, keeps what it needs, and returns its result and a function from
the seed to the gradients.
"""

import math

import numpy as np

from lanewise import cuda, float32

from . import in_lanewise as forward
from .in_lanewise import BLOCK, PICTURE, blocks_for, tiles_for
from .problems import FAINTEST, GAMMA, SOFTENING, TIME_STEP


@cuda.jit
def blend_splats_backward(inputs, image, seed, gradients):
    """What lies behind a splat is the pixel's colour less what has been blended so far."""
    centres, conics, colours, opacities = inputs
    d_centres, d_conics, d_colours, d_opacities = gradients
    x, y = cuda.grid(2)
    if y >= image.shape[0] or x >= image.shape[1]:
        return
    red, green, blue = seed[y, x, 0], seed[y, x, 1], seed[y, x, 2]
    behind = red * image[y, x, 0] + green * image[y, x, 1] + blue * image[y, x, 2]
    clear = float32(1)
    for k in range(centres.shape[0]):
        dx, dy = float32(x) - centres[k, 0], float32(y) - centres[k, 1]
        power = float32(0.5) * (conics[k, 0] * dx * dx + conics[k, 2] * dy * dy)
        falloff = math.exp(-power - conics[k, 1] * dx * dy)
        alpha = opacities[k] * falloff
        if alpha < float32(FAINTEST):
            continue
        weight = alpha * clear
        shade = red * colours[k, 0] + green * colours[k, 1] + blue * colours[k, 2]
        behind -= shade * weight
        d_alpha = shade * clear - behind / (float32(1) - alpha)
        d_power = -d_alpha * alpha
        cuda.atomic.add(d_colours, (k, 0), red * weight)
        cuda.atomic.add(d_colours, (k, 1), green * weight)
        cuda.atomic.add(d_colours, (k, 2), blue * weight)
        cuda.atomic.add(d_opacities, k, d_alpha * falloff)
        cuda.atomic.add(d_conics, (k, 0), float32(0.5) * d_power * dx * dx)
        cuda.atomic.add(d_conics, (k, 1), d_power * dx * dy)
        cuda.atomic.add(d_conics, (k, 2), float32(0.5) * d_power * dy * dy)
        cuda.atomic.add(d_centres, (k, 0), -d_power * (conics[k, 0] * dx + conics[k, 1] * dy))
        cuda.atomic.add(d_centres, (k, 1), -d_power * (conics[k, 2] * dy + conics[k, 1] * dx))
        clear *= float32(1) - alpha


def splatting(*inputs):
    image = forward.splatting(*inputs)

    def backward(seed):
        gradients = tuple(map(np.zeros_like, inputs))
        blend_splats_backward[PICTURE](inputs, image, seed, gradients)
        return gradients

    return image, backward


@cuda.jit
def sum_blobs_backward(centres, widths, heights, seed, d_centres, d_widths, d_heights):
    x, y = cuda.grid(2)
    if y < seed.shape[0] and x < seed.shape[1]:
        for k in range(centres.shape[0]):
            dx, dy = float32(x) - centres[k, 0], float32(y) - centres[k, 1]
            squared, inverse = dx * dx + dy * dy, float32(1) / widths[k]
            d_height = seed[y, x] * math.exp(-squared * inverse * inverse)
            slope = float32(2) * d_height * heights[k] * inverse * inverse
            cuda.atomic.add(d_heights, k, d_height)
            cuda.atomic.add(d_widths, k, slope * squared * inverse)
            cuda.atomic.add(d_centres, (k, 0), slope * dx)
            cuda.atomic.add(d_centres, (k, 1), slope * dy)


def blobs(*inputs):
    def backward(seed):
        gradients = tuple(map(np.zeros_like, inputs))
        sum_blobs_backward[PICTURE](*inputs, seed, *gradients)
        return gradients

    return forward.blobs(*inputs), backward


@cuda.jit
def accelerate_backward(x, masses, d_v, d_x, d_masses):
    """A thread takes both directions of each of its pairs, so it needs no atomics."""
    i = cuda.grid(1)
    if i < x.shape[0]:
        gx = gy = gz = d_mass = float32(0)
        for j in range(x.shape[0]):
            dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
            inverse = float32(1) / (dx * dx + dy * dy + dz * dz + float32(SOFTENING))
            cubed = inverse * math.sqrt(inverse)
            wx = masses[i] * d_v[j, 0] - masses[j] * d_v[i, 0]
            wy = masses[i] * d_v[j, 1] - masses[j] * d_v[i, 1]
            wz = masses[i] * d_v[j, 2] - masses[j] * d_v[i, 2]
            along = float32(3) * inverse * (wx * dx + wy * dy + wz * dz)
            gx += cubed * (wx - along * dx)
            gy += cubed * (wy - along * dy)
            gz += cubed * (wz - along * dz)
            d_mass -= cubed * (d_v[j, 0] * dx + d_v[j, 1] * dy + d_v[j, 2] * dz)
        d_x[i, 0] += float32(TIME_STEP) * gx
        d_x[i, 1] += float32(TIME_STEP) * gy
        d_x[i, 2] += float32(TIME_STEP) * gz
        d_masses[i] += float32(TIME_STEP) * d_mass


def particles(x, v, masses, steps):
    history = []
    for _ in range(steps):
        history.append(x.copy())
        forward.particles(x, v, masses, 1)

    def backward(seed):
        d_x, d_v, d_masses = seed.copy(), np.zeros_like(v), np.zeros_like(masses)
        for earlier in reversed(history):
            forward.move[blocks_for(len(x)), BLOCK](d_v, d_x)  # It is its own transpose.
            accelerate_backward[blocks_for(len(x)), BLOCK](earlier, masses, d_v, d_x, d_masses)
        return d_x, d_v, d_masses

    return x, backward


@cuda.jit
def align_backward(distances, costs, d_distances):
    """A cell's gradient is that of the three cells after it, by its share in their minima."""
    pair, i = cuda.blockIdx.x, cuda.threadIdx.x
    rows, columns = distances.shape[1:]
    for diagonal in range(rows + columns - 3, -1, -1):
        j = diagonal - i
        if i < rows and 0 <= j < columns:
            cost, total = costs[pair, i + 1, j + 1], float32(0)
            for row, column in ((i + 1, j), (i, j + 1), (i + 1, j + 1)):
                if row < rows and column < columns:
                    least = costs[pair, row + 1, column + 1] - distances[pair, row, column]
                    share = math.exp((least - cost) / float32(GAMMA))
                    total += share * d_distances[pair, row, column]
            d_distances[pair, i, j] = total
        cuda.syncthreads()


def soft_dtw(distances):
    costs = forward.aligned_costs(distances)

    def backward(seed):
        d_distances = np.empty_like(distances)
        d_distances[:, -1, -1] = seed
        align_backward[distances.shape[:2]](distances, costs, d_distances)
        return (d_distances,)

    return costs[:, -1, -1], backward


@cuda.jit
def softmax_rows_backward(out, seed, d_x):
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    partial = cuda.shared.array(BLOCK, float32)
    total = float32(0)
    for j in range(t, out.shape[1], BLOCK):
        total += out[row, j] * seed[row, j]
    partial[t] = total
    cuda.syncthreads()
    half = BLOCK // 2
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        cuda.syncthreads()
        half //= 2
    for j in range(t, out.shape[1], BLOCK):
        d_x[row, j] = out[row, j] * (seed[row, j] - partial[0])


def softmax(x):
    out = forward.softmax(x)

    def backward(seed):
        d_x = np.empty_like(x)
        softmax_rows_backward[len(x), BLOCK](out, seed, d_x)
        return (d_x,)

    return out, backward


@cuda.jit(device=True)
def flux_gradient(conductivity, d_out, i, j):
    rows, columns = d_out.shape
    if 0 < i < rows - 1 and 0 < j < columns - 1:
        return conductivity[i, j] * d_out[i, j]
    return float32(0)


@cuda.jit
def diffuse_backward(u, conductivity, d_out, d_u, d_conductivity):
    j, i = cuda.grid(2)
    rows, columns = u.shape
    if i < rows and j < columns:
        total = d_out[i, j] - float32(4) * flux_gradient(conductivity, d_out, i, j)
        total += flux_gradient(conductivity, d_out, i - 1, j)
        total += flux_gradient(conductivity, d_out, i + 1, j)
        total += flux_gradient(conductivity, d_out, i, j - 1)
        total += flux_gradient(conductivity, d_out, i, j + 1)
        d_u[i, j] = total
        if 0 < i < rows - 1 and 0 < j < columns - 1:
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            d_conductivity[i, j] += d_out[i, j] * (around - float32(4) * u[i, j])


def stencil(u, conductivity, steps):
    history = [u]
    for _ in range(steps):
        history.append(np.empty_like(u))
        forward.diffuse[tiles_for(u)](history[-2], conductivity, history[-1])

    def backward(seed):
        d_u, spare, d_conductivity = seed.copy(), np.empty_like(u), np.zeros_like(u)
        for earlier in reversed(history[:-1]):
            diffuse_backward[tiles_for(u)](earlier, conductivity, d_u, spare, d_conductivity)
            d_u, spare = spare, d_u
        return d_u, d_conductivity

    return history[-1], backward
