"""Calls out of generated code, lane by lane: to libm, to the runtime, and to print."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import zip_longest

from lanewise import ir
from lanewise.backends.cpu.codegen.arithmetic import element_of
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.values import Affine
from lanewise.backends.cpu.codegen.worker import WORKER, to_word
from lanewise.backends.cpu.llvm.assembler import Reg, i64
from lanewise.backends.cpu.maths import FORMULAS

_BYTE_CODE = "%.1s"  # Unlike %c, it writes nothing for a 0.
_EACH_BYTE = bytes(range(256))


def library(gang: Gang, op: ir.Op) -> Reg | None:
    name = f"{op.name}f" if op.results[0].type is ir.F32 else op.name
    result = _in_each_lane(gang, op, name)
    if op.name in FORMULAS:  # Few arguments come here, so registers should be saved only then.
        gang.a.module.declarations[name] += " cold"
    return result


def extern(gang: Gang, op: ir.Op) -> Reg | None:
    if op.symbol.takes_gangs:
        _for_the_gang(gang, op)
        return None
    return _in_each_lane(gang, op, op.symbol.name, WORKER)


def _for_the_gang(gang: Gang, op: ir.Op) -> None:
    """One call if all operands are affine in the lane. Otherwise each lane is a gang of one."""
    a, values = gang.a, gang.values

    def call(lanes: Reg, operands: Iterable[Affine]) -> None:
        words = [word for first, stride, _ in operands for word in (first, stride)]
        registers = (word if isinstance(word, Reg) else i64(word) for word in words)
        a.call(op.symbol.name, "void", 0, WORKER, lanes, *registers)

    def alone(lane: Reg, *items: Reg) -> None:
        call(i64(1), (Affine(item, 0) for item in items))

    def lane_by_lane() -> None:
        gang.each_lane([values.scalar_or_vector(arg) for arg in op.args], alone)

    held = [Affine(values.first(v), 0) if values.is_uniform(v) else values.get(v) for v in op.args]
    affine = [each for each in held if isinstance(each, Affine)]
    if len(affine) < len(held):
        lane_by_lane()
        return
    active = i64(1) if gang.width == 1 else a.resize(gang.masks.current.bits, 64, False)
    are_valid = a.all(*(each.valid for each in affine))
    values.choose(are_valid, partial(call, active, affine), lane_by_lane, "likely")


def _in_each_lane(gang: Gang, op: ir.Op, name: str, *leading: Reg) -> Reg | None:
    element = element_of(op.results[0].type) if op.results else "void"

    def step(lane: Reg, *args: Reg) -> Reg | None:
        result = gang.a.call(name, element, 0, *leading, *args)
        return result if op.results else None

    args = [gang.values.scalar_or_vector(arg) for arg in op.args]
    once = gang.width == 1 or (op.name != "extern" and not any(arg.lanes for arg in args))
    return step(i64(0), *args) if once else gang.each_lane(args, step)


def print_line(gang: Gang, op: ir.Op) -> None:
    a, types = gang.a, [arg.type for arg in op.args]

    def string(text: str) -> Reg:
        return a.module.constant(text.encode(errors="replace") + b"\0", key=object())

    usual = map(_printf_code, op.format.texts, types)
    codes = [*(own or code for code, own in zip_longest(usual, op.format.codes)), ""]
    texts = (text.removesuffix("\0").replace("%", "%%") for text in op.format.texts)
    template = string("".join(map(str.__add__, texts, codes)))
    a.module.declarations["dprintf"] = "declare i32 @dprintf(i32, ptr, ...)"

    def passed(item: Reg, type: ir.Type, code: str) -> Reg:
        if code == _BYTE_CODE:
            return a.address(a.module.constant(_EACH_BYTE, _EACH_BYTE), to_word(a, item, type))
        if type is ir.BOOL:
            return a.select(a.compare("ne", item, 0), string("True"), string("False"))
        return a.cast("fpext", item, "double") if type.is_float else to_word(a, item, type)

    def step(lane: Reg, *items: Reg) -> None:
        listed = ", ".join(map(str, (template, *map(passed, items, types, codes))))
        a.value("i32", 0, f"call i32 (i32, ptr, ...) @dprintf(i32 1, {listed})")

    args = [gang.values.scalar_or_vector(arg) for arg in op.args]
    args = [a.resize(arg, 8, False) if arg.element == "i1" else arg for arg in args]
    if gang.width == 1:
        step(i64(0), *args)
    else:
        gang.each_lane(args, step)


def _printf_code(text_before: str, type: ir.Type) -> str:
    if text_before.endswith("\0"):
        return _BYTE_CODE
    if type.is_integer:
        return "%lld" if type.signed else "%llu"
    return "%f" if type.is_float else "%s"
