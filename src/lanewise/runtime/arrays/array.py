"""`lw.Array`: an array on a device. `creation.py` makes them."""

from __future__ import annotations

import operator
import pickle
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lanewise.backends.device import Device
from lanewise.runtime import recording
from lanewise.runtime.devices import CPU, SCOPE, as_device
from lanewise.runtime.interop.pytorch import note_write, untraced
from lanewise.runtime.launch import arguments
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.layout import NDArray
from lanewise.runtime.storage.view import (
    DeviceView,
    allocate,
    is_foreign,
    refuse_masked,
    storable,
    stream_for,
)

_PICKLE_FORMAT = 1


class Array(DeviceView):
    """An array in a device's memory.

    Make one with `empty`, `zeros`, `asarray`, `from_dlpack` or `cuda.to_device`. Slices are views,
    as in NumPy. It has no arithmetic: for that, use a kernel or `np.asarray(array)`. A method's
    `stream` is the array's own unless one is given.
    """

    __module__ = "lanewise"
    __slots__ = ()
    # The classes of its views and copies, and of an item with fields.
    _array_class: ClassVar[type[Array]]
    _record_class: ClassVar[type[Array]]

    # Views

    def _viewed(self, layout: NDArray, stream: Any = 0) -> Array:
        return self._array_class(layout, self._device, self._handle, self._on(stream))

    def bind(self, stream: Any = 0) -> Array:
        """A view whose own stream is `stream`."""
        stream = stream_for(self._device, stream)
        return type(self)(self._layout, self._device, self._handle, stream)

    @untraced
    def transpose(self, *axes: Any) -> Array:
        """A view with the axes in the given order, by default reversed."""
        return self._viewed(self._layout.transpose(*axes))

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return self.transpose()

    @untraced
    def squeeze(self, axis: int | tuple[int, ...] | None = None, stream: Any = 0) -> Array:
        """A view without the axes of extent 1, or without those that `axis` names."""
        return self._viewed(self._layout.squeeze(axis), stream)

    @untraced
    def view(self, dtype: Any = None) -> Array:
        """The same bytes as another dtype."""
        return self._viewed(self._layout.view(self.dtype if dtype is None else storable(dtype)))

    @untraced
    def reshape(self, *shape: Any, order: str = "C") -> Array:
        """A view if the strides allow one, else a copy, as in NumPy."""
        order = layouts.order_for(self._layout, order)
        layout: Any = self._layout
        try:
            return self._viewed(layout.reshape(*shape, order=order, copy=False))
        except ValueError:
            np.broadcast_to(0, self.shape).reshape(*shape)  # Raises if the size is wrong.
        return self.copy(order).reshape(*shape, order=order)

    @untraced
    def ravel(self, order: str = "C", stream: Any = 0) -> Array:
        """The items along one contiguous axis: a view if they lie so already, else a copy."""
        order = layouts.order_for(self._layout, order)
        is_ready = self.flags[f"{order}_CONTIGUOUS"]
        return (self if is_ready else self.copy(order, stream)).reshape(-1, order=order)

    def split(self, section: int, stream: Any = 0) -> Iterator[Array]:
        """Views of `section` rows each. The last may be shorter."""
        if section < 1:
            raise ValueError(f"a section must have at least one item, not {section}")
        whole = self.bind(self._on(stream))
        return (whole[start : start + section] for start in range(0, len(self), section))

    # Items

    def __len__(self) -> int:
        return len(self._layout)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @untraced
    def getitem(self, key: Any, stream: Any = 0) -> Any:
        """`array[key]`: a view, or a NumPy scalar if the key picks one item."""
        view, is_item = layouts.select(self._layout, key)
        if not is_item:
            return self._viewed(view, stream)
        if view.dtype.names:
            return self._record_class(view, self._device, self._handle, self._on(stream))
        is_at_hand = self._host is not None and not SCOPE.get().is_recorded
        return (view if is_at_hand else _fetch_number(self._viewed(view), stream))[()]

    @untraced
    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        """`array[key] = value`, with NumPy's broadcasting and casts."""
        view, is_item = layouts.select(self._layout, key)
        note_write(view)
        if SCOPE.get().is_recorded and _assign_by_launch(self._viewed(view, stream), value):
            return
        if self._host is not None:
            view[() if is_item else ...] = _for_numpy(value, stream)
        else:
            from lanewise.runtime.arrays.transfer import assign

            stream = self._on(stream)
            source = viewed(value, stream) if is_foreign(value) else value
            assign(self._viewed(view), source, stream)

    __getitem__ = getitem
    __setitem__ = setitem

    @untraced
    def fill(self, value: Any, stream: Any = 0) -> None:
        """Sets every item to one value."""
        item = np.zeros((), self.dtype)
        item[()] = _for_numpy(value, stream)
        Array.setitem(self, ..., item, stream)

    @untraced
    def item(self) -> Any:
        """The only item, as a Python object."""
        return _fetch_number(self).item()

    @untraced
    def tolist(self) -> Any:
        """The items as nested lists of Python objects."""
        return self._fetch().tolist()

    def __eq__(self, other: object) -> bool:
        """Python's own answer to `array == 0` would be False, whatever the items."""
        if isinstance(other, (int, float, complex, list)):
            raise TypeError("an lw.Array does not compare its items; compare np.asarray(array)")
        return NotImplemented

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return bool(self._fetch())

    def __int__(self) -> int:
        return int(self._fetch())

    def __float__(self) -> float:
        return float(_fetch_number(self))

    def __complex__(self) -> complex:
        return complex(_fetch_number(self))

    # Copies

    def _fetch(self, stream: Any = 0) -> NDArray:
        """The items in host memory: the array's own if it is there."""
        if self._host is not None:
            return self._layout
        from lanewise.runtime.arrays.transfer import download

        return download(self, self._on(stream))

    @untraced
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if self._host is not None:
            return np.array(self._layout.view(), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"an array on {self._device} cannot reach NumPy without a copy")
        return np.asarray(self._fetch(), dtype)

    @untraced
    def copy(self, order: str = "K", stream: Any = 0) -> Array:
        """A compact copy on the same device. "K" picks the nearer of "C" and "F"."""
        keeps = str(order).strip().upper() == "K"
        chosen = layouts.order_of(self._layout) if keeps else layouts.order_for(self._layout, order)
        return self._copied(self._device, chosen, self._on(stream))

    def to_device(self, device: Device | str, /, *, stream: Any = 0) -> Array:
        """The array on another device, or itself if it is there already."""
        device = as_device(device)
        if str(device) == str(self._device):
            return self
        return self._copied(device, layouts.order_of(self._layout), stream)

    def _copied(self, device: Device, order: layouts.Order, stream: Any) -> Array:
        result = allocate(self._array_class, self.shape, self.dtype, device, order, stream=stream)
        result.setitem(..., self, stream)
        return result

    @untraced
    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """A NumPy copy: `ary` if it is given, else a new array."""
        if ary is None and not SCOPE.get().is_recorded:
            return self._layout.copy("K") if self._host is not None else self._fetch(stream)
        return _copy_to_numpy(self, ary, stream)

    @untraced
    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """Overwrites this array with one of the same shape and dtype, from any device."""
        source = viewed(ary, self._on(stream))
        _check_copy(self._layout, source._layout)
        self.squeeze().setitem(..., source.squeeze(), stream)

    # Exchange

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device._dlpack_device

    @untraced
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from lanewise.runtime.interop.producer import to_capsule

        return to_capsule(self, stream, max_version, dl_device, copy, _copy_to)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from lanewise.runtime.interop.producer import cuda_array_interface

        return cuda_array_interface(self)

    if not TYPE_CHECKING:  # A type checker would let any misspelt name pass.

        def __getattr__(self, name: str) -> Any:
            """The stand-in's interface depends on who asks, which a property is not told."""
            if name != "__cuda_array_interface__":
                return object.__getattribute__(self, name)
            from lanewise.runtime.interop.producer import stand_in_interface

            return stand_in_interface(self, name, sys._getframe(1))

    @property
    def _numba_type_(self) -> Any:
        """What `numba.typeof` gives."""
        if (numba := sys.modules.get("numba")) is None:
            raise AttributeError("an array has a type of Numba's only once that is imported")
        type = numba.typeof(self._layout)
        return type.dtype if isinstance(self, Record) else type

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Array:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        order = layouts.order_of(self._layout)
        return _unpickle, (_PICKLE_FORMAT, self._fetch(), order, str(self._device))

    def __repr__(self) -> str:
        return _text_of(self)


class Record(Array):
    """One item of an array with fields. It is a view, so setting a field changes the array."""

    __slots__ = ()

    def getitem(self, key: Any, stream: Any = 0) -> Any:
        field = super().getitem(self._name(key), stream)
        return field if not isinstance(field, Array) or field.ndim else Array.getitem(field, ())

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        super().setitem(self._name(key), value, stream)

    __getitem__ = getitem
    __setitem__ = setitem

    def __len__(self) -> int:
        return len(self.dtype.names or ())

    def _copied(self, device: Device, order: layouts.Order, stream: Any) -> Any:
        return super()._copied(device, order, stream)[()]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._viewed(self._layout), ())

    def _name(self, key: Any) -> Any:
        return (self.dtype.names or ())[key] if isinstance(key, (int, np.integer)) else key


Array._array_class, Array._record_class = Array, Record


@arguments.describe.register(Record)
def _record_argument(record: Record) -> arguments.Argument:
    return arguments.as_record(arguments.device_array(record))


def viewed(thing: Any, stream: Any = None) -> Array:
    """Any array as an `Array` where it is, without a copy, and ready for use on `stream`.

    Its dtype is not checked, so it is for copying from.
    """
    if isinstance(thing, Array):
        return thing
    if is_foreign(thing):
        from lanewise.runtime.interop.consumer import consume

        return consume(thing, stream).view._as(Array)
    refuse_masked(thing)
    return Array(np.asarray(thing).view(), CPU)


def _copy_to(array: Array, device: Device) -> Array:
    return array.copy() if device is array.device else array.to_device(device)


def _unpickle(version: int, *state: Any) -> Array:
    """Stored pickles name this function, so it stays here."""
    if version != _PICKLE_FORMAT:
        raise pickle.UnpicklingError(
            f"this array was pickled in format {version}, but this lanewise reads format "
            f"{_PICKLE_FORMAT}; use the same lanewise on both sides"
        )
    host, order, device = state
    return Array(host, CPU)._copied(as_device(device), order, None)


def _fetch_number(array: Array, stream: Any = 0) -> NDArray:
    recording.note_number(array)
    return array._fetch(stream)


def _text_of(array: Array) -> str:
    items = np.array2string(array._fetch(), separator=", ", prefix="lw.Array(")
    is_evident = 0 < array.size <= np.get_printoptions()["threshold"]
    shape = "" if is_evident else f", shape={array.shape}"
    return f"lw.Array({items}{shape}, dtype={array.dtype}, device={array._device})"


def _assign_by_launch(target: Array, value: Any) -> bool:
    """Says whether it could."""
    from lanewise.runtime.arrays import recorded

    is_array = isinstance(value, (np.ndarray, Array)) or is_foreign(value)
    stream = target._stream or getattr(value, "_stream", None)
    source = viewed(value if is_array else np.array(value, target.dtype), stream)
    if can_assign := recorded.can_assign(target, source):
        recorded.assign(target, source, stream)
    return can_assign


def _for_numpy(value: Any, stream: Any) -> Any:
    """A value as NumPy can assign it. Python's own are left for NumPy to check."""
    if isinstance(value, np.ndarray) or not (isinstance(value, Array) or is_foreign(value)):
        return value
    return viewed(value)._fetch(stream)


def _copy_to_numpy(array: Array, ary: Any, stream: Any) -> Any:
    if ary is None:
        ary = np.empty(array.shape, array.dtype, layouts.order_of(array._layout))
    if not isinstance(ary, (np.ndarray, np.void)):
        raise TypeError(f"copy_to_host fills a NumPy array, not a {type(ary).__name__}")
    host = np.asarray(ary)  # A view, of a record too.
    _check_copy(host, array._layout)
    note_write(host)
    if SCOPE.get().is_recorded:
        if array.size == 1:  # That is how an algorithm fetches its result.
            recording.note_number(array)
        if _assign_by_launch(viewed(host).squeeze(), array.squeeze(stream=stream)):
            return ary
    if array._host is not None:
        np.copyto(host.squeeze(), array._layout.squeeze())
    else:
        from lanewise.runtime.arrays.transfer import download

        download(array.squeeze(), array._on(stream), host.squeeze())
    return ary


def _check_copy(target: NDArray, source: NDArray) -> None:
    if target.dtype.newbyteorder("=") != source.dtype.newbyteorder("="):
        raise TypeError(
            f"cannot copy {source.dtype} to {target.dtype}: the dtypes must be the same"
        )
    if target.squeeze().shape != source.squeeze().shape:
        raise ValueError(f"cannot copy shape {source.shape} to shape {target.shape}")
