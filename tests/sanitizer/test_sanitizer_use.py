"""Turning the sanitizer on and off, and reading what it says."""

import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

RACY_SCRIPT = """
@cuda.jit
def kernel(out):
    out[0] = cuda.threadIdx.x * STEP

def outcome():
    try:
        kernel[1, 2](np.zeros(1))
    except lw.SanitizerError as error:
        return error.findings[0].kind
    return "clean"
"""
NUMBA_PROGRAM = """
import numpy as np
from numba import cuda

@cuda.jit
def kernel(out):
    out[0] += 1

def test_kernel():
    kernel[1, 2](np.zeros(1))

if __name__ == "__main__":
    test_kernel()
"""


@cuda.jit
def neighbours(out):
    tile = cuda.shared.array((2, 32), np.int32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    tile[y, x] = 0
    cuda.syncthreads()
    tile[y, x] = x + 1
    out[cuda.blockIdx.y, y, x] = tile[1 - y, x]


def race():
    neighbours[(1, 3), (32, 2)](np.zeros((3, 2, 32)))


def test_the_report_and_its_data():
    with pytest.raises(lw.SanitizerError) as caught, lw.sanitize():
        race()
    error = pickle.loads(pickle.dumps(caught.value))
    (finding,) = error.findings
    assert (finding.kind, finding.array, finding.occurrences) == ("race", "tile", 3 * 64)
    read, write = sorted(finding.steps)
    first_line = neighbours.py_func.__code__.co_firstlineno
    assert (write.file, write.line, read.line) == (__file__, first_line + 6, first_line + 7)
    assert write.thread == (*finding.element[::-1], 0) and read.thread[1] == 1 - write.thread[1]
    assert read.block == write.block == (0, 0, 0)
    y, x = finding.element
    for text in (
        "1 bug in `neighbours[(1, 3, 1), (32, 2, 1)]`",
        f"Data race on `tile[{y}, {x}]` in shared memory, between warps",
        f"thread {write.thread} of block (0, 0, 0) writes",
        "tile[y, x] = x + 1",
        "= tile[1 - y, x]",
        "Put a barrier between the two",
        "Seen 192 times.",
    ):
        assert text in str(error)


def test_library_code_is_reported_at_the_users_line():
    @cuda.jit(bounds="unchecked")
    def kernel(rows, shared_row):
        rows[cuda.threadIdx.x, :] = 1
        shared_row[:] = cuda.threadIdx.x

    with pytest.raises(lw.SanitizerError) as caught, lw.sanitize():
        kernel[1, 2](np.zeros((2, 3)), np.zeros(3))
    (finding,) = caught.value.findings
    assert {step.line for step in finding.steps} == {kernel.py_func.__code__.co_firstlineno + 3}


def test_it_is_on_only_inside_the_block():
    race()
    with lw.sanitize():
        with lw.sanitize(False):
            race()
        for _ in range(2):
            with pytest.raises(lw.SanitizerError):
                race()
    race()
    with pytest.raises(TypeError, match="with sanitize"):
        lw.sanitize(race)


def test_threads_check_launches_at_once():
    counts = []

    def check():
        for _ in range(20):
            with pytest.raises(lw.SanitizerError) as caught, lw.sanitize():
                race()
            counts.append(caught.value.findings[0].occurrences)

    threads = [threading.Thread(target=check) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts == [192] * 60


def test_a_kernels_own_error_stands_unless_something_was_found():
    @cuda.jit
    def kernel(step, out):
        out[cuda.threadIdx.x * step] = cuda.threadIdx.x
        cuda.syncthreads()
        raise KeyError("mine")

    with lw.sanitize():
        kernel[0, 2](1, np.zeros(0))
        with pytest.raises(KeyError, match="mine"):
            kernel[1, 2](1, np.zeros(2))
        with pytest.raises(lw.SanitizerError) as caught:
            kernel[1, 2](0, np.zeros(2))
    assert isinstance(caught.value.__cause__, KeyError)


def test_another_device_is_refused(device):
    with lw.sanitize(), lw.use_device(device):
        expected = lw.SanitizerError if str(device) == "cpu" else lw.LaunchError
        with pytest.raises(expected, match=r"race|sanitizer runs kernels on the CPU"):
            race()


@pytest.mark.parametrize(
    ("level", "step", "expected"),
    [("1", 1, "race"), (" Strict ", 0, "same-value-store"), ("off", 1, "clean")],
)
def test_the_environment_variable(run_script, level, step, expected):
    script = RACY_SCRIPT.replace("STEP", str(step)) + "print(outcome())"
    assert run_script(script, LANEWISE_SANITIZE=level) == [expected]


def test_a_bad_level_is_named(monkeypatch):
    monkeypatch.setenv("LANEWISE_SANITIZE", "maybe")
    with pytest.raises(ValueError, match=r"LANEWISE_SANITIZE must be one of .* 'maybe'"):
        cuda.jit(lambda: None)[1, 1]()


@pytest.mark.parametrize(
    "command",
    [
        "-m lanewise run --sanitize",
        "-m pytest --disable-plugin-autoload -p pytest_lanewise --lanewise-sanitize",
    ],
)
def test_the_flags_check_an_unmodified_numba_program(command, tmp_path):
    script = tmp_path / "test_numba.py"
    script.write_text(NUMBA_PROGRAM)
    done = subprocess.run(
        [sys.executable, *command.split(), script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "Data race on `out[0]` in global memory" in done.stdout + done.stderr
