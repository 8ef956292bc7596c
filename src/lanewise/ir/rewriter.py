"""The base of every pass: copies a function through a builder. Passes never edit in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.ir.builder import Builder
from lanewise.ir.nodes import Block, Break, Function, Loop, Op, Statement, Threads, Value, const
from lanewise.ir.ops import PURE
from lanewise.ir.walk import callees, ends, functions, operations


class Rewriter:
    """Subclasses override the method of the statement that they change.

    A value or block with no entry in `values` or `blocks` stands for itself.
    """

    keeps_ranges = False  # Safe only if no operation is moved or merged with another.

    def __init__(self, builder: Builder | None = None) -> None:
        self.b = builder or Builder([])
        self.values: dict[Value, Value] = {}
        self.blocks: dict[Block, Block] = {}

    def run(self, function: Function) -> Function:
        copy = Function(function.name, function.params)
        copy.origin = function.origin
        self.body(function.body)
        copy.body = self.b.body
        never_returns = [const(value.type, 0) for value in function.results]
        copy.results = tuple(never_returns if self.b.ended else self.mapped(function.results))
        return copy

    def mapped(self, values: Sequence[Value]) -> list[Value]:
        return list(map(self.values.get, values, values))

    def value(self, value: Value) -> Value:
        return self.values.get(value, value)

    def bind(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        for before, after in zip(old, new, strict=True):
            self.values[before] = after
            if self.keeps_ranges and after.range is None:
                after.range = before.range

    def body(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Op):
                self.b.loc = statement.loc or self.b.loc
                self.op(statement)
            else:
                self.control(statement)
            built = self.b.body
            if built and type(built[-1]) is not Op and ends(built):  # `Builder.ended`, but quicker.
                return

    def control(self, statement: Block | Break | Loop | Threads) -> None:
        if isinstance(statement, Block):
            self.block(statement)
        elif isinstance(statement, Threads):
            self.threads(statement)
        else:
            self.b.loc = statement.loc or self.b.loc
            if isinstance(statement, Break):
                self.leave(statement)
            else:
                self.loop(statement)

    def op(self, op: Op) -> None:
        args = self.mapped(op.args)
        if args and op.name in PURE and not self.keeps_ranges:
            self.values[op.results[0]] = self.b.pure(op.name, args, op.results[0].type)
        else:
            types = [result.type for result in op.results]
            self.bind(op.results, self.b.emit(op.name, args, types, op.attr))

    def block(self, block: Block) -> None:
        copy = self.blocks[block] = Block([Value(v.type, v.name) for v in block.results])
        with self.b.inside(copy):
            self.body(block.body)
        self.bind(block.results, copy.results)

    def threads(self, threads: Threads) -> None:
        copy = Threads(threads.limit and self.value(threads.limit))
        copy.rows, copy.row_limit, copy.width = threads.rows, threads.row_limit, threads.width
        with self.b.inside(copy):
            self.body(threads.body)

    def leave(self, jump: Break) -> None:
        target = self.blocks.get(jump.target, jump.target)
        self.b.leave(target, self.mapped(jump.args), self.value(jump.condition))

    def loop(self, loop: Loop) -> None:
        copy = Loop(self.mapped(loop.args), self.b.loc)
        with self.b.inside(copy):
            self.bind(loop.params, copy.params)
            self.body(loop.body)
            if not self.b.ended:
                copy.nexts = tuple(self.mapped(loop.nexts))


def rewrite_all(root: Function, rewrite: Callable[[Function], Function]) -> Function:
    """Applies a pass to `root` and to each function that it calls. The pass must copy calls."""
    copies = {function: rewrite(function) for function in functions(root)}
    for copy in copies.values() if len(copies) > 1 or callees(root) else ():
        for op in operations(copy.body):
            if op.name == "call":
                op.attr = copies.get(op.callee, op.callee)
    return copies[root]
