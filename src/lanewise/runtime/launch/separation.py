"""Which launches may run a variant that takes its written arrays to overlap no others.

This is the rule, and `native/dispatch.c` repeats it. It compares the arrays' lowest and highest
addresses, so two columns of one matrix count as overlapping.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise import ir
from lanewise.language.types import ArrayType
from lanewise.runtime.launch.arguments import Argument
from lanewise.runtime.launch.translation import Translation


class _Array(NamedTuple):
    word: int  # The position of its pointer.
    ndim: int
    itemsize: int
    is_written: bool


class Separation(NamedTuple):
    holds: bool = False
    arrays: Sequence[_Array] = ()  # There are none if the outcome does not matter.

    @property
    def numbers(self) -> list[int]:
        """For the fast path, which repeats a launch only if the outcome is the same."""
        return [self.holds, *(number for array in self.arrays for number in array)]


def separation_of(translation: Translation, leaves: Sequence[Argument]) -> Separation:
    if translation.captured or not translation.reads_after_writing:
        return Separation()
    words, arrays = list[int](), []
    for leaf in leaves:
        if isinstance(type := leaf.type, ArrayType):
            is_written = len(words) in translation.written
            arrays.append(_Array(len(words), type.ndim, type.dtype.dtype.itemsize, is_written))
        words += leaf.words
    params = enumerate(translation.kernel.function.params)
    pointers = [position for position, param in params if ir.role_of(param) is ir.Role.POINTER]
    if pointers != [array.word for array in arrays]:
        return Separation()  # A bare pointer may reach anywhere.
    spans = {array: _span(array, words) for array in arrays}
    overlap = any(
        array is not other and start < other_stop and other_start < stop
        for array, (start, stop) in spans.items()
        if array.is_written
        for other, (other_start, other_stop) in spans.items()
    )
    return Separation(not overlap, arrays)


def _span(array: _Array, words: Sequence[int]) -> tuple[int, int]:
    address, *sizes = words[array.word : array.word + 1 + 2 * array.ndim]
    shape, strides = sizes[: array.ndim], sizes[array.ndim :]
    if not all(shape):
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    start = address + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize
