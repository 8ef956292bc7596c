"""In a large program, loads that go lane by lane share one function.

Each would else be some 90 instructions, and together most of LLVM's work.
"""

from __future__ import annotations

from functools import cache

from lanewise import ir
from lanewise.backends.cpu.llvm.assembler import Module
from lanewise.backends.cpu.planning.functions import FunctionPlan
from lanewise.backends.cpu.planning.memory.patterns import Pattern
from lanewise.ir.walk import repeated

_MOST_LOADS = 400  # In one function.


def outlined_loads(planned: FunctionPlan, module: Module) -> dict[ir.Op, ir.Op]:
    """A call in the place of each. Those in loops stay, since a call takes longer."""
    if len(planned.accesses) <= _MOST_LOADS and not module.is_large:
        return {}
    calls, in_loops = {}, repeated(planned.function.body)
    for op, plan in planned.accesses.items():
        is_sparse = plan.pattern in (Pattern.STRIDED, Pattern.GATHER)
        is_plain = not (plan.group or plan.permutation or plan.table)
        if op.name == "load" and is_sparse and is_plain and op not in in_loops:
            loader = _loader(op.args[0].type, plan.type)
            if planned.function is not loader:
                calls[op] = ir.Op("call", op.args, (), loader)
                calls[op].results = op.results
    return calls


@cache
def _loader(space: ir.Type, type: ir.Type) -> ir.Function:
    function = ir.Function("load", [ir.Value(space), ir.Value(ir.I64)])
    function.results = ir.Builder(function.body).emit("load", function.params, [type], ir.Element())
    return function
