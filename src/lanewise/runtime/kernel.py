"""Python functions as kernels and as device functions."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, TextIO

from lanewise import _native
from lanewise.backends.device import COMPILING
from lanewise.errors import LaunchError, warn_user
from lanewise.frontend.python.source import NeedsDebugger, PythonSource
from lanewise.language import types as t
from lanewise.language.functions import JitFunction, Options
from lanewise.language.launch_time import leaving_to_the_launch
from lanewise.language.signatures import Signature, as_signature
from lanewise.runtime import observing
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.launch import binding, dispatch
from lanewise.runtime.launch.overloads import ByTypes, KernelOverload, kernel_types
from lanewise.runtime.launch.repeats import Repeats
from lanewise.runtime.launch.variants import Variants
from lanewise.runtime.picklable import Picklable
from lanewise.runtime.source_kernel import SourceKernel


class _Decorated(Picklable, JitFunction):
    """What kernels and device functions both answer."""

    @property
    def nopython_signatures(self) -> list[Signature]:
        """The signature of each compilation, with its result."""
        return [overload.signature for overload in self.overloads.values()]

    @property
    def targetoptions(self) -> dict[str, Any]:
        """The options that were given and have an effect, and whether it is a device function."""
        return {**self._options, "device": not isinstance(self, Kernel)}

    def inspect_types(self, *args: Any, **kwargs: Any) -> None:
        """Prints the source, with the type that each line gives each variable. It takes `file`."""
        self._print_types(*args, **kwargs)

    def _print_types(self, file: TextIO | None = None) -> None:
        from lanewise.runtime.listing import typed_source

        for types in list(self.overloads):
            print(typed_source(self, types, isinstance(self, Kernel)), file=file)


class Callee(_Decorated):
    """A function that is compiled only as a part of some kernel."""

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
        from lanewise.frontend.python.roots import compile_function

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


class DeviceFunction(Callee):
    """A function that kernels call, from `cuda.jit(device=True)`.

    `py_func` is the Python function, and `overloads` maps argument types to what was compiled for
    them.
    """

    def gradient(self, rule: Any) -> DeviceFunction:
        """Decorates a function that `lw.Tape` is to use for this one's gradient.

        It takes this one's arguments and then the gradient of its result. It gives a gradient for
        each argument, or None for one that has none. Give it before the first launch on a tape.
        """
        given = rule if isinstance(rule, DeviceFunction) else DeviceFunction(rule)
        self._gradient = given
        return given

    def _state(self) -> tuple[Any, ...]:
        return *super()._state(), *([self._gradient] if self._gradient else [])

    def _restore(self, *state: Any) -> None:
        super()._restore(*state[:3])
        self._gradient = state[3] if state[3:] else None


class Kernel(SourceKernel, _Decorated):
    """A kernel, from `cuda.jit`. Launch it as `kernel[grid, block](*args)`.

    `grid` counts blocks, and `block` counts the threads of each. Each is an integer or a tuple of
    up to three. A stream and the bytes of dynamic shared memory may follow them.

    `py_func` is the Python function. `overloads` maps argument types to what was compiled for them,
    and `specializations` holds the results of `specialize`.
    """

    specializations: dict[tuple[t.Type, ...], Kernel]
    _kept_for_tools: dict[object, Any]

    def __init__(
        self,
        function: Any,
        signatures: Sequence[Signature] = (),
        options: dict[str, Any] | None = None,
        cache: bool = True,
    ) -> None:
        self._restore(function, signatures, options, cache, [])
        for types in map(kernel_types, signatures):
            with suppress(NeedsDebugger):
                self._variants.translation(types, Options())

    def compile(self, sig: Any) -> KernelOverload:
        """Checks the kernel for a signature now. Machine code waits for a launch's shape."""
        with suppress(NeedsDebugger):
            return super().compile(sig)
        return self._variants.record(kernel_types(as_signature(sig)))

    def _dispatch(
        self,
        known: Repeats | None,
        launcher: _native.Launcher,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        launch = observing.Launch(launcher, args, kwargs, self._kept_for_tools)
        if not observing.cover(self._variants, launch, _run):
            _run(self._variants, launch, known)

    @untraced
    def specialize(self, *args: Any) -> Kernel:
        """A kernel for just the types of these arguments."""
        passed = binding.convert(self._source, binding.bind(self._source, args, {}))
        types = tuple(argument.type for argument in passed)
        if types not in self.specializations:
            special, signature = Kernel.__new__(Kernel), Signature(t.none, types)
            special._restore(self.py_func, [signature], *self._state()[2:])
            special._bindings = dict(self._bindings)
            special.compile(signature)
            self.specializations[types] = special
        return self.specializations[types]

    def recompile(self) -> None:
        """Makes later launches read globals and captured variables again, in its callees too."""
        with COMPILING:
            super().recompile()
            self._has_warned = False
            self._watch(())
            self.specializations, self._kept_for_tools = {}, {}

    def _review_constants(self) -> None:
        """Called after a translation, and by a launch that finds a watched global rebound."""
        from lanewise.frontend.python.stale_constants import review

        assert isinstance(self._source, PythonSource)
        with COMPILING:
            changes, slots = ([], ()) if self._has_warned else review(self._source.bindings)
            self._watch(() if changes else slots)
            self._has_warned |= bool(changes)
        if changes:
            warn_user(
                f"{' and '.join(changes)}, but `{self.__name__}` goes on with what was first "
                "compiled in; pass the value as an argument, or call the kernel's recompile()",
                RuntimeWarning,
            )

    def _record(self, signature: Signature) -> None:
        self.overloads.setdefault(signature.args, KernelOverload(signature))

    def _state(self) -> tuple[Any, ...]:
        return self.py_func, self._declared, self._options, *super()._state()[1:]

    def _restore(self, *state: Any) -> None:
        function, signatures, options, cache, extensions = state
        JitFunction.__init__(self, function, signatures, options)
        super()._restore(PythonSource(self, self._review_constants), cache, extensions)
        self._has_warned = False
        self.specializations, self._kept_for_tools = {}, {}


def _run(variants: Variants, launch: observing.Launch, known: Repeats | None = None) -> None:
    if observing.debug(variants, launch, False):
        return
    with suppress(NeedsDebugger):
        return dispatch.launch(variants, known, launch.launcher, launch.args, launch.kwargs)
    if not observing.debug(variants, launch, True):
        raise LaunchError("a kernel with `breakpoint()` runs only on the CPU")
