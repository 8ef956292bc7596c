"""What entries may use and kernels may not: launches and temporaries.

Both become `extern` operations, whose functions are in `c/call.c`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import FunctionType, MethodType
from typing import Any, cast

from lanewise import cuda, ir
from lanewise.errors import CompileError
from lanewise.export.entries import Entry
from lanewise.export.rules import algorithms, launching, sycl, temporaries
from lanewise.frontend.python.context import FunctionContext
from lanewise.language.context import Context, is_static
from lanewise.language.dtypes.numbers import ONE_NUMBER
from lanewise.language.python.statics import STATIC
from lanewise.language.registry import Priority, Rule, overload
from lanewise.language.values import Value, number
from lanewise.runtime.source_kernel import SourceKernel

IN_ENTRY = ContextVar("in_entry", default=False)  # The rules here hold only while it is set.

_FUNCTIONS: dict[Callable[..., Any], Rule] = {
    **temporaries.ALLOCATORS,
    **sycl.FUNCTIONS,
    **algorithms.FUNCTIONS,
    cuda.synchronize: lambda ctx: None,  # A launch has ended by the time it returns.
}


@overload(operator.getitem, on=STATIC, priority=Priority.OVERRIDE)
def _configure(ctx: Context, kernel: Value, key: Value) -> Any:
    if not IN_ENTRY.get() or not is_static(kernel, SourceKernel):
        return NotImplemented
    return launching.configure(ctx, kernel.known(""), key)


def _round_to_integer(name: str, ctx: FunctionContext, value: Value) -> Any:
    """An entry also runs as Python, where `math.ceil` and its kin give integers."""
    if not IN_ENTRY.get() or not isinstance(ctx.source, Entry):
        return NotImplemented
    b, x = ctx.b, value.scalar
    if not x.type.is_float:
        return ctx.apply(int, value)
    ctx.require(b.op("eq", x, x), ValueError, "cannot convert NaN to an integer")
    fits = b.op("and", b.op("le", -(2.0**63), x), b.op("lt", x, 2.0**63))
    ctx.require(fits, OverflowError, "cannot convert {0} to an integer of 64 bits", x)
    return number(b.cast(b.op(name, x), ir.I64))


for _name in ("ceil", "floor", "trunc"):
    _rule = partial(_round_to_integer, _name)
    overload(getattr(math, _name), on=ONE_NUMBER, priority=Priority.OVERRIDE)(_rule)


def _rule_for(target: object) -> Rule | None:
    if isinstance(target, MethodType) and target.__func__ is SourceKernel.forall:
        return partial(launching.forall, cast(SourceKernel, target.__self__))
    return next((rule for function, rule in _FUNCTIONS.items() if function is target), None)


@overload(operator.call, on=STATIC, priority=Priority.OVERRIDE)
def _call(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    rule = _rule_for(callee.known("")) if IN_ENTRY.get() else None
    if rule is None:
        return NotImplemented
    if result := ctx.run_rule(rule, *args, **kwargs):
        return result
    given = [*map(repr, args), *(f"`{name}=`" for name in kwargs)]
    raise CompileError(f"in an entry, {callee} does not take {', '.join(given) or 'no arguments'}")


@overload(operator.call, on=STATIC, priority=Priority.LOW)
def _refuse_call(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    if not IN_ENTRY.get():
        return NotImplemented
    reason = f"{callee} cannot be called in an entry"
    if is_static(callee, FunctionType):
        reason += "; if it is yours, decorate it with @cuda.jit(device=True) or @lw.entry"
    raise CompileError(reason)
