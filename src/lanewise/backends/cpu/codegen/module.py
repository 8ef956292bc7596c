"""Emits the LLVM module of one kernel: its entry point, and the descriptor that tells of it."""

from __future__ import annotations

from lanewise import ir, limits
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.abi import Mode
from lanewise.backends.cpu.codegen.entries.gangs import GangEntry
from lanewise.backends.cpu.codegen.entries.threads import ThreadEntry
from lanewise.backends.cpu.codegen.function import Program
from lanewise.backends.cpu.codegen.memory.copies import define_arrays
from lanewise.backends.cpu.codegen.worker import define_poll
from lanewise.backends.cpu.llvm.assembler import Module
from lanewise.backends.cpu.llvm.toolchain import Source
from lanewise.backends.cpu.planning.accesses import has_gathers
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.transforms.meeting.grid_barriers import suspends_blocks
from lanewise.ir.walk import contains, repeated
from lanewise.passes.transforms.inline import recursive_functions

_LEAST_THREADS_FOR_A_LANE = 64


def emit_module(
    kernel: ir.Function, plan: Plan, shared_bytes: int, is_serial: bool, symbol: abi.Symbol
) -> Source:
    """LLVM IR for a kernel that `lowering.lower` has prepared."""
    module = Module()
    define_poll(module, plan.target)
    entry = (GangEntry if plan.has_gangs else ThreadEntry)(Program(plan, module, {}), kernel)
    entry.emit()
    # A loop around a row's regions was a stride loop, which walks memory a tile at a time.
    in_loops = repeated(kernel.body) if plan.mode is Mode.ROWS else ()
    has_tiles = any(isinstance(s, ir.Threads) for s in in_loops)
    least_chunk = abi.TILE_THREADS // plan.width if has_tiles else 1
    if contains(kernel.body, {"next_thread"}):  # At the end of each chunk, lanes fall idle.
        least_chunk = _LEAST_THREADS_FOR_A_LANE
    recursion_bytes = abi.RECURSION_BYTES if recursive_functions(kernel) else 0
    most_waiting_blocks = 1 if is_serial else limits.MAX_WAITING_BLOCKS
    arrays = entry.launch.arrays
    fields = abi.Descriptor(
        int(Mode.COOPERATIVE_BLOCKS if suspends_blocks(kernel) else plan.mode),
        plan.axis,
        plan.width,
        entry.launch.scratch_bytes,
        entry.frame_bytes,
        shared_bytes,
        least_chunk,
        module.buffer_bytes + recursion_bytes,
        most_waiting_blocks if contains(kernel.body, {"waited"}) else 0,
        sum(bool(array.reduction) for array in arrays),
        len(arrays),
        define_arrays(module, plan.target, kernel, arrays),
    )
    module.definitions.append(
        f"@{symbol.name} = {'hidden ' * symbol.is_hidden}constant {{ ptr{', i64' * len(fields)} }} "
        f"{{ ptr @entry{''.join(f', i64 {field}' for field in fields)} }}"
    )
    gathers = has_gathers(entry.planned.accesses)
    return Source(module.text(), module.instructions, gathers, module.has_promotable_buffers)
