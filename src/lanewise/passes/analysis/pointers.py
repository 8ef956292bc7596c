"""Which of a kernel's arrays a pointer may belong to, and so which ones it uses or writes.

Each function is summed up in terms of its own parameters, so a helper that is called on an input
and on an output does not mix the two up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from lanewise import ir
from lanewise.ir.walk import functions, operations, walk

Positions = frozenset[int]  # Among a function's parameters.


class Pointers:
    def __init__(self, root: ir.Function) -> None:
        self._root = root
        self._ops = {function: list(operations(function.body)) for function in functions(root)}
        self._merged = {function: _merged_pointers(function) for function in self._ops}
        self._returned: dict[ir.Function, list[Positions]] = {
            function: [frozenset()] * len(function.results) for function in self._ops
        }
        before = None
        while before != self._returned:  # Recursion needs more than one round.
            before = dict(self._returned)
            for function in self._ops:
                self._returned[function] = [self.origins(function, [r]) for r in function.results]

    def origins(self, function: ir.Function, values: Iterable[ir.Value]) -> Positions:
        """The parameters of `function` that any of these pointers of its own may be."""
        seen: set[ir.Value] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in seen or not value.type.is_pointer:
                continue
            seen.add(value)
            if value.op is None:
                pending += self._merged[function].get(value, ())
            elif value.op.name == "call":
                returned = self._returned[value.op.callee][value.op.results.index(value)]
                pending += (value.op.args[position] for position in returned)
            else:
                pending += value.op.args
        return frozenset(n for n, param in enumerate(function.params) if param in seen)

    def written(self) -> Positions:
        """The kernel's parameters through which it may change memory."""
        found = self._reaching(lambda op: op.args if _may_write(op) else ())
        if any(_makes_pointer(op) for ops in self._ops.values() for op in ops):
            found |= self._reaching(lambda op: op.args if _takes_address(op) else ())
        return found

    def used(self) -> Positions:
        """The kernel's pointer parameters that it does more with than to hand them on."""
        return self._reaching(lambda op: () if op.name == "select" else op.args)

    def _reaching(self, operands: Callable[[ir.Op], Sequence[ir.Value]]) -> Positions:
        """The kernel's parameters that may end up among the chosen operands of an operation."""
        found: dict[ir.Function, Positions] = dict.fromkeys(self._ops, frozenset())
        before = None
        while before != found:
            before = dict(found)
            for function, ops in self._ops.items():
                rows = (
                    [op.args[n] for n in found[op.callee]] if op.name == "call" else operands(op)
                    for op in ops
                )
                found[function] = self.origins(function, (value for row in rows for value in row))
        return found[self._root]


def _merged_pointers(function: ir.Function) -> dict[ir.Value, list[ir.Value]]:
    """What each result of a block and each parameter of a loop may be."""
    merged: dict[ir.Value, list[ir.Value]] = {}
    for s in walk(function.body):
        if isinstance(s, ir.Break):
            pairs = zip(s.target.results, s.args, strict=True)
        elif isinstance(s, ir.Loop):
            pairs = zip(s.params * 2, s.args + s.nexts, strict=True)
        else:
            continue
        for target, source in pairs:
            if target.type.is_pointer:
                merged.setdefault(target, []).append(source)
    return merged


def _may_write(op: ir.Op) -> bool:
    if op.name == "atomic":  # An `or` with 0 is how an atomic load is spelt.
        return op.update.kind != "or" or op.args[2] is not ir.const(op.args[2].type, 0)
    return op.name in ("store", "extern")


def _makes_pointer(op: ir.Op) -> bool:
    is_cast = op.name in ("cast", "bitcast")
    return is_cast and op.results[0].type.is_pointer and not op.args[0].type.is_pointer


def _takes_address(op: ir.Op) -> bool:
    return op.name in ("cast", "bitcast") and not op.results[0].type.is_pointer
