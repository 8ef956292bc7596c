"""Values, statements and functions.

A function's body is a list of statements in SSA form with lexical scope: a value is visible
from its definition to the end of the list that holds it. There are three kinds of control:

- `Block` runs its body once. The body never falls off its end; a `Break` leaves it and gives
  the block's results. Threads that leave at different times meet again after the block.
- `Break` leaves an enclosing block if its condition holds.
- `Loop` repeats its body until a `Break` leaves a block around it. It ends its own list.

So whatever leaves a branch or a loop passes through a block's results, which is exactly where
a vector back end has to blend lanes.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any

from lanewise.ir.attributes import (
    Allocation,
    Element,
    Fault,
    Format,
    Hint,
    Location,
    Mark,
    Scope,
    Symbol,
    TileCopy,
    Update,
)
from lanewise.ir.types import BOOL, F32, Type

Range = tuple[int, int]  # Both ends are included.
_serials = itertools.count()


class Value:
    """`op` defines it, unless it is a constant, a parameter or a block's result.

    `range` bounds an integer for every thread that executes its definition.
    """

    __slots__ = ("name", "op", "range", "serial", "type")

    def __init__(self, type: Type, name: str = "", op: Op | None = None) -> None:
        self.type = type
        self.name = name
        self.op = op
        self.range: Range | None = None
        self.serial = next(_serials)

    def __repr__(self) -> str:
        return f"%{self.name}.{self.serial}"


class Const(Value):
    """Made by `const`, so that equal constants are one object."""

    __slots__ = ("value",)
    value: Any

    def __repr__(self) -> str:
        return f"{self.type}({self.value})"


def const(type: Type, value: float) -> Const:
    """The constant of `type` nearest to `value`; integers wrap."""
    if type.is_float:
        return _float_const(type, struct.pack("d", _round_f32(value) if type is F32 else value))
    return _integer_const(type, bool(value) if type is BOOL else type.wrap(int(value)))


def _round_f32(value: float) -> float:
    if abs(value) >= 2.0**128 - 2.0**103:
        return value * float("inf")
    return float(struct.unpack("f", struct.pack("f", value))[0])


@cache
def _float_const(type: Type, bits: bytes) -> Const:
    constant = Const(type)
    (constant.value,) = struct.unpack("d", bits)
    return constant


@cache
def _integer_const(type: Type, value: int) -> Const:
    constant = Const(type)
    constant.value = value
    constant.range = (value, value)
    return constant


TRUE, FALSE = const(BOOL, True), const(BOOL, False)


class Op:
    """One operation of the table in `ops`. Its properties give `attr` under its own type."""

    __slots__ = ("args", "attr", "loc", "name", "results")

    def __init__(
        self,
        name: str,
        args: Sequence[Value],
        types: Sequence[Type],
        attr: Attribute = None,
        loc: Location | None = None,
    ) -> None:
        self.name = name
        self.args = tuple(args)
        if len(types) == 1:  # Most have one, and every pass makes them all anew.
            self.results: tuple[Value, ...] = (Value(types[0], "", self),)
        else:
            self.results = tuple([Value(type, "", self) for type in types])
        self.attr = attr
        self.loc = loc

    @property
    def axis(self) -> int:
        assert isinstance(self.attr, int)
        return self.attr

    @property
    def memory(self) -> Allocation:
        assert isinstance(self.attr, Allocation)
        return self.attr

    @property
    def callee(self) -> Function:
        assert isinstance(self.attr, Function)
        return self.attr

    @property
    def fault(self) -> Fault:
        assert isinstance(self.attr, Fault)
        return self.attr

    @property
    def element(self) -> Element:
        assert isinstance(self.attr, Element)
        return self.attr

    @property
    def update(self) -> Update:
        assert isinstance(self.attr, Update)
        return self.attr

    @property
    def format(self) -> Format:
        assert isinstance(self.attr, Format)
        return self.attr

    @property
    def symbol(self) -> Symbol:
        assert isinstance(self.attr, Symbol)
        return self.attr


class Block:
    __slots__ = ("body", "results", "serial")

    def __init__(self, results: Sequence[Value] = ()) -> None:
        self.body: list[Statement] = []
        self.results = tuple(results)
        self.serial = next(_serials)  # Values with a lower one were made before the block.


class Break:
    __slots__ = ("args", "condition", "loc", "target")
    results: tuple[Value, ...] = ()

    def __init__(
        self, target: Block, condition: Value, args: Sequence[Value], loc: Location | None = None
    ) -> None:
        self.target = target
        self.condition = condition
        self.args = tuple(args)
        self.loc = loc


class Loop:
    """`params` are `args` in the first iteration, and then the `nexts` of the one before."""

    __slots__ = ("args", "body", "loc", "nexts", "params")
    results: tuple[Value, ...] = ()

    def __init__(self, args: Sequence[Value], loc: Location | None = None) -> None:
        self.args = tuple(args)
        self.params = tuple([Value(arg.type) for arg in args])
        self.nexts: tuple[Value, ...] = self.params
        self.body: list[Statement] = []
        self.loc = loc


class Threads:
    """Runs its body for each thread of a block. It appears only once barriers are split.

    Threads whose index on the lane axis is `limit` or more would do nothing. The body does the
    work of `rows` neighbouring rows of threads, and runs only for the first. Unless they are 0,
    `row_limit` is a limit across the rows, and `width` makes the gangs narrower than the kernel's.
    """

    __slots__ = ("body", "limit", "row_limit", "rows", "width")
    results: tuple[Value, ...] = ()

    def __init__(self, limit: Value | None = None) -> None:
        self.body: list[Statement] = []
        self.limit = limit
        self.rows = 1
        self.row_limit = self.width = 0


Statement = Op | Block | Break | Loop | Threads


class Function:
    """The body falls off its end, where `results` are visible."""

    __slots__ = ("body", "may_fuse", "name", "origin", "params", "results")

    def __init__(self, name: str, params: Sequence[Value]) -> None:
        self.name = name
        self.params = tuple(params)
        self.body: list[Statement] = []
        self.results: tuple[Value, ...] = ()
        self.may_fuse = False  # Whether a multiply and an add may still become one `fma`.
        self.origin: object = None  # What a front end has compiled it from.


Attribute = (
    int
    | Allocation
    | Function
    | Fault
    | Element
    | Update
    | TileCopy
    | Scope
    | Hint
    | Symbol
    | Mark
    | Format
    | None
)
