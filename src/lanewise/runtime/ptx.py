"""PTX for a kernel or a device function. It needs NVRTC, but no GPU."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from lanewise import environment
from lanewise.backends.cuda import nvrtc, offline
from lanewise.frontend.python.roots import compile_function, compile_kernel
from lanewise.frontend.python.source import PythonSource
from lanewise.language import types as t
from lanewise.language.functions import JitFunction, Options
from lanewise.language.signatures import as_signature
from lanewise.passes.assumptions import Assumptions
from lanewise.passes.guard import compiling
from lanewise.runtime.devices import current_device
from lanewise.runtime.launch.overloads import KernelOverload, kernel_types

Compiled = tuple[str, t.Type]  # The PTX and the type of the result.


def cuda_options() -> Options:
    return Options(environment.bounds() or "unchecked", device_kind="cuda")  # type: ignore[arg-type]


def architecture(cc: Any = None) -> int:
    """By default that of the current device if it is an NVIDIA GPU, else NVRTC's oldest."""
    known = nvrtc.architectures()
    if cc is None:
        return int(getattr(current_device(), "_architecture", known[0]))
    try:
        major, minor = map(operator.index, cc)
    except (TypeError, ValueError):
        raise TypeError(f"cc must be a pair of integers such as (9, 0), not {cc!r}") from None
    if divmod(10 * major + minor, 10) != (major, minor) or 10 * major + minor not in known:
        listed = ", ".join(str(divmod(each, 10)) for each in known)
        raise ValueError(f"NVRTC cannot compile for cc={(major, minor)}; it knows {listed}")
    return 10 * major + minor


def _ignoring_tuning(function: Callable[..., Compiled]) -> Callable[..., Compiled]:
    """numba-cuda's options that tune its own compiler cannot change a result."""

    @functools.wraps(function)
    def call(
        *args: Any, forceinline: Any = None, launch_bounds: Any = None, **rest: Any
    ) -> Compiled:
        return function(*args, **rest)

    return call


@_ignoring_tuning
def compile_ptx(
    pyfunc: Any,
    sig: Any,
    debug: bool | None = None,
    lineinfo: bool = False,
    device: bool = False,
    fastmath: bool = False,
    cc: Any = None,
    opt: bool | None = None,
    abi: str = "numba",
    abi_info: Mapping[str, Any] | None = None,
) -> Compiled:
    """The PTX of a kernel, or with `device=True` of a device function, and its return type.

    `cc` is a compute capability such as (9, 0). A device function with `abi="c"` returns its
    result as in C, and `abi_info={"abi_name": ...}` names it. `opt`, `forceinline` and
    `launch_bounds` have no effect.
    """
    signature, target = as_signature(sig), architecture(cc)
    abi = environment.one_of(abi, ("numba", "c"), "abi")
    flags = {name: True for name, flag in (("debug", debug), ("fastmath", fastmath)) if flag}
    options = {**(pyfunc._options if isinstance(pyfunc, JitFunction) else {}), **flags}
    source = JitFunction(pyfunc, (signature,), options)
    if device:
        name = (abi_info or {}).get("abi_name") or re.sub(r"(?a)\W", "_", source.__name__)
        if not re.fullmatch(r"(?a)[A-Za-z]\w*|_\w+", name):
            raise ValueError(f"{name!r} is not a name that PTX allows; give another as abi_name")
        function, result = compile_function(source, signature.args, cuda_options())
        fast = options.get("fastmath", False)
        with compiling(function):
            code = offline.function_ptx(function, name, abi == "numba", target, fast, lineinfo)
        return code.decode(), result
    if abi == "c":
        raise NotImplementedError("the C ABI is for device functions; add device=True")
    kernel = compile_kernel(source, kernel_types(signature), cuda_options())
    with compiling(kernel.function):
        code = offline.kernel_code(kernel, Assumptions(), target, "PTX", lineinfo)
    return KernelOverload(signature, PythonSource(source))._with_ptx(code.decode()), t.none


def compile(
    pyfunc: Any, sig: Any, *, device: bool = True, abi: str = "c", output: str = "ptx", **rest: Any
) -> Compiled:
    """`compile_ptx`, but by default of a device function with the C ABI."""
    if str(output).strip().lower() != "ptx":
        raise NotImplementedError(f"the only output is 'ptx', not {output!r}")
    return compile_ptx(pyfunc, sig, device=device, abi=abi, **rest)


compile_for_current_device, compile_ptx_for_current_device = compile, compile_ptx
