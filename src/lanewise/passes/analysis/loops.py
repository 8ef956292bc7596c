"""Recognises induction variables, whether they were written with `for` or with `while`."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import ir
from lanewise.ir.walk import defined_in, exits, has_loop


class InductionVariable(NamedTuple):
    """A parameter with a fixed `step`, and a break that compares it with a fixed `stop`."""

    param: ir.Value
    start: ir.Value
    step: ir.Value
    stop: ir.Value
    exit: ir.Break
    is_plain: bool  # The break is exactly `if param >= stop`.


def step_of(loop: ir.Loop, param: ir.Value) -> ir.Value | None:
    """What each iteration adds to `param`."""
    op = ir.made_by(loop.nexts[loop.params.index(param)], "add")
    if op is None or param not in op.args or not param.type.is_integer:
        return None
    return op.args[op.args[0] is param]


def find_induction_variable(loop: ir.Loop) -> InductionVariable | None:
    inner = defined_in([loop])

    def search(jump: ir.Break, condition: ir.Value, depth: int) -> InductionVariable | None:
        if depth and (logic := ir.made_by(condition, "and", "or", "not", "select")):
            found = (search(jump, arg, depth - 1) for arg in logic.args)
            return next(filter(None, found), None)
        test = ir.made_by(condition, "lt", "le")
        for param, stop in (test.args, test.args[::-1]) if test else ():
            step = step_of(loop, param) if param in loop.params else None
            if test and step and step not in inner and stop not in inner:
                plain = condition is jump.condition and test.name == "le" and test.args[1] is param
                start = loop.args[loop.params.index(param)]
                return InductionVariable(param, start, step, stop, jump, plain)
        return None

    found = (search(s, s.condition, 3) for s in loop.body if isinstance(s, ir.Break))
    return next(filter(None, found), None)


def only_counter(loop: ir.Loop) -> InductionVariable | None:
    """That of a loop which counts up to a bound, and has no other way out."""
    counter = find_induction_variable(loop)
    is_plain = counter and counter.is_plain and counter.param.type is ir.I64
    return counter if counter and is_plain and exits(loop) == [counter.exit] else None


def is_innermost(loop: ir.Loop) -> bool:
    return not has_loop(loop.body)
