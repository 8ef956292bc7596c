"""What all the functions of one translation unit share: their names, context and memory."""

from __future__ import annotations

import re

from lanewise import ir
from lanewise.backends.c_family import rounds
from lanewise.backends.c_family.cuda import tiles
from lanewise.backends.c_family.dialects import Dialect
from lanewise.backends.c_family.prelude import Prelude
from lanewise.ir.walk import all_operations, functions, walk
from lanewise.passes.analysis.intervals import range_of
from lanewise.passes.analysis.ranges import annotate_ranges
from lanewise.passes.assumptions import Assumptions

ALIGNMENT = 64  # Of shared and captured arrays.
_MAX_NAME_LENGTH = 48


def identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]


def _place(memories: list[ir.Allocation], alignment: int) -> tuple[dict[ir.Allocation, int], int]:
    """The offset of each when they are laid end to end, and the whole size."""
    offsets, end = {}, 0
    for memory in memories:
        offsets[memory] = end
        end += -(-(memory.size or 0) // alignment) * alignment
    return offsets, end


def _tighten_loop_ranges(function: ir.Function) -> None:
    """A loop's variable has no value but its first and those that come round."""
    for loop in (s for s in walk(function.body) if isinstance(s, ir.Loop)):
        for param, *given in zip(loop.params, loop.args, loop.nexts, strict=False):
            if param.type.is_integer:
                lows, highs = zip(*map(range_of, given), strict=True)
                low, high = range_of(param)
                low, high = max(low, min(lows)), min(high, max(highs))
                if low <= high:
                    param.range = low, high


class Program:
    """Unless `aligned`, the arrays that are arguments may be at any address."""

    def __init__(
        self, root: ir.Function, assumptions: Assumptions, dialect: Dialect, aligned: bool = True
    ) -> None:
        self.root, self.assumptions, self.dialect = root, assumptions, dialect
        self.aligned, self.prelude = aligned, Prelude(dialect)
        self.functions = functions(root)
        for function in self.functions:
            annotate_ranges(function, assumptions)
            _tighten_loop_ranges(function)
        self.names = {f: f"f{n}_{identifier(f.name)}" for n, f in enumerate(self.functions)}
        ops = list(all_operations(root))
        self.used = {op.name for op in ops}
        self.may_fail = "check" in self.used
        self.in_rounds = rounds.needs_rounds(root, assumptions, dialect)
        has_loops = any(isinstance(s, ir.Loop) for f in self.functions for s in walk(f.body))
        # A helper for an atomic may loop too.
        self.tests_loops = dialect.cuts_loops_short and (
            has_loops or self.in_rounds or "atomic" in self.used
        )

        self.context: dict[str, str] = {}  # Variables that all functions get, with their types.
        if self.may_fail or self.tests_loops or "grid_sync" in self.used:
            self.context["lw_state"] = f"{dialect.spaces[ir.GLOBAL]}i64*"
        if "stack_has_room" in self.used:
            self.context["lw_stack"] = "u32"
        if self.in_rounds:
            self.context["lw_place"] = "const u32*"
        self.context_parameters = [f"{type} {name}" for name, type in self.context.items()]

        self.copies_tiles = "cuda_proxy_fence" in self.used or "cuda_tile_wait" in self.used
        self.swizzled = tiles.swizzled_tiles(root) if self.copies_tiles else {}
        self.shared_alignment = tiles.alignment(self.swizzled) if self.copies_tiles else ALIGNMENT
        if self.copies_tiles:
            tiles.define(self.prelude)

        self._memories = list(dict.fromkeys(op.memory for op in ops if op.name == "allocate"))
        self.constants, _ = _place(self._in(ir.CONSTANT), ALIGNMENT)
        static = [memory for memory in self._in(ir.SHARED) if memory.size is not None]
        offsets, size = _place(static, self.shared_alignment)
        carves = dialect.static_shared_limit is not None and size > dialect.static_shared_limit
        self.carved, self.carved_shared = (offsets, size) if carves else ({}, 0)
        self.uses_dynamic_shared = carves or len(static) < len(self._in(ir.SHARED))

    def _in(self, space: ir.Type) -> list[ir.Allocation]:
        return [memory for memory in self._memories if memory.space is space]

    def bytes_in(self, space: ir.Type) -> int:
        return sum(memory.size or 0 for memory in self._in(space))

    def address(self, memory: ir.Allocation) -> str | None:
        """None if the memory is an array of its own."""
        if memory in self.constants:
            return f"lw_constants + {self.constants[memory]}"
        if memory in self.carved or memory.size is None:
            offset = self.carved.get(memory, self.carved_shared)
            return f"({self.prelude.type(ir.SHARED)})lw_shared + {offset}"
        return None
