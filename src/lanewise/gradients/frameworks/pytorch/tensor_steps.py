"""PyTorch's own operations among the launches, as steps of the tape. Autograd differentiates each.

An operator's body runs below autograd, so that is turned on again for the length of one step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.dlpack import from_dlpack

from lanewise.gradients.frameworks.pytorch.memory import may_overlap_itself, share_storage, span_of

_core: Any = torch._C
_AUTOGRAD_KEYS = [
    getattr(_core.DispatchKey, name)
    for name in "AutogradFunctionality AutogradOther ADInplaceOrView Conjugate Negative".split()
]


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def is_differentiable(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def as_stored(tensor: Tensor, model: Tensor) -> Tensor:
    """Toggles the lazy conjugation and negation that `model` has."""
    if model.is_conj():
        tensor = tensor.conj()
    return tensor._neg_view() if model.is_neg() else tensor


@contextmanager
def _with_autograd() -> Iterator[None]:
    """What autograd saves is copied, since a later kernel may overwrite it."""
    hooks = _core._autograd
    with ExitStack() as stack:
        stack.enter_context(_core._PreserveDispatchKeyGuard())
        stack.enter_context(torch.enable_grad())
        for key in _AUTOGRAD_KEYS:
            _core._dispatch_tls_set_dispatch_key_excluded(key, False)
        if refusal := hooks._saved_tensors_hooks_get_disabled_error_message():  # By torch.func.
            hooks._saved_tensors_hooks_enable()
            stack.callback(hooks._saved_tensors_hooks_disable, refusal)
        copying = torch.autograd.graph.saved_tensors_hooks(_detached_copy, lambda saved: saved)
        stack.enter_context(copying)
        yield


def _detached_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone()


class Link(NamedTuple):
    """A tensor in the tape's memory, and what stands for it in autograd's graph."""

    tensor: Tensor
    twin: Tensor


class Step:
    """One operation, which has run on twins. `store` brings what it has changed to the tensors."""

    def __init__(
        self,
        operator: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        written: list[Tensor],
        carries_gradient: Callable[[Tensor], bool],
    ) -> None:
        self._carries_gradient = carries_gradient
        self.inputs: list[Link] = []
        self.outputs: list[Link] = []
        # Autograd takes no `out=`, so the overload without it runs.
        out_names = [each.name for each in operator._schema.arguments if each.is_out]
        outs = tensors_in([kwargs[name] for name in out_names])
        if outs:
            operator, written = operator.overloadpacket, []
            kwargs = {name: value for name, value in kwargs.items() if name not in out_names}
        with _with_autograd():
            twin_of = partial(self._twin_of, written)
            twin_args, twin_kwargs = tree_map_only(Tensor, twin_of, (args, kwargs))
            # This is kept whole, since it may hold the ticket of another `torch_op`.
            self._twin_result = operator(*twin_args, **twin_kwargs)
            for out, twin in zip(outs, tensors_in(self._twin_result), strict=False):
                self.outputs.append(Link(out, twin.to(out.dtype)))
        self._changed = list(self.outputs)
        for tensor, twin in self._changed:
            if tensor.shape != twin.shape:
                tensor.resize_(twin.shape)
        if outs:
            self.result = outs[0] if len(outs) == 1 else tuple(outs)
        else:
            self.result = tree_map_only(Tensor, self._tensor_of, self._twin_result)

    def _twin_of(self, written: list[Tensor], tensor: Tensor) -> Tensor:
        for link in self.outputs:
            if link.tensor is tensor:
                return link.twin
        twin = tensor
        if self._carries_gradient(tensor):
            twin = tensor.detach().requires_grad_()
            self.inputs.append(Link(tensor, twin))
        if any(tensor is each for each in written):
            twin = twin.clone()
            self.outputs.append(Link(tensor, twin))
        return twin

    def _tensor_of(self, twin: Tensor) -> Tensor:
        for link in self._changed + self.inputs:
            if link.twin is twin:
                return link.tensor
        tensor = twin.detach()
        if twin.requires_grad and tensor.layout != torch.strided:
            raise NotImplementedError("a torch_op cannot take a gradient through a sparse tensor")
        is_view = any(share_storage(tensor, link.tensor) for link in self.inputs)
        if twin.requires_grad and not is_view:
            self.outputs.append(Link(tensor, twin))
        return tensor

    def store(self) -> None:
        for tensor, twin in self._changed:
            tensor.copy_(twin)

    def backward(self, adjoints: Sequence[Any]) -> None:
        """Moves the gradients from the adjoints of the outputs to those of the inputs."""
        with _on_adjoints(adjoints) as tensors:
            pairs = zip(tensors, self.inputs + self.outputs, strict=True)
            seen = [as_stored(adjoint, link.tensor) for adjoint, link in pairs]
            of_inputs, of_outputs = seen[: len(self.inputs)], seen[len(self.inputs) :]
            twins, seeds = [], []
            for position, (link, adjoint) in enumerate(zip(self.outputs, of_outputs, strict=True)):
                is_overwritten = position < len(self._changed)
                if link.twin.requires_grad:
                    twins.append(link.twin)
                    seeds.append(adjoint.clone() if is_overwritten else adjoint)
                if is_overwritten:
                    adjoint.zero_()
            if not twins:
                return
            leaves = [link.twin for link in self.inputs]
            found = torch.autograd.grad(twins, leaves, seeds, retain_graph=True, allow_unused=True)
            for adjoint, gradient in zip(of_inputs, found, strict=True):
                if gradient is not None:
                    _add(adjoint, gradient)


def clear(adjoints: Sequence[Any]) -> None:
    """The backward pass of an operation that overwrites tensors with constants."""
    with _on_adjoints(adjoints) as tensors:
        for tensor in tensors:
            tensor.zero_()


@contextmanager
def _on_adjoints(adjoints: Sequence[Any]) -> Iterator[list[Tensor]]:
    with _core.DisableTorchFunction(), torch.no_grad():
        yield [from_dlpack(adjoint) for adjoint in adjoints]


def _add(adjoint: Tensor, gradient: Tensor) -> None:
    """`adjoint += gradient`, also where several of its items are one cell."""
    for axis, (size, stride) in enumerate(zip(adjoint.shape, adjoint.stride(), strict=True)):
        if size > 1 and not stride:
            adjoint, gradient = adjoint.narrow(axis, 0, 1), gradient.sum(axis, keepdim=True)
    if not may_overlap_itself(adjoint):
        adjoint.add_(gradient)
        return
    start, end = span_of(adjoint)
    cells = adjoint.as_strided([(end - start) // adjoint.element_size()], [1])
    places = torch.arange(len(cells), device=cells.device)
    places = places.as_strided(adjoint.shape, adjoint.stride())
    cells.index_add_(0, places.flatten(), gradient.flatten())
