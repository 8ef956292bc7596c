"""Kernels and device functions: from a call to the right compiled variant."""

from __future__ import annotations

import copyreg
import operator
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from lanewise import _native, ir, limits
from lanewise.backends.cpu.device import CPU
from lanewise.backends.device import Device, Executable, dump
from lanewise.errors import LaunchError
from lanewise.language import types as t
from lanewise.language.functions import JitFunction, Options
from lanewise.language.launch_time import leaving_to_the_launch
from lanewise.language.signatures import Signature, as_signature
from lanewise.runtime.checking import current_checker
from lanewise.runtime.devices import SCOPE, current_device
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.launch import arguments, binding, configuration, repeats, staging
from lanewise.runtime.launch.specialisation import COMPILING, Launch, default_options, guarded
from lanewise.runtime.launch.translation import Translation
from lanewise.runtime.resources import ByTypes, FunctionQueries, KernelOverload, ResourceQueries
from lanewise.runtime.shipping import Shippable

if TYPE_CHECKING:
    from lanewise.backends.cpu.explain import Explanation
    from lanewise.passes.transforms.specialise import Assumptions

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


def kernel_types(signature: Signature) -> tuple[t.Type, ...]:
    """The argument types of a signature that is meant for a kernel."""
    if signature.return_type not in (None, t.none):
        raise TypeError(
            f"a kernel returns nothing, but the signature is {signature}; add device=True?"
        )
    return signature.args


class DeviceFunction(FunctionQueries, Shippable, JitFunction):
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
            self._check(signature.args)

    @untraced
    def _check(self, types: tuple[t.Type, ...]) -> None:
        from lanewise.frontend import compile_function

        with COMPILING:
            leaving_to_the_launch(lambda: compile_function(self, types, Options()))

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
        self._translations: dict[tuple[tuple[t.Type, ...], Options], Translation] = {}
        self._variants: dict[tuple[ir.Function, Device], dict[Assumptions, Executable]] = {}
        self._repeats: dict[object, repeats.Repeat] = {}
        for signature in signatures:
            self._translation(kernel_types(signature), Options())
            self._record(Signature(t.none, signature.args))

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise LaunchError(f"a kernel needs a launch shape: {self.__name__}[grid, block](...)")

    def forall(
        self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0
    ) -> _native.Launcher:
        """A one-dimensional launch of at least `ntasks` threads, `tpb` to a block."""
        return self[*configuration.covering(ntasks, tpb), stream, sharedmem]

    @untraced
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
        self._translation(types, default_options(current_device()))
        self._record(Signature(t.none, types))
        return KernelOverload(Signature(t.none, types))

    def explain(self, *args: Any, block: Any = 256) -> Explanation:
        """How the CPU would run the kernel on these arguments, and what slows it. Nothing runs."""
        from lanewise.backends.cpu.explain import explain

        passed = binding.convert(self, binding.bind(self, args, {}))
        launch = Launch(self, self[1, block], passed, CPU)
        with guarded(launch.ir):
            return explain(launch.ir, launch.assumptions)

    def recompile(self) -> None:
        """Makes later launches read the kernel's globals and captured variables again."""
        with COMPILING:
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

    @untraced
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
        repeat = summary and self._repeats.get(summary[0])
        if (
            summary
            and repeat
            and (known := repeat.executables.get(repeat.key(launcher, summary[1])))
        ):
            known.launch(launcher, summary[1] + repeat.captured)
            return
        given = binding.bind(self, args, kwargs)
        passed, checker = binding.convert(self, given), current_checker()
        launch = Launch(self, launcher, passed, is_checked=bool(checker))
        device, assumptions = launch.device, launch.assumptions
        if checker:
            executable = checker.executable(launch, launch.arguments, device, assumptions)
        else:
            executable = self._variant(launch.ir, device, assumptions)
        if (shared := executable.static_shared + launcher.sharedmem) > limits.MAX_SHARED_BYTES:
            raise LaunchError(
                f"the launch needs {shared} bytes of shared memory; "
                f"the limit is {limits.MAX_SHARED_BYTES}"
            )
        is_written = launch.tell_pytorch()
        captured = launch.lasting_captured_words()
        is_plain = len(args) == len(given) and not self._extensions and not checker
        conversions = binding.native_conversions(given, passed) if is_plain else None
        positions = launch.translation.guarded
        if captured is not None and conversions is not None:
            if isinstance(executable, _native.Executable):
                self._remember(
                    launcher,
                    args,
                    executable,
                    assumptions.small_sizes,
                    assumptions.small_integers,
                    conversions,
                    _as_int64s(positions),
                    is_written,
                    _as_int64s(captured),
                )
            if summary and conversions == b"":
                kept = repeat.executables if repeat and repeat.guarded == positions else {}
                repeat = repeats.Repeat(positions, _with_room(kept), captured)
                repeat.executables[repeat.key(launcher, summary[1])] = executable
                self._repeats = _with_room(self._repeats) | {summary[0]: repeat}
        staging.launch(executable, launcher, launch.arguments, device)

    @untraced
    def _translation(self, types: tuple[t.Type, ...], defaults: Options) -> Translation:
        key = types, defaults._replace(**self._options)
        if key not in self._translations:
            from lanewise.frontend import compile_kernel

            with COMPILING:
                kernel = leaving_to_the_launch(lambda: compile_kernel(self, *key))
                with guarded(kernel):
                    self._translations.setdefault(key, Translation(kernel))
                    dump("ir", self.__name__, lambda: ir.to_text(kernel.function))
            if not self._declared:
                self._record(Signature(t.none, types))
        return self._translations[key]

    def _translate(
        self, types: tuple[t.Type, ...], defaults: Options, block: Sequence[int] | None = None
    ) -> ir.Kernel:
        """The IR, for uses that have no launch to settle anything."""
        translation = self._translation(types, defaults)
        with guarded(translation.kernel):
            return translation.without_a_launch(block)

    def _declared_bytes(self, types: tuple[t.Type, ...], space: ir.Type) -> int:
        """Arrays that are sized by the launch count with the most that they have had so far."""
        self._translation(types, Options())
        known = list(self._translations.items())
        return max(each.declared_bytes(space) for key, each in known if key[0] == types)

    def _variant(self, kernel: ir.Kernel, device: Device, assumptions: Assumptions) -> Executable:
        variants = self._variants.setdefault((kernel.function, device), {})
        if assumptions not in variants:
            with guarded(kernel):
                other_shapes = {known.block for known in variants} - {assumptions.block}
                if len(other_shapes) >= _MAX_BLOCK_SHAPES:
                    assumptions = assumptions._replace(block=None)
                if assumptions not in variants:
                    variants[assumptions] = device._compile(kernel, assumptions, self._cache)
        return variants[assumptions]


def _as_int64s(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def _with_room(known: dict[Any, Any]) -> dict[Any, Any]:
    """With many shapes or sizes of shared memory, it starts again so that it stays small."""
    return known if len(known) < _MAX_REPEATS else {}


def _reduce_launcher(launcher: _native.Launcher) -> tuple[Any, ...]:
    shape = launcher.griddim, launcher.blockdim, launcher.stream, launcher.sharedmem
    return operator.getitem, (launcher.dispatcher, shape)


copyreg.pickle(_native.Launcher, _reduce_launcher)


def _type_if_known(arg: object) -> t.Type | None:
    try:
        return arguments.describe(arg).type
    except TypeError:
        return None
