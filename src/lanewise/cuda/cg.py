"""Cooperative groups: the whole grid as one group."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.language.context import Context, method
from lanewise.language.registry import Intrinsic
from lanewise.language.types import Type
from lanewise.language.values import Value

__all__ = ["GridGroup", "this_grid"]


@dataclass(frozen=True, repr=False)
class GridGroup(Type):
    """What `this_grid()` gives. Its `sync()` waits for every thread of every block."""

    def __repr__(self) -> str:
        return "a grid group"


@Intrinsic
def this_grid(ctx: Context) -> Value:
    """The group of all the launch's threads."""
    return Value(GridGroup())


@method(GridGroup, "sync")
def _sync(ctx: Context, group: Value) -> None:
    ctx.b.emit("grid_sync")
