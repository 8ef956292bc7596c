"""Rules for what asks where a tensor is, makes one, or moves one."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from lanewise.stand_ins.pytorch import marks, mode
from lanewise.stand_ins.pytorch.marks import CPU, CUDA, is_on_device, marked, names_cuda, usage
from lanewise.stand_ins.pytorch.mode import rule
from lanewise.stand_ins.pytorch.operations import Args, Keywords, creation, name_of, pinned
from lanewise.stand_ins.pytorch.patching import Function, assign

_ANSWERS = {"get device": CUDA, "get is_cuda": True, "get is_cpu": False, "get_device": 0}
_DTYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Bool": torch.bool,
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Short": torch.int16,
    "Int": torch.int32,
    "Long": torch.int64,
}


@rule("get:device get:is_cuda get:is_cpu get_device")
def _whereabouts(function: Function, args: Args, kwargs: Keywords) -> Any:
    if args and is_on_device(args[0]):
        return _ANSWERS[name_of(function)]
    return function(*args, **kwargs)


@rule("device _parse_to")
def _device_by_number(function: Function, args: Args, kwargs: Keywords) -> Any:
    """A bare number means the accelerator of that index."""
    if args and type(args[0]) is int:
        args = (torch.device("cuda", args[0]), *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs = kwargs | {"device": torch.device("cuda", kwargs["device"])}
    return function(*args, **kwargs)


@rule("""
    empty zeros ones full eye arange range linspace logspace rand randn randint randperm
    empty_strided scalar_tensor tril_indices triu_indices fft_fftfreq fft_rfftfreq
    _shape_as_tensor _dim_arange
""")
def _factory(function: Function, args: Args, kwargs: Keywords) -> Any:
    """A tensor among its arguments is only a number."""
    return creation(function, args, kwargs)


@rule("""
    empty_like zeros_like ones_like full_like rand_like randn_like randint_like
    new_empty new_zeros new_ones new_full new_empty_strided new_tensor
""")
def _factory_with_model(function: Function, args: Args, kwargs: Keywords) -> Any:
    return creation(function, args, kwargs, args[0] if args else kwargs.get("input"))


@rule("sparse_coo_tensor sparse_csr_tensor sparse_csc_tensor sparse_bsr_tensor sparse_bsc_tensor")
def _sparse(function: Function, args: Args, kwargs: Keywords) -> Any:
    """The result holds the tensors that it is given, so they move first."""
    device = kwargs.get("device")
    found = marks.places((args, *kwargs.values()))
    is_cuda = bool(found & marks.DEVICE) if device is None else names_cuda(device)

    def part(value: Any) -> Any:
        return moved(value, is_cuda) if isinstance(value, Tensor) else value

    kwargs = {name: part(value) for name, value in kwargs.items()}
    result = function(*map(part, args), **kwargs | ({"device": CPU} if is_cuda else {}))
    return marked(result) if is_cuda else result


def moved(tensor: Tensor, to_cuda: bool, **options: Any) -> Tensor:
    """`Tensor.to` for "cuda" or "cpu", with its other options."""
    if to_cuda:
        usage.begin()
    is_crossing = is_on_device(tensor) != to_cuda
    if is_crossing:
        options["copy"] = True
    result: Tensor = tensor.to(CPU, **options)
    if is_crossing and result.grad_fn is not None:
        result.grad_fn.register_hook(_copy_gradients)
    return marked(result) if to_cuda else result


def _copy_gradients(gradients: Any, _: Any) -> Any:
    """To PyTorch nothing moved, so it would hand both sides the same storage."""
    with marks.unobserved():
        return tuple(None if each is None else each.clone() for each in gradients)


@rule("to")
def _to(function: Function, args: Args, kwargs: Keywords) -> Any:
    tensor, *rest = args
    options = dict(kwargs)
    target = rest.pop(0) if rest else options.pop("other", options.pop("tensor", None))
    if target is None:
        target = options.pop("device", None)
    if isinstance(target, Tensor):
        rest.insert(0, target.dtype)
        target = CUDA if is_on_device(target) else target.device
    if target is None or isinstance(target, (torch.dtype, type)):
        result = function(*args, **kwargs)
        return marked(result) if is_on_device(tensor) else result
    to_cuda = names_cuda(target)
    if not to_cuda and not (is_on_device(tensor) and torch.device(target).type == "cpu"):
        return function(*args, **kwargs)
    options.update(zip(("dtype", "non_blocking", "copy"), rest, strict=False))
    return moved(tensor, to_cuda, **options)


@rule("cuda")
def _cuda(function: Function, args: Args, kwargs: Keywords) -> Any:
    options = dict(zip(("device", "non_blocking"), args[1:], strict=False), **kwargs)
    device = options.pop("device", None)
    if device is not None and not names_cuda(device):
        raise RuntimeError("Invalid device, must be cuda device")
    return moved(args[0], True, **options)


@rule("cpu")
def _cpu(function: Function, args: Args, kwargs: Keywords) -> Any:
    return moved(args[0], False, **kwargs) if is_on_device(args[0]) else function(*args, **kwargs)


@rule("type_as")
def _type_as(function: Function, args: Args, kwargs: Keywords) -> Any:
    return _to(Tensor.to, (*args, *kwargs.values()), {})


@rule("pin_memory")
def _pin_memory(function: Function, args: Args, kwargs: Keywords) -> Any:
    if is_on_device(args[0]):
        raise RuntimeError("cannot pin a tensor on cuda:0; only dense CPU tensors can be pinned")
    return args[0] if _is_pinned(function, args, kwargs) else pinned(args[0].clone())


@rule("is_pinned")
def _is_pinned(function: Function, args: Args, kwargs: Keywords) -> bool:
    return hasattr(marks.storage_of(args[0]), "_is_pinned")


@rule("record_stream")
def _record_stream(function: Function, args: Args, kwargs: Keywords) -> None:
    if not is_on_device(args[0]):
        raise NotImplementedError("Could not run 'aten::record_stream' on a tensor of the CPU")


@rule("share_memory_")
def _share_memory(function: Function, args: Args, kwargs: Keywords) -> Any:
    return args[0] if is_on_device(args[0]) else function(*args, **kwargs)


@rule("numpy __array__")
def _numpy(function: Function, args: Args, kwargs: Keywords) -> Any:
    if not is_on_device(args[0]):
        return function(*args, **kwargs)
    if kwargs.get("force"):
        return function(args[0].detach().clone(), **kwargs)
    raise TypeError(
        "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor to "
        "host memory first."
    )


@rule("__repr__")
def _repr(function: Function, args: Args, kwargs: Keywords) -> Any:
    if not is_on_device(args[0]):
        return function(*args, **kwargs)
    return mode.call_with(torch._tensor_str._str, *args, **kwargs)


@rule("__format__")
def _format(function: Function, args: Args, kwargs: Keywords) -> Any:
    if not (is_on_device(args[0]) and args[0].dim()):
        return function(*args, **kwargs)
    return mode.call_with(object.__format__, *args)


class _TensorType(type):
    """The class of `torch.cuda.FloatTensor` and its kin."""

    dtype: torch.dtype

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and value.dtype == cls.dtype and is_on_device(value)

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return torch.empty(0, dtype=cls.dtype, device=CUDA if device is None else device).new(*args)


TYPES = {
    f"{name}Tensor": _TensorType(
        f"{name}Tensor",
        (),
        {"__module__": "torch.cuda", "dtype": dtype, "layout": torch.strided}
        | {"is_cuda": True, "is_sparse": False},
    )
    for name, dtype in _DTYPES.items()
}


def _cuda_type(given: Any) -> _TensorType | None:
    if isinstance(given, str) and given.startswith("torch.cuda."):
        given = TYPES.get(given.removeprefix("torch.cuda."))
    return given if isinstance(given, _TensorType) else None


@rule("new")
def _new(function: Function, args: Args, kwargs: Keywords) -> Any:
    result = creation(function, args, kwargs, args[0])
    is_view_of_numpy = args[1:] and hasattr(args[1], "__array_interface__")
    return marked(result.clone()) if is_view_of_numpy and is_on_device(result) else result


@rule("type")
def _type(function: Function, args: Args, kwargs: Keywords) -> Any:
    tensor, wanted = args[0], args[1] if args[1:] else kwargs.get("dtype")
    if cuda_type := _cuda_type(wanted):
        return moved(tensor, True, dtype=cuda_type.dtype)
    result = function(*args, **kwargs)
    if not is_on_device(tensor):
        return result
    if wanted is None:
        return result.replace("torch.", "torch.cuda.", 1)
    return marked(result) if isinstance(wanted, torch.dtype) else moved(result, False)


def install() -> None:
    set_type = torch.set_default_tensor_type

    def set_default_tensor_type(t: Any, /) -> None:
        if cuda_type := _cuda_type(t):
            torch.set_default_dtype(cuda_type.dtype)
        else:
            set_type(t)
        torch.set_default_device(CUDA if cuda_type else None)

    assign(torch, set_default_tensor_type=set_default_tensor_type)
