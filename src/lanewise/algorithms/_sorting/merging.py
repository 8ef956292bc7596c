"""Merges sorted rows. A sort takes a pass for each doubling of their length."""

from __future__ import annotations

from typing import Any

from lanewise import cuda
from lanewise.algorithms._folds import RUN
from lanewise.algorithms._operands import launch
from lanewise.algorithms._operators import Function


@cuda.jit
def _merge_pairs(
    new_keys: Any, new_values: Any, keys: Any, values: Any, width: int, span: int, less: Any
) -> None:
    """Each `span` keys are two sorted rows, the first of `width`. A thread fills one stretch."""
    stretch = min(span, RUN)
    first = cuda.grid(1) * stretch
    if first >= keys.size:
        return
    start = first - first % span
    middle, stop = min(start + width, keys.size), min(start + span, keys.size)
    # If the stretch starts at `left` in the first row, it starts at `both - left` in the second.
    both = first + middle
    left, highest = max(start, both - stop), min(middle, first)
    while left < highest:
        guess = (left + highest) >> 1
        if less(keys[both - guess - 1], keys[guess]):
            highest = guess
        else:
            left = guess + 1
    right = both - left
    for place in range(first, min(first + stretch, stop)):
        takes_right = left == middle or (right < stop and bool(less(keys[right], keys[left])))
        taken = right if takes_right else left
        new_keys[place] = keys[taken]
        if values is not None:
            new_values[place] = values[taken]
        right += takes_right
        left += not takes_right


def merge_pass(less: Function, width: int, span: int, *arrays: Any) -> None:
    """`arrays` are the new keys and values, and then the old ones."""
    launch(_merge_pairs, -(-arrays[0].size // min(span, RUN)), *arrays, width, span, less)


def count_passes(size: int) -> int:
    count = 0
    while 1 << count < size:
        count += 1
    return count
