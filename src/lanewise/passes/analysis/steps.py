"""By how much a loop's integers move in each iteration, however the step is spelled."""

from __future__ import annotations

from lanewise import ir
from lanewise.ir.ops import PURE
from lanewise.ir.walk import defined_in, operations
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import range_of

LONG_STEP = 64  # Below this, the accesses of a gang's iterations are close together.
_FEW_BLOCKS = 4
_PASS_ON = frozenset({"add", "sub", "neg", "cast", "wrap", "min", "max", "select"})


class Steps:
    """`of` has what each iteration adds to an induction variable, modulo the variable's type.

    A step is the same in every iteration, but the loop itself may compute it, in a wider type.
    """

    def __init__(self, loop: ir.Loop) -> None:
        self.loop, self._changing = loop, defined_in([loop])
        self._invariant: dict[ir.Value, ir.Op] = {}
        for op in operations(loop.body):
            if op.name in PURE and self._changing.isdisjoint(op.args):
                self._changing.difference_update(op.results)
                self._invariant[op.results[0]] = op
        pairs = zip(loop.params, loop.nexts, strict=True)
        self.of = {param: step for param, then in pairs if (step := self._step(param, then))}

    def _step(self, param: ir.Value, following: ir.Value) -> ir.Value | None:
        def uncast(value: ir.Value) -> ir.Value:
            while (cast := ir.made_by(value, "cast")) and keeps_bits(cast.args[0]):
                value = cast.args[0]
            return value

        def keeps_bits(value: ir.Value) -> bool:
            return value.type.is_integer and value.type.bits >= param.type.bits

        total = ir.made_by(uncast(following), "add") if param.type.is_integer else None
        for moving, step in (total.args, total.args[::-1]) if total else ():
            if uncast(moving) is param and step not in self._changing:
                return step
        return None

    def is_invariant(self, value: ir.Value) -> bool:
        return value not in self._changing

    def before_loop(self, step: ir.Value, copier: ir.Rewriter) -> ir.Value:
        """Computes a step, or another invariant value, in front of the loop's copy."""
        needed = reachable([step], lambda v: v.op.args if v.op and v in self._invariant else ())
        copier.body([op for value, op in self._invariant.items() if value in needed])
        return copier.value(step)

    def long_advances(self) -> dict[ir.Value, int]:
        """The integers that usually move by `LONG_STEP` or more, and by how much at least."""
        advances = {param: _least_size(step) for param, step in self.of.items()}
        for op in operations(self.loop.body):
            moving = [advances[arg] for arg in op.args if arg in advances]
            if moving and op.name in _PASS_ON:
                advances[op.results[0]] = max(moving)
            elif moving and op.name == "and" and _keeps_low_bits(op.args[1], moving[0]):
                advances[op.results[0]] = moving[0]
            elif len(moving) == 1 and op.name == "mul":
                factor = op.args[op.args[0] in advances]
                advances[op.results[0]] = moving[0] * _least_size(factor)
            elif op.name == "shl" and op.args[0] in advances:
                advances[op.results[0]] = moving[0] << min(_least_size(op.args[1]), 64)
        return {value: advance for value, advance in advances.items() if advance >= LONG_STEP}


def is_long(step: ir.Value) -> bool:
    return _least_size(step) >= LONG_STEP


def _keeps_low_bits(mask: ir.Value, step: int) -> bool:
    """Whether it is all ones, with room for several steps."""
    is_wide = isinstance(mask, ir.Const) and mask.value >= _FEW_BLOCKS * step
    return is_wide and (range_of(mask)[1] + 1).bit_count() == 1


def _least_size(value: ir.Value, depth: int = 6) -> int:
    """It takes a launch to be of a usual size, and a count of threads not to overflow."""
    low, high = range_of(value)
    size = max(low, -high, 0)
    if extent := ir.made_by(value, "block_dim", "grid_dim"):
        return LONG_STEP if extent.name == "block_dim" else _FEW_BLOCKS
    if depth and (op := ir.made_by(value, "mul", "cast", "neg")):
        first, *others = (_least_size(arg, depth - 1) for arg in op.args)
        return max(size, first * others[0] if others else first)
    return size
