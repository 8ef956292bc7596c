"""Rearranges whole vectors: joins, interleaves and transposes them."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.cpu.llvm.assembler import Assembler, Reg


def part(a: Assembler, vector: Reg, first: int, count: int) -> Reg:
    return vector if count == vector.lanes else a.shuffle(vector, range(first, first + count))


def joined(a: Assembler, vectors: Sequence[Reg]) -> Reg:
    """They have one length, and their number is a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    low, high = joined(a, vectors[:half]), joined(a, vectors[half:])
    return a.shuffle(low, range(2 * low.lanes), high)


def interleaved(a: Assembler, vectors: Sequence[Reg]) -> Reg:
    """Lane 0 of each of up to four vectors, then lane 1 of each, and so on."""
    count, lanes = len(vectors), vectors[0].lanes
    if count == 1:
        return vectors[0]
    if count in (2, 4) and count * vectors[0].bits <= 32:  # Shifts beat shuffles of bytes.
        bits = vectors[0].bits
        words = [a.resize(vector, count * bits, False) for vector in vectors]
        for n, word in enumerate(words[1:], 1):
            words[0] = a.binary("or", words[0], a.binary("shl", word, n * bits))
        return a.cast("bitcast", words[0], vectors[0].element, count * lanes)
    padded = [*vectors, *[vectors[0]._replace(text="poison")] * (count % 2)]
    low, high = joined(a, padded[: len(padded) // 2]), joined(a, padded[len(padded) // 2 :])
    return a.shuffle(low, [n * lanes + lane for lane in range(lanes) for n in range(count)], high)


def transposed(a: Assembler, rows: Sequence[Reg]) -> list[Reg]:
    """Of each square whose rows lie at the same place in these two or four vectors."""
    side = len(rows)

    def mixed(x: Reg, y: Reg, *order: int) -> Reg:
        """In each square, 0 to `side` - 1 are the items of x, and those of y follow."""
        starts = range(0, x.lanes, side)
        return a.shuffle(
            x, [at + n % side + n // side * x.lanes for at in starts for n in order], y
        )

    if side == 2:
        return [mixed(rows[0], rows[1], n, n + 2) for n in (0, 1)]
    columns = []
    for unpacked in ((0, 4, 1, 5), (2, 6, 3, 7)):
        upper, lower = mixed(rows[0], rows[1], *unpacked), mixed(rows[2], rows[3], *unpacked)
        columns += [mixed(upper, lower, 0, 1, 4, 5), mixed(upper, lower, 2, 3, 6, 7)]
    return columns


def picked(a: Assembler, items: Sequence[tuple[Reg, int]]) -> Reg:
    """Each item is a lane of some vector. All those are as long as the result."""
    vectors, lanes = list(dict.fromkeys(vector for vector, _ in items)), len(items)
    result, order = vectors[0], [lane if v == vectors[0] else 0 for v, lane in items]
    for vector in vectors[1:]:
        order = [
            lanes + lane if v == vector else n for (v, lane), n in zip(items, order, strict=True)
        ]
        result, order = a.shuffle(result, order, vector), list(range(lanes))
    return result if vectors[1:] else a.shuffle(result, order)
