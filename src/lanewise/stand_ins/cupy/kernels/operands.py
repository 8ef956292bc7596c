"""How a generated kernel reaches its arguments: the words that a launch passes, and the C++.

A kernel walks *axes*, which are merged where every array allows it. An array arrives as the flat
memory that it spans, with an offset and a stride for each axis, in items. The code is specialised
for each operand's `Form`, so that a stride of 0 or 1 along the innermost axis is a constant.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise import _native
from lanewise.runtime.storage import layout as layouts
from lanewise.stand_ins.cupy.arrays.crossing import quiet
from lanewise.stand_ins.cupy.kernels.parameters import Dtype, Parameter, Shape, c_name

NUMBER, RAW, FLAT, WALKED = "number", "raw", "flat", "walked"


class Form(NamedTuple):
    kind: str  # A flat array's items are in the order of the walk.
    # Of a raw array, its rank and whether it is contiguous. Of a walked one, for each axis the
    # stride if the code has it as a constant, and else None.
    details: tuple[int | None, ...] = ()


def broadcast_strides(host: Any, shape: Shape) -> list[int]:
    if any(stride % host.itemsize for stride in host.strides):
        raise ValueError(f"misaligned address: {host.dtype} items have the strides {host.strides}")
    own = zip(host.shape, host.strides, strict=True)
    return [0] * (len(shape) - host.ndim) + [s // host.itemsize * (n > 1) for n, s in own]


def merge_axes(shape: Sequence[int], strides: list[list[int]]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes that walk the same items in the same order."""
    extents: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, extent in enumerate(shape):
        if extent == 1:
            continue
        pairs = list(zip(merged, strides, strict=True))
        if extents and all(new[-1] == old[axis] * extent for new, old in pairs):
            extent *= extents.pop()
            for new in merged:
                new.pop()
        extents.append(extent)
        for new, old in pairs:
            new.append(old[axis])
    return extents, merged


def spanned(host: Any) -> Any:
    """The flat memory from an array's lowest item to its highest."""
    if host.flags.c_contiguous:
        return host if host.ndim == 1 else host.ravel()
    low, high = layouts.span_of(host)
    count, start = (high - low) // host.itemsize, _native.address_of(host) + low
    return layouts.at(start, (count,), (host.itemsize,), host.dtype, host)


def _start_of(host: Any) -> int:
    """The first item's offset in what the array spans, in bytes."""
    return -layouts.span_of(host)[0]


def parts_of(number: Any, dtype: Dtype) -> tuple[Any, ...]:
    """The words of a number. They are reals, so that the native fast path can repeat the launch."""
    number = quiet().run(dtype.type, number)
    if dtype.kind == "c":
        return number.real, number.imag
    return (np.float32(number) if type(number) is np.float16 else number,)


def pass_whole(parameter: Parameter, value: Any, dtype: Dtype, words: list[Any]) -> Form:
    """Adds the words of a number, a raw array or a flat one."""
    if type(value) is not np.ndarray:
        words += parts_of(value, dtype)
        return Form(NUMBER)
    words.append(spanned(value))
    if not parameter.raw:
        return Form(FLAT)
    words += _start_of(value), value.size, *value.shape, *value.strides
    return Form(RAW, (value.ndim, value.flags.c_contiguous))


def pass_walked(host: Any, strides: Sequence[int], innermost: set[int], words: list[Any]) -> Form:
    known = tuple(
        s if axis in innermost and s in (0, 1) else None for axis, s in enumerate(strides)
    )
    words += spanned(host), _start_of(host) // host.itemsize
    words += (stride for stride, constant in zip(strides, known, strict=True) if constant is None)
    return Form(WALKED, known)


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{n}" for n in range(count)]


def unravelling(
    position: str, indices: Sequence[str], extents: Sequence[str], is_small: bool = False
) -> str:
    """Declares the indices of a position in C order. Dividing 32 bits is much the cheaper."""
    word = "unsigned" if is_small else "size_t"
    lines, rest = [], f"{word}({position})"
    for index, extent in reversed(list(zip(indices, extents, strict=True))[1:]):
        lines.append(f"const ptrdiff_t {index} = {rest} % {word}({extent});")
        rest += f" / {word}({extent})"
    return " ".join([*lines, *(f"const ptrdiff_t {index} = {rest};" for index in indices[:1])])


def indexer(name: str, size: str, extents: Sequence[str], indices: Sequence[str] = ()) -> str:
    lists = "{" + ", ".join(extents) + "}, {" + ", ".join(indices) + "}"
    return f"CIndexer<{len(extents)}> {name}{{{size}, {lists}}};"


class Operand(NamedTuple):
    parameter: Parameter
    dtype: Dtype
    form: Form

    def _names(self, stem: str, count: int) -> list[str]:
        return numbered(f"_{stem}_{self.parameter.name}_", count)

    def declarations(self) -> Iterator[str]:
        """The kernel's parameters for its words."""
        (name, *_), (kind, details) = self.parameter, self.form
        if kind == NUMBER:
            is_complex = self.dtype.kind == "c"
            part = np.dtype(self.dtype.char.lower()) if is_complex else self.dtype
            passed_as = "float" if part == np.float16 else c_name(part)
            yield from (f"{passed_as} {word}" for word in self._names("part", 1 + is_complex))
            return
        yield f"{c_name(self.dtype)} *_data_{name}"
        words = [] if kind == FLAT else [f"_start_{name}"]
        if kind == RAW:
            rank = details[0] or 0
            words += f"_size_{name}", *self._names("extent", rank), *self._names("stride", rank)
        else:
            strides = zip(self._names("stride", len(details)), details, strict=True)
            words += (word for word, constant in strides if constant is None)
        yield from (f"ptrdiff_t {word}" for word in words)

    def _array(self, name: str, is_contiguous: object, fields: Sequence[Any]) -> str:
        data, size, extents, strides = fields
        kind = f"CArray<{c_name(self.dtype)}, {len(extents)}, {int(bool(is_contiguous))}>"
        lists = "{" + ", ".join(extents) + "}, {" + ", ".join(strides) + "}"
        return f"{'const ' * self.parameter.is_const}{kind} {name}{{{data}, {size}, {lists}}};"

    def whole(self) -> str:
        """Declares a number or a raw array under the program's name for it."""
        (name, *_), (kind, details) = self.parameter, self.form
        if kind == NUMBER:
            parts = ", ".join(self._names("part", 1 + (self.dtype.kind == "c")))
            return f"const {c_name(self.dtype)} {name}({parts});"
        if kind != RAW:
            return ""
        rank, is_contiguous = details[0] or 0, details[1]
        moved = f"({c_name(self.dtype)} *)((char *)_data_{name} + _start_{name})"
        sizes = f"_size_{name}", self._names("extent", rank), self._names("stride", rank)
        return self._array(
            name, is_contiguous, [f"_data_{name}" if is_contiguous else moved, *sizes]
        )

    def _strides(self) -> list[str]:
        pairs = zip(self._names("stride", len(self.form.details)), self.form.details, strict=True)
        return [word if constant is None else str(constant) for word, constant in pairs]

    def as_raw(self, extents: Sequence[str]) -> str:
        """Declares `_raw_NAME`, by which a program may reach the whole of a walked array."""
        name, itemsize = self.parameter.name, self.dtype.itemsize
        if self.form.kind == FLAT:
            steps = [" * ".join([str(itemsize), *extents[n + 1 :]]) for n in range(len(extents))]
            return self._array(f"_raw_{name}", True, [f"_data_{name}", "_size", extents, steps])
        strides = [f"{stride} * {itemsize}" for stride in self._strides()]
        fields = [f"_data_{name} + _start_{name}", "_size", extents, strides]
        return self._array(f"_raw_{name}", False, fields) if self.form.kind == WALKED else ""

    def item(self, position: str, indices: Sequence[str]) -> str:
        """Declares the current item under the program's name for it."""
        name = self.parameter.name
        if self.form.kind == WALKED:
            terms = map("{} * {}".format, indices, self._strides())
            position = " + ".join([f"_start_{name}", *terms])
        elif self.form.kind != FLAT:
            return ""
        const = "const " * self.parameter.is_const
        return f"{const}{c_name(self.dtype)} &{name} = _data_{name}[{position}];"


def heading(operands: Sequence[Operand], preamble: str, program: str) -> str:
    """Headers take most of Clang's time, so only those are included that the text may need."""
    letters = {
        each.parameter.ctype: each.dtype for each in operands if each.parameter.dtype is None
    }
    typedefs = "".join(f"typedef {c_name(dtype)} {letter};\n" for letter, dtype in letters.items())
    text = " ".join([preamble, program, *(c_name(each.dtype) for each in operands)])
    may_need_any = "#include" in text
    lines = (
        []
        if may_need_any or re.search("float16|half", text)
        else ["#define __LW_CUPY_WITHOUT_HALVES"]
    )
    if may_need_any or re.search("complex|thrust", text):
        lines.append("#include <cupy/complex.cuh>")
    lines += "#include <cupy/atomics.cuh>", "#include <cupy/math_constants.h>"
    return "\n".join([*lines, typedefs + preamble])
