"""Which values and breaks differ among a group of threads that run in step.

Each value has a stride: 0 if it is the same for all active threads, n if it grows by n from one
lane to the next, and None otherwise. A break is divergent if some threads may go on without those
that take it, which are then masked off until the end of its block.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import groupby

from lanewise import ir
from lanewise.ir.ops import BARRIERS, COMPARISONS, PURE
from lanewise.ir.walk import breaks_by_target, contains, functions, operations, walk
from lanewise.passes.analysis.intervals import fits, range_of

Stride = int | None
MAX_STRIDE = 1 << 32
_PER_THREAD_SPACES = (ir.LOCAL, ir.GENERIC)


def is_thread_specific(op: ir.Op) -> bool:
    """Whether the result can differ between threads that give the same operands."""
    if op.name == "load":
        return op.args[0].type in _PER_THREAD_SPACES
    if op.name == "call":
        inner = (o for f in functions(op.callee) for o in operations(f.body) if o.name != "call")
        return any(map(is_thread_specific, inner))
    return op.name in ("atomic", "extern", "print", "shuffle", "cuda_match", "next_thread")


def combined_stride(op: ir.Op, strides: Sequence[int]) -> Stride:
    """That of a sum, or of a multiple by a constant, given those of its 64-bit operands."""
    if op.name in ("add", "sub"):
        return strides[0] + strides[1] if op.name == "add" else strides[0] - strides[1]
    if op.name == "neg":
        return -strides[0]
    factor: int | None = op.args[-1].value if isinstance(op.args[-1], ir.Const) else None
    if op.name == "mul" and factor is not None:
        return strides[0] * factor
    if op.name == "shl" and factor is not None and 0 <= factor < 32:
        return strides[0] << factor
    return None


class Uniformity:
    """`source` gives the stride that an operation has of itself, or 0.

    With a `width`, the group is that many consecutive lanes, and `aligned` sources start at a
    multiple of it. Threads that break to `ignored` have returned, and count for nothing.
    """

    def __init__(
        self,
        body: Sequence[ir.Statement],
        source: Callable[[ir.Op], Stride],
        given: Mapping[ir.Value, Stride] = {},
        width: int = 0,
        aligned: Callable[[ir.Op], bool] = lambda op: False,
        ignored: ir.Block | None = None,
    ) -> None:
        self.strides: dict[ir.Value, Stride] = dict(given)
        self.divergent_breaks: set[ir.Break] = set()
        self.divergent: set[ir.Block] = set()  # The targets of divergent breaks.
        self.with_divergent_exit: set[ir.Block | ir.Loop] = set()  # Such a break jumps past them.
        self.partial: set[ir.Op | ir.Loop] = set()  # Effects and loops that some threads may miss.
        self._source, self._width = source, width
        self._starts_aligned, self._ignored = aligned, ignored
        self._aligned: set[ir.Value] = set()
        self._jumps = breaks_by_target(body)
        self._in_loop: set[ir.Block] = set()  # A break to them is inside a loop within them.
        self._masked_off_in: dict[ir.Loop, set[ir.Block]] = {}
        self._changed = True
        while self._changed:
            self._changed = False
            self._open: list[ir.Block | ir.Loop] = []
            self._masked_off: set[ir.Block] = set()
            self._body(body)

    def stride(self, value: ir.Value) -> Stride:
        return self.strides.get(value, 0)

    def varies(self, value: ir.Value) -> bool:
        return self.strides.get(value, 0) != 0

    def _body(self, statements: Sequence[ir.Statement]) -> None:
        for s in statements:
            if isinstance(s, ir.Op):
                stride = self._source(s)
                if stride == 0:
                    stride = self._transfer(s)
                elif self._starts_aligned(s):
                    self._aligned.update(s.results)
                for result in s.results:
                    self.strides[result] = stride
                if s.name not in PURE:
                    self._note_if_partial(s)
            elif isinstance(s, ir.Break):
                self._leave(s)
            elif isinstance(s, ir.Block):
                self._block(s)
            elif isinstance(s, ir.Loop):
                self._loop(s)
            else:
                self._body(s.body)

    def _note_if_partial(self, statement: ir.Op | ir.Loop) -> None:
        if len(self._masked_off) > (self._ignored in self._masked_off):
            self.partial.add(statement)

    def _leave(self, jump: ir.Break) -> None:
        target = jump.target
        crossed = self._open[self._open.index(target) + 1 :] if target in self._open else self._open
        if any(isinstance(s, ir.Loop) for s in crossed):
            self._in_loop.add(target)
        if self.varies(jump.condition) or not self._masked_off.isdisjoint(crossed):
            self.divergent_breaks.add(jump)
            self.divergent.add(target)
            self.with_divergent_exit.update(crossed)
            self._masked_off.add(target)

    def _block(self, block: ir.Block) -> None:
        self._open.append(block)
        self._body(block.body)
        self._open.pop()
        self._masked_off.discard(block)
        jumps = self._jumps.get(block, [])
        mixes = block in self.divergent and (len(jumps) > 1 or block in self._in_loop)
        for position, result in enumerate(block.results):
            strides = {self.stride(jump.args[position]) for jump in jumps}
            self.strides[result] = strides.pop() if len(strides) == 1 and not mixes else None

    def _loop(self, loop: ir.Loop) -> None:
        self._note_if_partial(loop)
        for param, first in zip(loop.params, loop.args, strict=True):
            stride = self.stride(first)
            self.strides[param] = stride if self.strides.get(param, stride) == stride else None
        earlier = self._masked_off_in.setdefault(loop, set())
        self._masked_off |= earlier
        self._open.append(loop)
        self._body(loop.body)
        self._open.pop()
        self._changed |= not self._masked_off <= earlier
        earlier |= self._masked_off
        for param, following in zip(loop.params, loop.nexts, strict=True):
            if self.strides[param] not in (None, self.stride(following)):
                self.strides[param] = None
                self._changed = True

    def _transfer(self, op: ir.Op) -> Stride:
        strides = [self.strides.get(arg, 0) for arg in op.args]
        is_whole_ballot = op.name == "ballot" and strides[0] == 0
        if op.name in BARRIERS or op.name == "gang_max" or is_whole_ballot:
            return 0
        if not any(stride != 0 for stride in strides):
            return 0
        if not self._width or None in strides or op.name not in PURE:
            return None
        stride = self._affine(op, [stride or 0 for stride in strides])
        return stride if stride is not None and abs(stride) < MAX_STRIDE else None

    def _affine(self, op: ir.Op, strides: list[int]) -> Stride:
        name, args, (result,) = op.name, op.args, op.results
        if name == "select":
            return strides[1] if strides[0] == 0 and strides[1] == strides[2] else None
        if name == "cast":
            low, high = range_of(args[0])
            margin = self._width * abs(strides[0])  # For the lanes that are off.
            keeps_value = fits((low - margin, high + margin), result.type)
            is_affine = result.type.bits == 64 or (keeps_value and result.type.bits == 32)
            return strides[0] if result.type.is_integer and is_affine else None
        if args[0].type.bits != 64:
            return None
        if name in COMPARISONS - {"in_bounds"} and strides[0] == strides[1]:
            return 0 if all(map(_is_modest, args)) else None
        orders = args, args[::-1]
        if name == "add" and any(a in self._aligned and self._is_round(b) for a, b in orders):
            self._aligned.add(result)
        stride = combined_stride(op, strides)
        return self._within_gang(op) if stride is None else stride

    def _is_round(self, value: ir.Value) -> bool:
        """Whether it is a uniform multiple of the width."""
        if product := ir.made_by(value, "mul"):
            return not self.varies(value) and any(map(self._is_round, product.args))
        return isinstance(value, ir.Const) and value.value % self._width == 0

    def _within_gang(self, op: ir.Op) -> Stride:
        """Cuts at multiples of the width never fall inside a gang of aligned values."""
        name, args = op.name, op.args
        if name == "le":
            return 0 if args[1] in self._aligned and self._is_round(args[0]) else None
        constant = args[-1].value if isinstance(args[-1], ir.Const) else 0
        if args[0] not in self._aligned or constant <= 0:
            return None
        if name == "shr":
            return 0 if 1 << min(constant, 64) >= self._width else None
        if name in ("lt", "floordiv", "and") and self._is_round(args[1]):
            return 0
        keeps_low_bits = name == "and" and (constant + 1) % self._width == 0
        if keeps_low_bits or (name == "mod" and self._is_round(args[1])):
            self._aligned.add(op.results[0])
            return 1
        return None


def _is_modest(value: ir.Value) -> bool:
    """Whether it cannot wrap round between one lane and another, even one that is off."""
    return value.type is ir.I64 and max(map(abs, range_of(value))) < 2**62


def near_retries(kernel: ir.Function) -> set[ir.Statement]:
    """The statements that no barrier parts from a `retry`, where threads run at their own pace."""
    found: set[ir.Statement] = set()
    if not contains(kernel.body, {"retry"}):
        return found
    for _, group in groupby(walk(kernel.body), lambda s: _is_op(s, BARRIERS)):
        stretch = list(group)
        if any(_is_op(s, {"retry"}) for s in stretch):
            found.update(stretch)
    return found


def _is_op(statement: ir.Statement, names: Container[str]) -> bool:
    return isinstance(statement, ir.Op) and statement.name in names


def kernel_exit(kernel: ir.Function) -> ir.Block | None:
    """The block whose end is the kernel's end: a break to it is a `return`."""
    last = kernel.body[-1] if kernel.body else None
    return last if isinstance(last, ir.Block) else None


def across_block(
    kernel: ir.Function, axes: Sequence[int], ignore_returned: bool = True
) -> Uniformity:
    """Uniformity among all the threads of a block, which differ along `axes`."""
    unsteady = near_retries(kernel)  # Under a lock, each thread reads its own value from one cell.

    def source(op: ir.Op) -> Stride:
        if op.name in ("thread_idx", "global_idx"):
            return None if op.axis in axes else 0
        is_local = op.name == "allocate" and op.memory.space is ir.LOCAL
        reads_alone = op.name == "load" and op in unsteady
        is_own = is_local or reads_alone or op.name in ("ballot", "active_mask", "gang_max")
        return None if is_own or is_thread_specific(op) else 0

    return Uniformity(kernel.body, source, ignored=kernel_exit(kernel) if ignore_returned else None)
