"""Makes one store of those to one cell with which the sides of a branch end.

Each side would store under a mask, which is slow before AVX-512. Their values blend for nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from lanewise import ir
from lanewise.ir.ops import OPS, PURE, Effect
from lanewise.ir.walk import defined_in, operations, walk
from lanewise.passes import driver
from lanewise.passes.analysis.aliasing import may_overlap
from lanewise.passes.catalogue import Pass

_MAX_DEPTH = 12  # Of the arithmetic for an offset, which each side has its own copy of.
_MAX_STORES = 16  # At the end of one side.

_Ending = tuple[list[ir.Statement], ir.Op]  # Statements that end in a break, and their last store.


def merge_common_stores(function: ir.Function) -> ir.Function:
    """Gives the function itself if no two sides end alike."""
    if not any(map(_common_endings, _blocks(function.body))):
        return function
    copy = ir.Rewriter().run(function)
    merge_in_place(copy.body)
    return copy


def merge_in_place(body: list[ir.Statement]) -> None:
    for block in reversed(_blocks(body)):
        for _ in range(_MAX_STORES):
            if not (endings := _common_endings(block)):
                break
            driver.count(Pass.COMMON_STORES)
            block = _merge(block, endings)


def _blocks(body: list[ir.Statement]) -> list[ir.Block]:
    """Those that more than one side leaves after a store."""
    blocks = [s for s in walk(body) if isinstance(s, ir.Block)]
    counts: defaultdict[ir.Block, int] = defaultdict(int)
    for block in blocks:
        if ending := _ending(block.body):
            counts[_jump(ending).target] += 1
    return [block for block in blocks if counts[block] > 1]


def _jump(ending: _Ending) -> ir.Break:
    jump = ending[0][-1]
    assert isinstance(jump, ir.Break)
    return jump


def _ending(body: list[ir.Statement]) -> _Ending | None:
    if not body or not isinstance(body[-1], ir.Break) or body[-1].condition is not ir.TRUE:
        return None
    straight = takewhile(lambda s: isinstance(s, ir.Op), reversed(body[:-1]))
    effects = [s for s in straight if isinstance(s, ir.Op) and s.name not in PURE]  # Backwards.
    at = next((n for n, op in enumerate(effects) if op.name != "load"), None)
    if at is None or effects[at].name != "store" or effects[at].args[0].type is not ir.GLOBAL:
        return None
    pointer = effects[at].args[0]
    if any(may_overlap(pointer, load.args[0]) for load in effects[:at]):
        return None
    # A store must not pass a check. Those that might form a group had better stay together.
    held_back = dropwhile(lambda op: op.name != "check", effects[at:])
    is_torn = any(op.name == "store" and op.args[0] is pointer for op in held_back)
    return None if is_torn else (body, effects[at])


def _branches(block: ir.Block) -> list[ir.Statement]:
    """Its statements from the first that may hold a side."""
    nested = (n for n, s in enumerate(block.body) if isinstance(s, (ir.Block, ir.Loop)))
    return block.body[next(nested, len(block.body)) :]


def _common_endings(block: ir.Block) -> list[_Ending]:
    branches = _branches(block)
    effects = {op.name for op in operations(branches) if OPS[op.name].effect >= Effect.WRITE}
    if not effects <= {"store", "expect_turns"}:
        return []  # Another thread may be meant to see a store before the sides meet.
    inner = defined_in(branches)
    by_cell: defaultdict[object, list[_Ending]] = defaultdict(list)
    for side in (s for s in walk([block]) if isinstance(s, ir.Block)):
        if (ending := _ending(side.body)) and _jump(ending).target is block:
            *address, value = ending[1].args
            by_cell[(*(_recipe(v, inner, _MAX_DEPTH) for v in address), value.type)].append(ending)
    most = max(by_cell.values(), key=len, default=[])
    return most if len(most) > 1 else []


def _recipe(value: ir.Value, inner: set[ir.Value], depth: int) -> object:
    """Equal for values that are computed alike from what is not `inner`."""
    op = value.op
    if value not in inner:
        return value
    if op is None or op.name not in PURE or not depth:
        return object()
    return op.name, op.attr, value.type, *(_recipe(arg, inner, depth - 1) for arg in op.args)


def _merge(block: ir.Block, endings: Sequence[_Ending]) -> ir.Block:
    """Leads the sides to a new block, which the store follows."""
    branches, model = _branches(block), endings[0][1]
    inner, before = defined_in(branches), block.body[: -len(branches)]
    sides = ir.Block([ir.Value(value.type) for value in (model.args[2], *block.results)])
    for ending in endings:
        (body, store), jump = ending, _jump(ending)
        body.remove(store)
        jump.target, jump.args = sides, (store.args[2], *jump.args)
    sides.body, block.body = block.body[len(before) :], [*before, sides]
    b = ir.Builder(block.body)
    b.loc = model.loc

    def again(value: ir.Value) -> ir.Value:
        if value not in inner or not (op := value.op):
            return value
        return b.emit(op.name, list(map(again, op.args)), [value.type], op.attr)[0]

    b.emit("store", [*map(again, model.args[:2]), sides.results[0]], (), model.attr)
    b.leave(block, sides.results[1:])
    return sides
