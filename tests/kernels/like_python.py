"""Runs a function in kernels and in CPython, and compares what they return."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

THREADS = 12


def matrix():
    return np.random.default_rng(1).integers(1, 40, (3, 4)).astype(float)


def assert_like_python(function, dtype=np.float64):
    """`function(i, a)` takes a thread's index and a matrix, and returns a tuple of numbers."""
    expected = np.array([function(i, matrix()) for i in range(THREADS)], dtype)
    inner = cuda.jit(function, device=True)

    @cuda.jit
    def apply(a, out):
        i = cuda.grid(1)
        out[i, :] = inner(i, a)

    out = np.zeros_like(expected)
    apply[1, THREADS](matrix(), out)
    np.testing.assert_array_equal(out, expected)


def refusal(body, **names):
    """The message for a kernel of a vector `a` and a float `x`. It names a line, and no fault."""
    scope = {"cuda": cuda, "np": np, **names}
    exec(compile("def k(a, x):\n    " + body.replace("\n", "\n    "), "mine.py", "exec"), scope)
    with pytest.raises(lw.CompileError, match=r'File "mine.py", line \d') as caught:
        cuda.jit(scope["k"])[1, 1](np.zeros(4), 1.5)
    assert caught.value.__cause__ is None
    return str(caught.value)
