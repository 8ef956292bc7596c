"""The classes of vectors and matrices, such as `lw.vec3`, and their instances on the host."""

from __future__ import annotations

import math
import operator
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lanewise import ir, limits
from lanewise.language import types as t
from lanewise.language.signatures import as_dtype

AXES = ("x", "y", "z", "w")
Shape = tuple[int, ...]


@dataclass(frozen=True, repr=False)
class SmallType(t.Type):
    """A vector or a matrix. Its parts are its components, row by row."""

    item: t.ElementType
    shape: Shape

    @cached_property
    def leaves(self) -> tuple[ir.Type, ...]:
        return self.item.leaves * math.prod(self.shape)

    @property
    def row(self) -> t.Type:
        """What one index picks."""
        return SmallType(self.item, self.shape[1:]) if self.shape[1:] else self.item

    @property
    def promoted(self) -> t.Type:
        """Where it has no rule of its own, it acts as the tuple that it is on the host."""
        return t.TupleType((self.row,) * self.shape[0])

    @property
    def host_class(self) -> type[Small]:
        # Two threads may make one at once, and only the first counts.
        return _CLASSES.get(self) or _CLASSES.setdefault(self, _new_class(self))

    def unify(self, other: t.Type) -> t.Type | None:
        if not isinstance(other, SmallType) or other.shape != self.shape:
            return None
        return SmallType(common_item([self.item, other.item]), self.shape)

    def __repr__(self) -> str:
        sizes = ("x" if max(self.shape) > 9 else "").join(map(str, self.shape))
        name = f"{'mat' if self.shape[1:] else 'vec'}{sizes}"
        return name if self.item == t.float32 else f"{name}_{self.item}"


def is_float(item: t.Type) -> bool:
    working = item.promoted or item
    return isinstance(working, t.NumberType) and working.scalar.is_float


def common_item(items: list[t.ElementType]) -> t.ElementType:
    """Integers do not widen floats."""
    common = t.unify_all([item for item in items if is_float(item)] or items)
    assert isinstance(common, t.ElementType)
    return common


def small_type(shape: tuple[Any, ...], dtype: Any) -> SmallType:
    """Checks what a user gave a factory."""
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"the sizes of a vector or matrix are integers, unlike {shape}") from None
    if min(sizes) < 1 or math.prod(sizes) > limits.MAX_COMPONENTS:
        raise ValueError(
            f"a vector or matrix has from 1 to {limits.MAX_COMPONENTS} components, "
            f"so its shape cannot be {sizes}"
        )
    item = t.element_type(as_dtype(dtype))
    if not is_float(item) and item.dtype.kind not in "iu":
        raise TypeError(f"a vector or matrix holds floats or integers, not {item}")
    return SmallType(item, sizes)


def how_to_make(type: SmallType) -> str:
    """For the message of a wrong call of its class."""
    count = math.prod(type.shape)
    pieces = f"{type.shape[0]} rows of {type.shape[1]}" if type.shape[1:] else "shorter vectors"
    return (
        f"{type} takes {count} numbers, {pieces}, one number for all components, "
        f"or an array of shape {type.shape}"
    )


class Small(NDArrayOperatorsMixin, tuple[Any, ...]):
    """On the host, a vector is a tuple of NumPy's scalars, and a matrix is a tuple of vectors."""

    __slots__ = ()
    _kernel_type: ClassVar[SmallType]
    shape: ClassVar[Shape]
    dtype: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise TypeError("a vector or matrix cannot be subclassed; put it in a dataclass")

    def __new__(cls, *components: Any) -> Self:
        pieces = [np.asarray(piece) for piece in components or (0,)]
        if any(piece.dtype.kind not in "biuf" and piece.dtype != cls.dtype for piece in pieces):
            raise TypeError(f"the components of {cls.__name__} must be real numbers")
        shapes = {piece.shape for piece in pieces}
        flat = np.concatenate([piece.astype(cls.dtype).ravel() for piece in pieces])
        if shapes == {()} and len(pieces) == 1:
            flat = flat.repeat(math.prod(cls.shape))
        if not cls.shape[1:]:
            is_in_order = all(len(shape) < 2 for shape in shapes)
        else:
            is_in_order = shapes in ({()}, {cls.shape[1:]}, {cls.shape}, {flat.shape})
        if not is_in_order or flat.size != math.prod(cls.shape):
            raise ValueError(how_to_make(cls._kernel_type))
        return cls._of(flat.reshape(cls.shape))

    @classmethod
    def _of(cls, array: Any) -> Self:
        row = cls._kernel_type.row
        rows = map(row.host_class._of, array) if isinstance(row, SmallType) else array
        return tuple.__new__(cls, rows)

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __getitem__(self, index: Any) -> Any:
        return from_array(np.asarray(self)[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(tuple(self), dtype or self.dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """As in kernels, a number takes the type of the vector. With an array, NumPy decides."""
        out = options.pop("out", ())
        if out and not isinstance(out[0], Small):  # `v += w` makes a new one.
            options["out"] = out
        operands = [_as_operand(each) for each in inputs]
        result = getattr(ufunc, method)(*operands, **options)
        has_array = "out" in options or any(isinstance(each, np.ndarray) for each in inputs)
        return result if has_array else from_array(result)

    __eq__, __ne__, __hash__ = tuple.__eq__, tuple.__ne__, tuple.__hash__

    def __lt__(self, other: Any) -> Any:
        raise TypeError("vectors and matrices have no order; compare their components")

    __le__ = __gt__ = __ge__ = __lt__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self))})"


def _as_operand(thing: Any) -> Any:
    if isinstance(thing, Small):
        return np.asarray(thing)
    return thing.item() if isinstance(thing, np.generic) else thing


def from_array(result: Any) -> Any:
    """What NumPy computed, as a vector or a matrix if it can be one."""
    is_small = isinstance(result, np.ndarray) and result.ndim in (1, 2) and result.size
    if not is_small or result.dtype.kind in "bc":
        return result
    return small_type(result.shape, result.dtype).host_class._of(result)


def _component(position: int) -> property:
    return property(operator.itemgetter(position), doc=f"Component {position}.")


class _Matrix(Small):
    __slots__ = ()

    @classmethod
    def identity(cls) -> Self:
        """The matrix with ones on its diagonal, and zeros elsewhere."""
        return cls._of(np.eye(cls.shape[0], cls.shape[1], dtype=cls.dtype))

    @property
    def T(self) -> Any:
        """The transpose."""
        return from_array(np.asarray(self).T)


_CLASSES: dict[SmallType, type[Small]] = {}


def _new_class(small: SmallType) -> type[Small]:
    is_matrix = bool(small.shape[1:])
    sizes = " by ".join(map(str, small.shape))
    kind = f"A {sizes} matrix of {small.item}" if is_matrix else f"A vector of {sizes} {small.item}"
    members: dict[str, Any] = {
        "__doc__": f"{kind}, for kernels and their launches.\n\n{how_to_make(small)}. "
        "Its `shape` and `dtype` are as an array's.",
        "__module__": __name__,
        "__slots__": (),
        "_kernel_type": small,
        "shape": small.shape,
        "dtype": small.item.dtype,
    }
    if not is_matrix:
        members |= {name: _component(n) for n, name in enumerate(AXES[: small.shape[0]])}
    return type(repr(small), (_Matrix if is_matrix else Small,), members)


def __getattr__(name: str) -> type[Small]:
    """Pickles find a class by its name, as in `mat23_float64`."""
    match = re.fullmatch(r"(?:vec(\d+)|mat(\d)(\d)|mat(\d+)x(\d+))(?:_(\w+))?", name)
    if not match:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    *sizes, dtype = match.groups()
    return small_type(tuple(int(size) for size in sizes if size), dtype or t.float32).host_class
