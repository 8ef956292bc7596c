"""Barriers for OpenCL, where every thread of a block must reach the very same one.

A kernel that cannot promise that runs in rounds. In a round each thread runs until it returns,
fails, reaches a barrier or ends a turn of a loop that waits for another thread. Then all meet at
the one real barrier, and those that can go on jump back to where they stopped.
"""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.c_family.dialects import Dialect
from lanewise.ir.walk import contains, functions, operations
from lanewise.passes.specialise import Assumptions
from lanewise.passes.uniformity import across_block

# What a thread is doing between rounds. The low bits count for `barrier_count`.
WAITING, RUNNING, COUNT_MASK = "0x10000", "0x20000", "0xffff"


def has_divergent_barrier(kernel: ir.Function, assumptions: Assumptions, strict: bool) -> bool:
    """If `strict`, a thread that has returned also counts as missing."""
    barriers = [op for op in operations(kernel.body) if op.name == "barrier"]
    if not barriers:
        return False
    axes = [axis for axis in range(3) if not assumptions.block or assumptions.block[axis] > 1]
    return not across_block(kernel, axes, ignore_returned=not strict).partial.isdisjoint(barriers)


def needs_rounds(kernel: ir.Function, assumptions: Assumptions) -> bool:
    if contains(kernel.body, {"yield", "barrier_count"}):
        return True
    may_fail = any(contains(function.body, {"check"}) for function in functions(kernel))
    if may_fail and contains(kernel.body, {"barrier"}):
        return True
    return has_divergent_barrier(kernel, assumptions, strict=True)


def stop(number: int, status: str, label: str) -> str:
    return f"lw_resume = {number}; lw_status = {status}; goto lw_meet; {label}: lw_resume = 0;"


def resume(labels: dict[int, str]) -> str:
    cases = "".join(f"case {number}: goto {label}; " for number, label in labels.items())
    return f"switch (lw_resume) {{ {cases}}}"


def around(body: str, resumes: dict[int, str], dialect: Dialect) -> str:
    """Three tallies take turns, so that one can be cleared while the others are in use."""
    barrier = dialect.operations["barrier"]
    return f"""\
  __local u32 lw_tallies[3];
  bool lw_first = (get_local_id(0) | get_local_id(1) | get_local_id(2)) == 0;
  u32 lw_resume = 0, lw_status = {RUNNING}, lw_tally = 0, lw_turn = 0;
  if (lw_first) lw_tallies[0] = 0;
  {barrier};
  do {{
  if (lw_status == 0 || (lw_status != {RUNNING} && (lw_tally & {RUNNING}))) goto lw_meet;
  lw_status = 0;
  {resume(resumes)}
{body}\
  lw_meet:
  if (lw_status) atomic_or(&lw_tallies[lw_turn], lw_status & ~1u);
  if (lw_status & 1) atomic_inc(&lw_tallies[lw_turn]);
  if (lw_first) lw_tallies[(lw_turn + 1) % 3] = 0;
  {barrier};
  lw_tally = lw_tallies[lw_turn];
  lw_turn = (lw_turn + 1) % 3;
  }} while (lw_tally);
"""
