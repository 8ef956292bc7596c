import io
import re

import numpy as np
import pytest

from lanewise import cuda


@cuda.jit(device=True)
def halved(x):
    half = x / 2
    return half


@cuda.jit
def damp(values, count):
    total = 0
    for i in range(count):
        previous = total
        total += values[i]
    damped = values[0] * 0.9
    values[0] = halved(damped) + previous


def test_configure_is_the_same_as_brackets(device):
    x = np.zeros(10, "i4")
    count = cuda.jit(lambda x: x.fill(cuda.gridsize(1)))
    count.configure(2, blockdim=4, stream=cuda.stream())(x)
    assert x.tolist() == [8] * 10


def test_inspect_types_gives_the_settled_type_at_each_line(capsys):
    damp.compile("(float32[::1], int64)")
    damp.inspect_types(file=(text := io.StringIO()))
    damp.inspect_types()
    assert capsys.readouterr().out == text.getvalue()
    for pattern in [
        r"^damp\(float32\[::1\], int64\)\n# values: float32\[::1\], count: int64$",
        r"previous = total  # previous: float64$",
        r"\* 0\.9  # damped: float64$",
        r"half = x / 2  # half: float64$",
    ]:
        assert re.search(pattern, text.getvalue(), re.M), text.getvalue()


def test_registers_follow_the_values_that_are_alive():
    def summing(count):
        names = [f"v{n}" for n in range(count)]
        loads = "".join(f"    {name} = x[{n}]\n" for n, name in enumerate(names))
        loop = f"    for i in range(x.size):\n        x[i] = ({' + '.join(['x[i]', *names])})\n"
        exec(f"def kernel(x):\n{loads}{loop}", scope := {})
        return cuda.jit(scope["kernel"])

    few = summing(2).specialize(np.zeros(1, "f4")).get_regs_per_thread()
    kernel = summing(130)
    kernel.compile("(float32[::1],)")
    kernel.compile("(float64[::1],)")
    singles, doubles = kernel.get_regs_per_thread().values()
    assert 2 < few < 30 and 130 < singles < 160 and doubles == 255
    assert kernel.get_regs_per_thread("(float32[::1],)") == singles


def test_inspect_llvm_is_the_cpus_code():
    damp.compile("(float32[::1], int64)")
    assert "fmul" in damp.inspect_llvm("(float32[::1], int64)")
    with pytest.raises(NotImplementedError, match="inspect_sass"):
        damp.inspect_sass()


def test_queries_of_a_kernel_that_its_launch_completes(capsys):
    weights = cuda.to_device(np.ones(4))

    @cuda.jit
    def weigh(x):
        tile, fixed = cuda.shared.array(cuda.blockDim.x, x.dtype), cuda.shared.array(2, x.dtype)
        tile[0] = fixed[0] = weights[0]
        x[0] = tile[0] + fixed[0]

    special = weigh.specialize(np.zeros(1))
    special.inspect_types()
    assert "tile: float64[" in capsys.readouterr().out
    assert special.get_shared_mem_per_block() == 16 and special.get_regs_per_thread() > 0
    special[1, 5](np.zeros(1))
    assert special.get_shared_mem_per_block() == 56
