"""Finds the loops whose turns may be reversed in any order."""

from __future__ import annotations

from collections import Counter

from lanewise import ir
from lanewise.gradients.analysis.activity import Activity, Flows
from lanewise.gradients.analysis.ownership import Ownership
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import contains, exits, operands, operations, walk
from lanewise.passes.analysis.flow import reachable
from lanewise.passes.analysis.loops import only_counter

_ADDENDS = {"add": (0, 1), "sub": (0,), "fma": (2,)}


def strides_over_grid(loop: ir.Loop) -> bool:
    """The CPU runs such a loop in tiles, as long as it keeps the form that its source gave it."""
    counter = only_counter(loop)
    origins = reachable([counter.step] if counter else [], lambda v: v.op.args if v.op else ())
    return any(ir.made_by(value, "grid_dim") for value in origins)


def has_independent_turns(loop: ir.Loop, flows: Flows, activity: Activity) -> bool:
    """Whether no turn's gradient depends on another's. The loop may still sum into a variable."""
    if contains(loop.body, SYNC):
        return False
    for op in operations(loop.body):
        if op.name in ("store", "atomic") and (memory := flows.memory(op)) in activity.shadowed:
            if not isinstance(memory, int):
                return False
            is_summed = all(_is_sum(access) for access in flows.accesses[memory])
            if not is_summed and flows.windows[memory].ownership is not Ownership.ONCE:
                return False
    inner = (s for s in walk(loop.body) if s not in exits(loop))
    uses = Counter([*loop.nexts, *(value for s in inner for value in operands(s))])

    def only_adds_to(param: ir.Value, value: ir.Value) -> bool:
        addends = [value.op.args[n] for n in _ADDENDS.get(value.op.name, ())] if value.op else []
        return uses[value] == 1 and (value is param or any(only_adds_to(param, v) for v in addends))

    pairs = zip(loop.params, loop.nexts, strict=True)
    return all(only_adds_to(*pair) for pair in pairs if pair[0] in activity.active)


def _is_sum(access: ir.Op) -> bool:
    return access.name == "atomic" and access.update.kind in ("add", "sub")
