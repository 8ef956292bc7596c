"""The arguments of a tensor map for Hopper's Tensor Memory Accelerator, planned and checked."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from lanewise import limits
from lanewise.backends.device import DLPACK_CUDA, DLPACK_OPENCL, TensorMaps
from lanewise.language.together.tiles import DescriptorType
from lanewise.language.types import ArrayType, int32
from lanewise.runtime.devices import as_device
from lanewise.runtime.interop import consumer, dlpack
from lanewise.runtime.launch.arguments import Argument, describe
from lanewise.runtime.storage.view import DeviceView

# Each option's names, in the order of the driver's enumeration.
_INTERLEAVES = ("none", "16B", "32B")
_SWIZZLES = "none 32B 64B 128B 128B_atom_32B 128B_atom_32B_flip_8B 128B_atom_64B".split()
_L2_FETCH_SIZES = ("none", "64B", "128B", "256B")
_OOB_FILLS = ("none", "nan")

_DATA_TYPES = "uint8 uint16 uint32 int32 uint64 int64 float16 float32 float64 bfloat16".split()
_PACKED_4_BIT = 13  # CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B
_UINT4X16, _FLOAT4X16 = (1, 4, 16), (17, 4, 16)
_INTEGER_CODES = (0, 1, 6)  # DLPack's int, uint and bool.
_SWIZZLE_BYTES = {1: 32, 2: 64, 3: 128}
_MAJOR = "COMPUTE_CAPABILITY_MAJOR"
_MAX_RANK, _MAX_BOX, _MAX_ELEMENT_STRIDE = 5, 256, 8


@dataclass(frozen=True)
class TmaDescriptor:
    """A tensor map, from `tma_descriptor`. It keeps its tensor alive.

    Its fields are the arguments of `cuTensorMapEncodeTiled`, in their order: `data_type`, `rank`,
    `global_address`, `global_dims`, `global_strides`, `box_dims`, `element_strides`, `interleave`,
    `swizzle`, `l2_fetch_size` and `oob_fill`. Lists have the fastest axis first, and the options
    are the values of the driver's enumerations.
    """

    __module__ = "lanewise"

    data_type: int
    rank: int
    global_address: int
    global_dims: tuple[int, ...]
    global_strides: tuple[int, ...]  # In bytes, without the fastest axis.
    box_dims: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int
    swizzle: int
    l2_fetch_size: int
    oob_fill: int
    _tensor: dlpack.Tensor = field(repr=False, compare=False)
    _source: Any = field(default=None, repr=False, compare=False)  # What the tensor came from.

    @property
    def box_shape(self) -> tuple[int, ...]:
        """The shape of a tile that holds one box, in the tensor's order of axes."""
        pairs = zip(self.box_dims, self.element_strides, strict=True)
        return tuple(-(-extent // step) for extent, step in pairs)[::-1]

    @property
    def _swizzle_bytes(self) -> int:
        """Of the swizzle that kernels use: only one that a box's rows fill, and that sm_90 has."""
        width = _SWIZZLE_BYTES.get(self.swizzle, 0)
        return width if self.box_dims[0] * self._tensor.dtype[1] == 8 * width else 0

    @cached_property
    def _maps(self) -> TensorMaps:
        kind, index = self._tensor.device
        if kind != DLPACK_CUDA or (as_device(f"cuda:{index}")._attribute(_MAJOR) or 0) < 9:
            return TensorMaps(0)
        maps = TensorMaps(1)
        maps.plain = replace(self, swizzle=0).encode()
        maps.swizzled = self.encode() if self._swizzle_bytes else maps.plain
        return maps

    def encode(self) -> bytes:
        """The driver's 128-byte tensor map. It needs a CUDA tensor, on compute capability 9+."""
        kind, index = self._tensor.device
        if kind not in dlpack.CUDA_TYPES:
            raise ValueError(
                "a tensor map can be encoded only for a tensor in CUDA memory, and this one is on "
                f"DLPack device type {kind}"
            )
        device = as_device(f"cuda:{index}")
        needs_blackwell = self.swizzle > _SWIZZLES.index("128B") or self.data_type == _PACKED_4_BIT
        arguments = tuple(getattr(self, each.name) for each in fields(self) if each.compare)
        return device._encode_tensor_map(arguments, (10, 0) if needs_blackwell else (9, 0))


@describe.register(TmaDescriptor)
def _as_an_argument(descriptor: TmaDescriptor) -> Argument:
    """Its tensor is an argument as any other array is, and keeps its place in its stream."""
    if descriptor.interleave or descriptor.data_type == _PACKED_4_BIT:
        raise TypeError("a kernel cannot take a descriptor with an interleave or a 4-bit dtype")
    tensor = describe(descriptor._source)
    assert isinstance(tensor.type, ArrayType)
    address, *shape = tensor.words[: 1 + tensor.type.ndim]
    has_moved = isinstance(address, int) and address != descriptor.global_address
    if has_moved or tuple(shape[::-1]) != descriptor.global_dims:
        raise TypeError("the descriptor's tensor has been resized or moved; make a new descriptor")
    type = DescriptorType(
        tensor.type,
        descriptor.box_shape,
        descriptor.element_strides[::-1],
        descriptor._swizzle_bytes,
        bool(descriptor.oob_fill),
    )
    maps = Argument(int32, [descriptor._maps])
    return Argument(type, [*tensor.words, *maps.words], descriptor, items=[tensor, maps])


def tma_descriptor(
    tensor: Any,
    box_sizes: Sequence[int],
    element_strides: Sequence[int] | None = None,
    *,
    interleave: str | int | None = None,
    swizzle: str | int | None = None,
    l2_fetch_size: str | int | None = None,
    oob_fill: str | float | None = None,
) -> TmaDescriptor:
    """Plans a tiled tensor map of any DLPack tensor. The lists given follow the tensor's axes.

    An option is a name such as "128B" or "nan", a number of bytes, or None. A broken rule is a
    `ValueError` that names the rule and the axis.
    """
    interleaved = _option("interleave", interleave, _INTERLEAVES)
    swizzled = _option("swizzle", swizzle, _SWIZZLES)
    fetched = _option("l2_fetch_size", l2_fetch_size, _L2_FETCH_SIZES)
    filled = _option("oob_fill", oob_fill, _OOB_FILLS)
    try:
        found = dlpack.take(tensor)
    except BufferError as error:
        raise ValueError(f"the tensor has no tensor map: {error}") from None
    shape, rank, (code, bits, _) = found.shape, len(found.shape), found.dtype
    is_ours_on_opencl = isinstance(tensor, DeviceView) and found.device[0] == DLPACK_OPENCL
    if found.device[0] not in dlpack.HOST_TYPES + dlpack.CUDA_TYPES and not is_ours_on_opencl:
        raise ValueError(
            f"the tensor must be in CUDA or host memory, not DLPack device type {found.device[0]}"
        )
    data_type = _data_type(found.dtype)
    if not 1 <= rank <= _MAX_RANK:
        raise ValueError(f"the tensor's rank must be from 1 to {_MAX_RANK}, not {rank}")
    if interleaved and rank < 3:
        raise ValueError(f"with an interleave, the rank must be at least 3, not {rank}")
    is_wide = _INTERLEAVES[interleaved] == "32B"
    if is_wide and _SWIZZLES[swizzled] != "32B":
        raise ValueError(f"the 32B interleave needs the 32B swizzle, not {_SWIZZLES[swizzled]}")
    if filled and code in _INTEGER_CODES:
        raise ValueError("oob_fill NaN needs a floating-point dtype")
    alignment = 32 if is_wide else 16
    _check_shape(shape, bits)
    address = found.byte_offset + (0 if is_ours_on_opencl else found.data)  # That is a handle.
    if address % alignment:
        raise ValueError(f"the address must be aligned to {alignment} bytes, not {address:#x}")
    strides = _byte_strides(found, alignment)

    box = _per_axis("box size", box_sizes, rank)
    _check_range("box size", box, shape, _MAX_BOX)
    _check_box_bytes(box, bits, interleaved, swizzled)
    steps = (1,) * rank if element_strides is None else element_strides
    steps = _per_axis("element stride", steps, rank)
    if not interleaved:
        steps = (*steps[:-1], 1)  # The hardware ignores the innermost.
    _check_range("element stride", steps, shape, _MAX_ELEMENT_STRIDE)
    lists = shape[::-1], strides[::-1], box[::-1], steps[::-1]
    options = interleaved, swizzled, fetched, filled
    is_capsule = type(tensor).__name__ == "PyCapsule"
    source = consumer.from_tensor(found) if is_capsule and data_type != _PACKED_4_BIT else tensor
    return TmaDescriptor(data_type, rank, address, *lists, *options, found, source)


def _option(what: str, given: Any, names: Sequence[str]) -> int:
    def plain(name: object) -> str:
        return re.sub(r"[\s_]|bytes?|b", "", str(name).lower())

    if plain(given) == "0":
        return 0
    for number, name in enumerate(names):
        if plain(name) == plain(given):
            return number
    raise ValueError(f"{what} must be one of {', '.join(names)}, not {given!r}")


def _data_type(dtype: tuple[int, int, int]) -> int:
    if dtype in (_UINT4X16, _FLOAT4X16):
        return _PACKED_4_BIT
    code, bits, lanes = dtype
    name = dlpack.DTYPE_NAMES.get((code, bits), f"DLPack code {code} with {bits} bits")
    if lanes != (16 if bits == 4 else 1):
        raise ValueError(f"a dtype must have 1 lane, or 16 if it has 4 bits; this one has {lanes}")
    if name == "bool" or name.startswith("float8"):
        return _DATA_TYPES.index("uint8")
    if name not in _DATA_TYPES:
        hint = f"; view it as u{name}" if name in ("int8", "int16") else ""
        raise ValueError(f"a tensor map has no dtype for {name}{hint}")
    return _DATA_TYPES.index(name)


def _check_shape(shape: tuple[int, ...], bits: int) -> None:
    for axis, extent in enumerate(shape):
        if not 1 <= extent <= 2**32:
            raise ValueError(f"the extent of axis {axis} must be from 1 to 2**32, not {extent}")
    if bits == 4 and shape[-1] % 2:
        raise ValueError(
            f"with a 4-bit dtype, the extent of axis {len(shape) - 1} must be even, not {shape[-1]}"
        )


def _byte_strides(tensor: dlpack.Tensor, alignment: int) -> tuple[int, ...]:
    *outer, innermost = strides = tensor.strides
    if innermost != 1:
        raise ValueError(
            f"the stride of axis {len(outer)}, the innermost, must be 1 item, not {innermost}"
        )
    bits = tensor.dtype[1]
    for axis, stride in enumerate(outer):
        least = max(tensor.shape[axis + 1] * strides[axis + 1], 0)
        if stride and stride < least:
            raise ValueError(
                f"the stride of axis {axis} must be 0 or at least the {least} items that axis "
                f"{axis + 1} spans, not {stride}; a tensor map cannot transpose or reverse"
            )
        if stride * bits % (8 * alignment):
            raise ValueError(
                f"the stride of axis {axis} must be a multiple of {alignment} bytes, "
                f"not {stride * bits / 8:.15g}"
            )
        if stride * bits // 8 >= 2**40:
            raise ValueError(
                f"the stride of axis {axis} must be below 2**40 bytes, not {stride * bits // 8}"
            )
    return tuple(stride * bits // 8 for stride in outer)


def _per_axis(what: str, given: Any, rank: int) -> tuple[int, ...]:
    try:
        values = tuple(map(operator.index, given if hasattr(given, "__iter__") else [given]))
    except TypeError:
        raise TypeError(f"each {what} must be an integer; got {given!r}") from None
    if len(values) != rank:
        raise ValueError(f"there must be one {what} for each of the {rank} axes, not {values}")
    return values


def _check_range(what: str, values: tuple[int, ...], shape: tuple[int, ...], most: int) -> None:
    for axis, (value, extent) in enumerate(zip(values, shape, strict=True)):
        if not 1 <= value <= min(extent, most):
            raise ValueError(
                f"the {what} of axis {axis} must be from 1 to {min(extent, most)} (the smaller of "
                f"its extent and {most}), not {value}"
            )


def _check_box_bytes(box: tuple[int, ...], bits: int, interleave: int, swizzle: int) -> None:
    if (nbytes := math.prod(box) * bits // 8) > limits.MAX_SHARED_BYTES:
        raise ValueError(
            f"the box must fit in a block's shared memory, {limits.MAX_SHARED_BYTES} bytes, "
            f"but has {nbytes}"
        )
    if interleave:
        return
    row, axis = box[-1] * bits / 8, len(box) - 1
    if row % 16:
        raise ValueError(
            f"the box size of axis {axis} must make a multiple of 16 bytes, not {row:g}"
        )
    if swizzle and row > (width := int(_SWIZZLES[swizzle].partition("B")[0])):
        raise ValueError(
            f"the box size of axis {axis} must make at most the swizzle's {width} bytes, "
            f"not {row:g}"
        )
