"""The types of parameters and variables, with their layout in memory. All sizes are in bytes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class CType:
    name: str  # As the source spells it.
    size: int

    @property
    def dtype(self) -> np.dtype[Any]:
        """How the host sees an object of this type."""
        return np.dtype((np.uint8, (self.size,)))

    def leaves(self, offset: int = 0) -> Iterator[tuple[int, Number]]:
        """Numbers that cover an object's value without overlapping, and their offsets."""
        chunk = next(size for size in (8, 4, 2, 1) if (self.size | offset) % size == 0)
        for start in range(offset, offset + self.size, chunk):
            yield start, Number("", chunk, "u")

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Number(CType):
    kind: str  # NumPy's letter.

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"{self.kind}{self.size}")

    def leaves(self, offset: int = 0) -> Iterator[tuple[int, Number]]:
        yield offset, self


@dataclass(frozen=True)
class Half(Number):
    """A number to the host, but a struct to C++."""


@dataclass(frozen=True)
class Bfloat16(Half):
    """NumPy has no such dtype, so the host sees its bits."""


@dataclass(frozen=True)
class Pointer(Number):
    """Or a reference. The host sees an address."""

    target: Number | None = None  # If it points at a number.


class Member(NamedTuple):
    name: str
    offset: int
    type: CType


@dataclass(frozen=True)
class Aggregate(CType):
    """A type that is written as a tuple of its members."""

    @property
    def members(self) -> tuple[Member, ...]:
        raise NotImplementedError

    @property
    def is_plain(self) -> bool:
        """Whether its members lie apart in whole bytes, unlike those of unions and bit fields."""
        return True

    def leaves(self, offset: int = 0) -> Iterator[tuple[int, Number]]:
        if not self.is_plain:
            yield from super().leaves(offset)
            return
        for member in self.members:
            yield from member.type.leaves(offset + member.offset)


@dataclass(frozen=True)
class Array(Aggregate):
    item: CType
    count: int

    @cached_property
    def members(self) -> tuple[Member, ...]:
        return tuple(Member(f"[{n}]", n * self.item.size, self.item) for n in range(self.count))

    @property
    def dtype(self) -> np.dtype[Any]:
        item = self.item.dtype
        return np.dtype((item.base, (self.count, *item.shape)))


@dataclass(frozen=True)
class Struct(Aggregate):
    """The members of its bases come first. Bit fields are not among them."""

    fields: tuple[Member, ...]
    shares_bytes: bool

    @property
    def members(self) -> tuple[Member, ...]:
        return self.fields

    @property
    def is_plain(self) -> bool:
        return not self.shares_bytes

    @property
    def dtype(self) -> np.dtype[Any]:
        named = {member.name or f"f{n}": member for n, member in enumerate(self.fields)}
        if not named:
            return super().dtype
        return np.dtype(
            {
                "names": list(named),
                "formats": [member.type.dtype for member in named.values()],
                "offsets": [member.offset for member in named.values()],
                "itemsize": self.size,
            }
        )
