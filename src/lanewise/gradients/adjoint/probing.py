"""A kernel that makes another's loads from one window twice, and compares them."""

from __future__ import annotations

from lanewise import ir
from lanewise.gradients.adjoint.forward import Sweep
from lanewise.gradients.adjoint.kernel import Adjoint, with_parameters
from lanewise.gradients.adjoint.pruning import Needs
from lanewise.gradients.adjoint.workspace import Copy, Request, Workspace
from lanewise.gradients.analysis.activity import Flows
from lanewise.ir.walk import contains


class Changed(Exception):
    """A probe has found an item that differs from its mirror."""


def _bits(b: ir.Builder, value: ir.Value) -> ir.Value:
    type = value.type
    return b.pure("bitcast", [value], ir.UNSIGNED[type.bits]) if type.is_float else value


def probe_for(flows: Flows, request: Request, window: int) -> Adjoint | None:
    """None if the addresses depend on what the kernel writes to its arguments."""
    work, fault = Workspace(flows, request), ir.Fault(Changed, "", None, args=())

    class Probing(Sweep):
        def op(self, op: ir.Op) -> None:
            b = self.b
            if op.name == "check":  # The launch has not been made, so no index is known to be good.
                work.emit_for([None], "check", self.mapped(op.args), (), op.attr)
                return
            super().op(op)
            if op.name == "load" and flows.memory(op) == window:
                own = self.value(op.results[0])
                other = work.load(work.cell(Copy.MIRROR, op, self.value(op.args[1])), own.type)
                differs = b.op("ne", _bits(b, own), _bits(b, other))
                work.store(flag, b.op("or", work.load(flag, ir.BOOL), differs))

    # With only one test, at the end, the loads can be made together as the kernel's own are.
    flag = work.declare(ir.Allocation(ir.LOCAL, 1)), ir.const(ir.I64, 0)
    work.store(flag, ir.FALSE)
    Probing(work).body(flows.kernel.body)
    work.emit_for([None], "check", [work.b.op("not", work.load(flag, ir.BOOL))], (), fault)
    probe = with_parameters(work, [Needs(work.b.body, (), work.serves).pruned(work.b.body)[0]])
    is_plain = all(copy in (Copy.BEFORE, Copy.MIRROR) for copy, _ in probe.memories)
    return (
        probe if is_plain and not contains(probe.functions[0].body, {"atomic", "extern"}) else None
    )
