"""Checks for the first operation that makes a NaN or an infinity from finite operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise import ir
from lanewise.ir.ops import LIBRARY_MATH
from lanewise.ir.reporting import Chain
from lanewise.ir.walk import all_operations
from lanewise.language.dtypes import halves
from lanewise.passes import driver
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.fuse import fuse_multiply_add

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "mod": "%"}
_MAY_MAKE_ONE = {*_SYMBOLS, *LIBRARY_MATH, "sqrt", "fma", "cast"}
_EXPONENT_BITS = {32: 0xFF << 23, 64: 0x7FF << 52}
_MAX_SHOWN_OPERANDS = 8


class NotFinite(Exception):
    """Holds a template of the operation, its chain, the rank, the block, the result, operands."""


def fused(kernel: ir.Kernel) -> ir.Kernel:
    """A check is one more use of a product, which would keep it from being fused later."""
    function = driver.run(Pass.FUSE, ir.rewrite_all, kernel.function, fuse_multiply_add)
    return kernel._replace(function=function)


def is_routine(function: ir.Function) -> bool:
    """Whether it is a function of numbers from our library, which counts as one operation.

    Inside, it may well overflow on the way to a finite result.
    """
    has_pointers = any(param.type.is_pointer for param in function.params)
    return not has_pointers and not any(op.loc for op in all_operations(function))


def _template(op: ir.Op, count: int) -> str:
    if op.name == "call":
        return f"{op.callee.name.strip('_')}({', '.join(['{}'] * count)})"
    if op.name == "atomic":
        return f"atomic.{op.update.kind} of {{1}} to {{0}}"
    if op.name == "fma":
        return "{} * {} + {}"
    if op.name in _SYMBOLS:
        return f"{{}} {_SYMBOLS[op.name]} {{}}"
    return f"{'float32' if op.name == 'cast' else op.name}({', '.join(['{}'] * count)})"


def _is_finite(b: ir.Builder, value: ir.Value) -> ir.Value:
    """It asks the bits, which `fastmath` assumes nothing about."""
    bits = b.op("bitcast", value, type=ir.UNSIGNED[value.type.bits])
    exponent = _EXPONENT_BITS[value.type.bits]
    return b.op("ne", b.op("and", bits, exponent), exponent)


class FiniteChecks:
    """Its `faults` are numbered from `first_number`."""

    def __init__(self, first_number: int) -> None:
        self.first_number = first_number
        self.faults: list[ir.Fault] = []

    def check(
        self,
        b: ir.Builder,
        op: ir.Op,
        copied: Callable[[Sequence[ir.Value]], list[ir.Value]],
        chain: Chain,
        block_number: Callable[[], ir.Value],
    ) -> None:
        """Emits the check that follows the copy of `op`, if it needs one."""
        results = copied([result for result in op.results if result.type.is_float])
        template = None
        if op.name == "cast" and (rounding := halves.narrowed(op.results[0])):
            half, original = rounding
            template = "float16({})" if half is halves.float16 else "bfloat16({})"
            operands, results = copied([original]), [halves.widen(b, half, *copied(op.results))]
        elif not results or (op.name == "cast" and op.args[0].type is not ir.F64):
            return
        elif op.name == "atomic" and op.update.kind in ("add", "sub"):
            operands = [*results, *copied(op.args[2:])]
            results = [b.op(op.update.kind, *operands)]
        elif op.name in _MAY_MAKE_ONE or (op.name == "call" and is_routine(op.callee)):
            operands = copied(op.args)
        else:
            return
        if not operands:  # It is a constant that was asked for.
            return
        is_inherited = b.op("not", b.all(_is_finite(b, v) for v in operands if v.type.is_float))
        shown = operands[:_MAX_SHOWN_OPERANDS]
        template = template or _template(op, len(shown))
        for result in results:
            values = [b.thread_rank(), block_number(), result, *shown]
            args = template, chain, *map(ir.Reported, range(len(values)))
            fault = ir.Fault(NotFinite, "", chain[0] if chain else None, args=args)
            fault.types = tuple(value.type for value in values)
            fault.number = self.first_number + len(self.faults)
            self.faults.append(fault)
            b.emit("check", [b.op("or", is_inherited, _is_finite(b, result)), *values], (), fault)
