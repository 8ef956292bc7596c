"""The C variable of each IR value. A 64-bit integer lives in 32 bits wherever that is enough."""

from __future__ import annotations

from lanewise import ir
from lanewise.backends.c_family.prelude import Prelude
from lanewise.passes.analysis.narrowing import narrow_type, narrow_values


class Values:
    def __init__(self, prelude: Prelude, function: ir.Function, small_sizes: bool) -> None:
        self.prelude, self.small_sizes = prelude, small_sizes
        self._narrow = narrow_values(
            function.body, function.results, small_sizes, emits_high_products=False
        )
        self._narrow.update(p for p in function.params if p.type.bits == 64 and narrow_type(p))
        self._names: dict[ir.Value, str] = {}
        self.kept: set[ir.Value] = set()  # These live in the frame of a kernel of rounds.

    def held_as(self, value: ir.Value) -> ir.Type:
        return (narrow_type(value) or ir.U32) if value in self._narrow else value.type

    def name(self, value: ir.Value) -> str:
        """Never a name of the user's, so none can collide with C's."""
        name = self._names.setdefault(value, f"v{len(self._names)}")
        return f"lw->{name}" if value in self.kept else name

    def declaration(self, value: ir.Value) -> str:
        return f"{self.prelude.type(self.held_as(value))} {self.name(value).removeprefix('lw->')}"

    def get(self, value: ir.Value, type: ir.Type | None = None) -> str:
        """An expression of `type`, by default the value's own, that needs no parentheses."""
        type = type or value.type
        if isinstance(value, ir.Const):
            return self.prelude.literal(type, value.value)
        if self.held_as(value) is type:
            return self.name(value)
        return self.prelude.cast(self.name(value), self.held_as(value), type)
