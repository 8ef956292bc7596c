"""The arrays of dpnp and dpctl, and how a function of CuPy's stand-in becomes one of theirs."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from lanewise import _native
from lanewise.language.registry import as_constant
from lanewise.language.values import Value
from lanewise.runtime.devices import CPU
from lanewise.runtime.launch.arguments import Argument, describe, device_array
from lanewise.runtime.storage import layout as layouts
from lanewise.runtime.storage.view import DeviceView, integers
from lanewise.stand_ins.cupy.arrays import array as cupy
from lanewise.stand_ins.cupy.arrays import methods
from lanewise.stand_ins.cupy.arrays.crossing import Function
from lanewise.stand_ins.cupy.arrays.ufuncs import ufunc_for
from lanewise.stand_ins.dpnp import memory, queues
from lanewise.stand_ins.dpnp.queues import SyclQueue, queue_for
from lanewise.stand_ins.importer import lacks

_METHODS = """
    all any argmax argmin argsort astype choose clip compress conj conjugate copy cumprod cumsum
    diagonal dot fill flatten item max mean min nonzero partition prod put ravel repeat reshape
    round searchsorted sort squeeze std sum swapaxes take tolist trace transpose var view
    __getitem__ __setitem__
""".split()
_OF_THE_HOST = "__len__ __bool__ __int__ __float__ __complex__ __index__ __str__ __format__".split()


class Device(NamedTuple):
    """An array's `device`, which is a queue."""

    sycl_queue: SyclQueue

    @classmethod
    def create_device(cls, device: Any = None) -> Self:
        return cls(queue_for(device))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sycl_queue, name)

    def __repr__(self) -> str:
        return f"Device({self.sycl_device.filter_string})"


class UsmArray(_native.ArrayBase):
    """A launch reads `_host` without running Python."""

    __slots__ = ("__weakref__", "sycl_queue", "usm_type")
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None  # NumPy leaves an operator to us, and we refuse its arrays.
    sycl_queue: SyclQueue
    usm_type: str

    def __new__(cls, shape: Any, dtype: Any = None, *, buffer: Any = None, **options: Any) -> Self:
        """`buffer` is an array or an allocation to share, or else a USM type."""
        shape, dtype = integers("shape", shape), np.dtype(dtype)
        strides, offset = options.get("strides"), options.get("offset", 0) * dtype.itemsize
        strides = strides and [stride * dtype.itemsize for stride in strides]
        if buffer is None or isinstance(buffer, str):
            usm_type = buffer or options.get("usm_type", "device")
            queue = options.get("sycl_queue", options.get("buffer_ctor_kwargs", {}).get("queue"))
            queue, items = queue_for(options.get("device"), queue), None
        else:
            items, usm_type, queue = (
                memory.as_usm_memory(buffer),
                buffer.usm_type,
                buffer.sycl_queue,
            )
            if isinstance(buffer, UsmArray):
                offset += _native.address_of(buffer._host) - items._pointer
        host = np.ndarray(shape, dtype, items, offset, strides, options.get("order", "C"))
        return cls.over(host, queue, usm_type)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has done all."""

    @classmethod
    def over(cls, host: Any, queue: SyclQueue, usm_type: str = "device") -> Self:
        queues.validate_usm_type(usm_type, allow_none=False)
        array: Self = _native.ArrayBase.__new__(cls)
        array._host, array.sycl_queue, array.usm_type = host, queue, usm_type
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._host.shape  # type: ignore[no-any-return]

    @shape.setter
    def shape(self, shape: Any) -> None:
        self._host = self._host.reshape(shape, copy=False)

    @property
    def strides(self) -> tuple[int, ...]:
        """In items, unlike NumPy's."""
        return tuple(stride // self._host.itemsize for stride in self._host.strides)

    @property
    def device(self) -> Device:
        return Device(self.sycl_queue)

    @property
    def usm_data(self) -> memory.Memory:
        """The whole allocation, of which the array may be a part."""
        whole = self._host
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        low, high = layouts.span_of(whole)
        items = _native.bytes_at(_native.address_of(whole) + low, high - low, True, whole)
        return memory.KINDS[self.usm_type].over(items, self.sycl_queue)

    @property
    def __sycl_usm_array_interface__(self) -> dict[str, Any]:
        host = self._host
        return {
            "data": (_native.address_of(host), True),
            "shape": host.shape,
            "strides": None if host.flags.c_contiguous else self.strides,
            "typestr": f"|{host.dtype.str[1:]}",
            "offset": 0,
            "syclobj": self.sycl_queue,
            "version": 1,
        }

    def to_device(self, target: Any, /, stream: Any = None) -> Self:
        queue = queue_for(target)
        is_shared = queue.sycl_device is self.sycl_queue.sycl_device
        return self.over(self._host if is_shared else self._host.copy("K"), queue, self.usm_type)

    def __iter__(self) -> Iterator[Self]:
        rows = range(len(self._host))
        return (self.over(self._host[n, ...], self.sycl_queue, self.usm_type) for n in rows)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed; call `dpnp.asnumpy` or "
            "`dpctl.tensor.asnumpy` for a copy on the host"
        )

    def __dlpack__(self, *, stream: Any = None, **options: Any) -> Any:
        return self._host.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._host.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.over, (self._host.copy("K"), self.sycl_queue, self.usm_type)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(lacks(f"{type(self).__module__}.{type(self).__name__}.{name}"))


class usm_ndarray(UsmArray):
    __module__ = "dpctl.tensor"
    __slots__ = ()

    def __new__(cls, shape: Any, dtype: Any = None, strides: Any = None, **options: Any) -> Self:
        return super().__new__(cls, shape, dtype, strides=strides, **options)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return __import__("dpctl.tensor").tensor

    def __repr__(self) -> str:
        return "usm_nd" + repr(self._host).replace("\n", "\n" + " " * len("usm_nd"))


class ndarray(UsmArray):
    __module__ = "dpnp"
    __slots__ = ()

    def asnumpy(self) -> Any:
        return self._host.copy("K")

    def get_array(self) -> usm_ndarray:
        return usm_ndarray.over(self._host, self.sycl_queue, self.usm_type)

    _array_obj = property(get_array)  # Programs reach for it.

    def __repr__(self) -> str:
        return repr(self._host)


def _inward(value: Any, seen: list[UsmArray]) -> Any:
    if isinstance(value, UsmArray):
        seen.append(value)
        return cupy.wrap(value._host)
    if type(value) in (tuple, list):
        return type(value)(_inward(item, seen) for item in value)
    return value


def call(
    function: Function,
    kind: type[UsmArray],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    takes_any_queue: bool = False,
) -> Any:
    """Calls a function of CuPy's stand-in. Results go where keywords or else operands say."""
    device, queue, usm_type = (
        kwargs.pop(key, None) for key in ("device", "sycl_queue", "usm_type")
    )
    seen: list[UsmArray] = []
    args, kwargs = _inward(args, seen), {key: _inward(kwargs[key], seen) for key in kwargs}
    if not takes_any_queue and any(each.sycl_queue is not seen[0].sycl_queue for each in seen):
        raise queues.ExecutionPlacementError(
            "Execution placement can not be unambiguously inferred from input arguments: the "
            "arrays are of different queues"
        )
    is_placed = device is not None or queue is not None or not seen
    queue = queue_for(device, queue) if is_placed else seen[0].sycl_queue
    usm_type = usm_type or queues.get_coerced_usm_type(each.usm_type for each in seen) or "device"

    def outward(result: Any) -> Any:
        if isinstance(result, (tuple, list)):
            items = [outward(item) for item in result]
            return type(result)(*items) if hasattr(result, "_make") else type(result)(items)
        if not isinstance(result, cupy.ndarray):
            return result
        host = result._host
        for given in seen:
            if given._host is host:
                if (given.sycl_queue.sycl_device, given.usm_type) != (queue.sycl_device, usm_type):
                    host = host.copy("K")
                elif type(given) is kind and given.sycl_queue is queue:
                    return given
        return kind.over(host, queue, usm_type)

    try:
        return outward(function(*args, **kwargs))
    except (TypeError, ValueError, NotImplementedError) as error:
        message = str(error).replace("CuPy", "dpnp").replace("cupy", "dpnp")
        error.args = error.args if message == str(error) else (message,)
        raise


class Routine:
    """A function of dpnp or `dpctl.tensor`. In a kernel, it is `of_host`."""

    def __init__(
        self, name: str, function: Function, kind: type[UsmArray], of_host: Any, creates: bool
    ) -> None:
        self.__name__, self.__module__, self.of_host = name, kind.__module__, of_host
        self._function, self._kind, self._creates = function, kind, creates

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._creates and args and isinstance(args[0], np.ndarray):
            raise TypeError(f"An array must be any of supported type, but got {type(args[0])}")
        if kwargs.get("like", ...) is None:
            del kwargs["like"]
        return call(self._function, self._kind, args, kwargs, self._creates)

    def __repr__(self) -> str:
        return f"<function {self.__module__}.{self.__name__}>"


@as_constant.register(Routine)
def _in_a_kernel(routine: Routine, ctx: object) -> Value:
    return as_constant(routine.of_host or routine.__call__, ctx)


@describe.register(UsmArray)
def _as_argument(array: UsmArray) -> Argument:
    return device_array(DeviceView(array._host, CPU))


def _method(function: Function) -> Function:
    return lambda self, /, *args, **kwargs: call(function, type(self), (self, *args), kwargs)


def _set_item(self: UsmArray, key: Any, value: Any) -> None:
    """Unlike an operation, it copies from the host and from other queues."""
    if isinstance(value, (np.ndarray, list, tuple, UsmArray)):
        value = cupy.wrap(np.asarray(getattr(value, "_host", value)))
    call(operator.setitem, type(self), (self, key, value), {})


def _operators(name: str, host_ufunc: Any) -> dict[str, Function]:
    function = ufunc_for(host_ufunc)
    return {
        f"__{name}__": _method(function),
        f"__r{name}__": _method(lambda self, other: function(other, self)),
        f"__i{name}__": _method(lambda self, other: function(self, other, self)),
    }


def _members() -> dict[str, Any]:
    members: dict[str, Any] = {name: _method(getattr(cupy.ndarray, name)) for name in _METHODS}
    for name, host_ufunc in methods._OPERATORS.items():
        members |= _operators(name, host_ufunc)
    for name, one_way in (methods._COMPARISONS | methods._UNARY).items():
        members[f"__{name}__"] = _method(ufunc_for(one_way))
    for name in "T mT real imag".split():
        members[name] = property(_method(operator.attrgetter(name)))
    for name in "dtype ndim size itemsize nbytes flags".split():
        members[name] = property(operator.attrgetter(f"_host.{name}"))
    for name in "sycl_device sycl_context".split():
        members[name] = property(operator.attrgetter(f"sycl_queue.{name}"))
    for name in _OF_THE_HOST:
        members[name] = lambda self, *args, name=name: getattr(self._host, name)(*args)
    return members | {"__setitem__": _set_item, "__matmul__": _method(operator.matmul)}


for _name, _member in _members().items():
    setattr(UsmArray, _name, _member)
