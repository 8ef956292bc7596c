"""Which launches may run a variant that keeps sizes or integer arguments in 32 bits.

This is the rule. `native/arguments.c` repeats it in C and `export/rules/launching.py` in IR, and
`tests/arrays/test_small_variants.py` holds both to it.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import ir, limits
from lanewise.language.types import ArrayType
from lanewise.runtime.launch.arguments import Argument


def is_small_launch(grid: Sequence[int], block: Sequence[int]) -> bool:
    return max(grid[0] * block[0], grid[1] * block[1], grid[2] * block[2]) <= limits.SMALL


def is_small_integer(number: int) -> bool:
    return ir.I32.min <= number <= ir.I32.max


def has_small_size(leaf: Argument) -> bool:
    """Whether an array's extents, strides and byte offsets are all small. True of a non-array."""
    if not isinstance(leaf.type, ArrayType):
        return True
    ndim = leaf.type.ndim
    axes = zip(leaf.words[1 : 1 + ndim], leaf.words[1 + ndim :], strict=True)
    # A zero counts as one, so that it cannot hide a large extent or stride.
    return bool(sum((extent or 1) * (abs(stride) or 1) for extent, stride in axes) <= limits.SMALL)


def has_small_integers(leaf: Argument) -> bool:
    """True of an array, whose words count as sizes."""
    return isinstance(leaf.type, ArrayType) or all(
        is_small_integer(word) for word in leaf.words if isinstance(word, int)
    )
