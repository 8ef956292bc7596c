"""`lw.algorithms` in an entry.

An algorithm's own Python is compiled as library code, so it launches the same kernels in the same
order as when it runs. Each of its helpers that needs Python has a rule here instead: `helpers.py`
for those that work on types, and `arrays.py` for those that touch memory.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise import algorithms
from lanewise.algorithms import _searches
from lanewise.algorithms._operands import count_arrays, scratch
from lanewise.algorithms._tuples import class_for_zip, tuple_value, zip_class
from lanewise.errors import CompileError
from lanewise.export.rules.algorithms.arrays import as_operand
from lanewise.export.rules.algorithms.functions import portable
from lanewise.export.rules.algorithms.helpers import StandIns, refusing
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.registry import Rule
from lanewise.language.values import NONE, Value, integer


def _call(body: Callable[..., Any], ctx: Context, /, *args: Value, **kwargs: Value) -> Value:
    stand_ins = StandIns(ctx)
    with refusing(f"cannot call `{body.__name__}`: "):
        bound = inspect.signature(body).bind(
            *(stand_ins.whole(portable(ctx, arg)) for arg in args),
            **{name: stand_ins.whole(portable(ctx, arg)) for name, arg in kwargs.items()},
        )
        count = count_arrays(bound)
    given = [stand_ins.value_of(arg) for arg in bound.args]
    named = {name: stand_ins.value_of(arg) for name, arg in bound.kwargs.items()}
    return ctx.call(body, *(as_operand(ctx, x) for x in given[:count]), *given[count:], **named)


def _search(
    find: Callable[..., Any],
    ctx: Context,
    x: Value,
    values: Value,
    *,
    less: Value = NONE,
    out: Value = NONE,
) -> Value:
    x, less = as_operand(ctx, x), portable(ctx, less)
    if not isinstance(values.type, t.ElementType):
        return ctx.call(find, x, as_operand(ctx, values), less, out)
    if out.type != t.none:
        raise CompileError("in an entry, a search for one value returns its place and has no `out`")
    row = ctx.apply(scratch, integer(1), ctx.constant(values.type))
    ctx.apply(operator.setitem, row, integer(0), values)
    return ctx.apply(operator.getitem, ctx.call(find, x, row, less, out), integer(0))


def _zip(ctx: Context, /, *arrays: Value, **named: Value) -> Value:
    with refusing():
        item_class = class_for_zip(len(arrays), *named)
    return tuple_value([*arrays, *named.values()], zip_class(item_class))


def _histogram(ctx: Context, /, *args: Value, **kwargs: Value) -> Value:
    raise CompileError(
        "`histogram` cannot be called in an entry, because NumPy spaces its edges; "
        "count with `lower_bound` in the sorted items, or in a kernel with `cuda.atomic.add`"
    )


_PUBLIC = [getattr(algorithms, name) for name in algorithms.__all__]
FUNCTIONS: dict[Callable[..., Any], Rule] = {
    **{function: partial(_call, inspect.unwrap(function)) for function in _PUBLIC},
    algorithms.histogram: _histogram,
    algorithms.lower_bound: partial(_search, _searches.first_places),
    algorithms.upper_bound: partial(_search, _searches.last_places),
    algorithms.zip: _zip,
}
