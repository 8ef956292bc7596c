"""Which of NumPy's functions and operators kernels have. Each is loaded on first use."""

from __future__ import annotations

import builtins
import operator
from functools import partial
from typing import Any

import numpy as np

from lanewise.errors import CompileError
from lanewise.language.context import Context, bound, method
from lanewise.language.dtypes.complexes import ComplexType
from lanewise.language.dtypes.halves import HalfType
from lanewise.language.ndarray.arrays import ARRAY, View
from lanewise.language.operator_tables import COMPARISONS, IN_PLACE, UFUNCS
from lanewise.language.registry import Priority, Rule, attribute, deferred, overload
from lanewise.language.types import ArrayType, ElementType, NumberType, Type
from lanewise.language.values import Value, make_tuple, static

# By the module of `routines` that defines them.
_FUNCTIONS = {
    "axes": "transpose swapaxes moveaxis matrix_transpose squeeze expand_dims atleast_1d "
    "atleast_2d atleast_3d flip fliplr flipud rot90 diagonal diag trim_zeros "
    "split array_split hsplit vsplit dsplit",
    "shapes": "broadcast_to broadcast_arrays broadcast_shapes unravel_index ravel_multi_index",
    "inspection": "shape ndim size isscalar iscomplexobj isrealobj result_type promote_types "
    "issubdtype asarray asanyarray asarray_chkfinite ascontiguousarray asfortranarray frombuffer",
    "elementwise": "round around clip where isclose nan_to_num sinc fix isposinf isneginf "
    "iscomplex isreal angle",
    "reductions": "sum prod min max amin amax ptp any all count_nonzero argmin argmax mean average "
    "var std nansum nanprod nanmin nanmax nanargmin nanargmax nanmean nanvar nanstd "
    "allclose array_equal cumsum cumprod",
    "sorting": "searchsorted digitize interp isin median nanmedian quantile nanquantile "
    "percentile nanpercentile",
    "products": "dot vdot inner matmul outer trace polyval trapezoid",
    "index_arrays": "take put putmask copyto fill_diagonal",
}
_METHODS = {
    "axes": "swapaxes squeeze diagonal",
    "inspection": "item conj conjugate",
    "elementwise": "round clip",
    "reductions": "sum prod min max ptp any all argmin argmax mean var std cumsum cumprod",
    "sorting": "searchsorted sort",
    "products": "dot trace",
    "index_arrays": "take put",
}
_OF_NUMBERS = (NumberType, HalfType, ComplexType)


def _routine(module: str, name: str) -> Rule:
    return deferred(f"ndarray.routines.{module}.{name}" + "_" * hasattr(builtins, name))


def _field_or(name: str, rule: Rule, ctx: Context, array: Value) -> Any:
    if name in (View(array).type.dtype.dtype.names or ()):
        return ctx.apply(operator.getitem, array, static(name))
    return rule(ctx, array)


def _array_attribute(name: str, rule: Rule) -> None:
    """A field of that name goes first, so that records may be called `flags` or `trace`."""
    attribute(ArrayType, name)(partial(_field_or, name, rule))


def _array_method(name: str, rule: Rule) -> None:
    _array_attribute(name, lambda ctx, array: bound(array, name, rule))


def _refuse_copy(name: str, ctx: Context, array: Value) -> None:
    raise CompileError(
        f"`{name}` of {array} makes a new array, and a kernel cannot allocate; "
        "assign to a cuda.local.array or to an argument"
    )


def _on_arrays(target: object, ctx: Context, *args: Value) -> Any:
    arrays = [arg.type for arg in args if isinstance(arg.type, ArrayType)]
    if isinstance(args[0].type, (ArrayType, ElementType)) and not any(a.ndim for a in arrays):
        nothing = make_tuple([])
        loaded = (ctx.apply(operator.getitem, a, nothing) if a.type in arrays else a for a in args)
        return ctx.apply(target, *loaded)
    if target in IN_PLACE and len(args) == 2:
        raise CompileError(
            "a kernel cannot allocate the result of arithmetic on whole arrays; "
            f"write a loop, or np.{UFUNCS[target].__name__}(a, b, out)"
        )
    return NotImplemented


def _define_operators() -> None:
    """On whole arrays they work in place, and on shape (), such as `np.nditer` gives."""
    for target in (*UFUNCS, int, float):
        rule = partial(_on_arrays, target)
        overload(target, on=ARRAY, priority=Priority.HIGH)(rule)
        if target in IN_PLACE or target in COMPARISONS:
            overload(target, on=(Type, ArrayType), priority=Priority.HIGH)(rule)
        if target in IN_PLACE:
            in_place = deferred("ndarray.ufuncs.in_place", UFUNCS[target])
            overload(IN_PLACE[target], on=ARRAY)(in_place)


def _define_routines() -> None:
    for ufunc in {thing for thing in vars(np).values() if isinstance(thing, np.ufunc)}:
        if not ufunc.signature:
            overload(ufunc)(deferred("ndarray.ufuncs.call", ufunc))
    for module, names in _FUNCTIONS.items():
        for name in names.split():
            overload(getattr(np, name))(_routine(module, name))
    for function in (np.lib.stride_tricks.as_strided, np.lib.stride_tricks.sliding_window_view):
        overload(function)(_routine("shapes", function.__name__))
    overload(np.linalg.norm)(_routine("products", "norm"))
    overload(operator.matmul, on=ARRAY)(_routine("products", "matmul"))
    overload(operator.contains, on=ARRAY)(_routine("reductions", "contains"))
    overload(operator.is_, on=ARRAY * 2)(_routine("inspection", "is_same"))
    overload(bool, on=ARRAY)(_routine("inspection", "truth"))
    for limits in (np.finfo, np.iinfo):
        overload(limits, on=(_OF_NUMBERS,))(_routine("inspection", limits.__name__))
    overload(operator.setitem, on=ARRAY, priority=Priority.LOW)(_routine("index_arrays", "assign"))


def _define_members() -> None:
    for module, names in _METHODS.items():
        for name in names.split():
            _array_method(name, _routine(module, name))
    _array_method("transpose", _routine("axes", "transpose_method"))
    _array_attribute("mT", _routine("axes", "matrix_transpose"))
    _array_attribute("flat", _routine("flat", "flat"))
    for name in ("flags", "ctypes"):
        _array_attribute(name, _routine("inspection", name))
    for name in "copy flatten astype nonzero argsort repeat tolist tobytes".split():
        _array_attribute(name, partial(_refuse_copy, name))
    for kind in _OF_NUMBERS:
        for module, names in (
            ("inspection", "item astype"),
            ("elementwise", "round clip"),
            ("reductions", "sum prod min max mean any all"),
        ):
            for name in names.split():
                method(kind, name)(_routine(module, name))
        for name in "shape ndim size dtype itemsize".split():
            attribute(kind, name)(_routine("inspection", name))
        method(kind, "conj")(lambda ctx, z: ctx.invoke(ctx.attribute(z, "conjugate")))


_define_operators()
_define_routines()
_define_members()
