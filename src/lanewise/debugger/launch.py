"""Compiles and runs one launch for the debugger."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lanewise import _native, ir
from lanewise.backends.cpu.device import CpuDevice, CpuExecutable, Overrides
from lanewise.backends.device import Device
from lanewise.debugger.records import Symbols, add_records
from lanewise.debugger.session import Session
from lanewise.frontend.python import tracing
from lanewise.language.functions import Options
from lanewise.language.types import Type
from lanewise.passes.assumptions import Assumptions
from lanewise.runtime.checking import NamedArray, current_checker
from lanewise.runtime.launch import binding, execution
from lanewise.runtime.launch.arguments import leaves_of
from lanewise.runtime.launch.specialisation import device_of, specialise
from lanewise.runtime.launch.variants import Variants
from lanewise.runtime.observing import InstrumentedVariants, Launch
from lanewise.runtime.storage.layout import NDArray

_PACKAGE = Path(__file__).parent.parent


class _Variant(NamedTuple):
    executable: CpuExecutable
    symbols: Symbols


class _Debugger(NamedTuple):
    """As a `Checker`, it compiles a kernel in the device's place."""

    arguments: object  # Views of them may outlast the launch.

    def _compile(self, kernel: ir.Kernel, assumptions: Assumptions, cache: bool) -> _Variant:
        kernel, symbols = add_records(kernel)
        # Threads take turns in order, and the prompt may write to any array between two lines.
        device = CpuDevice(Overrides(general=True))
        assumptions = assumptions._replace(separate_arrays=False)
        executable = device._compile(kernel, assumptions, cache)
        executable._is_serial = True
        return _Variant(executable, symbols)

    def executable(
        self, variant: _Variant, device: Device, arrays: list[NamedArray]
    ) -> _DebuggedLaunch:
        return _DebuggedLaunch(*variant, self.arguments)

    def note_unwritten(self, host: NDArray) -> None:
        pass


class _DebuggedLaunch(NamedTuple):
    executable: CpuExecutable
    symbols: Symbols
    arguments: object

    @property
    def static_shared(self) -> int:
        return self.executable.static_shared

    def launch(self, launcher: _native.Launcher, words: Sequence[Any]) -> None:
        session = Session(self.symbols, launcher, (self.arguments, self.executable))
        session.run(lambda control: self.executable.launch(launcher, [control, *words]))


def is_worth_a_post_mortem(plain: Variants) -> bool:
    """Our own kernels keep their speed, and the sanitizer has reports of its own."""
    location = plain.source.location
    is_ours = location and Path(location.file).is_relative_to(_PACKAGE)
    return not is_ours and not current_checker()


def run_debugged(plain: Variants, launch: Launch) -> bool:
    """False if the launch is not on the CPU."""
    passed = binding.convert(plain.source, binding.bind(plain.source, launch.args, launch.kwargs))
    if not device_of(leaves_of(passed))._is_host:
        return False

    def translate(types: Sequence[Type], options: Options) -> ir.Kernel:
        with tracing.traced(tracing.Wanted(variables=True)):
            return plain.source.translate(types, options)

    if (_Debugger, plain) not in launch.kept:
        launch.kept[_Debugger, plain] = InstrumentedVariants(plain, translate)
    variants = launch.kept[_Debugger, plain]
    chosen = specialise(variants, launch.launcher, passed)
    if not chosen.device._is_host:  # A captured array has chosen it.
        return False
    debugger = _Debugger((launch.args, launch.kwargs, chosen))
    executable = execution.executable_for(variants, chosen, launch.launcher, debugger)
    execution.tell_pytorch(chosen)
    execution.run(executable, chosen, launch.launcher)
    return True
