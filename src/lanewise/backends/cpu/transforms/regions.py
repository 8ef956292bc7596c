"""Splits a kernel at its barriers into regions, each a loop over the block's threads.

It needs every barrier to be reached by all threads that have not returned. The control around
the barriers then runs once, at the level of the block. A value that a later region needs is
computed again if that is cheap, kept in one shared cell if it is uniform, and else spilled to
local memory. The regions let in every thread, until `members.py` has added its test.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from lanewise import ir
from lanewise.backends.cpu.transforms import members
from lanewise.backends.cpu.transforms.spills import fill, new_slot, spill, updating
from lanewise.ir.ops import BARRIERS, COSTLY, PURE
from lanewise.ir.walk import contains, defined_in, exits, operands, walk
from lanewise.passes.analysis.flow import LastUses, copies, reachable
from lanewise.passes.analysis.loops import step_of
from lanewise.passes.analysis.thread_values import ThreadValues
from lanewise.passes.analysis.uniformity import Uniformity, kernel_exit
from lanewise.passes.analysis.waits import is_barrier

_MAX_RECOMPUTED = 24


def block_level(kernel: ir.Function) -> set[ir.Statement]:
    """The statements that hold a barrier, or a break out of one that does."""
    statements = walk(kernel.body)
    implied: dict[ir.Statement, list[ir.Statement]] = {s: [] for s in statements}
    for s in statements:
        for inner in s.body if isinstance(s, (ir.Block, ir.Loop)) else ():
            implied[inner].append(s)
        if isinstance(s, ir.Break) and s.target is not kernel_exit(kernel):
            implied[s.target].append(s)
    return reachable(filter(is_barrier, statements), implied.__getitem__)


def top_level(kernel: ir.Function) -> list[ir.Statement]:
    """The kernel's statements, with the block that threads return from opened up."""
    exit = kernel_exit(kernel)
    return [*kernel.body[:-1], *exit.body] if exit else kernel.body


def can_split(kernel: ir.Function, uniformity: Uniformity) -> bool:
    control = block_level(kernel) - {kernel_exit(kernel)}
    return control.isdisjoint(uniformity.partial) and control.isdisjoint(uniformity.divergent)


def split_regions(
    kernel: ir.Function, uniformity: Uniformity, block: Sequence[int] | None
) -> ir.Function:
    """`block` is the shape of the threads that run together, if that is known."""
    return _Splitter(kernel, uniformity, _returns_by_place(kernel, block)).split()


def _returns_by_place(kernel: ir.Function, block: Sequence[int] | None) -> set[ir.Statement]:
    """The first returns, as long as a thread's place decides them and some thread goes on."""
    exit, found = kernel_exit(kernel), set[ir.Statement]()
    leaving = [s for s in top_level(kernel) if exits(s)]
    if not block or len(leaving) < 2 or contains(kernel.body, {"fork", "retry"}):
        return found
    values = ThreadValues(kernel, block)
    alive = values.exists
    for s in leaving:
        row = values.row(s.condition) if isinstance(s, ir.Break) and s.target is exit else None
        if row is None or not (alive := alive & (row == 0)).any():
            break
        found.add(s)
    return found


class _Region(ir.Rewriter):
    """The code that each thread runs between two steps of the block's control."""

    keeps_ranges = True

    def __init__(self, serial: int) -> None:
        super().__init__()
        self.serial = serial
        self.whole = ir.Block()
        self.returned = ir.Block()  # Later regions do without the threads that break out of it.
        self.loop_over_threads = ir.Threads()
        self.outer_body: list[ir.Statement] = []  # Where it stands, once it is closed.
        self.has_effects = False  # Other than loads.
        self.has_returns = False
        self.has_waits = False

    def vote(self, control: ir.Builder, condition: ir.Value) -> tuple[ir.Allocation, ir.Allocation]:
        """Cells that will say whether the condition holds in any thread, and fails in any."""
        b, holds, fails = self.b, new_slot(ir.SHARED, ir.TRUE), new_slot(ir.SHARED, ir.TRUE)
        spill(control, holds, ir.FALSE)
        spill(control, fails, ir.FALSE)
        with b.inside(voted := ir.Block()):
            with b.only_if(condition):
                spill(b, holds, ir.TRUE)
                b.leave(voted)
            spill(b, fails, ir.TRUE)
            b.leave(voted)
        return holds, fails

    def count(self, control: ir.Builder, condition: ir.Value, stops_at_one: bool) -> ir.Allocation:
        """A cell that will say in how many threads the condition holds."""
        b, count = self.b, ir.Allocation(ir.SHARED, 4, is_spill=True)
        spill(control, count, ir.const(ir.I32, 0))
        if stops_at_one:
            with b.only_if(condition):
                spill(b, count, ir.const(ir.I32, 1))
        else:
            (cell,) = control.emit("allocate", (), (ir.SHARED,), count)
            args = cell, ir.const(ir.I64, 0), b.cast(condition, ir.I32)
            b.emit("atomic", args, (ir.I32,), ir.Update("add"))
        return count

    def finish(self) -> None:
        if not self.b.ended:
            self.b.leave(self.whole)
        b = ir.Builder(self.loop_over_threads.body)
        with b.inside(self.whole):
            if not self.has_returns:
                b.body += self.b.body
                return
            with b.inside(self.returned):
                b.body += self.b.body
            members.join(b, members.RETURNED)
            b.leave(self.whole)


class _Splitter(ir.Rewriter):
    """Builds the block's control. `values` holds what is computed once for the block."""

    keeps_ranges = True

    def __init__(
        self, kernel: ir.Function, uniformity: Uniformity, by_place: set[ir.Statement]
    ) -> None:
        super().__init__()
        self.returns_by_place = by_place
        self.guards: list[ir.Value] = []  # Such returns so far, which each region repeats.
        self.kernel, self.uniformity = kernel, uniformity
        self.block_level, self.exit = block_level(kernel), kernel_exit(kernel)
        self.bind(kernel.params, kernel.params)
        self.closed: list[_Region] = []
        self.region = _Region(0)
        self.homes: dict[ir.Value, _Region] = {}
        self.slots: dict[ir.Value, ir.Allocation] = {}
        self.last_read: dict[ir.Allocation, int] = {}
        self.costs: dict[ir.Value, int] = {}  # Of the values that can be computed again.
        self.inductions: dict[ir.Value, tuple[ir.Value, ir.Value]] = {}  # start + uniform distance
        self.end = ir.Block()
        self.in_tail = False  # No barrier can follow.

    def split(self) -> ir.Function:
        statements = top_level(self.kernel)
        tail = max((n + 1 for n, s in enumerate(statements) if s in self.block_level), default=0)
        with self.b.inside(self.end):
            self.body(statements[:tail])
            self.in_tail = True
            if not self.b.ended:
                self.body(statements[tail:])
                self.close()
            if not self.b.ended:
                self.b.leave(self.end)
        for region in self.closed:
            region.finish()
        split = ir.Function(self.kernel.name, self.kernel.params)
        split.body = self.b.body
        return split

    # The block's control

    def body(self, statements: Sequence[ir.Statement]) -> None:
        for s in statements:
            if isinstance(s, ir.Op) and s.name in BARRIERS:
                self.barrier(s)
            elif isinstance(s, ir.Break) and self.becomes_guard(s):
                self.close()
                self.guards.append(s.condition)
            elif s in self.block_level or (isinstance(s, ir.Break) and self.is_block_return(s)):
                assert not isinstance(s, ir.Op)
                self.control(s)
            elif isinstance(s, ir.Op) and self.is_blockwide(s):
                for arg in s.args:
                    self.uniform(arg)
                self.b.loc = s.loc
                self.op(s)
            else:
                self.for_each_thread(self.in_place(s) if isinstance(s, ir.Block) else s)
            if self.region.b.ended:  # No thread gets past it.
                self.close()
                self.b.leave(self.end)
            if self.b.ended:
                return

    def becomes_guard(self, jump: ir.Break) -> bool:
        return jump in self.returns_by_place and jump.condition in self.costs and not self.in_tail

    def is_block_return(self, jump: ir.Break) -> bool:
        needs_region = self.region.has_effects or self.homes.get(jump.condition) is self.region
        stays_inside = self.region.has_waits or (self.in_tail and needs_region)
        return not stays_inside and not self.uniformity.varies(jump.condition)

    def is_blockwide(self, op: ir.Op) -> bool:
        """Whether it can run once for the block, ahead of the open region."""
        if op.name == "store":  # A cell that an earlier pass has made belongs to the block.
            cell = ir.made_by(op.args[0], "allocate")
            return cell is not None and cell.memory.is_spill and cell.memory.space is ir.SHARED
        can_move = op.name in PURE or (op.name == "load" and not self.region.has_effects)
        waits = any(self.homes.get(arg) is self.region for arg in op.args)
        return can_move and not waits and not self.uniformity.varies(op.results[0])

    def barrier(self, op: ir.Op) -> None:
        if op.name == "barrier_count":
            self.count(op)
        elif op.name == "fork":
            self.fork(op)
        elif op.attr is not ir.Hint.BETWEEN_THREADS:
            self.close()
            if op.name == "meet_groups":
                self.uniform(op.args[0])
                self.op(op)
            elif op.attr is ir.Hint.WHOLE_GRID:
                self.b.emit("grid_sync")

    def fork(self, op: ir.Op) -> None:
        """The `fork` that is left says whether to make a new group, and then which one this is."""
        b, (condition,) = self.b, op.args
        any_go, any_stay = self.region.vote(b, self.fetch(condition))
        self.close()
        all_go = b.op("not", fill(b, any_stay, ir.BOOL))
        disagree = b.op("and", fill(b, any_go, ir.BOOL), b.op("not", all_go))
        with b.only_if(disagree):
            groups = fill(b, members.GROUP_COUNT, ir.I32), fill(b, members.GROUP, ir.I32)
            members.join(self.region.b, self.region.b.op("select", self.fetch(condition), *groups))
            self.close()
        (is_offshoot,) = b.emit("fork", (disagree,), (ir.BOOL,))
        self.bind(op.results, [b.op("or", all_go, is_offshoot)])

    def count(self, op: ir.Op) -> None:
        count = self.region.count(self.b, self.fetch(op.args[0]), op.attr is ir.Hint.ANY)
        self.close()
        self.bind(op.results, [fill(self.b, count, ir.I32)])

    def uniform_only(
        self, values: Sequence[ir.Value], owners: Sequence[ir.Value]
    ) -> list[ir.Value]:
        pairs = zip(values, owners, strict=True)
        return [value for value, owner in pairs if not self.uniformity.varies(owner)]

    def block(self, block: ir.Block) -> None:
        self.close()
        results = self.uniform_only(block.results, block.results)
        self.slots |= {v: new_slot(ir.LOCAL, v) for v in block.results if v not in results}
        copy = self.blocks[block] = ir.Block([ir.Value(value.type) for value in results])
        with self.b.inside(copy):
            self.body(block.body)
        self.bind(results, copy.results)

    def leave(self, jump: ir.Break) -> None:
        owners = jump.target.results
        moves = {owner: arg for owner, arg in copies(jump) if owner in self.slots}
        if jump.condition is ir.TRUE:
            self.move(moves)
        self.close()
        target = self.blocks.get(jump.target, self.end)
        condition = self.uniform(jump.condition)
        args = [self.uniform(arg) for arg in self.uniform_only(jump.args, owners)]
        if condition is ir.TRUE or not moves:
            self.b.leave(target, args, condition)
            return
        with self.b.only_if(condition):
            self.move(moves)
            self.close()
            self.b.leave(target, args)

    def loop(self, loop: ir.Loop) -> None:
        starts = dict(zip(loop.params, loop.args, strict=True))
        nexts = dict(zip(loop.params, loop.nexts, strict=True))
        shared = self.uniform_only(loop.params, loop.params)
        own = {param: step_of(loop, param) for param in loop.params if param not in shared}
        steps = {p: step for p, step in own.items() if step and not self.uniformity.varies(step)}
        spilled = [param for param in loop.params if param not in shared and param not in steps]
        self.slots |= {param: new_slot(ir.LOCAL, param) for param in spilled}
        self.move({param: starts[param] for param in spilled})
        self.close()
        firsts = [self.uniform(starts[param]) for param in shared]
        copy = ir.Loop([*firsts, *(ir.const(param.type, 0) for param in steps)], loop.loc)
        self.bind(shared, copy.params[: len(shared)])
        for param, distance in zip(steps, copy.params[len(shared) :], strict=True):
            self.inductions[param] = starts[param], distance
            self.costs[param] = 1
        with self.b.inside(copy):
            first_region = self.region.serial
            self.body(loop.body)
            if self.b.ended:
                return
            self.carry({param: nexts[param] for param in spilled}, first_region)
            self.close()
            distances = [
                self.b.op("add", self.inductions[p][1], self.uniform(step))
                for p, step in steps.items()
            ]
            copy.nexts = (*(self.uniform(nexts[param]) for param in shared), *distances)

    def uniform(self, value: ir.Value) -> ir.Value:
        """A closed region's value, or the block's own, for the block's control."""
        if value not in self.values and not isinstance(value, ir.Const):
            home, cell = self.homes[value], new_slot(ir.SHARED, value)
            spill(home.b, cell, home.values[value])
            reader = ir.Builder([])
            self.bind([value], [fill(reader, cell, value.type)])
            at = home.outer_body.index(home.loop_over_threads) + 1
            home.outer_body[at:at] = reader.body
        return self.value(value)

    # The regions

    def for_each_thread(self, s: ir.Statement) -> None:
        region = self.region
        if isinstance(s, ir.Op) and s.name in PURE:
            cost = 1 + sum(self.cost(arg) for arg in s.args)
            is_cheap = s.name not in COSTLY and cost <= _MAX_RECOMPUTED
            if is_cheap and self.uniformity.varies(s.results[0]):
                self.costs[s.results[0]] = cost
                return
        elif not (isinstance(s, ir.Op) and s.name == "load"):
            region.has_effects = True
            region.has_waits |= contains([s], {"retry"})
        inner = defined_in([s])
        for value in (v for statement in walk([s]) for v in operands(statement) if v not in inner):
            self.fetch(value)
        if self.exit and exits(s):
            region.blocks[self.exit] = region.whole if self.in_tail else region.returned
            region.has_returns = not self.in_tail
        region.body([s])
        self.homes |= dict.fromkeys(s.results, region)

    def in_place(self, block: ir.Block) -> ir.Block:
        """A branch that changes spilled values for a few threads can leave the others idle."""
        first, region = block.body[0], self.region
        if not (block.results and isinstance(first, ir.Break) and first.target is block):
            return block
        pairs = dict(zip(first.args, block.results, strict=True))
        for before, after in pairs.items():
            is_spilled = before in self.slots or self.homes.get(before, region) is not region
            is_own = self.uniformity.varies(before) and self.uniformity.varies(after)
            if not (is_spilled and is_own and self.last_uses.dies_in(before, block)):
                return block
            if (self.slot(before).size or 0) < (new_slot(ir.LOCAL, after).size or 0):
                return block
        if len(pairs) < len(block.results):
            return block
        self.slots |= {after: self.slots[before] for before, after in pairs.items()}
        return updating(block, {before: self.slots[before] for before in pairs})

    @cached_property
    def last_uses(self) -> LastUses:
        return LastUses(self.kernel)

    def slot(self, value: ir.Value) -> ir.Allocation:
        """Where the open region finds a value that varies."""
        if value not in self.slots:
            self.slots[value] = new_slot(ir.LOCAL, value)
            spill(self.homes[value].b, self.slots[value], self.homes[value].values[value])
        self.last_read[self.slots[value]] = self.region.serial
        return self.slots[value]

    def cost(self, value: ir.Value) -> int:
        is_free = isinstance(value, ir.Const) or value in self.values
        return 0 if is_free else self.costs.get(value, _MAX_RECOMPUTED)

    def fetch(self, value: ir.Value) -> ir.Value:
        """A value from anywhere, for the open region."""
        region = self.region
        if value in region.values or isinstance(value, ir.Const):
            return region.value(value)
        if value in self.inductions:
            start, distance = self.inductions[value]
            (found,) = region.b.emit("add", (self.fetch(start), distance), (value.type,))
        elif value in self.costs:
            assert value.op
            for arg in value.op.args:
                self.fetch(arg)
            region.body([value.op])
            return region.values[value]
        elif not self.uniformity.varies(value):
            found = self.uniform(value)
        else:
            found = fill(region.b, self.slot(value), value.type)
        region.bind([value], [found])
        return found

    def move(self, moves: dict[ir.Value, ir.Value]) -> None:
        needed = {o: v for o, v in moves.items() if self.slots.get(v) is not self.slots[o]}
        fetched = {owner: self.fetch(value) for owner, value in needed.items()}
        for owner, value in fetched.items():
            spill(self.region.b, self.slots[owner], value)

    def carry(self, moves: dict[ir.Value, ir.Value], first_region: int) -> None:
        """Like `move`, but stores a value where it is made if its slot is free by then."""
        late = {}
        for param, value in moves.items():
            home, slot = self.homes.get(value), self.slots[param]
            is_free = home and max(self.last_read.get(slot, 0), first_region) <= home.serial
            if home and is_free and slot not in map(self.slots.get, moves.values()):
                spill(home.b, slot, home.values[value])
            else:
                late[param] = value
        self.move(late)

    def close(self) -> None:
        """Ends the open region. Its end stays open to spills until the split is done."""
        region, b = self.region, self.b
        if region.b.body and self.guards:
            self.region = start = _Region(region.serial)
            for guard in self.guards:
                start.b.leave(region.whole, (), self.fetch(guard))
            region.b.body[:0] = start.b.body
        self.region = _Region(region.serial + 1)
        if not region.b.body:
            return
        self.closed.append(region)
        region.outer_body = b.body
        if not region.has_returns:
            b.body.append(region.loop_over_threads)
            return
        survivors = new_slot(ir.SHARED, ir.TRUE)
        if not region.b.ended:
            spill(region.b, survivors, ir.TRUE)
        spill(b, survivors, ir.FALSE)
        b.body.append(region.loop_over_threads)
        b.leave(self.end, (), b.op("not", fill(b, survivors, ir.BOOL)))
