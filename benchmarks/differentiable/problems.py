"""The inputs of the programs whose gradients are timed. Every engine gets the same ones."""

from typing import NamedTuple

import numpy as np

SIDE = 256  # Of every picture.
FAINTEST = 1 / 255  # A splat that covers less of a pixel is skipped.
TIME_STEP, SOFTENING = 0.002, 0.05
GAMMA = 0.1  # How soft the minimum of soft DTW is.
SPHERES, MOST_STEPS, NEAR, FAR, BLEND, PROBE = 6, 48, 0.002, 8.0, 0.3, 0.05


class Problem(NamedTuple):
    inputs: tuple[np.ndarray, ...]  # The gradient is taken with respect to each of these.
    seed: np.ndarray
    steps: int | None = None


def uniform(rng, low, high, *shape):
    return rng.uniform(low, high, shape).astype(np.float32)


def splatting(rng, count=128):
    """Gaussians blended front to back: centres, inverse covariances, colours and opacities."""
    conics = 1 / uniform(rng, 10, 40, count, 3) ** 2
    conics[:, 1] = uniform(rng, -0.5, 0.5, count) * np.sqrt(conics[:, 0] * conics[:, 2])
    centres, colours = uniform(rng, 0, SIDE, count, 2), uniform(rng, 0, 1, count, 3)
    inputs = centres, conics, colours, uniform(rng, 0.1, 0.9, count)
    return Problem(inputs, uniform(rng, 0, 1, SIDE, SIDE, 3))


def blobs(rng, count=64):
    """Round Gaussians that are summed: centres, widths and heights."""
    centres = uniform(rng, 0, SIDE, count, 2)
    inputs = centres, uniform(rng, 20, 50, count), uniform(rng, 0, 1, count)
    return Problem(inputs, uniform(rng, 0, 1, SIDE, SIDE))


def particles(rng, count=256):
    """All pairs attract each other: positions, velocities and masses."""
    masses = uniform(rng, 0.5, 1.5, count) / np.float32(count)
    inputs = uniform(rng, -1, 1, count, 3), uniform(rng, -0.5, 0.5, count, 3), masses
    return Problem(inputs, uniform(rng, -1, 1, count, 3), steps=100)


def tracers(rng, count=8192, side=1024):
    """A few positions drift through a large field of velocities, which no launch changes."""
    y, x = np.mgrid[:side, :side] * (2 * np.pi / side)
    field = np.stack([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y)], axis=-1)
    inputs = uniform(rng, 8, side - 9, count, 2), field.astype(np.float32)
    return Problem(inputs, uniform(rng, -1, 1, count, 2), steps=100)


def soft_dtw(rng, pairs=64, length=128):
    """The distances between the points of pairs of series."""
    return Problem((uniform(rng, 0, 1, pairs, length, length),), uniform(rng, 0.5, 1, pairs))


def softmax(rng, shape=(2048, 1024)):
    return Problem((uniform(rng, -3, 3, *shape),), uniform(rng, -1, 1, *shape))


def stencil(rng, shape=(512, 512)):
    """The heat equation between fixed edges: temperatures and conductivities."""
    inputs = uniform(rng, 0, 1, *shape), uniform(rng, 0.05, 0.2, *shape)
    return Problem(inputs, uniform(rng, -1, 1, *shape), steps=40)


def ray_marching(rng):
    """Spheres that melt into each other and into a floor: centres and radii."""
    inputs = uniform(rng, -0.8, 0.8, SPHERES, 3), uniform(rng, 0.3, 0.5, SPHERES)
    return Problem(inputs, uniform(rng, 0, 1, SIDE, SIDE))


PROBLEMS = {
    make.__name__: make
    for make in (splatting, blobs, particles, tracers, soft_dtw, softmax, stencil, ray_marching)
}


def problem_named(name):
    return PROBLEMS[name](np.random.default_rng(0))
