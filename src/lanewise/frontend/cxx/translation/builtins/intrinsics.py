"""LLVM's intrinsics, which Clang makes of copies, of `__builtin_*` and of `threadIdx`."""

from __future__ import annotations

import re
from functools import partial

from lanewise import ir
from lanewise.frontend.cxx.translation import integers
from lanewise.frontend.cxx.translation.builtins import cooperation, maths, reports
from lanewise.frontend.cxx.translation.builtins.call import Call, Results, Rule
from lanewise.frontend.cxx.translation.memory import copies
from lanewise.frontend.cxx.translation.scalars import Exact, Integer, Scalar
from lanewise.language.math.libdevice_names import FUNCTIONS
from lanewise.limits import WARP_SIZE

_TYPE_SUFFIXES = re.compile(r"(\.(v\d+)?(p|i|f|bf)\d+)+$")
_COORDINATES = {
    "tid": "thread_idx",
    "ctaid": "block_idx",
    "ntid": "block_dim",
    "nctaid": "grid_dim",
}
_IN_LIBM = {"minnum": "fmin", "maxnum": "fmax", "minimumnum": "fmin", "maximumnum": "fmax"}
_IN_LIBM |= {"roundeven": "rint", "fmuladd": "fma"}
_HINTS = (
    "lifetime.start lifetime.end assume donothing experimental.noalias.scope.decl prefetch "
    "invariant.end stackrestore var.annotation"
).split()


def call_intrinsic(call: Call) -> list[Scalar]:
    name = _TYPE_SUFFIXES.sub("", call.name)
    rule = _RULES.get(name)
    if rule is None and call.operands and call.operands[0].type.kind in ("float", "double"):
        rule = maths.find(_IN_LIBM.get(name, name) + "f" * (call.operands[0].type.bits == 32))
    if name.startswith(("nvvm.wmma", "nvvm.mma")):
        raise call.frame.refusal(f"tensor cores (`{name}`) are not supported")
    is_of_scalars = all(len(operand.type.leaves) <= 1 for operand in call.operands)
    if rule is None or not is_of_scalars:
        raise call.frame.refusal(f"this built-in (`llvm.{call.name}`) is not supported")
    return call.results(rule(call))


def _coordinate(name: str, axis: int, call: Call) -> Results:
    return [Integer(call.b.coordinate(name, axis), 32, Exact.BOTH)]


def _barrier(call: Call) -> Results:
    if call.words() != [ir.const(ir.I32, 0)]:
        raise call.frame.refusal("named barriers are not supported; use `__syncthreads()`")
    return call.b.emit("barrier")


def _first(call: Call) -> Results:
    return call.frame.all(call.operands[0])


def _in_bulk(name: str, call: Call) -> Results:
    b, frame, (to, source, length, *_) = call.b, call.frame, call.operands
    size = integers.exact(b, frame.integer(length), False)
    pieces = frame.points_to.piece_size(call.instruction), call.instruction.literal[0]
    if name == "memset":
        byte = integers.exact(b, frame.integer(source), False)
        copies.fill(frame.memory, frame.address(to), byte, size, *pieces)
    else:
        ends = frame.address(to), frame.address(source)
        copies.copy(frame.memory, *ends, size, *pieces, may_overlap=name == "memmove")
    return []


def _on_bits(name: str, call: Call) -> Results:
    b, x = call.b, call.frame.integer(call.operands[0])
    bits = b.cast(integers.narrow(b, x, False), ir.U64 if x.bits > 32 else ir.U32)
    spare = bits.type.bits - x.bits
    if name == "cttz":
        below = b.op("and", b.op("not", bits), b.op("sub", bits, 1))
        return [b.op("min", b.op("popcount", below), x.bits)]
    if name == "bswap":
        swapped: ir.Value = ir.const(bits.type, 0)
        for start in range(0, x.bits, 8):
            byte = b.op("and", b.op("shr", bits, start), 0xFF)
            swapped = b.op("or", swapped, b.op("shl", byte, x.bits - 8 - start))
        return [swapped]
    if name == "ctpop":
        return [b.op("popcount", bits)]
    if name == "ctlz":
        return [b.op("sub", b.op("clz", bits), spare)]
    return [b.op("shr", b.op("bitreverse", bits), spare)]


def _funnel_shift(is_left: bool, call: Call) -> Results:
    b, bits = call.b, call.instruction.type.bits
    high, low, count = call.words(is_signed=False)
    count = b.op("mod", count, bits)
    up, down = (count, b.op("sub", bits, count))[:: 1 if is_left else -1]
    return [b.op("or", b.op("shl", high, up), b.op("shr", low, down))]


def _with_overflow(name: str, is_signed: bool, call: Call) -> Results:
    b, (x, y) = call.b, call.integers()
    left, right = (integers.exact(b, each, is_signed) for each in (x, y))
    result = Integer(b.op(name, left, right), x.bits)
    if x.bits <= 32:
        return [result, b.op("ne", result.raw, integers.exact(b, result, is_signed))]
    if x.bits != 64:
        raise call.frame.refusal("overflow can be tested only between integers of the same sign")
    if name == "mul":
        (high,) = call.apply(FUNCTIONS["mul64hi" if is_signed else "umul64hi"])
        return [result, b.op("ne", high, b.op("shr", result.raw, 63) if is_signed else 0)]
    if not is_signed:
        smaller, larger = (result, x) if name == "add" else (x, y)
        return [result, integers.compare(b, "ult", smaller, larger)]
    is_lower = b.op("lt", result.raw, left)
    should_be = b.op("lt", right, 0) if name == "add" else b.op("lt", 0, right)
    return [result, b.op("xor", is_lower, should_be)]


def _is_in_classes(call: Call) -> Results:
    b, (x, wanted) = call.b, call.words()
    assert isinstance(wanted, ir.Const)
    size, least = b.op("abs", x), 2.0 ** (-126 if x.type is ir.F32 else -1022)
    is_negative = b.op("lt", b.op("bitcast", x, type=ir.SIGNED[x.type.bits]), 0)
    by_size = (
        b.op("eq", size, 0),
        b.op("and", b.op("lt", 0, size), b.op("lt", size, least)),
        b.op("and", b.op("le", least, size), b.op("lt", size, float("inf"))),
        b.op("eq", size, float("inf")),
    )
    found = [b.op("ne", x, x)] if wanted.value & 3 else []
    for step, is_of_size in enumerate(
        by_size
    ):  # Bit 5 is -0 and bit 6 is +0; the rest lie outside.
        negative, positive = (
            ir.const(ir.BOOL, wanted.value >> n & 1) for n in (5 - step, 6 + step)
        )
        found.append(b.op("and", is_of_size, b.op("select", is_negative, negative, positive)))
    return [b.any(found)]


def _whole_and_fraction(call: Call) -> Results:
    b, (x,) = call.b, call.words()
    whole = b.op("trunc", x)
    return [
        b.op("copysign", b.op("select", b.op("eq", whole, x), 0, b.op("sub", x, whole)), x),
        whole,
    ]


_RULES: dict[str, Rule] = {
    **dict.fromkeys(_HINTS, lambda call: []),
    **dict.fromkeys(("expect", "expect.with.probability", "launder.invariant.group"), _first),
    **dict.fromkeys(("nvvm.barrier.cta.sync.all", "nvvm.barrier.cta.sync.aligned.all"), _barrier),
    **dict.fromkeys(("trap", "debugtrap", "ubsantrap"), reports.RULES["trap"]),
    **{
        f"nvvm.read.ptx.sreg.{register}.{letter}": partial(_coordinate, name, axis)
        for register, name in _COORDINATES.items()
        for axis, letter in enumerate("xyz")
    },
    **{
        name + suffix: partial(_in_bulk, name)
        for name in ("memcpy", "memmove", "memset")
        for suffix in ("", ".inline")
    },
    **{name: partial(_on_bits, name) for name in "ctpop ctlz cttz bitreverse bswap".split()},
    **{
        f"{sign}{name}.with.overflow": partial(_with_overflow, name, sign == "s")
        for name in ("add", "sub", "mul")
        for sign in "su"
    },
    **{f"s{name}": maths.RULES[name] for name in ("min", "max")},
    **{name: maths.RULES[name] for name in ("umin", "umax", "abs")},
    "fshl": partial(_funnel_shift, True),
    "fshr": partial(_funnel_shift, False),
    "is.fpclass": _is_in_classes,
    "modf": _whole_and_fraction,
    "is.constant": lambda call: [ir.FALSE],
    "stacksave": lambda call: call.frame.zeros(call.instruction.type),
    "invariant.start": lambda call: call.frame.zeros(call.instruction.type),
    "nvvm.exit": lambda call: call.b.emit("exit"),
    "nvvm.read.ptx.sreg.laneid": cooperation.RULES["laneid"],
    "nvvm.read.ptx.sreg.warpsize": lambda call: [integers.constant(WARP_SIZE, 32)],
}
