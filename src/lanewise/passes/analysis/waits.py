"""Finds the loops that may wait for another thread.

It does not look for the shapes of waits. A loop may wait unless its end is shown not to depend on
any read of what another thread can change meanwhile. That dependence is followed through values,
branches, votes and memory. Only these reads are cleared:

- One that moves on with the loop's induction variable, and so never comes back to a cell.
- A plain one of an array that nothing writes between the barriers around the loop.
- A plain one of what the loop itself rewrites in every iteration, as when it sifts a heap.
- A compare-and-swap that probes a table whose cells, once taken, nothing in the kernel frees.
- In a loop of bounded length: plain ones if it is brief or has real work to do, and an atomic that
  is the array's only writer and gets on by itself, as when it probes a table or draws a ticket.

A loop also waits, whatever ends it, if it repeats one and the same atomic or fenced read. That has
no purpose but to see another thread's write.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence, Set
from typing import NamedTuple

from lanewise import ir
from lanewise.ir.ops import BARRIERS
from lanewise.ir.walk import contains, defined_in, exits, operations, repeated, size, used_in, walk
from lanewise.passes.analysis.intervals import exact_range, fits, range_of
from lanewise.passes.analysis.loops import find_induction_variable, step_of
from lanewise.passes.analysis.provenance import Provenance, written_pointers
from lanewise.passes.analysis.uniformity import Stride, Uniformity

_MAX_IDLE_SIZE = 24  # Statements in an iteration that does nothing but look.
_FEW_ATTEMPTS = 32
_PRIVATE = (ir.LOCAL, ir.CONSTANT)
_SUMS = ("add", "sub", "inc", "dec")
_KEEPS_MOVING = frozenset({"add", "sub", "neg", "mul", "shl", "cast", "wrap", "load"})


class Wait(NamedTuple):
    is_likely: bool  # Otherwise the loop is probably a search, which could not be cleared.
    has_barrier: bool  # Then the block's other threads run in every iteration as it is.
    spans_blocks: bool  # What it waits for may be up to another block.


Writers = Callable[[ir.Op], Sequence[ir.Op]]  # Of what a read sees, while its loop runs.


def find_waits(kernel: ir.Function) -> dict[ir.Loop, Wait]:
    loops = [s for s in walk(kernel.body) if isinstance(s, ir.Loop) and _needs_a_look(s)]
    if not loops:
        return {}
    memory = _Memory(kernel)
    claims = memory.lasting_claims()
    found = {
        loop: _Loop(loop, memory.writers_during(loop), memory.arrays).wait(claims) for loop in loops
    }
    return {loop: wait for loop, wait in found.items() if wait}


def may_wait(function: ir.Function, reads_written_memory: bool) -> bool:
    """The same question of a device function, whose callers are not known."""
    loops = (s for s in walk(function.body) if isinstance(s, ir.Loop) and _needs_a_look(s))
    writers = [ir.Op("store", (), ())] if reads_written_memory else []
    return any(_Loop(loop, lambda read: writers, lambda op: {0}).wait() for loop in loops)


def _pointers(op: ir.Op) -> list[ir.Value]:
    accessed = op.args if op.name == "call" else op.args[:1]
    return [arg for arg in accessed if arg.type.is_pointer]


def _reads(body: Sequence[ir.Statement]) -> Iterator[ir.Op]:
    return (op for op in operations(body) if op.name in ("load", "atomic", "call"))


def _writes(body: Sequence[ir.Statement]) -> Iterator[ir.Op]:
    return (op for op in operations(body) if op.name in ("store", "atomic", "call"))


def _is_public(op: ir.Op) -> bool:
    return any(pointer.type not in _PRIVATE for pointer in _pointers(op))


def is_barrier(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Op) and statement.name in BARRIERS


def _needs_a_look(loop: ir.Loop) -> bool:
    induction = find_induction_variable(loop)
    only_counts = induction and induction.is_plain and len(exits(loop)) == 1
    may_poll = not only_counts or contains(loop.body, {"atomic", "fence"})
    return may_poll and any(map(_is_public, _reads(loop.body)))


class _Memory:
    def __init__(self, kernel: ir.Function) -> None:
        self.provenance = Provenance(kernel)
        self.written = self.provenance.arrays_of(written_pointers(kernel))
        self.top = kernel.body
        nests = (s for s in walk(kernel.body) if isinstance(s, (ir.Block, ir.Loop)))
        self.parents = {inner: s for s in nests for inner in s.body}

    def arrays(self, op: ir.Op) -> Set[int]:
        return self.provenance.arrays_of(_pointers(op))

    def lasting_claims(self) -> set[ir.Op]:
        """The compare-and-swaps of arrays in which a cell, once taken, stays so."""

        def vacancy(op: ir.Op) -> ir.Value | None:
            """What it swaps out, if that is the same for all threads."""
            if op.name != "atomic" or op.update.kind != "cas":
                return None
            cast = ir.made_by(op.args[2], "cast")
            value = cast.args[0] if cast else op.args[2]
            return value if isinstance(value, (ir.Const, ir.Parameter)) else None

        writes = list(_writes(self.top))
        return {
            claim
            for claim in filter(vacancy, writes)
            if all(
                vacancy(op) is vacancy(claim) or self.arrays(op).isdisjoint(self.arrays(claim))
                for op in writes
            )
        }

    def writers_during(self, loop: ir.Loop) -> Writers:
        writes = list(_writes(list(self._between_barriers(loop))))

        def writers(read: ir.Op) -> list[ir.Op]:
            arrays = self.arrays(read) & self.written
            return [op for op in writes if not arrays.isdisjoint(self.arrays(op))]

        return writers

    def _between_barriers(self, loop: ir.Loop) -> Iterator[ir.Statement]:
        """What the block's other threads may run while this one is in the loop."""
        yield loop
        for direction in (-1, 1):
            inner: ir.Statement | None = loop
            may_have_left = False
            while inner:
                parent = self.parents.get(inner)
                body = parent.body if parent else self.top
                at = body.index(inner)
                onward = body[at + 1 :] if direction == 1 else body[:at][::-1]
                for s in onward:
                    if is_barrier(s) and not may_have_left:
                        parent = None
                        break
                    may_have_left |= direction == 1 and bool(exits(s))
                    yield s
                if isinstance(parent, ir.Loop):
                    yield parent
                inner = parent


class _Dependence(Uniformity):
    """What depends on some operations "varies". Votes pass that on like all else."""

    def __init__(
        self, loop: ir.Loop, sources: Container[ir.Op], values: Sequence[ir.Value] = ()
    ) -> None:
        super().__init__([loop], lambda op: None if op in sources else 0, dict.fromkeys(values))

    def _transfer(self, op: ir.Op) -> Stride:
        return None if any(map(self.varies, op.args)) else 0


class _Loop:
    def __init__(
        self, loop: ir.Loop, writers: Writers, arrays: Callable[[ir.Op], Set[int]]
    ) -> None:
        self.loop, self.writers, self.arrays = loop, writers, arrays
        self.is_bounded = find_induction_variable(loop) is not None
        self.has_fence = contains(loop.body, {"fence"})
        self.has_barrier = any(map(is_barrier, loop.body))
        stored = {op.args[:2] for op in _writes(loop.body)}
        unsteady = {
            op
            for op in _reads(loop.body)
            if op.name != "load" or op.args[0].type is ir.LOCAL or op.args in stored
        }
        self.changing = _Dependence(loop, unsteady, loop.params)  # From one iteration to the next.
        self.advancing = self._advancing_values()

    def wait(self, claims: Container[ir.Op] = ()) -> Wait | None:
        reads = [op for op in _reads(self.loop.body) if _is_public(op) and not self.advances(op)]
        reads = [op for op in reads if not (op in claims and self.moves(op))]
        likely = [op for op in reads if self.is_poll(op)]
        polls = likely if self.decides(likely, exits(self.loop)) else self.repeated_reads(reads)
        if polls:
            pointers = (pointer for op in polls if not _counts(op) for pointer in _pointers(op))
            spans_blocks = any(pointer.type is not ir.SHARED for pointer in pointers)
            return Wait(True, self.has_barrier, spans_blocks)
        if self.is_bounded or self.has_barrier:
            return None
        # If nothing else can end the loop, the array has a writer, though under another name.
        watched = [op for op in reads if op.results and not self.changing.varies(op.results[0])]
        steady = [jump for jump in exits(self.loop) if not self.changing.varies(jump.condition)]
        if self.decides(watched, steady):
            return Wait(True, False, any(op.args[0].type is not ir.SHARED for op in watched))
        doubtful = [op for op in reads if self.writers(op) and not self.always_rewrites(op)]
        return Wait(False, False, False) if self.decides(doubtful, exits(self.loop)) else None

    def repeated_reads(self, reads: Sequence[ir.Op]) -> list[ir.Op]:
        """Those that ask the same of memory each time. An inner loop answers for its own."""
        nested, used = repeated(self.loop.body), used_in([self.loop])
        is_fenced = any(op.name == "fence" for op in set(operations(self.loop.body)) - nested)

        def asks_again(read: ir.Op) -> bool:
            if read.name == "atomic":
                amount = read.args[2]
                is_sum = read.update.kind in _SUMS and amount is not ir.const(amount.type, 0)
                return not is_sum and not any(map(self.changing.varies, read.args))
            is_steady = read.name == "load" and not self.changing.varies(read.results[0])
            return is_steady and is_fenced and bool(self.writers(read))

        own = (op for op in reads if op not in nested and not used.isdisjoint(op.results))
        return list(filter(asks_again, own))

    def is_poll(self, read: ir.Op) -> bool:
        if read.name == "atomic":
            is_alone = all((op.loc, op.attr) == (read.loc, read.attr) for op in self.writers(read))
            return not (self.is_bounded and is_alone and (self.moves(read) or _counts(read)))
        if self.has_fence:
            return True
        if self.has_barrier or self.moves(read) or self.always_rewrites(read):
            return False
        may_last = not self.is_bounded or (self.is_idle() and not self.is_brief())
        return may_last and bool(self.writers(read))

    def is_brief(self) -> bool:
        induction = find_induction_variable(self.loop)
        if not induction or not induction.is_plain or _rough_range(induction.step)[0] <= 0:
            return False
        return _rough_range(induction.stop)[1] - _rough_range(induction.start)[0] <= _FEW_ATTEMPTS

    def moves(self, read: ir.Op) -> bool:
        return read.name == "call" or any(map(self.changing.varies, read.args[:2]))

    def advances(self, read: ir.Op) -> bool:
        return read.name != "call" and read.args[1] in self.advancing

    def is_idle(self) -> bool:
        body = self.loop.body
        return size(body) <= _MAX_IDLE_SIZE and not any(map(self.advances, _reads(body)))

    def _advancing_values(self) -> set[ir.Value]:
        loop, inner = self.loop, defined_in([self.loop])
        found = {p for p in loop.params if (step := step_of(loop, p)) and step not in inner}
        for s in walk(loop.body):
            if isinstance(s, ir.Op) and s.name in _KEEPS_MOVING and not found.isdisjoint(s.args):
                found.update(s.results)
        return found

    def always_rewrites(self, read: ir.Op) -> bool:
        """Whether every whole iteration stores to the cell, or if the read moves, to its array."""
        width = 1 if self.moves(read) else 2
        arriving: dict[ir.Block, bool] = {}

        def has_stored(body: Sequence[ir.Statement], before: bool) -> bool:
            for s in body:
                if isinstance(s, ir.Op):
                    before |= s.name == "store" and s.args[:width] == read.args[:width]
                elif isinstance(s, ir.Break):
                    arriving[s.target] = arriving.get(s.target, True) and before
                else:
                    has_stored(s.body, before)
                    before = isinstance(s, ir.Block) and arriving.get(s, True)
            return before

        return has_stored(self.loop.body, False)

    def decides(self, reads: Sequence[ir.Op], jumps: Sequence[ir.Break]) -> bool:
        """Whether it depends on what the reads give if one of the jumps is taken."""
        sources, count = set(reads), 0
        while jumps and len(sources) > count:
            count = len(sources)
            dependence = _Dependence(self.loop, sources)
            if not dependence.divergent_breaks.isdisjoint(jumps):
                return True
            reached = {
                array
                for op in _writes(self.loop.body)
                if op in dependence.partial or any(map(dependence.varies, op.args))
                for array in self.arrays(op)
            }
            sources.update(op for op in _reads(self.loop.body) if reached & self.arrays(op))
        return False


def _rough_range(value: ir.Value, depth: int = 4) -> ir.Range:
    """Waits are found before values have their ranges."""
    op = ir.made_by(value, "add", "sub", "and", "mod", "min", "max") if depth else None
    bounds = op and exact_range(op.name, [_rough_range(v, depth - 1) for v in op.args], value.type)
    return bounds if bounds and fits(bounds, value.type) else range_of(value)


def _counts(read: ir.Op) -> bool:
    """Whether it is an atomic that moves its cell on each time."""
    if read.name != "atomic" or read.update.kind not in _SUMS:
        return False
    return isinstance(read.args[2], ir.Const) and read.args[2].value != 0
