"""`sycl.call_kernel` in an entry. A `Range` is a tuple, and an `NdRange` a named pair of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise import ir, sycl
from lanewise.errors import CompileError, LaunchError
from lanewise.export.rules.launching import configure, require_limit
from lanewise.export.rules.sizes import as_sizes, ceiling_ratio
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.registry import Rule
from lanewise.language.values import Value, integer, make_tuple, number, static
from lanewise.runtime.launch.configuration import DEFAULT_BLOCK
from lanewise.sycl.kernels import SyclKernel, _Form

_ND_FIELDS = ("global_range", "local_range")
_ROW = 32  # The width of a block, for a Range of more than one axis.


def _as_range(ctx: Context, given: Value) -> Value:
    sizes = as_sizes(ctx, given, "a range")
    if not 1 <= len(sizes) <= 3:
        raise CompileError(f"there must be 1, 2 or 3 sizes, not {len(sizes)}")
    for size in sizes:
        message = "a size must not be negative, but it is {0}"
        require_limit(ctx, ctx.b.op("le", 0, size), message, size)
    return make_tuple(map(number, sizes))


def _nd_range(ctx: Context, global_size: Value, local_size: Value) -> Value:
    b, whole, group = ctx.b, _as_range(ctx, global_size), _as_range(ctx, local_size)
    if whole.type != group.type:
        raise CompileError("the global and the local range have different numbers of axes")
    for size, part in zip(whole.parts, group.parts, strict=True):
        divides = b.op("and", b.op("ne", part, 0), b.op("eq", b.op("mod", size, part), 0))
        require_limit(ctx, divides, "the local size {0} must divide the global {1}", part, size)
    return make_tuple([whole, group], _ND_FIELDS)


def _local_accessor(ctx: Context, shape: Value, dtype: Value) -> Value:
    try:
        return static(sycl.LocalAccessor(shape.known("its shape"), dtype.known("a dtype")))
    except (TypeError, LaunchError) as error:
        raise CompileError(str(error)) from None


def _call_kernel(ctx: Context, kernel: Value, space: Value, *args: Value) -> None:
    if not is_static(kernel, SyclKernel):
        raise CompileError(f"expected a function made by sycl.kernel, not {kernel}")
    if is_static(space, sycl.NdRange):
        space = _nd_range(ctx, *(ctx.constant(getattr(space.known(""), f)) for f in _ND_FIELDS))
    if not isinstance(space.type, t.TupleType):
        raise CompileError(f"the index space must be a Range or an NdRange, not {space}")
    local = {n: arg.known("") for n, arg in enumerate(args) if is_static(arg, sycl.LocalAccessor)}
    has_groups = space.type.fields == _ND_FIELDS
    if local and not has_groups:
        raise CompileError("a LocalAccessor needs work-groups, so launch with an NdRange")

    whole = space.items[0] if has_groups else _as_range(ctx, space)
    ndim = len(whole.parts)
    if has_groups:
        block = list(space.items[1].parts[::-1])
    else:
        extents = [DEFAULT_BLOCK] if ndim == 1 else [_ROW, DEFAULT_BLOCK // _ROW, 1][:ndim]
        block = [ir.const(ir.I64, extent) for extent in extents]
    grid = [ceiling_ratio(ctx.b, *pair) for pair in zip(whole.parts[::-1], block, strict=True)]

    accessors = tuple((n, each._shape, each._element) for n, each in local.items())
    form = _Form(sycl.NdItemType if has_groups else sycl.ItemType, ndim, len(args), accessors)
    try:
        runner = kernel.known("")._entry(form)
    except TypeError as error:
        raise CompileError(str(error)) from None
    shape = make_tuple(make_tuple(map(number, each)) for each in (grid, block))
    sizes = [*([] if has_groups else whole.items), *[integer(0)] * 3][:3]
    passed = (integer(0) if n in local else arg for n, arg in enumerate(args))
    ctx.invoke(configure(ctx, runner, shape), *sizes, *passed)


FUNCTIONS: dict[Callable[..., Any], Rule] = {
    sycl.Range: lambda ctx, *sizes: _as_range(ctx, make_tuple(sizes)),
    sycl.NdRange: _nd_range,
    sycl.LocalAccessor: _local_accessor,
    sycl.call_kernel: _call_kernel,
}
