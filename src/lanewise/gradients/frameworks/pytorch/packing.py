"""Any arguments or results, as the flat lists that an operator's schema allows.

Dynamo traces `pack` and `unpack`, so they keep to the Python that it knows.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# A layout is one of these words, or a container's class, its keys and a layout for each item.
TENSOR, INTEGER, FLOAT, CONSTANT = "tensor", "int", "float", "constant"
Layout = str | tuple[type, tuple[Any, ...], tuple["Layout", ...]]


class Leaves(NamedTuple):
    tensors: list[Tensor]
    integers: list[int]
    floats: list[float]
    constants: list[Any]


def pack(value: Any) -> tuple[Layout, Leaves]:
    leaves = Leaves([], [], [], [])
    return _layout_of(value, leaves), leaves


def _layout_of(value: Any, leaves: Leaves) -> Layout:
    kind: Any = type(value)
    keys: tuple[Any, ...] = ()
    if isinstance(value, Tensor):
        leaves.tensors.append(value)
        return TENSOR
    if kind is torch.SymInt or (kind is int and -(2**63) <= value < 2**63):
        leaves.integers.append(value)
        return INTEGER
    if kind is float or kind is torch.SymFloat:
        leaves.floats.append(value)
        return FLOAT
    if kind in (tuple, list, torch.Size) or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        items = list(value)
    elif isinstance(value, dict):
        kind, keys, items = dict, tuple(value.keys()), list(value.values())
    elif hasattr(kind, "__dataclass_fields__"):
        keys = tuple(field.name for field in dataclasses.fields(value))
        items = [getattr(value, key) for key in keys]
    else:
        leaves.constants.append(value)
        return CONSTANT
    return kind, keys, tuple(_layout_of(item, leaves) for item in items)


def unpack(layout: Layout, leaves: Sequence[Sequence[Any]]) -> Any:
    words = TENSOR, INTEGER, FLOAT, CONSTANT
    return _built(layout, {word: iter(each) for word, each in zip(words, leaves, strict=True)})


def _built(layout: Layout, supply: dict[str, Iterator[Any]]) -> Any:
    if isinstance(layout, str):
        return next(supply[layout])
    kind: Any = layout[0]
    keys, items = layout[1], [_built(each, supply) for each in layout[2]]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    if hasattr(kind, "_fields"):
        return kind(*items)
    if not hasattr(kind, "__dataclass_fields__"):
        return tuple(items) if kind is torch.Size else kind(items)
    built = object.__new__(kind)  # Its `__post_init__` has run once already.
    for key, item in zip(keys, items, strict=True):
        object.__setattr__(built, key, item)
    return built


def tensor_names(layout: Layout, name: str) -> Iterator[str]:
    """How the user would write each tensor of a value that is called `name`."""
    if layout == TENSOR:
        yield name
    elif not isinstance(layout, str):
        kind, keys, items = layout
        fields = () if kind is dict else getattr(kind, "_fields", keys)
        steps = [f".{field}" for field in fields]
        steps = steps or [f"[{key!r}]" for key in keys or range(len(items))]
        for step, item in zip(steps, items, strict=True):
            yield from tensor_names(item, name + step)
