"""Real coverage.py sees of a kernel what it sees when CPython runs the same function."""

import json
import os
import subprocess
import sys
import textwrap
import threading
from contextlib import contextmanager, suppress

import coverage
import covered_kernels
import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

FILE = covered_kernels.__file__
INPUTS = [[1, 2, 3], [0, 0, 0], [5, -1, -2], [-1, 7, 1]]
# Before 3.14, `sys.monitoring` cannot measure branches.
CORES = [("ctrace", True), ("pytrace", False)]
CORES += [("sysmon", sys.version_info >= (3, 14))] if sys.version_info >= (3, 12) else []


def new_coverage(core="ctrace", branch=True, include=(FILE, __file__)):
    measurement = coverage.Coverage(None, branch=branch, include=include, config_file=False)
    measurement.set_option("run:core", core)
    measurement.set_option("run:disable_warnings", ["no-data-collected"])
    return measurement


@contextmanager
def measuring(measurement):
    with measurement.collect(), suppress(ValueError, IndexError):
        yield


def missing(measurement, file=FILE):
    analysis = measurement._analyze(file)
    return analysis.missing, analysis.missing_branch_arcs() if analysis.has_arcs else None


def as_python(kernel, inputs, **settings):
    measurement = new_coverage(**settings)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("sign", "item"):
            patch.setattr(covered_kernels, name, getattr(covered_kernels, name).py_func)
        with measuring(measurement):
            kernel.py_func(np.array(inputs, float), np.zeros(3))
    return missing(measurement)


def launch(kernel, inputs):
    kernel[1, 1](np.array(inputs, float), np.zeros(3))


def lines_of(measurement, kernel):
    """Those of the kernel that are covered, counting from its decorator."""
    code = kernel.py_func.__code__
    own = {line for *_, line in code.co_lines()}
    lines = measurement.get_data().lines(code.co_filename) or ()
    return {line - code.co_firstlineno for line in lines if line in own}


@pytest.mark.cpu_only("only the CPU gives back its memory after an error")
@pytest.mark.parametrize("name", ["branches", "jumps", "expressions", "failures"])
def test_lines_and_branches_are_those_of_cpython(device, name):
    kernel, measurement = getattr(covered_kernels, name), new_coverage()
    for inputs in INPUTS:
        measurement.erase()
        with measuring(measurement):
            launch(kernel, inputs)
        assert missing(measurement) == as_python(kernel, inputs), inputs


@pytest.mark.parametrize(("core", "branch"), CORES)
def test_each_core_sees_a_kernel_that_ran_before_it_started(device, core, branch):
    kernel, measurement = covered_kernels.branches, new_coverage(core, branch)
    for _ in range(3):
        launch(kernel, INPUTS[1])
    with measuring(measurement):
        launch(kernel, INPUTS[0])
    launch(kernel, INPUTS[2])
    assert missing(measurement) == as_python(kernel, INPUTS[0], core=core, branch=branch)


@cuda.jit
def block_sum(x, out):
    partial = cuda.shared.array(cuda.blockDim.x, np.float32)
    t = cuda.threadIdx.x
    partial[t] = x[cuda.grid(1)]
    if partial[t] < 0:
        partial[t] = 0
    half = cuda.blockDim.x // 2
    while half:
        cuda.syncthreads()
        if t < half:
            partial[t] += partial[t + half]
        half //= 2
    if t == 0:
        out[cuda.blockIdx.x] = partial[0]


def test_one_thread_among_many_covers_a_line(device):
    x, out, measurement = np.ones(64 * 64, np.float32), np.zeros(64, np.float32), new_coverage()
    with measurement.collect():
        block_sum[64, 64](x, out)
    assert lines_of(measurement, block_sum) == set(range(2, 15)) - {6}
    x[64 * 50 + 13] = -1
    with measurement.collect():
        block_sum[64, 64](x, out)
    assert lines_of(measurement, block_sum) == set(range(2, 15))
    assert out.tolist() == [64] * 50 + [63] + [64] * 13
    assert max(block_sum.get_shared_mem_per_block().values()) == 4 * 64


def test_a_kernel_that_has_shed_probes_still_tells_what_is_new(device, monkeypatch):
    monkeypatch.setattr("lanewise.coverage.launch._LONG_LAUNCH_SECONDS", 0)
    kernel, measurement = cuda.jit(covered_kernels.jumps.py_func), new_coverage()
    with measurement.collect():
        for inputs in [INPUTS[0]] * 3 + [INPUTS[3]]:
            launch(kernel, inputs)
    (covered,) = kernel._kept_for_tools.values()
    assert covered._left_out
    first, second = (as_python(kernel, INPUTS[n])[0] for n in (0, 3))
    assert missing(measurement)[0] == first & second != first
    measurement.erase()
    with measurement.collect():
        launch(kernel, INPUTS[0])
    assert missing(measurement) == as_python(kernel, INPUTS[0])


def test_the_sanitizer_sees_the_kernel_and_not_its_probes():
    @cuda.jit
    def racy(out):
        out[0] = cuda.threadIdx.x

    measurement = new_coverage()
    with measurement.collect(), lw.sanitize(same_value_stores=True):
        block_sum[2, 64](np.ones(128, np.float32), np.zeros(2, np.float32))
        with pytest.raises(lw.SanitizerError):
            racy[1, 64](np.zeros(1))
    assert lines_of(measurement, block_sum) == set(range(2, 15)) - {6}


def test_each_context_gets_the_lines_of_its_own_launches():
    measurement, kernel = new_coverage(), covered_kernels.branches
    with measurement.collect():
        for context, inputs in (("positive", [1, 2, 3]), ("negative", [-1, -2, -3])):
            measurement.switch_context(context)
            thread = threading.Thread(target=launch, args=(kernel, inputs))
            thread.start()
            thread.join()
    contexts = measurement.get_data().contexts_by_lineno(FILE)
    test = covered_kernels.sign.py_func.__code__.co_firstlineno + 3
    assert sorted(contexts[test]) == ["negative", "positive"]
    assert (contexts[test + 1], contexts[test + 5]) == (["negative"], ["positive"])


def test_a_file_that_is_left_out_stays_out():
    measurement = new_coverage(include=[__file__])
    with measurement.collect():
        launch(covered_kernels.branches, INPUTS[0])
    assert measurement.get_data().measured_files() == {__file__}


def test_pytest_cov_needs_no_set_up(tmp_path):
    folder = tmp_path / "a projéct"
    folder.mkdir()
    kernels = """\
        from lanewise import cuda

        @cuda.jit("void(float64[:])")
        def clamp(x):
            i = cuda.grid(1)
            if i < x.size:
                if x[i] < 0:
                    x[i] = 0
                elif x[i] > 9:
                    x[i] = 9
        """
    test = """\
        import numpy as np
        from clamping import clamp

        def test_clamp():
            x = np.arange(-5.0, 5)
            clamp[2, 8](x)
            assert x.min() == 0
        """
    (folder / "clamping.py").write_text(textwrap.dedent(kernels))
    (folder / "test_clamp.py").write_text(textwrap.dedent(test))
    options = "-p pytest_cov --cov=clamping --cov-branch --cov-report=json".split()
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=folder,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    report = json.loads((folder / "coverage.json").read_text())["files"]["clamping.py"]
    assert (report["missing_lines"], report["missing_branches"]) == ([10], [[9, 10]])
