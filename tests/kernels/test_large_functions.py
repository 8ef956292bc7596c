"""The front end takes whatever CPython compiles, from any stack."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.frontend.python.roots import compile_kernel
from lanewise.language.functions import Options
from lanewise.language.types import int64


def translate(source):
    scope = {"cuda": cuda}
    exec(source, scope)
    return compile_kernel(cuda.jit(scope["kernel"]), [int64[::1]], Options())


def chain(count, innermost, calling):
    source = f"@cuda.jit(device=True)\ndef f1(x):\n return {innermost}\n"
    for n in range(2, count + 1):
        source += f"@cuda.jit(device=True)\ndef f{n}(x):\n {calling.format(f'f{n - 1}')}\n"
    return source + f"def kernel(a):\n a[0] = f{count}(a[0])\n"


def test_the_deepest_chain_of_calls_in_a_thread_with_a_small_stack(run_script):
    source = chain(64, "x + 1", "for y in map({}, (x,)):\n  if y > 0: x = y + 1\n return x")
    body = f"""
        import threading
        from lanewise.frontend.python.roots import compile_kernel
        from lanewise.language.functions import Options
        from lanewise.language.types import int64

        def translate():
            print(compile_kernel(cuda.jit(kernel), [int64[::1]], Options()).function.name)

        exec({source!r})
        threading.stack_size(128 * 1024)
        thread = threading.Thread(target=translate)
        thread.start()
        thread.join()
    """
    assert run_script(body) == ["kernel"]


def test_a_chain_past_the_limit_is_refused():
    with pytest.raises(lw.CompileError, match="nested more than 64 deep"):
        translate(chain(65, "x", "return {}(x)"))


def test_an_error_at_the_end_of_many_paths_is_found_once():
    with pytest.raises(lw.CompileError, match="no attribute `colour`"):
        translate(chain(64, "x.colour", "return {0}(x) if x else {0}(x + 1)"))


def test_deep_nesting_from_a_deep_stack(run_script):
    body = """
        import sys

        lines = ["def kernel(a):", " x = a[0]"]
        lines += [" " * n + f"if x > {n} or x < -{n}:" for n in range(1, 98)]
        choices = "".join(f"{n} if x == {n} else " for n in range(210))
        exec("\\n".join([*lines, " " * 98 + f"a[0] = 1 + ({choices} 0)"]))
        out = np.array([200])
        cuda.jit(lambda a: None)[1, 1](out)

        def descend(levels):
            return descend(levels - 1) if levels else cuda.jit(kernel)[1, 1](out)

        descend(sys.getrecursionlimit() - 40)
        print(out[0])
    """
    assert run_script(body) == ["201"]


def test_a_large_program_shares_its_loads_and_formulas(monkeypatch):
    def kernel(table, out):
        i = cuda.grid(1)
        if i % 3:
            out[i] = math.sin(table[i, 1]) + math.sin(table[i * i % 40, 0] + table[i, 40])

    table, results = np.random.default_rng(0).random((40, 99)), np.zeros((2, 40))
    with lw.use_device(CpuDevice(Overrides(width=8))):
        cuda.jit(kernel, cache=False)[1, 40](table, results[0])
        monkeypatch.setattr("lanewise.backends.cpu.maths._MAX_GROWTH", 0)
        monkeypatch.setattr("lanewise.backends.cpu.codegen.memory.outlining._MOST_LOADS", 0)
        shared = cuda.jit(kernel, cache=False)
        shared[1, 40](table, results[1])
        (text,) = shared.inspect_llvm().values()
    assert results[0, 1] and (results[0] == results[1]).all()
    assert text.count("call fastcc") >= 5
