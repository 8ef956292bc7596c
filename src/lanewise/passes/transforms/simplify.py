"""Merges equal operations, flattens needless blocks, and turns cheap branches into selects."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache

from lanewise import ir
from lanewise.ir.fold import fold_load
from lanewise.ir.ops import COSTLY, PURE
from lanewise.ir.walk import defined_in, ends, walk
from lanewise.passes import driver
from lanewise.passes.analysis.aliasing import Cell, Writes
from lanewise.passes.catalogue import Pass
from lanewise.passes.transforms.dead_code import remove_dead_code

_MAX_SPECULATED = 24  # Operations that a thread may run for nothing, to spare it a branch.
_MAX_COMPARED = 12  # Earlier accesses, to each new one.


def simplify(function: ir.Function) -> ir.Function:
    simplifier = _Simplifier()
    copy, dead_stores = simplifier.run(function), simplifier.b.dead_stores
    if dead_stores:
        nested = (s.body for s in walk(copy.body) if not isinstance(s, (ir.Op, ir.Break)))
        for body in (copy.body, *nested):
            body[:] = [s for s in body if s not in dead_stores]
    if dead_stores or simplifier.b.has_merged:
        driver.count(Pass.SIMPLIFY)
    return copy


def tidy(function: ir.Function) -> ir.Function:
    """What follows most passes."""
    function = driver.run(Pass.SIMPLIFY, simplify, function)
    return driver.run(Pass.DEAD_CODE, remove_dead_code, function)


def run_and_tidy(
    which: Pass, rewrite: Callable[..., ir.Function], function: ir.Function, *args: object
) -> ir.Function:
    """For a pass that gives the function itself when it has nothing to do."""
    result = driver.run(which, rewrite, function, *args)
    return function if result is function else tidy(result)


def _is_cheap(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Op) and statement.name in PURE and statement.name not in COSTLY


def _always_fails(s: ir.Statement) -> bool:
    return isinstance(s, ir.Op) and s.name == "check" and s.args[0] is ir.FALSE


class _MergingBuilder(ir.Builder):
    """Reuses what is already computed and in scope. A load is good until its cell may change."""

    def __init__(self) -> None:
        super().__init__([])
        self.folds_tables = driver.allows(Pass.CONSTANT_TABLES)
        self.known: dict[object, ir.Op] = {}
        self.has_merged = False
        self.writes = Writes()
        self.recent: dict[ir.Value, deque[Cell]] = {}  # What was accessed through each pointer.
        # Stores that nothing can have read, and since which control has gone straight on.
        self.unread: dict[Cell, ir.Op] = {}
        self.dead_stores: set[ir.Statement] = set()

    def forget_since(self, count: int, still_visible: set[ir.Statement]) -> None:
        recent = [self.known.popitem() for _ in range(len(self.known) - count)]
        self.known.update(entry for entry in reversed(recent) if entry[1] in still_visible)

    def emit(
        self,
        name: str,
        args: Sequence[ir.Value] = (),
        types: Sequence[ir.Type] = (),
        attr: ir.Attribute = None,
    ) -> tuple[ir.Value, ...]:
        key: object = None
        if name in PURE:
            key = (name, *args, types[0], attr)
        elif name == "load":
            return (self._load(Cell(args[0], args[1], types[0]), attr),)
        elif name == "store":
            self._store(ir.Op(name, args, types, attr, self.loc))
            return ()
        elif name == "check":
            if args[0] is ir.TRUE:
                return ()
            key = None if args[0] is ir.FALSE else args[0]
        if earlier := self.known.get(key):
            self.has_merged = True
            return earlier.results
        op = ir.Op(name, args, types, attr, self.loc)
        self.body.append(op)
        if key:
            self.known[key] = op
        if name not in PURE:
            self.writes.note(op)
            self.unread.clear()
        return op.results

    def _key(self, cell: Cell) -> object:
        return cell, self.writes.count(cell.pointer)

    def _remember(self, cell: Cell, access: ir.Op) -> None:
        self.known[self._key(cell)] = access
        self.recent.setdefault(cell.pointer, deque(maxlen=_MAX_COMPARED)).append(cell)

    def _load(self, cell: Cell, attr: ir.Attribute) -> ir.Value:
        if (item := fold_load(*cell)) and self.folds_tables:
            driver.count(Pass.CONSTANT_TABLES)
            return item
        if earlier := self.known.get(self._key(cell)):
            self.has_merged = True
            return earlier.args[2] if earlier.name == "store" else earlier.results[0]
        op = ir.Op("load", cell[:2], (cell.type,), attr, self.loc)
        self.body.append(op)
        self._remember(cell, op)
        self.unread = {c: store for c, store in self.unread.items() if cell.is_apart_from(c)}
        return op.results[0]

    def _store(self, op: ir.Op) -> None:
        cell = Cell.of(op)
        neighbours = dict.fromkeys(self.recent.pop(cell.pointer, ()))
        known = {other: self.known.get(self._key(other)) for other in neighbours}
        self.body.append(op)
        self.writes.note(op)
        for other, access in known.items():
            if access and other != cell and cell.is_apart_from(other):
                self._remember(other, access)
        self._remember(cell, op)
        if overwritten := self.unread.pop(cell, None):
            self.dead_stores.add(overwritten)
        elif len(self.unread) == _MAX_COMPARED:
            del self.unread[next(iter(self.unread))]
        self.unread[cell] = op


class _Simplifier(ir.Rewriter):
    b: _MergingBuilder

    def __init__(self) -> None:
        super().__init__(_MergingBuilder())
        self.jumps: dict[ir.Block, list[ir.Break]] = {}
        self.forwarded: dict[ir.Block, ir.Break] = {}  # Blocks that only lead to another break.

    def body(self, statements: Sequence[ir.Statement]) -> None:
        if len(statements) > 1:
            *before, block, jump = statements
            if isinstance(block, ir.Block) and isinstance(jump, ir.Break) and ends(statements):
                self.forwarded[block] = jump
                super().body(before)
                if not self.b.ended:
                    self.body(block.body)
                return
        super().body(statements)

    def leave(self, jump: ir.Break) -> None:
        condition, target, args = self.value(jump.condition), jump.target, self.mapped(jump.args)
        while onward := self.forwarded.get(target):
            self.bind(target.results, args)
            target, args = onward.target, self.mapped(onward.args)
        self._break(self.blocks.get(target, target), args, condition)

    def _break(self, target: ir.Block, args: Sequence[ir.Value], condition: ir.Value) -> None:
        """Absorbs the last break if it has the same target and little lies between them."""
        b = self.b
        if condition is ir.FALSE:
            return
        b.unread.clear()
        jumps = self.jumps.setdefault(target, [])
        while (at := self._last_break()) is not None and jumps and b.body[at] is jumps[-1]:
            earlier = jumps[-1]
            pairs = list(zip(earlier.args, args, strict=True))
            differing = [first for first, second in pairs if first is not second]
            has_pointers = any(value.type.is_pointer for value in differing)
            if has_pointers or (differing and condition is not ir.TRUE):
                break
            del b.body[at], jumps[-1]
            driver.count(Pass.SIMPLIFY)
            args = [b.op("select", earlier.condition, first, second) for first, second in pairs]
            condition = b.op("or", earlier.condition, condition)
        jumps.append(ir.Break(target, condition, args, b.loc))
        b.body.append(jumps[-1])

    def _last_break(self) -> int | None:
        body = self.b.body
        for at in range(len(body) - 1, max(len(body) - _MAX_SPECULATED, 0) - 1, -1):
            if not _is_cheap(body[at]):
                return at if isinstance(body[at], ir.Break) else None
        return None

    def block(self, block: ir.Block) -> None:
        b = self.b
        copy = self.blocks[block] = ir.Block([ir.Value(value.type) for value in block.results])
        outer, scope = b.body, len(b.known)
        b.body = copy.body
        self.body(block.body)
        b.body = outer
        jumps = self.jumps.pop(copy, [])
        if not jumps:
            outer += copy.body
            return
        # What comes before the first break runs for every thread, so it need not be inside.
        first = next(n for n, s in enumerate(copy.body) if _holds(s, jumps[0]))
        outer += copy.body[:first]
        del copy.body[:first]
        if len(jumps) == 1 and copy.body[0] is jumps[0] and self._dissolve(jumps[0], copy.body[1:]):
            self.bind(block.results, jumps[0].args)
            return
        b.forget_since(scope, set(outer[len(outer) - first :]))
        self.bind(block.results, self._drop_common_results(copy, jumps))
        outer.append(copy)

    def _dissolve(self, jump: ir.Break, rest: list[ir.Statement]) -> bool:
        """Does without a block whose only break is its first statement, if the rest is slight."""
        b = self.b
        if not rest:
            return True
        *work, last = rest
        if not isinstance(last, ir.Break) or len(work) > _MAX_SPECULATED:
            return False
        failure = work.pop() if work and _always_fails(work[-1]) else None
        if not all(map(_is_cheap, work)):
            return False
        self.jumps[last.target].remove(last)
        b.body += work
        if isinstance(failure, ir.Op):
            b.emit("check", (jump.condition, *failure.args[1:]), (), failure.attr)
        else:
            self._break(last.target, last.args, b.op("not", jump.condition))
        return True

    def _drop_common_results(self, block: ir.Block, jumps: list[ir.Break]) -> list[ir.Value]:
        inner = cache(lambda: defined_in(block.body))
        columns = list(zip(*(jump.args for jump in jumps), strict=True))
        values: dict[tuple[ir.Value, ...], ir.Value] = {}
        needed = []
        for position, column in enumerate(columns):
            if len(set(column)) == 1 and column[0] not in inner():
                values[column] = column[0]
            elif column not in values:
                values[column] = block.results[position]
                needed.append(position)
        for jump in jumps:
            jump.args = tuple(jump.args[position] for position in needed)
        block.results = tuple(block.results[position] for position in needed)
        return [values[column] for column in columns]

    def loop(self, loop: ir.Loop) -> None:
        b = self.b
        self.bind(loop.params, self.mapped(loop.args))
        if ends(loop.body):
            self.body(loop.body)
            return
        rows = zip(loop.params, loop.args, loop.nexts, strict=True)
        carried = [(param, arg, then) for param, arg, then in rows if then not in (param, arg)]
        copy = ir.Loop([self.value(arg) for _, arg, _ in carried], b.loc)
        self.bind([param for param, _, _ in carried], copy.params)
        b.writes.note_anything()
        b.unread.clear()
        with b.inside(copy):
            self.body(loop.body)
            if not b.ended:
                copy.nexts = tuple(self.value(following) for _, _, following in carried)
        b.unread.clear()  # The next iteration may read what this one has stored last.


def _holds(statement: ir.Statement, jump: ir.Break) -> bool:
    if isinstance(statement, (ir.Op, ir.Break)):
        return statement is jump
    return jump in walk(statement.body)
