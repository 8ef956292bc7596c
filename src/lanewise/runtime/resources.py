"""What a kernel needs in order to run, for each signature that it was compiled for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TextIO

from lanewise import ir
from lanewise.language.functions import Options
from lanewise.language.signatures import Signature, as_signature
from lanewise.language.types import Type
from lanewise.runtime.devices import CPU, current_device
from lanewise.runtime.launch import configuration

_MAX_REGISTERS = 255  # Of a thread, on any of NVIDIA's GPUs.


class ByTypes(dict[tuple[Type, ...], Any]):
    """Keyed by argument types. A signature in any other spelling finds the same item."""

    def __missing__(self, key: Any) -> Any:
        types = as_signature(key).args
        if types not in self:
            raise KeyError(f"nothing is compiled for {types}; there is {list(self) or 'none'}")
        return self[types]


class KernelOverload(NamedTuple):
    """One compilation of a kernel."""

    signature: Signature

    def max_cooperative_grid_blocks(self, blockdim: Any, dynsmemsize: int = 0) -> int:
        """The most blocks of this shape that a launch with `grid.sync()` should have."""
        _, block, _, _ = configuration.checked((1, blockdim, 0, dynsmemsize))
        return current_device()._cooperative_blocks(math.prod(block))


class FunctionQueries:
    """What kernels and device functions both answer."""

    overloads: dict[tuple[Type, ...], Any]
    _options: dict[str, Any]

    @property
    def nopython_signatures(self) -> list[Signature]:
        """The signature of each compilation, with its result."""
        return [overload.signature for overload in self.overloads.values()]

    @property
    def targetoptions(self) -> dict[str, Any]:
        """The options that were given and have an effect, and whether it is a device function."""
        return {**self._options, "device": not isinstance(self, ResourceQueries)}

    def inspect_types(self, *args: Any, **kwargs: Any) -> None:
        """Prints the source, with the type that each line gives each variable. It takes `file`."""
        self._print_types(*args, **kwargs)

    def _print_types(self, file: TextIO | None = None) -> None:
        from lanewise.runtime.listing import typed_source

        is_kernel = isinstance(self, ResourceQueries)
        for types in list(self.overloads):
            print(typed_source(self, types, is_kernel), file=file)  # type: ignore[arg-type]


class ResourceQueries(FunctionQueries):
    """Each query gives a number for `signature`, or for a kernel that has just one.

    Otherwise it gives a dict of numbers by argument types.
    """

    __name__: str
    _declared: tuple[Signature, ...]
    _declared_bytes: Callable[[tuple[Type, ...], ir.Type], int]
    _translation: Callable[[tuple[Type, ...], Options], Any]
    _translate: Callable[[tuple[Type, ...], Options], ir.Kernel]

    @property
    def specialized(self) -> bool:
        """Whether the kernel takes one set of types only."""
        return len(self._declared) == 1

    def configure(self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> Any:
        """The same as `kernel[griddim, blockdim, stream, sharedmem]`."""
        return self[griddim, blockdim, stream, sharedmem]  # type: ignore[index]

    def get_shared_mem_per_block(self, signature: Any = None) -> Any:
        """Bytes of shared arrays that the kernel declares, dynamic ones aside."""
        return self._bytes(ir.SHARED, signature)

    def get_local_mem_per_thread(self, signature: Any = None) -> Any:
        """Bytes of local arrays that the kernel declares."""
        return self._bytes(ir.LOCAL, signature)

    def get_const_mem_size(self, signature: Any = None) -> Any:
        """Bytes of constant arrays that the kernel reads."""
        return self._bytes(ir.CONSTANT, signature)

    def get_max_threads_per_block(self, signature: Any = None) -> Any:
        """The largest block that a launch may have."""
        threads = current_device()._max_block_threads
        return self._pick(dict.fromkeys(self.overloads, threads), signature)

    def get_regs_per_thread(self, signature: Any = None) -> Any:
        """An estimate: the most 32-bit words that a thread has alive at once, up to 255."""
        from lanewise.passes.analysis.pressure import live_words
        from lanewise.passes.guard import compiling
        from lanewise.passes.pipeline import optimise
        from lanewise.passes.transforms.specialise import Assumptions

        def count(types: tuple[Type, ...]) -> int:
            kernel = self._translation(types, Options("unchecked")).kernel
            with compiling(kernel.function):
                return min(max(live_words(optimise(kernel, Assumptions())), 1), _MAX_REGISTERS)

        return self._pick({types: count(types) for types in list(self.overloads)}, signature)

    def inspect_asm(self, signature: Any = None) -> Any:
        """The PTX that serves any launch shape and any sizes. It needs NVRTC, but no GPU."""
        from lanewise.backends.cuda.offline import kernel_code
        from lanewise.runtime import ptx

        architecture = ptx.architecture()

        def assembly(kernel: ir.Kernel, assumptions: Any) -> str:
            return kernel_code(kernel, assumptions, architecture, "PTX").decode()

        return self._for_any_launch(assembly, ptx.cuda_options(), signature)

    def inspect_llvm(self, *args: Any, **kwargs: Any) -> Any:
        """The CPU's LLVM IR that serves any launch shape and any sizes. It takes `signature`."""
        return self._for_any_launch(CPU._llvm_ir, Options(), *args, **kwargs)

    def inspect_sass(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("inspect_sass is not supported; use `inspect_asm` or `explain`")

    def _for_any_launch(
        self, derive: Callable[[ir.Kernel, Any], Any], options: Options, signature: Any = None
    ) -> Any:
        from lanewise.passes.guard import compiling
        from lanewise.passes.transforms.specialise import Assumptions

        def derived(types: tuple[Type, ...]) -> Any:
            kernel = self._translate(types, options)
            with compiling(kernel.function):
                return derive(kernel, Assumptions())

        if signature is not None:
            return derived(as_signature(signature).args)
        return ByTypes({types: derived(types) for types in list(self.overloads)})

    def _bytes(self, space: ir.Type, signature: Any) -> Any:
        sizes = {types: self._declared_bytes(types, space) for types in list(self.overloads)}
        return self._pick(sizes, signature)

    def _pick(self, numbers: dict[tuple[Type, ...], int], signature: Any) -> Any:
        if signature is not None:
            return ByTypes(numbers)[as_signature(signature).args]
        return next(iter(numbers.values())) if self.specialized else ByTypes(numbers)
