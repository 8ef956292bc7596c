"""`lw.CudaModule` with CuPy's headers and CuPy's types of error."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanewise.errors import CompileError, LaunchError
from lanewise.stand_ins.cupy.cuda.namespaces import CompileException, CUDADriverError, RefusedLaunch

if TYPE_CHECKING:
    from lanewise.runtime.cxx.module import CudaModule

_HEADERS = Path(__file__).with_name("include")
NOT_FOUND = "CUDA_ERROR_NOT_FOUND: named symbol not found"
INVALID_LAUNCH = "CUDA_ERROR_INVALID_VALUE: invalid argument"


def module_of(code: str, options: tuple[str, ...]) -> CudaModule:
    from lanewise.runtime.cxx.module import CudaModule

    try:
        return CudaModule(code, ["-I", str(_HEADERS), "-default-device", *options])
    except ValueError as error:  # An option that NVRTC would not know either.
        raise CompileException(str(error)) from None


# Programs make the same ElementwiseKernel anew inside a function.
generated_module = lru_cache(1024)(module_of)


@contextlib.contextmanager
def as_cupys_errors(of_compiler: type[CompileException] = CompileException) -> Iterator[None]:
    from lanewise.frontend.cxx.module import NoSuchName

    try:
        yield
    except NoSuchName as error:
        raise CUDADriverError(f"{NOT_FOUND}: {error}") from None
    except (CompileError, LaunchError) as error:
        raise as_cupys(error, of_compiler) from None


def launch(launcher: Callable[..., None], words: Sequence[Any]) -> None:
    """Cheaper than entering `as_cupys_errors`."""
    try:
        launcher(*words)
    except (CompileError, LaunchError) as error:
        raise as_cupys(error) from None


def as_cupys(error: Exception, of_compiler: type[CompileException] = CompileException) -> Exception:
    if isinstance(error, LaunchError):
        return RefusedLaunch(f"{INVALID_LAUNCH}: {error}")
    return of_compiler(str(error))
