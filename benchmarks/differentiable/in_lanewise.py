"""The programs as their users write them for a GPU, with no thought of gradients.

They update arrays in place, swap buffers, and leave loops early.
"""

import math

import numpy as np

import lanewise as lw
from lanewise import cuda, float32, vec2, vec3

from .problems import (
    BLEND,
    FAINTEST,
    FAR,
    GAMMA,
    MOST_STEPS,
    NEAR,
    PROBE,
    SIDE,
    SOFTENING,
    TIME_STEP,
)

TILE, BLOCK = (16, 16), 128
PICTURE = (SIDE // 16, SIDE // 16), TILE
kernel = cuda.jit(literals="float32")


def blocks_for(count):
    return -(-count // BLOCK)


@kernel
def blend_splats(centres, conics, colours, opacities, image):
    x, y = cuda.grid(2)
    if y >= image.shape[0] or x >= image.shape[1]:
        return
    colour, clear = vec3(), 1.0
    for k in range(centres.shape[0]):
        dx, dy = x - centres[k, 0], y - centres[k, 1]
        power = 0.5 * (conics[k, 0] * dx * dx + conics[k, 2] * dy * dy)
        alpha = opacities[k] * math.exp(-power - conics[k, 1] * dx * dy)
        if alpha < FAINTEST:
            continue
        colour += vec3(colours[k]) * (alpha * clear)
        clear *= 1 - alpha
    image[y, x] = colour


def splatting(centres, conics, colours, opacities):
    image = np.empty((SIDE, SIDE, 3), np.float32)
    blend_splats[PICTURE](centres, conics, colours, opacities, image)
    return image


@kernel
def sum_blobs(centres, widths, heights, image):
    x, y = cuda.grid(2)
    if y < image.shape[0] and x < image.shape[1]:
        total = 0.0
        for k in range(centres.shape[0]):
            offset = vec2(x, y) - vec2(centres[k])
            total += heights[k] * math.exp(-lw.dot(offset, offset) / widths[k] ** 2)
        image[y, x] = total


def blobs(centres, widths, heights):
    image = np.empty((SIDE, SIDE), np.float32)
    sum_blobs[PICTURE](centres, widths, heights, image)
    return image


@kernel
def accelerate(x, masses, v):
    i = cuda.grid(1)
    if i < x.shape[0]:
        here, acceleration = vec3(x[i]), vec3()
        for j in range(x.shape[0]):
            offset = vec3(x[j]) - here
            squared = lw.dot(offset, offset) + SOFTENING
            acceleration += offset * (masses[j] / (squared * math.sqrt(squared)))
        v[i] += TIME_STEP * acceleration


@kernel
def move(x, v):
    i = cuda.grid(1)
    if i < x.shape[0]:
        x[i] += TIME_STEP * vec3(v[i])


def particles(x, v, masses, steps):
    for _ in range(steps):
        accelerate[blocks_for(len(x)), BLOCK](x, masses, v)
        move[blocks_for(len(x)), BLOCK](x, v)
    return x


@cuda.jit(device=True)
def bilinear(field, row, column, down, right):
    upper, lower = vec2(field[row, column]), vec2(field[row + 1, column])
    upper += right * (vec2(field[row, column + 1]) - upper)
    lower += right * (vec2(field[row + 1, column + 1]) - lower)
    return upper + down * (lower - upper)


@kernel
def drift(positions, field):
    i = cuda.grid(1)
    if i < positions.shape[0]:
        x, y = positions[i, 0], positions[i, 1]
        column = min(max(int(x), 0), field.shape[1] - 2)
        row = min(max(int(y), 0), field.shape[0] - 2)
        positions[i] += bilinear(field, row, column, y - row, x - column)


def tracers(positions, field, steps):
    for _ in range(steps):
        drift[blocks_for(len(positions)), BLOCK](positions, field)
    return positions


@kernel
def align(distances, costs):
    """A block takes a pair and a thread a row. They sweep the anti-diagonals together."""
    pair, i = cuda.blockIdx.x, cuda.threadIdx.x
    rows, columns = distances.shape[1:]
    for diagonal in range(rows + columns - 1):
        j = diagonal - i
        if i < rows and 0 <= j < columns:
            both, up, left = costs[pair, i, j], costs[pair, i, j + 1], costs[pair, i + 1, j]
            least = min(both, min(up, left))
            total = math.exp((least - both) / GAMMA)
            total += math.exp((least - up) / GAMMA) + math.exp((least - left) / GAMMA)
            costs[pair, i + 1, j + 1] = distances[pair, i, j] + least - GAMMA * math.log(total)
        cuda.syncthreads()


def aligned_costs(distances):
    pairs, rows, columns = distances.shape
    costs = np.full((pairs, rows + 1, columns + 1), np.inf, np.float32)
    costs[:, 0, 0] = 0
    align[pairs, rows](distances, costs)
    return costs


def soft_dtw(distances):
    return aligned_costs(distances)[:, -1, -1]


@kernel
def softmax_rows(x, out):
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    partial = cuda.shared.array(BLOCK, float32)

    largest = -math.inf
    for j in range(t, x.shape[1], BLOCK):
        largest = max(largest, x[row, j])
    partial[t] = largest
    cuda.syncthreads()
    half = BLOCK // 2
    while half > 0:
        if t < half:
            partial[t] = max(partial[t], partial[t + half])
        cuda.syncthreads()
        half //= 2
    largest = partial[0]
    cuda.syncthreads()

    total = 0.0
    for j in range(t, x.shape[1], BLOCK):
        out[row, j] = math.exp(x[row, j] - largest)
        total += out[row, j]
    partial[t] = total
    cuda.syncthreads()
    half = BLOCK // 2
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        cuda.syncthreads()
        half //= 2

    for j in range(t, x.shape[1], BLOCK):
        out[row, j] /= partial[0]


def softmax(x):
    out = np.empty_like(x)
    softmax_rows[len(x), BLOCK](x, out)
    return out


@kernel
def diffuse(u, conductivity, out):
    j, i = cuda.grid(2)
    rows, columns = u.shape
    if 0 < i < rows - 1 and 0 < j < columns - 1:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + conductivity[i, j] * (around - 4 * u[i, j])
    elif i < rows and j < columns:
        out[i, j] = u[i, j]


def tiles_for(u):
    return (-(-u.shape[1] // 16), -(-u.shape[0] // 16)), TILE


def stencil(u, conductivity, steps):
    spare = np.empty_like(u)
    for _ in range(steps):
        diffuse[tiles_for(u)](u, conductivity, spare)
        u, spare = spare, u
    return u


@cuda.jit(device=True)
def distance_to_scene(point, centres, radii):
    nearest = point.y + 1
    for k in range(radii.size):
        distance = lw.norm(point - vec3(centres[k])) - radii[k]
        overlap = max(BLEND - abs(nearest - distance), 0)
        nearest = min(nearest, distance) - overlap * overlap * (0.25 / BLEND)
    return nearest


@kernel
def march(centres, radii, image):
    column, row = cuda.grid(2)
    if row >= image.shape[0] or column >= image.shape[1]:
        return
    direction = lw.normalize(vec3(column / SIDE - 0.5, 0.5 - row / SIDE, 1))
    t = light = 0.0
    for _ in range(MOST_STEPS):
        point = t * direction - vec3(0, 0, 3)
        distance = distance_to_scene(point, centres, radii)
        if distance < NEAR:
            above = distance_to_scene(point + vec3(0, PROBE, 0), centres, radii)
            light = (above - distance) / PROBE * math.exp(-0.2 * t)
            break
        t += distance
        if t > FAR:
            break
    image[row, column] = light


def ray_marching(centres, radii):
    image = np.empty((SIDE, SIDE), np.float32)
    march[PICTURE](centres, radii, image)
    return image
