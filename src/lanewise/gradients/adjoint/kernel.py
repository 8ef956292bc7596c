"""A whole adjoint kernel: the forward sweep, the backward sweep, and what is left of them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.gradients.adjoint.backward import Backward
from lanewise.gradients.adjoint.forward import Sweep
from lanewise.gradients.adjoint.gathering import gather
from lanewise.gradients.adjoint.keeping import NOTHING
from lanewise.gradients.adjoint.operations import Operations
from lanewise.gradients.adjoint.pruning import Needs
from lanewise.gradients.adjoint.stack import move_off_chip
from lanewise.gradients.adjoint.workspace import Copy, Request, Workspace
from lanewise.gradients.analysis.activity import Flows
from lanewise.gradients.analysis.locks import handed_on
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import operations, used_in
from lanewise.passes.analysis.provenance import accessed_type

# A thread's stack is local memory up to this size. A GPU reserves that for all of its threads.
_LOCAL_STACK_BYTES = {True: 64 * 1024, False: 1024}
_LOCK = (
    "a gradient cannot flow through memory that threads hand on by a lock or a flag, since it "
    "depends on the order in which they ran; add with `atomic.add`, or use two launches"
)


class Adjoint(NamedTuple):
    """Its functions run one after the other, on the same words.

    Those are the kernel's own, the numbers, and then a row of bytes for each memory. With
    `stack_bytes` for each thread, they end in those of `stack.move_off_chip`.
    """

    functions: list[ir.Function]
    numbers: list[object]
    memories: list[tuple[Copy, int]]
    written: Set[tuple[Copy, int]]
    only_added_to: Mapping[tuple[Copy, int], ir.Type]  # Atomically, by threads of any block.
    stack_bytes: int


def differentiate(flows: Flows, request: Request) -> Adjoint:
    work, limit = Workspace(flows, request), _LOCAL_STACK_BYTES[request.is_cpu]
    needs = _write_out(work)
    for error in _refusals(work, needs.kept):
        raise error
    if request.is_cpu:  # A GPU has more arithmetic to spare than memory.
        kept = work.draft.worth_keeping(needs.kept, limit - _bytes_of(_stack(work, needs)))
        if kept != NOTHING:
            work = Workspace(flows, request, kept)
            needs = _write_out(work)
    body, copies = needs.pruned(work.b.body)

    if _bytes_of(slots := _stack(work, needs)) > limit:
        adjoint = with_parameters(work, [body])
        function, stack_bytes = move_off_chip(adjoint.functions[0], slots)
        return adjoint._replace(functions=[function], stack_bytes=stack_bytes)
    added = ((load, copies.get(result)) for load, result in work.additions.items())
    atomics = {load: result.op for load, result in added if result and result.op}
    return with_parameters(work, gather(work, body, atomics) or [body])


def _write_out(work: Workspace) -> Needs:
    Sweep(work).body(work.flows.kernel.body)
    backward = Backward(Operations(work))
    _clear_shadows(work, backward.operations.contested)
    with backward.operations.sums_of_threads():
        backward.body(work.flows.kernel.body)
    shadows = [pointer for (copy, _), pointer in work.pointers.items() if copy is Copy.SHADOW]
    return Needs(work.b.body, shadows, work.serves)


def _stack(work: Workspace, needs: Needs) -> list[ir.Allocation]:
    return [slot for slot, loops in work.slot_loops.items() if loops and slot in needs.kept]


def _bytes_of(slots: Sequence[ir.Allocation]) -> int:
    return sum(slot.size or 0 for slot in slots)


def with_parameters(work: Workspace, bodies: Sequence[list[ir.Statement]]) -> Adjoint:
    kernel, everything = work.flows.kernel, [s for body in bodies for s in body]
    used = used_in(everything)
    params = ir.Parameters(param for param in kernel.params if isinstance(param, ir.Parameter))
    numbers = [key for key, param in work.numbers.items() if param in used]
    params += map(work.numbers.__getitem__, numbers)
    memories = [key for key, pointer in work.pointers.items() if pointer in used]
    for key in memories:
        params.append(work.pointers[key])
        params.declare(ir.I64, ir.Role.EXTENT)
        params.declare(ir.I64, ir.Role.LAST_STRIDE)
    functions = [ir.Function(f"{kernel.name}_gradient", params) for _ in bodies]
    for function, body in zip(functions, bodies, strict=True):
        function.body = body
    uses: defaultdict[ir.Value, list[ir.Op]] = defaultdict(list)
    for op in (op for op in operations(everything) if op.name in ACCESSES):
        uses[op.args[0]].append(op)
    written, only_added_to = set(), {}
    for key in memories:
        accesses = uses[work.pointers[key]]
        if any(op.name != "load" for op in accesses):
            written.add(key)
        types = set(map(accessed_type, accesses))
        if len(types) == 1 and all(op.attr == ir.Update("add") for op in accesses):
            only_added_to[key] = types.pop()
    return Adjoint(functions, numbers, memories, written, only_added_to, 0)


def _clear_shadows(work: Workspace, contested: set[object]) -> None:
    """Declares those of the local and the shared arrays, and fills them with zeros."""
    b, threads = work.b, math.prod(work.request.block)
    for memory, accesses in work.flows.accesses.items():
        if isinstance(memory, int) or memory not in work.activity.shadowed:
            continue
        size = work.request.shared_bytes if memory.size is None else memory.size
        shadow = work.shadows[memory] = ir.Allocation(memory.space, size + -size % 8)
        is_shared = memory.space is ir.SHARED
        # The CPU interleaves its lanes' local arrays by the size of each access.
        types = [type for type in dict.fromkeys(map(accessed_type, accesses)) if type.is_float]
        for type in types[:1] if is_shared else types:
            first, step = (b.thread_rank(), threads) if is_shared else (ir.const(ir.I64, 0), 1)
            with work.counting(first, ir.const(ir.I64, size // type.size), step) as index:
                cell = work.declare(shadow), b.op("mul", index, type.size)
                work.store(cell, ir.const(type, 0))
        if is_shared:
            contested.add(shadow)
    work.emit_for([each for each in work.shadows.values() if each.space is ir.SHARED], "barrier")


def _refusals(work: Workspace, kept: set[object]) -> Iterator[CompileError]:
    for loop, memory in handed_on(work.flows):
        copies = [pointer for (_, window), pointer in work.pointers.items() if window == memory]
        if memory in work.activity.shadowed or not kept.isdisjoint([memory, *copies]):
            atomics = (op.loc for op in operations(loop.body) if op.name == "atomic")
            yield CompileError(_LOCK, next(atomics, loop.loc))
    for node, errors in work.refused.items():
        if node in kept:
            yield from errors
