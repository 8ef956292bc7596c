"""Compiles CUDA C++. It needs no GPU, no driver and no headers."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distributions
from typing import Any, Literal

from lanewise import system
from lanewise.backends.device import Unavailable
from lanewise.errors import CompileError

_HAS_A_CACHE = 12, 9


def prefer_cuda_12() -> None:
    """The bindings take an NVRTC that is loaded already, and else the newest that is installed."""
    for package in distributions(name="nvidia-cuda-nvrtc-cu12"):
        ctypes.CDLL(str(package.locate_file(f"nvidia/cuda_nvrtc/{system.NVRTC_12}")))
        return


@cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        remedy = "install it with `pip install 'lanewise[cuda]'`, or `[cuda12]` for CUDA 12"
        raise Unavailable(f"NVRTC cannot be loaded ({cause}); {remedy}") from None
    return nvrtc


def _call(name: str, *args: Any) -> Any:
    status, *results = getattr(_library(), name)(*args)
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return results[0] if len(results) == 1 else tuple(results)


@cache
def version() -> tuple[int, int]:
    major, minor = _call("nvrtcVersion")
    return major, minor


@cache
def architectures() -> tuple[int, ...]:
    """Such as 90, for compute capability 9.0."""
    return tuple(sorted(_call("nvrtcGetSupportedArchs")))


def options(architecture: int, fastmath: bool, lineinfo: bool = False) -> list[str]:
    flags = [f"--gpu-architecture=sm_{architecture}", "--disable-warnings"]
    if fastmath:
        flags.append("--use_fast_math")
    if lineinfo:
        flags.append("--generate-line-info")
    # The IR has already decided which multiplies and adds to fuse. It overrides fast math.
    return [*flags, "--fmad=false"]


def build(text: str, flags: list[str], output: Literal["CUBIN", "PTX"]) -> bytes:
    return build_with_names(text, flags, output, ())[0]


def build_with_names(
    text: str, flags: list[str], output: Literal["CUBIN", "PTX"], expressions: Sequence[str]
) -> tuple[bytes, list[str]]:
    """Also gives the symbol of each expression, which names a kernel or a variable's address."""
    if version() >= _HAS_A_CACHE:  # That cache calls `cuInit`, after which a fork has no CUDA.
        flags = [*flags, "--no-cache"]
    source = text.encode(errors="surrogateescape")
    program = _call("nvrtcCreateProgram", source, b"kernel.cu", 0, [], [])

    def fetch(what: str) -> bytes:
        content = bytearray(_call(f"nvrtcGet{what}Size", program))
        _call(f"nvrtcGet{what}", program, content)
        return bytes(content if what == "CUBIN" else content.rstrip(b"\0"))

    try:
        names = [expression.encode() for expression in expressions]
        for name in names:
            _call("nvrtcAddNameExpression", program, name)
        (status,) = _library().nvrtcCompileProgram(program, len(flags), [*map(os.fsencode, flags)])
        if status:
            log = fetch("ProgramLog").decode(errors="replace")
            raise CompileError(
                f"NVRTC failed with {status.name}; LANEWISE_DUMP=c prints the code\n{log}"
            )
        symbols = [_call("nvrtcGetLoweredName", program, name).decode() for name in names]
        return fetch(output), symbols
    finally:
        _call("nvrtcDestroyProgram", program)
