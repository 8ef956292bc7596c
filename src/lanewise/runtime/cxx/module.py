"""A module of CUDA C++, and its kernels."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise import _native, environment, ir
from lanewise.backends.cache import get_or_build
from lanewise.backends.device import COMPILING, DLPACK_CUDA, Device
from lanewise.errors import CompileError
from lanewise.frontend.cxx import options as compiler_options
from lanewise.frontend.cxx.clang import Source
from lanewise.frontend.cxx.module import Module, cleaned, is_plain
from lanewise.frontend.cxx.source import CxxSource
from lanewise.frontend.cxx.variables import NDArray
from lanewise.language.functions import Options
from lanewise.language.types import Type
from lanewise.runtime import profiling, queries
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.launch import execution
from lanewise.runtime.launch.arguments import Argument, leaves_of
from lanewise.runtime.launch.specialisation import device_of, specialise
from lanewise.runtime.launch.variants import Variants, default_options
from lanewise.runtime.picklable import Picklable
from lanewise.runtime.source_kernel import SourceKernel

if TYPE_CHECKING:
    from lanewise.runtime.cxx.on_cuda import DirectKernel


class CudaModule(Picklable):
    """Kernels in CUDA C++. `source` is their text, or the `Path` of a file.

    `options` are those of NVRTC or nvcc, such as "-DTILE=16" and "-Iinclude". `bounds` and `cache`
    are as for `cuda.jit`. Nothing is compiled until a kernel or a variable is asked for.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        options: str | Iterable[str] | None = (),
        *,
        bounds: str | None = None,
        cache: bool = True,
    ) -> None:
        if bounds is not None:
            bounds = environment.one_of(bounds, environment.BOUNDS_MODES, "bounds")
        parsed = compiler_options.parse(options or ())
        self._restore(tuple(Source.of(source)), vars(parsed), bounds, cache, {})

    @untraced
    def kernel(self, name: str) -> CudaKernel:
        """The `__global__` function of this name, which may have namespaces or template arguments.

        Launch it as `kernel[grid, block, stream, shared_bytes](*args)`.
        """
        name = cleaned(name)
        with COMPILING:
            if name not in self._kernels:
                started = time.perf_counter_ns()
                self._kernels[name] = CudaKernel(self, name)
                profiling.note_compilation(self._kernels[name]._source, started)
            return self._kernels[name]

    @untraced
    def variable(self, name: str) -> NDArray:
        """A `__device__` or `__constant__` variable, as a NumPy array to read and to assign into.

        Kernels on every device see what is written to it, and their writes show in it.
        """
        with COMPILING:
            unit, variable = self._module.variable(name)
            return self._module.variables.array(unit, variable, not variable.is_fixed).view()

    def _compile(self, names: Sequence[str] = ()) -> str:
        """Runs Clang now, once for all these instances of templates. Gives its warnings."""
        instances = [name for name in map(cleaned, names) if not is_plain(name)]
        with COMPILING:
            self._module.instantiate(instances)
            unit = self._module.kernel(instances[0])[0] if instances else self._module.whole
        return unit.compiled.warnings

    def __repr__(self) -> str:
        return f"<CudaModule of {self._module.source.file}>"

    def _state(self) -> tuple[Any, ...]:
        module = self._module
        contents = {symbol: memory.tobytes() for symbol, memory in module.variables.memory.items()}
        return tuple(module.source), vars(module.options), self._bounds, self._cache, contents

    def _restore(self, *state: Any) -> None:
        source, fields, self._bounds, self._cache, contents = state
        options = compiler_options.CompilerOptions(**fields)
        self._module = Module(Source(*source), options, get_or_build if self._cache else None)
        for symbol, content in contents.items():
            self._module.variables.memory[symbol] = np.frombuffer(content, np.uint8).copy()
        self._options = {"fastmath": options.fastmath, "fma": options.fma}
        self._options |= {"bounds": self._bounds} if self._bounds else {}
        self._kernels: dict[str, CudaKernel] = {}


class CudaKernel(SourceKernel):
    """A kernel in CUDA C++, from `CudaModule.kernel`. Launch it as `kernel[grid, block](*args)`.

    `overloads` maps argument types to what was compiled for them.
    """

    _source: CxxSource
    _has_ir: bool

    def __init__(self, module: CudaModule, name: str) -> None:
        self._restore(module, name, [])

    def __repr__(self) -> str:
        return f"<CudaKernel {self.__name__}>"

    def _launch_untranslated(self, launcher: _native.Launcher, passed: list[Argument]) -> bool:
        leaves = leaves_of(passed)
        device = device_of(leaves)
        bounds = self._module._bounds or default_options(device).bounds
        if device._dlpack_device[0] != DLPACK_CUDA or bounds != "unchecked":
            return False
        from lanewise.runtime.cxx.on_cuda import compile_directly

        with COMPILING:
            if device not in self._direct:
                may_cache = self._module._cache
                self._direct[device] = compile_directly(self._source, self._name, device, may_cache)
        if not isinstance(direct := self._direct[device], str):
            self._tell_pytorch(launcher, passed)
            direct.launch(launcher, passed)
            return True
        try:
            self._variants.translation(tuple(each.type for each in passed), default_options(device))
        except CompileError as error:
            error.add_note(f"NVRTC could not take the source as it is, either:\n{direct}")
            raise
        return False

    def _tell_pytorch(self, launcher: _native.Launcher, passed: list[Argument]) -> None:
        """Only the IR says which tensors a kernel writes. Without one, autograd is told of none."""
        if "torch" not in sys.modules or not self._has_ir:
            return
        try:
            chosen = specialise(self._variants, launcher, passed)
        except CompileError:
            self._has_ir = False
        else:
            execution.tell_pytorch(chosen)

    def _translate(
        self, types: tuple[Type, ...], defaults: Options, block: Sequence[int] | None = None
    ) -> ir.Kernel:
        """With no launch to pass the module's variables, their present values are compiled in."""
        translation = self._variants.translation(types, defaults)
        if not translation.captured:
            return super()._translate(types, defaults, block)
        params = translation.kernel.function.params
        pointers = [n for n, param in enumerate(params) if ir.role_of(param) is ir.Role.POINTER]
        own = pointers[-len(translation.captured) :]
        for position, variable in zip(own, translation.captured, strict=True):
            if position in translation.written:
                raise CompileError(
                    f"`{self.__name__}` may write to the variable `{variable.name}`, which only a "
                    "launch from Python allows; pass an array instead",
                    variable.loc,
                )
        source = self._source
        frozen = CxxSource(source.module, source.unit, source.function, source.options, True)
        return queries.without_a_launch(Variants(frozen, False), types, defaults, block)

    def _state(self) -> tuple[Any, ...]:
        return self._module, self._name, self._extensions

    def _restore(self, *state: Any) -> None:
        self._module: CudaModule
        self._module, self._name, extensions = state
        module = self._module._module
        unit, function = module.kernel(self._name)
        source = CxxSource(module, unit, function, self._module._options)
        super()._restore(source, self._module._cache, extensions)
        self._has_ir = True  # Until its translation has been refused.
        self._direct: dict[Device, DirectKernel | str] = {}  # Or why NVRTC refused.
