"""The base of the passes that turn cells of memory into values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypeVar

from lanewise.ir.nodes import Block, Break, Loop, Statement, Value
from lanewise.ir.rewriter import Rewriter

_Variable = TypeVar("_Variable")


class VariableRewriter(Rewriter, Generic[_Variable]):
    """Keeps variables in SSA form while a subclass reads and sets their `contents`.

    Those that a block or a loop sets become more of its results or parameters.
    """

    def __init__(self) -> None:
        super().__init__()
        self.contents: dict[_Variable, Value] = {}
        self.passed: dict[Block, list[_Variable]] = {}  # By the copy of each open block.

    def set_in(self, body: Sequence[Statement]) -> list[_Variable]:
        """The variables that these statements may set."""
        raise NotImplementedError

    def held(self, variables: list[_Variable]) -> list[Value]:
        return [self.contents[variable] for variable in variables]

    def new_block(self, model: Block, variables: list[_Variable]) -> Block:
        """One with the results of `model`, followed by the variables."""
        copy = Block([Value(value.type) for value in (*model.results, *self.held(variables))])
        self.passed[copy] = variables
        return copy

    def end_block(self, copy: Block) -> Sequence[Value]:
        """Gives the results that are not variables."""
        variables = self.passed.pop(copy)
        own = len(copy.results) - len(variables)
        self.contents.update(zip(variables, copy.results[own:], strict=True))
        return copy.results[:own]

    def go_to(self, copy: Block, args: Sequence[Value], when: Value) -> None:
        self.b.leave(copy, [*args, *self.held(self.passed[copy])], when)

    def block(self, block: Block) -> None:
        copy = self.blocks[block] = self.new_block(block, self.set_in(block.body))
        with self.b.inside(copy):
            self.body(block.body)
        self.bind(block.results, self.end_block(copy))

    def leave(self, jump: Break) -> None:
        self.go_to(self.blocks[jump.target], self.mapped(jump.args), self.value(jump.condition))

    def loop(self, loop: Loop) -> None:
        variables, own = self.set_in(loop.body), len(loop.params)
        copy = Loop(self.mapped(loop.args) + self.held(variables), self.b.loc)
        with self.b.inside(copy):
            self.bind(loop.params, copy.params[:own])
            self.contents.update(zip(variables, copy.params[own:], strict=True))
            self.body(loop.body)
            if not self.b.ended:
                copy.nexts = (*self.mapped(loop.nexts), *self.held(variables))
