"""Turns the device arrays that a kernel captures into parameters, after its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise import ir
from lanewise.ir.walk import all_operations, functions
from lanewise.language.launch_time import Captured
from lanewise.passes.analysis.provenance import Provenance


def pass_captured_arrays(kernel: ir.Kernel) -> tuple[ir.Kernel, list[Captured]]:
    """The kernel that also takes each captured array whose items it uses, and those arrays."""
    every, own = _captured_in(kernel.function), len(kernel.function.params)
    positions = Provenance(_with_pointers(kernel.function, every)).used_parameters()
    used = [captured for n, captured in enumerate(every, own) if n in positions]
    params = ir.Parameters()
    for captured in used:
        captured.type.receive(params.declare)
    function = _with_pointers(kernel.function, used)
    renamer = ir.Rewriter()
    renamer.bind(function.params[own:], [p for p in params if p.role is ir.Role.POINTER])
    function = renamer.run(function)
    function.params = (*kernel.function.params, *params)
    function.may_fuse = kernel.function.may_fuse
    return kernel._replace(function=function), used


def _captured_in(root: ir.Function) -> list[Captured]:
    """One for each array, under the name by which the source reads or writes it."""
    found: dict[int, Captured] = {}
    for op in all_operations(root):
        if isinstance(op.attr, Captured):
            found.setdefault(id(op.attr.array), op.attr)
        elif op.name in ("load", "store") and op.element.array_name:
            source = op.args[0].op
            if source and isinstance(source.attr, Captured):
                found[id(source.attr.array)] = replace(source.attr, name=op.element.array_name)
    return list(found.values())


def _with_pointers(root: ir.Function, arrays: Sequence[Captured]) -> ir.Function:
    takers = {function for function in functions(root) if _captured_in(function)}

    class Passer(ir.Rewriter):
        def run(self, function: ir.Function) -> ir.Function:
            taken = arrays if function in takers else ()
            self.pointers = {id(captured.array): ir.Value(ir.GLOBAL) for captured in taken}
            copy = super().run(function)
            copy.params += tuple(self.pointers.values())
            copy.may_fuse = function.may_fuse
            return copy

        def op(self, op: ir.Op) -> None:
            if isinstance(op.attr, Captured):
                pointer = self.pointers.get(id(op.attr.array), ir.const(ir.GLOBAL, 0))
                self.bind(op.results, [pointer])
            elif op.name == "call" and op.callee in takers:
                args = [*self.mapped(op.args), *self.pointers.values()]
                types = [result.type for result in op.results]
                self.bind(op.results, self.b.emit("call", args, types, op.attr))
            else:
                super().op(op)

    return ir.rewrite_all(root, lambda function: Passer().run(function))
