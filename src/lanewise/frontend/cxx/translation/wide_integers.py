"""`__int128`, as a low and a high word."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import ir
from lanewise.frontend.cxx.translation import integers
from lanewise.frontend.cxx.translation.frame import Frame
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.scalars import Scalar, integer, plain
from lanewise.language.math.libdevice import high_product
from lanewise.language.values import number

Words = tuple[ir.Value, ir.Value]  # Both are u64.
_NOTHING = ir.const(ir.U64, 0)


def _words(frame: Frame, value: llvm.Value, is_signed: bool) -> Words:
    b = frame.b
    if value.type.bits > 128:
        raise frame.refusal("integers of more than 128 bits are not supported in kernels")
    low, *high = (integers.exact(b, integer(each), is_signed) for each in frame.all(value))
    extension = b.op("shr", low, 63) if is_signed else _NOTHING
    return b.cast(low, ir.U64), b.cast(high[0] if high else extension, ir.U64)


def _scalars(frame: Frame, words: Words, type: llvm.Type) -> list[Scalar]:
    return [
        frame.from_bits(word, leaf) for word, (_, leaf) in zip(words, type.leaves, strict=False)
    ]


def _difference(b: ir.Builder, x: Words, y: Words) -> Words:
    borrow = b.cast(b.op("lt", x[0], y[0]), ir.U64)
    return b.op("sub", x[0], y[0]), b.op("sub", b.op("sub", x[1], y[1]), borrow)


def _negated_if(b: ir.Builder, test: ir.Value, x: Words) -> Words:
    low, high = _difference(b, (_NOTHING, _NOTHING), x)
    return b.op("select", test, low, x[0]), b.op("select", test, high, x[1])


def _is_negative(b: ir.Builder, x: Words) -> ir.Value:
    return b.op("lt", b.cast(x[1], ir.I64), 0)


def _shifted(b: ir.Builder, opcode: str, x: Words, count: ir.Value) -> Words:
    """A word that is shifted by 64 or more, or by a negative count, is gone."""
    rest, beyond = b.op("sub", 64, count), b.op("sub", count, 64)
    if opcode == "shl":
        carried = b.op("or", b.op("shr", x[0], rest), b.op("shl", x[0], beyond))
        return b.op("shl", x[0], count), b.op("or", b.op("shl", x[1], count), carried)

    def high(by: ir.Value) -> ir.Value:
        type = ir.I64 if opcode == "ashr" else ir.U64
        return b.cast(b.op("shr", b.cast(x[1], type), b.cast(by, type)), ir.U64)

    near = b.op("or", b.op("shr", x[0], count), b.op("shl", x[1], rest))
    return b.op("select", b.op("lt", count, 64), near, high(beyond)), high(count)


def _long_division(low: Any, high: Any, by_low: Any, by_high: Any) -> Any:
    """The words of the quotient, then those of the remainder."""
    one, last = np.uint64(1), np.uint64(63)
    rest_low = rest_high = np.uint64(0)
    for _ in range(128):
        overflows = rest_high >> last
        rest_high, rest_low = rest_high << one | rest_low >> last, rest_low << one | high >> last
        high, low = high << one | low >> last, low << one
        if overflows or rest_high > by_high or (rest_high == by_high and rest_low >= by_low):
            rest_high -= by_high + np.uint64(rest_low < by_low)
            rest_low -= by_low
            low |= one
    return low, high, rest_low, rest_high


def binary(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    b, opcode, library = frame.b, instruction.opcode, frame.library
    is_signed = opcode in ("ashr", "sdiv", "srem")
    x, y = (_words(frame, operand, is_signed) for operand in instruction.operands)
    if opcode in ("add", "sub"):
        words = _difference(b, x, _negated_if(b, ir.const(ir.BOOL, opcode == "add"), y))
    elif opcode in ("and", "or", "xor"):
        words = b.op(opcode, x[0], y[0]), b.op(opcode, x[1], y[1])
    elif opcode in ("shl", "lshr", "ashr"):
        words = _shifted(b, opcode, x, y[0])
    elif opcode == "mul":
        carry = b.cast(library.call(high_product, number(x[0]), number(y[0])).scalar, ir.U64)
        crossed = b.op("add", b.op("mul", x[0], y[1]), b.op("mul", x[1], y[0]))
        words = b.op("mul", x[0], y[0]), b.op("add", crossed, carry)
    else:
        signs = [_is_negative(b, each) if is_signed else ir.FALSE for each in (x, y)]
        sizes = (*_negated_if(b, signs[0], x), *_negated_if(b, signs[1], y))
        both = library.call(_long_division, *map(number, sizes)).parts
        if opcode.endswith("div"):
            words = _negated_if(b, b.op("xor", *signs), (both[0], both[1]))
        else:
            words = _negated_if(b, signs[0], (both[2], both[3]))
    return _scalars(frame, words, instruction.type)


def compare(frame: Frame, instruction: llvm.Value) -> ir.Value:
    b, predicate = frame.b, instruction.literal
    x, y = (_words(frame, operand, predicate[0] == "s") for operand in instruction.operands)
    highs = (b.cast(each[1], ir.I64 if predicate[0] == "s" else ir.U64) for each in (x, y))
    by_high = integers.relation(b, predicate[-2:], *highs)
    return b.op(
        "select", b.op("eq", x[1], y[1]), integers.relation(b, predicate[-2:], x[0], y[0]), by_high
    )


def convert(frame: Frame, instruction: llvm.Value) -> list[Scalar]:
    b, opcode, (source,) = frame.b, instruction.opcode, instruction.operands
    if opcode in ("zext", "sext", "trunc"):
        return _scalars(frame, _words(frame, source, opcode == "sext"), instruction.type)
    if opcode in ("fptosi", "fptoui"):
        x = b.cast(plain(frame.one(source)), ir.F64)
        high = b.op("floor", b.op("mul", b.op("abs", x), 2.0**-64))
        low = b.op("sub", b.op("abs", x), b.op("mul", high, 2.0**64))
        words = _negated_if(b, b.op("lt", x, 0), (b.cast(low, ir.U64), b.cast(high, ir.U64)))
        return _scalars(frame, words, instruction.type)
    if opcode not in ("sitofp", "uitofp"):
        raise frame.refusal("an integer of 128 bits cannot be a pointer")
    words = _words(frame, source, opcode == "sitofp")
    is_negative = _is_negative(b, words) if opcode == "sitofp" else ir.FALSE
    size = _negated_if(b, is_negative, words)
    # The top 64 bits, with one that stands for all the others, are rounded once.
    dropped = b.op("sub", 64, b.op("clz", size[1]))
    is_inexact = b.op("ne", b.op("shl", size[0], b.op("sub", 64, dropped)), 0)
    top = b.op("or", _shifted(b, "lshr", size, dropped)[0], b.cast(is_inexact, ir.U64))
    type = frame.word_type(instruction.type)
    scale = b.op("bitcast", b.op("shl", b.op("add", dropped, 1023), 52), type=ir.F64)
    value = b.op("mul", b.cast(top, type), b.cast(scale, type))
    return [b.op("select", is_negative, b.op("neg", value), value)]
