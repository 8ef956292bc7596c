"""The backward pass of every `torch_op`, and its rules for the transforms of `torch.func`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import _functorch
from torch._library.autograd import make_autograd_impl
from torch._library.custom_ops import CustomOpDef

from lanewise.gradients.frameworks.pytorch import tickets
from lanewise.runtime.interop.pytorch import untraced


def implement(operator: Any, function: Callable[..., Any]) -> None:
    """As `register_kernel`, whose first call would spend seconds on importing Dynamo."""
    operator._lib.impl(operator._name, untraced(function), "CompositeExplicitAutograd")


def _gradients(
    ticket: Tensor, tensors: list[Tensor], wanted: list[int], seeds: list[Tensor | None]
) -> list[Tensor]:
    """It takes the arguments so that a compiler keeps their memory as it is until now."""
    return tickets.redeem(ticket).gradients(seeds)


_SCHEMA = "(Tensor ticket, Tensor[] tensors, int[] wanted, Tensor?[] seeds) -> Tensor[]"
gradients = CustomOpDef("lanewise", "gradients", _SCHEMA, _gradients)
implement(gradients, _gradients)


@gradients.register_fake
def _(
    ticket: Tensor, tensors: list[Tensor], wanted: list[int], seeds: list[Tensor | None]
) -> list[Tensor]:
    return [tensors[position].new_empty(tensors[position].shape) for position in wanted]


def _refuse_second_derivative(ctx: Any, *args: Any) -> NoReturn:
    raise NotImplementedError("a torch_op has no second derivative")


def _refuse_forward_mode(ctx: Any, *args: Any) -> NoReturn:
    raise NotImplementedError(
        "a torch_op has no forward mode; use `backward`, `torch.func.vjp` or `torch.func.jacrev`"
    )


gradients.register_autograd(_refuse_second_derivative)


def make_differentiable(operation: Any) -> None:
    """Before autograd's own work, `wanted` gets the positions of the tensors that require grad.

    A graph that was exported without gradients may later be run with them, so it cannot say.
    """
    operation.register_autograd(backward, setup_context=setup_context)
    usual = make_autograd_impl(operation._opoverload, operation)

    def kernel(keys: Any, tensors: list[Tensor], wanted: list[int], *others: Any) -> Any:
        if torch.is_grad_enabled():
            wanted = [n for n, tensor in enumerate(tensors) if tensor.requires_grad or n in wanted]
        return usual(keys, tensors, wanted, *others)

    for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
        operation._lib.impl(operation._name, untraced(kernel), key, with_keyset=True)


def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    tensors, ctx.wanted, *_ = inputs
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[-1], *tensors)


def backward(ctx: Any, seeds: list[Tensor | None]) -> tuple[Any, ...]:
    ticket, *tensors = ctx.saved_tensors
    found = gradients(ticket, tensors, ctx.wanted, seeds[:-1])
    # Nothing, in the shape of the other arguments.
    others = [[None] * len(each) if type(each) is list else None for each in ctx.needs_input_grad]
    return _spread(found, ctx.wanted, len(tensors)), *others[1:]


def _spread(found: Sequence[Tensor], wanted: list[int], count: int) -> list[Tensor | None]:
    return list(map(dict(zip(wanted, found, strict=True)).get, range(count)))


def is_transformed() -> bool:
    """PyTorch would drop the tangents of a custom operator, and refuses `torch.func.grad`."""
    is_forward_mode = torch.autograd.forward_ad._current_level >= 0
    return is_forward_mode or torch._C._are_functorch_transforms_active()


def apply(
    operator: Any, tensors: list[Tensor], integers: list[int], floats: list[float], key: str
) -> Sequence[Tensor]:
    if not is_transformed():
        return operator(tensors, [], integers, floats, key)  # type: ignore[no-any-return]
    wanted, count = [n for n, each in enumerate(tensors) if _needs_gradient(each)], len(tensors)

    def forward(*tensors: Tensor) -> Sequence[Tensor]:
        results: list[Tensor] = operator(list(tensors), wanted, integers, floats, key)
        kept.append(results[-1])  # `vmap` stacks copies, so the rules keep the tickets alive.
        return results

    def backward(ticket: Tensor, *rest: Any) -> Sequence[Tensor]:
        return gradients(ticket, list(rest[:count]), wanted, list(rest[count:]))  # type: ignore[no-any-return]

    kept: list[Tensor] = []
    return _Forward.apply(_Rules(forward, backward, wanted), *tensors)  # type: ignore[no-any-return, no-untyped-call]


def _needs_gradient(tensor: Tensor) -> bool:
    """At any level of the transforms."""
    while not tensor.requires_grad and _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.requires_grad and torch.is_grad_enabled()


class _Rules:
    def __init__(
        self,
        forward: Callable[..., Sequence[Tensor]],
        backward: Callable[..., Sequence[Tensor]],
        wanted: list[int],
    ) -> None:
        self.forward, self.backward, self.wanted = forward, backward, wanted


def _item_by_item(
    function: Any, size: int, axes: Sequence[int | None], args: Sequence[Any]
) -> tuple[tuple[Tensor, ...], int]:
    """A kernel knows nothing of the batch, so each of its items gets a call."""
    if not size:
        raise ValueError("a torch_op cannot be mapped over an empty batch")
    pairs = list(zip(args, axes, strict=True))
    rows = [
        function.apply(*(arg if axis is None else arg.select(axis, n) for arg, axis in pairs))
        for n in range(size)
    ]
    return tuple(torch.stack(column) for column in zip(*rows, strict=True)), 0


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(rules: _Rules, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(rules.forward(*tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        ctx.rules, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[-1], *tensors)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        found = _Backward.apply(ctx.rules, *ctx.saved_tensors, *seeds[:-1])  # type: ignore[no-untyped-call]
        return None, *_spread(found, ctx.rules.wanted, len(ctx.needs_input_grad) - 1)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], *args: Any) -> Any:
        return _item_by_item(_Forward, info.batch_size, in_dims, args)

    jvp = staticmethod(_refuse_forward_mode)


class _Backward(torch.autograd.Function):
    @staticmethod
    def forward(rules: _Rules, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        return tuple(rules.backward(*tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], *args: Any) -> Any:
        return _item_by_item(_Backward, info.batch_size, in_dims, args)

    backward = jvp = staticmethod(_refuse_second_derivative)
