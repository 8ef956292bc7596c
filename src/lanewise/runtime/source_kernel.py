"""What can be launched, whatever its source is."""

from __future__ import annotations

import copyreg
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from lanewise import _native, ir, limits
from lanewise.backends.device import COMPILING
from lanewise.errors import LaunchError
from lanewise.frontend.source import KernelSource
from lanewise.language.functions import Options
from lanewise.language.signatures import as_signature
from lanewise.language.types import Type
from lanewise.runtime import queries, recording
from lanewise.runtime.devices import CPU, SCOPE, current_device
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.launch import binding, configuration, dispatch
from lanewise.runtime.launch.arguments import Argument
from lanewise.runtime.launch.overloads import KernelOverload, kernel_types
from lanewise.runtime.launch.repeats import Repeats
from lanewise.runtime.launch.specialisation import specialise
from lanewise.runtime.launch.variants import Variants, default_options, guarded
from lanewise.runtime.picklable import Picklable

if TYPE_CHECKING:
    from lanewise.backends.cpu.explain import Explanation

_native.configure(
    SCOPE,
    limits.MAX_GRID,
    limits.MAX_BLOCK,
    limits.MAX_THREADS_PER_BLOCK,
    limits.MAX_SHARED_BYTES,
    limits.SMALL,
)


class SourceKernel(_native.Dispatcher, Picklable):
    """Launch it as `kernel[grid, block](*args)`. Nothing is compiled until something needs it."""

    def __init__(self, source: KernelSource, cache: bool = True) -> None:
        self.__name__, self._source = source.name, source
        self._variants = Variants(source, cache)
        self._repeats: Repeats = {}
        self._extensions: list[Any] = []
        self.overloads: dict[tuple[Type, ...], Any] = self._variants.overloads

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise LaunchError(f"a kernel needs a launch shape: {self.__name__}[grid, block](...)")

    def configure(self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> Any:
        """The same as `kernel[griddim, blockdim, stream, sharedmem]`."""
        return self[griddim, blockdim, stream, sharedmem]

    def forall(
        self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> _native.Launcher:
        """A one-dimensional launch of at least `ntasks` threads, `tpb` to a block."""
        return self[*configuration.covering(ntasks, tpb), stream, sharedmem]

    @property
    def extensions(self) -> list[Any]:
        """Objects whose `prepare_args(type, value, stream=, retr=)` may replace each argument."""
        self._forget()  # The caller may add one, and the fast path knows of none.
        return self._extensions

    __iter__ = None
    _configure = staticmethod(configuration.checked)

    @untraced
    def _launch(
        self, launcher: _native.Launcher, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        is_recorded = SCOPE.get().is_recorded
        if not self._extensions and not is_recorded:
            self._dispatch(self._repeats, launcher, args, kwargs)
            return
        retrievals: Sequence[Callable[[], object]] = ()
        if self._extensions:
            stream = launcher.stream
            args, kwargs, retrievals = binding.prepare(self._extensions, stream, args, kwargs)
            run = partial(self._dispatch, None, launcher, args, kwargs)
        else:
            run = partial(launcher, *args, **kwargs)  # Unrecorded, it may take the fast path.
        if is_recorded:
            recording.record(recording.Shown(self._variants, launcher, args, kwargs), run)
        else:
            run()
        for retrieve in retrievals:
            retrieve()

    def _dispatch(
        self,
        known: Repeats | None,
        launcher: _native.Launcher,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        """A subclass may hand the launch to a tool instead."""
        dispatch.launch(self._variants, known, launcher, args, kwargs)

    def _launch_untranslated(self, launcher: _native.Launcher, passed: list[Argument]) -> bool:
        """Lets a device that reads the source's own language take the launch. Says if one did."""
        return False

    # Compiling without a launch

    def compile(self, sig: Any) -> KernelOverload:
        """Checks the kernel for a signature now. Machine code waits for a launch's shape."""
        types, declared = kernel_types(as_signature(sig)), self._source.signatures
        if declared and all(types != each.args for each in declared):
            raise TypeError(f"`{self.__name__}` takes only {', '.join(map(repr, declared))}")
        self._variants.translation(types, default_options(current_device()))
        return self._variants.record(types)

    def recompile(self) -> None:
        """Makes later launches read the kernel's globals and captured variables again."""
        with COMPILING:
            self._variants.forget()
            self._repeats = {}
            self._forget()

    def explain(self, *args: Any, block: Any = 256) -> Explanation:
        """How the CPU would run the kernel on these arguments, and what slows it. Nothing runs."""
        from lanewise.backends.cpu.explain import explain

        passed = binding.convert(self._source, binding.bind(self._source, args, {}))
        chosen = specialise(self._variants, self[1, block], passed, CPU)
        with guarded(chosen.kernel):
            return explain(chosen.kernel, chosen.assumptions)

    def _translate(
        self, types: tuple[Type, ...], defaults: Options, block: Sequence[int] | None = None
    ) -> ir.Kernel:
        """The IR, for uses that have no launch to settle anything."""
        return queries.without_a_launch(self._variants, types, defaults, block)

    # Each query answers for `signature`, or for a kernel that has just one, or else with a dict.

    @property
    def specialized(self) -> bool:
        """Whether the kernel takes one set of types only."""
        return len(self._source.signatures) == 1

    def get_shared_mem_per_block(self, signature: Any = None) -> Any:
        """Bytes of shared arrays that the kernel declares, dynamic ones aside."""
        return queries.declared_bytes(self._variants, ir.SHARED, signature)

    def get_local_mem_per_thread(self, signature: Any = None) -> Any:
        """Bytes of local arrays that the kernel declares."""
        return queries.declared_bytes(self._variants, ir.LOCAL, signature)

    def get_const_mem_size(self, signature: Any = None) -> Any:
        """Bytes of constant arrays that the kernel reads."""
        return queries.declared_bytes(self._variants, ir.CONSTANT, signature)

    def get_max_threads_per_block(self, signature: Any = None) -> Any:
        """The largest block that a launch may have."""
        return queries.max_threads(self._variants, signature)

    def get_regs_per_thread(self, signature: Any = None) -> Any:
        """An estimate: the most 32-bit words that a thread has alive at once, up to 255."""
        return queries.registers(self._variants, signature)

    def inspect_asm(self, signature: Any = None) -> Any:
        """The PTX that serves any launch shape and any sizes. It needs NVRTC, but no GPU."""
        return queries.ptx(self._variants, signature)

    def inspect_llvm(self, *args: Any, **kwargs: Any) -> Any:
        """The CPU's LLVM IR that serves any launch shape and any sizes. It takes `signature`."""
        return queries.llvm(self._variants, *args, **kwargs)

    def inspect_sass(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raises `NotImplementedError`. Use `inspect_asm` or `explain`."""
        raise NotImplementedError("inspect_sass is not supported; use `inspect_asm` or `explain`")

    def _state(self) -> tuple[Any, ...]:
        return self._source, self._variants.uses_disk_cache, self._extensions

    def _restore(self, *state: Any) -> None:
        source, cache, extensions = state
        SourceKernel.__init__(self, source, cache)
        self._extensions = extensions
        for signature in source.signatures:
            self._variants.record(signature.args)


def _reduce_launcher(launcher: _native.Launcher) -> tuple[Any, ...]:
    shape = launcher.griddim, launcher.blockdim, launcher.stream, launcher.sharedmem
    return operator.getitem, (launcher.dispatcher, shape)


copyreg.pickle(_native.Launcher, _reduce_launcher)
