"""The IR's rules, as a check. A failure is a fault of ours, never of the user's kernel."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from lanewise.ir.nodes import Block, Break, Const, Function, Loop, Op, Statement, Threads, Value
from lanewise.ir.ops import COMPARISONS, OPS
from lanewise.ir.printer import to_text
from lanewise.ir.types import BOOL, I64, U32, Type
from lanewise.ir.walk import ends, functions, operands

_FIXED = {"B": BOOL, "I": I64, "U": U32}
_TYPE = attrgetter("type")
_UNREACHABLE = "a statement is unreachable"
_sound_signatures: set[tuple[object, ...]] = set()  # Most operations are like an earlier one.


class InvalidIR(AssertionError):
    pass


def verify(root: Function) -> None:
    for function in functions(root):
        try:
            verifier = _Verifier(function.params)
            verifier.body(function.body, function.results)
        except InvalidIR as error:
            raise InvalidIR(f"{error}, in\n{to_text(function)}") from None


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise InvalidIR(rule)


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


class _Verifier:
    def __init__(self, params: Sequence[Value]) -> None:
        self.visible = set(params)
        self.defined = set(params)
        self.open: list[Block] = []

    def define(self, values: Sequence[Value]) -> None:
        _require(self.defined.isdisjoint(values), "a value is defined twice")
        self.defined.update(values)
        self.visible.update(values)

    def use(self, values: Sequence[Value]) -> None:
        for value in values:
            if value not in self.visible and not isinstance(value, Const):
                raise InvalidIR(f"{value} is out of scope")

    def body(self, body: Sequence[Statement], yields: Sequence[Value] = ()) -> None:
        for position, statement in enumerate(body):
            if isinstance(statement, Op):
                self.use(statement.args)
                _check_types_once(statement)
            else:
                _require(position == len(body) - 1 or not ends([statement]), _UNREACHABLE)
                self.use(statement.args if isinstance(statement, Loop) else operands(statement))
                self.statement(statement)
            self.define(statement.results)
        self.use(yields)
        self.visible.difference_update(value for s in body for value in s.results)

    def statement(self, s: Block | Break | Loop | Threads) -> None:
        if isinstance(s, Break):
            _require(s.target in self.open, "a break is outside its block")
            _require(s.condition.type is BOOL, "a break's condition is not a bool")
            _require(_types(s.args) == _types(s.target.results), "a break gives the wrong types")
        elif isinstance(s, Block):
            _require(ends(s.body), "a block falls off its end")
            self.open.append(s)
            self.body(s.body)
            self.open.pop()
        elif isinstance(s, Loop):
            _require(_types(s.args) == _types(s.params) == _types(s.nexts), "a loop changes a type")
            self.define(s.params)
            self.body(s.body, s.nexts)
            self.visible.difference_update(s.params)
        else:
            outer, self.open = self.open, []  # One thread cannot leave the loop over threads.
            self.body(s.body)
            self.open = outer


def _check_types_once(op: Op) -> None:
    signature = op.name, type(op.attr), len(op.args), *map(_TYPE, op.args + op.results)
    if signature not in _sound_signatures:
        _check_types(op)
        if "*" not in OPS[op.name].operands or op.name == "check":
            _sound_signatures.add(signature)


def _check_types(op: Op) -> None:
    pattern = OPS[op.name].operands
    _require(isinstance(op.attr, OPS[op.name].attribute), f"{op.name} has the wrong attribute")
    letters = pattern.rstrip("*")
    count_fits = len(op.args) == len(letters) or ("*" in pattern and len(op.args) > len(letters))
    _require(count_fits, f"{op.name} has the wrong number of operands")
    own = {arg.type for letter, arg in zip(letters, op.args, strict=False) if letter == "T"}
    if own and op.name not in COMPARISONS:
        own.add(op.results[0].type)
    _require(len(own) <= 1, f"{op.name} mixes types")
    for letter, arg in zip(letters, op.args, strict=False):
        fits = arg.type.is_pointer if letter == "P" else _FIXED.get(letter, arg.type) is arg.type
        _require(fits, f"{op.name} has an operand of the wrong type")
    if op.name == "call":
        _require(_types(op.args) == _types(op.callee.params), "a call has the wrong arguments")
        _require(_types(op.results) == _types(op.callee.results), "a call has the wrong results")
