"""Launches on an NVIDIA GPU, whose compiler takes the source as it is.

That serves what our IR cannot express, such as inline PTX. The module's variables live on the
host, as for every device, so a launch copies those that the kernel uses.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from lanewise import _native
from lanewise.backends.cache import get_or_build
from lanewise.backends.cuda import nvrtc
from lanewise.backends.device import Device
from lanewise.errors import CompileError
from lanewise.frontend.cxx.clang import numbered
from lanewise.frontend.cxx.interface import c_types as c
from lanewise.frontend.cxx.interface.declarations import Variable
from lanewise.frontend.cxx.interface.passing import Image
from lanewise.frontend.cxx.module import is_plain
from lanewise.frontend.cxx.source import CxxSource
from lanewise.language.dtypes.records import RecordType
from lanewise.runtime.launch import staging
from lanewise.runtime.launch.arguments import Argument, leaves_of

if TYPE_CHECKING:
    from lanewise.backends.cuda.device import CudaDevice


def compile_directly(
    source: CxxSource, name: str, device: Device, may_cache: bool
) -> DirectKernel | str:
    """Or NVRTC's log if it refuses the source, as it does host code and the C library's headers."""
    gpu = cast("CudaDevice", device)
    reached = source.unit.reached_from(source.function.symbol)
    declared = source.unit.declarations.variables
    variables = [declared[symbol] for symbol in sorted(reached & declared.keys())]
    variables = [each for each in variables if not each.is_fixed and not each.is_in_function]
    expressions = [source.name if is_plain(name) else name, *(f"&{v.name}" for v in variables)]
    try:
        cubin, symbols = build(source, expressions, gpu._architecture, may_cache)
    except CompileError as error:
        return str(error).partition("\n")[2]
    return DirectKernel(source, gpu, cubin, symbols, variables, "__lw_grid_sync" in reached)


def build(
    source: CxxSource, expressions: Sequence[str], architecture: int, may_cache: bool
) -> tuple[bytes, list[str]]:
    """The cubin, and the symbol of each expression."""
    from cuda.pathfinder import find_nvidia_header_directory

    module = source.module
    toolkit = filter(None, map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc")))
    flags = [f"--gpu-architecture=sm_{architecture}", f"-I{module.source.folder}"]
    flags += [*module.options.for_nvrtc(), *(f"-I{folder}" for folder in toolkit)]

    def entry() -> bytes:
        text = numbered(module.source)
        cubin, symbols = nvrtc.build_with_names(text, flags, "CUBIN", expressions)
        return json.dumps(symbols).encode() + b"\n" + cubin

    key = repr((nvrtc.version(), flags, expressions, source.unit.compiled.key))
    symbols, _, cubin = (get_or_build(key, entry) if may_cache else entry()).partition(b"\n")
    return cubin, json.loads(symbols)


class DirectKernel:
    def __init__(
        self,
        source: CxxSource,
        device: CudaDevice,
        cubin: bytes,
        symbols: Sequence[str],
        variables: Sequence[Variable],
        is_cooperative: bool,
    ) -> None:
        from lanewise.backends.cuda.functions import LoadedFunction

        self.source, self.device = source, device
        self.function = LoadedFunction(device, device._context, cubin, symbols[0], is_cooperative)
        self.variables = list(
            zip(variables, map(self.function.address_of, symbols[1:]), strict=True)
        )

    def launch(self, launcher: _native.Launcher, passed: Sequence[Argument]) -> None:
        staging.launch(_Launch(self, passed), launcher, leaves_of(passed), self.device)


class _Launch(NamedTuple):
    """An `Executable` for one launch. It has the arguments, since words do not say enough."""

    kernel: DirectKernel
    passed: Sequence[Argument]
    static_shared: int = 0

    def launch(self, launcher: _native.Launcher, words: Sequence[Any]) -> None:
        kernel, stream, remaining = self.kernel, launcher.stream, iter(words)
        if 0 in launcher.griddim:
            return
        pairs = zip(self.passed, kernel.source.c_types, strict=True)
        parameters = [_packed(argument, type, remaining) for argument, type in pairs]
        contents = partial(kernel.source.module.variables.bytes_of, kernel.source.unit)
        for variable, address in kernel.variables:
            kernel.device._write(address, 0, contents(variable), stream)
        kernel.function.launch_with(launcher, parameters)
        for variable, address in kernel.variables:
            if not variable.is_constant:
                kernel.device._read(contents(variable), address, 0, stream)


def _packed(argument: Argument, type: c.CType, words: Iterator[Any]) -> bytes:
    """A parameter's bytes. It takes the argument's words."""
    is_image = argument.type.cls is Image
    if isinstance(type, c.Aggregate) and not is_image and not isinstance(argument.type, RecordType):
        items = argument.items
        parts = [
            (member.offset, _packed(item, member.type, words))
            for item, member in zip(items, type.members, strict=True)
        ]
        return _placed(parts, type.size)
    own = [next(words) for _ in argument.words]
    if isinstance(type, c.Pointer):
        return np.uint64(own[0] if own else 0).tobytes()
    if isinstance(argument.type, RecordType):
        return bytes(argument.source.tobytes())
    numbers = zip(type.leaves(), own, strict=True)
    return _placed([(offset, _encoded(word, leaf)) for (offset, leaf), word in numbers], type.size)


def _encoded(word: Any, type: c.Number) -> bytes:
    return np.array(
        word, np.uint16 if type.size == 2 and type.kind == "f" else type.dtype
    ).tobytes()


def _placed(parts: Sequence[tuple[int, bytes]], size: int) -> bytes:
    content = bytearray(size)
    for offset, part in parts:
        content[offset : offset + len(part)] = part
    return bytes(content)
