"""The programs in NVIDIA Warp, written so that its gradients are right.

Warp keeps no overwritten values, so each step has arrays of its own. It does not replay a loop of
run-time length either, so what such a loop carries lies in an array, unless it is a plain sum. On a
CPU it has no barriers, so one thread takes a whole row or pair.

Each program allocates, and returns its result and a function that launches its kernels.
"""

import warp as wp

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

wp.config.log_level = wp.LOG_WARNING
wp.set_device("cpu")

Floats, Grid, Cube = wp.array(dtype=float), wp.array2d(dtype=float), wp.array3d(dtype=float)
Points2, Points3 = wp.array(dtype=wp.vec2), wp.array(dtype=wp.vec3)

# The type of each input's items, where it is not a float.
VECTORS = {
    "splatting": (wp.vec2, wp.vec3, wp.vec3),
    "blobs": (wp.vec2,),
    "particles": (wp.vec3, wp.vec3),
    "tracers": (wp.vec2, wp.vec2),
    "ray_marching": (wp.vec3,),
}


def zeros(*shape, dtype=float):
    return wp.zeros(shape, dtype=dtype, requires_grad=True)


def with_steps(first, steps):
    return [first] + [zeros(*first.shape, dtype=first.dtype) for _ in range(steps)]


@wp.kernel
def blend_splats(
    centres: Points2,
    conics: Points3,
    colours: Points3,
    opacities: Floats,
    clear: Cube,
    image: wp.array2d(dtype=wp.vec3),
):
    y, x = wp.tid()
    colour = wp.vec3()
    clear[y, x, 0] = 1.0
    for k in range(centres.shape[0]):
        d = wp.vec2(float(x), float(y)) - centres[k]
        conic = conics[k]
        power = 0.5 * (conic[0] * d[0] * d[0] + conic[2] * d[1] * d[1])
        alpha = opacities[k] * wp.exp(-power - conic[1] * d[0] * d[1])
        before = clear[y, x, k]
        if alpha < FAINTEST:
            clear[y, x, k + 1] = before
        else:
            colour += colours[k] * (alpha * before)
            clear[y, x, k + 1] = before * (1.0 - alpha)
    image[y, x] = colour


def splatting(*inputs):
    clear, image = zeros(SIDE, SIDE, len(inputs[0]) + 1), zeros(SIDE, SIDE, dtype=wp.vec3)
    return image, lambda: wp.launch(blend_splats, image.shape, [*inputs, clear, image])


@wp.kernel
def sum_blobs(centres: Points2, widths: Floats, heights: Floats, image: Grid):
    y, x = wp.tid()
    total = float(0)
    for k in range(centres.shape[0]):
        d = wp.vec2(float(x), float(y)) - centres[k]
        width = widths[k]
        total += heights[k] * wp.exp(-wp.length_sq(d) / (width * width))
    image[y, x] = total


def blobs(*inputs):
    image = zeros(SIDE, SIDE)
    return image, lambda: wp.launch(sum_blobs, image.shape, [*inputs, image])


@wp.kernel
def advance(x: Points3, v: Points3, masses: Floats, next_x: Points3, next_v: Points3):
    i = wp.tid()
    here = x[i]
    acceleration = wp.vec3()
    for j in range(x.shape[0]):
        d = x[j] - here
        squared = wp.length_sq(d) + SOFTENING
        acceleration += d * (masses[j] / (squared * wp.sqrt(squared)))
    velocity = v[i] + TIME_STEP * acceleration
    next_v[i] = velocity
    next_x[i] = here + TIME_STEP * velocity


def particles(x, v, masses, steps):
    xs, vs = with_steps(x, steps), with_steps(v, steps)

    def run():
        for t in range(steps):
            wp.launch(advance, len(x), [xs[t], vs[t], masses, xs[t + 1], vs[t + 1]])

    return xs[-1], run


@wp.kernel
def drift(positions: Points2, field: wp.array2d(dtype=wp.vec2), out: Points2):
    i = wp.tid()
    here = positions[i]
    column = wp.clamp(int(here[0]), 0, field.shape[1] - 2)
    row = wp.clamp(int(here[1]), 0, field.shape[0] - 2)
    down, right = here[1] - float(row), here[0] - float(column)
    upper = wp.lerp(field[row, column], field[row, column + 1], right)
    lower = wp.lerp(field[row + 1, column], field[row + 1, column + 1], right)
    out[i] = here + wp.lerp(upper, lower, down)


def tracers(positions, field, steps):
    history = with_steps(positions, steps)

    def run():
        for t in range(steps):
            wp.launch(drift, len(positions), [history[t], field, history[t + 1]])

    return history[-1], run


@wp.kernel
def align(distances: Cube, costs: Cube, out: Floats):
    pair = wp.tid()
    rows, columns = distances.shape[1], distances.shape[2]
    for i in range(rows):
        for j in range(columns):
            both, up, left = costs[pair, i, j], costs[pair, i, j + 1], costs[pair, i + 1, j]
            least = wp.min(both, wp.min(up, left))
            total = wp.exp((least - both) / GAMMA)
            total += wp.exp((least - up) / GAMMA) + wp.exp((least - left) / GAMMA)
            costs[pair, i + 1, j + 1] = distances[pair, i, j] + least - GAMMA * wp.log(total)
    out[pair] = costs[pair, rows, columns]


def soft_dtw(distances):
    pairs, rows, columns = distances.shape
    costs, out = zeros(pairs, rows + 1, columns + 1), zeros(pairs)
    costs.fill_(wp.inf)
    costs.numpy()[:, 0, 0] = 0
    return out, lambda: wp.launch(align, pairs, [distances, costs, out])


@wp.kernel(enable_backward=False)
def row_maxima(x: Grid, largest: Floats):
    row = wp.tid()
    found = float(-wp.inf)
    for j in range(x.shape[1]):
        found = wp.max(found, x[row, j])
    largest[row] = found


@wp.kernel
def exponentiate(x: Grid, largest: Floats, powers: Grid, totals: Floats):
    row = wp.tid()
    total = float(0)
    for j in range(x.shape[1]):
        power = wp.exp(x[row, j] - largest[row])
        powers[row, j] = power
        total += power
    totals[row] = total


@wp.kernel
def normalise(powers: Grid, totals: Floats, out: Grid):
    row, j = wp.tid()
    out[row, j] = powers[row, j] / totals[row]


def softmax(x):
    largest, totals = wp.zeros(len(x), dtype=float), zeros(len(x))
    powers, out = zeros(*x.shape), zeros(*x.shape)

    def run():
        wp.launch(row_maxima, len(x), [x, largest], record_tape=False)
        wp.launch(exponentiate, len(x), [x, largest, powers, totals])
        wp.launch(normalise, x.shape, [powers, totals, out])

    return out, run


@wp.kernel
def diffuse(u: Grid, conductivity: Grid, out: Grid):
    i, j = wp.tid()
    here = u[i, j]
    if i > 0 and i < u.shape[0] - 1 and j > 0 and j < u.shape[1] - 1:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = here + conductivity[i, j] * (around - 4.0 * here)
    else:
        out[i, j] = here


def stencil(u, conductivity, steps):
    history = with_steps(u, steps)

    def run():
        for t in range(steps):
            wp.launch(diffuse, u.shape, [history[t], conductivity, history[t + 1]])

    return history[-1], run


@wp.func
def distance_to_scene(point: wp.vec3, centres: Points3, radii: Floats):
    nearest = point[1] + 1.0
    for k in range(SPHERES):  # Warp unrolls this.
        distance = wp.length(point - centres[k]) - radii[k]
        overlap = wp.max(BLEND - wp.abs(nearest - distance), 0.0)
        nearest = wp.min(nearest, distance) - overlap * overlap * (0.25 / BLEND)
    return nearest


@wp.func
def along_ray(row: int, column: int, t: float):
    u, v = float(column) / float(SIDE) - 0.5, 0.5 - float(row) / float(SIDE)
    return t * wp.normalize(wp.vec3(u, v, 1.0)) - wp.vec3(0.0, 0.0, 3.0)


@wp.kernel
def march(centres: Points3, radii: Floats, ts: Cube, ends: wp.array2d(dtype=int)):
    """A `break` would spoil the gradient, so `ends` says where each ray has stopped."""
    row, column = wp.tid()
    for step in range(MOST_STEPS):
        if step < ends[row, column]:
            t = ts[row, column, step]
            if t > FAR:
                ends[row, column] = step
            else:
                distance = distance_to_scene(along_ray(row, column, t), centres, radii)
                if distance < NEAR:
                    ends[row, column] = step
                else:
                    ts[row, column, step + 1] = t + distance


@wp.kernel
def shade(centres: Points3, radii: Floats, ts: Cube, ends: wp.array2d(dtype=int), image: Grid):
    row, column = wp.tid()
    t = ts[row, column, ends[row, column]]
    if ends[row, column] < MOST_STEPS and t <= FAR:
        point = along_ray(row, column, t)
        above = distance_to_scene(point + wp.vec3(0.0, PROBE, 0.0), centres, radii)
        slope = (above - distance_to_scene(point, centres, radii)) / PROBE
        image[row, column] = slope * wp.exp(-0.2 * t)


def ray_marching(centres, radii):
    ts, image = zeros(SIDE, SIDE, MOST_STEPS + 1), zeros(SIDE, SIDE)
    ends = wp.empty(image.shape, dtype=int)

    def run():
        ends.fill_(MOST_STEPS)
        wp.launch(march, image.shape, [centres, radii, ts, ends])
        wp.launch(shade, image.shape, [centres, radii, ts, ends, image])

    return image, run
