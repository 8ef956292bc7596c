"""Looks a small table up in registers, with the shuffles of x86 that take their order from data."""

from __future__ import annotations

from functools import reduce

from lanewise.backends.cpu.codegen.memory.accesses import Access
from lanewise.backends.cpu.codegen.memory.readable import Readable
from lanewise.backends.cpu.llvm.assembler import Assembler, Reg, i64
from lanewise.backends.cpu.llvm.shuffles import interleaved, joined, part
from lanewise.backends.cpu.planning.memory.patterns import Table

_BYTES, _WORDS = 16, 8  # The items that one shuffle chooses from.


def look_up(access: Access, table: Table, readable: Readable) -> Reg:
    a, values, size = access.a, access.values, access.size
    unit = _BYTES if size == 1 else _WORDS
    start = values.first(table.start) if table.start else i64(0)
    firsts = range(0, table.length, unit)

    def in_registers() -> Reg:
        address = a.address(values.first(access.pointer), start)
        pieces = [a.load(f"i{8 * size}", unit, a.address(address, n * size)) for n in firsts]
        indices = values.vector(table.entry, "i32")
        if size == 1:
            return _bytes(a, pieces, a.resize(indices, 8, False))
        found = _halves(a, pieces, indices) if size == 8 else _words(a, pieces, indices)
        return a.cast("bitcast", found, access.element)

    exists = readable.window(access.pointer, start, len(firsts) * unit * size)
    return values.choose(exists, in_registers, access.gather, "likely")


def _bytes(a: Assembler, pieces: list[Reg], indices: Reg) -> Reg:
    """`pshufb` reads the low four bits of an index, and gives 0 if its highest is set."""
    name = "llvm.x86.avx2.pshuf.b" if indices.lanes == 32 else "llvm.x86.ssse3.pshuf.b.128"
    found = []
    for n, piece in enumerate(pieces):
        order = a.intrinsic("uadd.sat", a.binary("sub", indices, n * _BYTES), 128 - _BYTES)
        repeated = a.shuffle(piece, [*range(_BYTES)] * (indices.lanes // _BYTES))
        found.append(a.call(name, "i8", indices.lanes, repeated, order))
    return reduce(lambda x, y: a.binary("or", x, y), found)


def _words(a: Assembler, pieces: list[Reg], indices: Reg) -> Reg:
    """`vpermd` reads the low three bits of an index."""
    registers = []
    for first in range(0, indices.lanes, _WORDS):
        own = part(a, indices, first, _WORDS)
        wide = (a.resize(piece, 32, False) for piece in pieces)
        found, *others = (a.call("llvm.x86.avx2.permd", "i32", _WORDS, x, own) for x in wide)
        for n, other in enumerate(others, 1):
            found = a.select(a.compare("sge", own, n * _WORDS), other, found)
        registers.append(found)
    return a.resize(joined(a, registers), pieces[0].bits, False)


def _halves(a: Assembler, pieces: list[Reg], indices: Reg) -> Reg:
    words = [a.cast("bitcast", piece, "i32", 2 * _WORDS) for piece in pieces]
    halves = ([a.shuffle(x, range(half, x.lanes, 2)) for x in words] for half in (0, 1))
    found = interleaved(a, [_words(a, half, indices) for half in halves])
    return a.cast("bitcast", found, "i64", indices.lanes)
