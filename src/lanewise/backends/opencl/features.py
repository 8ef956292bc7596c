"""Refuses what OpenCL, or one of its devices, cannot run."""

from __future__ import annotations

from collections.abc import Container, Iterator

from lanewise import ir
from lanewise.backends.c_family.dialects import OPENCL_EXTENSIONS
from lanewise.backends.device import Device, UnsupportedOnDevice
from lanewise.ir.ops import WARP_OPS
from lanewise.ir.walk import functions, operands, walk
from lanewise.passes.inline import recursive_functions

_MIXED_SPACES = {(ir.SHARED, ir.GENERIC), (ir.LOCAL, ir.GENERIC)}
_REMEDIES = {
    "float64": "A float literal is a float64, and so is the quotient of two integers; "
    "write float32(0.5).",
    "warp operations": "Use shared memory and syncthreads instead.",
    "grid barriers": "Split the kernel into two launches.",
}


def fit(device: Device, extensions: Container[str], kernel: ir.Function) -> ir.Function:
    for feature, loc in _optional_features(kernel):
        if OPENCL_EXTENSIONS.get(feature, "") not in extensions:
            reason = f"{device} ({device.name}) does not support {feature}."
            raise UnsupportedOnDevice(f"{reason} {_REMEDIES.get(feature, '')}".rstrip(), loc)
    return kernel


def _optional_features(kernel: ir.Function) -> Iterator[tuple[str, ir.Location | None]]:
    recursive = recursive_functions(kernel)
    for s in (s for function in functions(kernel) for s in walk(function.body)):
        if isinstance(s, (ir.Block, ir.Threads)):
            continue
        if any(value.type is ir.F64 for value in (*operands(s), *s.results)):
            yield "float64", s.loc
        if not isinstance(s, ir.Op):
            continue
        if s.name in WARP_OPS:
            yield "warp operations", s.loc
        elif s.name == "grid_sync":
            yield "grid barriers", s.loc
        elif s.name == "call" and s.attr in recursive:
            yield "recursion", s.loc
        elif s.name == "atomic" and s.results[0].type.bits == 64:
            yield "64-bit atomics", s.loc
        elif s.name == "cast" and (s.args[0].type, s.results[0].type) in _MIXED_SPACES:
            yield "one variable for arrays in different kinds of memory", s.loc
