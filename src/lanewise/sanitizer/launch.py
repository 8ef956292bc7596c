"""Runs one launch under the sanitizer."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from lanewise import _native, ir
from lanewise.backends.cpu.device import CpuDevice, CpuExecutable, Overrides
from lanewise.backends.cpu.llvm import toolchain
from lanewise.backends.device import Device
from lanewise.errors import LaunchError
from lanewise.passes.analysis.provenance import Provenance
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.guard import compiling
from lanewise.runtime.checking import NamedArray
from lanewise.runtime.storage.layout import NDArray
from lanewise.sanitizer import native, unwritten
from lanewise.sanitizer.instrument import EarlyUse, Site, Stray, instrument
from lanewise.sanitizer.not_finite import NotFinite, fused
from lanewise.sanitizer.report import Reporter
from lanewise.sanitizer.screen import Screen
from lanewise.sanitizer.shadow import Memory, Shadow, declared_memory

toolchain.RUNTIME_SYMBOLS |= native.hooks()


class _Variants:
    """A kernel's instrumented forms. Which reads matter is known only at the launch."""

    def __init__(self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool) -> None:
        self.kernel, self.assumptions, self.cache = kernel, assumptions, cache
        self.provenance = Provenance(kernel.function)
        self.static_shared = kernel.declared_bytes(ir.SHARED)
        self.screen = Screen(kernel, self.provenance, assumptions, cache)
        self._compiled: dict[object, tuple[CpuExecutable, list[Site]]] = {}

    @cached_property
    def for_nans(self) -> _Variants:
        with compiling(self.kernel.function):
            return _Variants(fused(self.kernel), self.assumptions, self.cache)

    def get(
        self, watched: set[int], counts_arrivals: bool, nans: bool
    ) -> tuple[CpuExecutable, list[Site]]:
        key = frozenset(watched), counts_arrivals, nans
        if key not in self._compiled:
            # Lanes in a gang would combine their atomics, and hide who hands over to whom.
            device = CpuDevice(Overrides(general="fence" in self.provenance.names, is_checked=True))
            with compiling(self.kernel.function):
                kernel, sites = instrument(self.kernel, self.provenance, *key)
                if "extern" in self.provenance.names:
                    from lanewise.sanitizer.pending_tiles import check_pending_tiles

                    kernel = check_pending_tiles(kernel)
                executable = device._compile(kernel, self.assumptions, self.cache)
            executable._is_serial = True
            self._compiled[key] = executable, sites
        return self._compiled[key]


class Sanitizer(NamedTuple):
    same_value_stores: bool
    early_returns: bool
    nans: bool

    def _compile(self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool) -> _Variants:
        return _Variants(kernel, assumptions, cache)

    def executable(
        self, variant: _Variants, device: Device, arrays: list[NamedArray]
    ) -> _CheckedLaunch:
        if not isinstance(device, CpuDevice):
            name = variant.kernel.function.name
            raise LaunchError(
                f"the sanitizer runs kernels on the CPU, but this launch of `{name}` is "
                f"on {device}; make its arrays on the CPU, or wrap it in lw.sanitize(False)"
            )
        return _CheckedLaunch(self, variant.for_nans if self.nans else variant, arrays)

    def note_unwritten(self, host: NDArray) -> None:
        unwritten.track(host)


class _CheckedLaunch(NamedTuple):
    options: Sanitizer
    variants: _Variants
    arrays: list[NamedArray]

    @property
    def static_shared(self) -> int:
        return self.variants.static_shared

    def launch(self, launcher: _native.Launcher, words: Sequence[Any]) -> None:
        provenance, options, screen = self.variants.provenance, self.options, self.variants.screen
        declared = provenance.declared
        memories = {declared[m]: declared_memory(m, launcher.sharedmem) for m in declared}
        for (n, at), array in zip(provenance.parameters.items(), self.arrays, strict=True):
            memories[n] = Memory(array.name, native.Space.GLOBAL, words[at], *array[1:])
        if not screen.suits(launcher):
            self._check_exactly(launcher, words, memories)
        elif not screen.clears(launcher, words, memories, options.early_returns, options.nans):
            self._check_exactly(launcher, words, memories)
            screen.is_useful = False  # Its doubt was groundless, and would likely come again.

    def _check_exactly(
        self, launcher: _native.Launcher, words: Sequence[Any], memories: dict[int, Memory]
    ) -> None:
        provenance, options = self.variants.provenance, self.options
        grid, block = launcher.griddim, launcher.blockdim
        shadow = Shadow(provenance, memories, math.prod(grid), math.prod(block))
        executable, sites = self.variants.get(shadow.watched, options.early_returns, options.nans)
        with native.new_state() as state:
            state.objects, state.threads = shadow.objects, math.prod(block)
            state.is_cooperative = "grid_sync" in provenance.names
            state.has_fences = "fence" in provenance.names
            state.has_warp_syncs = "warp_sync" in provenance.names
            state.reports_same_value = options.same_value_stores
            state.reports_early_returns = options.early_returns
            stray, failure = None, None
            try:
                executable.launch(launcher, [ctypes.addressof(state), *words])
            except (Stray, EarlyUse, NotFinite) as error:
                stray = error
            except Exception as error:
                if isinstance(error, LaunchError):
                    native.explain_deadlock(state)
                if not _findings(state, sites):
                    raise
                failure = error  # It may well come of what was found.
            finally:
                shadow.buffers.clear()  # A traceback would keep them alive.
            _require_whole(state)
            if (noted := _findings(state, sites)) or stray:
                name = self.variants.kernel.function.name
                raise Reporter(name, sites, memories, grid, block).error(noted, stray) from failure


def _findings(state: native.State, sites: Sequence[Site]) -> list[native.RawFinding]:
    def is_harmless(raw: native.RawFinding) -> bool:
        return raw.bug == native.Bug.UNWRITTEN and sites[native.site_of(raw.accesses[0])].is_copy

    return [raw for raw in state.findings[: state.finding_count] if not is_harmless(raw)]


def _require_whole(state: native.State) -> None:
    if state.trouble == native.Trouble.NO_MEMORY:
        raise MemoryError("the sanitizer ran out of memory; check a smaller launch")
    if state.trouble:
        raise LaunchError("the sanitizer can follow 2**34 blocks, barriers and fences in a launch")
