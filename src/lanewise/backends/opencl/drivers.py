"""The faults of particular drivers, and the dialect that keeps clear of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyopencl as cl

from lanewise import ir
from lanewise.backends.c_family.dialects import OPENCL, Dialect
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import contains, exits, operations

# llvmpipe ignores conditions past a depth of 80. The rest is for helpers and the library's maths.
_LLVMPIPE_NESTING = 64


def _is_llvmpipe(hardware: cl.Device) -> bool:
    """Mesa's software device. Its threads are coroutines, which meet at any barrier."""
    return "llvmpipe" in hardware.name


def divides_exactly(hardware: cl.Device) -> bool:
    """Whether it can round float32 quotients and square roots correctly."""
    return bool(hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT)


def largest_block(hardware: cl.Device, kernel: cl.Kernel) -> int:
    if _is_llvmpipe(hardware):  # Mesa 22 gives the width of a subgroup for every kernel.
        return int(hardware.max_work_group_size)
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, hardware))


def too_deep(hardware: cl.Device, kernel: ir.Function) -> ir.Op | ir.Break | None:
    """The first condition that may be nested deeper than the driver follows."""
    if not _is_llvmpipe(hardware):
        return None
    resumptions = sum(op.name in SYNC for op in operations(kernel.body))
    tests = _conditions(kernel.body, resumptions)
    return next((s for s, depth in tests if depth > _LLVMPIPE_NESTING), None)


def _conditions(body: Sequence[ir.Statement], depth: int) -> Iterator[tuple[ir.Op | ir.Break, int]]:
    """Mesa has no `goto` or `return`, so all that follows a way out is nested in its test."""
    for s in body:
        if isinstance(s, (ir.Block, ir.Loop)):
            yield from _conditions(s.body, depth + isinstance(s, ir.Loop))
            depth += bool(exits(s)) or contains(s.body, {"check", "call"})
        elif isinstance(s, ir.Break):
            depth += s.condition is not ir.TRUE
            yield s, depth
        elif isinstance(s, ir.Op) and s.name in ("check", "call", *SYNC):
            depth += s.name not in SYNC
            yield s, depth
            if s.name == "call":
                yield from _conditions(s.callee.body, depth)


def dialect_for(hardware: cl.Device) -> Dialect:
    if "Mesa" in hardware.platform.vendor:
        # Mesa 22 takes `(long)x < 0` for false, whatever the int `x` is.
        return OPENCL._replace(trusts_sign_extension=False, cuts_loops_short=_is_llvmpipe(hardware))
    if hardware.type & cl.device_type.CPU:
        # These cut a kernel at its barriers into loops over threads, by their own analysis of what
        # all threads share. PoCL's takes loops that some threads leave early for shared, and
        # Intel's a variable that differs only by the branches that threads took.
        return OPENCL._replace(
            trusts_barriers=False,
            round="static __attribute__((noinline))",
            static_shared_limit=0,  # In PoCL, a callee may get another copy of a `__local` array.
        )
    return OPENCL
