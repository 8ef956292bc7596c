"""`lw.sanitize(nans=True)` finds the first operation that makes a NaN or an infinity."""

import cmath
import math
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda


def kernel_of(statement, **options):
    scope = {"cmath": cmath, "cuda": cuda, "math": math, "np": np}
    exec(f"def kernel(x, y, out):\n    a, b = x[0], y[0]\n    {statement}", scope)
    return cuda.jit(scope["kernel"], **options)


def run(kernel, a, b):
    out = np.zeros(1, complex if isinstance(a, complex) else float)
    with lw.sanitize(nans=True):
        kernel[1, 1](np.array([a]), np.array([b]), out)
    return out[0]


@pytest.mark.parametrize(
    "statement, a, b, action",
    [
        ("out[0] = a / b", 0.0, 0.0, "0.0 / 0.0 = nan"),
        ("out[0] = a / b", -1, 0, "-1.0 / 0.0 = -inf"),
        ("out[0] = 1 / math.exp(a)", np.float32(100), 0.0, "exp(100.0) = inf"),
        ("out[0] = math.sqrt(a - b)", 1.0, 3.0, "sqrt(-2.0) = nan"),
        ("out[0] = a * a + b", 1e154, 1e308, "1e+154 * 1e+154 + 1e+308 = inf"),
        ("out[0] = np.float32(a)", 1e300, 0.0, "float32(1e+300) = inf"),
        ("out[0] = np.float16(a)", 1e6, 0.0, "float16(1000000.0) = inf"),
        ("out[0] = a ** b", -8.0, 0.5, "(-8.0, 0.5) = nan"),
        ("out[0] = a % b", 1.0, 0.0, "= nan"),
        ("out[0] = cmath.exp(a)", 1000 + 1j, 0j, "(1000.0, 1.0) = inf"),
        ("out[0] = np.dot(x, y)", 1e200, 1e200, "= inf"),
        ("cuda.atomic.add(x, 0, b)", 1e308, 1e308, "atomic.add of 1e+308 to 1e+308 = inf"),
    ],
)
def test_the_operation_and_its_operands_are_named(statement, a, b, action):
    with pytest.raises(lw.SanitizerError) as caught:
        run(kernel_of(statement, fastmath="/" in statement), a, b)
    (finding,) = caught.value.findings
    assert finding.kind == "not-finite" and finding.steps[0].line == 3
    assert finding.steps[0].action.endswith(action), finding.message


@pytest.mark.parametrize(
    "statement, a, b",
    [
        ("out[0] = a - a + b", math.inf, math.nan),
        ("out[0] = max(a, -math.inf) + math.inf", 1.0, 0.0),
        ("out[0] = a / b if b else a", 1.0, 0.0),
        ("out[0] = a / b + abs(a)", 1e200 + 1e200j, 1e200j),
        ("out[0] = a / b", 1 + 1j, 2 + 0j),
        ("out[0] = a ** b + a ** 2 + np.sign(a) + np.sinc(a) + np.logaddexp(b, 900.0)", 0.0, 2.0),
        ("out[0] = a // b + round(a, 20) + math.hypot(a, a)", 1e300, 3.0),
        ("out[0] = a * a + b", 1 + 2.0**-30, -1.0),
    ],
)
def test_other_kernels_give_their_usual_results(statement, a, b):
    kernel, want = kernel_of(statement), np.zeros(1, np.result_type(a))
    kernel[1, 1](np.array([a]), np.array([b]), want)
    np.testing.assert_array_equal(run(kernel, a, b), want[0])


@cuda.jit(device=True)
def entropy(p):
    return -p * math.log(p)


@cuda.jit
def entropies(p, out):
    i = cuda.grid(1)
    if i < p.size:
        out[i] = entropy(0.5 + p[i])
        out[i] += entropy(p[i])


def with_a_zero():
    return np.where(np.arange(100) == 70, 0, 0.5), np.zeros(100)


def test_the_setting(monkeypatch):
    monkeypatch.setenv("LANEWISE_SANITIZE", "Strict, NaNs")
    with pytest.raises(lw.SanitizerError, match="An infinity"):
        entropies[2, 64](*with_a_zero())


@pytest.mark.parametrize(
    "command",
    [
        "-m lanewise run --sanitize-nans",
        "-m pytest --disable-plugin-autoload -p pytest_lanewise --lanewise-sanitize-nans",
    ],
)
def test_the_flags(command, tmp_path):
    (tmp_path / "test_nan.py").write_text(
        "from numba import cuda\ncuda.jit(lambda x: print(x / x))[1, 1](0.0)"
    )
    command = [sys.executable, *command.split(), "test_nan.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "computes 0.0 / 0.0 = nan" in done.stdout + done.stderr


def test_the_report_has_the_thread_and_the_calls():
    with lw.sanitize():
        entropies[2, 64](*with_a_zero())
    with pytest.raises(lw.SanitizerError) as caught, lw.sanitize(nans=True):
        entropies[2, 64](*with_a_zero())
    report = str(caught.value)
    assert "thread (6, 0, 0) of block (1, 0, 0) computes log(0.0) = -inf" in report
    assert "entropy(p[i])" in report and "0.5 + p[i]" not in report
