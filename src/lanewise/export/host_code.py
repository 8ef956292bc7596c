"""Compiles an entry's own code, as a kernel of one thread."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from lanewise import ir
from lanewise.errors import CompileError
from lanewise.export.entries import Entry, check_result_type
from lanewise.export.rules import IN_ENTRY
from lanewise.export.rules.launching import Launch, write_words
from lanewise.export.rules.temporaries import ALLOCATE
from lanewise.frontend.python.roots import compile_function
from lanewise.ir.ops import COORDINATES, SYNC
from lanewise.ir.walk import all_operations, breaks_by_target, operations
from lanewise.language import types as t
from lanewise.language.functions import Options
from lanewise.passes.guard import compiling
from lanewise.passes.transforms.inline import inline
from lanewise.passes.transforms.simplify import tidy

# As close to Python as kernels come: stray indices and division by zero raise, and nothing fuses.
_OPTIONS = Options(bounds="raise", debug=True, fma=False)
_SHAPE_WORDS = 7  # The grid, the block and the bytes of shared memory.
_MAX_BLOCK_SHAPES = 4  # That one launch gets its own code for.


class Site(NamedTuple):
    """A launch, and what is known of it before it runs. Its number is its place in the list."""

    launch: Launch
    blocks: list[tuple[int, ...]]  # The shapes that its block may have; none if that is unknown.
    has_small_integers: bool | None


class HostCode(NamedTuple):
    entry: Entry
    kernel: ir.Kernel
    result: t.Type
    most_words: int


def compile_entry(entry: Entry, sites: list[Site]) -> HostCode:
    """Appends the entry's launches to `sites`."""
    token = IN_ENTRY.set(True)
    try:
        body, result = compile_function(entry, entry.signature.args, _OPTIONS)
    finally:
        IN_ENTRY.reset(token)
    check_result_type(entry.name, result)
    _refuse_kernel_operations(body)

    params = ir.Parameters()
    parts = [part for type in entry.signature.args for part in type.receive(params.declare)]
    function = ir.Function(entry.name, params)
    b = ir.Builder(function.body)
    if results := b.emit("call", parts, result.leaves, body):
        write_words(b, results)
    # Inlining comes first, because it can make a block's shape a constant.
    first_site = len(sites)
    with compiling(function):
        function = ir.rewrite_all(inline(function), tidy)
        function = ir.rewrite_all(function, lambda each: _Lowering(each, sites).run(each))
    ops = all_operations(function)
    faults = tuple(dict.fromkeys(op.fault for op in ops if op.name == "check"))
    for position, fault in enumerate(faults):
        fault.number = position
    most_words = max([1, *(site.launch.words for site in sites[first_site:])])
    kernel = ir.Kernel(function, faults, False)
    return HostCode(entry, kernel, result, most_words)


def _refuse_kernel_operations(root: ir.Function) -> None:
    for op in all_operations(root):
        if op.name == "allocate" and op.memory.space is not ir.CONSTANT:
            reason = "an entry has no shared or local memory; make the array with lw.empty"
            raise CompileError(reason, op.loc)
        if op.name in COORDINATES or op.name in SYNC:
            raise CompileError(
                "an entry runs on the host, where there are no threads, blocks or warps; "
                "this belongs in a kernel that is launched as kernel[grid, block](...)",
                op.loc,
            )


def _allocates(body: list[ir.Statement]) -> bool:
    called = (all_operations(op.callee) for op in operations(body) if op.name == "call")
    ops = itertools.chain(operations(body), *called)
    return any(op.name == "extern" and op.attr == ALLOCATE for op in ops)


class _Lowering(ir.Rewriter):
    """Numbers the launches, and frees the temporaries that a loop has finished with."""

    def __init__(self, function: ir.Function, sites: list[Site]) -> None:
        super().__init__()
        self.sites = sites
        self.sources = {
            result: [jump.args[position] for jump in jumps]
            for block, jumps in breaks_by_target(function.body).items()
            for position, result in enumerate(block.results)
        }

    def op(self, op: ir.Op) -> None:
        if not isinstance(op.attr, Launch):
            super().op(op)
            return
        b = self.b
        conditions, shape = op.args[:-_SHAPE_WORDS], op.args[-_SHAPE_WORDS:]
        small_integers = conditions[2]
        facts: ir.Value = ir.const(ir.I64, 0)
        for bit, fact in enumerate(self.mapped(conditions)):
            facts = b.op("or", facts, b.op("shl", b.cast(fact, ir.I64), bit))
        args = ir.const(ir.I64, len(self.sites)), facts, *self.mapped(shape)
        self.bind(op.results, b.emit("extern", args, (ir.I64,), ir.Symbol("lw_host_launch")))
        block = shape[3:6]  # After the grid.
        blocks = list(itertools.product(*map(self.constants, block)))
        known = small_integers.value if isinstance(small_integers, ir.Const) else None
        self.sites.append(Site(op.attr, blocks if len(blocks) <= _MAX_BLOCK_SHAPES else [], known))

    def constants(self, value: ir.Value) -> list[int]:
        """All that a value can be, if it is a choice among constants."""
        if isinstance(value, ir.Const):
            return [value.value]
        choice = ir.made_by(value, "select")
        choices = choice.args[1:] if choice else self.sources.get(value, ())
        found = list(map(self.constants, choices))
        return sorted({number for each in found for number in each}) if all(found) else []

    def loop(self, loop: ir.Loop) -> None:
        """When an iteration starts, only the loop's parameters hold what earlier ones made."""
        if _allocates(loop.body):
            (mark,) = self.b.emit("extern", (), (ir.I64,), ir.Symbol("lw_host_mark"))
            original, loop = loop, ir.Loop(loop.args, loop.loc)
            loop.params, loop.nexts = original.params, original.nexts
            carried = [param for param in loop.params if param.type.is_pointer]
            keeps = [ir.Op("extern", (mark, p), (), ir.Symbol("lw_host_keep")) for p in carried]
            release = ir.Op("extern", (mark,), (), ir.Symbol("lw_host_release"))
            loop.body = [*keeps, release, *original.body]
        super().loop(loop)
