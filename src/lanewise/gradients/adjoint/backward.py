"""The backward sweep through blocks, breaks and loops.

The adjoint of a list of statements replays them up to the first that may leave the list. Under the
test that it did not, the adjoint of the rest follows. Then come the replayed ones, last first. A
loop is its last turn, which left it, and then a count down through the whole turns, which did not.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import takewhile

from lanewise import ir
from lanewise.gradients.adjoint.forward import Replay, last_turn, zeros
from lanewise.gradients.adjoint.operations import Operations
from lanewise.gradients.adjoint.sums import Share, Sums
from lanewise.gradients.adjoint.workspace import Spread
from lanewise.gradients.analysis.order import has_independent_turns, strides_over_grid
from lanewise.gradients.preparation.convergence import MEETINGS
from lanewise.ir.ops import BARRIERS
from lanewise.ir.walk import contains, defined_in, exits, operands, walk
from lanewise.passes.analysis.loops import only_counter
from lanewise.passes.analysis.uniformity import across_block
from lanewise.passes.analysis.waits import is_barrier

Seeds = Sequence[tuple[ir.Value, Share | None]]


def _leading_loop(statement: ir.Statement) -> ir.Loop | None:
    while isinstance(statement, ir.Block):
        statement = statement.body[0]
    return statement if isinstance(statement, ir.Loop) else None


class Backward:
    def __init__(self, operations: Operations) -> None:
        self.operations, self.work = operations, operations.work
        self.b, self.active = self.work.b, self.work.activity.active
        self.replay: Replay = operations.replay
        self.seeds: dict[ir.Block, list[Share | None]] = {}  # For the results of the open blocks.
        kernel = self.work.flows.kernel
        self.uneven = across_block(kernel, range(3), False).with_divergent_exit
        self.matters = cache(self._matters)

    def _matters(self, s: ir.Statement) -> bool:
        if isinstance(s, ir.Op):
            return self.operations.matters(s)
        if any(value in self.active for value in operands(s)):
            return True
        return not isinstance(s, ir.Break) and any(map(self.matters, s.body))

    def seeded(self, seeds: Seeds) -> Sums:
        sums = Sums(self.b, self.active)
        for value, share in seeds:
            sums.add(value, share)
        return sums

    def body(self, statements: Sequence[ir.Statement], at_end: Seeds = ()) -> Sums:
        """Gives the gradients of the values that the statements use from outside."""
        replay, replayed, ran_ahead = self.replay, list[ir.Op | ir.Block](), []
        sums = self.seeded(())
        for position, s in enumerate(statements, start=1):

            def rest(position: int = position) -> Sums:
                return self.body(statements[position:], at_end)

            if isinstance(s, ir.Op):
                replay.body([s])
                replayed.append(s)
                continue
            if isinstance(s, ir.Break):
                if s.target in replay.unreached and s.condition is not ir.TRUE:
                    continue
                if s.target not in replay.unreached:
                    taken = self.seeded(list(zip(s.args, self.seeds[s.target], strict=True)))
                    sums = self.either(replay.value(s.condition), taken, rest)
                break
            if (loop := _leading_loop(s)) and loop not in replay.runs and self.matters(s):
                replay.runs[loop] = replay.run_ahead(loop)
                ran_ahead.append(loop)
            if not isinstance(s, ir.Block):
                sums = self.loop(loop) if loop and self.matters(s) else sums
                break
            replayed.append(s)
            if any(jump.target not in replay.unreached for jump in exits(s)):
                sums = self.either(replay.until_exit(s), sums, rest)
                break
            replay.block(s)
        else:
            sums = self.seeded(at_end)
        while replayed:
            s = replayed.pop()
            self.operations.reverse(s, sums) if isinstance(s, ir.Op) else self.block(s, sums)
            if is_barrier(s):
                self.load_again(replayed)
        for loop in ran_ahead:
            del replay.runs[loop]
        return sums

    def load_again(self, replayed: Sequence[ir.Op | ir.Block]) -> None:
        """Back to the barrier before. A value costs more to carry across one than to load."""
        stretch = [*takewhile(lambda s: not is_barrier(s), reversed(replayed))][::-1]
        self.replay.body([s for s in stretch if isinstance(s, ir.Op) and s.name == "load"])

    def block(self, block: ir.Block, sums: Sums) -> None:
        self.seeds[block] = list(map(sums.take, block.results))
        if self.matters(block):
            sums.absorb(self.body(block.body))

    def either(self, condition: ir.Value, taken: Sums, otherwise: Callable[[], Sums]) -> Sums:
        if isinstance(condition, ir.Const):
            return taken if condition.value else otherwise()
        b, merged = self.b, ir.Block()
        first = {value: taken.take_settled(value) for value in taken.values}
        jump = ir.Break(merged, condition, (), b.loc)
        with b.inside(merged):
            b.body.append(jump)
            other = otherwise()
            values = list(dict.fromkeys([*first, *other.values]))
            b.leave(merged, list(map(other.take_settled, values)))
        jump.args = tuple(map(first.get, values, zeros(values)))
        merged.results = tuple(ir.Value(value.type) for value in values)
        return self.seeded(list(zip(values, map(Share, merged.results), strict=True)))

    def loop(self, loop: ir.Loop) -> Sums:
        replay, (count, finals) = self.replay, self.replay.runs[loop]
        replay.turns[loop] = count
        replay.bind(loop.params, finals)
        sums = self.body(last_turn(loop))
        inner = defined_in([loop])
        used = (value for s in walk(loop.body) for value in operands(s))
        outer = dict.fromkeys(value for value in (*used, *loop.nexts) if value not in inner)
        carried = [v for v in (*loop.params, *outer) if v in self.active and v.type.is_float]

        unreached = replay.unreached
        replay.unreached = {*unreached, *(jump.target for jump in exits(loop))}
        starts = dict(zip(carried, map(sums.take_settled, carried), strict=True))
        # The processor fetches memory ahead only if it is walked upwards.
        ascends = has_independent_turns(loop, self.work.flows, self.work.activity)
        if ascends and strides_over_grid(loop):
            totals = self.as_written(loop, starts)
        else:
            totals = self.counted(loop, count, starts, ascends)
        replay.unreached = unreached
        del replay.turns[loop]
        first = dict(zip(loop.params, loop.args, strict=True))
        for value, total in zip(carried, totals, strict=True):
            sums.add(first.get(value, value), Share(total))
        return sums

    def as_written(self, loop: ir.Loop, starts: dict[ir.Value, ir.Value]) -> Sequence[ir.Value]:
        """Goes through the turns as the loop itself does."""
        b, counter = self.b, only_counter(loop)
        assert counter
        start, step, stop = self.replay.mapped([counter.start, counter.step, counter.stop])
        end = ir.Block([ir.Value(value.type) for value in starts])
        copy = ir.Loop([start, ir.const(ir.I64, 0), *starts.values()], loop.loc)
        index, turn, *totals = copy.params
        with b.inside(end), b.inside(copy):
            b.leave(end, totals, b.op("le", stop, index))
            self.replay.enter_turn(loop, turn)
            self.replay.bind([counter.param], [index])
            after = self.turn(loop, dict(zip(starts, totals, strict=True)))
            copy.nexts = (b.op("add", index, step), b.op("add", turn, 1), *after)
        return end.results

    def counted(
        self, loop: ir.Loop, count: ir.Value, starts: dict[ir.Value, ir.Value], ascends: bool
    ) -> Sequence[ir.Value]:
        b, top, carried = self.b, count, list(starts)
        b.loc = loop.loc or b.loc
        # Lanes go through each turn together, so that their accesses stay contiguous.
        is_uneven = loop in self.uneven and not contains(loop.body, MEETINGS)
        if self.work.spreads[loop] is not Spread.ANY:
            top = self.work.most_turns(loop)
        elif is_uneven and self.work.request.is_cpu:
            (top,) = b.emit("gang_max", [count], [ir.I64])
        end, turn_end = (ir.Block([ir.Value(value.type) for value in carried]) for _ in range(2))
        copy = ir.Loop([ir.const(ir.I64, 0), *starts.values()], b.loc)
        done, *totals = copy.params
        with b.inside(end), b.inside(copy):
            b.leave(end, totals, b.op("le", top, done))
            if b.ended:
                return end.results
            turn = done if ascends else b.op("sub", b.op("sub", top, 1), done)
            with b.inside(turn_end):
                b.leave(turn_end, totals, ir.FALSE if top is count else b.op("le", count, turn))
                self.replay.enter_turn(loop, turn)
                b.leave(turn_end, self.turn(loop, dict(zip(carried, totals, strict=True))))
            copy.nexts = (b.op("add", done, 1), *turn_end.results)
        return end.results

    def turn(self, loop: ir.Loop, totals: dict[ir.Value, ir.Value]) -> list[ir.Value]:
        """Gives the totals for the turn before."""
        if contains(loop.body, BARRIERS):  # The replay reads tiles that others have just restored.
            self.work.emit_for(self.work.restored, "barrier")
        nexts = dict(zip(loop.params, loop.nexts, strict=True))
        sums = self.body(loop.body, [(nexts[v], Share(totals[v])) for v in totals if v in nexts])
        return [sums.take_settled(v, None if v in nexts else totals[v]) for v in totals]
