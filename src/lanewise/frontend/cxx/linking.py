"""Calls from Python kernels to C++ functions, in Numba's calling convention or in C's.

In Numba's, the function gives a status, and writes its result through its first parameter. A tuple
is passed as its items, and an array as the fields of Numba's descriptor.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.frontend.cxx import clang
from lanewise.frontend.cxx.interface import c_types as c
from lanewise.frontend.cxx.interface.passing import as_pointer
from lanewise.frontend.cxx.options import CompilerOptions
from lanewise.frontend.cxx.translation import Argument, Pointer
from lanewise.frontend.cxx.unit import Unit
from lanewise.frontend.cxx.variables import Variables
from lanewise.frontend.python.context import FunctionContext
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.declared import PointerType
from lanewise.language.dtypes.records import RecordType
from lanewise.language.launch_time import LEEWAY
from lanewise.language.signatures import Signature
from lanewise.language.values import NONE, Value, make_tuple

_ZERO = ir.const(ir.I64, 0)
_LEAST_RESULT_BYTES = 8  # A function with no result has a place for one all the same.


@dataclass
class _Linked:
    """What one kernel links with. As in Numba, each kernel has its own copy of the variables."""

    units: dict[tuple[clang.Source, ...], Unit] = field(default_factory=dict)
    variables: Variables = field(default_factory=Variables)


_BY_KERNEL: weakref.WeakKeyDictionary[object, _Linked] = weakref.WeakKeyDictionary()


def call(
    ctx: Context,
    name: str,
    signature: Signature,
    is_c_abi: bool,
    sources: Sequence[clang.Source],
    store: clang.Store,
    args: Sequence[Value],
) -> Value:
    if len(args) != len(signature.args):
        raise CompileError(
            f"`{name}` is declared as {signature}, but is given {len(args)} arguments"
        )
    linked = _BY_KERNEL.setdefault(cast(FunctionContext, ctx).program, _Linked())
    key = tuple(dict.fromkeys(sources))
    if not key:
        raise CompileError(f"nothing defines `{name}`; give its source with `link=`")
    if key not in linked.units:
        linked.units[key] = _link(key, store)
    unit, result = linked.units[key], signature.return_type or t.none
    function = unit.declarations.functions.get(name)
    if not function or function.is_kernel:
        files = ", ".join(source.file for source in key)
        raise CompileError(f'no `extern "C" __device__` function `{name}` is defined in {files}')

    arguments = [
        part for pair in zip(args, signature.args, strict=True) for part in _passed(ctx, *pair)
    ]
    place = None if is_c_abi else _result_place(ctx.b, result)
    arguments = arguments if place is None else [place, *arguments]
    wanted = [each.type for each in unit.declarations.parameters(function)]
    returned = result.leaves if is_c_abi else (ir.I32,)
    declared = unit.declarations.result(function)
    if (
        len(arguments) != len(wanted)
        or not all(map(_suits, arguments, wanted))
        or not _returns(returned, declared)
        or (place is not None and not _holds(wanted[0], result))
    ):
        convention = "C's" if is_c_abi else "Numba's, which is `int f(Result *, arguments...)`"
        raise CompileError(
            f"`{name}` is declared as {signature}, but defined as "
            f"`{declared} {name}({', '.join(map(str, wanted))})` at {function.location}. "
            f"The calling convention is {convention}"
        )
    arguments = [_as_declared(ctx.b, *pair) for pair in zip(arguments, wanted, strict=True)]
    pointer = linked.variables.captured if LEEWAY.get() else linked.variables.frozen
    given = unit.program.call(ctx.b, name, arguments, ctx.options, partial(pointer, unit))
    if not returned:
        return NONE
    assert given is not None
    if place is None:
        return Value(result, [ctx.b.cast(given, result.leaves[0])])
    status = ctx.b.cast(given, ir.I32)
    message = f"`{name}` failed with the status {{0}}"
    ctx.require(ctx.b.op("eq", status, 0), RuntimeError, message, status)
    return _load(ctx.b, place.base, 0, result)


def _link(sources: Sequence[clang.Source], store: clang.Store) -> Unit:
    first, *others = (clang.compile_source(each, CompilerOptions(), "", store) for each in sources)
    if not others:
        return Unit(first)
    from llvmlite import binding

    context = binding.create_context()
    module = binding.parse_assembly(first.llvm, context)
    for other in others:
        try:
            module.link_in(binding.parse_assembly(other.llvm, context))
        except RuntimeError as error:
            raise CompileError(f"the sources of `link=` do not go together: {error}") from None
    return Unit(first._replace(llvm=str(module)))


def _passed(ctx: Context, value: Value, declared: t.Type) -> Iterator[Argument]:
    value = ctx.present(value).bare
    given = value.type
    if isinstance(declared, PointerType):
        element = getattr(given, "dtype", None)
        is_typed = element == declared.dtype or declared.dtype == t.uint8  # `voidptr` takes any.
        if isinstance(given, PointerType) and is_typed:
            yield Pointer(value.parts[0], value.parts[1], None, value.name)
        elif isinstance(given, t.ArrayType) and is_typed and given.layout != "A":
            yield as_pointer(ctx.b, value, value.name or "an array")
        else:
            raise CompileError(f"{declared} takes a contiguous array of its dtype, not {value}")
        return
    value = ctx.as_declared(value, declared)
    if isinstance(declared, t.TupleType):
        for item, type in zip(value.items, declared.items, strict=True):
            yield from _passed(ctx, item, type)
    elif isinstance(declared, t.ArrayType):
        yield from _descriptor(ctx.b, value)
    elif isinstance(declared, RecordType):
        yield as_pointer(ctx.b, value, value.name)
    elif isinstance(declared, t.NumberType):
        yield value.scalar
    elif isinstance(declared, t.ElementType):  # A complex number, a half or a vector.
        yield [(n * part.type.size, part) for n, part in enumerate(value.parts)]
    else:
        raise CompileError(f"a C++ function cannot take {declared}")


def _descriptor(b: ir.Builder, array: Value) -> list[Argument]:
    """Two pointers that mean nothing on a device, the count, the item size, the data, the sizes."""
    type = cast(t.ArrayType, array.type)
    base, offset, *sizes = array.parts
    data = Pointer(base, offset, None, array.name, type.readonly)
    if type.layout != "A":
        data = as_pointer(b, array, array.name) or data
    itemsize = ir.const(ir.I64, type.dtype.dtype.itemsize)
    return [None, None, b.product(sizes[: type.ndim]), itemsize, data, *sizes]


def _suits(argument: Argument, wanted: c.CType) -> bool:
    if argument is None or isinstance(argument, Pointer):
        return isinstance(wanted, c.Pointer)
    parts = argument if isinstance(argument, list) else [(0, argument)]
    types = [cast(ir.Value, part).type for _, part in parts]
    if isinstance(wanted, c.Pointer) or sum(type.size for type in types) != wanted.size:
        return False
    if isinstance(wanted, c.Half):
        return types == [ir.U16]
    is_scalar = isinstance(wanted, c.Number)
    return not is_scalar or (len(types) == 1 and types[0].is_float == (wanted.dtype.kind == "f"))


def _returns(leaves: Sequence[ir.Type], declared: c.CType) -> bool:
    if len(leaves) != 1:
        return not leaves
    is_scalar = isinstance(declared, c.Number) and not isinstance(declared, c.Half)
    return is_scalar and _suits(ir.Value(leaves[0]), declared)


def _holds(pointer: c.CType, result: t.Type) -> bool:
    """Whether a number that is written through this pointer is one of the result's type."""
    target = cast(c.Pointer, pointer).target
    if target is None or not isinstance(result, t.NumberType):
        return True
    return _suits(ir.Value(result.scalar), target)


def _as_declared(b: ir.Builder, argument: Argument, wanted: c.CType) -> Argument:
    """A number and a struct of one number are passed alike, as are a bool and a byte."""
    if isinstance(wanted, c.Pointer):
        return argument
    parts = argument if isinstance(argument, list) else [(0, cast(ir.Value, argument))]
    if not isinstance(wanted, c.Number) or isinstance(wanted, c.Half):
        return list(parts)
    return b.cast(cast(ir.Value, parts[0][1]), t.element_type(wanted.dtype).leaves[0])


def _result_place(b: ir.Builder, result: t.Type) -> Pointer:
    size = _layout(result)[0] or _LEAST_RESULT_BYTES
    (base,) = b.emit("allocate", (), (ir.LOCAL,), ir.Allocation(ir.LOCAL, size, name="the result"))
    return Pointer(base, _ZERO, ir.const(ir.I64, size), "the result")


def _layout(type: t.Type) -> tuple[int, int, list[int]]:
    """Its size, its alignment, and the offsets of a tuple's items, which lie as in a struct."""
    if type == t.none:
        return 0, 1, []
    if isinstance(type, t.ElementType) and not isinstance(type, RecordType):
        return type.dtype.itemsize, type.dtype.alignment, []
    if not isinstance(type, t.TupleType):
        raise CompileError(f"a C++ function can give numbers and tuples of them, not {type}")
    end, widest, offsets = 0, 1, []
    for size, alignment, _ in map(_layout, type.items):
        offsets.append(end + -end % alignment)
        end, widest = offsets[-1] + size, max(widest, alignment)
    return end + -end % widest, widest, offsets


def _load(b: ir.Builder, base: ir.Value, offset: int, type: t.Type) -> Value:
    if isinstance(type, t.TupleType):
        places = zip(_layout(type)[2], type.items, strict=True)
        items = make_tuple(_load(b, base, offset + start, item) for start, item in places)
        return Value(type, items.parts)
    if isinstance(type, t.ElementType):
        return Value(type, type.load(b, base, ir.const(ir.I64, offset), "the result"))
    return NONE
