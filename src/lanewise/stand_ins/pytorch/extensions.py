"""Custom operators, TorchScript and `torch.compile`, which run operations out of our sight."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorConverter

from lanewise.stand_ins.pytorch import marks, mode
from lanewise.stand_ins.pytorch.marks import usage
from lanewise.stand_ins.pytorch.patching import Function, around

_FOR_ANY_DEVICE = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
_library: Any = torch.library
# For each operator, its Python kernels by "CPU", "CUDA" or "".
_kernels: dict[str, dict[str, Function]] = {}


def _run_kernel(operator: str, /, *args: Any, **kwargs: Any) -> Any:
    key = "CUDA" if marks.places((args, *kwargs.values())) & marks.DEVICE else "CPU"
    kernel = _kernels[operator].get(key) or _kernels[operator].get("")
    if kernel is None:
        raise NotImplementedError(
            f"Could not run '{operator}' with arguments from the '{key}' backend"
        )
    return kernel(*args, **kwargs)


def _register_kernel(
    original: Function, library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any
) -> Any:
    """PyTorch only ever calls an operator's kernel for the CPU, so that one chooses."""
    key = dispatch_key or library.dispatch_key
    is_plain = isinstance(op_name, str) and not options.get("with_keyset")
    is_the_programs = library.ns not in ("aten", "prims") and fn is not _library.fallthrough_kernel
    if not (is_plain and is_the_programs and key in ("CPU", "CUDA", *_FOR_ANY_DEVICE)):
        return original(library, op_name, fn, dispatch_key, **options)
    name, kernel = op_name.rpartition("::")[2], functools.partial(mode.call_with, fn)
    operator = f"{library.ns}::{name}"
    registered = (f"{library.ns}/{name}/{each}" for each in ("CPU", *_FOR_ANY_DEVICE))
    if _library._impls.isdisjoint(registered):
        _kernels[operator] = {}  # It is new, or its library was destroyed.
    _kernels[operator]["" if key in _FOR_ANY_DEVICE else key] = kernel
    if key in _FOR_ANY_DEVICE:
        return original(library, op_name, kernel, dispatch_key, **options)
    if not _has_cpu_kernel(operator):
        original(library, op_name, functools.partial(_run_kernel, operator), "CPU", **options)
    return None


def _has_cpu_kernel(operator: str) -> bool:
    core: Any = torch._C
    try:
        return bool(core._dispatch_has_kernel_for_dispatch_key(operator, "CPU"))
    except RuntimeError:  # A kernel may come before its operator's definition.
        return False


def _call_script(original: Function, script: Any, /, *args: Any, **kwargs: Any) -> Any:
    return mode.call_without(mode.opaque, functools.partial(original, script), args, kwargs)


def _compile(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Compiled code would lose the marks. So once the device is in use, all code runs eagerly."""
    run_eagerly = functools.partial(torch.compiler.set_stance, "force_eager")
    if usage.has_begun:
        run_eagerly()
    elif not usage.on_beginning:
        usage.on_beginning.append(run_eagerly)
    return original(*args, **kwargs)


def install() -> None:
    around(_library.Library, "impl", _register_kernel)
    around(torch._C.ScriptFunction, "__call__", _call_script)
    around(torch._C.ScriptMethod, "__call__", _call_script)
    around(torch, "compile", _compile)
    # A tracer's fake tensor that claims to be on a GPU would start CUDA.
    around(FakeTensorConverter, "from_real_tensor", mode.call_without)
