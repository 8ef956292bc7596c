"""Copies the region of a butterfly for each distance that lies within a gang.

With `j` a constant, the lanes of `s[t ^ j]` or `s[t // j * 2 * j + t % j]` have a known
arrangement. The region itself serves the longer distances, for which they are contiguous.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.cpu.planning.fast_copies.copier import FoldingCopier
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.ir.fold import fold
from lanewise.ir.ops import PURE
from lanewise.ir.walk import defined_in, operations, size, used_in, walk
from lanewise.passes import driver
from lanewise.passes.analysis.affine import LaneForms
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code

_MAX_COPIED_SIZE = 800  # Statements, in all the copies of a kernel.
_ON_BITS = frozenset({"xor", "and", "or", "shr"})
_DIVISIONS = frozenset({"floordiv", "mod"})
_MAX_DEPTH = 8

# The value that the distance comes from, and what it is in each copy.
_Cases = tuple[ir.Value, list[ir.Const]]


def copy_for_short_periods(kernel: ir.Function, plan: Plan) -> ir.Function:
    statements = walk(kernel.body)
    stepped = {p for s in statements if isinstance(s, ir.Loop) for p in _doubled_or_halved(s)}
    suspects = {
        region: cuts
        for region in statements
        if isinstance(region, ir.Threads) and (cuts := _cuts(region, stepped))
    }
    if not suspects or plan.width == 1:
        return kernel
    forms, room = plan.lane_forms(kernel), _MAX_COPIED_SIZE
    chosen: dict[ir.Threads, _Cases] = {}
    for region, cuts in suspects.items():
        cases = _cases(region, cuts, forms, plan.width)
        if cases and (needed := len(cases[1]) * size(region.body)) <= room:
            chosen[region], room = cases, room - needed
    if not chosen:
        return kernel
    return driver.run(Pass.DEAD_CODE, remove_dead_code, _Copier(chosen).run(kernel))


def _doubled_or_halved(loop: ir.Loop) -> list[ir.Value]:
    steps = (ir.made_by(following, "mul", "shl", "shr", "floordiv") for following in loop.nexts)
    return [p for p, step in zip(loop.params, steps, strict=True) if step and step.args[0] is p]


def _cuts(region: ir.Threads, stepped: set[ir.Value]) -> dict[ir.Op, ir.Value]:
    """The operations that may split an index at a power of two, each with its operand for that."""
    ops = [op for op in operations(region.body) if op.name in _ON_BITS or op.name in _DIVISIONS]
    inner = defined_in(region.body) if ops else set()
    found = {}
    for op in ops:
        for period in op.args if op.name in ("xor", "and", "or") else op.args[1:]:
            chain = _chain(period)
            if isinstance(period, ir.Const) or not period.type.is_integer or chain[-1] in inner:
                continue
            is_shifted = any(ir.made_by(value, "shl", "shr") for value in chain)
            if op.name in _ON_BITS or is_shifted or chain[-1] in stepped:
                found[op] = period
    return found


def _chain(value: ir.Value) -> list[ir.Value]:
    """It, and the values that it follows from with only constants, back to the first."""
    chain = [value]
    while (op := chain[-1].op) and op.name in PURE and len(chain) < _MAX_DEPTH:
        sources = [arg for arg in op.args if not isinstance(arg, ir.Const)]
        if len(sources) != 1 or not sources[0].type.is_integer:
            break
        chain += sources
    return chain


def _evaluated(value: ir.Value, root: ir.Value, given: ir.Const) -> ir.Const | None:
    """What `value` is while `root` is `given`, if that decides it."""
    chain = _chain(value)
    if root not in chain:
        return None
    known: ir.Const | None = given
    for link in reversed(chain[: chain.index(root)]):
        assert link.op
        if known:
            args = [arg if isinstance(arg, ir.Const) else known for arg in link.op.args]
            known = fold(link.op.name, args, link.type)
    return known


def _cases(
    region: ir.Threads, cuts: dict[ir.Op, ir.Value], forms: LaneForms, width: int
) -> _Cases | None:
    offsets = (op.args[1] for op in operations(region.body) if op.name in ("load", "store"))
    regular = [offset for offset in offsets if forms.of(offset)]
    sources = reachable(regular, lambda v: v.op.args if v in forms.guessed and v.op else ())
    cut = next((op for op in cuts if op.results[0] in sources & forms.guessed.keys()), None)
    if cut is None:
        return None
    root, by_distance = _chain(cuts[cut])[-1], dict[int, ir.Const]()
    least, most = range_of(root)
    for number in range(min(most, 2 * width), max(least, 0) - 1, -1):
        period = _evaluated(cuts[cut], root, given := ir.const(root.type, number))
        distance = _distance(cut.name, period.type.wrap(period.value)) if period else 0
        is_better = number > 0 or distance not in by_distance  # 0 - 1 only looks like a mask.
        if 0 < distance < width and distance.bit_count() == 1 and is_better:
            by_distance[distance] = given
    return (root, list(by_distance.values())) if by_distance else None


def _distance(name: str, operand: int) -> int:
    if name == "shr":
        return 1 << operand if 0 <= operand < 32 else 0
    if name == "and":  # It keeps either the bits below the distance, or all others.
        return -operand if operand < 0 else operand + 1
    return operand


class _Copier(ir.Rewriter):
    keeps_ranges = True

    def __init__(self, chosen: dict[ir.Threads, _Cases]) -> None:
        super().__init__()
        self.chosen = chosen

    def threads(self, region: ir.Threads) -> None:
        if region not in self.chosen:
            super().threads(region)
            return
        driver.count(Pass.SHORT_PERIODS)
        b, (root, cases), done = self.b, self.chosen[region], ir.Block()
        outer = used_in([region]) - defined_in(region.body)
        with b.inside(done):
            for given in cases:
                folder = FoldingCopier(b)
                folder.values = {v: _evaluated(v, root, given) or self.value(v) for v in outer}
                with b.only_if(b.op("eq", self.value(root), given)):
                    folder.threads(region)
                    b.leave(done)
            super().threads(region)
            b.leave(done)
