"""What a kernel needs in order to run, for each signature that it was compiled for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from lanewise import ir, limits
from lanewise.language.functions import Options
from lanewise.language.signatures import Signature, as_signature
from lanewise.language.types import Type
from lanewise.runtime import configuration
from lanewise.runtime.devices import current_device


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


class ResourceQueries:
    """Each query gives a number for `signature`, or for a kernel that has just one.

    Otherwise it gives a dict of numbers by argument types.
    """

    __name__: str
    overloads: dict[tuple[Type, ...], Any]
    _declared: tuple[Signature, ...]
    _translate: Callable[[tuple[Type, ...], Options], ir.Kernel]

    @property
    def specialized(self) -> bool:
        """Whether the kernel takes one set of types only."""
        return len(self._declared) == 1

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
        return self._pick(dict.fromkeys(self.overloads, limits.MAX_THREADS_PER_BLOCK), signature)

    def get_regs_per_thread(self, signature: Any = None) -> NoReturn:
        raise NotImplementedError(
            "get_regs_per_thread is not supported: machine code depends on the launch's shape"
        )

    def inspect_asm(self, signature: Any = None) -> Any:
        """The PTX that serves any launch shape and any sizes. It needs NVRTC, but no GPU."""
        from lanewise.backends.cuda.offline import kernel_code
        from lanewise.passes.specialise import Assumptions
        from lanewise.runtime import ptx

        def assembly(types: tuple[Type, ...]) -> str:
            kernel = self._translate(types, ptx.cuda_options())
            return kernel_code(kernel, Assumptions(), ptx.architecture(), "PTX").decode()

        if signature is not None:
            return assembly(as_signature(signature).args)
        return ByTypes({types: assembly(types) for types in list(self.overloads)})

    def _no_such_view(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            "inspect_llvm, inspect_sass and inspect_types are not supported; "
            "use `explain`, `inspect_asm` or LANEWISE_DUMP"
        )

    inspect_llvm = inspect_sass = inspect_types = _no_such_view

    def _bytes(self, space: ir.Type, signature: Any) -> Any:
        sizes = {
            types: self._translate(types, Options()).declared_bytes(space)
            for types in list(self.overloads)
        }
        return self._pick(sizes, signature)

    def _pick(self, numbers: dict[tuple[Type, ...], int], signature: Any) -> Any:
        if signature is not None:
            return ByTypes(numbers)[as_signature(signature).args]
        return next(iter(numbers.values())) if self.specialized else ByTypes(numbers)
