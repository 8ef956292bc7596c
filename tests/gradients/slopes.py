"""Holds a program's gradient to central differences along a random direction.

The differences judge themselves, without a look at the gradient. Five points along the direction
give each output's third and fourth differences. Where the program is smooth, these are little more
than rounding. A jump or a kink among the points, or a steep curve, makes them large; then a
shorter step is tried, and then another direction. A program for which none will do is set aside.
"""

from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

import numpy as np

import lanewise as lw
from gradients.programs import buffers_for

_STEPS = (1e-5, 1e-6, 1e-7)
_DIRECTIONS = 2
_MOST_DOUBT = 1e-6  # Of the size of the slope's terms. A gradient that is off by 1e-5 then fails.
_MARGIN = 4
# With these, a small program takes the paths that are meant for large ones.
_AS_IF_LARGE = {
    "analysis.neighbours._MIN_THREADS": 0,
    "history.journal._ALWAYS_WHOLE": 0,
    "history.journal._DIGESTS_BEFORE_A_MIRROR": 0,
    "history.segments._SMALL_BYTES": 0,
    "launches.probes._LEAST_BYTES": 0,
    "launches.probes._BYTES_PER_LOAD": 0,
    "tape._LITTLE_WORK": 0,
    "tallies._LEAST_LAUNCHES": 0,
    "tallies._BYTES_PER_UPDATE": 10**9,
}


class SetAside(Exception):
    """Differences cannot tell this program's slope."""


class WrongGradient(AssertionError):
    pass


class Slope(NamedTuple):
    direction: dict[str, np.ndarray]
    value: float
    doubt: float  # A bound on its error.


def _flat(buffers, names):
    return np.concatenate([buffers[name].ravel() for name in names])


def _slope(program, run, weights, numbers):
    start = buffers_for(program.n, program.seed)

    def outputs_at(distance, direction):
        buffers = {name: start[name] + distance * direction.get(name, 0) for name in start}
        run(buffers)
        return _flat(buffers, program.outputs)

    for _ in range(_DIRECTIONS):
        direction = {name: numbers.normal(size=start[name].shape) for name in program.inputs}
        for step in _STEPS:
            points = np.array([outputs_at(k * step, direction) for k in range(-2, 3)])
            if not np.isfinite(points).all():
                raise SetAside("it overflows")
            changes = (points - points[2]) * weights
            terms = np.array([1, -8, 0, 8, -1]) @ changes / (12 * step)
            third, fourth = np.array([[-1, 2, 0, -2, 1], [1, -4, 0, -4, 1]]) @ changes / step
            doubt = np.linalg.norm(third) + np.linalg.norm(fourth)
            size = np.linalg.norm(terms)
            if doubt <= _MOST_DOUBT * size:
                return Slope(direction, terms.sum(), doubt + _MOST_DOUBT * size / 10)
    raise SetAside("it has a kink, or is ill-conditioned")


def check(program):
    """Raises `WrongGradient` or `SetAside`, unless the tape and the differences agree."""
    run, numbers = program.compiled(), np.random.default_rng([program.seed, 2])
    plain, taped = (buffers_for(program.n, program.seed) for _ in range(2))
    seeds = {name: numbers.normal(size=plain[name].shape) for name in program.outputs}
    slope = _slope(program, run, _flat(seeds, program.outputs), numbers)
    run(plain)
    outputs, inputs = ([taped[name] for name in each] for each in (program.outputs, program.inputs))
    with ExitStack() as stack:
        for name, value in _AS_IF_LARGE.items() if program.seed % 4 >= 2 else ():
            stack.enter_context(mock.patch(f"lanewise.gradients.{name}", value))
        with lw.Tape() as tape:
            run(taped)
        gradients = tape.gradient(outputs, inputs, list(seeds.values()), allow_unused=True)
    if not np.allclose(_flat(taped, taped), _flat(plain, plain), rtol=1e-9, atol=1e-9):
        raise WrongGradient("under the tape, or after its backward pass, the results differ")
    found = sum(map(np.vdot, gradients, slope.direction.values()))
    if not abs(found - slope.value) <= _MARGIN * slope.doubt + 1e-12:
        raise WrongGradient(f"the slope is {found}, not {slope.value} +- {slope.doubt:.1g}")
    return slope
