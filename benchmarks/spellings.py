"""Times the spellings of one algorithm, which should be within 1.5x of each other.

    python benchmarks/spellings.py [FAMILY[:SPELLING,...] ...] [--items N] [--seconds S]

Every result is checked. The kernels are in spelled_kernels.py.
"""

import argparse
import random
import statistics
import sys
import textwrap
import time
from functools import cache

import numpy as np
from spelled_kernels import FAMILIES, PRELUDE, Family

from lanewise import cuda

GOAL = 1.5
ROUNDS = 25


def compiled(family: Family, spelling: str):
    body = family.frame.replace("...", textwrap.dedent(family.spellings[spelling]).strip("\n"))
    scope = {}
    exec(f"{PRELUDE}\ndef kernel(x, n, state, out):\n{textwrap.indent(body, '    ')}", scope)
    return cuda.jit(scope["kernel"])


@cache
def buffers(items: int) -> tuple[np.ndarray, np.ndarray]:
    """All spellings use one input and one output, since where an array lies changes its speed."""
    x = np.random.default_rng(0).integers(1, 4, items).astype(np.float32)
    return x, np.zeros_like(x)


def launcher(family: Family, spelling: str, items: int):
    """Checks the spelling's result, and gives a function that launches it again."""
    x, room = buffers(items)
    job = family.job(x, spelling)
    out, state = room[: job.expected.size].reshape(job.expected.shape), np.zeros(64, np.int32)
    out[...] = 0
    configured = compiled(family, spelling)[job.grid, job.block]

    def launch():
        state[:] = 0
        configured(job.x, job.n, state, out)

    launch()
    np.testing.assert_allclose(out, job.expected, rtol=1e-5, err_msg=spelling)
    return launch


def best_in_turn(launch, seconds: float) -> float:
    best, until = float("inf"), time.perf_counter() + seconds
    while best == float("inf") or time.perf_counter() < until:
        start = time.perf_counter()
        launch()
        best = min(best, time.perf_counter() - start)
    return best


def typical_times(launches: dict, seconds: float) -> dict:
    """The median, over many short turns in random order, of each turn's best time.

    A slow spell of the machine then hits all spellings, and a rare fast one flatters none.
    """
    turns, order = {spelling: [] for spelling in launches}, random.Random(0)
    for _ in range(ROUNDS):
        for spelling in order.sample(list(launches), len(launches)):
            turns[spelling].append(best_in_turn(launches[spelling], seconds / ROUNDS))
    return {spelling: statistics.median(times) for spelling, times in turns.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", help=f"of {', '.join(FAMILIES)}")
    parser.add_argument("--items", type=int, default=1 << 22, help="a multiple of 65536")
    parser.add_argument("--seconds", type=float, default=0.15, help="for each spelling")
    options = parser.parse_args()
    if options.items <= 0 or options.items % 65536:
        parser.error("--items must be a positive multiple of 65536")
    worst = 1.0
    for request in options.families or FAMILIES:
        name, _, chosen = request.partition(":")
        if name not in FAMILIES:
            parser.error(f"there is no family `{name}`")
        family = FAMILIES[name]
        spellings = chosen.split(",") if chosen else family.spellings
        if unknown := set(spellings) - set(family.spellings):
            parser.error(f"`{name}` has no spelling {', '.join(sorted(unknown))}")
        launches = {each: launcher(family, each, options.items) for each in spellings}
        if not options.seconds:
            continue
        times = typical_times(launches, options.seconds)
        fastest = min(times.values())
        worst = max(worst, spread := max(times.values()) / fastest)
        print(f"{name}: slowest / fastest = {spread:.2f}")
        for spelling, seconds in times.items():
            print(f"    {spelling:24}{1000 * seconds:9.3f} ms{seconds / fastest:8.2f}x")
    return int(worst > GOAL)


if __name__ == "__main__":
    sys.exit(main())
