"""All that has been compiled from one source: IR for each set of types, and code for devices."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

from lanewise import environment, ir
from lanewise.backends.device import COMPILING, Device, dump
from lanewise.frontend.source import KernelSource
from lanewise.language.functions import Options
from lanewise.language.signatures import Signature
from lanewise.language.types import Type, none
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime import profiling
from lanewise.runtime.checking import Checker
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.launch.layouts import Layouts
from lanewise.runtime.launch.overloads import ByTypes, KernelOverload
from lanewise.runtime.launch.translation import Translation

_MAX_BLOCK_SHAPES = 12  # Compiled separately for one set of types; one variant serves all others.


def default_options(device: Device) -> Options:
    bounds: Any = environment.bounds() or device._default_bounds
    return Options(bounds, device_kind=str(device).partition(":")[0])


@contextmanager
def guarded(kernel: ir.Kernel) -> Iterator[None]:
    from lanewise.passes.guard import compiling

    with COMPILING, compiling(kernel.function):
        yield


class Variants:
    def __init__(self, source: KernelSource, uses_disk_cache: bool) -> None:
        self.source, self.uses_disk_cache = source, uses_disk_cache
        self.overloads = ByTypes()
        self.translations: dict[tuple[tuple[Type, ...], Options], Translation] = {}
        self.executables: dict[tuple[ir.Function, object], dict[Assumptions, Any]] = {}
        self._layouts: dict[ir.Function, Layouts] = {}
        self.kept_for_gradients: dict[object, Any] = {}

    def layouts(self, kernel: ir.Kernel) -> Layouts:
        return self._layouts.setdefault(kernel.function, Layouts(kernel))

    def record(self, types: tuple[Type, ...]) -> KernelOverload:
        overload = KernelOverload(Signature(none, types), self.source)
        overload._variants = weakref.ref(self)
        self.overloads.setdefault(types, overload)
        return overload

    def for_any_launch(
        self, types: tuple[Type, ...], gpu: Device, block: tuple[int, ...]
    ) -> Iterator[Any]:
        """Each executable that a launch may choose, whatever the sizes of its arguments."""
        translation = self.translation(types, default_options(gpu))
        kernel = translation.kernel
        if translation.late_shapes:
            with guarded(kernel):
                kernel = translation.without_a_launch(block)
        for small_sizes, small_integers in product((True, False), repeat=2):
            yield self.executable(kernel, Assumptions(block, small_sizes, small_integers), gpu)

    def forget(self) -> None:
        self.source.forget()
        self.translations, self.executables, self._layouts = {}, {}, {}
        self.kept_for_gradients = {}

    @untraced
    def translation(self, types: tuple[Type, ...], defaults: Options) -> Translation:
        key = types, defaults._replace(**self.source.options)
        if key not in self.translations:
            with COMPILING, profiling.compiling(self.source):
                kernel = self.source.translate(*key)
                with guarded(kernel):
                    self.translations.setdefault(key, Translation(kernel))
                    dump("ir", self.source.name, lambda: ir.to_text(kernel.function))
            if not self.source.signatures:
                self.record(types)
        return self.translations[key]

    def executable(
        self, kernel: ir.Kernel, assumptions: Assumptions, compiler: Device | Checker
    ) -> Any:
        """What a device, or a checker, makes of a translation's IR."""
        owner = compiler if isinstance(compiler, Device) else type(compiler)
        known = self.executables.setdefault((kernel.function, owner), {})
        if assumptions not in known:
            with guarded(kernel):
                other_shapes = {each.block for each in known} - {assumptions.block}
                if len(other_shapes) >= _MAX_BLOCK_SHAPES:
                    assumptions = assumptions._replace(block=None)
                if assumptions not in known:
                    may_cache = self.uses_disk_cache
                    known[assumptions] = compiler._compile(kernel, assumptions, may_cache)
        return known[assumptions]
