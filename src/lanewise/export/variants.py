"""Compiles the variants of each launch. The JIT waits to see its arguments; a library cannot."""

from __future__ import annotations

import math
from dataclasses import replace
from enum import IntFlag
from typing import NamedTuple

from lanewise import ir, limits
from lanewise.backends.cpu import abi
from lanewise.backends.cpu.device import CpuDevice, Overrides
from lanewise.backends.cpu.llvm import toolchain
from lanewise.backends.cpu.target import Target
from lanewise.errors import CompileError, add_caller
from lanewise.export.host_code import Site
from lanewise.export.rules.launching import with_members
from lanewise.language import types as t
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.guard import compiling
from lanewise.runtime.launch.translation import Translation
from lanewise.runtime.launch.variants import default_options


class Fact(IntFlag):
    """What is true of a launch, in the order of its first four operands."""

    NONE = 0
    CONTIGUOUS = 1  # Each array that may have any strides is in C order.
    SMALL_SIZES = 2
    SMALL_INTEGERS = 4
    SEPARATE = 8  # No two arrays overlap.


class Variant(NamedTuple):
    needs: Fact
    block: tuple[int, ...] | None
    kernel: ir.Kernel
    symbols: dict[int, str]  # Of its `lw_kernel` for each level.


class Objects:
    """The object code of a library, by the symbol that each piece defines."""

    def __init__(self, targets: dict[int, Target]) -> None:
        self.targets = targets
        self.code: dict[str, bytes] = {}
        self._symbols: dict[object, str] = {}

    def add(self, kernel: ir.Kernel, assumptions: Assumptions, overrides: Overrides) -> str:
        key = kernel.function, assumptions, overrides
        if key not in self._symbols:
            symbol = self._symbols[key] = f"lw_code_{len(self._symbols)}"
            device = CpuDevice(overrides)
            with compiling(kernel.function):
                source = device._emit(kernel, assumptions, abi.Symbol(symbol, is_hidden=True))
                self.code[symbol] = toolchain.to_object(source, device._target)
        return self._symbols[key]

    def add_host_code(self, kernel: ir.Kernel) -> str:
        plainest = Overrides(self.targets[min(self.targets)], general=True)
        return self.add(kernel, Assumptions((1, 1, 1)), plainest)

    def add_variants(self, site: Site) -> list[Variant]:
        """The fastest come first, and the last can run any launch of the site."""
        try:
            variants = [self._variant(site, *choice) for choice in _choices(site)]
            fastest = [each for each in variants if each.needs is variants[0].needs]
            separate = [
                self._variant(site, each.needs | Fact.SEPARATE, each.block)
                for each in fastest
                if _gains_by_separation(each.kernel)
            ]
            return separate + variants
        except CompileError as error:
            add_caller(error, site.launch.loc)
            raise error.with_traceback(None) from error.__cause__

    def _variant(self, site: Site, needs: Fact, block: tuple[int, ...] | None) -> Variant:
        types = site.launch.types
        if Fact.CONTIGUOUS in needs:
            types = tuple(map(_contiguous, types))
        kernel = site.launch.kernel._translate(types, default_options(CpuDevice()), block)
        assumptions = Assumptions(
            block, Fact.SMALL_SIZES in needs, Fact.SMALL_INTEGERS in needs, Fact.SEPARATE in needs
        )
        symbols = {
            level: self.add(kernel, assumptions, Overrides(target))
            for level, target in self.targets.items()
        }
        return Variant(needs, block, kernel, symbols)


def _gains_by_separation(kernel: ir.Kernel) -> bool:
    arrays = [param for param in kernel.function.params if param.type.is_pointer]
    return len(arrays) > 1 and Translation(kernel).reads_after_writing


def _contiguous(type: t.Type) -> t.Type:
    if isinstance(type, t.TupleType):
        return replace(type, items=tuple(map(_contiguous, type.items)))
    if isinstance(type, t.Composite):
        return with_members(type, map(_contiguous, t.members(type)))
    if isinstance(type, t.ArrayType) and type.layout == "A":
        return replace(type, layout="C")
    return type


def _is_allowed(block: tuple[int, ...]) -> bool:
    fits = all(1 <= extent <= most for extent, most in zip(block, limits.MAX_BLOCK, strict=True))
    return fits and math.prod(block) <= limits.MAX_THREADS_PER_BLOCK


def _choices(site: Site) -> list[tuple[Fact, tuple[int, ...] | None]]:
    types = site.launch.types
    contiguous = Fact.CONTIGUOUS if tuple(map(_contiguous, types)) != types else Fact.NONE
    sure = Fact.SMALL_SIZES | (Fact.SMALL_INTEGERS if site.has_small_integers else Fact.NONE)
    likely = sure | (Fact.SMALL_INTEGERS if site.has_small_integers is None else Fact.NONE)
    blocks: list[tuple[int, ...] | None] = [*filter(_is_allowed, site.blocks)]
    fast = [
        (needs, block)
        for needs in dict.fromkeys([contiguous | likely, contiguous | sure, sure])
        for block in blocks or [None]
    ]
    return [*fast, (Fact.NONE, blocks[0] if len(blocks) == 1 else None)]
