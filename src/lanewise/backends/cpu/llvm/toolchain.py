"""LLVM, through llvmlite: from IR text to object code, and from object code to an address."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from lanewise import _native, system
from lanewise.backends.cpu.llvm.symbols import undefined_symbols
from lanewise.backends.cpu.target import Target, host
from lanewise.ir.ops import LIBRARY_MATH

VERSION = llvm.llvm_version_info

# LLVM may emit calls that nothing defines, which would crash when run. These are libc's and libm's.
_MATH = LIBRARY_MATH | {"fma", "floor", "ceil", "trunc", "roundeven", "sqrt"}
_LIBC = {"memcpy", "memmove", "memset", "dprintf", "msync"}
_OF_ONE_SYSTEM = {"bzero", "__chkstk"}  # LLVM clears memory so on macOS, and probes Windows' stack.
ALLOWED_SYMBOLS = {*_LIBC, *_OF_ONE_SYSTEM, *_MATH, *(n + "f" for n in _MATH)}
RUNTIME_SYMBOLS: dict[str, int] = {}  # Addresses of the functions that `extern` operations name.

# Our own passes have done the optimising. LLVM's instruction combiner is left out on purpose:
# it turns masks back into vectors of i1, which are slow without mask registers. So is
# NewGVN, which fails its own assertions on some kernels.
_PASSES = "sroa sccp simplify_cfg jump_threading aggressive_dce loop_rotate sinking simplify_cfg"
_PROMOTION = (
    "sroa sccp simplify_cfg"  # Makes the offsets into buffers constants, for the next SROA.
)

# The register allocator's search for places to split a live range takes minutes on a thousand
# branches. So it gets no budget in a module of this many instructions, and else LLVM's default.
_LARGE_MODULE, _SPLITTING_BUDGET = 8000, 10000
_HUGE_MODULE = 15_000  # It is compiled at level 1, which takes a tenth less time.

_lock = system.lock_that_survives_fork()


class Source(NamedTuple):
    """A module as LLVM's text, with the facts that say how to compile it."""

    text: str
    instructions: int = 0
    # It builds vectors lane by lane. Each lane must go into its vector as soon as it is loaded:
    # LLVM's scheduler sees to that, and its sinking pass undoes it. In other modules the
    # scheduler would run a gang's registers one by one, where their latencies should overlap.
    has_gathers: bool = False
    has_promotable_buffers: bool = False


def _new_machine(target: Target, level: int = 2) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # For Mach-O, MCJIT makes no stubs, so a call must be able to reach any address by itself.
    model = "large" if "-apple-" in target.triple else "small"
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=level, reloc="pic", codemodel=model
    )


_machine = cache(_new_machine)


def _machine_for(source: Source, target: Target) -> Any:
    return _machine(target, 1 if source.instructions > _HUGE_MODULE else 2)


def _optimised(source: Source, target: Target) -> Any:
    machine = _machine_for(source, target)
    module = llvm.parse_assembly(source.text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    first = _PROMOTION if source.has_promotable_buffers else ""
    for name in (*first.split(), *_PASSES.split()):
        if name != "sinking" or not source.has_gathers:
            getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@contextmanager
def _options_for(source: Source) -> Iterator[None]:
    """LLVM has these options only for the whole process, which may share it with Numba."""

    def set_options(schedules: bool, sinks: bool, splitting_budget: int) -> None:
        llvm.set_option("lanewise", f"-enable-misched={int(schedules)}")
        llvm.set_option("lanewise", f"-disable-machine-sink={int(not sinks)}")
        llvm.set_option("lanewise", f"-grow-region-complexity-budget={splitting_budget}")

    is_large = source.instructions > _LARGE_MODULE
    with _lock:
        set_options(
            source.has_gathers, not source.has_gathers, 0 if is_large else _SPLITTING_BUDGET
        )
        try:
            yield
        finally:
            set_options(True, True, _SPLITTING_BUDGET)


def to_object(source: Source, target: Target) -> bytes:
    with _options_for(source):
        return bytes(_machine_for(source, target).emit_object(_optimised(source, target)))


def to_assembly(source: Source, target: Target) -> str:
    with _options_for(source):
        return str(_machine_for(source, target).emit_assembly(_optimised(source, target)))


@cache
def _c_library() -> dict[str, int]:
    return system.c_functions(ALLOWED_SYMBOLS) | _native.replacements()


class LoadedCode:
    """Object code in executable memory, which is freed with this object.

    Linking fails unless all that the code calls is in `ALLOWED_SYMBOLS` or `RUNTIME_SYMBOLS`.
    """

    def __init__(self, code: bytes, symbol: str) -> None:
        known, imports = _c_library() | RUNTIME_SYMBOLS, {}
        for name in undefined_symbols(code):
            if name not in known:
                raise RuntimeError(f"the compiled kernel calls `{name}`, which it may not")
            imports[name] = known[name]
        link = _link_with_jitlink if system.USES_JITLINK else _link_with_mcjit
        with _lock:
            self._owner, self.address = link(code, symbol, imports)


_library_numbers = itertools.count()


@cache
def _jitlink() -> Any:
    return llvm.create_lljit_compiler(_new_machine(host()), use_jit_link=True, suppress_errors=True)


def _link_with_jitlink(code: bytes, symbol: str, imports: dict[str, int]) -> tuple[object, int]:
    """What owns the memory, and the symbol's address."""
    library = llvm.JITLibraryBuilder().add_object_img(code).export_symbol(symbol)
    for name, address in imports.items():
        library.import_symbol(name, address)
    tracker = library.link(_jitlink(), f"kernel{next(_library_numbers)}")
    return tracker, tracker[symbol]


def _link_with_mcjit(code: bytes, symbol: str, imports: dict[str, int]) -> tuple[object, int]:
    """llvmlite's own memory manager keeps an object's sections together. With LLVM's, code might
    lie too far from its constants."""
    for name, address in imports.items():
        llvm.add_symbol(name, address)
    empty = llvm.parse_assembly("", llvm.create_context())
    engine = llvm.create_mcjit_compiler(empty, _new_machine(host()), use_lmm=True)
    engine.remove_module(empty)  # Compiling it would take longer than all the rest.
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine, engine.get_global_value_address(symbol)
