"""The index spaces of a launch, and the memory that the host asks for."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any, Self

from lanewise.errors import LaunchError
from lanewise.language.signatures import as_dtype
from lanewise.language.types import element_type
from lanewise.runtime.interop.pytorch import untraced


class UnmatchedNumberOfRangeDimsError(LaunchError):
    """The global and the local range have different numbers of axes."""


class UnsupportedGroupWorkItemSizeError(LaunchError):
    """The local range does not divide the global one."""


def _size(given: Any) -> int:
    try:
        size = operator.index(given)
    except TypeError:
        raise TypeError(f"each size must be an integer, not {given!r}") from None
    if size < 0:
        raise LaunchError(f"a size must not be negative, but it is {size}")
    return size


class Range(tuple[int, ...]):
    """The number of work-items along one to three axes. The last axis varies fastest."""

    __slots__ = ()

    @untraced  # Dynamo would make an empty tuple.
    def __new__(cls, dim0: int, dim1: int | None = None, dim2: int | None = None) -> Self:
        sizes = [dim0, dim1, dim2]
        while sizes[1:] and sizes[-1] is None:
            sizes.pop()
        return super().__new__(cls, map(_size, sizes))

    def __getnewargs__(self) -> tuple[int, ...]:
        return tuple(self)

    def get(self, index: int) -> int:
        """The size along one axis."""
        return self[index]

    def size(self) -> int:
        """The number of work-items."""
        return math.prod(self)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self)

    @property
    def dim0(self) -> int:
        """The size along axis 0."""
        return self[0]

    @property
    def dim1(self) -> int:
        """The size along axis 1, or -1 if there is no such axis."""
        return (*self, -1)[1]

    @property
    def dim2(self) -> int:
        """The size along axis 2, or -1 if there is no such axis."""
        return (*self, -1, -1)[2]

    def __repr__(self) -> str:
        return f"Range({', '.join(map(str, self))})"


def as_range(given: Any) -> Range:
    if isinstance(given, Range):
        return given
    sizes = tuple(given) if isinstance(given, Iterable) else (given,)
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"there must be 1, 2 or 3 sizes, not {len(sizes)}")
    return Range(*sizes)


class NdRange:
    """`global_size` work-items in all, in work-groups of `local_size`.

    It keeps the two as `global_range` and `local_range`. The second must divide the first.
    """

    def __init__(self, global_size: Any, local_size: Any) -> None:
        whole, group = as_range(global_size), as_range(local_size)
        if len(whole) != len(group):
            raise UnmatchedNumberOfRangeDimsError(
                f"the global {whole} and the local {group} have different numbers of axes"
            )
        if any(not part or size % part for size, part in zip(whole, group, strict=True)):
            raise UnsupportedGroupWorkItemSizeError(
                f"the local {group} must divide the global {whole} on each axis"
            )
        self.global_range, self.local_range = whole, group

    def get_global_range(self) -> Range:
        """The number of work-items along each axis."""
        return self.global_range

    def get_local_range(self) -> Range:
        """The shape of a work-group."""
        return self.local_range

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NdRange) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.global_range, self.local_range))

    def __repr__(self) -> str:
        return f"NdRange({self.global_range}, {self.local_range})"


class LocalAccessor:
    """Pass it to a kernel, which gets an array that each work-group shares."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self._shape, self._element = as_range(shape), element_type(as_dtype(dtype))
        if not self._shape.size():
            raise LaunchError(f"a LocalAccessor cannot be empty, but its shape is {shape}")

    def __repr__(self) -> str:
        return f"LocalAccessor({tuple(self._shape)}, {self._element})"
