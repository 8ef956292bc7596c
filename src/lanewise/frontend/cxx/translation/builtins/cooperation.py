"""Atomics, barriers, fences, and what the lanes of a warp do together."""

from __future__ import annotations

from functools import partial
from typing import get_args

from lanewise import ir
from lanewise.frontend.cxx.translation import integers
from lanewise.frontend.cxx.translation.builtins.call import Call, Results, Rule
from lanewise.language.simt import threads, warps
from lanewise.language.values import number
from lanewise.limits import WARP_SIZE

_AS_IN_PYTHON = (
    threads.syncthreads_count, threads.syncthreads_and, threads.syncthreads_or,
    threads.threadfence, threads.threadfence_block, threads.threadfence_system, threads.nanosleep,
    warps.syncwarp, warps.activemask, warps.ballot_sync, warps.any_sync, warps.all_sync,
    warps.eq_sync, warps.match_any_sync,
)  # fmt: skip


def _atomic(kind: ir.AtomicKind, call: Call) -> Results:
    """The tag is NumPy's name of the type."""
    frame, (pointer, *values) = call.frame, call.operands
    is_half = call.tag.endswith("float16")
    is_signed = not (is_half or call.tag.startswith("u"))
    operands = [frame.word(frame.one(value), is_signed) for value in values]
    update = ir.Update(kind, call.tag if is_half and kind not in ("exch", "cas") else None)
    return [frame.memory.atomic(frame.address(pointer), update, *operands)]


def lane(b: ir.Builder) -> ir.Value:
    return b.op("and", b.thread_rank(), WARP_SIZE - 1)


def _shuffle(direction: str, call: Call) -> Results:
    """A warp may be cut into segments of `width` lanes. As in PTX, five bits of a lane count."""
    b, frame, own = call.b, call.frame, lane(call.b)
    mask, value = (number(frame.word(frame.one(operand))) for operand in call.operands[:2])
    given, width = (integers.exact(b, frame.integer(each), True) for each in call.operands[2:])
    given, last = b.op("and", given, WARP_SIZE - 1), b.op("sub", width, 1)
    is_whole = width is ir.const(ir.I64, WARP_SIZE)
    start = ir.const(ir.I64, 0) if is_whole else b.op("and", own, b.op("not", last))
    if not direction:
        source = b.op("or", start, given if is_whole else b.op("and", given, last))
    else:
        source = b.op(direction, own, given)
        if direction != "xor":
            is_inside = b.op("in_bounds", b.op("sub", source, start), b.op("max", width, 0))
            source = b.op("select", is_inside, source, own)
        elif not is_whole:  # It may read an earlier segment.
            source = b.op("select", b.op("le", source, b.op("or", start, last)), source, own)
    source = source if is_whole else b.op("and", source, WARP_SIZE - 1)
    return warps.shuffle(frame.library, mask, value, source).parts


def _as_in_python(function: object, call: Call) -> Results:
    return call.apply(function)


RULES: dict[str, Rule] = {
    **{function.__name__: partial(_as_in_python, function) for function in _AS_IN_PYTHON},
    **{f"atomic_{kind}": partial(_atomic, kind) for kind in get_args(ir.AtomicKind)},
    "laneid": lambda call: [lane(call.b)],
    "grid_sync": lambda call: call.b.emit("grid_sync"),
    "shfl": partial(_shuffle, ""),
    "shfl_up": partial(_shuffle, "sub"),
    "shfl_down": partial(_shuffle, "add"),
    "shfl_xor": partial(_shuffle, "xor"),
}
