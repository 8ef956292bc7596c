"""Recognises the loops that lanes leave at different times, and tells their kinds apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lanewise import ir
from lanewise.ir.ops import ACCESSES, PURE
from lanewise.ir.walk import exits, operations, walk
from lanewise.passes.analysis.flow import copies, reachable
from lanewise.passes.analysis.loops import step_of
from lanewise.passes.analysis.uniformity import Uniformity

_MAX_STEPS_TRIED = 32
_SCRAMBLING_FACTOR = 1 << 12  # A larger constant is no stride or unit.


def is_uneven(loop: ir.Loop, flow: Uniformity) -> bool:
    return loop in flow.with_divergent_exit


def outermost_uneven(
    body: Sequence[ir.Statement], flow: Uniformity, parent: ir.Loop | None = None
) -> Iterator[tuple[ir.Loop, ir.Loop | None]]:
    """Each uneven loop that stands in no other, with the loop around it."""
    for s in body:
        if isinstance(s, ir.Loop) and is_uneven(s, flow):
            yield s, parent
        elif not isinstance(s, (ir.Op, ir.Break)):
            yield from outermost_uneven(s.body, flow, s if isinstance(s, ir.Loop) else parent)


def is_left_at_random(loop: ir.Loop) -> bool:
    """Whether a random number generator decides when it ends, so that neighbours are not alike.

    A generator scrambles a state, in a variable or in memory, that came from its own last step.
    """
    sources: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
    deciders: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
    for s in walk([loop]):
        for copy, source in copies(s):
            sources[copy].append(source)
            deciders[copy] += [s.condition] if isinstance(s, ir.Break) else []
        if isinstance(s, ir.Op) and s.name == "store":
            sources[s.args[0]].append(s.args[2])  # The pointer stands for its memory.
        elif isinstance(s, ir.Op) and s.results:
            sources[s.results[0]] += s.args[:1] if s.name in ACCESSES else s.args
    conditions = (jump.condition for jump in exits(loop))
    deciding = reachable(conditions, lambda value: sources[value] + deciders[value])
    steps = [op for op in operations(loop.body) if _scrambles(op) and op.results[0] in deciding]
    return any(
        op.results[0] in reachable(op.args, sources.__getitem__) for op in steps[:_MAX_STEPS_TRIED]
    )


def _scrambles(op: ir.Op) -> bool:
    if op.name not in ("xor", "mul") or not op.results[0].type.is_integer:
        return False
    factor = op.args[1].value if isinstance(op.args[1], ir.Const) else 0
    return op.name == "xor" or (factor % 2 == 1 and abs(factor) > _SCRAMBLING_FACTOR)


def indices(loop: ir.Loop, name: str, *spaces: ir.Type) -> set[ir.Value]:
    """The integers from which one iteration computes the addresses of its loads or stores."""
    copied: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
    for s in walk(loop.body):
        for copy, source in copies(s):
            copied[copy].append(source)

    def sources(value: ir.Value) -> list[ir.Value]:
        args = value.op.args if value.op and value.op.name in PURE else copied[value]
        return [arg for arg in args if arg.type.is_integer]

    accesses = (op for op in operations(loop.body) if op.name == name)
    return reachable((op.args[1] for op in accesses if op.args[0].type in spaces), sources)


def stack_pointers(loop: ir.Loop, flow: Uniformity) -> list[ir.Value]:
    """Its parameters that go up and down, and say where in a local array it reads."""
    if not is_uneven(loop, flow) or not indices(loop, "store", ir.LOCAL):
        return []
    read_at = indices(loop, "load", ir.LOCAL)
    moving = (param for param in loop.params if step_of(loop, param) is None)
    return [param for param in moving if param in read_at and flow.varies(param)]
