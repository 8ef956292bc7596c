"""`vectorize` and `guvectorize`: functions of items, applied to arrays that broadcast."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.cuda.array_functions import broadcasting
from lanewise.cuda.array_functions.broadcasting import Access, Core, Shape
from lanewise.cuda.array_functions.operands import (
    as_operand,
    check_output,
    element_of,
    is_array,
    is_scalar,
    may_narrow,
    placement,
    suits,
)
from lanewise.cuda.array_functions.reduction import Reduce
from lanewise.cuda.decorators import is_function, jit
from lanewise.cuda.device_arrays.numba_arrays import for_program
from lanewise.errors import CompileError
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.registry import Priority, overload
from lanewise.language.signatures import Fit, Signature, as_signatures, fit
from lanewise.language.values import Value
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.arrays.creation import empty
from lanewise.runtime.arrays.transfer import may_overlap
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.kernel import DeviceFunction, Kernel
from lanewise.runtime.picklable import Picklable
from lanewise.runtime.streams import as_stream

_WITHOUT_EFFECT = frozenset({"target", "identity"})  # Of Numba's options.


class _Broadcaster(Picklable):
    __name__: str
    _inputs: list[Core]
    _outputs: list[Core]

    def __init__(self, function: Any, signatures: Sequence[Signature], options: Any) -> None:
        options = {name: options[name] for name in options if name not in _WITHOUT_EFFECT}
        self._restore(jit(function, device=True, **options), signatures, options)
        for signature in signatures:
            if len(signature.args) != self._parameter_count():
                raise TypeError(
                    f"`{self.__name__}` needs {self._parameter_count()} argument types, "
                    f"but its signature is {signature}"
                )
            self._body(signature)

    def _parameter_count(self) -> int:
        return len(self._inputs)

    def _state(self) -> tuple[Any, ...]:
        return self._function, self._signatures, self._options

    def _restore(
        self, function: DeviceFunction, signatures: Sequence[Signature], options: Any
    ) -> None:
        functools.update_wrapper(self, function.py_func, updated=())
        self._function, self._signatures, self._options = function, signatures, options
        self._bodies: dict[Signature, DeviceFunction] = {}
        self._kernels: dict[object, Kernel] = {}

    @property
    def nin(self) -> int:
        """The number of inputs."""
        return len(self._inputs)

    @property
    def nout(self) -> int:
        """The number of outputs."""
        return len(self._outputs)

    def _body(self, signature: Signature) -> DeviceFunction:
        """The function, compiled for this signature alone."""
        if signature not in self._bodies:
            body = DeviceFunction(self._function.py_func, [signature], self._function._options)
            self._bodies[signature] = body
            # A pickle takes the globals from `_function`.
            self._function._bindings = body._bindings | self._function._bindings
        return self._bodies[signature]

    def _output_dtypes(self, signature: Signature) -> list[np.dtype[Any]]:
        raise NotImplementedError

    def _access(self, signature: Signature, position: int) -> Any:
        """The `Access.kind` of an operand that is an array."""
        raise NotImplementedError

    @untraced
    def __call__(self, *args: Any, out: Any = None, stream: Any = 0) -> Any:
        """Gives device arrays if an argument is one, and otherwise NumPy's."""
        inputs = [as_operand(arg) for arg in args[: self.nin]]
        given = self._given_outputs(args, out)
        outputs = [as_operand(each) for each in given]
        signature = self._choose(inputs, outputs)
        cores = self._inputs + self._outputs
        shape, sizes = broadcasting.resolve(cores, [each.shape for each in inputs + outputs])
        device = next((each.device for each in inputs + outputs if isinstance(each, Array)), None)
        for position, dtype in enumerate(self._output_dtypes(signature)):
            if unknown := set(self._outputs[position]) - sizes.keys():
                raise ValueError(f"no input gives the size of axis {min(unknown)}; pass `out`")
            wanted = shape + tuple(sizes[name] for name in self._outputs[position])
            if not given:
                new = for_program(empty(wanted, dtype, device=device)) if device else None
                outputs.append(np.empty(wanted, dtype) if new is None else new)
            else:
                check_output(outputs[position], wanted, dtype)
        if given:
            inputs = [self._apart(each, outputs) for each in inputs]
        self._run(signature, shape, inputs + outputs, stream)
        if stream and not device:
            stream.synchronize()
        if given:  # An object that only describes memory gives way to an array of it.
            pairs = zip(given, outputs, strict=True)
            results = [out if hasattr(out, "shape") else for_program(ours) for out, ours in pairs]
        else:
            results = [each if device or each.ndim else each[()] for each in outputs]
        return results[0] if len(results) == 1 else tuple(results) or None

    def _given_outputs(self, args: Sequence[Any], out: Any) -> list[Any]:
        if len(args) not in (self.nin, self.nin + self.nout):
            raise TypeError(
                f"`{self.__name__}` takes {self.nin} arguments, or {self.nin + self.nout} with "
                f"its outputs, but was given {len(args)}"
            )
        if out is not None and len(args) > self.nin:
            raise ValueError("`out` is given twice: by position and by name")
        given = list(args[self.nin :])
        if out is not None:
            given = list(out) if type(out) is tuple else [out]
        if given and len(given) != self.nout:
            raise ValueError(
                f"`{self.__name__}` has {self.nout} outputs, but `out` has {len(given)}"
            )
        if not all(map(is_array, given)):
            raise TypeError("`out` must be an array, or a tuple of arrays")
        return given

    def _apart(self, operand: Any, outputs: Sequence[Any]) -> Any:
        """A copy of an input that would be overwritten before it is read."""
        source = viewed(operand)
        for target in map(viewed, outputs):
            is_in_place = isinstance(self, Ufunc) and placement(source) == placement(target)
            if not is_in_place and may_overlap(source, target):
                return operand.copy()
        return operand

    def _choose(
        self, inputs: Sequence[Any], outputs: Sequence[Any], by_value: bool = True
    ) -> Signature:
        """Arrays must convert without loss. Scalars follow them, but keep their fractions."""
        types = [t.element_type(each.dtype) for each in inputs]
        if not self._signatures:
            return Signature(None, tuple(types))

        def cost(signature: Signature) -> tuple[Fit, Fit, Fit, Fit]:
            fits = list(map(fit, types, map(element_of, signature.args)))
            scalars = [f for f, each in zip(fits, inputs, strict=True) if is_scalar(each)]
            arrays = [f for f, each in zip(fits, inputs, strict=True) if not is_scalar(each)]
            produced = map(t.element_type, self._output_dtypes(signature))
            results = map(fit, produced, (t.element_type(each.dtype) for each in outputs))
            array, scalar, result = (max(f, default=Fit.EXACT) for f in (arrays, scalars, results))
            is_refused = array > Fit.LOSSLESS or scalar >= Fit.DROPS_FRACTION
            return Fit.NONE if is_refused else Fit.EXACT, array, result, scalar

        best = min(self._signatures, key=cost)
        if cost(best)[0] is not Fit.NONE:
            return best
        narrows = functools.partial(may_narrow, casts_arrays=isinstance(self, GeneralizedUfunc))
        for signature in sorted(self._signatures, key=cost) if by_value else ():
            if all(map(narrows, inputs, map(element_of, signature.args))):
                return signature
        raise TypeError(
            f"no signature of `{self.__name__}` takes ({', '.join(map(repr, types))}) "
            f"without loss; it has {', '.join(map(repr, self._signatures))}"
        )

    def _run(self, signature: Signature, shape: Shape, operands: list[Any], stream: Any) -> None:
        cores = self._inputs + self._outputs
        arrays = [each for each in operands if each.ndim]
        if not any(cores) and all(a.shape == shape and a.flags["C_CONTIGUOUS"] for a in arrays):
            operands = [each.reshape(-1) if each.ndim else each for each in operands]
            shape = (arrays[0].size,) if arrays else ()
        shape = shape or (1,)
        accesses = []
        for position, (operand, core) in enumerate(zip(operands, cores, strict=True)):
            kind = self._access(signature, position)
            if position < self.nin:
                operand = self._converted(operand, signature.args[position])
            elif kind != "result" and not suits(operand, signature.args[position]):
                raise TypeError(
                    f"`out` must be made of {signature.args[position]}, but it holds "
                    f"{operand.dtype} with strides {operand.strides}"
                )
            if kind == "slice" and not operand.ndim:
                operand = operand.reshape(1)
            moves = tuple(size != 1 for size in operand.shape[: operand.ndim - len(core)])
            is_whole = isinstance(operand, np.generic) or (core and not moves)
            accesses.append(Access("whole") if is_whole else Access(kind, moves))
            operands[position] = operand
        key = signature, len(shape), *accesses
        if key not in self._kernels:
            cache = self._options.get("cache", True)
            body = self._body(signature)
            self._kernels[key] = broadcasting.loop_kernel(body, len(shape), accesses, cache)
        broadcasting.launch(self._kernels[key], shape, operands, stream)

    def _converted(self, operand: Any, wanted: t.Type) -> Any:
        dtype = element_of(wanted).dtype
        if is_scalar(operand):
            # By way of a Python number, an integer that does not fit raises OverflowError.
            scalar = operand[()] if operand.dtype == dtype else dtype.type(operand.item())
            return np.asarray(scalar) if isinstance(wanted, t.ArrayType) else scalar
        if suits(operand, wanted):
            return operand
        if not self._outputs:
            raise TypeError(
                f"`{self.__name__}` works in place, so it needs {wanted} itself, and cannot "
                f"convert {operand.dtype} with strides {operand.strides}"
            )
        if operand.dtype == dtype:
            return operand.copy("C")
        if isinstance(operand, Array):
            raise TypeError(
                f"`{self.__name__}` takes {wanted}, not a device array of {operand.dtype}"
            )
        return operand.astype(dtype, "C")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.__name__}>"


class Ufunc(_Broadcaster):
    """A function of numbers that applies to whole arrays, from `cuda.vectorize`.

    Call it as a NumPy ufunc. It takes `out=` and `stream=`.
    """

    def _restore(
        self, function: DeviceFunction, signatures: Sequence[Signature], options: Any
    ) -> None:
        super()._restore(function, signatures, options)
        self._inputs, self._outputs = [()] * function.py_func.__code__.co_argcount, [()]
        self._reductions: dict[Signature, Reduce] = {}

    def _output_dtypes(self, signature: Signature) -> list[np.dtype[Any]]:
        result = self._body(signature).overloads[signature.args].signature.return_type
        if not isinstance(result, t.ElementType):
            raise TypeError(f"`{self.__name__}` must return one number, not {result}")
        return [result.dtype]

    def _access(self, signature: Signature, position: int) -> Any:
        return "item" if position < self.nin else "result"

    @untraced
    def reduce(self, arg: Any, stream: Any = 0) -> Any:
        """Combines the items of a vector in any order, so the function must not depend on it."""
        items = as_operand(arg)
        if self.nin != 2 or items.ndim != 1:
            raise TypeError("`reduce` needs a function of two arguments and an array of one axis")
        if not items.size:
            raise TypeError("cannot reduce an empty array")
        signature = self._choose([items, items], [])
        if (dtype := self._output_dtypes(signature)[0]) != items.dtype:
            device = items.device if isinstance(items, Array) else None
            items = _identity()(items, out=empty(items.size, dtype, device=device))
            signature = self._choose([items, items], [])
        if signature not in self._reductions:
            self._reductions[signature] = Reduce(self._body(signature))
        result = self._reductions[signature]._shrink(items, 1, stream)
        as_stream(stream).synchronize()
        return result[0]


class GeneralizedUfunc(_Broadcaster):
    """A function of small arrays that applies to stacks of them, from `cuda.guvectorize`.

    Call it as a NumPy gufunc. `signature` is its layout, such as `"(m,n),(n)->(m)"`.
    """

    def __init__(
        self, function: Any, signatures: Sequence[Signature], layout: str, options: Any
    ) -> None:
        self._set_layout(layout)
        if not signatures:
            raise TypeError("guvectorize needs signatures, since they give the outputs' dtypes")
        for signature in signatures:
            self._check(signature)
        super().__init__(function, signatures, options)

    def _set_layout(self, layout: str) -> None:
        self.signature = layout
        self._inputs, self._outputs = broadcasting.parse_layout(layout)

    def _check(self, signature: Signature) -> None:
        if signature.return_type not in (None, t.none):
            raise TypeError(
                f"a gufunc writes to its last arguments and returns nothing: {signature}"
            )
        cores = self._inputs + self._outputs
        for position, (wanted, core) in enumerate(zip(signature.args, cores, strict=False)):
            ndim = wanted.ndim if isinstance(wanted, t.ArrayType) else 0
            is_plain_input = position < self.nin and not core and not ndim
            if ndim != (len(core) or 1) and not is_plain_input:
                raise TypeError(
                    f"argument {position + 1} of {signature} does not suit {self.signature!r}; "
                    "a scalar output is an array of one item"
                )

    def _parameter_count(self) -> int:
        return self.nin + self.nout

    def _state(self) -> tuple[Any, ...]:
        return *super()._state(), self.signature

    def _restore(
        self, function: DeviceFunction, signatures: Sequence[Signature], options: Any, *layout: str
    ) -> None:
        super()._restore(function, signatures, options)
        if layout:
            self._set_layout(*layout)

    def _output_dtypes(self, signature: Signature) -> list[np.dtype[Any]]:
        return [element_of(wanted).dtype for wanted in signature.args[self.nin :]]

    def _access(self, signature: Signature, position: int) -> Any:
        is_array = isinstance(signature.args[position], t.ArrayType)
        return "slice" if is_array and not (self._inputs + self._outputs)[position] else "item"


@overload(operator.call, on=(t.StaticType, (t.ElementType, t.ArrayType)), priority=Priority.HIGH)
def _call_in_kernel(ctx: Context, callee: Value, /, *args: Value, **kwargs: Value) -> Any:
    ufunc = callee.known("")
    if not isinstance(ufunc, Ufunc):
        return NotImplemented
    types = [arg.type for arg in args if isinstance(arg.type, t.ElementType)]
    if kwargs or not len(args) == len(types) == ufunc.nin:
        raise CompileError(f"in a kernel, {callee} takes {ufunc.nin} numbers and no arrays")
    if not ufunc._signatures:
        return ctx.call(ufunc._function, *args)
    try:
        signature = ufunc._choose([np.zeros((), type.dtype) for type in types], [], by_value=False)
    except TypeError as error:
        raise CompileError(str(error)) from None
    return ctx.call(ufunc._body(signature), *args)


@functools.cache
def _identity() -> Ufunc:
    return Ufunc(lambda item: item, [], {})


def vectorize(ftylist_or_function: Any = (), **options: Any) -> Any:
    """Makes a function of numbers apply to arrays, as a NumPy ufunc does.

    It takes signatures such as `"float32(float32, float32)"`, or none to compile for any types.
    The options are those of `cuda.jit`.
    """
    if is_function(ftylist_or_function):
        return Ufunc(ftylist_or_function, [], options)
    signatures = as_signatures(ftylist_or_function) if ftylist_or_function else []
    return lambda function: Ufunc(function, signatures, options)


def guvectorize(ftylist: Any, signature: str, **options: Any) -> Callable[[Any], GeneralizedUfunc]:
    """Makes a function of small arrays apply to stacks of them, as a NumPy gufunc does.

    `ftylist` has the signatures, outputs last. `signature` is a layout such as `"(m,n),(n)->(m)"`.
    """
    signatures = as_signatures(ftylist) if ftylist else []
    return lambda function: GeneralizedUfunc(function, signatures, signature, options)
