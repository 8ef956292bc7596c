"""A gradient is where its tensor is. It is marked so at each place where it reaches Python."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch
import torch.utils.checkpoint
import torch.utils.weak
from torch import Tensor
from torch.autograd.function import BackwardCFunction, _SingleLevelFunction

from lanewise.stand_ins.pytorch import marks, mode
from lanewise.stand_ins.pytorch.marks import is_on_device, marked, usage
from lanewise.stand_ins.pytorch.mode import rule
from lanewise.stand_ins.pytorch.operations import Args, Keywords, name_of
from lanewise.stand_ins.pytorch.patching import Function, around, assign


def _placed(gradient: Any, is_cuda: bool | None) -> Any:
    if is_cuda is None or not isinstance(gradient, Tensor):
        return gradient
    if is_cuda:
        return marked(gradient)
    with marks.unobserved():
        return gradient.clone() if is_on_device(gradient) else gradient


def _place_of(value: Any) -> bool | None:
    return is_on_device(value) if isinstance(value, Tensor) else None


def _checked(gradient: Any, is_cuda: bool | None, what: str) -> Any:
    """A gradient that the program made. As in PyTorch, only one number may change devices."""
    if is_cuda is None or _place_of(gradient) in (None, is_cuda):
        return gradient
    if gradient.dim():
        wanted, found = ("cuda:0", "cpu") if is_cuda else ("cpu", "cuda:0")
        raise RuntimeError(f"{what} - expected device {wanted} but got {found}")
    with marks.unobserved():
        return gradient.clone()


@rule("get:grad get:_grad")
def _get_grad(function: Function, args: Args, kwargs: Keywords) -> Any:
    gradient = function(*args)
    if gradient is None or not usage.has_begun:
        return gradient
    is_cuda = is_on_device(args[0])
    if is_on_device(gradient) == is_cuda:
        return gradient
    placed = _placed(gradient, is_cuda)
    if placed is not gradient:
        args[0].grad = placed
    return placed


@rule("set:grad set:_grad")
def _set_grad(function: Function, args: Args, kwargs: Keywords) -> Any:
    tensor, gradient = args
    if isinstance(gradient, Tensor) and is_on_device(gradient) != is_on_device(tensor):
        raise RuntimeError("attempting to assign a gradient to a tensor on another device")
    return function(*args)


@rule("register_hook")
def _register_hook(function: Function, args: Args, kwargs: Keywords) -> Any:
    tensor, hook = (*args, *kwargs.values())
    tensor_now = torch.utils.weak.TensorWeakRef(tensor)  # A module may move after this.
    was_cuda = is_on_device(tensor)

    @functools.wraps(hook)
    def placed_hook(gradient: Any) -> Any:
        owner = tensor_now()
        is_cuda = was_cuda if owner is None else is_on_device(owner)
        return _checked(hook(_placed(gradient, is_cuda)), is_cuda, "a hook's gradient is invalid")

    return function(tensor, placed_hook)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


@rule("backward grad")
def _differentiate(function: Function, args: Args, kwargs: Keywords) -> Any:
    for keyword in kwargs.keys() & {"gradient", "grad_tensors", "grad_outputs"}:
        given, outputs = _as_tuple(kwargs[keyword]), _as_tuple(args[0])
        if kwargs[keyword] is not None and len(given) == len(outputs):
            seeds = [
                _checked(seed, _place_of(output), f"invalid gradient at index {n}")
                for n, (seed, output) in enumerate(zip(given, outputs, strict=True))
            ]
            kwargs = kwargs | {keyword: seeds[0] if keyword == "gradient" else seeds}
    result = function(*args, **kwargs)
    if name_of(function) == "grad" and isinstance(result, tuple):
        return tuple(map(_placed, result, map(_place_of, _as_tuple(args[1]))))
    return result


class _Engine:
    """Autograd's engine, with the mode on for the program's code that it calls."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        return mode.call_with(self._real.run_backward, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def _watch_forward(owner: type) -> None:
    original = inspect.getattr_static(owner, "apply")

    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original.__get__(None, cls)(*args, **kwargs)
        if usage.has_begun:
            _note_places(cls, args, result if isinstance(result, tuple) else (result,))
        return result

    assign(owner, apply=classmethod(apply))


def _note_places(function: Any, inputs: Args, outputs: Args) -> None:
    """Notes on a custom function's node where its inputs and outputs are."""
    with marks.unobserved():
        for output in outputs:
            if isinstance(output, Tensor) and type(output.grad_fn) is function._backward_cls:
                if "_cuda_places" not in (notes := vars(output.grad_fn)):
                    notes["_cuda_places"] = [
                        list(map(_place_of, each)) for each in (inputs, outputs)
                    ]
                return


def _backward(original: Function, node: Any, /, *gradients: Any) -> Any:
    if (places := vars(node).get("_cuda_places")) is None:
        return original(node, *gradients)
    of_inputs, of_outputs = places
    with marks.unobserved():
        gradients = tuple(map(_placed, gradients, of_outputs))
    result = original(node, *gradients)
    with marks.unobserved():
        rows = zip(_as_tuple(result), of_inputs, node.needs_input_grad, strict=False)
        for n, (gradient, is_cuda, is_needed) in enumerate(rows):
            if is_needed and _place_of(gradient) != is_cuda:
                what = f"Function {type(node).__name__} returned an invalid gradient at index {n}"
                _checked(gradient, is_cuda, what)
    return result


def install() -> None:
    # A checkpoint compares a tensor inside an operation with its twin outside one.
    checks: Any = torch.utils.checkpoint._allowed_determinism_checks_to_fns
    checks["default"] = functools.partial(mode.call_without, checks["default"])
    variable = torch.autograd.Variable
    assign(variable, _execution_engine=_Engine(variable._execution_engine))
    _watch_forward(torch.autograd.Function)
    _watch_forward(_SingleLevelFunction)  # torch.func makes these of a Function.
    around(BackwardCFunction, "apply", _backward)
