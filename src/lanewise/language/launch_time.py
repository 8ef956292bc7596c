"""What the front end leaves for a launch to settle: arrays' sizes, and captured arrays' places.

Each marks an `extern` operation, which `runtime/launch/translation.py` takes out again. So rules
may emit them only inside `leaving_to_the_launch`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.language.types import Type

R = TypeVar("R")


@dataclass(frozen=True, eq=False, repr=False)
class LateShape(ir.Mark):
    """The operands are the extents that were asked for, and the results those of the array."""

    memory: ir.Allocation  # A placeholder, of no bytes.
    loc: ir.Location | None

    def __repr__(self) -> str:
        return f"shape of {self.memory.name or 'an array'}"


@dataclass(frozen=True, eq=False, repr=False)
class Captured(ir.Mark):
    """The result is the pointer to a device array that is a global or a captured value."""

    array: Any
    type: Type
    sizes: tuple[int, ...]  # Its shape and strides, which are compiled in.
    loc: ir.Location | None
    name: str = "a captured array"

    def __repr__(self) -> str:
        return f"captured {self.type}"


@dataclass
class Leeway:
    allows_late_shapes: bool = False
    has_met_late_shape: bool = False
    missed_breakpoint: ir.Location | None = None  # Only the debugger's translation has them.


LEEWAY: ContextVar[Leeway | None] = ContextVar("lanewise_leeway", default=None)


def leaving_to_the_launch(compile: Callable[[], R]) -> R:
    """Runs the front end, and once more if a shape turns out to need the launch.

    Late shapes come second, so that a device function is compiled for its constants if it can be.
    """
    leeway = Leeway()
    token = LEEWAY.set(leeway)
    try:
        try:
            return compile()
        except CompileError:
            if not leeway.has_met_late_shape:
                raise
        leeway.allows_late_shapes = True
        return compile()
    finally:
        LEEWAY.reset(token)
