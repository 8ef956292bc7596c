"""Gradients by `lw.Tape`, beside backward kernels written by hand, NVIDIA Warp and Taichi.

    python benchmarks/gradients.py
    python benchmarks/gradients.py --results build/gradients --engines plain,tape softmax stencil

`plain` is the forward pass with no tape. With `--results`, the table also shows what earlier runs
left in that folder, so the slow engines need to run only once. Every engine's result and gradients
are compared with those of the others. Warp uses one core, and the others use all.
"""

import argparse
import itertools
import multiprocessing
import pickle
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from differentiable.engines import ENGINES, Clock
from differentiable.problems import PROBLEMS, problem_named

# Of the norm. Rounding in float32 decides a few branches, such as whether a ray has arrived.
TOLERANCE = 0.005

TIMES = {
    "forward": ("plain", "forward"),
    "taped": ("tape", "forward"),
    "backward": ("tape", "backward"),
    "by hand": ("hand", "backward"),
    "Warp f": ("warp", "forward"),
    "Warp b": ("warp", "backward"),
    "Taichi f": ("taichi", "forward"),
    "Taichi b": ("taichi", "backward"),
}
# Each is one sum of those times over another.
RATIOS = {
    "b/forward": (["backward"], ["forward"]),
    "b/by hand": (["backward"], ["by hand"]),
    "Warp/us": (["Warp f", "Warp b"], ["taped", "backward"]),
    "Taichi/us": (["Taichi f", "Taichi b"], ["taped", "backward"]),
}


def measure(engine, names, seconds, folder, is_first_round):
    for name in names:
        if report := ENGINES[engine](name, Clock(seconds)):
            earlier = report if is_first_round else reports_of(name, folder)[engine]
            for phase in report.keys() & {"forward", "backward"}:
                report[phase] = min(report[phase], earlier[phase])
            (folder / f"{name}.{engine}").write_bytes(pickle.dumps(report))


def reports_of(name, folder):
    paths = {engine: folder / f"{name}.{engine}" for engine in ENGINES}
    return {engine: pickle.loads(p.read_bytes()) for engine, p in paths.items() if p.exists()}


def figures_of(reports):
    times = {
        column: reports[engine][phase]
        for column, (engine, phase) in TIMES.items()
        if engine in reports
    }
    ratios = {
        column: sum(map(times.get, above)) / sum(map(times.get, below))
        for column, (above, below) in RATIOS.items()
        if times.keys() >= {*above, *below}
    }
    return times | ratios


def print_times(results):
    rows = {name: figures_of(reports) for name, reports in results.items()}
    found = {column: [row[column] for row in rows.values() if column in row] for column in RATIOS}
    rows["geomean"] = {column: geometric_mean(each) for column, each in found.items() if each}
    columns = [*TIMES, *RATIOS]
    print(f"{'ms':13}" + "".join(f"{column:>10}" for column in columns))
    for name, row in rows.items():
        cells = (f"{row[column]:.2f}" if column in row else "" for column in columns)
        print(f"{name:13}" + "".join(f"{cell:>10}" for cell in cells))


def print_memory(results):
    print(f"\n{'MB':13}{'inputs':>10}{'tape':>10}{'10x steps':>10}")
    for name, reports in results.items():
        if "tape" in reports:
            inputs = sum(array.nbytes for array in problem_named(name).inputs)
            sizes = inputs, *reports["tape"]["sizes"]
            print(f"{name:13}" + "".join(f"{size / 1e6:10.2f}" for size in sizes))


def disagreements(results):
    for name, reports in results.items():
        for first, second in itertools.combinations(reports, 2):
            pairs = zip(reports[first]["arrays"], reports[second]["arrays"])
            for index, (one, other) in enumerate(pairs):
                error = np.linalg.norm(one - other) / np.linalg.norm(other)
                if not error < TOLERANCE:
                    what = f"gradient {index - 1}" if index else "the result"
                    yield f"{name}: {first} and {second} differ by {error:.2g} in {what}"


def main():
    usual = [name for name in ENGINES if name != "taichi" or find_spec("taichi")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", nargs="*", help=f"some of {', '.join(PROBLEMS)}")
    parser.add_argument("--engines", default=",".join(usual), help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1, help="for each program and engine")
    parser.add_argument("--rounds", type=int, default=1, help="of the engines in turn")
    parser.add_argument("--results", type=Path, help="a folder that keeps them between runs")
    options = parser.parse_args()
    names, engines = options.programs or list(PROBLEMS), options.engines.replace(",", " ").split()
    if unknown := (set(names) - PROBLEMS.keys()) | (set(engines) - ENGINES.keys()):
        parser.error(f"no such program or engine: {', '.join(sorted(unknown))}")

    with tempfile.TemporaryDirectory() as temporary:
        folder = options.results or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for turn, engine in itertools.product(range(options.rounds), engines):
            # Each brings its own LLVM and threads, so it gets a process.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                process.submit(measure, engine, names, options.seconds, folder, not turn).result()
        results = {name: reports_of(name, folder) for name in names}
    print_times(results)
    print_memory(results)
    sys.exit("\n".join(disagreements(results)) or None)


if __name__ == "__main__":
    main()
