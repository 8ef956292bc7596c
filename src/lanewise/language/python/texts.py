"""What texts offer beyond `==` and `len`. Whatever has only constants is done at compile time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinMethodType, MethodDescriptorType
from typing import Any

import numpy as np

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context, is_static
from lanewise.language.dtypes.strings import SEARCHES, StringType, characters, fitted
from lanewise.language.python.iteration import unrolled
from lanewise.language.python.statics import at_compile_time
from lanewise.language.python.tuples import SliceType, as_index, pick, slice_bounds
from lanewise.language.values import NONE, Value, integer, make_tuple, number, static

_MAX_CONSTANT_LENGTH = 2**20
_MAX_UNROLLED = 16  # A loop over a longer text reads a table.


def _is_constant(value: Value) -> bool:
    return is_static(value, (str, bytes))


def _is_text(value: Value) -> bool:
    return _is_constant(value) or isinstance(value.type, StringType)


def _is_bytes(text: Value) -> bool:
    return is_static(text, bytes) or getattr(text.type, "character", None) is ir.U8


def _are_known(values: Sequence[Value]) -> bool:
    return all(isinstance(part, ir.Const) for value in values for part in value.parts) and not any(
        isinstance(value.type, StringType) for value in values
    )


def folded(function: Callable[..., Any], ctx: Context, left: Value, right: Value, /) -> Any:
    texts = [value for value in (left, right) if _is_constant(value)]
    if not texts or any(isinstance(value.type, StringType) for value in (left, right)):
        return NotImplemented
    if function is operator.mul and len(texts) == 1:
        times = (right if texts[0] is left else left).known("how often a text is repeated")
        if isinstance(times, int) and times * len(texts[0].known("")) > _MAX_CONSTANT_LENGTH:
            raise CompileError(f"`*` can make a text of at most {_MAX_CONSTANT_LENGTH} characters")
    return at_compile_time(function, ctx, left, right)


def written(function: Callable[..., Any], ctx: Context, /, *args: Value) -> Any:
    if function is str and len(args) == 1 and _is_text(args[0]) and not _is_bytes(args[0]):
        return args[0]
    if not _are_known(args) or any(arg.type == t.float32 for arg in args):
        raise CompileError(
            f"`{function.__name__}` makes a new text, so in a kernel it takes only constants"
        )
    return at_compile_time(function, ctx, *args)


def call_method(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    method = callee.known("")
    if isinstance(method, MethodDescriptorType) and method.__objclass__ in (str, bytes) and args:
        return ctx.invoke(ctx.attribute(args[0], method.__name__), *args[1:], **kwargs)
    if not isinstance(method, BuiltinMethodType) or not isinstance(method.__self__, (str, bytes)):
        return NotImplemented
    if method.__name__ in SEARCHES and not _are_known(args):
        rule = partial(search, method.__name__)
        found = ctx.run_rule(rule, static(method.__self__), *args, **kwargs)
        if found is None:
            raise CompileError(f"`{method.__name__}` takes a text, and perhaps a start and an end")
        return found
    return at_compile_time(method, ctx, *args, **kwargs)


def _codes(text: Value, like: Value) -> list[ir.Value]:
    """`like` says whether it must be bytes or Unicode."""
    found = characters(text, StringType(np.dtype("S1" if _is_bytes(like) else "U1")))
    if found is None:
        raise CompileError(f"expected {'bytes' if _is_bytes(like) else 'a str'}, not {text}")
    return found


def _matches(ctx: Context, text: Value, part: Value) -> tuple[list[ir.Value], ir.Value]:
    """For each position in the text, whether the part is found there; and the part's length."""
    b, codes, length = ctx.b, _codes(text, text), ctx.apply(len, text).scalar
    if _is_bytes(text) and isinstance(part.type, t.NumberType):
        byte = as_index(ctx, part)
        ctx.require(b.op("in_bounds", byte, 256), ValueError, "{0} is not a byte", byte)
        wanted, size = [b.cast(byte, ir.U8)], integer(1).scalar
    else:
        wanted, size = _codes(part, text), ctx.apply(len, part).scalar
    answers = []
    for start in range(len(codes) + 1):
        answer = b.op("le", b.op("add", size, start), length)
        for n, (code, other) in enumerate(zip(codes[start:], wanted, strict=False)):
            answer = b.op("and", answer, b.op("or", b.op("le", size, n), b.op("eq", code, other)))
        answers.append(answer)
    return answers, size


def contains(ctx: Context, text: Value, part: Value, /) -> Any:
    if not _is_text(text) or _are_known([text, part]):
        return NotImplemented
    return number(ctx.b.any(_matches(ctx, text, ctx.present(part))[0]))


def search(
    name: str, ctx: Context, text: Value, part: Value, start: Value = NONE, end: Value = NONE, /
) -> Value:
    b, length = ctx.b, ctx.apply(len, text).scalar
    if name.endswith("with") and isinstance(part.type, t.TupleType):
        answers = (search(name, ctx, text, each, start, end) for each in part.items)
        return ctx.apply(any, make_tuple(answers))
    first, stop, _ = slice_bounds(ctx.apply(slice, start, end))
    first = b.op("max", b.op("wrap", first or integer(0).scalar, length), 0)
    stop = b.op("min", b.op("max", b.op("wrap", stop, length), 0), length) if stop else length
    matches, size = _matches(ctx, text, part)
    last = b.op("sub", stop, size)
    if name.endswith("with"):
        only = first if name == "startswith" else last
        matches = [b.op("and", match, b.op("eq", only, at)) for at, match in enumerate(matches)]
    count, found = integer(0).scalar, integer(-1).scalar
    for at, match in enumerate(matches):
        match = b.op("and", match, b.op("and", b.op("le", first, at), b.op("le", at, last)))
        if name == "count":  # What it counts must not overlap.
            count = b.op("add", count, b.cast(match, ir.I64))
            first = b.op("select", match, b.op("add", size, at), first)
        elif name in ("find", "index"):
            match = b.op("and", match, b.op("lt", found, 0))
        found = b.op("select", match, at, found)
    if name.endswith("index"):
        ctx.require(b.op("le", 0, found), ValueError, "the text is not found")
    if name.endswith("with"):
        return number(b.op("le", 0, found))
    return number(count if name == "count" else found)


def ordered(compare: Any, ctx: Context, left: Value, right: Value, /) -> Any:
    if not (_is_text(left) and _is_text(right)):
        return NotImplemented
    like = next(side.type for side in (left, right) if isinstance(side.type, StringType))
    rows = [_codes(side, Value(like)) for side in (left, right)]
    width = max(map(len, rows))
    return ctx.apply(compare, *(make_tuple(map(number, fitted(row, like, width))) for row in rows))


def _table(ctx: Context, text: Value) -> Value:
    """A constant array of the text's items: integers for bytes, as in Python."""
    content = text.known("")
    dtype = np.int64 if isinstance(content, bytes) else "U1"
    table = ctx.constant(ctx.pinned(("table", content), lambda: np.array(list(content), dtype)))
    return Value(table.type, table.parts, text.name)


def _item(ctx: Context, text: Value, code: ir.Value) -> Value:
    if _is_bytes(text):
        return number(ctx.b.cast(code, ir.I64))
    return Value(StringType(np.dtype("U1")), [code])


def item(ctx: Context, text: Value, key: Value, /) -> Any:
    b = ctx.b
    if not _is_text(text):
        return NotImplemented
    if isinstance(key.type, SliceType):
        if not _is_constant(text):
            raise CompileError(f"only a constant text can be sliced in a kernel, unlike {text}")
        bounds = [bound and number(bound).known("a slice of a text") for bound in slice_bounds(key)]
        return at_compile_time(operator.getitem, ctx, text, static(slice(*bounds)))
    if _are_known([text, key]):
        return at_compile_time(operator.getitem, ctx, text, key)
    index = number(b.cast(key.scalar, ir.I64)) if key.type == t.boolean else key
    if _is_constant(text):
        return ctx.apply(operator.getitem, _table(ctx, text), index)
    given, length = as_index(ctx, index), ctx.apply(len, text).scalar
    position = b.op("wrap", given, length)
    if ctx.options.reports_stray_indices:
        message = "string index out of range: {0}, for {1} characters"
        fault = ir.Fault(IndexError, message, ctx.user_location)
        ctx.check(b.op("in_bounds", position, length), fault, (given, length))
    return _item(ctx, text, pick(ctx, list(map(number, text.parts)), position).scalar)


def iterate(ctx: Context, text: Value, /) -> Any:
    if not _is_text(text):
        return NotImplemented
    if not _is_constant(text):
        items = make_tuple(_item(ctx, text, code) for code in text.parts)
        numbered = ctx.apply(zip, ctx.apply(range, ctx.apply(len, text)), items)
        return ctx.apply(map, static(operator.itemgetter(1)), numbered)
    content = text.known("")
    if isinstance(content, str) and len(content) <= _MAX_UNROLLED:  # Each item stays a constant.
        return unrolled(make_tuple(map(ctx.constant, content)))
    return ctx.apply(iter, _table(ctx, text))


def reverse(ctx: Context, text: Value, /) -> Any:
    return iterate(ctx, static(text.known("")[::-1])) if _is_constant(text) else NotImplemented


def code_of(ctx: Context, text: Value, /) -> Value:
    if not isinstance(text.type, StringType):
        return at_compile_time(ord, ctx, text)
    length = ctx.apply(len, text).scalar  # It is 0 for a NUL, which NumPy takes for padding.
    message = "ord() needs one character, not {0}"
    ctx.require(ctx.b.op("le", length, 1), TypeError, message, length)
    return number(ctx.b.cast(text.parts[0], ir.I64))


def character(ctx: Context, code: Value, /) -> Value:
    if _are_known([code]):
        return at_compile_time(chr, ctx, code)
    n = as_index(ctx, code)
    ctx.require(ctx.b.op("in_bounds", n, 0x110000), ValueError, "{0} is no character's code", n)
    return Value(StringType(np.dtype("U1")), [ctx.b.cast(n, ir.U32)])
