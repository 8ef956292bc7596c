"""pytest rewrites the `assert` statements of a test module, those in its kernels too."""

import os
import subprocess
import sys

import pytest

MODULE = """
from pathlib import Path

import numpy as np
import pytest

from lanewise import algorithms, cuda

def invert(x):
    i = cuda.grid(1)
    assert 0 <= i < x.size < 9 + x[i]  # A thread past the end must not read.
    assert x[i] != 0 and abs(x[i]) < 100, f"no inverse at {i}"
    x[i] = 1 / x[i]

def test_asserts_hold_or_raise():
    kernel, x = cuda.jit(invert), np.array([2.0, 4.0])
    kernel[1, 2](x)
    assert x.tolist() == [0.5, 0.25]
    with pytest.raises(AssertionError, match="no inverse at 1"):
        kernel[1, 2](np.array([2.0, 0.0]))
    with pytest.raises(AssertionError):
        kernel[1, 3](x)

def test_they_are_skipped_like_others():
    x = np.array([200.0])
    cuda.jit(invert, bounds="skip")[1, 1](x)
    assert x[0] == 1 / 200

def test_in_inner_functions_and_operations():
    limit = 5

    @cuda.jit
    def kernel(n):
        def check():
            assert n < limit, "too many"
        assert n
        check()

    def halve(value):
        assert value % 2 == 0, "odd"
        return value // 2

    with pytest.raises(AssertionError, match="too many"):
        kernel[1, 1](7)
    assert algorithms.transform_reduce(np.array([2, 4]), halve) == 3

def test_an_edited_file_is_not_believed():
    file = Path(__file__)
    file.write_text(file.read_text().replace("1 / x[i]", "x[i] / 1.0"))
    with pytest.raises(Exception, match="file has changed"):
        cuda.jit(invert)[1, 1](np.ones(1))
"""


@pytest.mark.parametrize("has_hook", [False, True])
def test_kernels_in_a_rewritten_module(tmp_path, has_hook):
    (tmp_path / "test_é.py").write_text(MODULE, encoding="utf-8")
    options = "-q --disable-plugin-autoload --assert=rewrite -p no:cacheprovider".split()
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-o", f"enable_assertion_pass_hook={has_hook}"],
        cwd=tmp_path,
        env={**os.environ, "PYTEST_ADDOPTS": "", "LANEWISE_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )
    assert "4 passed" in done.stdout, done.stdout
