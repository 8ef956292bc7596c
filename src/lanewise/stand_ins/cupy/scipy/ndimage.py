"""`cupyx.scipy.ndimage`, where it differs from SciPy's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.ndimage

from lanewise.stand_ins.cupy.arrays.array import wrap
from lanewise.stand_ins.cupy.arrays.crossing import Function
from lanewise.stand_ins.cupy.kernels.raw import RawKernel
from lanewise.stand_ins.cupy.kernels.reduction import ReductionKernel
from lanewise.stand_ins.cupy.scipy.tables import Members, members_of

_BINARY_MORPHOLOGY = "binary_closing binary_dilation binary_erosion binary_opening".split()


def generic_filter(input: Any, function: Any, *args: Any, **options: Any) -> Any:
    """The function is a kernel, which is launched for each window."""
    if not isinstance(function, (RawKernel, ReductionKernel)):
        raise TypeError("bad function type: CuPy needs a RawKernel or a ReductionKernel")

    def of_window(window: Any) -> float:
        result = wrap(np.zeros(()))
        if isinstance(function, RawKernel):
            function((1,), (1,), (wrap(window), window.size, result))
            return float(result._host)
        taken, given = function.in_params[0], function.out_params[0]
        values = window.astype(taken.dtype or input.dtype)
        is_free = given.dtype is None and given.ctype != taken.ctype
        return float(function(wrap(values), out=result if is_free else None)._host)

    return scipy.ndimage.generic_filter(input.copy(), of_window, *args, **options)


def generic_filter1d(input: Any, function: Any, *args: Any, **options: Any) -> Any:
    if not isinstance(function, RawKernel):
        raise TypeError("bad function type: CuPy needs a RawKernel")

    def of_line(line: Any, result: Any) -> None:
        function((1,), (1,), (wrap(line), line.size, wrap(result), result.size))

    return scipy.ndimage.generic_filter1d(input, of_line, *args, **options)


def distance_transform_edt(
    image: Any, *args: Any, block_params: object = None, float64_distances: bool = True, **how: Any
) -> Any:
    if image.ndim not in (2, 3):
        raise NotImplementedError("CuPy has only 2D and 3D distance transforms")
    found = scipy.ndimage.distance_transform_edt(image, *args, **how)
    if float64_distances or found is None:
        return found
    parts = found if isinstance(found, tuple) else (found,)
    narrowed = tuple(x.astype(np.float32) if x.dtype.kind == "f" else x for x in parts)
    return narrowed if isinstance(found, tuple) else narrowed[0]


def _ignoring(function: Function, *tuning: str) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        return function(*args, **{name: options[name] for name in options.keys() - set(tuning)})

    return call


def _taking_a_box(function: Function) -> Function:
    """A size or a shape may stand for a structure of ones."""

    @functools.wraps(function)
    def call(input: Any, structure: Any = None, *args: Any, **options: Any) -> Any:
        if isinstance(structure, (int, tuple)):
            rank = len(options.get("axes") or input.shape)
            structure = np.ones((structure,) * rank if isinstance(structure, int) else structure)
        return function(input, structure, *args, **options)

    return call


def members() -> Members:
    ours = {f.__name__: f for f in (generic_filter, generic_filter1d, distance_transform_edt)}
    ours |= {name: _taking_a_box(getattr(scipy.ndimage, name)) for name in _BINARY_MORPHOLOGY}
    ours["value_indices"] = _ignoring(scipy.ndimage.value_indices, "adaptive_index_dtype")
    transform = scipy.ndimage.affine_transform
    ours["affine_transform"] = _ignoring(transform, "texture_memory", "float64_coords")
    return members_of("ndimage", ours)
