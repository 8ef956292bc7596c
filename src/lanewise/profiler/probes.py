"""What the emitter adds to a profiled kernel: marks of source lines, and counts of active lanes.

A *site* is the number of a source line, and site 0 is the kernel's definition. A gang counts its
lanes once for each stretch of statements that run under one mask, so a loop that no lane leaves
early has no counting in it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu.abi import Worker
from lanewise.backends.cpu.codegen.gang import Gang
from lanewise.backends.cpu.codegen.worker import WORKER
from lanewise.backends.cpu.llvm.assembler import Assembler, Reg, i64
from lanewise.ir.ops import PURE
from lanewise.ir.walk import walk

MARK = "; site "  # A comment in LLVM's text, which holds until the next one.


class Place(NamedTuple):
    file: str
    line: int


class Stretch(NamedTuple):
    """Statements that run under one mask."""

    width: int
    visits: int  # The counter of the gangs that came here.
    active: int  # That of their active lanes. It is 0 where all are known to be active.
    work: dict[int, int]  # For each site, how many of the statements are done lane for lane.


@dataclass
class _Body:
    """Where the emitter is in one list of statements."""

    is_in_loop: bool = False
    has_lanes: bool = True  # What stands between a kernel's regions runs once for a whole block.
    mask: Reg | None = None
    stretch: Stretch | None = None
    statement: ir.Statement | None = None

    def inner(self, statements: Sequence[ir.Statement]) -> _Body:
        """That of the present statement."""
        if isinstance(self.statement, ir.Threads):
            return _Body()
        is_in_loop = self.is_in_loop or isinstance(self.statement, ir.Loop)
        is_kernel = not self.statement and any(isinstance(s, ir.Threads) for s in walk(statements))
        return _Body(is_in_loop, self.has_lanes and not is_kernel, self.mask, self.stretch)


class Probes:
    """An instance is the `PROBE` for one module."""

    def __init__(self, definition: Place) -> None:
        self.sites = {definition: 0}
        self.stretches: list[Stretch] = []
        self.counters = 1  # The first word of a row is not a counter.
        self._open: dict[Assembler, list[_Body]] = defaultdict(lambda: [_Body()])

    def __call__(self, gang: Gang, statements: Sequence[ir.Statement]) -> Iterator[ir.Statement]:
        bodies = self._open[gang.a]
        owner = bodies[-1].statement
        bodies.append(body := bodies[-1].inner(statements))
        for s in statements:
            body.statement = s
            if isinstance(s, ir.Op | ir.Break | ir.Loop) and s.loc:
                site = self._enter(gang.a, s.loc)
                if gang.width > 1 and body.has_lanes and _is_worth_counting(gang, s, body):
                    self._stretch(gang, body).work[site] += 1
            yield s
            if isinstance(s, ir.Break) and not body.is_in_loop:
                body.mask = None  # Whole gangs may have left.
        bodies.pop()
        if isinstance(owner, ir.Loop) and owner.loc:
            self._enter(gang.a, owner.loc)
        elif owner is None:
            _mark(gang.a, 0)

    def _enter(self, a: Assembler, loc: ir.Location) -> int:
        site = self.sites.setdefault(Place(loc.file, loc.line), len(self.sites))
        _mark(a, site)
        return site

    def _stretch(self, gang: Gang, body: _Body) -> Stretch:
        a, bits = gang.a, gang.masks.current.bits
        if body.stretch and body.mask == bits:
            return body.stretch
        row = a.load("ptr", 0, a.address(WORKER, Worker.COUNTERS))

        def count(amount: Reg) -> int:
            cell = a.address(row, 8 * self.counters)
            a.store(a.binary("add", a.load("i64", 0, cell), amount), cell)
            self.counters += 1
            return self.counters - 1

        visits, active = count(i64(1)), 0
        if bits != gang.masks.everyone.bits:
            active = count(a.resize(a.intrinsic("ctpop", bits), 64, False))
        body.mask, body.stretch = bits, Stretch(gang.width, visits, active, Counter())
        self.stretches.append(body.stretch)
        return body.stretch


def _is_worth_counting(gang: Gang, s: ir.Op | ir.Break | ir.Loop, body: _Body) -> bool:
    """Work for each lane is. The rest is often hoisted out of the branch that its line is in."""
    if isinstance(s, ir.Loop):
        return False
    if isinstance(s, ir.Break):  # In a loop, a test alone is too short to pay for a count.
        is_cheap = not body.is_in_loop or body.mask == gang.masks.current.bits
        return is_cheap and gang.values.forms.certain.varies(s.condition)
    is_vector = any(gang.values.forms.usual.stride(value) is None for value in s.results)
    return is_vector or (s.name not in PURE and s.name != "check")


def _mark(a: Assembler, site: int) -> None:
    a._lines.append(f"{MARK}{site}")  # `line` would open a basic block after a terminator.
    a.module.instructions -= 1  # The count steers the emitter, and a comment must not.
