"""`memcpy`, `memmove` and `memset`, as loads and stores."""

from __future__ import annotations

from collections.abc import Callable

from lanewise import ir
from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.cxx.translation.memory import pointers
from lanewise.frontend.cxx.translation.memory.accesses import Memory
from lanewise.frontend.cxx.translation.scalars import ZERO, Address

MOVES = "only moves its bytes"  # The flag of a load.
_MAX_UNROLLED = 64
_ONLY_MOVE = ("store", "phi", "select", "insertvalue", "extractvalue", "ret")


def mark_moves(function: llvm.Function) -> None:
    """Finds the loads that may read padding. Clang's and SROA's names say where each came from."""
    instructions = function.instructions
    computing = (each for each in instructions if each.opcode not in _ONLY_MOVE)
    computed_with = {operand for each in computing for operand in each.operands}
    for load in (each for each in instructions if each.opcode == "load"):
        if load.name.startswith("%bf.load") or (
            "copyload" in load.name and load not in computed_with
        ):
            load.flags.add(MOVES)


def repeat(b: ir.Builder, count: ir.Value, step: Callable[[ir.Value], None]) -> None:
    if isinstance(count, ir.Const) and 0 <= count.value <= _MAX_UNROLLED:
        for position in range(count.value):
            step(ir.const(ir.I64, position))
        return
    after, loop = ir.Block(), ir.Loop([ZERO], b.loc)
    with b.inside(after), b.inside(loop):
        b.leave(after, when=b.op("le", count, loop.params[0]))
        step(loop.params[0])
        loop.nexts = (b.op("add", loop.params[0], 1),)


def _count(b: ir.Builder, length: ir.Value, piece: int) -> ir.Value:
    """A length is unsigned, so a negative one runs past the end of any array."""
    return b.op("floordiv", b.op("select", b.op("lt", length, 0), ir.I64.max, length), piece)


def _piece(piece: int, stated: int, *addresses: Address) -> int:
    """Most structs hold 32-bit fields, which are best moved in lanes of their own size."""
    granules = [each.granule for one in addresses for each in one.objects if each.space is ir.LOCAL]
    if granules:
        return min(piece, max(granules))
    return piece if stated == 8 else min(piece, 4)


def copy(
    memory: Memory,
    to: Address,
    source: Address,
    length: ir.Value,
    piece: int,
    stated: int,
    may_overlap: bool,
) -> None:
    """`piece` divides the length and both addresses. `stated` is the alignment of the type."""
    b = memory.b
    if all(each.ignores_stores for each in to.objects):
        return
    piece = _piece(piece, stated, to, source)
    count = _count(b, length, piece)
    goes_up = pointers.compare(b, memory.extents, "le", to, source) if may_overlap else ir.TRUE

    def move(position: ir.Value) -> None:
        at = b.op("select", goes_up, position, b.op("sub", b.op("sub", count, 1), position))
        place = pointers.advanced(b, source, at, piece)
        item = memory.load(place, ir.SIGNED[8 * piece], piece, piece, is_copy=True)
        memory.store(pointers.advanced(b, to, at, piece), item, piece, piece)

    repeat(b, count, move)


def fill(
    memory: Memory, to: Address, byte: ir.Value, length: ir.Value, piece: int, stated: int
) -> None:
    b, piece = memory.b, _piece(piece, stated, to)
    item = b.cast(b.op("mul", byte, 0x0101010101010101), ir.SIGNED[8 * piece])

    def put(position: ir.Value) -> None:
        memory.store(pointers.advanced(b, to, position, piece), item, piece, piece)

    repeat(b, _count(b, length, piece), put)
