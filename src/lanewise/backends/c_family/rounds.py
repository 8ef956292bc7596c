"""Barriers for OpenCL, where every thread of a block must reach the very same one.

A kernel that cannot promise that runs in rounds. In a round each thread runs until it returns,
fails, reaches a barrier or ends an iteration of a loop that waits for another thread. Then all meet
at the one real barrier, and those that can go on jump back to where they stopped.

A thread's code is a function without barriers, and what it keeps between rounds is a frame in
memory. So the part of a driver that compiles barriers sees the same small loop for every kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from lanewise import ir
from lanewise.backends.c_family.control import Statements
from lanewise.backends.c_family.dialects import Dialect
from lanewise.backends.c_family.values import Values
from lanewise.ir.ops import BARRIERS, SYNC
from lanewise.ir.walk import all_operations, breaks_by_target, contains, operands, walk
from lanewise.passes.analysis.flow import held_across_stops
from lanewise.passes.analysis.uniformity import across_block
from lanewise.passes.assumptions import Assumptions

# What a thread is doing between rounds. The low bits count for `barrier_count`.
WAITING, RUNNING, COUNT_MASK = "0x10000", "0x20000", "0xffff"
_PLACE = ("thread_idx", "block_dim", "block_idx", "grid_dim")  # Each has three axes.


def has_divergent_barrier(kernel: ir.Function, assumptions: Assumptions, strict: bool) -> bool:
    """If `strict`, a thread that has returned also counts as missing."""
    barriers = [op for op in all_operations(kernel) if op.name in BARRIERS]
    if not barriers:
        return False
    axes = [axis for axis in range(3) if not assumptions.block or assumptions.block[axis] > 1]
    return not across_block(kernel, axes, ignore_returned=not strict).partial.isdisjoint(barriers)


def needs_rounds(kernel: ir.Function, assumptions: Assumptions, dialect: Dialect) -> bool:
    if not dialect.barriers_need_all or not contains(kernel.body, SYNC):
        return False
    may_fail = any(op.name == "check" for op in all_operations(kernel))
    if may_fail or contains(kernel.body, SYNC - {"barrier"}):
        return True
    if has_divergent_barrier(kernel, assumptions, strict=True):
        return True
    return not dialect.trusts_barriers and not _is_textbook(kernel, assumptions)


def _is_textbook(kernel: ir.Function, assumptions: Assumptions) -> bool:
    """Whether a driver that misjudges which branches threads share can do no harm.

    All threads take each loop together, nothing but a loop's test leads past a barrier, and no
    value that a thread's own branch picked outlives one.
    """
    block = assumptions.block
    if not block or block[0] == 1 or contains(kernel.body, {"call", "atomic"}):
        return False
    shared = across_block(kernel, [n for n in range(3) if block[n] > 1], ignore_returned=False)
    statements = walk(kernel.body)
    loops = [s for s in statements if isinstance(s, ir.Loop)]
    if shared.partial.intersection(loops) or shared.with_divergent_exit.intersection(loops):
        return False
    loop_tests = {s for loop in loops for s in loop.body if isinstance(s, ir.Break)}
    for target, jumps in breaks_by_target(kernel.body).items():
        has_branch = any(jump.condition is not ir.TRUE for jump in set(jumps) - loop_tests)
        if has_branch and contains(target.body, SYNC):
            return False
    picked: set[ir.Value] = {value for target in shared.divergent for value in target.results}
    for s in statements:
        if not picked.isdisjoint(operands(s)):
            picked.update(s.target.results if isinstance(s, ir.Break) else s.results)
    carried = {value for loop in loops for value in operands(loop)}
    return picked.isdisjoint(carried | held_across_stops(kernel))


def coordinate(name: str, axis: int) -> str:
    """PoCL would inline a function that asked it for one."""
    return f"lw_place[{3 * _PLACE.index(name) + axis}]"


class Resumable(Statements):
    """A thread's code, which can return in the middle and go on from there in the next round."""

    def __init__(
        self, values: Values, function: ir.Function, emit: Callable[[ir.Op], None]
    ) -> None:
        super().__init__(values, function, emit)
        self._is_flat, values.kept = True, held_across_stops(function)
        self._stops = 0
        self._labels_towards: dict[int, str] = {}  # The next label on the way to each stop.

    def stop(self, status: str) -> None:
        self._stops += 1
        label = self._labels_towards[self._stops] = f"lw_resume_{self._stops}"
        self.line(f"lw->resume = {self._stops}; return {status}; {label}: lw_resume = 0;")

    def _resume(self) -> str:
        cases = "".join(f"case {n}: goto {label}; " for n, label in self._labels_towards.items())
        return f"switch (lw_resume) {{ {cases}}}"

    def _repeat(self, loop: ir.Loop, iteration: Callable[[], None]) -> None:
        """A thread resumes inside a loop by way of its top: a jump into one crashes PoCL."""
        outer, self._labels_towards, start = self._labels_towards, {}, len(self._lines)
        super()._repeat(loop, iteration)
        if inner := self._labels_towards:
            top = f"to_{next(iter(inner.values()))}"
            self._lines.insert(start + 1, (self._depth + 1, self._resume(), None))
            self._lines.insert(start, (self._depth, f"{top}:;", None))
            outer |= dict.fromkeys(inner, top)
        self._labels_towards = outer

    def declarations(self) -> list[str]:
        return [*super().declarations(), self._resume()]

    def frame(self) -> list[str]:
        """Declares the values that outlive a round."""
        return [self.values.declaration(v) for v in self._hoisted if v in self.values.kept]


def thread(dialect: Dialect, members: Sequence[str], given: Mapping[str, str], body: str) -> str:
    """The frame, and the functions that take a thread through a round.

    `given` has the type of each variable that the kernel hands down. Three tallies take turns, so
    that one can be cleared while the others are in use.
    """
    parameters = "".join(f", {type} {name}" for name, type in given.items())
    fields = "".join(f"  {member};\n" for member in members)
    return f"""\
typedef struct {{
  u32 place[{3 * len(_PLACE)}], resume, status, turn;
{fields}}} lw_frame;

static u32 lw_advance(lw_frame* lw, u32 lw_tally{parameters}) {{
  const u32* lw_place = lw->place;
  u32 lw_resume = lw->resume;
{body}  return 0;
}}

{dialect.round} void lw_round(lw_frame* lw{parameters}) {{
  volatile __local u32* tallies = lw_tallies;
  u32 status = lw->status, tally = tallies[lw->turn], turn = lw->turn == 2 ? 0 : lw->turn + 1;
  if (status == {RUNNING} || (status && !(tally & {RUNNING})))
    status = lw_advance({", ".join(["lw", "tally", *given])});
  if (status & ~1u & ~tallies[turn]) atomic_or(tallies + turn, status & ~1u);
  if (status & 1) atomic_inc(tallies + turn);
  if (!(lw->place[0] | lw->place[1] | lw->place[2])) tallies[turn == 2 ? 0 : turn + 1] = 0;
  lw->status = status;
  lw->turn = turn;
}}
"""


def loop(dialect: Dialect, block: Sequence[object], given: Sequence[str]) -> list[str]:
    """The kernel's own statements.

    Its work-group is one row: in one that is one thread wide, PoCL runs a thread twice.
    """
    x, y, _ = block
    place = [f"lw_rank % {x}", f"lw_rank / {x} % {y}", f"lw_rank / {x} / {y}", *block]
    place += [dialect.coordinates[name].format(number=n) for name in _PLACE[2:] for n in range(3)]
    barrier = dialect.operations["barrier"]
    return [
        "u32 lw_rank = get_local_id(0);",
        "lw_frame lw;",
        *(f"lw.place[{n}] = {value};" for n, value in enumerate(place)),
        f"lw.resume = 0; lw.status = {RUNNING}; lw.turn = 0;",
        "if (lw_rank == 0) lw_tallies[0] = lw_tallies[1] = 0;",
        f"{barrier};",
        "do {",
        f"  lw_round({', '.join(['&lw', *given])});",
        f"  {barrier};",
        "} while (lw_tallies[lw.turn]);",
    ]
