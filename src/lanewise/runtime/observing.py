"""The runtime's side of coverage and the debugger: where launches are handed to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise import _native, ir
from lanewise.frontend.source import KernelSource
from lanewise.language.functions import Options
from lanewise.language.types import Type
from lanewise.runtime.launch.overloads import KernelOverload
from lanewise.runtime.launch.repeats import Repeats
from lanewise.runtime.launch.translation import Translation
from lanewise.runtime.launch.variants import Variants

Translate = Callable[[Sequence[Type], Options], ir.Kernel]


class Launch(NamedTuple):
    launcher: _native.Launcher
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    kept: dict[object, Any]  # What tools have made of the kernel. `recompile` empties it.


Run = Callable[[Variants, Launch, Repeats | None], None]
# Coverage, if it is on, calls `run` with variants of its own, and says that it did.
cover: Callable[[Variants, Launch, Run], bool] = lambda *_: False  # noqa: E731
# The debugger says whether it has run the launch. It is told if a breakpoint has been found.
debug: Callable[[Variants, Launch, bool], bool] = lambda *_: False  # noqa: E731


class _InstrumentedSource(KernelSource):
    def __init__(self, plain: KernelSource, translate: Translate) -> None:
        vars(self).update(vars(plain))
        self._translate = translate

    def translate(self, types: Sequence[Type], options: Options) -> ir.Kernel:
        return self._translate(types, options)


class InstrumentedVariants(Variants):
    """Another compilation of a kernel. Queries go on answering for the plain one."""

    def __init__(self, plain: Variants, translate: Translate) -> None:
        super().__init__(_InstrumentedSource(plain.source, translate), plain.uses_disk_cache)
        self._plain: Variants = plain._plain if isinstance(plain, InstrumentedVariants) else plain

    def translation(self, types: tuple[Type, ...], defaults: Options) -> Translation:
        translation: Translation = super().translation(types, defaults)
        # Queries look there for the sizes that launches gave to arrays. No launch has this key.
        key = types, Options(device_kind=f"instrumented {id(translation)}")
        self._plain.translations[key] = translation
        return translation

    def record(self, types: tuple[Type, ...]) -> KernelOverload:
        return self._plain.record(types)
