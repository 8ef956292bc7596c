"""Ways to go through statements."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import TypeVar

from lanewise.ir.nodes import TRUE, Block, Break, Function, Loop, Op, Statement, Threads, Value

T = TypeVar("T")


def walk(body: Sequence[Statement]) -> list[Statement]:
    """Every statement, nested ones too, in program order."""
    found: list[Statement] = []
    _add_statements(body, found)
    return found


def _add_statements(body: Sequence[Statement], found: list[Statement]) -> None:
    for statement in body:
        found.append(statement)
        # The first test is the quick one, and settles most statements.
        if type(statement) is not Op and not isinstance(statement, (Op, Break)):
            _add_statements(statement.body, found)


def operations(body: Sequence[Statement]) -> Iterator[Op]:
    found: list[Op] = []
    _add_operations(body, found)
    return iter(found)


def _add_operations(body: Sequence[Statement], found: list[Op]) -> None:
    for statement in body:
        if isinstance(statement, Op):
            found.append(statement)
        elif not isinstance(statement, Break):
            _add_operations(statement.body, found)


def all_operations(root: Function) -> Iterator[Op]:
    """Those of `root` and of all the functions that it reaches."""
    return (op for function in functions(root) for op in operations(function.body))


def repeated(body: Sequence[Statement]) -> set[Statement]:
    """The statements that stand in a loop."""
    return {s for loop in walk(body) if isinstance(loop, Loop) for s in walk(loop.body)}


def contains(body: Sequence[Statement], names: Container[str]) -> bool:
    for s in body:
        if isinstance(s, Op):
            if s.name in names:
                return True
        elif not isinstance(s, Break) and contains(s.body, names):
            return True
    return False


def has_loop(body: Sequence[Statement]) -> bool:
    nested = [s for s in body if isinstance(s, (Block, Loop, Threads))]
    return any(isinstance(s, Loop) or has_loop(s.body) for s in nested)


def size(body: Sequence[Statement]) -> int:
    return len(walk(body))


def operands(statement: Statement) -> tuple[Value, ...]:
    """What the statement itself reads, its body aside."""
    if isinstance(statement, Op):
        return statement.args
    if isinstance(statement, Break):
        return (statement.condition, *statement.args)
    if isinstance(statement, Loop):
        return statement.args + statement.nexts
    if isinstance(statement, Threads) and statement.limit:
        return (statement.limit,)
    return ()


def defined_in(body: Sequence[Statement]) -> set[Value]:
    return {v for s in walk(body) for v in (s.params if isinstance(s, Loop) else s.results)}


def used_in(body: Sequence[Statement]) -> set[Value]:
    return {value for statement in walk(body) for value in operands(statement)}


def breaks_by_target(body: Sequence[Statement]) -> dict[Block, list[Break]]:
    found: dict[Block, list[Break]] = {}
    for statement in walk(body):
        if isinstance(statement, Break):
            found.setdefault(statement.target, []).append(statement)
    return found


def exits(statement: Statement) -> list[Break]:
    """The breaks in `statement` whose target is outside it."""
    inner = walk([statement])
    blocks = {s for s in inner if isinstance(s, Block)}
    return [s for s in inner if isinstance(s, Break) and s.target not in blocks]


def ends(body: Sequence[Statement]) -> bool:
    """Whether control never falls off the end of `body`."""
    last = body[-1] if body else None
    return isinstance(last, Loop) or (isinstance(last, Break) and last.condition is TRUE)


def callees(function: Function) -> list[Function]:
    """The function that each call names, in program order."""
    found: list[Function] = []
    _add_callees(function.body, found)
    return found


def _add_callees(body: Sequence[Statement], found: list[Function]) -> None:
    for statement in body:
        if isinstance(statement, Op):
            if statement.name == "call":
                found.append(statement.callee)
        elif not isinstance(statement, Break):
            _add_callees(statement.body, found)


def functions(root: Function) -> list[Function]:
    """`root` and all that it reaches, callees first as far as recursion allows."""
    return postorder(root, callees)


def postorder(entry: T, successors: Callable[[T], Iterable[T]]) -> list[T]:
    order = []
    seen = {entry}
    path = [(entry, iter(successors(entry)))]
    while path:
        for child in path[-1][1]:
            if child not in seen:
                seen.add(child)
                path.append((child, iter(successors(child))))
                break
        else:
            order.append(path.pop()[0])
    return order
