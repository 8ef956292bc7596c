"""The faults of particular drivers, and the dialect that keeps clear of them."""

from __future__ import annotations

import pyopencl as cl

from lanewise.backends.c_family.dialects import OPENCL, Dialect


def _is_llvmpipe(hardware: cl.Device) -> bool:
    """Mesa's software device. Its threads are coroutines, which meet at any barrier."""
    return "llvmpipe" in hardware.name


def largest_block(hardware: cl.Device, kernel: cl.Kernel) -> int:
    if _is_llvmpipe(hardware):  # Mesa 22 gives the width of a subgroup for every kernel.
        return int(hardware.max_work_group_size)
    return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, hardware))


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
