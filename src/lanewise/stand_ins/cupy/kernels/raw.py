"""`RawKernel` and `RawModule`, and the `Module` and `Function` of `cupy.cuda.function`."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from lanewise import ir, limits
from lanewise.errors import CompileError, LaunchError
from lanewise.stand_ins.cupy.cuda import device, memory
from lanewise.stand_ins.cupy.cuda.namespaces import (
    CompileException,
    CUDADriverError,
    JitifyException,
    RefusedLaunch,
)
from lanewise.stand_ins.cupy.kernels import compiling, of_ptx

if TYPE_CHECKING:
    from lanewise.runtime.cxx.module import CudaModule

_DEFAULT_SHARED_BYTES = 48 << 10
_ATTRIBUTES = """
    max_threads_per_block shared_size_bytes const_size_bytes local_size_bytes num_regs ptx_version
    binary_version cache_mode_ca max_dynamic_shared_size_bytes preferred_shared_memory_carveout
""".split()


class Function:
    """A kernel that is ready to launch."""

    most_shared = _DEFAULT_SHARED_BYTES

    def __init__(self, kernel: Any) -> None:
        self._kernel, self.ptr = kernel, id(kernel)

    @cached_property
    def _adapters(self) -> list[Callable[[Any], Any]]:
        from lanewise.stand_ins.cupy.kernels.passing import adapter

        source = self._kernel._source
        return list(map(adapter, source.c_types, source._subjects))

    def _arguments(self, args: Any) -> list[Any]:
        """Those beyond the parameters are ignored, as on a GPU."""
        return [adapt(arg) for adapt, arg in zip(self._adapters, args, strict=False)]

    def __call__(
        self,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        args: Any,
        shared_mem: int = 0,
        stream: object = None,
        enable_cooperative_groups: bool = False,
    ) -> None:
        if not (isinstance(grid, tuple) and isinstance(block, tuple)):
            raise TypeError(f"the grid and the block must be tuples, not {grid!r} and {block!r}")
        if 0 in grid:
            raise RefusedLaunch(f"{compiling.INVALID_LAUNCH}: the grid {grid} has no blocks")
        if shared_mem > self.most_shared:
            raise RefusedLaunch(
                f"{compiling.INVALID_LAUNCH}: {shared_mem} bytes of shared memory are more than "
                f"the kernel's max_dynamic_shared_size_bytes, {self.most_shared}"
            )
        shape = tuple(map(int, grid)), tuple(map(int, block)), 0, int(shared_mem)
        try:
            self._kernel[shape](*self._arguments(args))
        except (CompileError, LaunchError) as error:
            raise compiling.as_cupys(error) from None

    def linear_launch(
        self,
        size: int,
        args: Any,
        shared_mem: int = 0,
        block_max_size: int = 128,
        stream: Any = None,
    ) -> None:
        self((-(-size // block_max_size),), (min(block_max_size, size),), args, shared_mem)

    @cached_property
    def _types(self) -> tuple[Any, ...]:
        """Of some launch, for questions about the code."""
        from lanewise.frontend.cxx.interface.c_types import Pointer
        from lanewise.runtime.launch import binding

        source = self._kernel._source
        samples = tuple(
            np.zeros(1, np.uint8) if isinstance(each, Pointer) else np.zeros(1, each.dtype)[0]
            for each in source.c_types
        )
        return tuple(
            each.type for each in binding.convert(source, binding.bind(source, samples, {}))
        )

    def _answer(self, query: Any, *details: Any) -> int:
        with compiling.as_cupys_errors():
            self._kernel.compile(self._types)
            return int(query(self._kernel._variants, *details, self._types))


class _OfPython(Function):
    """A kernel of Numba's, whose PTX the program has loaded."""

    def __init__(self, origin: Any) -> None:
        super().__init__(of_ptx.kernel_of(origin))
        self._types = origin.signature.args

    def _arguments(self, args: Any) -> list[Any]:
        return of_ptx.arguments(self._types, args)


class Module:
    """It holds either C++ or the kernel that some PTX was made of."""

    _source: CudaModule | None = None
    _origin: Any = None
    _expressions: tuple[str, ...] = ()
    _log = ""

    def __init__(self) -> None:
        self._functions: dict[str, Function] = {}

    def load(self, cubin: bytes) -> None:
        self._ptx = cubin.decode(errors="replace")
        self._origin = of_ptx.origin_of(self._ptx)

    def load_file(self, filename: str | bytes) -> None:
        if not os.path.exists(filename):
            raise CUDADriverError(f"CUDA_ERROR_FILE_NOT_FOUND: file not found: {filename!r}")
        with open(filename, "rb") as file:
            self.load(file.read())

    @property
    def mapping(self) -> dict[str, str]:
        return {
            name: self.get_function(name)._kernel._source.function.symbol
            for name in self._expressions
        }

    def get_function(self, name: str) -> Function:
        if name not in self._functions:
            self._functions[name] = self._find(name)
        return self._functions[name]

    def _find(self, name: str) -> Function:
        if self._source is None:
            if self._origin is None or name not in self._ptx:
                raise CUDADriverError(f"{compiling.NOT_FOUND}: {name}")
            return _OfPython(self._origin)
        with compiling.as_cupys_errors():
            kernel = self._source.kernel(name)
        if name not in self._expressions and kernel._source.function.symbol != name:
            raise CUDADriverError(
                f'{compiling.NOT_FOUND}: `{name}` is neither extern "C" nor in name_expressions'
            )
        return Function(kernel)

    def _variable(self, name: str) -> Any:
        if self._source is None:
            raise CUDADriverError(f"{compiling.NOT_FOUND}: {name}")
        with compiling.as_cupys_errors():
            return self._source.variable(name)

    def get_global_var(self, name: str) -> int:
        return memory.pointer_to(self._variable(name)).ptr


@lru_cache(1024)
def _module(
    code: str | None,
    path: str | None,
    options: tuple[str, ...],
    translates: bool,
    expressions: tuple[str, ...],
    jitify: bool,
) -> Module:
    """As in CuPy, objects with the same source share a module, and so its variables."""
    module = Module()
    if code is None:
        module.load_file(str(path))
        return module
    if translates:
        code = re.sub(
            r"(#\s*include\s*)[<\"]cuComplex\.h[>\"]", r"\1<cupy/cuComplex_bridge.h>", code
        )
    module._source, module._expressions = compiling.module_of(code, options), expressions
    try:
        module._log = module._source._compile(expressions)
    except CompileError as error:
        raise (JitifyException if jitify else CompileException)(str(error)) from None
    return module


def compile_with_cache(
    source: str, options: tuple[str, ...] = (), *args: Any, **how: Any
) -> Module:
    return _module(source, None, tuple(options), False, (), False)


class _Source:
    """What a kernel and a module are both made from. Nothing is compiled before it is needed."""

    file_path: str | None = None
    name_expressions: tuple[str, ...] | None = None

    def __init__(
        self,
        code: str | None,
        options: tuple[str, ...],
        backend: str,
        translate_cucomplex: bool,
        enable_cooperative_groups: bool,
        jitify: bool | None,
    ) -> None:
        if not isinstance(options, tuple):
            raise TypeError(f"the options must be a tuple, not a {type(options).__name__}")
        if not isinstance(code, str | None):
            raise TypeError(f"the code must be a str, not a {type(code).__name__}")
        if jitify is not None:
            advice = "jitify=True is deprecated" if jitify else "The jitify argument is deprecated"
            warnings.warn(f"{advice}. Avoid passing it, even jitify=False", DeprecationWarning, 3)
        self.code, self.options, self.backend, self.jitify = code, options, backend, jitify
        self.translate_cucomplex = translate_cucomplex
        self.enable_cooperative_groups = enable_cooperative_groups

    @property
    def _loaded(self) -> Module:
        if self.backend not in ("nvrtc", "nvcc"):
            raise ValueError(f"{self.backend} is not a valid backend")
        source = self.code, self.file_path, self.options, self.translate_cucomplex
        return _module(*source, self.name_expressions or (), bool(self.jitify))

    def compile(self, log_stream: TextIO | None = None) -> None:
        log = self._loaded._log
        if log_stream is not None:
            log_stream.write(log)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("kernel", "module")
        }


def _declared_bytes(space: ir.Type) -> property:
    def count(self: RawKernel) -> int:
        from lanewise.runtime.queries import declared_bytes

        return self.kernel._answer(declared_bytes, space)

    return property(count)


class RawKernel(_Source):
    __module__ = "cupy"
    max_threads_per_block = limits.MAX_THREADS_PER_BLOCK
    cache_mode_ca, preferred_shared_memory_carveout = 0, -1
    shared_size_bytes, const_size_bytes = _declared_bytes(ir.SHARED), _declared_bytes(ir.CONSTANT)
    local_size_bytes = _declared_bytes(ir.LOCAL)

    def __init__(
        self,
        code: str,
        name: str,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        *,
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        jitify: bool | None = None,
    ) -> None:
        super().__init__(
            code, options, backend, translate_cucomplex, enable_cooperative_groups, jitify
        )
        self.name = self.__name__ = name

    @cached_property
    def kernel(self) -> Function:
        return self._loaded.get_function(self.name)

    def __call__(self, grid: Any, block: Any, args: Any, **options: Any) -> None:
        self.kernel(grid, block, args, **options)

    def compile(self, log_stream: TextIO | None = None) -> None:
        super().compile(log_stream)
        self._loaded.get_function(self.name)

    @property
    def attributes(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in _ATTRIBUTES}

    @property
    def num_regs(self) -> int:
        from lanewise.runtime.queries import registers

        return self.kernel._answer(registers)

    @property
    def ptx_version(self) -> int:
        return int(device.get_compute_capability())

    binary_version = ptx_version

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        return self.kernel.most_shared

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, count: int) -> None:
        if not 0 <= count <= limits.MAX_SHARED_BYTES:
            raise CUDADriverError(f"{compiling.INVALID_LAUNCH}: {count} bytes of shared memory")
        self.kernel.most_shared = count


class RawModule(_Source):
    __module__ = "cupy"

    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Any = None,
        jitify: bool | None = None,
    ) -> None:
        if (code is None) == (path is None):
            raise TypeError("Exactly one of `code` and `path` keyword arguments must be given.")
        if (name_expressions is not None or jitify) and (code is None or backend != "nvrtc"):
            raise ValueError("name expressions and Jitify need `code`, and the backend nvrtc")
        super().__init__(
            code, options, backend, translate_cucomplex, enable_cooperative_groups, jitify
        )
        self.file_path = path
        self.name_expressions = None if name_expressions is None else tuple(name_expressions)

    @cached_property
    def module(self) -> Module:
        return self._loaded

    def get_function(self, name: str) -> RawKernel:
        kernel = RawKernel.__new__(RawKernel)
        function = self.module.get_function(name)
        vars(kernel).update(self.__getstate__(), name=name, __name__=name, kernel=function)
        return kernel

    def get_global(self, name: str) -> memory.MemoryPointer:
        return memory.pointer_to(self.module._variable(name))


def function_members() -> dict[str, Any]:
    return {"Function": Function, "Module": Module}
