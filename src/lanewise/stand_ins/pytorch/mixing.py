"""Which operations take tensors of both devices, and where their results are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from torch import Tensor

from lanewise.stand_ins.pytorch.marks import (
    CPU,
    CUDA,
    DEVICE,
    HOST,
    is_on_device,
    places,
    tensors_in,
)

# A tensor after the first argument is copied, or read only as sizes, numbers or lengths.
_FOLLOW_THE_FIRST = frozenset(
    """
    copy_ _foreach_copy_ fill fill_ view reshape expand broadcast_to repeat tile narrow narrow_copy
    select unflatten as_strided resize_ view_as reshape_as expand_as resize_as_ is_same_size
    is_set_to result_type _has_compatible_shallow_copy_type module_load split split_with_sizes chunk
    tensor_split topk kthvalue roll pad one_hot interpolate unfold tril triu tril_ triu_ ctc_loss
    multinomial adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d uniform_ normal_
    constant_ _pack_padded_sequence _pad_packed_sequence
    """.split()
)
# Each result is a view of its own argument.
_VIEW_EACH = frozenset("broadcast_tensors atleast_1d atleast_2d atleast_3d".split())
_RECURRENT = frozenset("lstm gru rnn_tanh rnn_relu".split())
_TAKE_NO_SCALARS = frozenset("cat concat concatenate stack hstack vstack dstack equal".split())
_INDEXING = frozenset("__getitem__ __setitem__ index_put index_put_".split())
_IN_PLACE_OPERATORS = frozenset(
    f"__i{name}__"
    for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()
)


def is_on_device_when_mixed(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether an operation on both devices' tensors runs on "cuda". Raises if a GPU would."""
    first = next(tensors_in((args, kwargs)))
    if name in _FOLLOW_THE_FIRST or name in _VIEW_EACH:
        return is_on_device(first)
    if name in _INDEXING:
        _check_indexing(name, first, *(*args, *kwargs.values())[1:3])
        return is_on_device(first)
    if name.startswith(("_foreach_", "_fused_", "_amp_foreach_")):
        _check_each_position(name, args)
        return is_on_device(first)
    if name in _RECURRENT and isinstance(args[1], Tensor) and not args[1].is_floating_point():
        args = (args[0], *args[2:])  # A packed sequence keeps its batch sizes on the host.
    if name in ("masked_fill", "masked_fill_", "index_fill", "index_fill_") and not kwargs:
        args = args[:-1]
    on_host = [tensor for tensor in tensors_in((args, kwargs)) if not is_on_device(tensor)]
    if not places((args, *kwargs.values())) & DEVICE:
        return False
    is_in_place = name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__"))
    written = places([first if is_in_place else None, kwargs.get("out")])
    # One number on the host may join an operation on the device, but is never written by it.
    if written & HOST or any(tensor.dim() or name in _TAKE_NO_SCALARS for tensor in on_host):
        refuse(name)
    return True


def refuse(name: str) -> NoReturn:
    raise RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, cuda:0 "
        f"and cpu! (in `{name}`)"
    )


def _check_indexing(name: str, tensor: Tensor, key: Any, value: Any = None) -> None:
    items = key if isinstance(key, tuple) else (key,)
    arrays = [item for item in items if not isinstance(item, slice) and _is_array(item)]
    if not is_on_device(tensor) and places([a for a in arrays if isinstance(a, Tensor)]) & DEVICE:
        raise RuntimeError(
            "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
        )
    is_scattered = arrays and isinstance(value, Tensor) and value.dim()
    if is_scattered and is_on_device(value) != is_on_device(tensor):
        refuse(name)


def _is_array(index: Any) -> bool:
    return isinstance(index, (list, tuple)) or getattr(index, "ndim", 0) > 0


def _check_each_position(name: str, args: tuple[Any, ...]) -> None:
    lists = [arg for arg in args if isinstance(arg, (list, tuple)) and arg]
    for row in zip(*lists, strict=False):
        if places([tensor for tensor in tensors_in(row) if tensor.dim()]) == HOST | DEVICE:
            refuse(name)


def results_on_device(name: str, args: tuple[Any, ...], result: Any) -> Any:
    """Those parts of a mixed operation's result that are on the device."""
    if name in ("_pack_padded_sequence", "_pad_packed_sequence"):
        return result[0]
    if name.startswith("_foreach_") and isinstance(result, (list, tuple)):
        return [item for item, given in zip(result, args[0], strict=True) if is_on_device(given)]
    return result


def group_by_device(original: Callable[..., Any], lists: Any, with_indices: bool = False) -> Any:
    """For optimisers and clipping, which make one call for each device and dtype."""
    positions: dict[bool, list[int]] = {}
    for position, tensor in enumerate(lists[0]):
        positions.setdefault(tensor is not None and is_on_device(tensor), []).append(position)
    if True not in positions:
        return original(lists, with_indices)
    groups = {}
    for is_cuda, chosen in positions.items():
        part = [[tensors[n] for n in chosen] if tensors else [] for tensors in lists]
        for (device, dtype), (grouped, indices) in original(part, with_indices).items():
            place = CUDA if is_cuda and device == CPU else device
            groups[place, dtype] = grouped, [chosen[n] for n in indices]
    return groups
