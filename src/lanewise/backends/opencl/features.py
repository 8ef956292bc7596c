"""Refuses what OpenCL, or one of its devices, cannot run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import pyopencl as cl

from lanewise import ir
from lanewise.backends.c_family.dialects import OPENCL_EXTENSIONS
from lanewise.backends.device import Device, UnsupportedOnDevice
from lanewise.backends.opencl import single_precision
from lanewise.backends.opencl.drivers import divides_exactly, too_deep
from lanewise.ir.ops import WARP_OPS
from lanewise.ir.walk import functions, operands, walk
from lanewise.passes import driver
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.inline import recursive_functions

_MIXED_SPACES = {(ir.SHARED, ir.GENERIC), (ir.LOCAL, ir.GENERIC)}
_REMEDIES = {
    "float64": 'With `cuda.jit(literals="float32")`, a literal takes the type of the float32 that '
    "it meets. Arithmetic on only integers and Python floats is float64 even then; write "
    "float32(n).",
    "warp operations": "Use shared memory and syncthreads instead.",
    "grid barriers": "Split the kernel into two launches.",
}


class Features(NamedTuple):
    device: Device
    hardware: cl.Device
    extensions: frozenset[str]

    def fit(self, assumptions: Assumptions, kernel: ir.Function) -> ir.Function:
        """The kernel, in a form that needs nothing which the device lacks."""
        if OPENCL_EXTENSIONS["float64"] not in self.extensions:
            annotate_ranges(kernel, assumptions)
            if op := single_precision.obstacle(kernel, divides_exactly(self.hardware)):
                raise self._missing("float64", op.loc)
            kernel = driver.run(Pass.SINGLE_PRECISION, single_precision.in_float32, kernel)
        for feature, loc in _optional_features(kernel):
            if OPENCL_EXTENSIONS.get(feature, "") not in self.extensions:
                raise self._missing(feature, loc)
        if test := too_deep(self.hardware, kernel):
            raise self._missing("so many nested conditions, early exits and barriers", test.loc)
        return kernel

    def _missing(self, feature: str, loc: ir.Location | None) -> UnsupportedOnDevice:
        reason = f"{self.device} ({self.device.name}) does not support {feature}."
        return UnsupportedOnDevice(f"{reason} {_REMEDIES.get(feature, '')}".rstrip(), loc)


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
        elif s.name == "call" and s.callee in recursive:
            yield "recursion", s.loc
        elif s.name == "atomic" and s.results[0].type.bits == 64:
            yield "64-bit atomics", s.loc
        elif s.name == "cast" and (s.args[0].type, s.results[0].type) in _MIXED_SPACES:
            yield "one variable for arrays in different kinds of memory", s.loc
