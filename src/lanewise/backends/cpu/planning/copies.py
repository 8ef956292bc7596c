"""Finds the array arguments of which each worker may update a copy, to be merged afterwards.

The kernel must do nothing with such an array but atomics of one kind whose results it ignores.
Whether other arguments overlap it, and whether a copy pays, `native/copies.c` settles at run time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.planning.memory.addresses import Polynomials
from lanewise.backends.cpu.planning.plan import Plan
from lanewise.backends.cpu.planning.privatisation import can_combine, combining_operation
from lanewise.ir.ops import ACCESSES, PURE
from lanewise.ir.walk import all_operations, defined_in, operands, used_in, walk
from lanewise.passes import driver
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.provenance import access_size
from lanewise.passes.catalogue import Pass

_LARGEST_ITEM = 8  # That one access moves.
_RUN_LENGTHS = 4, 3, 2
MAX_RUN_BYTES = _RUN_LENGTHS[0] * _LARGEST_ITEM


class Reduction(NamedTuple):
    """What all the atomics on an array do. A `sub` is an `add` of the negative."""

    kind: ir.AtomicKind
    type: ir.Type


class ArrayArgument(NamedTuple):
    pointer: ir.Parameter
    item_size: int
    reduction: Reduction | None  # Only if it may be copied.


class Run(NamedTuple):
    """Atomics whose cells usually lie side by side. A lane makes them as one, at the `last`."""

    atomics: list[ir.Op]  # In the order of their cells.
    last: ir.Op


def padded_length(count: int) -> int:
    """Of a run. Three updates are made as four, the last of which is neutral."""
    return count + (count == 3)


def array_arguments(kernel: ir.Function) -> list[ArrayArgument]:
    """All that the kernel uses, with the copyable ones first; or none, if none is copyable."""
    ops = list(all_operations(kernel))
    if not any(op.name == "atomic" for op in ops) or any(map(_forbids_copies, ops)):
        return []
    users: defaultdict[ir.Value, list[ir.Statement]] = defaultdict(list)
    for statement in walk(kernel.body):
        for value in operands(statement):
            users[value].append(statement)
    used, inner = used_in(kernel.body), defined_in(kernel.body)
    copyable: list[ArrayArgument] = []
    others: list[ArrayArgument] = []
    for param in (param for param in kernel.params if param.type.is_pointer and param in users):
        if not isinstance(param, ir.Parameter) or not (size := _item_size(param, users[param])):
            return []
        reduction = _reduction(users[param], used, inner)
        if reduction and param.extents and len(copyable) < abi.MAX_COPIES:
            copyable.append(ArrayArgument(param, size, reduction))
        else:
            others.append(ArrayArgument(param, size, None))
    return copyable + others if copyable and driver.allows(Pass.WORKER_COPIES) else []


def find_runs(kernel: ir.Function, plan: Plan, arrays: list[ArrayArgument]) -> list[Run]:
    """Such as the corners of a cell of a mesh, or the components of a force."""
    copyable = {array.pointer for array in arrays if array.reduction}
    if not copyable:
        return []
    in_lanes = plan._replace(width=max(plan.width, 2))
    polynomials, runs = Polynomials(in_lanes.across_gang(kernel), is_hopeful=True), list[Run]()
    for stretch in _stretches(kernel.body, plan.assumptions.separate_arrays):
        alike: defaultdict[object, dict[int, ir.Op]] = defaultdict(dict)
        for op in (op for op in stretch if op.name == "atomic" and op.args[0] in copyable):
            terms, distance = polynomials.of(op.args[1])
            alike[op.args[0], terms].setdefault(distance, op)
        for by_distance in alike.values():
            runs += (Run(ops, max(ops, key=stretch.index)) for ops in _adjacent(by_distance))
    return runs


def _stretches(body: Sequence[ir.Statement], are_separate: bool) -> Iterator[list[ir.Op]]:
    """Operations that run under one mask, and within which no thread can see a late update."""
    stretch: list[ir.Op] = []
    for s in body:
        if isinstance(s, ir.Op) and _lets_updates_pass(s, stretch, are_separate):
            stretch.append(s)
            continue
        yield stretch
        stretch = [s] if isinstance(s, ir.Op) and s.name == "atomic" else []
        if not isinstance(s, (ir.Op, ir.Break)):
            yield from _stretches(s.body, are_separate)
    yield stretch


def _lets_updates_pass(op: ir.Op, earlier: list[ir.Op], are_separate: bool) -> bool:
    if op.name not in ACCESSES:
        return op.name in PURE or op.name == "check"
    if are_separate or op.args[0].type in (ir.SHARED, ir.LOCAL, ir.CONSTANT):
        return True
    pointers = {each.args[0] for each in earlier if each.name == "atomic"}
    return op.name == "atomic" and pointers <= {op.args[0]}


def _adjacent(by_distance: dict[int, ir.Op]) -> Iterator[list[ir.Op]]:
    for start in sorted(by_distance):
        size = access_size(by_distance[start]) if start in by_distance else 0
        for length in _RUN_LENGTHS if size else ():
            distances = range(start, start + length * size, size)
            if all(distance in by_distance for distance in distances):
                yield [by_distance.pop(distance) for distance in distances]
                break


def _forbids_copies(op: ir.Op) -> bool:
    """Someone may be waiting for the updates, or a pointer may lead anywhere."""
    gives_pointer = any(result.type in (ir.GLOBAL, ir.GENERIC) for result in op.results)
    is_forged = op.name == "load" or not any(arg.type.is_pointer for arg in op.args)
    return op.name in ("fence", "waited", "extern") or (gives_pointer and is_forged)


def _item_size(pointer: ir.Parameter, users: list[ir.Statement]) -> int:
    """Without extents, it must cover all that the kernel can reach. 0 if that is unknown."""
    accesses = [s for s in users if isinstance(s, ir.Op) and s.name in ACCESSES]
    is_handed_on = len(accesses) < len(users)
    if pointer.extents:
        return _LARGEST_ITEM if is_handed_on else max(map(access_size, accesses))
    offsets = [range_of(op.args[1]) for op in accesses]
    if is_handed_on or any(low < 0 or high > ir.I32.max for low, high in offsets):
        return 0
    return max(high + access_size(op) for op, (_, high) in zip(accesses, offsets, strict=True))


def _reduction(
    users: list[ir.Statement], used: set[ir.Value], inner: set[ir.Value]
) -> Reduction | None:
    atomics = [s for s in users if isinstance(s, ir.Op) and s.name == "atomic" and can_combine(s)]
    if len(atomics) < len(users) or any(op.results[0] in used for op in atomics):
        return None
    if not any(op.args[1] in inner for op in atomics):
        return None  # The operands for a fixed cell are combined in a register.
    kinds = {op.update.kind for op in atomics}
    types = {op.results[0].type for op in atomics}
    if {*map(combining_operation, kinds)} == {"add"}:
        kinds = {"add"}
    return Reduction(kinds.pop(), types.pop()) if len(kinds) == len(types) == 1 else None
