"""The parameters of elementwise and reduction kernels, such as "raw T x, float32 scale"."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lanewise.stand_ins.cupy.arrays.array import ndarray, wrap
from lanewise.stand_ins.cupy.arrays.crossing import operand

Dtype = np.dtype[Any]
Shape = tuple[int, ...]

_C_NAMES = {
    "b1": "bool",
    "i1": "signed char",
    "i2": "short",
    "i4": "int",
    "i8": "long long",
    "u1": "unsigned char",
    "u2": "unsigned short",
    "u4": "unsigned",
    "u8": "unsigned long long",
    "f2": "float16",
    "f4": "float",
    "f8": "double",
    "c8": "complex<float>",
    "c16": "complex<double>",
}


def c_name(dtype: Dtype) -> str:
    if (name := _C_NAMES.get(f"{dtype.kind}{dtype.itemsize}")) is None:
        raise TypeError(f"lanewise lacks CuPy's elementwise and reduction kernels for {dtype}")
    return name


class Parameter(NamedTuple):
    name: str
    ctype: str  # One letter for a type that the arguments decide.
    dtype: Dtype | None
    raw: bool
    is_const: bool


@cache
def parse(text: str, is_const: bool) -> tuple[Parameter, ...]:
    return tuple(_parameter(each, is_const) for each in text.split(",")) if text.strip() else ()


def _parameter(text: str, is_const: bool) -> Parameter:
    if len(text.split()) < 2:
        raise ValueError(f"Syntax error: the parameter {text!r} needs a type and a name")
    *keywords, type_name, name = text.split()
    if unknown := set(keywords) - {"raw", "_non_const"}:
        raise ValueError(f'Unknown keyword "{unknown.pop()}" in the parameter {text!r}')
    dtype = None if len(type_name) == 1 else np.dtype(type_name)
    ctype = type_name if dtype is None else c_name(dtype)
    return Parameter(
        name, ctype, dtype, "raw" in keywords, is_const and "_non_const" not in keywords
    )


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", name):
        raise ValueError(f'Invalid kernel name: "{name}"')
    return name


@cache
def decide_types(
    parameters: tuple[Parameter, ...], of_arrays: tuple[Dtype | None, ...]
) -> tuple[Dtype, ...]:
    """Each parameter's dtype. `of_arrays` has None for a number, and may leave the outputs out."""
    letters: dict[str, Dtype] = {}
    for parameter, given in zip(parameters, of_arrays, strict=False):
        if given is None:
            continue
        wanted = parameter.dtype or letters.setdefault(parameter.ctype, given)
        if given != wanted:
            raise TypeError(f"Type is mismatched. `{parameter.name}` is {wanted}, not {given}")
    return tuple(letters[each.ctype] if each.dtype is None else each.dtype for each in parameters)


class Arguments:
    """Those of one call, as NumPy's arrays and numbers."""

    def __init__(self, parameters: tuple[Parameter, ...], inputs: int, args: Sequence[Any]) -> None:
        self.parameters, self.inputs, self.outputs = parameters, inputs, list(args[inputs:])
        self.values = [arg._host if type(arg) is ndarray else operand(arg) for arg in args]
        of_arrays = tuple([x.dtype if type(x) is np.ndarray else None for x in self.values])
        if any(dtype is None for dtype in of_arrays[inputs:]):
            raise TypeError("Output arguments must be cupy.ndarray")
        self.dtypes = decide_types(parameters, of_arrays)

    def common_shape(self, count: int) -> Shape | None:
        """Of the first `count` arguments, raw ones and numbers aside. None if that is all."""
        shapes = {
            value.shape
            for parameter, value in zip(self.parameters, self.values[:count], strict=False)
            if type(value) is np.ndarray and not parameter.raw
        }
        return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), None)

    def settle_outputs(self, shape: Shape, may_make_raw: bool) -> None:
        """Makes those that were not given, and checks those that were."""
        declared = self.parameters[self.inputs :]
        if self.outputs:
            for parameter, host in zip(declared, self.values[self.inputs :], strict=True):
                if not parameter.raw and host.shape != shape:
                    raise ValueError(f"Out shape is mismatched: {host.shape} is not {shape}")
            return
        if not may_make_raw and any(parameter.raw for parameter in declared):
            raise ValueError("Output array size is Undecided")
        made = [np.empty(shape, dtype) for dtype in self.dtypes[self.inputs :]]
        self.values += made
        self.outputs = list(map(wrap, made))
