"""How one of LLVM's scalars is held: as an `Integer`, an `Address`, or a plain value of the IR.

The analyses know indices as 64-bit integers, and narrow them again where they can. So an `int` is
computed in 64 bits, of which the low 32 are always right, and is cut to size only where the high
ones would show.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Flag, auto
from typing import TYPE_CHECKING, NamedTuple

from lanewise import ir
from lanewise.frontend.cxx.translation.llvm import nodes as llvm

if TYPE_CHECKING:
    from lanewise.frontend.cxx.translation.memory.objects import MemoryObject

FLOATS = {"float": ir.F32, "double": ir.F64, "half": ir.U16, "bfloat": ir.U16}  # Halves are bits.
ZERO = ir.const(ir.I64, 0)


class Exact(Flag):
    """Under which readings the whole of `Integer.raw` is the number."""

    NEVER = 0
    PRESUMED_SIGNED = auto()  # Unless it has overflowed, which C++ lets us rule out.
    PRESUMED_UNSIGNED = auto()
    _SURELY_SIGNED = auto()
    _SURELY_UNSIGNED = auto()
    SIGNED = PRESUMED_SIGNED | _SURELY_SIGNED
    UNSIGNED = PRESUMED_UNSIGNED | _SURELY_UNSIGNED
    BOTH = SIGNED | UNSIGNED


class Integer(NamedTuple):
    raw: ir.Value  # Of any integer type that has at least the bits.
    bits: int
    exact: Exact = Exact.NEVER
    # A simpler value that is equal unless there was an overflow. It serves as an index, because
    # real programs let hashes overflow, and an index that has overflowed fails its bounds check.
    as_index: ir.Value | None = None
    pointer: Address | None = None  # That it was cast from.


class Address(NamedTuple):
    """A pointer: `steps * unit + displacement` bytes into one of the objects.

    `which` is that object's number, or else the address of memory that belongs to none.
    """

    objects: frozenset[MemoryObject]
    which: ir.Value
    steps: ir.Value = ZERO
    unit: int = 0
    displacement: int = 0


Scalar = ir.Value | Integer | Address


def container(bits: int) -> ir.Type:
    return next(type for size, type in ir.SIGNED.items() if size >= bits)


def plain(scalar: Scalar) -> ir.Value:
    assert isinstance(scalar, ir.Value)
    return scalar


def integer(scalar: Scalar) -> Integer:
    """A bool is an integer of one bit too."""
    if isinstance(scalar, ir.Value):
        return Integer(scalar, 1, Exact.UNSIGNED)
    assert isinstance(scalar, Integer)
    return scalar


def address(scalar: Scalar) -> Address:
    assert isinstance(scalar, Address)
    return scalar


def held(value: ir.Value, type: llvm.Type) -> Scalar:
    """For a value of the IR whose type just holds the number."""
    if type.kind != "int" or type.bits == 1:
        return value
    exact = Exact.SIGNED if value.type.signed else Exact.UNSIGNED
    return Integer(value, type.bits, exact if value.type.bits == type.bits else Exact.NEVER)


def parts(scalar: Scalar) -> tuple[ir.Value, ...]:
    if isinstance(scalar, Address):
        return scalar.which, scalar.steps
    return (scalar.raw,) if isinstance(scalar, Integer) else (scalar,)


def rebuilt(choices: Sequence[Scalar], new: Sequence[ir.Value]) -> Scalar:
    """One of several scalars that have the same form, given its parts."""
    first = choices[0]
    if isinstance(first, Address):
        return first._replace(which=new[0], steps=new[1])
    if isinstance(first, Integer):
        exact = Exact.BOTH
        for choice in choices:
            exact &= integer(choice).exact
        return Integer(new[0], first.bits, exact)
    return new[0]
