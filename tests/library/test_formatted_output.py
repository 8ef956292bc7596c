"""F-strings in `print` and in exceptions, and where printed text goes."""

import contextlib
import io
import math
import sys
import threading

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda

FLOATS = [0.0, -0.0, 12.3456, -1e-7, 2.5e20, math.inf, -math.nan]
INTEGERS = [0, 7, -255, 1234567, 2**31 - 1, -(2**31)]
FORMATS = {
    "float64": (FLOATS, ".2f|10.1e|<+9.3g| .0F|#.0f|G|8.1%"),
    "float32": (FLOATS[:5], ".9f|012.3f"),
    "int32": (INTEGERS, "d|5|<+5|08|x|#012X|*^13,|é=+9_o|.1f"),
    "int64": ([2**63 - 1, -(2**63), 5], "21|#x|_"),
    "uint32": ([0, 5, 2**32 - 1], "08x|032b|+|>4"),
    "bool": ([True, False], "|d|>3"),
    "complex128": ([1 - 2.5j, -3 + 0j], ".2f"),
    "U3": (["", "é€", "abc"], "5|>4|-^6.2"),
}


def printer(fields):
    scope = {}
    lines = "".join(f'        print(f"[{field}]")\n' for field in fields)
    exec(f"def show(values):\n    for v in values:\n{lines}", scope)
    return cuda.jit(scope["show"])


@pytest.mark.parametrize("dtype", FORMATS)
def test_formats_are_pythons(device, capfd, dtype):
    values, formats = np.array(FORMATS[dtype][0], dtype), FORMATS[dtype][1].split("|")
    printer([f"{{v:{format}}}" for format in formats])[1, 1](values)
    cuda.synchronize()
    want = [f"[{value:{format}}]" for value in values.tolist() for format in formats]
    assert capfd.readouterr().out.splitlines() == want


def test_what_an_f_string_can_hold(device, capfd):
    name, digits = "x", 3

    @cuda.jit(device=True)
    def labelled(value):
        return f"{name!r:>4}: {value:.{digits}f}"

    @cuda.jit
    def show(x):
        i = cuda.grid(1)
        print(f"{i=} {x[i]} {0.5} {x.shape} {{100%}} {True} {None}", labelled(x[i]))

    show[1, 1](np.array([1.5]))
    cuda.synchronize()
    assert capfd.readouterr().out == "i=0 1.500000 0.500000 (1,) {100%} True None  'x': 1.500\n"


@pytest.mark.parametrize(
    "field, reason",
    [
        ("{v:d}", "Unknown format code 'd'"),
        ("{v:,.2f}", "not supported for a float"),
        ("{v:n}", "not supported in kernels"),
        ("{v:999999}", "at most 256"),
        ("{v:{values.size}}", "known at compile time"),
        ("{values}", "numbers, tuples and text"),
        ("{(v, v):5}", "cannot be applied"),
    ],
)
def test_other_formats_are_refused(field, reason):
    with pytest.raises(lw.CompileError, match=reason):
        printer([field])[1, 1](np.zeros(1))


def test_an_f_string_is_an_exceptions_message(device):
    @cuda.jit(debug=True)
    def check(x):
        i = cuda.grid(1)
        assert x[i] >= 0, f"x[{i}] of {x.shape} is {x[i]:.1f}, or {x[i]}"

    with pytest.raises(AssertionError) as caught:
        check[1, 2](np.array([1.0, -2.25]))
    assert caught.value.args == ("x[1] of (2,) is -2.2, or -2.25",)


@cuda.jit
def greet(x):
    print("block", cuda.blockIdx.x)
    x[cuda.blockIdx.x] = 1


def test_the_cpu_prints_to_sys_stdout(capfd):
    for _ in range(2):  # The second launch takes the fast path.
        with contextlib.redirect_stdout(io.StringIO()) as text:
            greet[4000, 1](np.zeros(4000))
        assert sorted(text.getvalue().splitlines()) == sorted(f"block {n}" for n in range(4000))
    assert capfd.readouterr().out == ""


def test_what_was_printed_before_an_error_is_shown(capsys):
    with pytest.raises(IndexError):
        greet[1, 1](np.zeros(0))
    assert capsys.readouterr().out == "block 0\n"


def test_a_missing_or_closed_stdout_acts_as_in_python(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    greet[1, 1](np.zeros(1))
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    sys.stdout.close()
    with pytest.raises(ValueError, match="closed file"):
        greet[1, 1](np.zeros(1))


def test_text_appears_while_the_kernel_runs():
    flag = np.zeros(1, np.int32)

    class Answering(io.StringIO):
        def write(self, text):
            flag[0] = 1
            return super().write(text)

    @cuda.jit
    def wait(flag):
        print("waiting")
        while cuda.atomic.add(flag, 0, 0) == 0:
            pass

    with contextlib.redirect_stdout(Answering()) as text:
        launcher = threading.Thread(target=wait[1, 1], args=[flag], daemon=True)
        launcher.start()
        launcher.join(60)
    has_ended, flag[0] = not launcher.is_alive(), 1
    assert has_ended and text.getvalue() == "waiting\n"
