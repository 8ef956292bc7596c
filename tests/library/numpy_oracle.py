"""Runs the same source as Python on NumPy arrays and as a kernel, and compares."""

import cmath
import math
import textwrap
import warnings

import numpy as np

from lanewise import cuda

NAMES = {"np": np, "math": math, "cmath": cmath, "cuda": cuda, "tricks": np.lib.stride_tricks}


def defined(source, parameters):
    scope = dict(NAMES)
    body = textwrap.indent(textwrap.dedent(source).strip(), "    ")
    exec(f"def kernel({', '.join(parameters)}):\n{body}", scope)
    return scope["kernel"]


def launch(source, **arrays):
    cuda.jit(defined(source, arrays))[1, 1](*arrays.values())


def _as_python(source, arrays):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        defined(source, arrays)(*arrays.values())


def check_expressions(text, *makers, dtype="f8", rtol=1e-6):
    """`text` has expressions apart by lines or semicolons; each maker gives their variables."""
    expressions = [e.strip() for e in text.replace("\n", ";").split(";") if e.strip()]
    source = "\n".join(f"results[{n}] = {e}" for n, e in enumerate(expressions))
    kernel = cuda.jit(defined(source, ["results", *makers[0]()]))
    for make in makers:
        got, expected = np.zeros((2, len(expressions)), dtype)
        kernel[1, 1](got, *make().values())
        _as_python(source, {"results": expected} | make())
        is_right = np.isclose(got, expected, rtol, 0, True) if rtol else got == expected
        assert not [(expressions[n], got[n], expected[n]) for n in np.flatnonzero(~is_right)]


def check_statements(source, make):
    """The arrays that `make` gives must end up alike."""
    got, expected = make(), make()
    launch(source, **got)
    _as_python(source, expected)
    for name in got:
        if isinstance(got[name], np.ndarray) and got[name].dtype.names:
            np.testing.assert_array_equal(got[name], expected[name], name)
        else:
            np.testing.assert_allclose(got[name], expected[name], 1e-6, err_msg=name)
