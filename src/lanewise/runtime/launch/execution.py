"""A launch's last step: the device compiles the specialisation, and runs it."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from lanewise import _native, limits
from lanewise.backends.device import Executable
from lanewise.errors import LaunchError
from lanewise.frontend.source import KernelSource
from lanewise.language.types import ArrayType, TupleType
from lanewise.runtime import profiling
from lanewise.runtime.checking import Checker, NamedArray
from lanewise.runtime.interop import pytorch
from lanewise.runtime.launch import staging
from lanewise.runtime.launch.arguments import Argument
from lanewise.runtime.launch.specialisation import Specialisation
from lanewise.runtime.launch.variants import Variants
from lanewise.runtime.storage.view import DeviceView


def executable_for(
    variants: Variants, chosen: Specialisation, launcher: _native.Launcher, checker: Checker | None
) -> Executable:
    compiler = profiling.compiler_for(launcher.dispatcher, checker or chosen.device)
    executable: Executable = variants.executable(chosen.kernel, chosen.assumptions, compiler)
    if checker:
        arrays = list(_named_arrays(variants.source, chosen))
        executable = checker.executable(executable, chosen.device, arrays)
    if (shared := executable.static_shared + launcher.sharedmem) > limits.MAX_SHARED_BYTES:
        raise LaunchError(
            f"the launch needs {shared} bytes of shared memory; "
            f"the limit is {limits.MAX_SHARED_BYTES}"
        )
    return executable


def tell_pytorch(chosen: Specialisation) -> bytes:
    """Tells it which tensors may change. Gives a flag for each word, if there are tensors."""
    if "torch" not in sys.modules:
        return b""
    position, has_tensors = 0, False
    for leaf in chosen.leaves:
        layout = leaf.source._layout if isinstance(leaf.source, DeviceView) else leaf.host
        if (tensor := pytorch.tensor_of(layout)) is not None:
            has_tensors = True
            if position in chosen.translation.written:
                pytorch.note_write(layout)
            else:
                pytorch.refuse_transformed(tensor)
        position += len(leaf.words)
    return bytes(n in chosen.translation.written for n in range(position * has_tensors))


def run(executable: Executable, chosen: Specialisation, launcher: _native.Launcher) -> None:
    """With host arrays, the kernel has ended and they are up to date on return."""
    if chosen.device._is_host:
        executable.launch(launcher, [word for each in chosen.arguments for word in each.words])
    else:
        staging.launch(executable, launcher, chosen.leaves, chosen.device)


def _named_arrays(source: KernelSource, chosen: Specialisation) -> Iterator[NamedArray]:
    captured = chosen.translation.captured
    passed_count = len(chosen.arguments) - len(captured)
    names = [*map(source.parameter_name, range(passed_count)), *(each.name for each in captured)]
    for name, argument in zip(names, chosen.arguments, strict=True):
        yield from _arrays_within(name, argument)


def _arrays_within(name: str, argument: Argument) -> Iterator[NamedArray]:
    type = argument.type
    if isinstance(type, ArrayType):
        sizes = argument.words[1:]
        yield NamedArray(name, sizes[: type.ndim], sizes[type.ndim :], type.dtype.dtype)
        return
    for n, item in enumerate(argument.items):
        path = name
        if isinstance(type, TupleType):
            path += f".{type.fields[n]}" if type.fields else f"[{n}]"
        yield from _arrays_within(path, item)
