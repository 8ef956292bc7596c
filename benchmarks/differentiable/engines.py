"""How each engine is timed. It gives milliseconds, its result and its gradients.

Warp and Taichi are not charged for allocating their arrays or for zeroing their gradients. We are.
"""

import itertools
import os
import time
from collections import defaultdict
from contextlib import contextmanager

import numpy as np

from .problems import problem_named


class Clock:
    """Keeps the best time of each phase. The first round compiles, and does not count."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.times = defaultdict(list)

    def rounds(self):
        yield
        self.times.clear()
        end = time.perf_counter() + self.seconds
        yield
        while time.perf_counter() < end:
            yield

    @contextmanager
    def phase(self, name):
        start = time.perf_counter()
        yield
        self.times[name].append(1e3 * (time.perf_counter() - start))

    def report(self, out, gradients, **more):
        best = {name: min(times) for name, times in self.times.items()}
        return {**best, "arrays": [np.array(each) for each in (out, *gradients)], **more}


def steps_of(problem, times=1):
    return [times * problem.steps] if problem.steps else []


def copies(problem):
    return [array.copy() for array in problem.inputs]


def plain(name, clock):
    from . import in_lanewise

    problem = problem_named(name)
    for _ in clock.rounds():
        inputs = copies(problem)
        with clock.phase("forward"):
            out = getattr(in_lanewise, name)(*inputs, *steps_of(problem))
    return clock.report(out, [])


def tape(name, clock):
    import lanewise as lw

    from . import in_lanewise

    problem, program = problem_named(name), getattr(in_lanewise, name)

    def record(inputs, times=1):
        with lw.Tape() as tape:
            return tape, program(*inputs, *steps_of(problem, times))

    for _ in clock.rounds():
        inputs = copies(problem)
        with clock.phase("forward"):
            recorded, out = record(inputs)
        with clock.phase("backward"):
            gradients = recorded.gradient(out, inputs, problem.seed)
        sizes = [recorded.nbytes]
        del recorded
    if problem.steps:
        sizes.append(record(copies(problem), times=10)[0].nbytes)
    return clock.report(out, gradients, sizes=sizes)


def hand(name, clock):
    from . import by_hand

    if not hasattr(by_hand, name):
        return None
    problem = problem_named(name)
    for _ in clock.rounds():
        inputs = copies(problem)
        with clock.phase("forward"):
            out, backward = getattr(by_hand, name)(*inputs, *steps_of(problem))
        with clock.phase("backward"):
            gradients = backward(problem.seed)
        del backward
    return clock.report(out, gradients)


def warp(name, clock):
    import warp as wp

    from . import in_warp

    problem = problem_named(name)
    dtypes = itertools.chain(in_warp.VECTORS.get(name, ()), itertools.repeat(float))
    inputs = [
        wp.array(array, dtype=dtype, requires_grad=True)
        for array, dtype in zip(problem.inputs, dtypes)
    ]
    out, run = getattr(in_warp, name)(*inputs, *steps_of(problem))
    for _ in clock.rounds():
        with clock.phase("forward"), wp.Tape() as recorded:
            run()
        out.grad.assign(problem.seed)
        with clock.phase("backward"):
            recorded.backward()
        gradients = [array.grad.numpy().copy() for array in inputs]
        recorded.zero()
    return clock.report(out.numpy(), gradients)


def taichi(name, clock):
    os.environ["TI_SKIP_VERSION_CHECK"] = "ON"  # Or it calls its makers' server.
    import taichi as ti

    from . import in_taichi

    ti.init(ti.cpu, log_level=ti.ERROR)
    problem = problem_named(name)
    program = getattr(in_taichi, name)(*problem.inputs, *steps_of(problem))
    seed = np.zeros_like(program.out.to_numpy())
    seed[-1 if problem.steps else ...] = problem.seed
    for _ in clock.rounds():
        for total in program.sums:
            total.fill(0)
        with clock.phase("forward"):
            for kernel, *args in program.launches:
                kernel(*args)
            ti.sync()
        ti.ad.clear_all_gradients()
        program.out.grad.from_numpy(seed)
        with clock.phase("backward"):
            for kernel, *args in reversed(program.launches):
                kernel.grad(*args)
            ti.sync()
    found = [each.grad.to_numpy() for each in program.inputs]
    gradients = [
        gradient[0] if gradient.ndim > array.ndim else gradient
        for gradient, array in zip(found, problem.inputs)
    ]
    return clock.report(program.out.to_numpy()[-1 if problem.steps else ...], gradients)


ENGINES = {engine.__name__: engine for engine in (plain, tape, hand, warp, taichi)}
