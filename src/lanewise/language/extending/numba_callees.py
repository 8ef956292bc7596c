"""Calls of what Numba itself provides or makes: `njit` and `vectorize` functions, and helpers."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import FunctionType
from typing import Any

from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.np.ufunc.dufunc import DUFunc

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import numba_registry
from lanewise.language import types as t
from lanewise.language.context import Context, describe_arguments
from lanewise.language.declared import AnyType
from lanewise.language.extending import pointers
from lanewise.language.extending.numba_types import shown
from lanewise.language.functions import JitFunction
from lanewise.language.python.tuples import as_index
from lanewise.language.registry import Rule
from lanewise.language.signatures import Signature, as_type
from lanewise.language.values import Value, integer, make_tuple

_LOW_LEVEL = "which is not supported: Numba's low-level extension API emits LLVM IR"


def call(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    target = callee.known("")
    if isinstance(target, Dispatcher):
        # One that may still compile takes any types, whatever it has compiled so far.
        signatures = () if callee.known("")._can_compile else target.nopython_signatures
        function = as_compiled(target.py_func, signatures, {"locals": target.locals})
        return ctx.call(function, *args, **kwargs)
    if isinstance(target, DUFunc):
        return _call_ufunc(ctx, target, args, kwargs)
    definition = target._defn if isinstance(target, _Intrinsic) else target
    is_function = isinstance(definition, FunctionType)
    if is_function and numba_registry.is_numbas(definition) and definition.__name__ in _HELPERS:
        result = ctx.run_rule(_HELPERS[definition.__name__], *args, **kwargs)
        if result is None:
            raise CompileError(f"{callee} is not defined for {describe_arguments(args, kwargs)}")
        return result
    if isinstance(target, _Intrinsic):
        raise CompileError(f"{callee} is made by `numba.extending.intrinsic`, {_LOW_LEVEL}")
    if isinstance(target, type) and hasattr(target, "class_type"):
        raise CompileError(f"{callee} is a `jitclass`, which needs the heap; use a named tuple")
    if numba_registry.is_typed_at_low_level(target):
        raise CompileError(f"{callee} is declared by `type_callable` or a template, {_LOW_LEVEL}")
    return NotImplemented


def as_compiled(
    function: FunctionType, signatures: Sequence[Any], options: Mapping[str, Any]
) -> JitFunction:
    """A device function that converts its values where Numba's compiler would."""
    return _compiled(function, tuple(signatures), tuple(options.get("locals", {}).items()))


@cache
def _compiled(
    function: FunctionType, signatures: tuple[Any, ...], variables: tuple[tuple[str, Any], ...]
) -> JitFunction:
    exact = [
        Signature(_result(each.return_type), tuple(map(_parameter, each.args)))
        for each in signatures
    ]
    # A layout changes no result, so an array of another one is taken too.
    relaxed = [replace(each, args=tuple(map(_in_any_layout, each.args))) for each in exact]
    compiled = JitFunction(function, list(dict.fromkeys(exact + relaxed)))
    try:
        compiled._locals = {name: as_type(type) for name, type in variables}
    except TypeError as error:
        raise CompileError(f"the `locals` of `{function.__name__}`: {error}") from None
    return compiled


def _parameter(declared: Any) -> t.Type:
    try:
        return as_type(declared)
    except TypeError:
        return AnyType(str(declared))


def _result(declared: Any) -> t.Type | None:
    type = declared and _parameter(declared)
    return None if isinstance(type, AnyType) else type and _in_any_layout(type)


def _in_any_layout(type: t.Type) -> t.Type:
    return replace(type, layout="A") if isinstance(type, t.ArrayType) else type


def _call_ufunc(ctx: Context, ufunc: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    args = [ctx.present(arg).bare for arg in args]
    are_numbers = all(isinstance(arg.type, t.ElementType) for arg in args)
    if kwargs or len(args) != ufunc.nin or not are_numbers:
        raise CompileError(f"in a kernel, `{ufunc.__name__}` takes {ufunc.nin} numbers, no arrays")
    signature, _ = ufunc.find_ewise_function(tuple(shown(arg, False) for arg in args))
    if signature is None and ufunc._frozen:
        given = describe_arguments(args, {})
        raise CompileError(f"no signature of `{ufunc.__name__}` takes ({given}) without loss")
    source = ufunc._dispatcher
    signatures = [signature] if signature else []
    return ctx.call(as_compiled(source.py_func, signatures, {"locals": source.locals}), *args)


def _tuple_setitem(ctx: Context, tup: Value, idx: Value, val: Value) -> Value:
    """The new item takes the type of the others. Unlike in Numba, the index is checked."""
    items = ctx.unified(tup.items, "for `tuple_setitem`, a tuple's items") if tup.items else []
    ctx.apply(operator.getitem, make_tuple(items), idx)
    position = ctx.b.op("wrap", as_index(ctx, idx), len(items))
    new = ctx.convert(val, items[0].type)
    result = make_tuple(
        ctx.select(ctx.b.op("eq", position, n), new, old) for n, old in enumerate(items)
    )
    assert isinstance(tup.type, t.TupleType) and isinstance(result.type, t.TupleType)
    return Value(replace(tup.type, items=result.type.items), result.parts)


def _full_slices(ctx: Context, sz: Value) -> Value:
    return ctx.constant((slice(None),) * sz.known("the number of slices"))


def _unpack_single_tuple(ctx: Context, tup: Value) -> Value:
    items = tup.items
    return items[0] if len(items) == 1 and isinstance(items[0].type, t.TupleType) else tup


def _to_fixed_tuple(ctx: Context, array: Value, length: Value) -> Any:
    if not isinstance(array.type, t.ArrayType) or array.type.ndim != 1:
        return NotImplemented
    count = length.known("the length of a tuple")
    return make_tuple(ctx.apply(operator.getitem, array, integer(n)) for n in range(count))


def _zeros(is_trailing: bool, ctx: Context, src: Value) -> Any:
    b, x = ctx.b, src.scalar
    if not x.type.is_integer:
        return NotImplemented
    bits = b.cast(b.cast(x, ir.UNSIGNED[x.type.bits]), ir.U64)
    if is_trailing:  # The ones below the lowest that is set.
        below = b.op("and", b.op("sub", bits, 1), b.op("not", bits))
        count = b.op("min", b.op("sub", 64, b.op("clz", below)), x.type.bits)
    else:
        count = b.op("sub", b.op("clz", bits), 64 - x.type.bits)
    return Value(src.type.bare, [b.cast(count, x.type)])


_HELPERS: dict[str, Rule] = {
    "tuple_setitem": _tuple_setitem,
    "build_full_slice_tuple": _full_slices,
    "unpack_single_tuple": _unpack_single_tuple,
    "to_fixed_tuple": _to_fixed_tuple,
    "leading_zeros": partial(_zeros, False),
    "trailing_zeros": partial(_zeros, True),
    "viewer": lambda ctx, val, viewty: ctx.invoke(ctx.attribute(val, "view"), viewty),
    "carray": partial(pointers.as_array, "C"),
    "farray": partial(pointers.as_array, "F"),
}
