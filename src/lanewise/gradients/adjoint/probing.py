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
                both_are_nan = b.op("and", b.op("ne", own, own), b.op("ne", other, other))
                is_same = b.op("or", b.op("eq", own, other), both_are_nan)
                work.emit_for([None], "check", [is_same], (), fault)

    Probing(work).body(flows.kernel.body)
    probe = with_parameters(work, [Needs(work.b.body, (), work.serves).pruned(work.b.body)[0]])
    is_plain = all(copy in (Copy.BEFORE, Copy.MIRROR) for copy, _ in probe.memories)
    return (
        probe if is_plain and not contains(probe.functions[0].body, {"atomic", "extern"}) else None
    )
