"""How much a thread has to keep in registers."""

from __future__ import annotations

from itertools import accumulate

from lanewise import ir
from lanewise.ir.walk import functions, operands, size, walk


def live_words(root: ir.Function) -> int:
    """The most 32-bit words that are alive at once, counting those held across calls.

    A value lives from its definition to its last use in program order. The kernel's own
    parameters do not count, since a GPU reads them from constant memory.
    """
    peaks: dict[ir.Function, int] = {}
    for function in functions(root):
        statements = walk(function.body)
        changes = [0] * (len(statements) + 2)
        params = () if function is root else function.params
        for value, (first, last) in _lifetimes(function, params).items():
            words = -(-value.type.bits // 32)
            changes[first] += words
            changes[last + 1] -= words
        calls = [
            peaks.get(s.callee, 0) if isinstance(s, ir.Op) and s.name == "call" else 0
            for s in statements
        ]
        alive = zip(accumulate(changes), [*calls, 0, 0], strict=True)
        peaks[function] = max(own + callee for own, callee in alive)
    return peaks[root]


def _lifetimes(
    function: ir.Function, params: tuple[ir.Value, ...]
) -> dict[ir.Value, tuple[int, int]]:
    statements = walk(function.body)
    spans = dict.fromkeys(params, (0, 0))
    loops: list[tuple[int, int]] = []  # Those around the statement, outermost first.

    def use(value: ir.Value, position: int) -> None:
        if value in spans:
            first, last = spans[value]
            # What was made before a loop is needed again in its next iteration.
            end = next((end for start, end in loops if first < start), position)
            spans[value] = first, max(last, end)

    nexts: list[tuple[ir.Value, int]] = []
    for position, statement in enumerate(statements):
        loops = [loop for loop in loops if position <= loop[1]]
        end = position + size([statement]) - 1
        for value in operands(statement):
            use(value, position)
        if isinstance(statement, ir.Loop):
            spans |= dict.fromkeys(statement.params, (position, position))
            nexts += [(value, end) for value in statement.nexts]
            loops.append((position, end))
        spans |= dict.fromkeys(statement.results, (end, end))
    loops = []
    for value, position in [*nexts, *((value, len(statements)) for value in function.results)]:
        use(value, position)
    return spans
