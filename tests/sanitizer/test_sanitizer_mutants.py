"""Correct kernels are left alone, and are caught once a barrier or an atomic is taken away."""

import ast
import collections
import inspect
import itertools
import math
import runpy
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import test_races

import lanewise as lw
from differential import oracle
from differential.compare import assert_same
from differential.generator import generate
from lanewise import algorithms
from lanewise.runtime.kernel import Kernel
from lanewise.sanitizer import screen

ROOT = Path(__file__).parents[2]
with mock.patch.object(sys, "path", [str(ROOT / "benchmarks"), *sys.path]):
    import more_workloads
    import workloads

WORKLOADS = workloads.WORKLOADS + more_workloads.WORKLOADS


def mutants(source):
    """The line and the source of each way to drop one barrier or make one atomic plain."""
    for node in ast.walk(ast.parse(source)):
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
            continue
        name, args = ast.unparse(node.value.func), map(ast.unparse, node.value.args)
        if name in ("cuda.syncthreads", "cuda.syncwarp", "cuda.atomic.add"):
            lines = source.splitlines()
            plain = "{}[{}] += {}".format(*args) if "atomic" in name else "pass"
            lines[node.lineno - 1] = " " * node.col_offset + plain
            yield node.lineno, "\n".join(lines)


def kinds_found(kernel, grid, block, args):
    try:
        with lw.sanitize():
            kernel[grid, block](*args)
    except lw.SanitizerError as error:
        return {finding.kind for finding in error.findings}
    return set()


def mutants_of(kernel):
    function = kernel.py_func
    scope = function.__globals__ | inspect.getclosurevars(function).nonlocals
    for line, source in mutants(textwrap.dedent(inspect.getsource(function))):
        exec(source, scope)
        yield line, scope[function.__name__]


@pytest.mark.parametrize("make", WORKLOADS)
def test_benchmark_kernel_is_clean_and_right(make):
    job = make(full=False)
    with lw.sanitize(same_value_stores=True, early_returns=True):
        job.kernel[job.grid, job.block](*job.args)
    assert job.is_right(job.args[-1])


def test_every_mutant_of_a_benchmark_kernel_is_caught(monkeypatch):
    monkeypatch.setattr(screen, "FEWEST_THREADS", 0)  # Both checks must then see it.
    verdicts = {}
    for make in WORKLOADS:
        if {"syncthreads", "atomic"} & set(ast.dump(ast.parse(inspect.getsource(make))).split("'")):
            job = make(full=False)
            for line, mutant in mutants_of(job.kernel):
                verdicts[make.__name__, line] = kinds_found(mutant, job.grid, job.block, job.args)
    assert len(verdicts) >= 8
    assert [name for name, kinds in verdicts.items() if "race" not in kinds] == []


def test_every_mutant_of_the_histogram_with_global_atomics_is_caught():
    launches = []
    with mock.patch.object(Kernel, "_launch", lambda *call: launches.append(call)):
        test_races.histogram_with_atomics()
    ((kernel, launcher, args, _),) = launches
    found = [
        kinds_found(m, launcher.griddim, launcher.blockdim, args) for _, m in mutants_of(kernel)
    ]
    assert len(found) == 4 and all("race" in kinds for kinds in found)


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


def test_examples_are_clean():
    x, image = np.zeros(250), np.ones((20, 50), np.float32)
    splats = example("fit_splats.py")["Splats"](5).requires_grad_(False)
    with lw.sanitize(same_value_stores=True, early_returns=True):
        example("export/shift.py")["shift_kernel"][3, 100](2.0, x)
        blurred = example("dask_stencil.py")["blur"](image)
        picture = splats(20)
    assert (x == 2).all() and (blurred == 1).all() and picture.max() > 0


def test_algorithms_are_clean():
    x = np.random.default_rng(4).integers(0, 50, 100_003, np.int32)
    with lw.use_device("cpu"), lw.sanitize():
        assert algorithms.reduce(x) == x.sum()
        assert np.array_equal(algorithms.inclusive_scan(x), x.cumsum())
        assert np.array_equal(algorithms.sort(x), np.sort(x))
        assert np.array_equal(algorithms.copy_if(x, lambda v: v > 9), x[x > 9])
        assert np.array_equal(algorithms.histogram(x, 50, (0, 50))[0], np.bincount(x))


def is_well_behaved(program):
    """The generator also makes stray reads, divergent barriers and shuffles from absent lanes."""
    return program.bounds != "skip" and not (program.has_divergent_barriers or program.uses_warps)


@pytest.mark.parametrize("seed", range(30))
def test_generated_program_has_no_race(seed):
    program = generate(seed)
    args = program.arguments()
    planted = {
        "stray-index": program.bounds == "skip",
        "divergent-barrier": program.has_divergent_barriers,
        "warp-mask": program.uses_warps,
    }
    kinds = kinds_found(program.kernel(), program.grid, program.block, args)
    assert all(planted.get(kind) for kind in kinds), program.source
    if "stray-index" not in kinds:
        assert_same(args[-4:], program.expected(), program.source)


def needed_lines(program):
    """The barriers and atomics that the program needs, by a trace of it in plain Python."""
    events = collections.defaultdict(list)  # Of each (block, rank).
    running = [None]

    class Traced(np.ndarray):
        def __getitem__(self, cell):
            events[running[0]].append(("read", self.label, np.ravel(cell)[0] % self.size, None))
            return np.asarray(self)[cell]

        def __setitem__(self, cell, value):
            events[running[0]].append(("write", self.label, cell, sys._getframe(1).f_lineno))
            np.asarray(self)[cell] = value

    def traced(array, label):
        view = array.view(Traced)
        view.label = label
        return view

    def follow(thread, who):
        answer = None
        while True:
            running[0] = who
            try:
                request = thread.send(answer)
            except StopIteration:
                return
            events[who].append(("barrier", None, None, thread.gi_frame.f_lineno))
            answer = yield request

    scope = vars(oracle).copy()
    exec(program.oracle_source, scope)
    *args, counts = program.arguments()
    args.append(traced(counts, "counts"))
    places = [(x, y) for y in range(program.block[1]) for x in range(program.block[0])]
    with np.errstate(all="ignore"):
        for block in itertools.product(*map(range, program.grid)):
            shared = traced(np.zeros(math.prod(program.block), np.int64), "shared")
            threads = [scope["kernel"](*args, *place, *block, shared) for place in places]
            oracle._run_block([follow(t, (block, rank)) for rank, t in enumerate(threads)])

    def races_without(line):
        uses = collections.defaultdict(list)
        for (block, rank), steps in events.items():
            epoch = 0
            for what, array, cell, at in steps:
                if what == "barrier":
                    epoch += at != line
                elif array == "shared":
                    uses[block, cell].append((block, rank, epoch, what == "write"))
                elif what == "write":
                    uses[cell].append((block, rank, epoch, at == line))
        return any(
            a[:2] != b[:2] and (a[0] != b[0] or a[2] == b[2])
            for group in uses.values()
            for a in group
            if a[3]
            for b in group
        )

    return {line for line, _ in mutants(program.source) if races_without(line)}


def test_generated_mutants_are_caught_exactly_if_they_race():
    caught = 0
    for program in filter(is_well_behaved, map(generate, range(400))):
        candidates = list(mutants(program.source))
        if len(candidates) < 3 or len(needed := needed_lines(program)) < 2:
            continue
        for line, source in candidates:
            kernel = program._replace(source=source).kernel()
            kinds = kinds_found(kernel, program.grid, program.block, program.arguments())
            assert ("race" in kinds) == (line in needed), f"line {line} of\n{program.source}"
        if (caught := caught + len(needed)) >= 15:
            break
    assert caught >= 15
