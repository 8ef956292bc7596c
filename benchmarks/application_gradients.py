"""Backward passes of the kernels in the five suites, which were not written with gradients in mind.

    python benchmarks/application_gradients.py [KERNEL ...] [--seconds S]

Each kernel with a float output is differentiated by all its float arrays. The gradient is checked
on the small form of the job, against differences along one direction.
"""

import argparse
import dataclasses
import importlib
import sys
import timeit
from contextlib import suppress
from functools import partial
from statistics import geometric_mean

import numpy as np

import lanewise as lw

SUITES = "workloads more_workloads applications second_applications third_applications".split()
STEPS = 1e-2, 1e-3, 1e-4, 1e-8  # Rounding spoils short ones, and kinks long ones.
TOLERANCE = 0.002  # Of the norm of the slope's terms.


def is_float(arg):
    return isinstance(arg, np.ndarray) and arg.dtype.kind in "fc"


def best_ms(function, seconds):
    once = timeit.timeit(function, number=1)
    return 1e3 * min(timeit.repeat(function, number=1, repeat=max(3, int(seconds / once))))


def recorded(job):
    """The launch, and a function that gives its gradients for a random seed, with that seed."""
    launch = partial(job.kernel[job.grid, job.block], *job.args)
    *others, out = job.args
    with lw.Tape() as tape:
        launch()
    seed = np.random.default_rng(0).uniform(-1, 1, out.shape).astype(out.dtype)
    inputs = list(filter(is_float, others))
    return launch, partial(tape.gradient, out, inputs, seed, allow_unused=True), seed


def disagreement(job):
    rng = np.random.default_rng(1)
    # In float64, and off the kinks on which round numbers may lie.
    wide = [x * rng.uniform(0.999, 1, x.shape) if is_float(x) else x for x in job.args]
    job = dataclasses.replace(job, args=wide)
    _, backward, seed = recorded(job)
    inputs = list(filter(is_float, job.args[:-1]))
    # Items that nearly tie move together, so that a sort keeps its order.
    directions = {id(x): x * np.cos(20 * abs(x) / abs(x).max()) for x in inputs}
    pairs = zip(backward(), directions.values())
    terms = np.concatenate([(each.conj() * way).real.ravel() for each, way in pairs])

    def output(step):
        args = [x + step * directions[id(x)] if id(x) in directions else x for x in job.args[:-1]]
        job.kernel[job.grid, job.block](*args, out := np.zeros_like(seed))
        return out

    slopes = []
    for step in STEPS:
        with suppress(IndexError):  # A long step may take an input out of its table.
            slopes.append(np.vdot(seed, output(step) - output(-step)).real / (2 * step))
    return min(abs(slope - terms.sum()) for slope in slopes) / (np.linalg.norm(terms) or 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each kernel and pass")
    options = parser.parse_args()
    makers = [make for suite in SUITES for make in importlib.import_module(suite).WORKLOADS]
    if unknown := set(options.kernels) - {make.__name__ for make in makers}:
        parser.error(f"no such kernel: {', '.join(sorted(unknown))}")
    ratios, wrong = [], []
    print(f"{'ms':20}{'forward':>10}{'backward':>10}{'ratio':>8}{'error':>10}")
    for make in (make for make in makers if make.__name__ in (options.kernels or [make.__name__])):
        small = make(False)
        if not is_float(small.args[-1]) or not any(map(is_float, small.args[:-1])):
            continue
        error, (launch, backward, _) = disagreement(small), recorded(make(True))
        backward()
        there_and_back = best_ms(backward, options.seconds)  # A launch would change the output.
        there = best_ms(launch, options.seconds)
        ratios.append(there_and_back / there)
        wrong += [] if error <= TOLERANCE else [make.__name__]
        print(
            f"{make.__name__:20}{there:10.2f}{there_and_back:10.2f}{ratios[-1]:8.1f}{error:10.1e}"
        )
    print(f"geomean of {len(ratios)}: {geometric_mean(ratios):.1f}" if ratios else "no floats")
    sys.exit(f"the gradients differ for {', '.join(wrong)}" if wrong else None)


if __name__ == "__main__":
    main()
