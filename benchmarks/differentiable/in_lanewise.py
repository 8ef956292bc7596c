"""The programs as their users write them for a GPU, with no thought of gradients.

They update arrays in place, swap buffers, and leave loops early.
"""

import math

import numpy as np

from lanewise import cuda, float32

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


def blocks_for(count):
    return -(-count // BLOCK)


@cuda.jit
def blend_splats(centres, conics, colours, opacities, image):
    x, y = cuda.grid(2)
    if y >= image.shape[0] or x >= image.shape[1]:
        return
    red = green = blue = float32(0)
    clear = float32(1)
    for k in range(centres.shape[0]):
        dx, dy = float32(x) - centres[k, 0], float32(y) - centres[k, 1]
        power = float32(0.5) * (conics[k, 0] * dx * dx + conics[k, 2] * dy * dy)
        alpha = opacities[k] * math.exp(-power - conics[k, 1] * dx * dy)
        if alpha < float32(FAINTEST):
            continue
        red += colours[k, 0] * alpha * clear
        green += colours[k, 1] * alpha * clear
        blue += colours[k, 2] * alpha * clear
        clear *= float32(1) - alpha
    image[y, x, 0], image[y, x, 1], image[y, x, 2] = red, green, blue


def splatting(centres, conics, colours, opacities):
    image = np.empty((SIDE, SIDE, 3), np.float32)
    blend_splats[PICTURE](centres, conics, colours, opacities, image)
    return image


@cuda.jit
def sum_blobs(centres, widths, heights, image):
    x, y = cuda.grid(2)
    if y < image.shape[0] and x < image.shape[1]:
        total = float32(0)
        for k in range(centres.shape[0]):
            dx, dy = float32(x) - centres[k, 0], float32(y) - centres[k, 1]
            total += heights[k] * math.exp(-(dx * dx + dy * dy) / (widths[k] * widths[k]))
        image[y, x] = total


def blobs(centres, widths, heights):
    image = np.empty((SIDE, SIDE), np.float32)
    sum_blobs[PICTURE](centres, widths, heights, image)
    return image


@cuda.jit
def accelerate(x, masses, v):
    i = cuda.grid(1)
    if i < x.shape[0]:
        ax = ay = az = float32(0)
        for j in range(x.shape[0]):
            dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
            squared = dx * dx + dy * dy + dz * dz + float32(SOFTENING)
            pull = masses[j] / (squared * math.sqrt(squared))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        v[i, 0] += float32(TIME_STEP) * ax
        v[i, 1] += float32(TIME_STEP) * ay
        v[i, 2] += float32(TIME_STEP) * az


@cuda.jit
def move(x, v):
    i = cuda.grid(1)
    if i < x.shape[0]:
        for axis in range(3):
            x[i, axis] += float32(TIME_STEP) * v[i, axis]


def particles(x, v, masses, steps):
    for _ in range(steps):
        accelerate[blocks_for(len(x)), BLOCK](x, masses, v)
        move[blocks_for(len(x)), BLOCK](x, v)
    return x


@cuda.jit(device=True)
def bilinear(field, row, column, down, right, axis):
    upper, lower = field[row, column, axis], field[row + 1, column, axis]
    upper += right * (field[row, column + 1, axis] - upper)
    lower += right * (field[row + 1, column + 1, axis] - lower)
    return upper + down * (lower - upper)


@cuda.jit
def drift(positions, field):
    i = cuda.grid(1)
    if i < positions.shape[0]:
        x, y = positions[i, 0], positions[i, 1]
        column = min(max(int(x), 0), field.shape[1] - 2)
        row = min(max(int(y), 0), field.shape[0] - 2)
        down, right = y - float32(row), x - float32(column)
        positions[i, 0] = x + bilinear(field, row, column, down, right, 0)
        positions[i, 1] = y + bilinear(field, row, column, down, right, 1)


def tracers(positions, field, steps):
    for _ in range(steps):
        drift[blocks_for(len(positions)), BLOCK](positions, field)
    return positions


@cuda.jit
def align(distances, costs):
    """A block takes a pair and a thread a row. They sweep the anti-diagonals together."""
    pair, i = cuda.blockIdx.x, cuda.threadIdx.x
    rows, columns = distances.shape[1:]
    gamma = float32(GAMMA)
    for diagonal in range(rows + columns - 1):
        j = diagonal - i
        if i < rows and 0 <= j < columns:
            both, up, left = costs[pair, i, j], costs[pair, i, j + 1], costs[pair, i + 1, j]
            least = min(both, min(up, left))
            total = math.exp((least - both) / gamma)
            total += math.exp((least - up) / gamma) + math.exp((least - left) / gamma)
            costs[pair, i + 1, j + 1] = distances[pair, i, j] + least - gamma * math.log(total)
        cuda.syncthreads()


def aligned_costs(distances):
    pairs, rows, columns = distances.shape
    costs = np.full((pairs, rows + 1, columns + 1), np.inf, np.float32)
    costs[:, 0, 0] = 0
    align[pairs, rows](distances, costs)
    return costs


def soft_dtw(distances):
    return aligned_costs(distances)[:, -1, -1]


@cuda.jit
def softmax_rows(x, out):
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    partial = cuda.shared.array(BLOCK, float32)

    largest = float32(-math.inf)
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

    total = float32(0)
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


@cuda.jit
def diffuse(u, conductivity, out):
    j, i = cuda.grid(2)
    rows, columns = u.shape
    if 0 < i < rows - 1 and 0 < j < columns - 1:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + conductivity[i, j] * (around - float32(4) * u[i, j])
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
def distance_to_scene(x, y, z, centres, radii):
    nearest = y + float32(1)
    for k in range(radii.size):
        dx, dy, dz = x - centres[k, 0], y - centres[k, 1], z - centres[k, 2]
        distance = math.sqrt(dx * dx + dy * dy + dz * dz) - radii[k]
        overlap = max(float32(BLEND) - abs(nearest - distance), float32(0))
        nearest = min(nearest, distance) - overlap * overlap * float32(0.25 / BLEND)
    return nearest


@cuda.jit
def march(centres, radii, image):
    column, row = cuda.grid(2)
    if row >= image.shape[0] or column >= image.shape[1]:
        return
    u, v = float32(column / SIDE - 0.5), float32(0.5 - row / SIDE)
    dz = float32(1) / math.sqrt(u * u + v * v + float32(1))
    dx, dy = u * dz, v * dz
    t = light = float32(0)
    for _ in range(MOST_STEPS):
        x, y, z = t * dx, t * dy, t * dz - float32(3)
        distance = distance_to_scene(x, y, z, centres, radii)
        if distance < float32(NEAR):
            above = distance_to_scene(x, y + float32(PROBE), z, centres, radii)
            light = (above - distance) / float32(PROBE) * math.exp(float32(-0.2) * t)
            break
        t += distance
        if t > float32(FAR):
            break
    image[row, column] = light


def ray_marching(centres, radii):
    image = np.empty((SIDE, SIDE), np.float32)
    march[PICTURE](centres, radii, image)
    return image
