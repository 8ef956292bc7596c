"""A kernel's IR for one set of types, and what its launches need to know of it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lanewise import _native, ir
from lanewise.errors import CompileError
from lanewise.ir.walk import all_operations, has_loop, operations
from lanewise.language.launch_time import Captured, LateShape

if TYPE_CHECKING:
    from lanewise.passes.transforms.late_shapes import LateShapes, Plan

MAX_EXACT_SHAPES = 12  # Compiled separately; past them, a variant serves all shapes up to a size.
_MAX_PLANS = 1024


def launch_values(launcher: _native.Launcher, words: Sequence[Any]) -> list[Any]:
    """All that a shape may come from, in the order of `passes/analysis/launch_values.py`."""
    return [*launcher.griddim, *launcher.blockdim, launcher.sharedmem, *words]


class Translation:
    """The words of the `captured` arrays follow those of the arguments."""

    def __init__(self, kernel: ir.Kernel) -> None:
        ops = list(all_operations(kernel.function))
        self.captured: list[Captured] = []
        if any(isinstance(op.attr, Captured) for op in ops):
            from lanewise.passes.transforms.captures import pass_captured_arrays

            kernel, self.captured = pass_captured_arrays(kernel)
        self.kernel = kernel
        self.late_shapes: LateShapes | None = None
        if any(isinstance(op.attr, LateShape) for op in ops):
            from lanewise.passes.transforms import late_shapes

            self.late_shapes = late_shapes.LateShapes(kernel)
        self.guarded: tuple[int, ...] = ()  # Which of the launch's values shapes have come from.
        self._plans: dict[object, Plan] = {}
        self._sized: dict[Plan, ir.Kernel] = {}
        self._roomy: dict[Plan, ir.Kernel] = {}

    @cached_property
    def written(self) -> frozenset[int]:
        """The positions among the words of the pointers that the kernel may write through."""
        from lanewise.passes.analysis.provenance import Provenance

        return Provenance(self.kernel.function).written_parameters()

    @cached_property
    def reads_after_writing(self) -> bool:
        """Whether it could matter to the compiler that two arrays do not overlap."""
        function = self.kernel.function
        names = [op.name for op in operations(function.body)]
        first = next((n for n, name in enumerate(names) if name in ("store", "atomic")), len(names))
        return "load" in names[first:] or "call" in names or has_loop(function.body)

    def refuse_captured(self) -> None:
        if self.captured:
            raise CompileError(
                "a captured device array can be reached only by a launch from Python; "
                "pass it as an argument",
                self.captured[0].loc,
            )

    def without_a_launch(self, block: Sequence[int] | None = None) -> ir.Kernel:
        """The kernel for code that is made ahead, which may know the block's shape."""
        self.refuse_captured()
        if not self.late_shapes:
            return self.kernel
        unknown = (None, None, None)
        values = [*unknown, *(block or unknown), None, *(None for _ in self.kernel.function.params)]
        return self.sized(values, None)

    def sized(self, values: Sequence[Any], shared_room: int | None) -> ir.Kernel:
        """The kernel with its arrays' sizes. With no `shared_room` to spare, they are exact."""
        late = self.late_shapes
        assert late
        plan = self._plans.get(self._key(values))
        if plan is None:
            plan, read = late.plan(values)
            self.guarded = tuple(sorted({*self.guarded, *read}))
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[self._key(values)] = plan
        kernels = self._sized
        if plan not in kernels and len(kernels) >= MAX_EXACT_SHAPES and shared_room is not None:
            kernels, plan = self._roomy, late.with_room(plan, list(self._roomy), shared_room)
        if plan not in kernels:
            kernels[plan] = late.kernel(plan)
        return kernels[plan]

    def serves_any_block(self, kernel: ir.Kernel) -> bool:
        """Whether the cap was reached by shapes of blocks, so that one more is not worth code."""
        from lanewise.passes.analysis.launch_values import BLOCK, SHARED_BYTES

        is_by_block = any(BLOCK <= position < SHARED_BYTES for position in self.guarded)
        return is_by_block and any(kernel is roomy for roomy in self._roomy.values())

    def declared_bytes(self, space: ir.Type) -> int:
        """The most that any launch has needed so far."""
        kernels = self.kernel, *self._sized.values(), *self._roomy.values()
        return max(kernel.declared_bytes(space) for kernel in kernels)

    def _key(self, values: Sequence[Any]) -> object:
        return self.guarded, *(values[position] for position in self.guarded)
