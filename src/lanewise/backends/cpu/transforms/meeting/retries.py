"""Keeps a kernel in lanes although its threads may wait for each other, as for a lock.

A wait, with all after it that might end another thread's wait, becomes one region. Gangs run that
as usual, but a thread that would have to wait is left behind. Those threads then take turns in a
scalar copy of the region until all are through. So only they pay for the wait.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise import ir
from lanewise.backends.cpu.transforms.meeting.resumption import RUNNING, Pieces, Resumer
from lanewise.backends.cpu.transforms.regions import block_level, top_level
from lanewise.backends.cpu.transforms.spills import fill, new_slot, spill
from lanewise.ir.ops import BARRIERS, WARP_OPS
from lanewise.ir.walk import contains, ends, exits, operations, size
from lanewise.passes import driver
from lanewise.passes.analysis.provenance import accessed_type
from lanewise.passes.analysis.uniformity import kernel_exit
from lanewise.passes.catalogue import Pass

_WAITS = frozenset({"yield", "retry"})
_MAX_GUARD_SIZE = 40  # Statements before a wait that its stretch may take in.


def isolate_waits(kernel: ir.Function) -> ir.Function:
    """Puts barriers around each such stretch, or gives the kernel itself if it cannot."""
    stretches = _Stretches(kernel).found if contains(kernel.body, _WAITS) else None
    if not stretches:
        return kernel
    firsts, lasts = {each[0] for each in stretches}, {each[-1] for each in stretches}
    if exit := kernel_exit(kernel):  # A barrier at the very end would have returns recorded.
        *work, end = exit.body
        lasts -= set(work[-1:] if isinstance(end, ir.Break) else ())

    class Isolator(ir.Rewriter):
        keeps_ranges = True

        def body(self, statements: Sequence[ir.Statement]) -> None:
            for s in statements:
                if s in firsts:
                    self.b.emit("barrier", attr=ir.Hint.ADDED)
                super().body([s])
                if s in lasts and not self.b.ended:
                    self.b.emit("barrier", attr=ir.Hint.ADDED)

        def op(self, op: ir.Op) -> None:
            if op.name == "yield":
                self.b.emit("retry")
            else:
                super().op(op)

    return Isolator().run(kernel)


def waits_are_isolated(kernel: ir.Function) -> bool:
    """Whether that still holds after other passes have added barriers, and moved code."""
    return not contains(kernel.body, _WAITS) or _Stretches(kernel).found is not None


class _Stretches:
    """`found` is None if a thread might wait for what another does only in a later region."""

    def __init__(self, kernel: ir.Function) -> None:
        self._control = block_level(kernel)
        self._watched = _watched_memory(kernel)
        self._is_quiet_after: dict[ir.Statement, bool] = {}
        self._is_quiet(kernel.body, True)
        stretches = list(self._search(top_level(kernel)))
        self.found = stretches if all(map(self._is_closed, stretches)) else None

    def _search(self, body: Sequence[ir.Statement]) -> Iterator[Sequence[ir.Statement]]:
        start, first, last = 0, None, None
        for at, s in enumerate([*body, None]):
            if s is None or s in self._control:
                if first is not None and last is not None:
                    yield [*_returns_at_end(body[start:first]), *body[first : last + 1]]
                start, first = at + 1, None
                yield from self._search(s.body) if isinstance(s, (ir.Block, ir.Loop)) else ()
            elif contains([s], _WAITS):
                first, last = at if first is None else first, at
            elif any(map(self._may_end_wait, operations([s]))):
                last = at

    def _is_closed(self, stretch: Sequence[ir.Statement]) -> bool:
        ways_on = [jump.target for s in stretch for jump in exits(s)]
        is_quiet = all(self._is_quiet_after[way] for way in ways_on)
        is_quiet &= ends(stretch) or self._is_quiet_after[stretch[-1]]
        return is_quiet and not contains(stretch, WARP_OPS | {"call"})

    def _is_quiet(self, body: Sequence[ir.Statement], at_end: bool) -> bool:
        """Whether a thread that starts `body` can end no wait before the source's next barrier."""
        quiet = at_end
        for s in reversed(body):
            self._is_quiet_after[s] = quiet
            if isinstance(s, ir.Op):
                meets = s.name in BARRIERS and s.attr is not ir.Hint.ADDED
                quiet = meets or (quiet and not self._may_end_wait(s))
            elif isinstance(s, ir.Break):
                quiet = self._is_quiet_after[s.target] and (quiet or s.condition is ir.TRUE)
            else:
                quiet = self._is_quiet(s.body, True)
                if isinstance(s, ir.Loop) and not quiet:
                    self._is_quiet(s.body, False)
        return quiet

    def _may_end_wait(self, op: ir.Op) -> bool:
        if op.name not in ("store", "atomic"):
            return op.name in ("call", "extern")
        return not self._watched.isdisjoint(_kinds_of_memory(op))


def _returns_at_end(statements: Sequence[ir.Statement]) -> Sequence[ir.Statement]:
    """From their first return on, if that is short. No later region then has to heed it."""
    first = next((at for at, s in enumerate(statements) if exits(s)), len(statements))
    guard = statements[first:]
    is_plain = not contains(guard, WARP_OPS | {"call"})
    return guard if is_plain and size(guard) <= _MAX_GUARD_SIZE else ()


def _watched_memory(kernel: ir.Function) -> set[tuple[ir.Type, bool]]:
    """What the waits read. Attempts that were unrolled have no loop, and may read anything."""
    watched: set[tuple[ir.Type, bool]] = set()

    def search(body: Sequence[ir.Statement], waiting: Sequence[ir.Statement]) -> None:
        for s in body:
            if isinstance(s, (ir.Block, ir.Loop)):
                search(s.body, s.body if isinstance(s, ir.Loop) else waiting)
            elif isinstance(s, ir.Op) and s.name in (*_WAITS, "waited"):
                reads = (op for op in operations(waiting) if op.name in ("load", "atomic"))
                watched.update(kind for op in reads for kind in _kinds_of_memory(op))

    search(kernel.body, kernel.body)
    return watched


def _kinds_of_memory(access: ir.Op) -> list[tuple[ir.Type, bool]]:
    """Spaces, and whether it is for floats. Arrays would be finer, but one may have two names."""
    space = access.args[0].type
    spaces = [each for each in (ir.GLOBAL, ir.SHARED) if space in (each, ir.GENERIC)]
    return [(each, accessed_type(access).is_float) for each in spaces]


def retry_alone(kernel: ir.Function) -> ir.Function:
    """For a kernel that has been split."""

    class Retrier(ir.Rewriter):
        keeps_ranges = True

        def threads(self, region: ir.Threads) -> None:
            if contains(region.body, {"retry"}):
                driver.count(Pass.RETRIES)
                _with_retries(self, region)
            else:
                super().threads(region)

    return Retrier().run(kernel) if contains(kernel.body, {"retry"}) else kernel


def _with_retries(copier: ir.Rewriter, region: ir.Threads) -> None:
    b, pieces = copier.b, Pieces(region.body, {"retry"}, ir.LOCAL)
    place, some_wait = new_slot(ir.LOCAL, RUNNING), new_slot(ir.SHARED, ir.TRUE)

    def same_threads(width: int) -> ir.Threads:
        threads = ir.Threads(region.limit and copier.value(region.limit))
        threads.row_limit, threads.width = region.row_limit, width
        return threads

    spill(b, some_wait, ir.FALSE)
    with b.inside(same_threads(0)), b.inside(left := ir.Block()):
        spill(b, place, RUNNING, masked=True)
        attempt = _FirstAttempt(b, pieces, place, some_wait, left)
        attempt.values = dict(copier.values)
        attempt.body(region.body)
        b.leave(left)
    with b.inside(over := ir.Block()), b.inside(ir.Loop(())):
        b.leave(over, (), b.op("not", fill(b, some_wait, ir.BOOL)))
        spill(b, some_wait, ir.FALSE)
        with b.inside(same_threads(1)), b.inside(through := ir.Block()):
            b.leave(through, (), b.op("eq", fill(b, place, ir.I32), RUNNING))
            resumer = Resumer(b, pieces, place)
            resumer.outer = copier.values
            resumer.copy(can_start=False, finish=lambda: b.leave(through))
            spill(b, some_wait, ir.TRUE)
            b.leave(through)


class _FirstAttempt(ir.Rewriter):
    """A thread that would wait leaves what it knows where the scalar copy looks for it."""

    keeps_ranges = True

    def __init__(
        self,
        b: ir.Builder,
        pieces: Pieces,
        place: ir.Allocation,
        some_wait: ir.Allocation,
        left: ir.Block,
    ) -> None:
        super().__init__(b)
        self.pieces, self.place, self.some_wait, self.left = pieces, place, some_wait, left
        self.known: list[ir.Value] = []  # The values in scope that have slots.

    def body(self, statements: Sequence[ir.Statement]) -> None:
        scope = len(self.known)
        for s in statements:
            if not self.b.ended:
                super().body([s])
                self.known += filter(self.pieces.slots.__contains__, s.results)
        del self.known[scope:]

    def loop(self, loop: ir.Loop) -> None:
        self.known += filter(self.pieces.slots.__contains__, loop.params)
        if any(s in self.pieces.numbers for s in loop.body):  # No thread comes round again.
            self.bind(loop.params, self.mapped(loop.args))
            self.body(loop.body)
        else:
            super().loop(loop)

    def op(self, op: ir.Op) -> None:
        b = self.b
        if op.name == "retry":
            for value in self.known:
                spill(b, self.pieces.slots[value], self.value(value), masked=True)
            spill(b, self.place, self.pieces.numbers[op], masked=True)
            spill(b, self.some_wait, ir.TRUE)
            b.leave(self.left)
        elif op.name == "store":  # The lanes that are off may have yet to read their cells.
            b.emit("store", self.mapped(op.args), (), op.element._replace(ignores_mask=False))
        else:
            super().op(op)
