"""The CPU as a device. The compiler is imported only when there is something to compile."""

from __future__ import annotations

import copy
import ctypes
import struct
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from lanewise import _native, environment, ir
from lanewise.backends import faults
from lanewise.backends.cpu import abi, tuning
from lanewise.backends.cpu.overrides import Overrides as Overrides
from lanewise.backends.device import COMPILING, DLPACK_CPU, Device, dump
from lanewise.backends.resource import HostResource, MemoryResource
from lanewise.errors import LaunchError

if TYPE_CHECKING:
    from lanewise.backends.cpu.llvm.toolchain import LoadedCode, Source
    from lanewise.backends.cpu.target import Target
    from lanewise.passes.assumptions import Assumptions


class CpuDevice(Device):
    _default_bounds = "raise"
    _dlpack_device = (DLPACK_CPU, 0)

    def __init__(self, overrides: Overrides | None = None) -> None:
        self._overrides = overrides or Overrides()

    def __str__(self) -> str:
        return "cpu"

    @property
    def _target(self) -> Target:
        from lanewise.backends.cpu.target import host

        return self._overrides.target or host()

    @property
    def name(self) -> str:
        target = self._target
        return f"{target.cpu} with {target.description}, {environment.num_threads()} threads"

    def synchronize(self) -> None:
        """A launch on the CPU has ended by the time it returns."""

    def _new_resource(self) -> MemoryResource:
        return HostResource()

    def _llvm_ir(self, kernel: ir.Kernel, assumptions: Assumptions) -> str:
        return self._emit(kernel, assumptions).text

    def _emit(
        self, kernel: ir.Kernel, assumptions: Assumptions, symbol: abi.Symbol = abi.DESCRIPTOR
    ) -> Source:
        from lanewise.backends.cpu import lowering
        from lanewise.backends.cpu.codegen import module

        name = kernel.function.name
        function, plan = lowering.lower(kernel, assumptions, self._target, self._overrides)
        dump("optimised", name, lambda: f"{plan[1:]}\n{ir.to_text(function)}")
        ir.verify(function)
        shared_bytes = kernel.declared_bytes(ir.SHARED)
        return module.emit_module(function, plan, shared_bytes, self._overrides.is_checked, symbol)

    def _compile(self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool) -> CpuExecutable:
        from lanewise.passes.guard import compiling

        threads, key = environment.num_threads(), self._key(kernel, assumptions)
        uses_disk = cache and not environment.dump_stages()
        _native.start_pool(threads, threading.main_thread().ident or 0)
        if self._overrides != Overrides() or not environment.tune():
            return CpuExecutable(kernel, self._code(kernel, assumptions, key, uses_disk))

        def compile_for(overrides: Overrides, key: str) -> CpuExecutable:
            device = copy.copy(self)
            device._overrides = overrides._replace(is_serial=False)
            executable = CpuExecutable(kernel, device._code(kernel, assumptions, key, uses_disk))
            executable._is_serial = overrides.is_serial
            return executable

        def list_plans() -> dict[str, Overrides]:
            from lanewise.backends.cpu.planning.rivals import plans_to_time

            with COMPILING, compiling(kernel.function):
                return plans_to_time(kernel, assumptions, self._target, threads)

        def build(overrides: Overrides) -> CpuExecutable:
            with COMPILING, compiling(kernel.function):
                # The settings may have changed since, and the cache must not mix them up.
                return compile_for(overrides, self._key(kernel, assumptions))

        archive = tuning.Archive(key, threads, uses_disk)
        record = archive.read()
        best = compile_for(record.overrides, key)
        tuner = tuning.Tuner(best, record, archive, list_plans, build)
        return TunedExecutable(kernel, best, tuner, record.first_rest_ns(len(key)))

    def _record(self, kernel: ir.Kernel, assumptions: Assumptions) -> tuning.Record:
        """What timing has shown so far, for `explain`."""
        archive = tuning.Archive(self._key(kernel, assumptions), environment.num_threads(), True)
        return archive.read() if environment.tune() else tuning.Record()

    def _key(self, kernel: ir.Kernel, assumptions: Assumptions) -> str:
        """All that the code depends on, but for the overrides."""
        from lanewise.backends.cpu.llvm import toolchain
        from lanewise.passes import driver

        choices = driver.settings().skipped, assumptions, kernel.fastmath
        return f"{toolchain.VERSION, self._target, *choices}\n{ir.to_text(kernel.function)}"

    def _code(
        self, kernel: ir.Kernel, assumptions: Assumptions, key: str, uses_disk: bool
    ) -> LoadedCode:
        from lanewise.backends.cache import get_or_build
        from lanewise.backends.cpu.llvm import toolchain

        def build() -> bytes:
            source = self._emit(kernel, assumptions)
            dump("llvm", kernel.function.name, lambda: source.text)
            dump("asm", kernel.function.name, lambda: toolchain.to_assembly(source, self._target))
            return toolchain.to_object(source, self._target)

        code = get_or_build(f"{self._overrides}{key}", build) if uses_disk else build()
        return self._link(code, kernel.function.name)

    def _link(self, code: bytes, name: str) -> LoadedCode:
        from lanewise.backends.cpu.llvm import toolchain

        loaded = toolchain.LoadedCode(code, abi.DESCRIPTOR.name)
        if environment.names_for_perf():
            from lanewise.backends.cpu.llvm import symbols

            symbols.tell_perf(code, loaded.address, name)
        return loaded


CPU = CpuDevice()
MemoryResource.device = CPU


class CpuExecutable(_native.Executable):
    def __init__(self, kernel: ir.Kernel, code: LoadedCode) -> None:
        self._faults = kernel.faults
        self._loaded: set[LoadedCode] = set()  # Another thread may still be running an earlier one.
        self._load(code)
        types = (param.type for param in kernel.function.params)
        codes = ("d" if type.is_float else "Q" if type is ir.U64 else "q" for type in types)
        self._words = struct.Struct("".join(codes))

    def _load(self, code: LoadedCode) -> None:
        self._loaded.add(code)
        self.code = code
        super().__init__(code.address)
        fields = (ctypes.c_int64 * len(abi.Descriptor._fields)).from_address(code.address + 8)
        self.descriptor = abi.Descriptor(*fields)

    @property
    def static_shared(self) -> int:
        return self.descriptor.static_shared

    def launch(self, launcher: _native.Launcher, words: Sequence[Any]) -> None:
        self._run(launcher, self._words.pack(*words))

    def _fail(self, launcher: _native.Launcher, status: int, record: bytes) -> NoReturn:
        if status == abi.Status.NO_MEMORY:
            raise MemoryError("there is not enough memory for the threads' shared and local arrays")
        if status == abi.Status.DEADLOCK:
            raise LaunchError(
                "deadlock: a block's threads all wait for each other. Check that each lane in a "
                "warp operation's mask makes the same call, and that all reach each barrier"
            )
        if status == abi.Status.STARVED:
            raise LaunchError(
                "deadlock: the running blocks wait for one that has not started, and no more can "
                f"run at once (the limit is {self.descriptor.most_waiting_blocks}). To wait for "
                "all blocks, use cuda.cg.this_grid().sync()"
            )
        number, _, *words = memoryview(record).cast("q")
        raise faults.exception(self._faults[number], words[3:], words[:3], launcher.blockdim)


class TunedExecutable(CpuExecutable):
    """It holds the champion's code, so the fast paths need not know that it changes."""

    def __init__(
        self, kernel: ir.Kernel, best: CpuExecutable, tuner: tuning.Tuner, rest_ns: int
    ) -> None:
        super().__init__(kernel, best.code)
        self._tuner, self._trial_ns, self._is_serial = tuner, rest_ns, best._is_serial
        self._word_count = len(kernel.function.params)

    def _try(self, launcher: _native.Launcher, words: bytes) -> None:
        rest_ns = self._tuner.launch(launcher, words)
        if rest_ns is not None:
            best = self._tuner.champion
            assert isinstance(best, CpuExecutable)
            self._load(best.code)
            self._busy_ns, self._trial_ns, self._is_serial = 0, rest_ns, best._is_serial
