"""What PyTorch must be told of our work on its tensors, and when that work must be refused.

Nothing here imports PyTorch before a tensor has been met.
"""

from __future__ import annotations

import operator
import sys
import traceback
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from lanewise import _native
from lanewise.errors import warn_user

P = ParamSpec("P")
R = TypeVar("R")

_AS_CUSTOM_OP = "launch it inside a `lanewise.torch_op` or a `torch.library.custom_op`"

# Calls the program's code from inside an operator. The stand-in for "cuda" is off there, so it
# puts its own function here.
call_program: Callable[..., Any] = operator.call


class TensorOwner(NamedTuple):
    """Owns a tensor's memory. Every view of that memory has it at the end of its bases."""

    tensor: Any
    memory: object


@cache
def _torch() -> Any:
    """Imports PyTorch, and tells the launch fast path how to ask it and what to tell it."""
    import torch.autograd.forward_ad
    import torch.utils._python_dispatch

    torch: Any = sys.modules["torch"]  # type: ignore[no-redef]
    _native.watch_torch(
        TensorOwner,
        torch._C._increment_version,
        (torch._C._is_tracing, torch._C._len_torch_dispatch_stack),
        (
            (vars(torch.autograd.forward_ad), "_current_level", -1),
            (vars(torch.utils._python_dispatch), "_is_in_torch_dispatch_mode", False),
        ),
    )
    return torch


def tensor_of(layout: object) -> Any:
    """The tensor that a NumPy array is a view of, if we made that view. Otherwise None."""
    while isinstance(layout, np.ndarray):
        layout = layout.base
    return layout.tensor if type(layout) is TensorOwner else None


def note_write(layout: object) -> None:
    """Lets autograd know that an array is about to change, if it is a view of a tensor."""
    if (tensor := tensor_of(layout)) is not None:
        refuse_transformed(tensor)
        note_change(tensor)


def note_change(tensor: Any) -> None:
    _torch()._C._increment_version((tensor,))


def example_of(number: Any) -> Any:
    """A symbol's value in the call that is being traced, without tying the trace to that value."""
    if type(number).__module__ != "torch" or not hasattr(number, "node"):
        return number
    return number.node.pytype(1) if number.node.hint is None else number.node.hint


def is_ordinary(tensor: Any) -> bool:
    """A quick test, as the native fast path makes it, that `refuse_unusable` has nothing to say."""
    torch = _torch()
    return not (
        tensor.requires_grad
        or tensor.is_conj()
        or tensor.is_neg()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level != -1
        or torch.utils._python_dispatch._is_in_torch_dispatch_mode
    )


def is_plain(tensor: Any) -> bool:
    """A quick test that `refuse_unusable` has nothing against a `torch.Tensor` without grad."""
    torch = _torch()
    core = torch._C
    return not (
        core._is_tracing()
        or torch.utils._python_dispatch._is_in_torch_dispatch_mode
        or torch.autograd.forward_ad._current_level >= 0
        or core._functorch.is_functorch_wrapped_tensor(tensor)
        or torch._is_functional_tensor(tensor)
        or tensor.is_conj()
        or tensor.is_neg()
        or tensor.layout != torch.strided
    )


def refuse_unusable(tensor: Any) -> None:
    """Raises BufferError unless a tensor's memory is all that there is to it."""
    refuse_transformed(tensor)
    if tensor.requires_grad:
        raise BufferError(
            "the tensor requires grad, and autograd cannot see into a kernel; pass it to a "
            "`lanewise.torch_op` that makes the launch, or pass `tensor.detach()`"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError(
            "the tensor is a lazy conjugate or negation, so its memory does not hold its values; "
            "pass `tensor.resolve_conj().resolve_neg()`"
        )
    if str(tensor.layout) != "torch.strided":
        raise BufferError(f"the tensor's layout is {tensor.layout}; pass `tensor.to_dense()`")
    if tensor.is_meta:
        raise BufferError("the tensor is on the meta device, so it has no data")


def refuse_transformed(tensor: Any) -> None:
    """Raises BufferError if PyTorch is following operations in a way that would miss ours."""
    torch = _torch()
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise BufferError(
            "the tensor belongs to a torch.func transform (vmap, grad, jvp or functionalize), "
            "which cannot see into a kernel; launch it inside a `lanewise.torch_op`, or a "
            "torch.autograd.Function that has `setup_context` and the transform's own rule: "
            "`vmap`, `backward`, or `jvp` for forward mode"
        )
    if torch._C._is_tracing() and not _is_in_autograd_function():
        refuse_tracing("torch.jit.trace")
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    if any(mode.is_infra_mode() for mode in modes) or (
        torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
    ):
        refuse_tracing("make_fx, torch.export or a dispatch mode for fake or functional tensors")
    if torch._is_functional_tensor(tensor) or type(tensor).__module__.startswith("torch._subcl"):
        raise BufferError(
            f"the tensor is a fake or functional one, for tracing, and has no data; {_AS_CUSTOM_OP}"
        )
    autograd = torch._C.DispatchKey.AutogradFunctionality  # It is off inside an operator.
    may_be_dual = not torch._C._dispatch_tls_is_dispatch_key_excluded(autograd)
    if may_be_dual and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise BufferError(
            "the tensor is dual, and forward mode cannot carry its tangent through a kernel; pass "
            "`tensor.detach()`, inside a torch.autograd.Function with `jvp` if you need the tangent"
        )
    for mode in modes:
        # PyTorch's other modes only count or cache. What a user's does, we cannot know.
        if not type(mode).__module__.startswith(("torch.", "lanewise.")):
            message = (
                f"the dispatch mode {type(mode).__name__} does not see what a kernel does, so a "
                f"trace that it records will lack that; {_AS_CUSTOM_OP}"
            )
            warn_user(message, RuntimeWarning)


def refuse_tracing(tracer: str) -> None:
    raise BufferError(
        f"PyTorch is tracing ({tracer}), and the trace would lack the kernel; {_AS_CUSTOM_OP}"
    )


def _is_in_autograd_function() -> bool:
    """`torch.jit.trace` records a call of such a function whole, and makes it again later."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    nearest = (name for name in modules if name in ("torch.autograd.function", "torch.jit._trace"))
    return next(nearest, None) == "torch.autograd.function"


def untraced(function: Callable[P, R]) -> Callable[P, R]:
    """Makes `torch.compile` break its graph at the function, and run it as plain Python.

    Dynamo would otherwise follow it into our compiler, and turn its NumPy into PyTorch.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return _hidden_from_dynamo(function, call)(*args, **kwargs)

    return _never_inlined(call)


def _never_inlined(function: Callable[P, R]) -> Callable[P, R]:
    vars(function)["_torchdynamo_disable"] = True
    return function


_hidden: dict[object, Any] = {}


@_never_inlined
def _hidden_from_dynamo(function: Callable[P, R], wrapper: Any) -> Callable[P, R]:
    """Dynamo passes over this frame, since it holds no tensor."""
    if "torch._dynamo" not in sys.modules:
        return function
    if function not in _hidden:
        import torch._dynamo

        dynamo: Any = torch._dynamo
        dynamo.eval_frame.skip_code(wrapper.__code__)
        _hidden[function] = dynamo.disable(function)
    return _hidden[function]  # type: ignore[no-any-return]
