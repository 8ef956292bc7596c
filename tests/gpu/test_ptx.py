"""Compiling for NVIDIA GPUs without one."""

import math
import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, float32, int32, void
from lanewise.backends.cuda.offline import kernel_code
from lanewise.cuda import libdevice
from lanewise.frontend.python.roots import compile_kernel
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime.ptx import cuda_options

SIGNATURE = void(float32, float32[::1], float32[::1])


def axpy(a, x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] += a * x[i]


def product(x, y):
    return x * y


def test_a_kernel():
    ptx, result = cuda.compile_ptx(axpy, SIGNATURE, cc=[np.int64(9), 0])
    assert result == void
    assert ".target sm_90" in ptx and ".visible .entry lanewise_axpy" in ptx
    assert "fma.rn.f32" in ptx and "\0" not in ptx and ".loc" not in ptx


def test_options_reach_the_code():
    apart, _ = cuda.compile_ptx(cuda.jit(axpy, fma=False), SIGNATURE, lineinfo=True)
    assert "fma" not in apart and "mul.rn.f32" in apart
    assert re.search(rf"\.loc\s+\d+ {axpy.__code__.co_firstlineno + 3} ", apart)
    assert '/test_ptx.py"' in apart  # PTX escapes any accents in the rest of the path.

    def divide(x, y):
        return math.sqrt(x) / y

    assert "div.rn.f32" in cuda.compile_ptx(divide, (float32, float32), device=True)[0]
    assert "approx" in cuda.compile_ptx(divide, (float32, float32), device=True, fastmath=True)[0]


@pytest.mark.parametrize("fma, wanted", [(True, ["fma"]), (False, ["mul", "add"])])
def test_fast_math_leaves_fusing_to_the_fma_option(fma, wanted):
    ptx, _ = cuda.compile_ptx(cuda.jit(axpy, fma=fma, fastmath=True), SIGNATURE)
    # The assembler may fuse a multiply and an add only if they have no rounding mode.
    found = re.findall(r"\b(?:fma|mul|add)\S*\.f32", ptx)
    assert found == [f"{name}.rn.ftz.f32" for name in wanted]


def test_device_functions_under_both_conventions():
    ptx, result = cuda.compile_ptx(product, (float32, float32), device=True)
    assert result == float32
    assert re.findall(r"\.param \.\w(\d+)", ptx) == ["32", "64", "32", "32"]
    ptx, result = cuda.compile(product, int32(int32, int32), abi_info={"abi_name": "double"})
    assert result == int32
    assert re.search(r"\.visible \.func\s+\(\.param \.b32 func_retval0\) double\(", ptx)


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"cc": (1, 0)}, ValueError, r"it knows .*\(9, 0\)"),
        ({"cc": (8, 10)}, ValueError, "cannot compile for"),
        ({"cc": 90}, TypeError, "a pair of integers"),
        ({"abi": "c"}, NotImplementedError, "device=True"),
        ({"device": True, "abi_info": {"abi_name": "f(); //"}}, ValueError, "not a name"),
        ({}, (TypeError, lw.CompileError), "return"),
    ],
)
def test_bad_requests(options, error, message):
    with pytest.raises(error, match=message):
        cuda.compile_ptx(product, (float32, float32), **options)


def test_inspect_asm():
    kernel, data = cuda.jit(axpy), np.ones(2)
    kernel[1, 2](1.0, data, data)
    ((types, ptx),) = kernel.inspect_asm().items()
    assert "fma.rn.f64" in ptx and "atom" not in ptx
    assert kernel.inspect_asm(types) == ptx


def test_small_launches_index_in_32_bits():
    kernel = compile_kernel(cuda.jit(axpy), SIGNATURE.args, cuda_options())
    small = kernel_code(kernel, Assumptions((256, 1, 1), True, True), 90, "PTX").decode()
    assert re.search(r"setp\.\w+\.[su]32", small) and not re.search(r"setp\.\w+\.[su]64", small)
    assert ".maxntid 256" in small


def test_what_only_cuda_has_compiles_to_a_cubin():
    @cuda.jit("float64(float64, int64)", device=True)
    def halve(x, n):
        scratch = cuda.local.array(4, np.float64)
        scratch[n & 3] = x
        return x if n == 0 else halve(scratch[n % 4] / 2, n - 1) + scratch[0]

    def kernel(out, counts):
        tile = cuda.shared.array(32, np.float64)
        lane = cuda.laneid
        either = tile if lane & 1 else out
        either[lane] = cuda.shfl_down_sync(-1, halve(out[lane], lane), 1)
        cuda.syncwarp()
        if lane < 7:
            cuda.syncthreads()
        cuda.cg.this_grid().sync()
        cuda.atomic.inc(counts, 0, cuda.ballot_sync(cuda.activemask(), tile[1] > 0))
        cuda.threadfence_system()

    types = lw.float64[::1], lw.uint32[::1]
    compiled = compile_kernel(cuda.jit(kernel), types, cuda_options())
    ptx = kernel_code(compiled, Assumptions(), 90, "PTX").decode()
    for instruction in "shfl.sync vote.sync barrier.sync stacksave .inc.u32 membar.sys".split():
        assert instruction in ptx
    for architecture in (75, 90, 120):
        assert kernel_code(compiled, Assumptions(), architecture, "CUBIN").startswith(b"\x7fELF")


def test_cuda_resources_need_a_gpu():
    with pytest.raises(ValueError, match="CudaResource needs a CUDA device, and cpu is not one"):
        lw.memory.CudaResource("cpu")


def launched_ptx(function, *types):
    """That of a launch whose sizes fit in 31 bits."""
    kernel = compile_kernel(cuda.jit(function), types, cuda_options())
    small = Assumptions((64, 1, 1), small_sizes=True, small_integers=True)
    return kernel_code(kernel, small, 90, "PTX").decode()


def fixed_row(a, out):
    out[cuda.grid(1)] = a[2, cuda.grid(1)]


def last_row(a, out):
    out[cuda.grid(1)] = a[-1][cuda.grid(1) + 1]


def picked_row(a, out):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = a[int32(out[i]), i]


@pytest.mark.parametrize("function", [fixed_row, last_row, picked_row])
def test_an_item_is_one_load_at_an_index_of_32_bits(function):
    ptx = launched_ptx(function, float32[:, ::1], float32[::1])
    assert "mul.wide" in ptx and not re.search(
        r"ld\.global\.[bu]8|mul\.lo\.s64|setp\.\w+\.[su]64", ptx
    )


def test_the_hardware_s_own_instructions_are_used():
    def kernel(halves, floats, peers):
        i = cuda.grid(1)
        halves[i] = halves[i] * halves[i + 1] + lw.float16(floats[i])
        floats[i] = libdevice.fast_sinf(halves[0]) + libdevice.fast_logf(floats[i])
        peers[i] = cuda.match_any_sync(-1, peers[i])

    ptx = launched_ptx(kernel, lw.float16[::1], float32[::1], int32[::1])
    wanted = "mul.rn.f16 add.rn.f16 cvt.rn.f16.f32 cvt.f32.f16 sin.approx lg2.approx match.any.sync"
    assert all(name in ptx for name in wanted.split()) and "vote" not in ptx
