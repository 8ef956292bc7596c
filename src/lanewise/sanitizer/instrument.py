"""The pass that tells the sanitizer's runtime of each access, barrier, fence and warp operation.

It runs on the front end's IR, before any access is merged or dropped. Beside each pointer it
carries the number of its object, which is nearly always a constant once calls are inlined.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from functools import cache
from typing import NamedTuple

from lanewise import ir, limits
from lanewise.errors import CompileError
from lanewise.ir.ops import ACCESSES, BARRIERS, PURE, SYNC
from lanewise.ir.reporting import joined
from lanewise.ir.walk import functions, operations, size
from lanewise.passes.analysis.provenance import Provenance, access_size
from lanewise.passes.transforms.inline import recursive_functions
from lanewise.sanitizer import native
from lanewise.sanitizer.native import Access
from lanewise.sanitizer.not_finite import FiniteChecks, is_routine

_ZERO = ir.const(ir.I64, 0)
_MAX_COPIED = 4000  # Statements that may be repeated only to tell one call from another.
_Chain = tuple[ir.Location, ...]  # The innermost place comes first.


class Site(NamedTuple):
    """An instrumented operation."""

    operation: str
    chain: _Chain
    objects: frozenset[int]
    is_copy: bool = False  # It may read what nobody has written.


class Stray(Exception):
    """Takes the place of an `IndexError`: the original fault, the rank, the block, its values."""


class EarlyUse(Exception):
    """Of a tile: the access, all the loads, which one is pending, the rank, the block's index."""


def instrument(
    kernel: ir.Kernel, provenance: Provenance, watched: Set[int], counts_arrivals: bool, nans: bool
) -> tuple[ir.Kernel, list[Site]]:
    """The result takes the address of the runtime's state, then the kernel's parameters.

    Reads are followed only for the `watched` objects.
    """
    program = _Program(kernel, provenance, watched, counts_arrivals)
    program.finite = FiniteChecks(len(kernel.faults)) if nans else None
    original = kernel.function
    entry = ir.Function(original.name, [ir.Value(ir.U64), *original.params])
    entry.may_fuse = original.may_fuse
    copier = _Instrumenter(program, entry, ())
    for number, position in provenance.parameters.items():
        copier.objects[original.params[position]] = ir.const(ir.I64, number)
    copier.start_block()
    copier.body(original.body)
    faults = tuple(program.strays.get(fault, fault) for fault in kernel.faults)
    faults += tuple(program.finite.faults if program.finite else ())
    return kernel._replace(function=entry, faults=faults), program.sites


def _pointers(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [value for value in values if value.type.is_pointer]


def _with_numbers(values: Sequence[ir.Value]) -> list[ir.Type]:
    return [value.type for value in values] + [ir.I64] * len(_pointers(values))


def _kind(access: ir.Op) -> Access:
    if access.name == "atomic":
        return Access.EXCHANGE if access.update.kind == "exch" else Access.ATOMIC
    return Access.READ if access.name == "load" else Access.WRITE


class _Program:
    def __init__(
        self, kernel: ir.Kernel, provenance: Provenance, watched: Set[int], counts_arrivals: bool
    ) -> None:
        self.provenance, self.watched, self.counts_arrivals = provenance, watched, counts_arrivals
        self.sites = [Site("", (), frozenset())]  # `native.NO_SITE`
        self.strays: dict[ir.Fault, ir.Fault] = {}
        self.copies: dict[tuple[ir.Function, object], ir.Function] = {}
        self.finite: FiniteChecks | None = None
        self.allowance = _MAX_COPIED
        self.copied: set[ir.Function] = set()
        self.recursive = recursive_functions(kernel.function)
        # The site of the barrier that the last thread came to; 0 between barriers.
        self.barrier_cell = ir.Allocation(ir.SHARED, 4)
        self.reached = cache(lambda f: {op.name for g in functions(f) for op in operations(g.body)})

    def callee(self, call: ir.Op, chain: _Chain) -> ir.Function:
        """A barrier is another barrier at each call."""
        original = call.callee
        reached = self.reached(original)
        is_pure = reached <= PURE | {"call"} and not _pointers(original.params + original.results)
        if is_pure and (not self.finite or is_routine(original)):
            return original
        if reached.isdisjoint(SYNC):
            chain = self.kept_chain(original, chain)
            key: tuple[ir.Function, object] = original, chain
        else:
            key = original, len(self.copies)
        if key not in self.copies:
            params = [ir.Value(type) for type in _with_numbers(original.params)]
            copy = self.copies[key] = ir.Function(original.name, params)
            copy.may_fuse = original.may_fuse
            copier = _Instrumenter(self, copy, chain)
            copier.is_recursive = original in self.recursive
            copier.finite = self.finite if self.finite and not is_routine(original) else None
            copier.bind_all(original.params, params)
            copier.body(original.body)
            never_returns = [ir.const(type, 0) for type in _with_numbers(original.results)]
            results = never_returns if copier.b.ended else copier.mapped_all(original.results)
            copy.results = tuple(results)
        return self.copies[key]

    def kept_chain(self, function: ir.Function, chain: _Chain) -> _Chain:
        """Each chain costs a copy. Past the allowance, only library code keeps its caller."""
        is_library = not any(op.loc for op in operations(function.body))
        is_repeat = function in self.copied and not is_library
        self.copied.add(function)
        if (function, chain) in self.copies:
            return chain
        if self.allowance > 0:
            self.allowance -= size(function.body) * is_repeat
            return chain
        return chain[:1] if is_library else () if is_repeat else chain

    def stray(self, fault: ir.Fault) -> ir.Fault:
        if fault not in self.strays:
            reported = map(ir.Reported, range(2 + len(fault.types)))
            copy = self.strays[fault] = ir.Fault(Stray, "", fault.loc, args=(fault, *reported))
            copy.types, copy.number = (ir.I64, ir.I64, *fault.types), fault.number
        return self.strays[fault]


class _Instrumenter(ir.Rewriter):
    keeps_ranges = True
    is_recursive = False

    def __init__(self, program: _Program, target: ir.Function, callers: _Chain) -> None:
        super().__init__(ir.Builder(target.body))
        self.program, self.callers = program, callers
        self.finite = program.finite
        self.objects: dict[ir.Value, ir.Value] = {}

    # Pointers and their objects

    def object_of(self, pointer: ir.Value) -> ir.Value:
        return self.objects.get(pointer, _ZERO)

    def mapped_all(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        return [*self.mapped(values), *map(self.object_of, _pointers(values))]

    def bind_all(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
        self.bind(old, new[: len(old)])
        self.objects.update(zip(_pointers(old), new[len(old) :], strict=True))

    def block(self, block: ir.Block) -> None:
        copy = self.blocks[block] = ir.Block([ir.Value(t) for t in _with_numbers(block.results)])
        with self.b.inside(copy):
            self.body(block.body)
        self.bind_all(block.results, copy.results)

    def leave(self, jump: ir.Break) -> None:
        args = self.mapped_all(jump.args)
        self.b.leave(self.blocks[jump.target], args, self.value(jump.condition))

    def loop(self, loop: ir.Loop) -> None:
        copy = ir.Loop(self.mapped_all(loop.args), self.b.loc)
        with self.b.inside(copy):
            self.bind_all(loop.params, copy.params)
            self.body(loop.body)
            if not self.b.ended:
                copy.nexts = tuple(self.mapped_all(loop.nexts))

    def follow_pointer(self, op: ir.Op) -> None:
        (pointer,) = op.results
        if op.name == "allocate":
            number = self.program.provenance.declared.get(op.memory, 0)
            self.objects[pointer] = ir.const(ir.I64, number)
        elif op.name == "select":
            choices = map(self.object_of, op.args[1:])
            self.objects[pointer] = self.b.op("select", self.value(op.args[0]), *choices)
        elif op.name == "cast":
            self.objects[pointer] = self.object_of(op.args[0])

    # Hooks

    def op(self, op: ir.Op) -> None:
        b = self.b
        if op.name in ACCESSES:
            self.access(op)
        elif op.name in BARRIERS or op.name == "grid_sync":
            self.barrier(op)
        elif op.name in ("warp_sync", "shuffle", "ballot"):
            self.warp_operation(op)
        elif op.name == "call":
            recurs = op.callee in self.program.recursive and self.is_recursive
            callee = self.program.callee(op, self.callers if recurs else self.chain(op))
            args, types = self.mapped_all(op.args), _with_numbers(op.results)
            self.bind_all(op.results, b.emit("call", args, types, callee))
        elif op.name == "check" and op.fault.error is IndexError and op.fault.args is None:
            holds, *values = self.mapped(op.args)
            args = [holds, b.thread_rank(), self.block_number(), *values]
            b.emit("check", args, (), self.program.stray(op.fault))
        else:
            if op.name == "fence":
                self.hook("fence", self.tag(self.site(op)), int(op.attr is not ir.Scope.BLOCK))
            elif _pointers(op.results):
                self.follow_pointer(op)
            super().op(op)
        if self.finite:
            self.finite.check(b, op, self.mapped, self.chain(op), self.block_number)

    def chain(self, op: ir.Op) -> _Chain:
        return joined(op.loc, self.callers)

    def site(self, op: ir.Op, objects: Iterable[int] = ()) -> int:
        sites = self.program.sites
        if len(sites) == native.MAX_SITES:
            reason = f"the sanitizer can follow at most {native.MAX_SITES} accesses in one kernel"
            raise CompileError(reason, *self.chain(op))
        is_copy = op.name == "load" and op.element.is_copy
        sites.append(Site(op.name, self.chain(op), frozenset(objects), is_copy))
        return len(sites) - 1

    def tag(self, low_bits: int) -> ir.Value:
        b = self.b
        return b.op("add", b.op("mul", b.thread_rank(), 1 << native.RANK_SHIFT), low_bits)

    def hook(self, name: str, *args: ir.Value | int) -> None:
        words = [ir.const(ir.I64, a) if isinstance(a, int) else self.word(a) for a in args]
        self.b.emit("extern", words, (), ir.Symbol(f"lw_sanitize_{name}"))

    def word(self, value: ir.Value) -> ir.Value:
        if value.type.is_float:
            value = self.b.op("bitcast", value, type=ir.UNSIGNED[value.type.bits])
        return self.b.cast(value, ir.I64)

    def block_number(self) -> ir.Value:
        b = self.b
        number = b.coordinate("block_idx", 2)
        for axis in (1, 0):
            rows = b.op("mul", number, b.coordinate("grid_dim", axis))
            number = b.op("add", rows, b.coordinate("block_idx", axis))
        return number

    def access(self, op: ir.Op) -> None:
        b, program = self.b, self.program
        objects = program.provenance.targets(op.args[0])
        if program.watched.isdisjoint(objects):
            super().op(op)
            return
        kind, log2_size = _kind(op), access_size(op).bit_length() - 1
        site = self.site(op, objects)
        tag = self.tag(site | kind << native.KIND_SHIFT | log2_size << native.SIZE_SHIFT)
        number, (pointer, offset, *values) = self.object_of(op.args[0]), self.mapped(op.args)
        if kind is Access.WRITE:
            # Local memory is interleaved among lanes, so it has no plain address.
            base = _ZERO if pointer.type is ir.LOCAL else pointer
            self.hook("write", number, offset, tag, base, values[0])
        else:
            self.hook("read" if kind is Access.READ else "atomic", number, offset, tag)
        super().op(op)
        if op.name == "atomic" and "fence" in program.provenance.names:
            old = self.value(op.results[0])
            (new,) = b.emit("load", (pointer, offset), (old.type,), ir.Element())
            has_changed = b.op("ne", self.word(old), self.word(new))
            self.hook("signal", number, b.op("add", self.word(pointer), offset), tag, has_changed)

    def barrier_cell(self) -> tuple[ir.Value, ir.Value]:
        return self.b.emit("allocate", (), (ir.SHARED,), self.program.barrier_cell)[0], _ZERO

    def set_cell(self, state: int) -> None:
        self.b.emit("store", (*self.barrier_cell(), ir.const(ir.I32, state)), (), ir.Element())

    def cell_is_not(self, state: int) -> ir.Value:
        (held,) = self.b.emit("load", self.barrier_cell(), (ir.I32,), ir.Element())
        return self.b.op("ne", held, state)

    def start_block(self) -> None:
        """The barrier also keeps the back end from mixing the threads of different blocks."""
        b = self.b
        with b.only_if(b.op("eq", b.thread_rank(), 0)):
            self.hook("start_block", self.block_number())
            self.set_cell(0)
        b.emit("barrier")

    def barrier(self, op: ir.Op) -> None:
        """Only the first thread to come, and the first to leave, need call the runtime."""
        b, site = self.b, self.site(op)
        with b.only_if(ir.TRUE if self.program.counts_arrivals else self.cell_is_not(site)):
            self.hook("arrive", self.tag(site))
            self.set_cell(site)
        super().op(op)
        with b.only_if(self.cell_is_not(0)):
            if op.name == "grid_sync":
                self.hook("pass_grid_sync", self.block_number())
            else:
                passes = ir.Symbol("lw_sanitize_pass_barrier", takes_gangs=True)
                b.emit("extern", (), (), passes)
            self.set_cell(0)
        b.emit("barrier")

    def warp_operation(self, op: ir.Op) -> None:
        """A vote shows who has come, and the operation itself holds them until all have told."""
        b, tag, mask = self.b, self.tag(self.site(op)), self.value(op.args[0])
        self.hook("join_warp", tag, mask)
        (present,) = b.emit("ballot", (mask, ir.TRUE), (ir.U32,))
        source = self.value(op.args[2]) if op.name == "shuffle" else b.thread_rank()
        lane = b.op("and", source, limits.WARP_SIZE - 1)
        needed = _ZERO if op.attr is ir.Hint.IMPLICIT_MASK else mask
        self.hook("meet_warp", tag, present, needed, lane, int(op.name == "warp_sync"))
        super().op(op)
