"""The torch function mode, which gives each call to its rule. Each thread has it at the bottom."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures.thread import _WorkItem
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from lanewise.runtime.interop import pytorch as interop
from lanewise.stand_ins.pytorch import marks
from lanewise.stand_ins.pytorch.operations import Args, Keywords, name_of, on_device, operation
from lanewise.stand_ins.pytorch.patching import Function, around

Rule = Callable[[Function, Args, Keywords], Any]

_core: Any = torch._C
_depth, _push, _pop = (
    _core._len_torch_function_stack,
    _core._push_on_torch_function_stack,
    _core._pop_torch_function_stack,
)
_is_compiled = torch.compiler.is_dynamo_compiling
_rules_by_name: dict[str, Rule] = {}
_rules: dict[object, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    """Registers a rule for the functions of some names. `get:x` and `set:x` are of a property."""

    def register(function: Rule) -> Rule:
        _rules_by_name.update({name.replace(":", " "): function for name in names.split()})
        return function

    return register


@rule("""
    size dim stride numel nelement ndimension element_size storage_offset is_contiguous is_complex
    is_floating_point is_neg is_conj data_ptr untyped_storage storage _typed_storage item tolist
    __len__ __bool__ __int__ __float__ __index__ __hash__ __reduce_ex__ __setstate__ set_ detach
    requires_grad_ retain_grad __dlpack_device__
    _set_grad_enabled _record_function_enter_new _record_function_exit
""")
def unchanged(function: Function, args: Args, kwargs: Keywords) -> Any:
    """For what gives no tensor, or only a view."""
    return function(*args, **kwargs)


# These properties are views, except of a sparse tensor.
rule("get:T get:mT get:H get:mH")(operation)


def opaque(function: Function, args: Args, kwargs: Keywords) -> Any:
    """For a custom operator or TorchScript, which may take tensors of both devices."""
    is_cuda = marks.places((args, *kwargs.values())) & marks.DEVICE or any(
        isinstance(value, torch.device) and marks.names_cuda(value)
        for value in (*args, *kwargs.values())
    )
    if not is_cuda:
        return function(*args, **kwargs)
    marks.usage.begin()
    args = tuple(map(_for_host, args))
    kwargs = {name: _for_host(value) for name, value in kwargs.items()}
    return marks.marked_unless_given(on_device(function, args, kwargs), (args, kwargs))


def _for_host(value: Any) -> Any:
    return marks.CPU if isinstance(value, torch.device) and value.type == "cuda" else value


def _find_rule(function: Function) -> Rule:
    name, module = name_of(function), getattr(function, "__module__", None) or "torch"
    is_foreign = module.partition(".")[0] != "torch" or (
        module.startswith("torch._ops.") and module not in _OWN_OPERATORS
    )
    usual = unchanged if name.startswith(("get ", "set ")) else operation
    found = opaque if is_foreign else _rules_by_name.get(name, usual)
    if not is_foreign:  # A program may make any number of its own.
        _rules[function] = found
    return found


_OWN_OPERATORS = ("torch._ops.aten", "torch._ops.profiler")


class _CudaMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Function, types: Any, args: Args = (), kwargs: Keywords | None = None
    ) -> Any:
        # Only a program with no "cuda" tensor is compiled.
        found = unchanged if _is_compiled() else _rules.get(func) or _find_rule(func)
        if found is unchanged:
            return func(*args, **kwargs) if kwargs else func(*args)
        return found(func, args, kwargs or {})


_MODE = _CudaMode()


def _is_on() -> bool:
    return bool(_depth()) and _core._get_function_stack_at(0) is _MODE


def _set_on(is_on: bool) -> None:
    stack = [_pop() for _ in range(_depth())]
    if is_on:
        _push(_MODE)
    for mode in reversed(stack):
        if mode is not _MODE:
            _push(mode)


def _call(is_on: bool, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if _is_on() == is_on:
        return function(*args, **kwargs)
    _set_on(is_on)
    try:
        return function(*args, **kwargs)
    finally:
        _set_on(not is_on)


# The first is for the program's code that PyTorch calls back, and the second for PyTorch's own.
call_with, call_without = partial(_call, True), partial(_call, False)


def install() -> None:
    _set_on(True)
    interop.call_program = call_with
    around(threading.Thread, "_bootstrap_inner", call_with)
    around(_WorkItem, "run", call_with)  # A pool's threads may be older than `import torch`.
    # A default device goes to the bottom, but must fill in `device` before our mode looks.
    around(DeviceContext, "__enter__", call_without)
    around(DeviceContext, "__exit__", call_without)
