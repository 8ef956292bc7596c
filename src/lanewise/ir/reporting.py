"""What a failed check tells besides its own line: a formatted message, and the calls before it.

A function that only one chain of calls reaches has that chain written into its faults. Any other
takes the number of its chain as one more parameter, which its checks report as their last value.
Numbers go in preorder through the tree of all calls, so a caller only adds a constant to its own,
and after inlining nothing is left of them. Calls within a recursion pass their number on unchanged.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from lanewise.ir.attributes import MAX_FAULT_VALUES, Fault, Location
from lanewise.ir.nodes import Function, Op, Statement, Value, const
from lanewise.ir.types import I64
from lanewise.ir.walk import functions, operations, postorder

Chain = tuple[Location, ...]  # The innermost place comes first.


class ReportedText(NamedTuple):
    """An f-string as an exception's argument: texts, and reported values with their formats."""

    pieces: tuple[str | tuple[int, str], ...]

    def text(self, values: Sequence[float]) -> str:
        return "".join(
            piece if isinstance(piece, str) else format(values[piece[0]], piece[1])
            for piece in self.pieces
        )


class InlinedLocation(Location):
    """A place in code that was inlined before it became IR."""

    callers: Chain = ()


class Definition(Location):
    """The place of a kernel's entry, whose call of the kernel's body is not the user's."""


class _Call(NamedTuple):
    first: int  # Its number, counted from its caller's. Those of the calls within it follow.
    chain: Chain
    within: _Calls


class _Calls:
    """Those of one function, or of the functions of one recursion."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.count = 1  # The function's own number, and those of all its calls.

    def add(self, chain: Chain, within: _Calls) -> int:
        self.calls.append(_Call(first := self.count, chain, within))
        self.count += within.count
        return first

    def chain(self, number: int) -> Chain:
        if not number:
            return ()
        call = next(call for call in reversed(self.calls) if call.first <= number)
        return call.within.chain(number - call.first) + call.chain


class CalledFault(Fault):
    """A fault of a device function. With `_Calls` for callers, its last value picks the chain."""

    __slots__ = ("callers",)

    def __init__(self, fault: Fault, callers: Chain | _Calls) -> None:
        super().__init__(fault.error, fault.message, fault.loc, fault.remedy, fault.args)
        self.types = (*fault.types, I64) if isinstance(callers, _Calls) else fault.types
        self.callers = callers


def joined(place: Location | None, callers: Chain) -> Chain:
    """Library code has its caller's place or none, so it adds nothing."""
    if place is None or isinstance(place, Definition) or place in callers[:1]:
        return callers
    if isinstance(place, InlinedLocation):
        return (Location(*place), *place.callers, *callers)
    return (place, *callers)


def chain_of(fault: Fault, values: Sequence[float] = ()) -> Chain:
    """The fault's place and its callers. Without the reported values, only what is certain."""
    callers = fault.callers if isinstance(fault, CalledFault) else ()
    if isinstance(callers, _Calls):
        callers = callers.chain(int(values[-1])) if values else ()
    chain: Chain = ()
    for place in reversed((fault.loc, *callers)):
        chain = joined(place, chain)
    return chain if chain or not fault.loc else (fault.loc,)


def add_call_chains(root: Function) -> None:
    """Edits a front end's own output in place, before its faults are numbered."""
    order = functions(root)
    ops = {function: list(operations(function.body)) for function in order}
    checks = {each: [op for op in ops[each] if op.name == "check"] for each in order}
    calls = {each: [op for op in ops[each] if op.name == "call"] for each in order}

    @cache
    def reached(function: Function) -> frozenset[Function]:
        return frozenset(postorder(function, lambda each: (op.callee for op in calls[each])))

    failing = [each for each in order if any(checks[other] for other in reached(each))]
    calls = {each: [op for op in calls[each] if op.callee in failing] for each in failing}
    certain = _certain_chains(failing[::-1], calls)
    numbered = [each for each in failing if each not in certain]

    recursions = {each: reached(each) for each in numbered}  # Alike only within one recursion.
    tables = {recursion: _Calls() for recursion in recursions.values()}
    outermost = _Calls()
    steps: dict[Op, int] = {}
    for function in sorted(failing, key=lambda each: len(reached(each))):
        own = outermost if function in certain else tables[recursions[function]]
        for call in (op for op in calls[function] if op.callee not in certain):
            within = tables[recursions[call.callee]]
            chain = joined(call.loc, certain.get(function, ()))
            steps[call] = 0 if within is own else own.add(chain, within)

    for function, chain in certain.items():
        for check in checks[function] if chain else ():
            check.attr = CalledFault(check.fault, chain)
    if outermost.count > I64.max:
        return
    for function in failing:
        number = None if function in certain else Value(I64)
        _pass_numbers(function, number, {op: steps[op] for op in calls[function] if op in steps})
        for check in checks[function]:
            if number and len(check.fault.types) < MAX_FAULT_VALUES:
                check.attr, check.args = CalledFault(check.fault, outermost), (*check.args, number)


def _certain_chains(
    callers_first: list[Function], calls: dict[Function, list[Op]]
) -> dict[Function, Chain]:
    """Of the functions that only one chain reaches."""
    arrivals: dict[Function, list[tuple[Function, Op]]] = {each: [] for each in callers_first}
    for caller in callers_first:
        for call in calls[caller]:
            arrivals[call.callee].append((caller, call))
    certain: dict[Function, Chain] = dict.fromkeys(callers_first[:1], ())
    for function in callers_first[1:]:
        if all(caller in certain for caller, _ in arrivals[function]):
            first, *others = {joined(op.loc, certain[caller]) for caller, op in arrivals[function]}
            if not others:
                certain[function] = first
    return certain


def _pass_numbers(function: Function, own: Value | None, steps: dict[Op, int]) -> None:
    additions: list[Statement] = []
    for call, step in steps.items():
        passed: Value = const(I64, step)
        if own:
            additions.append(addition := Op("add", (own, passed), (I64,)))
            (passed,) = addition.results
        call.args += (passed,)
    function.body[:0] = additions
    if own:
        function.params += (own,)
