"""A kernel's signatures, and what users see of those that it was compiled for."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

from lanewise.backends.device import DLPACK_CUDA
from lanewise.frontend.source import KernelSource
from lanewise.language.signatures import Signature, as_signature
from lanewise.language.types import Type, none
from lanewise.runtime.devices import current_device
from lanewise.runtime.launch import configuration

# A program may load a kernel's PTX into CuPy, whose stand-in then launches the kernel itself.
ORIGINS_OF_PTX: dict[str, KernelOverload] = {}


def kernel_types(signature: Signature) -> tuple[Type, ...]:
    """The argument types of a signature that is meant for a kernel."""
    if signature.return_type not in (None, none):
        raise TypeError(
            f"a kernel returns nothing, but the signature is {signature}; add device=True?"
        )
    return signature.args


class ByTypes(dict[tuple[Type, ...], Any]):
    """Keyed by argument types. A signature in any other spelling finds the same item."""

    def __missing__(self, key: Any) -> Any:
        types = as_signature(key).args
        if types not in self:
            raise KeyError(f"nothing is compiled for {types}; there is {list(self) or 'none'}")
        return self[types]


class _Compiled(NamedTuple):
    signature: Signature


class KernelOverload(_Compiled):
    """One compilation of a kernel, for the types of its `signature`."""

    _variants: Any = None  # A weak reference to the kernel's `Variants`, which hold this.
    _kernel_source: KernelSource | None

    def __new__(cls, signature: Signature, source: KernelSource | None = None) -> KernelOverload:
        self = super().__new__(cls, signature)
        self._kernel_source = source
        return self

    @property
    def entry_name(self) -> str:
        """The kernel's name."""
        return self._kernel_source.name if self._kernel_source else ""

    @property
    def _codelibrary(self) -> SimpleNamespace:
        """Numba's way to the PTX. Only the stand-in for CuPy can load this, so it needs no code."""
        place = id(self._kernel_source)
        text = f"// lanewise's {self.entry_name}, at {place:#x}, for {self.signature}\n"
        return SimpleNamespace(get_asm_str=lambda: self._with_ptx(text))

    def _with_ptx(self, text: str) -> str:
        """Notes that the text was made of this, and returns it."""
        ORIGINS_OF_PTX[text] = self
        return text

    def max_cooperative_grid_blocks(self, blockdim: Any, dynsmemsize: int = 0) -> int:
        """The most blocks of this shape that a launch with `grid.sync()` may have."""
        _, block, _, shared_bytes = configuration.checked((1, blockdim, 0, dynsmemsize))
        device, threads = current_device(), math.prod(block)
        variants = self._variants and self._variants()
        if not variants or device._dlpack_device[0] != DLPACK_CUDA:
            return device._cooperative_blocks(threads)
        executables = variants.for_any_launch(self.signature.args, device, block)
        return min(int(each.resident_blocks(threads, shared_bytes)) for each in executables)
