"""The code generator and the native runtime agree on their structures and constants."""

import subprocess
import sys
from pathlib import Path

import lanewise
from lanewise import limits
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.planning.copies import MAX_RUN_BYTES
from lanewise.backends.cpu.planning.planner import MAX_WIDTH
from lanewise.ir.attributes import MAX_FAULT_VALUES

NATIVE = Path(lanewise.__file__).with_name("native")
WAITS = {
    "yield": "LW_RUNNABLE",
    "barrier": "LW_AT_BARRIER",
    "barrier_count": "LW_AT_BARRIER",
    "grid_sync": "LW_AT_GRID_SYNC",
    "warp_sync": "LW_AT_BALLOT",
    "ballot": "LW_AT_BALLOT",
    "shuffle": "LW_AT_SHUFFLE",
    "active_mask": "LW_AT_ACTIVE_MASK",
}


def facts():
    """Each constant expression of C, with the value that the Python side counts on."""
    for field in abi.Worker:
        name = field.name.lower().replace("fault_", "fault.")
        yield f"offsetof(lw_worker, {name})", field
    for field in abi.Copy:
        yield f"offsetof(lw_copy, {field.name.lower()})", field
    yield "sizeof(lw_copy)", abi.COPY_BYTES
    yield "LW_COPY_PADDING", MAX_RUN_BYTES * MAX_WIDTH
    yield "LW_COPY_PADDING", abi.COPY_PADDING
    yield "LW_MAX_COPIED_BYTES", abi.MAX_COPIED_BYTES
    yield "MAX_SHARES", abi.MAX_THREADS
    for n, name in enumerate(abi.Loan._fields):
        yield f"offsetof(lw_loan, {name.replace('copies', 'count')})", 8 * n
    yield "sizeof(lw_loan)", 8 * len(abi.Loan._fields)
    yield "LW_MAX_COPIES", abi.MAX_COPIES
    for field in abi.Thread:
        yield f"offsetof(lw_thread, {field.name.lower()})", field
    for n, name in enumerate(("entry", *abi.Descriptor._fields)):
        yield f"offsetof(lw_kernel, {name})", 8 * n
    yield "sizeof(lw_kernel)", 8 * (1 + len(abi.Descriptor._fields))
    for member in (*abi.Mode, *abi.Status):
        yield f"LW_{member.name}", member
    for operation, wait in abi.WAITS.items():
        yield WAITS[operation], wait
    yield "LW_RETURNED", 0
    yield "LW_WARP_SIZE", limits.WARP_SIZE
    yield "LW_MAX_FAULT_VALUES", MAX_FAULT_VALUES
    yield "LW_POLL_ITERATIONS", abi.POLL_ITERATIONS
    yield "LONG_WAIT_ITERATIONS", abi.LONG_WAIT_ITERATIONS
    yield "RECURSION_BYTES", abi.RECURSION_BYTES


def compiler():
    if sys.platform != "win32":
        return ["cc"]
    import ziglang  # Its bare Clang, since `zig cc` locks files in a way that Wine lacks.

    library = Path(ziglang.__file__).with_name("lib")
    headers = (f"-isystem{library / each}" for each in ("include", "libc/include/any-windows-any"))
    return [sys.executable, "-m", "ziglang", "clang", "--target=x86_64-windows-gnu", *headers]


def test_the_c_compiler_confirms_every_offset_and_constant():
    claims = [f'_Static_assert({text} == {int(value)}, "{text}");' for text, value in facts()]
    done = subprocess.run(
        [*compiler(), "-fsyntax-only", f"-I{NATIVE}", "-xc", "-"],
        input="\n".join(['#include "pool.c"', *claims, ""]),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
