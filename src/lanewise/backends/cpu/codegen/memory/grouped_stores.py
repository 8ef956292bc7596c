"""Puts off the stores of a group until the last, and then makes them all at once."""

from __future__ import annotations

from functools import partial

from lanewise.backends.cpu.codegen.memory.accesses import Access
from lanewise.backends.cpu.codegen.memory.grouped_loads import lies_in_place
from lanewise.backends.cpu.codegen.memory.permutes import PermutedStores
from lanewise.backends.cpu.codegen.worker import WorkerState
from lanewise.backends.cpu.llvm.assembler import FALSE, TRUE, Reg, constant
from lanewise.backends.cpu.llvm.shuffles import interleaved, part, transposed
from lanewise.backends.cpu.planning.memory.patterns import CHUNK_BYTES, Group, Pattern


class PendingStores:
    """A thread whose check fails must still make the stores that came before that check."""

    def __init__(self, worker: WorkerState) -> None:
        self.worker, self.a = worker, worker.a
        self._pending: dict[Group, list[Access]] = {}
        self._failed = ""  # Where a failure goes once they are made.

    def store(self, access: Access, group: Group) -> None:
        if not self._pending:
            self._failed = self.worker.failed
        accesses = self._pending.setdefault(group, [])
        accesses.append(access)
        if len(accesses) < len(group.members):
            self._make_on_failure(access, group)
            return
        del self._pending[group]
        _GroupedStores(accesses, group).emit()
        self.worker.failed = self._failed
        for other, waiting in self._pending.items():
            for each in waiting:
                self._make_on_failure(each, other)

    def _make_on_failure(self, access: Access, group: Group) -> None:
        if not group.spans_check:
            return
        a, worker = self.a, self.worker
        a.jump(onward := a.label())
        a.start(failed := a.label())
        with access.values.scope():
            access.store_rarely()
        a.jump(worker.failed)
        a.start(onward)
        worker.failed = failed


class _GroupedStores:
    def __init__(self, accesses: list[Access], group: Group) -> None:
        self.accesses, self.group, self.leader = accesses, group, accesses[0]
        leader = self.leader
        self.gang, self.a, self.masks, self.values = (
            leader.gang,
            leader.a,
            leader.masks,
            leader.values,
        )
        self.pointer = self.a.address(self.values.first(leader.pointer), -group.members[0].position)
        self.count = abs(group.step) or len(accesses)  # The elements that a lane passes over.

    def emit(self) -> None:
        a, leader, group = self.a, self.leader, self.group
        pairs = zip(self.accesses, group.members, strict=True)
        tests = [lies_in_place(leader, group, *pair) for pair in pairs]
        if permutation := leader.plan.permutation:
            origin = group.members[0].position
            distances = ((member.position - origin) // leader.size for member in group.members)
            stores = dict(zip(self.accesses, distances, strict=True))
            PermutedStores(stores, permutation).emit(a.all(*tests))
            return
        if leader.plan.pattern is not Pattern.GATHER:
            _, stride, valid = leader.affine()
            tests.append(valid)
            if isinstance(stride, Reg):
                tests.append(a.compare("uge", a.intrinsic("abs", stride, FALSE), group.span))
        together = self._whole_vectors if group.step else self._chunks
        self.values.choose(a.all(*tests), together, self._one_by_one, "likely")

    def _one_by_one(self) -> None:
        for access in self.accesses:
            access.store_rarely()

    def _columns(self, gap: Reg, each: list[Reg]) -> list[Reg]:
        """What belongs to each member, in the order of memory."""
        columns = [gap] * self.count
        for member, vector in zip(self.group.members, each, strict=True):
            columns[member.position // self.leader.size] = vector
        return columns

    def _data(self) -> list[Reg]:
        a, element = self.a, self.leader.element
        each = [a.cast("bitcast", self.values.vector(x.op.args[2]), element) for x in self.accesses]
        return self._columns(constant(element, 0, self.gang.width), each)

    def _registers(self, columns: list[Reg], is_reversed: bool = False) -> list[list[Reg]]:
        """Cuts the columns where a register of data ends."""
        a, width = self.a, self.gang.width
        if is_reversed:
            columns = [a.shuffle(column, range(width)[::-1]) for column in columns]
        lanes = min(width, 4 * self.gang.target.register_lanes // self.leader.size)
        return [[part(a, column, n, lanes) for column in columns] for n in range(0, width, lanes)]

    def _whole_vectors(self) -> None:
        a, masks, size, step = self.a, self.masks, self.leader.size, self.group.step
        lowest = min(step * size * (self.gang.width - 1), 0)
        start = a.address(self.pointer, a.binary("add", self.leader.affine().first, lowest))
        parts = self._registers(self._data(), step < 0)
        addresses = [
            a.address(start, n * parts[0][0].lanes * self.count * size) for n in range(len(parts))
        ]

        def wholly() -> None:
            for columns, address in zip(parts, addresses, strict=True):
                if len(columns) == 2 and size == 8:
                    self._store_pairs(columns, address)
                else:
                    a.store(interleaved(a, columns), address)

        def masked() -> None:
            active = masks.to_vector(masks.current)
            lanes = parts[0][0].lanes
            has = self._columns(FALSE, [TRUE] * len(self.accesses))
            order = [lane if x == TRUE else lanes for lane in range(lanes) for x in has]
            cut = self._registers([active], step < 0)
            for columns, address, (some,) in zip(parts, addresses, cut, strict=True):
                spread = a.shuffle(some, order, constant(some.element, 0, lanes))
                flags = spread if spread.element == "i1" else a.compare("slt", spread, 0)
                a.masked_store(interleaved(a, columns), address, flags)

        if len(self.accesses) < self.count:
            masked()
            return
        can_mask = self.gang.target.has_masked_store(size)
        partly = masked if can_mask else partial(self._chunks, is_partial=True)
        self.values.choose(
            masks.is_full(), wholly, partly, None if masks.current.vector else "likely"
        )

    def _store_pairs(self, columns: list[Reg], start: Reg) -> None:
        """Storing each half of a register by itself spares the shuffles that would cross them."""
        a, unpacked = self.a, transposed(self.a, columns)
        for lane in range(columns[0].lanes):
            pair = part(a, unpacked[lane % 2], lane - lane % 2, 2)
            a.line(f"store volatile {pair}, {a.address(start, CHUNK_BYTES * lane)}, align 1")

    def _chunks(self, is_partial: bool = False) -> None:
        """The lanes' chunks are laid side by side on the stack, and copied from there."""
        a, leader, span = self.a, self.leader, self.group.span
        home, at = self.gang.a.buffer(span * self.gang.width + 16), 0
        for columns in self._registers(self._data()):
            a.store(interleaved(a, columns), a.address(home, at))
            at += span * columns[0].lanes

        def copy(lane: Reg, address: Reg) -> None:
            source = a.address(home, a.binary("mul", lane, span))
            a.store(a.load(leader.element, self.count, source, volatile=True), address)

        def by_offsets() -> None:
            def visit(lane: Reg, offset: Reg) -> None:
                copy(lane, a.address(self.pointer, offset))

            self.gang.each_lane([leader.offsets()], visit, is_scatter)

        def by_steps() -> None:
            first, stride, _ = leader.affine()
            for lane, address in enumerate(leader.steps(a.address(self.pointer, first), stride)):
                copy(constant("i64", lane), address)

        is_scatter = leader.plan.pattern is Pattern.GATHER
        is_regular = FALSE if is_scatter or is_partial else self.masks.is_full()
        self.values.choose(is_regular, by_steps, by_offsets)
