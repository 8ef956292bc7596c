"""How CUDA C++ and OpenCL C differ. Templates are for `str.format`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from lanewise import ir


class Dialect(NamedTuple):
    header: str
    long: str  # The signed integer of 64 bits.
    long_suffix: str  # Of its literals, and its length in `printf`.
    kernel: str  # Takes the block's three extents, and its `threads`.
    any_block_kernel: str
    helper: str
    function: str
    spaces: Mapping[ir.Type, str]  # What qualifies a pointer to each.
    shared: str  # What declares shared memory.
    static_shared_limit: int | None  # Larger arrays are carved from dynamic shared memory.
    float_suffix: str  # Of the float32 form of a maths function.
    coordinates: Mapping[str, str]  # Take an axis's `letter` and `number`.
    operations: Mapping[str, str]  # By name, or by name and type. They take the operands.
    fences: Mapping[ir.Scope, str]
    atomics: Mapping[tuple[str, ir.Type], str]  # The others are loops around `cas`.
    has_buffers: bool  # Memory is passed as a buffer and an offset, and shared memory as a buffer.
    barriers_need_all: bool  # Threads that have returned or gone elsewhere would be waited for.
    trusts_barriers: bool = True  # If not, all but the simplest kernels with one run in rounds.
    round: str = "static"  # What declares the function that takes a thread through a round.
    cuts_loops_short: bool = False  # The driver silently ends loops after so many iterations.
    trusts_sign_extension: bool = True
    has_fast_power: bool = False  # `powf` is CUDA's fast intrinsic.


_WORDS = (ir.U32, ir.U64)
_INTEGERS = (*_WORDS, ir.I32, ir.I64)

CUDA = Dialect(
    header="",
    long="long long",
    long_suffix="ll",
    kernel='extern "C" __global__ void __launch_bounds__({threads})',
    any_block_kernel='extern "C" __global__ void __launch_bounds__(1024)',
    helper="static __device__ __forceinline__",
    function="static __device__ __noinline__",
    spaces=dict.fromkeys((ir.GLOBAL, ir.SHARED, ir.LOCAL, ir.CONSTANT, ir.GENERIC), ""),
    shared="__shared__",
    static_shared_limit=47 * 1024,  # CUDA's 48 KiB, less room for padding and `grid_sync`.
    float_suffix="f",
    coordinates={
        "thread_idx": "threadIdx.{letter}",
        "block_idx": "blockIdx.{letter}",
        "block_dim": "blockDim.{letter}",
        "grid_dim": "gridDim.{letter}",
    },
    operations={
        "popcount u32": "__popc({})",
        "popcount u64": "__popcll({})",
        "clz u32": "__clz((i32){})",
        "clz u64": "__clzll((i64){})",
        "bitreverse u32": "__brev({})",
        "bitreverse u64": "__brevll({})",
        "bits f32": "__float_as_uint({})",
        "bits f64": "(u64)__double_as_longlong({})",
        "from_bits f32": "__uint_as_float({})",
        "from_bits f64": "__longlong_as_double((i64){})",
        "barrier": "__syncthreads()",
        "divergent_barrier": "__barrier_sync(0)",
        "barrier_count": "__syncthreads_count({})",
        "warp_sync": "__syncwarp({})",
        "shuffle": "__shfl_sync({}, {}, (i32){})",
        "ballot": "(__ballot_sync({0}, {1}) & {0})",
        "cuda_match": "__match_any_sync({}, {})",
        "active_mask": "__activemask()",
    },
    fences={
        ir.Scope.BLOCK: "__threadfence_block()",
        ir.Scope.DEVICE: "__threadfence()",
        ir.Scope.SYSTEM: "__threadfence_system()",
    },
    atomics={
        **{("add", type): "atomicAdd" for type in (*_WORDS, ir.F32, ir.F64)},
        **{(k, t): f"atomic{k.title()}" for k in ("and", "or", "xor", "exch") for t in _WORDS},
        **{(k, t): f"atomic{k.title()}" for k in ("min", "max") for t in _INTEGERS},
        **{("cas", type): "atomicCAS" for type in _WORDS},
        ("inc", ir.U32): "atomicInc",
        ("dec", ir.U32): "atomicDec",
    },
    has_buffers=False,
    barriers_need_all=False,
)


def cuda_for(kernel: ir.Kernel) -> Dialect:
    return CUDA._replace(has_fast_power=kernel.fastmath)


_BOTH_FENCES = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"
OPENCL_EXTENSIONS = {"float64": "cl_khr_fp64", "64-bit atomics": "cl_khr_int64_base_atomics"}

OPENCL = Dialect(
    header="#pragma OPENCL FP_CONTRACT OFF\n"
    + "".join(
        f"#ifdef {name}\n#pragma OPENCL EXTENSION {name} : enable\n#endif\n"
        for name in OPENCL_EXTENSIONS.values()
    ),
    long="long",
    long_suffix="l",
    kernel="__kernel __attribute__((reqd_work_group_size({}, {}, {}))) void",
    any_block_kernel="__kernel void",
    helper="static inline",
    function="static",
    spaces={
        ir.GLOBAL: "__global ",
        ir.CONSTANT: "__global ",
        ir.GENERIC: "__global ",  # Any other mix of spaces is refused.
        ir.SHARED: "__local ",
        ir.LOCAL: "",
    },
    shared="__local",
    static_shared_limit=None,
    float_suffix="",
    coordinates={
        "thread_idx": "get_local_id({number})",
        "block_idx": "get_group_id({number})",
        "block_dim": "get_local_size({number})",
        "grid_dim": "get_num_groups({number})",
    },
    operations={
        **{f"{name} {type}": name + "({})" for name in ("popcount", "clz") for type in _WORDS},
        "bits f32": "as_uint({})",
        "bits f64": "as_ulong({})",
        "from_bits f32": "as_float({})",
        "from_bits f64": "as_double({})",
        "barrier": f"barrier({_BOTH_FENCES})",
    },
    fences=dict.fromkeys(ir.Scope, f"mem_fence({_BOTH_FENCES})"),
    atomics={
        **{(kind, ir.U32): f"atomic_{kind}" for kind in ("add", "and", "or", "xor")},
        **{(kind, t): f"atomic_{kind}" for kind in ("min", "max") for t in (ir.I32, ir.U32)},
        ("exch", ir.U32): "atomic_xchg",
        ("cas", ir.U32): "atomic_cmpxchg",
        ("add", ir.U64): "atom_add",
        ("exch", ir.U64): "atom_xchg",
        ("cas", ir.U64): "atom_cmpxchg",
    },
    has_buffers=True,
    barriers_need_all=True,
)
