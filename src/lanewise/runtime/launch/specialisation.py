"""The general path of a launch: from its arguments to its device and the IR that is to run."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from lanewise import _native, environment, ir
from lanewise.backends.device import Device, Executable
from lanewise.errors import LaunchError
from lanewise.language.functions import Options
from lanewise.runtime.devices import CPU, current_device
from lanewise.runtime.interop import pytorch
from lanewise.runtime.launch import captures, smallness
from lanewise.runtime.launch.arguments import Argument, leaves_of
from lanewise.runtime.launch.translation import launch_values
from lanewise.runtime.storage.array import Array

if TYPE_CHECKING:
    from lanewise.passes.transforms.specialise import Assumptions
    from lanewise.runtime.kernel import Kernel

COMPILING = threading.RLock()
os.register_at_fork(
    before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release
)


def default_options(device: Device) -> Options:
    bounds = environment.bounds() or device._default_bounds
    return Options(bounds, checks_indices=device._checks_indices)  # type: ignore[arg-type]


class Launch:
    """Its `arguments` are those that were passed, then the arrays that the kernel captures."""

    def __init__(
        self,
        kernel: Kernel,
        launcher: _native.Launcher,
        passed: list[Argument],
        device: Device | None = None,
        is_checked: bool = False,
    ) -> None:
        self.__name__, self._kernel, self._count = kernel.__name__, kernel, len(passed)
        self.arguments, self._leaves = passed, leaves_of(passed)
        types = tuple(argument.type for argument in passed)
        for _ in range(2):  # A captured array may choose another device, with other defaults.
            self.device = device or _device_of(self._leaves)
            options = default_options(self.device)
            if is_checked:
                options = default_options(CPU)._replace(checks_indices=True)
            self.translation = translation = kernel._translation(types, options)
            if not translation.captured:
                break
            self.arguments = [*passed, *map(captures.as_argument, translation.captured)]
            self._leaves = leaves_of(self.arguments)
        self.assumptions = _assume(self._leaves, launcher)
        self.ir = translation.kernel
        if translation.late_shapes:
            values = launch_values(launcher, [word for each in passed for word in each.words])
            room = self.device._max_shared_bytes - launcher.sharedmem
            with guarded(self.ir):
                # The sanitizer's reports give positions in the declared shapes.
                self.ir = translation.sized(values, None if is_checked else room)
                if translation.serves_any_block(self.ir):
                    self.assumptions = self.assumptions._replace(block=None)

    def tell_pytorch(self) -> bytes:
        """Tells it which tensors may change. Gives a flag for each word, if there are tensors."""
        if "torch" not in sys.modules:
            return b""
        position, has_tensors = 0, False
        for leaf in self._leaves:
            layout = leaf.source._layout if isinstance(leaf.source, Array) else leaf.host
            if (tensor := pytorch.lender_of(layout)) is not None:
                has_tensors = True
                if position in self.translation.written:
                    pytorch.note_write(layout)
                else:
                    pytorch.refuse_transformed(tensor)
            position += len(leaf.words)
        return bytes(n in self.translation.written for n in range(position * has_tensors))

    def lasting_captured_words(self) -> list[Any] | None:
        """None if a later launch must look at the captured arrays again."""
        arrays = [captured.array for captured in self.translation.captured]
        if not all(isinstance(a, Array) and pytorch.lender_of(a._layout) is None for a in arrays):
            return None
        return [word for argument in self.arguments[self._count :] for word in argument.words]

    # What the sanitizer asks.

    def _variant(self, _: object, device: Device, assumptions: Assumptions) -> Executable:
        return self._kernel._variant(self.ir, device, assumptions)

    def _parameter_name(self, position: int) -> str:
        if position < self._count:
            return self._kernel._parameter_name(position)
        return self.translation.captured[position - self._count].name


@contextmanager
def guarded(kernel: ir.Kernel) -> Iterator[None]:
    from lanewise.passes.guard import compiling

    with COMPILING, compiling(kernel.function):
        yield


def _device_of(leaves: list[Argument]) -> Device:
    found = {str(leaf.device): leaf.device for leaf in leaves if leaf.device}
    if len(found) > 1:
        raise LaunchError(
            f"the arrays of one launch are on different devices: {' and '.join(found)}"
        )
    return next(iter(found.values()), None) or current_device()


def _assume(leaves: list[Argument], launcher: _native.Launcher) -> Assumptions:
    from lanewise.passes.transforms.specialise import Assumptions

    is_small = smallness.is_small_launch(launcher.griddim, launcher.blockdim)
    return Assumptions(
        launcher.blockdim,
        small_sizes=is_small and all(map(smallness.has_small_size, leaves)),
        small_integers=all(map(smallness.has_small_integers, leaves)),
    )
