"""Turns a stencil's adjoint from a scatter into a gather, which needs no atomics.

In a first kernel, each thread computes again what its neighbours would add to its own cells. The
second is the usual adjoint, less the additions that the first has made.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from lanewise import ir
from lanewise.gradients.adjoint.pruning import Needs
from lanewise.gradients.adjoint.workspace import Copy, Overflow, Workspace
from lanewise.gradients.analysis.neighbours import Neighbour, Number, Stencil
from lanewise.gradients.analysis.ownership import Ownership
from lanewise.ir.ops import SYNC
from lanewise.ir.walk import contains, has_loop, operations, size

_MAX_STATEMENTS = 2000  # Beyond them, computing again costs more than the atomics.

Bodies = tuple[list[ir.Statement], list[ir.Statement]]
_Additions = Mapping[ir.Op, tuple[Stencil, Neighbour]]


def gather(
    work: Workspace, adjoint: list[ir.Statement], atomic_for: Mapping[ir.Op, ir.Op]
) -> Bodies | None:
    """The bodies of both kernels, if that is possible and pays. `atomic_for` goes by the load."""
    additions = {
        atomic_for[neighbour.load]: (stencil, neighbour)
        for stencil in work.request.stencils
        for neighbour in stencil.neighbours
        if neighbour.load in atomic_for
    }
    has_stack = any(op.name == "check" and op.fault.error is Overflow for op in operations(adjoint))
    if not additions or has_stack or contains(adjoint, SYNC):
        return None
    first = _Gathering(work, additions).kernel(adjoint)
    if (
        size(first) > _MAX_STATEMENTS
        or has_loop(first)
        or not _reads_only_what_stays(work, first, additions)
    ):
        return None
    second = _Remainder(work, additions)
    second.body(adjoint)
    return first, work.b.body


def _reads_only_what_stays(
    work: Workspace, gathering: Sequence[ir.Statement], additions: _Additions
) -> bool:
    """It leaves out the adjoint's other writes, so it must not need to see any of them."""
    own = {op.args[0] for op in additions}
    for (copy, number), pointer in work.pointers.items():
        window = work.flows.windows[number]
        is_added_to = all(op.name == "atomic" for op in work.flows.accesses[number])
        stays = not window.is_read and (is_added_to or window.ownership is Ownership.ONCE)
        changes = copy is Copy.SCRATCH or (copy is Copy.SHADOW and pointer not in own and not stays)
        if changes and any(pointer in op.args for op in operations(gathering)):
            return False
    return not contains(gathering, {"atomic"})


class _Homes(ir.Rewriter):
    def __init__(self, work: Workspace, additions: _Additions) -> None:
        work.b.body = []
        super().__init__(work.b)
        self.work, self.additions = work, additions
        self.place = [self.b.coordinate("global_idx", axis) for axis in range(3)]

    def number(self, number: Number) -> ir.Value:
        return ir.const(ir.I64, number) if isinstance(number, int) else self.work.number(number)

    def moved(self, name: str, distances: Sequence[Number]) -> list[ir.Value]:
        pairs = zip(self.place, distances, strict=True)
        return [self.b.op(name, at, self.number(distance)) for at, distance in pairs]

    def has_home(self, stencil: Stencil, thread: Sequence[ir.Value]) -> ir.Value:
        pairs = zip(thread, stencil.limits, stencil.steps, strict=True)
        tests = (
            self.b.op("in_bounds", at, self.number(limit)) for at, limit, step in pairs if step
        )
        return self.b.all(tests)

    def home(self, stencil: Stencil, neighbour: Neighbour, thread: Sequence[ir.Value]) -> ir.Value:
        """The cell's offset in the shadow."""
        b = self.b
        offset = b.op("add", self.number(stencil.origin), neighbour.member)
        for at, step in zip(thread, stencil.steps, strict=True):
            offset = b.op("add", offset, b.op("mul", at, self.number(step)))
        return self.work.cell(Copy.SHADOW, neighbour.load, offset)[1]

    def is_home(self, addition: ir.Op, thread: Sequence[ir.Value]) -> ir.Value:
        stencil, neighbour = self.additions[addition]
        if neighbour.is_exact:
            return ir.TRUE
        return self.b.op("eq", self.value(addition.args[1]), self.home(stencil, neighbour, thread))


class _Remainder(_Homes):
    def op(self, op: ir.Op) -> None:
        if op not in self.additions:
            super().op(op)
            return
        b, (stencil, neighbour) = self.b, self.additions[op]
        if neighbour.has_owner:
            return
        owner = self.moved("add", neighbour.distances)
        is_gathered = b.op("and", self.has_home(stencil, owner), self.is_home(op, owner))
        with b.only_if(b.op("not", is_gathered)):
            super().op(op)


class _Gathering(_Homes):
    def __init__(self, work: Workspace, additions: _Additions) -> None:
        super().__init__(work, additions)
        self.totals: dict[tuple[int, int], tuple[ir.Value, ir.Value]] = {}  # By window and member.
        self.thread: Sequence[ir.Value] = ()  # The one whose work is being done again.
        self.wanted: Callable[[ir.Op], bool] = lambda op: False

    def kernel(self, adjoint: list[ir.Statement]) -> list[ir.Statement]:
        b, work = self.b, self.work
        groups: defaultdict[tuple[Number, ...], set[ir.Op]] = defaultdict(set)
        cells = {}
        for op, (stencil, neighbour) in self.additions.items():
            groups[neighbour.distances].add(op)
            cells[stencil.window, neighbour.member] = op
        for key, op in cells.items():
            type = op.args[2].type
            self.totals[key] = work.declare(ir.Allocation(ir.LOCAL, type.size)), ir.const(ir.I64, 0)
            work.store(self.totals[key], ir.const(type, 0))

        for distances, group in groups.items():
            self.thread, self.wanted = self.moved("sub", distances), group.__contains__
            tests = (self.exists(axis) for axis in range(3) if distances[axis])
            with b.only_if(b.all(tests)):
                self.body(adjoint)

        for key, op in cells.items():
            (stencil, neighbour), type = self.additions[op], op.args[2].type
            cell = op.args[0], self.home(stencil, neighbour, self.place)
            last = b.op("sub", work.number(("bytes", stencil.window)), type.size - 1)
            is_inside = b.op("in_bounds", cell[1], last)
            with b.only_if(b.op("and", self.has_home(stencil, self.place), is_inside)):
                total = b.op("add", work.load(cell, type), work.load(self.totals[key], type))
                work.store(cell, total)
        return Needs(b.body, {op.args[0] for op in cells.values()}, {}).pruned(b.body)[0]

    def exists(self, axis: int) -> ir.Value:
        b = self.b
        threads = b.op("mul", b.coordinate("grid_dim", axis), self.work.request.block[axis])
        return b.op("in_bounds", self.thread[axis], threads)

    def op(self, op: ir.Op) -> None:
        b = self.b
        if op.name in ("global_idx", "block_idx", "thread_idx"):
            at, name = (
                self.thread[op.axis],
                {"block_idx": "floordiv", "thread_idx": "mod"}.get(op.name),
            )
            self.bind(
                op.results, [b.op(name, at, self.work.request.block[op.axis]) if name else at]
            )
        elif self.wanted(op):
            stencil, neighbour = self.additions[op]
            total, amount = self.totals[stencil.window, neighbour.member], self.value(op.args[2])
            amount = b.op("select", self.is_home(op, self.place), amount, 0)
            self.work.store(total, b.op("add", self.work.load(total, amount.type), amount))
        elif op.name == "atomic" and op.update.kind == "add":
            return
        elif op.name != "store" or op.args[0].type is ir.LOCAL:
            super().op(op)
