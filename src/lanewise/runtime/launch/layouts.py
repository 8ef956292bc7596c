"""Variants for interleaved data, in which a few short extents and strides are constants.

`image[y, x, 0]` is contiguous enough for wide loads only if the compiler knows that a pixel has
three bytes. The fast path compares the words that were fixed, as it does for late shapes.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from lanewise import ir
from lanewise.ir.depth import room_to_recurse
from lanewise.ir.ops import ACCESSES
from lanewise.ir.walk import functions, walk
from lanewise.language.types import ArrayType
from lanewise.runtime.launch.arguments import Argument

MAX_LAYOUTS = 3  # Compiled separately for one kernel; the general variant serves all others.
_MIN_THREADS = 16  # A smaller block has too few lanes to gain.
_MAX_EXTENT, _MAX_MEMBERS = 16, 81  # Of the trailing axes: each one, and all together.
_MAX_CHANNELS = 4  # So short an axis counts even if threads index it.
_MAX_FACTOR = 8
_INDICES = frozenset({"thread_idx", "block_idx", "global_idx"})

Layout = tuple[tuple[int, int], ...]  # The position of each fixed word, and its value.


def _is_small(word: object) -> bool:
    return type(word) is int and 2 <= word <= _MAX_FACTOR


class Layouts:
    """Those of one kernel."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.general = kernel
        self._kernels: dict[Layout, ir.Kernel] = {}

    def choose(self, passed: Sequence[Argument], block: Sequence[int]) -> tuple[ir.Kernel, Layout]:
        """`passed` are the leaves of the launch's own arguments."""
        layout = tuple(self._fixed_words(passed)) if math.prod(block) >= _MIN_THREADS else ()
        if layout and layout not in self._kernels and len(self._kernels) < MAX_LAYOUTS:
            with room_to_recurse():
                self._kernels.setdefault(layout, _with_constants(self.general, layout))
        return (self._kernels[layout], layout) if layout in self._kernels else (self.general, ())

    @cached_property
    def _uses(self) -> _Uses:
        with room_to_recurse():
            return _Uses(self.general.function)

    def _fixed_words(self, leaves: Sequence[Argument]) -> Iterator[tuple[int, int]]:
        start = 0
        for leaf in leaves:
            small = [n for n, word in enumerate(leaf.words) if _is_small(word)]
            if isinstance(leaf.type, ArrayType):
                extents = (n for n in small if n <= leaf.type.ndim)
                fixed = self._of_array(leaf.type, leaf.words, start)
                fixed += [n for n in extents if n not in fixed and start + n in self._uses.periods]
            else:
                fixed = [n for n in small if start + n in self._uses.factors | self._uses.periods]
            yield from ((start + n, leaf.words[n]) for n in fixed)
            start += len(leaf.words)

    def _of_array(self, type: ArrayType, words: Sequence[int], start: int) -> list[int]:
        """The extents of the axes that pick a member, and the strides that then are small."""
        ndim, item = type.ndim, type.dtype.dtype.itemsize
        shape, strides = words[1 : 1 + ndim], words[1 + ndim :]
        first = ndim
        while first > 1 and 1 <= shape[first - 1] <= _MAX_EXTENT:
            is_channel = first == ndim > 2 and shape[-1] <= _MAX_CHANNELS
            is_member = is_channel or start + first not in self._uses.indexed
            if not is_member or math.prod(shape[first - 1 :]) > _MAX_MEMBERS:
                break
            first -= 1
        step = strides[first - 1] if ndim else 0
        if first == ndim:  # Such as `a[::2]` or `z.real`.
            is_near = type.unit_axis is None and step != item and 0 < abs(step) <= 4 * item
        else:
            is_near = 0 < abs(step) <= _MAX_MEMBERS * item and step != item
        if not is_near or start + ndim + first not in self._uses.factors:
            return []
        return [*range(1 + first, 1 + ndim), *range(ndim + first, 1 + 2 * ndim)]


class _Uses:
    """Which words meet an index that differs among threads, in any of the kernel's functions."""

    def __init__(self, kernel: ir.Function) -> None:
        from lanewise.passes.analysis.flow import copies, reachable

        statements = [s for function in functions(kernel) for s in walk(function.body)]
        ops = [s for s in statements if isinstance(s, ir.Op)]
        same = [pair for s in statements for pair in copies(s)]
        for op in ops:
            if op.name == "call":
                same += zip(op.callee.params, op.args, strict=True)
                same += zip(op.results, op.callee.results, strict=False)
            elif op.name == "cast":
                same.append((op.results[0], op.args[0]))
        computed = [
            (r, arg) for op in ops if op.name != "call" for r in op.results for arg in op.args
        ]

        def follow(starts: list[ir.Value], edges: list[tuple[ir.Value, ir.Value]]) -> set[ir.Value]:
            onward = defaultdict(list)
            for value, following in edges:
                onward[value].append(following)
            return reachable(starts, onward.__getitem__)

        def words(values: list[ir.Value]) -> set[int]:
            origins = follow(values, same)
            return {n for n, param in enumerate(kernel.params) if param in origins}

        indices = [op.results[0] for op in ops if op.name in _INDICES]
        varying = follow(indices, [(source, value) for value, source in same + computed])
        offsets = follow([op.args[1] for op in ops if op.name in ACCESSES], same + computed)
        products = [op.args for op in ops if op.name == "mul" and op.results[0] in offsets]
        tests = [op.args for op in ops if op.name in ("wrap", "in_bounds")]
        quotients = [op for op in ops if op.name in ("floordiv", "mod") and op.args[0] in varying]
        self.periods = words([op.args[1] for op in quotients if op.results[0] in offsets])
        self.indexed = words([extent for index, extent in tests if index in varying])
        self.factors = words(
            [y for pair in products for x, y in (pair, pair[::-1]) if x in varying]
        )


def _with_constants(kernel: ir.Kernel, layout: Layout) -> ir.Kernel:
    function, rewriter = kernel.function, ir.Rewriter()
    rewriter.keeps_ranges = True  # Nothing is folded yet, so products fuse as in any variant.
    for position, word in layout:
        param = function.params[position]
        rewriter.values[param] = ir.const(param.type, word)
    copy = rewriter.run(function)
    copy.may_fuse = function.may_fuse
    return kernel._replace(function=copy)
