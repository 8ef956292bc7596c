"""The adjoint of each operation.

That of a load adds to the cell's shadow, and that of a store takes the shadow's value and leaves
zero. Both are atomic, unless no two threads share the cell. An atomic add's is a load, and a
barrier's is a barrier.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.gradients.adjoint.derivatives import STEEP, partials
from lanewise.gradients.adjoint.forward import Replay
from lanewise.gradients.adjoint.sums import Share, Sums, settled
from lanewise.gradients.adjoint.workspace import Copy, Workspace
from lanewise.gradients.analysis.activity import EXTREMES, Memory
from lanewise.gradients.analysis.ownership import Ownership
from lanewise.gradients.preparation.calls import WholeCall
from lanewise.gradients.preparation.convergence import MEETINGS, WHOLE_WARP
from lanewise.ir.ops import ACCESSES
from lanewise.limits import WARP_SIZE
from lanewise.passes.analysis.provenance import accessed_type
from lanewise.passes.analysis.uniformity import across_block

_BITS = (
    "a gradient cannot flow through a float's bits, such as those of a half float, of a `view` as "
    "integers or of a loop around `cas`; compute in float32 or float64, and add with `atomic.add`"
)
_BARRIERS = {"barrier": "barrier", "barrier_count": "barrier"} | {
    name: name for name in ("warp_sync", "grid_sync")
}


class Operations:
    def __init__(self, work: Workspace) -> None:
        self.work, self.b, self.replay = work, work.b, Replay(work)
        self.active, self.shadowed = work.activity
        self.contested: set[object] = set()  # The shadows that barriers must keep in order.
        self._threads = math.prod(work.request.block)
        self._lanes: dict[int, ir.Allocation] = {}  # For shuffles, by the size of an item.
        self._winners: dict[ir.Allocation, ir.Allocation] = {}
        self._own_sums: dict[Memory, ir.Allocation] = {}
        self._uniformity = across_block(work.flows.kernel, range(3))

    @contextmanager
    def sums_of_threads(self) -> Iterator[None]:
        """Meanwhile each thread adds to a local copy of the hot windows' shadows."""
        b, work, first = self.b, self.work, ir.const(ir.I64, 0)
        types: dict[int, ir.Type] = {}
        for window, nbytes in work.request.hot_windows:
            loads, grain = work.flows.accesses[window], work.flows.windows[window].grain
            is_repeated = not any(self._uniformity.varies(op.args[1]) for op in loads)
            kinds = set(map(accessed_type, loads))
            if window in self.shadowed and is_repeated and len(kinds) == 1:
                type = kinds.pop()
                if type.is_float and not grain % type.size:
                    types[window], self._own_sums[window] = type, ir.Allocation(ir.LOCAL, nbytes)
                    with work.counting(first, ir.const(ir.I64, nbytes), type.size) as offset:
                        work.store(
                            (work.declare(self._own_sums[window]), offset), ir.const(type, 0)
                        )
        yield
        for window, type in types.items():
            with work.counting(first, work.number(("bytes", window)), type.size) as offset:
                total = work.load((work.declare(self._own_sums[window]), offset), type)
                cell = work.pointer(Copy.SHADOW, window), offset
                b.emit("atomic", (*cell, total), (type,), ir.Update("add"))

    def matters(self, op: ir.Op) -> bool:
        if op.name in ("store", "atomic"):
            memory = self.work.flows.memory(op)
            return memory in self.shadowed or memory in self.work.restored
        if op.name == "extern":
            return op in self.active or bool(self._shadows_written_by(op))
        return op.name in MEETINGS or any(result in self.active for result in op.results)

    def reverse(self, op: ir.Op, sums: Sums) -> None:
        if not self.matters(op):
            return
        self.b.loc = op.loc or self.b.loc
        totals = list(map(sums.take, op.results))
        if op.name in _BARRIERS:
            members = self.replay.mapped(op.args) if op.name == "warp_sync" else ()
            hint = op.attr if members else None
            self.work.emit_for(self.contested, _BARRIERS[op.name], members, (), hint)
        elif op.name == "extern":
            self._call(op, totals, sums)
        elif op.name in ACCESSES and op.name != "load":
            self._write(op, totals, sums)
        elif totals and (total := totals[0]):
            rule = {"load": self._load, "shuffle": self._shuffle}.get(op.name, self._arithmetic)
            rule(op, total, sums)

    def _arithmetic(self, op: ir.Op, total: Share, sums: Sums) -> None:
        b, args = self.b, self.replay.mapped(op.args)
        result = self.replay.value(op.results[0])
        if op.name in ("select", "min", "max"):
            is_first = args[0] if op.name == "select" else b.op("eq", result, args[0])
            total = self._tested(total)
            for arg, chosen in zip(op.args[-2:], (is_first, b.op("not", is_first)), strict=True):
                sums.add(arg, self._only_if(chosen, total))
        elif op.name == "cast" and args[0].type.is_float:
            sums.add(op.args[0], total._replace(value=b.cast(total.value, args[0].type)))
        elif slopes := partials(b, op.name, result, args):
            total = self._tested(total, anew=True) if op.name in STEEP else total
            for arg, slope in zip(op.args, slopes, strict=True):
                is_finite = isinstance(slope, ir.Const) and math.isfinite(slope.value)
                sums.add(arg, (total if is_finite else self._tested(total))._replace(factor=slope))
        else:
            raise CompileError(_BITS, op.loc)

    def _tested(self, total: Share, anew: bool = False) -> Share:
        """In a careful adjoint, the same such that it does not count if it is zero."""
        if not self.work.request.is_careful or (total.counts is not ir.TRUE and not anew):
            return total
        return self._only_if(self.b.op("ne", total.value, 0), total)

    def _only_if(self, condition: ir.Value, total: Share) -> Share:
        total = total._replace(counts=self.b.op("and", total.counts, condition))
        return total if self.work.request.is_careful else Share(settled(self.b, total))

    def _ownership(self, memory: Memory) -> Ownership:
        if isinstance(memory, int):
            return self.work.flows.windows[memory].ownership
        return Ownership.OWN if memory.space is ir.LOCAL else Ownership.SHARED

    def _shadow(self, op: ir.Op) -> tuple[tuple[ir.Value, ir.Value], Ownership]:
        memory = self.work.flows.memory(op)
        cell = self.work.cell(Copy.SHADOW, op, self.replay.value(op.args[1]))
        if self._ownership(memory) < Ownership.OWN:
            if not isinstance(memory, int):
                self.contested.add(self.work.shadows[memory])
            elif op.name == "store" or len({each.name for each in self._others(op)}) > 1:
                self.contested.add(cell[0])
        return cell, self._ownership(memory)

    def _atomic(
        self, kind: ir.AtomicKind, cell: Sequence[ir.Value], operand: ir.Value, ownership: Ownership
    ) -> ir.Value:
        update = ir.Update(kind, scope="block" if ownership is Ownership.BLOCK else None)
        return self.b.emit("atomic", (*cell, operand), (operand.type,), update)[0]

    def _others(self, op: ir.Op) -> Sequence[ir.Op]:
        return self.work.flows.accesses[self.work.flows.memory(op)]

    def _load(self, op: ir.Op, total: Share, sums: Sums) -> None:
        (cell, ownership), amount = self._shadow(op), settled(self.b, total)
        if own := self._own_sums.get(self.work.flows.memory(op)):
            cell, ownership = (self.work.declare(own), cell[1]), Ownership.OWN
        if ownership < Ownership.OWN:
            self.work.additions[op] = self._atomic("add", cell, amount, ownership)
        else:
            self.work.store(cell, self.b.op("add", self.work.load(cell, amount.type), amount))
        memory = self.work.flows.memory(op)
        if not isinstance(memory, int) and self.work.flows.has_winners(memory):
            self.work.store(self._winner(memory, cell[1]), self.replay.value(op.results[0]))

    def _winner(self, memory: ir.Allocation, offset: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The cell in which a load leaves its value for the atomic maximum that came before it."""
        twin = ir.Allocation(ir.SHARED, self.work.shadows[memory].size)
        return self.work.declare(self._winners.setdefault(memory, twin)), offset

    def _extreme(self, op: ir.Op, sums: Sums) -> None:
        """One of the threads whose operand has won gets the cell's gradient."""
        b, work, type = self.b, self.work, op.args[2].type
        memory, (_, offset, operand) = work.flows.memory(op), self.replay.mapped(op.args)
        if not isinstance(memory, int):
            winner = self._winner(memory, offset)
        elif all(other.attr == op.attr for other in self._others(op)):
            winner = work.cell(Copy.AFTER, op, offset)
        else:
            raise CompileError(
                f"a gradient can flow through `atomic.{op.update.kind}` only if the kernel does "
                "nothing else with the array",
                op.loc,
            )
        taken, zero = ir.Block([ir.Value(type)]), ir.const(type, 0)
        with b.inside(taken):
            b.leave(taken, [zero], b.op("ne", work.load(winner, type), operand))
            b.leave(
                taken, b.emit("atomic", (*self._shadow(op)[0], zero), [type], ir.Update("exch"))
            )
        sums.add(op.args[2], Share(taken.results[0]))

    def _write(self, op: ir.Op, totals: Sequence[Share | None], sums: Sums) -> None:
        work, operand, type = self.work, op.args[-1], accessed_type(op)
        kind = op.update.kind if op.name == "atomic" else "store"
        if (memory := work.flows.memory(op)) in work.restored:
            tile = work.cell(Copy.SCRATCH, op, self.replay.value(op.args[1]))
            work.store(tile, work.pop(op, type, self.replay.turns))
            self.contested.add(memory)
            if memory not in self.shadowed:
                return
        if not type.is_float and operand in self.active:
            raise CompileError(_BITS, op.loc)
        if any(totals):
            raise CompileError(f"a gradient cannot flow through what `atomic.{kind}` gives", op.loc)
        if kind in ("add", "sub") and type.is_float:
            sign = ir.const(type, 1 if kind == "add" else -1)
            sums.add(operand, Share(work.load(self._shadow(op)[0], type), sign))
            return
        if kind in EXTREMES and type.is_float:
            self._extreme(op, sums)
            return
        if kind != "store" and (type.is_float or op.update.half):
            raise CompileError(f"a gradient cannot flow through `atomic.{kind}`", op.loc)
        has_fields = isinstance(memory, int) and work.flows.windows[memory].has_fields
        if kind != "store" or (has_fields and not type.is_float):
            return
        (cell, ownership), zero = self._shadow(op), ir.const(type, 0)
        if ownership < Ownership.OWN and operand in self.active:
            # Threads often store one value together, and just one of them must get its gradient.
            sums.add(operand, Share(self._atomic("exch", cell, zero, ownership)))
            return
        sums.add(operand, Share(work.load(cell, type)))
        # If the window depended on no input before, nothing will read this cell's shadow again.
        if ownership is not Ownership.ONCE or memory in work.request.varied:
            work.store(cell, zero)

    def _shuffle(self, op: ir.Op, total: Share, sums: Sums) -> None:
        b, amount = self.b, settled(self.b, total)
        members, _, source = self.replay.mapped(op.args)

        def from_lane(lane: ir.Value, value: ir.Value) -> ir.Value:
            return b.emit("shuffle", (members, value, lane), [amount.type])[0]

        if self._lane_with(op.args[2], "xor"):  # The lanes swap.
            sums.add(op.args[1], Share(from_lane(source, amount)))
            return
        choice = ir.made_by(op.args[2], "select")
        shift = self._lane_with(choice.args[1], "add", "sub") if choice else None
        if choice and shift and shift.args[0] is choice.args[2]:  # All but those at an end move.
            moves, (own, distance) = (
                self.replay.value(choice.args[0]),
                self.replay.mapped(shift.args),
            )
            reader = b.op("sub" if shift.name == "add" else "add", own, distance)
            read = from_lane(b.op("and", reader, WARP_SIZE - 1), b.op("select", moves, amount, 0))
            sums.add(
                op.args[1], Share(b.op("select", b.op("in_bounds", reader, WARP_SIZE), read, 0))
            )
            sums.add(op.args[1], Share(b.op("select", moves, 0, amount)))
            return
        self._shuffle_in_memory(op, amount, source, sums)

    def _shuffle_in_memory(self, op: ir.Op, amount: ir.Value, source: ir.Value, sums: Sums) -> None:
        """Several lanes may have read one, so their gradients are added up in shared memory."""
        b, work = self.b, self.work
        size, rank = amount.type.size, b.thread_rank()
        whole_warps = self._threads + -self._threads % WARP_SIZE
        memory = self._lanes.setdefault(size, ir.Allocation(ir.SHARED, whole_warps * size))
        own = work.declare(memory), b.op("mul", rank, size)
        lane = b.op("add", b.op("and", rank, -WARP_SIZE), source)
        work.store(own, ir.const(amount.type, 0))
        work.emit_for([memory], "warp_sync", [WHOLE_WARP])
        b.emit("atomic", (own[0], b.op("mul", lane, size), amount), [amount.type], ir.Update("add"))
        work.emit_for([memory], "warp_sync", [WHOLE_WARP])
        sums.add(op.args[1], Share(work.load(own, amount.type)))

    def _lane_with(self, source: ir.Value, *names: str) -> ir.Op | None:
        """Its operation, if that is of the lane's own number and a value that all lanes share."""
        op = ir.made_by(source, *names)
        if not op or self._uniformity.varies(op.args[1]) or self.work.request.block[0] % WARP_SIZE:
            return None
        low_bits = ir.made_by(op.args[0], "and")
        if low_bits and low_bits.args[1] is not ir.const(ir.I64, WARP_SIZE - 1):
            return None
        index = ir.made_by(low_bits.args[0] if low_bits else op.args[0], "thread_idx")
        is_lane = low_bits or self.work.request.block[0] == WARP_SIZE
        return op if index and index.axis == 0 and is_lane else None

    def _shadows_written_by(self, call: ir.Op) -> set[Memory]:
        pointers = (arg for arg in call.args if arg.type.is_pointer)
        if not getattr(call.attr, "has_effects", True):
            return set()
        return {self.work.flows.memory_at(pointer, True) for pointer in pointers} & self.shadowed

    def _call(self, op: ir.Op, totals: Sequence[Share | None], sums: Sums) -> None:
        b, call, flows = self.b, op.attr, self.work.flows
        if not any(totals) and not self._shadows_written_by(op):
            return
        if not isinstance(call, WholeCall):
            raise CompileError(
                "a gradient cannot flow through a function that is linked in", op.loc
            )
        name = call.callee.name
        if not call.gradient:
            raise CompileError(
                f"a gradient cannot flow through the recursion of `{name}`; write it as a loop, or "
                f"give it a gradient with `@{name}.gradient`",
                op.loc,
            )
        arrays = {flows.memory_at(arg, False) for arg in op.args if arg.type.is_pointer}
        if call.has_effects or arrays & self.shadowed:
            raise CompileError(
                f"`{name}` has a gradient by hand, so it must not change memory or meet other "
                "threads, and the gradient must reach it as numbers and not in an array",
                op.loc,
            )
        pairs = zip(totals, op.results, strict=True)
        seeds = [settled(b, total) if total else ir.const(v.type, 0) for total, v in pairs]
        counts = b.any(b.op("ne", seed, 0) for seed in seeds if seed.type.is_float)
        found = call.gradient.call(b, self.replay.call_arguments(op), seeds)
        for arg, gradient in zip(op.args, found, strict=True):
            sums.add(arg, Share(gradient, None, counts) if gradient else None)
