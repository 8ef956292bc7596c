"""Kernels and device functions: from a call to the right compiled variant."""

from __future__ import annotations

import copyreg
import operator
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from lanewise import _native, environment, ir, limits
from lanewise.backends.cpu.device import CPU
from lanewise.backends.device import Device, Executable, dump
from lanewise.errors import LaunchError
from lanewise.language import types as t
from lanewise.language.functions import JitFunction, Options
from lanewise.language.signatures import Signature, as_signature
from lanewise.runtime import arguments, binding, configuration, repeats, smallness, staging
from lanewise.runtime.arguments import Argument, leaves_of
from lanewise.runtime.checking import current_checker
from lanewise.runtime.devices import SCOPE, current_device
from lanewise.runtime.resources import ByTypes, KernelOverload, ResourceQueries
from lanewise.runtime.shipping import Shippable

if TYPE_CHECKING:
    from lanewise.backends.cpu.explain import Explanation
    from lanewise.passes.specialise import Assumptions

_MAX_BLOCK_SHAPES = 12  # Compiled separately for one set of types; one variant serves all others.
_MAX_REPEATS = 256

_native.configure(
    SCOPE,
    limits.MAX_GRID,
    limits.MAX_BLOCK,
    limits.MAX_THREADS_PER_BLOCK,
    limits.MAX_SHARED_BYTES,
    limits.SMALL,
)
_compiling = threading.RLock()
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


def default_options(device: Device) -> Options:
    bounds = environment.bounds() or device._default_bounds
    return Options(bounds, checks_indices=device._checks_indices)  # type: ignore[arg-type]


def kernel_types(signature: Signature) -> tuple[t.Type, ...]:
    """The argument types of a signature that is meant for a kernel."""
    if signature.return_type not in (None, t.none):
        raise TypeError(
            f"a kernel returns nothing, but the signature is {signature}; add device=True?"
        )
    return signature.args


class DeviceFunction(Shippable, JitFunction):
    """A function that kernels call. Made by `cuda.jit(device=True)`."""

    def __init__(
        self,
        function: Any,
        signatures: Sequence[Signature] = (),
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(function, signatures, options)
        self.overloads = ByTypes()
        for signature in signatures:
            from lanewise.frontend import compile_function

            with _compiling:
                compile_function(self, signature.args, Options())

    def _state(self) -> tuple[Any, ...]:
        return self.py_func, self._declared, self._options

    def _restore(self, function: Any, signatures: Sequence[Signature], *rest: Any) -> None:
        self.__init__(function, (), *rest)  # type: ignore[misc]
        self._declared = tuple(signatures)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"`{self.__name__}` is a device function: call it from a kernel, or call its `py_func`"
        )

    def __getitem__(self, configuration: Any) -> NoReturn:
        raise TypeError(f"`{self.__name__}` is a device function, so it cannot be launched")


class Kernel(_native.Dispatcher, ResourceQueries, Shippable, JitFunction):
    """Made by `cuda.jit`. Launch it as `kernel[grid, block](*args)`."""

    def __init__(
        self,
        function: Any,
        signatures: Sequence[Signature] = (),
        options: dict[str, Any] | None = None,
        cache: bool = True,
    ) -> None:
        JitFunction.__init__(self, function, signatures, options)
        self._cache = cache
        self._extensions: list[Any] = []
        self.overloads = ByTypes()
        self.specializations: dict[tuple[t.Type, ...], Kernel] = {}
        self._translations: dict[tuple[tuple[t.Type, ...], Options], ir.Kernel] = {}
        self._variants: dict[tuple[ir.Function, Device], dict[Assumptions, Executable]] = {}
        self._repeats: dict[object, Executable] = {}
        for signature in signatures:
            self._translate(kernel_types(signature), Options())
            self._record(Signature(t.none, signature.args))

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise LaunchError(f"a kernel needs a launch shape: {self.__name__}[grid, block](...)")

    def forall(
        self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> _native.Launcher:
        """A one-dimensional launch of at least `ntasks` threads, `tpb` to a block."""
        return self[*configuration.covering(ntasks, tpb), stream, sharedmem]

    def specialize(self, *args: Any) -> Kernel:
        """A kernel for just the types of these arguments."""
        passed = binding.convert(self, binding.bind(self, args, {}))
        types = tuple(argument.type for argument in passed)
        if types not in self.specializations:
            special = Kernel(self.py_func, (), self._options, self._cache)
            special._bindings, special._extensions = dict(self._bindings), self._extensions
            special._declared = (Signature(t.none, types),)
            special.compile(special._declared[0])
            self.specializations[types] = special
        return self.specializations[types]

    def compile(self, sig: Any) -> KernelOverload:
        """Checks the kernel for a signature now. Machine code waits for a launch's shape."""
        types = kernel_types(as_signature(sig))
        if self._declared and all(types != declared.args for declared in self._declared):
            raise TypeError(f"`{self.__name__}` takes only {', '.join(map(repr, self._declared))}")
        self._translate(types, default_options(current_device()))
        self._record(Signature(t.none, types))
        return KernelOverload(Signature(t.none, types))

    def explain(self, *args: Any, block: Any = 256) -> Explanation:
        """How the CPU would run the kernel on these arguments, and what slows it. Nothing runs."""
        from lanewise.backends.cpu.explain import explain

        passed = binding.convert(self, binding.bind(self, args, {}))
        kernel = self._translate(tuple(argument.type for argument in passed), default_options(CPU))
        with _compiling:
            return explain(kernel, _assume(leaves_of(passed), self[1, block]))

    def recompile(self) -> None:
        """Makes later launches read the kernel's globals and captured variables again."""
        with _compiling:
            self._bindings, self._translations, self._variants = {}, {}, {}
            self._repeats, self.specializations = {}, {}
            self._forget()

    @property
    def extensions(self) -> list[Any]:
        """Objects whose `prepare_args(type, value, stream=, retr=)` may replace each argument."""
        self._forget()  # The caller may add one, and the fast path knows of none.
        return self._extensions

    def _record(self, signature: Signature) -> None:
        self.overloads.setdefault(signature.args, KernelOverload(signature))

    def _state(self) -> tuple[Any, ...]:
        return self.py_func, self._declared, self._options, self._cache, self._extensions

    def _restore(self, function: Any, signatures: Sequence[Signature], *rest: Any) -> None:
        *settings, extensions = rest
        self.__init__(function, (), *settings)  # type: ignore[misc]
        self._declared, self._extensions = tuple(signatures), extensions
        for signature in signatures:
            self._record(Signature(t.none, signature.args))

    __iter__ = None
    _configure = staticmethod(configuration.checked)

    def _launch(
        self, launcher: _native.Launcher, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        retrievals: list[Callable[[], object]] = []
        for extension in reversed(self._extensions):
            prepare = partial(extension.prepare_args, stream=launcher.stream or 0, retr=retrievals)
            args = tuple(prepare(_type_if_known(arg), arg)[1] for arg in args)
            kwargs = {name: prepare(_type_if_known(arg), arg)[1] for name, arg in kwargs.items()}
        self._run(launcher, args, kwargs)
        for retrieve in retrievals:
            retrieve()

    def _run(
        self, launcher: _native.Launcher, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        summary = None if kwargs else repeats.summarise(launcher, args)
        if summary and (known := self._repeats.get(summary[0])):
            known.launch(launcher, summary[1])
            return
        given = binding.bind(self, args, kwargs)
        passed = binding.convert(self, given)
        leaves = leaves_of(passed)
        device, assumptions = _device_of(leaves), _assume(leaves, launcher)
        if checker := current_checker():
            executable = checker.executable(self, passed, device, assumptions)
        else:
            executable = self._variant(passed, device, assumptions)
        if (shared := executable.static_shared + launcher.sharedmem) > limits.MAX_SHARED_BYTES:
            raise LaunchError(
                f"the launch needs {shared} bytes of shared memory; "
                f"the limit is {limits.MAX_SHARED_BYTES}"
            )
        is_plain = len(args) == len(given) and not self._extensions
        conversions = binding.native_conversions(given, passed) if is_plain else None
        if isinstance(executable, _native.Executable) and conversions is not None:
            self._remember(
                launcher,
                args,
                executable,
                assumptions.small_sizes,
                assumptions.small_integers,
                conversions,
            )
        if summary and is_plain and conversions == b"" and not checker:
            # With many shapes or sizes of shared memory, start again so that it stays small.
            kept = self._repeats if len(self._repeats) < _MAX_REPEATS else {}
            self._repeats = kept | {summary[0]: executable}
        staging.launch(executable, launcher, passed, device)

    def _translate(self, types: tuple[t.Type, ...], defaults: Options) -> ir.Kernel:
        key = types, defaults._replace(**self._options)
        if key not in self._translations:
            from lanewise.frontend import compile_kernel

            with _compiling:
                kernel = self._translations.setdefault(key, compile_kernel(self, *key))
            dump("ir", self.__name__, lambda: ir.to_text(kernel.function))
            if not self._declared:
                self._record(Signature(t.none, types))
        return self._translations[key]

    def _variant(
        self, passed: list[Argument], device: Device, assumptions: Assumptions
    ) -> Executable:
        kernel = self._translate(
            tuple(argument.type for argument in passed), default_options(device)
        )
        variants = self._variants.setdefault((kernel.function, device), {})
        if assumptions not in variants:
            with _compiling:
                other_shapes = {known.block for known in variants} - {assumptions.block}
                if len(other_shapes) >= _MAX_BLOCK_SHAPES:
                    assumptions = assumptions._replace(block=None)
                if assumptions not in variants:
                    variants[assumptions] = device._compile(kernel, assumptions, self._cache)
        return variants[assumptions]


def _reduce_launcher(launcher: _native.Launcher) -> tuple[Any, ...]:
    shape = launcher.griddim, launcher.blockdim, launcher.stream, launcher.sharedmem
    return operator.getitem, (launcher.dispatcher, shape)


copyreg.pickle(_native.Launcher, _reduce_launcher)


def _type_if_known(arg: object) -> t.Type | None:
    try:
        return arguments.describe(arg).type
    except TypeError:
        return None


def _device_of(leaves: list[Argument]) -> Device:
    found = {str(leaf.device): leaf.device for leaf in leaves if leaf.device}
    if len(found) > 1:
        raise LaunchError(
            f"the arrays of one launch are on different devices: {' and '.join(found)}"
        )
    return next(iter(found.values()), None) or current_device()


def _assume(leaves: list[Argument], launcher: _native.Launcher) -> Assumptions:
    from lanewise.passes.specialise import Assumptions

    is_small = smallness.is_small_launch(launcher.griddim, launcher.blockdim)
    return Assumptions(
        launcher.blockdim,
        small_sizes=is_small and all(map(smallness.has_small_size, leaves)),
        small_integers=all(map(smallness.has_small_integers, leaves)),
    )
