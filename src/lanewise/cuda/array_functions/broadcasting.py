"""The loop of a ufunc: shapes that broadcast, and a kernel that calls a function on each item."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lanewise.language.simt.threads import grid, gridsize
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.devices import current_device
from lanewise.runtime.kernel import DeviceFunction, Kernel
from lanewise.runtime.launch.configuration import block_for

Shape = tuple[int, ...]
Core = tuple[str, ...]  # The names of the last axes, which the function itself loops over.
_GROUP = r"\((?:\w+(?:,\w+)*,?)?\)"
_GROUPS = rf"{_GROUP}(?:,{_GROUP})*"
_MAX_BLOCKS_IN_Y = 32768


def parse_layout(text: str) -> tuple[list[Core], list[Core]]:
    """The core axes of the inputs and the outputs, from text like `(m,n),(n)->(m)`."""
    match = re.fullmatch(rf"({_GROUPS})->({_GROUPS})?", "".join(str(text).split()))
    if not match:
        raise ValueError(f"cannot read {text!r} as a layout; write one like '(m,n),(n)->(m)'")
    inputs, outputs = (
        [tuple(re.findall(r"\w+", group)) for group in re.findall(_GROUP, side or "")]
        for side in match.groups()
    )
    return inputs, outputs


def resolve(cores: Sequence[Core], shapes: Sequence[Shape]) -> tuple[Shape, dict[str, int]]:
    """The shape that the operands' other axes broadcast to, and the size of each core axis."""
    sizes = {name: int(name) for core in cores for name in core if name.isdecimal()}
    loops = []
    for position, (core, shape) in enumerate(zip(cores, shapes, strict=False), start=1):
        if len(shape) < len(core):
            raise ValueError(
                f"argument {position} has shape {shape}, but needs the axes ({', '.join(core)})"
            )
        loops.append(shape[: len(shape) - len(core)])
        for name, size in zip(core, shape[len(loops[-1]) :], strict=True):
            if sizes.setdefault(name, size) != size:
                raise ValueError(
                    f"axis {name} has size {size} in argument {position}, but must be {sizes[name]}"
                )
    return np.broadcast_shapes(*loops), sizes


class Access(NamedTuple):
    """How the loop's kernel reaches one operand."""

    # "item" indexes the loop's axes away; "slice" leaves an array of one; "result" is assigned.
    kind: Literal["whole", "item", "slice", "result"]
    moves: tuple[bool, ...] = ()  # For each of its loop axes, whether it is not broadcast.

    def text(self, name: str, rank: int) -> str:
        if self.kind == "whole":
            return name
        first = rank - len(self.moves)
        indices = [f"i{first + axis}" if moves else "0" for axis, moves in enumerate(self.moves)]
        if self.kind == "slice":
            indices[-1] = f"{indices[-1]}:{indices[-1]} + 1"
        return f"{name}[{', '.join(indices) or '()'}]"


def loop_kernel(body: DeviceFunction, rank: int, accesses: Sequence[Access], cache: bool) -> Kernel:
    """Its arguments are the number of rows, the loop's shape, and the operands."""
    names = [f"operand{n}" for n in range(len(accesses))]
    texts = [access.text(name, rank) for access, name in zip(accesses, names, strict=True)]
    target = f"{texts.pop()} = " if accesses[-1].kind == "result" else ""
    last = rank - 1
    lines = [
        f"def loop(rows, {', '.join([f'n{axis}' for axis in range(rank)] + names)}):",
        f"    i{last}, y, z = grid(3)",
        "    row = y + z * gridsize(2)[1]",
        f"    if i{last} < n{last} and row < rows:",
        *(f"        row, i{axis} = divmod(row, n{axis})" for axis in range(last - 1, 0, -1)),
        *(["        i0 = row"] if last else []),
        f"        {target}body({', '.join(texts)})",
    ]
    scope: dict[str, Any] = {"body": body, "grid": grid, "gridsize": gridsize}
    exec(compile("\n".join(lines), f"<the loop of {body.__name__}>", "exec"), scope)
    return Kernel(scope["loop"], cache=cache)


def launch(kernel: Kernel, shape: Shape, operands: Sequence[Any], stream: Any) -> None:
    rows, columns = math.prod(shape[:-1]), shape[-1]
    device = next((each.device for each in operands if isinstance(each, Array)), current_device())
    width, height = block_for(rows, columns)
    width = min(width, device._max_block_threads)
    height = min(height, device._max_block_threads // width)
    down = -(-rows // height)
    layers = -(-down // _MAX_BLOCKS_IN_Y)
    blocks = -(-columns // width), -(-down // max(layers, 1)), layers
    kernel[blocks, (width, height), stream](rows, *shape, *operands)
