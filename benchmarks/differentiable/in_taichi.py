"""The programs in Taichi, written so that its gradients are right.

Taichi lets a cell be written only once, so the steps lie along a first axis. What a loop carries
lies in a field too, since local variables gave wrong gradients. It differentiates no `while`,
`break` or `continue`, and on a CPU it has no barriers.

Each program gets its inputs as NumPy arrays. It returns a `Program` of fields that hold them.
"""

from typing import NamedTuple

import numpy as np
import taichi as ti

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
    SPHERES,
    TIME_STEP,
)


class Program(NamedTuple):
    inputs: list  # Where one has an axis for the steps, the input is its first step.
    out: ti.Field  # And the result is the last step.
    launches: list[tuple]  # A kernel and its arguments.
    sums: tuple = ()  # Fields that must be zero at the start.


def field(*shape, width=None):
    if width:
        return ti.Vector.field(width, ti.f32, shape, needs_grad=True)
    return ti.field(ti.f32, shape, needs_grad=True)


def holding(array, *, vectors=False, steps=None):
    if steps is not None:
        array = np.concatenate([array[None], np.zeros((steps, *array.shape), array.dtype)])
    made = field(*array.shape[:-1], width=array.shape[-1]) if vectors else field(*array.shape)
    made.from_numpy(array)
    return made


def splatting(*arrays):
    centres, conics, colours = (holding(array, vectors=True) for array in arrays[:3])
    opacities, image = holding(arrays[3]), field(SIDE, SIDE, width=3)
    clear = holding(np.ones((SIDE, SIDE, len(arrays[0]) + 1), np.float32))

    @ti.kernel
    def blend_splats():
        for y, x in image:
            for k in range(centres.shape[0]):
                d, conic = ti.Vector([x, y]) - centres[k], conics[k]
                power = 0.5 * (conic[0] * d[0] * d[0] + conic[2] * d[1] * d[1])
                alpha = opacities[k] * ti.exp(-power - conic[1] * d[0] * d[1])
                if alpha < FAINTEST:
                    clear[y, x, k + 1] = clear[y, x, k]
                else:
                    image[y, x] += colours[k] * (alpha * clear[y, x, k])
                    clear[y, x, k + 1] = clear[y, x, k] * (1 - alpha)

    return Program([centres, conics, colours, opacities], image, [(blend_splats,)], sums=(image,))


def blobs(centres, widths, heights):
    centres, widths, heights = holding(centres, vectors=True), holding(widths), holding(heights)
    image = field(SIDE, SIDE)

    @ti.kernel
    def sum_blobs():
        for y, x in image:
            for k in range(centres.shape[0]):
                d = ti.Vector([x, y]) - centres[k]
                image[y, x] += heights[k] * ti.exp(-d.norm_sqr() / (widths[k] * widths[k]))

    return Program([centres, widths, heights], image, [(sum_blobs,)], sums=(image,))


def particles(x, v, masses, steps):
    x, v = (holding(array, vectors=True, steps=steps) for array in (x, v))
    masses, accelerations = holding(masses), field(steps, len(masses), width=3)

    @ti.kernel
    def accelerate(t: int):
        for i in masses:
            for j in range(masses.shape[0]):
                d = x[t, j] - x[t, i]
                squared = d.norm_sqr() + SOFTENING
                accelerations[t, i] += d * (masses[j] / (squared * ti.sqrt(squared)))

    @ti.kernel
    def move(t: int):
        for i in masses:
            velocity = v[t, i] + TIME_STEP * accelerations[t, i]
            v[t + 1, i] = velocity
            x[t + 1, i] = x[t, i] + TIME_STEP * velocity

    launches = [(kernel, t) for t in range(steps) for kernel in (accelerate, move)]
    return Program([x, v, masses], x, launches, sums=(accelerations,))


def tracers(positions, flow, steps):
    positions, flow = holding(positions, vectors=True, steps=steps), holding(flow, vectors=True)

    @ti.kernel
    def drift(t: int):
        for i in range(positions.shape[1]):
            here = positions[t, i]
            column = ti.min(ti.max(int(here[0]), 0), flow.shape[1] - 2)
            row = ti.min(ti.max(int(here[1]), 0), flow.shape[0] - 2)
            down, right = here[1] - row, here[0] - column
            upper = ti.math.mix(flow[row, column], flow[row, column + 1], right)
            lower = ti.math.mix(flow[row + 1, column], flow[row + 1, column + 1], right)
            positions[t + 1, i] = here + ti.math.mix(upper, lower, down)

    return Program([positions, flow], positions, [(drift, t) for t in range(steps)])


def soft_dtw(distances):
    pairs, rows, columns = distances.shape
    edges = np.full((pairs, rows + 1, columns + 1), 1e9, np.float32)  # Its fast maths has no inf.
    edges[:, 0, 0] = 0
    distances, costs, out = holding(distances), holding(edges), field(pairs)

    @ti.kernel
    def align(diagonal: int):
        for pair, i in ti.ndrange(pairs, rows):
            j = diagonal - i
            if 0 <= j < columns:
                both, up, left = costs[pair, i, j], costs[pair, i, j + 1], costs[pair, i + 1, j]
                least = ti.min(both, up, left)
                total = ti.exp((least - both) / GAMMA)
                total += ti.exp((least - up) / GAMMA) + ti.exp((least - left) / GAMMA)
                costs[pair, i + 1, j + 1] = distances[pair, i, j] + least - GAMMA * ti.log(total)

    @ti.kernel
    def last_costs():
        for pair in out:
            out[pair] = costs[pair, rows, columns]

    sweep = [(align, diagonal) for diagonal in range(rows + columns - 1)]
    return Program([distances], out, [*sweep, (last_costs,)])


def softmax(x):
    rows, columns = x.shape
    x, powers, out, totals = holding(x), field(rows, columns), field(rows, columns), field(rows)
    largest = ti.field(ti.f32, rows)

    @ti.kernel
    def row_maxima():
        for row in range(rows):
            found = x[row, 0]
            for j in range(columns):
                found = ti.max(found, x[row, j])
            largest[row] = found

    @ti.kernel
    def exponentiate():
        for row in range(rows):
            for j in range(columns):
                power = ti.exp(x[row, j] - largest[row])
                powers[row, j] = power
                totals[row] += power

    @ti.kernel
    def normalise():
        for row, j in out:
            out[row, j] = powers[row, j] / totals[row]

    launches = [(ti.ad.no_grad(row_maxima),), (exponentiate,), (normalise,)]
    return Program([x], out, launches, sums=(totals,))


def stencil(u, conductivity, steps):
    rows, columns = u.shape
    u, conductivity = holding(u, steps=steps), holding(conductivity)

    @ti.kernel
    def diffuse(t: int):
        for i, j in conductivity:
            here = u[t, i, j]
            if 0 < i < rows - 1 and 0 < j < columns - 1:
                around = u[t, i - 1, j] + u[t, i + 1, j] + u[t, i, j - 1] + u[t, i, j + 1]
                u[t + 1, i, j] = here + conductivity[i, j] * (around - 4 * here)
            else:
                u[t + 1, i, j] = here

    return Program([u, conductivity], u, [(diffuse, t) for t in range(steps)])


def ray_marching(centres, radii):
    centres, radii, image = holding(centres, vectors=True), holding(radii), field(SIDE, SIDE)

    @ti.func
    def distance_to_scene(point):
        nearest = point[1] + 1
        for k in ti.static(range(SPHERES)):
            distance = (point - centres[k]).norm() - radii[k]
            overlap = ti.max(BLEND - ti.abs(nearest - distance), 0)
            nearest = ti.min(nearest, distance) - overlap * overlap * (0.25 / BLEND)
        return nearest

    @ti.func
    def along_ray(row, column, t):
        direction = ti.Vector([column / SIDE - 0.5, 0.5 - row / SIDE, 1.0]).normalized()
        return t * direction - ti.Vector([0.0, 0.0, 3.0])

    ts, is_hit = field(MOST_STEPS + 1, SIDE, SIDE), ti.field(ti.i32, (MOST_STEPS + 1, SIDE, SIDE))

    @ti.kernel
    def march(step: int):
        for row, column in image:
            t = ts[step, row, column]
            if is_hit[step, row, column] or t > FAR:
                ts[step + 1, row, column] = t
                is_hit[step + 1, row, column] = is_hit[step, row, column]
            else:
                distance = distance_to_scene(along_ray(row, column, t))
                ts[step + 1, row, column] = t + ti.select(distance < NEAR, 0.0, distance)
                is_hit[step + 1, row, column] = distance < NEAR

    @ti.kernel
    def shade():
        for row, column in image:
            if is_hit[MOST_STEPS, row, column]:
                t = ts[MOST_STEPS, row, column]
                point = along_ray(row, column, t)
                above = distance_to_scene(point + ti.Vector([0.0, PROBE, 0.0]))
                image[row, column] = (above - distance_to_scene(point)) / PROBE * ti.exp(-0.2 * t)

    steps = [(march, step) for step in range(MOST_STEPS)]
    return Program([centres, radii], image, [*steps, (shade,)])
