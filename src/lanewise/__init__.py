"""Write a GPU-style kernel once, and run it at native speed on any CPU."""

from typing import Any as _Any

from lanewise import _moved, compat, coverage, debugger  # noqa: F401
from lanewise.backends.device import Device
from lanewise.errors import CompileError, LaunchError, LossyCastWarning
from lanewise.export import entry, export
from lanewise.language.dtypes.complexes import complex64, complex128
from lanewise.language.dtypes.halves import float16
from lanewise.language.types import (
    boolean,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    none,
    uint8,
    uint16,
    uint32,
    uint64,
)
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.arrays.creation import asarray, empty, from_dlpack, zeros
from lanewise.runtime.devices import current_device, devices, use_device
from lanewise.sanitizer import SanitizerError, sanitize

__version__ = "0.1.0"

# Numba's other names for the same types.
void = none
bool_ = b1 = boolean
i1, i2, i4, i8 = int8, int16, int32, int64
u1, u2, u4, u8 = uint8, uint16, uint32, uint64
f2, f4, f8, c8, c16 = float16, float32, float64, complex64, complex128
intc, uintc, intp, uintp, double = int32, uint32, int64, uint64, float64

_ON_FIRST_USE = {
    "CudaModule": "lanewise.runtime.cxx.module:CudaModule",
    "Tape": "lanewise.gradients.tape:Tape",
    "TmaDescriptor": "lanewise.runtime.arrays.tma:TmaDescriptor",
    "algorithms": "lanewise.algorithms:",
    "block": "lanewise.block:",
    "cuda": "lanewise.cuda:",
    "jax_op": "lanewise.gradients.frameworks.decorators:jax_op",
    "memory": "lanewise.memory:",
    "profile": "lanewise.profiler:profile",
    "sycl": "lanewise.sycl:",
    "tma": "lanewise.tma:",
    "tma_descriptor": "lanewise.runtime.arrays.tma:tma_descriptor",
    "torch_op": "lanewise.gradients.frameworks.decorators:torch_op",
    "warp": "lanewise.warp:",
}
_ON_FIRST_USE |= {
    name: f"lanewise.language.linear.functions:{name}"
    for name in (
        "vec2 vec3 vec4 vector mat22 mat33 mat44 matrix "
        "cross det dot inverse norm normalize outer trace transpose"
    ).split()
}


def __getattr__(name: str) -> _Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
    from pkgutil import resolve_name

    globals()[name] = resolve_name(_ON_FIRST_USE[name])  # A host loop may ask again and again.
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_FIRST_USE})


__all__ = [
    "Array",
    "CompileError",
    "CudaModule",
    "Device",
    "LaunchError",
    "LossyCastWarning",
    "SanitizerError",
    "Tape",
    "TmaDescriptor",
    "algorithms",
    "asarray",
    "b1",
    "block",
    "bool_",
    "boolean",
    "c8",
    "c16",
    "compat",
    "complex64",
    "complex128",
    "cross",
    "current_device",
    "det",
    "devices",
    "dot",
    "double",
    "empty",
    "entry",
    "export",
    "f2",
    "f4",
    "f8",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "i1",
    "i2",
    "i4",
    "i8",
    "int8",
    "int16",
    "int32",
    "int64",
    "intc",
    "intp",
    "inverse",
    "jax_op",
    "mat22",
    "mat33",
    "mat44",
    "matrix",
    "memory",
    "none",
    "norm",
    "normalize",
    "outer",
    "profile",
    "sanitize",
    "tma",
    "tma_descriptor",
    "torch_op",
    "trace",
    "transpose",
    "u1",
    "u2",
    "u4",
    "u8",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "uintc",
    "uintp",
    "use_device",
    "vec2",
    "vec3",
    "vec4",
    "vector",
    "void",
    "warp",
    "zeros",
]
