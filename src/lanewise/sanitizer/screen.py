"""The screen: a quick check on all cores, which clears most launches that have no bug.

It reports nothing itself. If it has any doubt, it puts memory back as it was, and the exact check
runs the launch on one core. `native/sanitizer/screen.c` is its runtime.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
from collections.abc import Sequence
from typing import Any, NoReturn

from lanewise import _native, ir
from lanewise.backends.cpu.device import CpuDevice, CpuExecutable, Overrides
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import all_operations, functions, operations, used_in
from lanewise.passes.analysis.provenance import Provenance, access_size
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.guard import compiling
from lanewise.sanitizer import native
from lanewise.sanitizer.instrument import instrument
from lanewise.sanitizer.shadow import Memory, ScreenShadow

FEWEST_THREADS = 4096  # For a smaller launch, the risk of compiling twice outweighs the gain.
# Orders that the screen does not know, and effects that it cannot undo.
_BEYOND_IT = frozenset({"fence", "grid_sync", "warp_sync", "print", "extern"})
_ACCESS_HOOKS = {
    "load": "lw_sanitize_screen_read",
    "store": "lw_sanitize_screen_write",
    "atomic": "lw_sanitize_screen_atomic",
}
_EXACT_ACCESS_HOOKS = frozenset({"lw_sanitize_read", "lw_sanitize_write", "lw_sanitize_atomic"})


class _Stopped(Exception):
    """The launch has ended early, for a reason that the exact check will give."""


class _Executable(CpuExecutable):
    def _fail(self, launcher: _native.Launcher, status: int, record: bytes) -> NoReturn:
        raise _Stopped


class Screen:
    """Of one kernel."""

    def __init__(
        self, kernel: ir.Kernel, provenance: Provenance, assumptions: Assumptions, cache: bool
    ) -> None:
        self._provenance, self._assumptions, self._cache = provenance, assumptions, cache
        self._kernel = kernel
        self._compiled: dict[object, _Executable] = {}
        ops = list(all_operations(kernel.function))
        has_unknown_pointers = any(map(_makes_up_a_pointer, ops))
        self.is_useful = provenance.names.isdisjoint(_BEYOND_IT) and not has_unknown_pointers
        tickets = _atomics_with_used_results(kernel.function)
        # Which thread gets which ticket must not depend on the cores' timing.
        self._is_serial = any(op.args[0].type is not ir.SHARED for op in tickets)
        # A second run simply overwrites a plain output, unless it may write elsewhere.
        may_differ = bool(tickets) or "active_mask" in provenance.names
        reading = (op for op in ops if op.name in ("load", "atomic"))
        read = {number for op in reading for number in provenance.targets(op.args[0])}
        self._restored = provenance.written if may_differ else read

    def suits(self, launcher: _native.Launcher) -> bool:
        threads = math.prod(launcher.griddim) * math.prod(launcher.blockdim)
        return self.is_useful and threads >= FEWEST_THREADS

    def clears(
        self,
        launcher: _native.Launcher,
        words: Sequence[Any],
        memories: dict[int, Memory],
        early_returns: bool,
        nans: bool,
    ) -> bool:
        """Whether the launch has run, and has no bug. If not, it is still to be run."""
        shadow = ScreenShadow(self._provenance, memories, self._restored)
        key = frozenset(shadow.watched), early_returns, nans
        if key not in self._compiled:
            with compiling(self._kernel.function):
                exact, _ = instrument(self._kernel, self._provenance, *key)
                self._compiled[key] = self._compile(exact)
        executable = self._compiled[key]
        if executable.descriptor.most_waiting_blocks:  # Their order matters, as with tickets.
            self.is_useful = False
            return False
        threads = math.prod(launcher.blockdim)
        state = native.ScreenState(shadow.objects, len(shadow.objects), threads)
        state.reports_early_returns = early_returns
        has_ended = False
        try:
            with contextlib.suppress(_Stopped):
                executable.launch(launcher, [ctypes.addressof(state), *words])
                has_ended = True
        finally:
            state.finish()
        if state.trouble:
            raise MemoryError("the sanitizer ran out of memory; check a smaller launch")
        if has_ended and not state.is_suspect:
            state.accept()
            return True
        state.undo()
        return False

    def _compile(self, exact: ir.Kernel) -> _Executable:
        doubt = ir.Fault(_Stopped, "", None)
        doubt.number = len(exact.faults)
        function = ir.rewrite_all(exact.function, lambda each: _Screener(doubt).run(each))
        kernel = exact._replace(function=function, faults=(*exact.faults, doubt))
        device = CpuDevice(Overrides(is_checked=True))
        executable = _Executable(
            kernel, device._compile(kernel, self._assumptions, self._cache).code
        )
        executable._is_serial = self._is_serial
        return executable


def _makes_up_a_pointer(op: ir.Op) -> bool:
    """Writes through such a pointer are not watched, and so could not be undone."""
    if op.name in ("allocate", "call", "select") or not op.results:
        return False
    return op.results[0].type.is_pointer and not (op.name == "cast" and op.args[0].type.is_pointer)


def _atomics_with_used_results(kernel: ir.Function) -> list[ir.Op]:
    found = []
    for function in functions(kernel):
        used = used_in(function.body) | set(function.results)
        atomics = (op for op in operations(function.body) if op.name == "atomic")
        found += [op for op in atomics if op.results[0] in used]
    return found


class _Screener(ir.Rewriter):
    """Replaces the exact check's calls for accesses, arrivals and blocks. The rest serve both."""

    keeps_ranges = True

    def __init__(self, doubt: ir.Fault) -> None:
        super().__init__()
        self.doubt = doubt
        self.object: ir.Value | None = None  # Of the next access, if that is watched.

    def run(self, function: ir.Function) -> ir.Function:
        copy = super().run(function)
        copy.may_fuse = function.may_fuse
        return copy

    def op(self, op: ir.Op) -> None:
        b, hook = self.b, op.symbol.name if op.name == "extern" else ""
        if hook in _EXACT_ACCESS_HOOKS:
            self.object = self.value(op.args[0])
        elif hook == "lw_sanitize_arrive":
            symbol = ir.Symbol("lw_sanitize_screen_arrive", takes_gangs=True)
            b.emit("extern", self.mapped(op.args), (), symbol)
        elif hook == "lw_sanitize_start_block":
            (goes_on,) = b.emit("extern", (), (ir.I64,), ir.Symbol("lw_sanitize_screen_block"))
            b.emit("check", (b.op("ne", goes_on, 0),), (), self.doubt)
        else:
            if op.name in ACCESSES and self.object is not None:
                self.announce(op, self.object)
                self.object = None
            super().op(op)

    def announce(self, access: ir.Op, number: ir.Value) -> None:
        b = self.b
        if access.name == "atomic":
            needs_value = access.update.kind != "exch"
        else:
            needs_value = access.name == "load" and not access.element.is_copy
        log2_size = access_size(access).bit_length() - 1
        details = log2_size << native.TAG_SIZE_SHIFT | needs_value * native.TAG_NEEDS_VALUE
        common = b.op("add", b.op("mul", number, 1 << native.TAG_OBJECT_SHIFT), details)
        args = self.value(access.args[1]), b.op("add", b.thread_rank(), common)
        b.emit("extern", args, (), ir.Symbol(_ACCESS_HOOKS[access.name], takes_gangs=True))
