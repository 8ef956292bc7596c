"""Appends statements to a body, folding constants on the way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from lanewise.ir import identities
from lanewise.ir.attributes import Location
from lanewise.ir.fold import fold
from lanewise.ir.nodes import (
    FALSE,
    TRUE,
    Attribute,
    Block,
    Break,
    Const,
    Loop,
    Op,
    Statement,
    Threads,
    Value,
    const,
)
from lanewise.ir.ops import COMMUTATIVE, COMPARISONS
from lanewise.ir.types import BOOL, I64, Type
from lanewise.ir.walk import ends

Operand = Value | int | float  # A Python number takes the type of the operation.


class Builder:
    def __init__(self, body: list[Statement]) -> None:
        self.body = body
        self.root = body  # The whole function so far, for analyses that run while it is built.
        self.loc: Location | None = None

    @property
    def ended(self) -> bool:
        """Whether control cannot reach the insertion point."""
        return bool(self.body) and type(self.body[-1]) is not Op and ends(self.body)

    def emit(
        self,
        name: str,
        args: Sequence[Value] = (),
        types: Sequence[Type] = (),
        attr: Attribute = None,
    ) -> tuple[Value, ...]:
        """Appends any operation as it stands."""
        op = Op(name, args, types, attr, self.loc)
        self.body.append(op)
        return op.results

    def op(self, name: str, *operands: Operand, type: Type | None = None) -> Value:
        """The value of a pure operation. `type` is needed only by casts."""
        own = type or I64
        for operand in operands[name == "select" :]:
            if isinstance(operand, Value):
                own = operand.type
                break
        args = [v if isinstance(v, Value) else const(own, v) for v in operands]
        return self.pure(name, args, type or (BOOL if name in COMPARISONS else own))

    def pure(self, name: str, args: list[Value], result: Type) -> Value:
        if isinstance(args[0], Const):
            constants = [arg for arg in args if isinstance(arg, Const)]
            if len(constants) == len(args) and (folded := fold(name, constants, result)):
                return folded
            if name in COMMUTATIVE:
                args.reverse()
        return identities.reduce(self, name, args, result) or self.emit(name, args, (result,))[0]

    def cast(self, value: Value, type: Type) -> Value:
        if value.type is type:
            return value
        return self.op("ne", value, 0) if type is BOOL else self.op("cast", value, type=type)

    def all(self, conditions: Iterable[Value]) -> Value:
        return self._reduce("and", TRUE, conditions)

    def any(self, conditions: Iterable[Value]) -> Value:
        return self._reduce("or", FALSE, conditions)

    def product(self, factors: Iterable[Value]) -> Value:
        return self._reduce("mul", const(I64, 1), factors)

    def _reduce(self, name: str, result: Value, operands: Iterable[Value]) -> Value:
        for operand in operands:
            result = self.op(name, result, operand)
        return result

    def coordinate(self, name: str, axis: int) -> Value:
        return self.emit(name, (), (I64,), axis)[0]

    def thread_rank(self) -> Value:
        """The thread's position in its block, in CUDA's linear order."""
        rank = self.coordinate("thread_idx", 2)
        for axis in (1, 0):
            rows = self.op("mul", rank, self.coordinate("block_dim", axis))
            rank = self.op("add", rows, self.coordinate("thread_idx", axis))
        return rank

    def leave(self, target: Block, args: Sequence[Value] = (), when: Value = TRUE) -> None:
        if when is not FALSE:
            self.body.append(Break(target, when, args, self.loc))

    @contextmanager
    def into(self, body: list[Statement]) -> Iterator[None]:
        outer, self.body = self.body, body
        try:
            yield
        finally:
            self.body = outer

    def inside(self, statement: Block | Loop | Threads) -> AbstractContextManager[None]:
        """Appends `statement`, and builds into its body meanwhile."""
        self.body.append(statement)
        return self.into(statement.body)

    @contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        block = Block()
        with self.inside(block):
            self.leave(block, when=self.op("not", condition))
            yield
            if not self.ended:
                self.leave(block)
