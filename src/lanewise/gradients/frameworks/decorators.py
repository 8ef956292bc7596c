"""`lw.torch_op` and `lw.jax_op`. Each imports its framework only when it is called."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from lanewise.limits import MAX_TAPE_BYTES
from lanewise.runtime.source_kernel import SourceKernel

if TYPE_CHECKING:
    from lanewise.gradients.frameworks.pytorch.operation import TorchOp

P = ParamSpec("P")
R = TypeVar("R")
Function = Callable[..., Any]


@overload
def torch_op(function: Callable[P, R], *, max_bytes: int = ...) -> TorchOp[P, R]: ...
@overload
def torch_op(*, max_bytes: int = ...) -> Callable[[Callable[P, R]], TorchOp[P, R]]: ...
def torch_op(function: Function | None = None, *, max_bytes: int = MAX_TAPE_BYTES) -> Any:
    """Makes a host function that launches kernels a differentiable operation of PyTorch.

    The function takes tensors and any other values, also inside tuples, lists, dicts and
    dataclasses. It allocates its results, and returns a tensor or such a container of tensors.
    It may mix launches with tensor operations. The caller's tensors never change: an argument that
    it overwrites is a copy. `max_bytes` is the limit of each call's `Tape`.

    `torch.compile` learns the results' shapes from a run on fake tensors that skips the launches.
    Where that cannot work, give them with the operation's `register_fake`.
    """
    if function is None:
        return partial(torch_op, max_bytes=max_bytes)
    _require_host_function("torch_op", function)
    from lanewise.gradients.frameworks.pytorch.operation import TorchOp

    return TorchOp(function, max_bytes)


@overload
def jax_op(
    function: Function, *, results: Function | None = ..., max_bytes: int = ...
) -> Function: ...
@overload
def jax_op(
    *, results: Function | None = ..., max_bytes: int = ...
) -> Callable[[Function], Function]: ...
def jax_op(
    function: Function | None = None,
    *,
    results: Function | None = None,
    max_bytes: int = MAX_TAPE_BYTES,
) -> Any:
    """Makes a host function that launches kernels an operation for `jax.jit`, `grad` and `vmap`.

    The function gets copies of its array arguments as NumPy arrays, and other arguments as they
    are. It allocates its results with NumPy or `lw.empty`, and returns an array or a pytree of
    them. Only kernels may compute on values that need a gradient. `max_bytes` is the limit of each
    call's `Tape`.

    The results' shapes are learnt from a run on zeros that skips the launches. Where that cannot
    work, `results` gives them: it takes the same arguments, with a `jax.ShapeDtypeStruct` for each
    array, and returns something with a `shape` and a `dtype` for each result.
    """
    if not (results is None or callable(results)):
        raise TypeError(f"`results` must be a function that gives their shapes, not {results!r}")
    if function is None:
        return partial(jax_op, results=results, max_bytes=max_bytes)
    _require_host_function("jax_op", function)
    from lanewise.gradients.frameworks.jax.operation import operation_of

    return operation_of(function, results, max_bytes)


def _require_host_function(decorator: str, function: object) -> None:
    if not callable(function) or isinstance(function, SourceKernel):
        raise TypeError(
            f"{decorator} takes a host function that launches kernels and returns their results, "
            f"not {function!r}"
        )
