"""A host function as an operation of JAX: a callback with a custom gradient.

JAX passes only arrays from a forward pass to its backward pass, and does not say when it drops
them. So recent tapes wait here under a number, and a backward pass whose tape is gone runs the
function again.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from lanewise import limits
from lanewise.gradients.frameworks.jax.marks import LostGradient, MarkedRehearsal
from lanewise.gradients.frameworks.launches import Rehearsal
from lanewise.gradients.tape import Tape
from lanewise.runtime.arrays.array import Array, viewed
from lanewise.runtime.devices import SCOPE, ScopeChange
from lanewise.runtime.recording import Recording, Shown
from lanewise.runtime.storage.layout import NDArray

Function = Callable[..., Any]
Shapes = tuple[jax.ShapeDtypeStruct, ...]

_PLAIN = type(None), bool, int, float, complex, str  # What was learnt for these stays true.


def operation_of(function: Function, results: Function | None, max_bytes: int) -> Function:
    @functools.lru_cache(64, typed=True)
    def call_for(tree: Any, shapes: Shapes, *others: Any) -> _Call:
        return _Call(function, results, max_bytes, tree, shapes, others)

    @functools.wraps(function)
    def operation(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        arrays = [leaf for leaf in leaves if _is_array(leaf)]
        others = [None if _is_array(leaf) else _without_arrays(leaf) for leaf in leaves]
        shapes = tuple(map(_shape_of, arrays))
        is_plain = all(type(each) in _PLAIN or callable(each) for each in others)
        return (call_for if is_plain else call_for.__wrapped__)(tree, shapes, *others)(arrays)

    return operation


def _is_array(leaf: object) -> bool:
    is_numeric = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"
    return is_numeric or isinstance(leaf, jax.Array)


def _without_arrays(leaf: Any) -> Any:
    is_dataclass = dataclasses.is_dataclass(leaf) and not isinstance(leaf, type)
    for field in dataclasses.fields(leaf) if is_dataclass else ():
        if isinstance(getattr(leaf, field.name), jax.Array):
            raise TypeError(
                f"JAX does not see the arrays in a {type(leaf).__name__}; decorate that class with "
                "`jax.tree_util.register_dataclass`"
            )
    return leaf


def _shape_of(array: Any) -> jax.ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    return jax.ShapeDtypeStruct(array.shape, dtype)  # type: ignore[no-untyped-call]


def _is_traced(arrays: Sequence[Any]) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


class _Run(NamedTuple):
    tape: Tape
    arguments: list[NDArray]
    results: list[Any]

    @property
    def nbytes(self) -> int:
        return int(self.tape.nbytes + sum(each.nbytes for each in self.arguments + self.results))


class _ForShapes(Rehearsal):
    def _record_launch(self, launch: Shown, run: Callable[[], None]) -> None:
        if _is_traced(jax.tree.leaves((launch.args, launch.kwargs))):
            raise TypeError(
                f"`{launch.variants.source.name}` is given a value that JAX is tracing, from "
                "outside the operation; pass it to the operation as an argument"
            )
        super()._record_launch(launch, run)


class _Shelf:
    """The runs that wait for their backward pass. The oldest go when they take too much room."""

    def __init__(self) -> None:
        self._runs: dict[int, tuple[_Run, int]] = {}
        self._numbers, self._nbytes, self._lock = itertools.count(1), 0, threading.Lock()

    def put(self, run: _Run) -> int:
        with self._lock:
            number, size = next(self._numbers) % 2**32, run.nbytes
            while self._runs and (
                self._nbytes + size > limits.MAX_WAITING_TAPE_BYTES
                or len(self._runs) >= limits.MAX_WAITING_TAPES
            ):
                self._nbytes -= self._runs.pop(next(iter(self._runs)))[1]
            self._runs[number] = run, size
            self._nbytes += size
            return number

    def take(self, number: int) -> _Run | None:
        with self._lock:
            run, size = self._runs.pop(number, (None, 0))
            self._nbytes -= size
            return run


_SHELF = _Shelf()


class _Call:
    """The function for arguments of certain shapes. `others` has None in each array's place."""

    def __init__(
        self,
        function: Function,
        results: Function | None,
        max_bytes: int,
        tree: Any,
        shapes: Shapes,
        others: Sequence[Any],
    ) -> None:
        self._function, self._results, self._tree = function, results, tree
        self._shapes, self._others, self._max_bytes = shapes, others, max_bytes
        self._name = getattr(function, "__name__", type(function).__name__)
        self._checked: set[tuple[bool, ...]] = set()
        self._differentiable = jax.custom_vjp(self._value)
        self._differentiable.defvjp(self._forward, self._backward, symbolic_zeros=True)

    def __call__(self, arrays: list[Any]) -> Any:
        if _is_traced(arrays):
            return jax.tree.unflatten(self._promised[1], self._differentiable(*arrays))
        with Recording():
            results, tree = self._run(self._copies(arrays))
        return jax.tree.unflatten(tree, [jax.numpy.array(np.asarray(each)) for each in results])

    # On the host

    def _copies(self, arrays: Sequence[Any]) -> list[NDArray]:
        """JAX's own memory must not change, and is ours only until a callback returns."""
        pairs = zip(arrays, self._shapes, strict=True)
        return [np.array(array, shape.dtype, order="C") for array, shape in pairs]

    def _apply(self, function: Function, arrays: Sequence[Any]) -> tuple[list[Any], Any]:
        supply = iter(arrays)
        leaves = [next(supply) if other is None else other for other in self._others]
        args, kwargs = jax.tree.unflatten(self._tree, leaves)
        with jax.core.eval_context():  # A rehearsal may be inside a trace, but a true run is not.
            return jax.tree.flatten(function(*args, **kwargs))

    def _run(self, arrays: Sequence[NDArray]) -> tuple[list[Any], Any]:
        results, tree = self._apply(self._function, arrays)
        for result in results or [None]:
            if not isinstance(result, (np.ndarray, np.generic, Array)):
                raise TypeError(
                    f"`{self._name}` must return the NumPy arrays or lw.Arrays that it has made, "
                    f"and it returned {'None' if result is None else f'a {type(result).__name__}'}"
                )
        return results, tree

    def _record(self, arrays: Sequence[Any]) -> _Run:
        tape, arguments = Tape(self._max_bytes), self._copies(arrays)
        with Recording(tape):
            return _Run(tape, arguments, self._run(arguments)[0])

    def _as_promised(self, results: list[Any]) -> list[NDArray]:
        promised, found = self._promised[0], tuple(map(_shape_of, results))
        if found != promised:
            raise ValueError(
                f"`{self._name}` returned {found} where {promised} was expected; the shapes of its "
                "results must not depend on its arrays' values"
            )
        return [np.asarray(each, shape.dtype) for each, shape in zip(results, found, strict=True)]

    # Rehearsals

    def _zeros(self, rehearsal: Rehearsal) -> list[NDArray]:
        zeros = [np.zeros(shape.shape, shape.dtype) for shape in self._shapes]
        for array in zeros:
            rehearsal.add_unknown(array)
        return zeros

    @functools.cached_property
    def _promised(self) -> tuple[Shapes, Any]:
        if self._results:
            results, tree = self._apply(self._results, self._shapes)
            return tuple(map(_shape_of, results)), tree
        rehearsal = _ForShapes()
        try:
            with Recording(rehearsal), np.errstate(all="ignore"):
                results, tree = self._run(self._zeros(rehearsal))
        except Exception as error:
            error.add_note(
                f"`{self._name}` was run on zeros, to learn the shapes of its results. If it needs "
                "true values, give the shapes with `jax_op(results=...)`."
            )
            raise
        return tuple(map(_shape_of, results)), tree

    def _check_host_code(self, wanted: tuple[bool, ...]) -> None:
        marked = self._rehearse_with_marks(wanted)
        if marked.plain_nans.total():
            for what in marked.plain_nans - self._rehearse_with_marks(()).plain_nans:
                marked.refuse(what)
        self._checked.add(wanted)

    def _rehearse_with_marks(self, is_marked: Sequence[bool]) -> MarkedRehearsal:
        rehearsal = MarkedRehearsal(self._name)
        arrays = self._zeros(rehearsal)
        for array in itertools.compress(arrays, is_marked):
            rehearsal.mark(viewed(array))
        try:
            with Recording(rehearsal), np.errstate(all="ignore"):
                for result in self._run(arrays)[0]:
                    rehearsal.check(viewed(result), "a result")
        except LostGradient:
            raise
        except Exception:  # It cannot go on with NaNs. A true fault will show in the true run.
            pass
        return rehearsal

    # As JAX sees it

    def _value(self, *arrays: Any) -> Any:
        def run(*arrays: Any) -> list[NDArray]:
            return self._as_promised(self._run(self._copies(arrays))[0])

        return _on_the_host(run, self._promised[0], arrays)

    def _forward(self, *primals: Any) -> Any:
        arrays, wanted = [each.value for each in primals], tuple(each.perturbed for each in primals)
        if wanted not in self._checked:
            self._check_host_code(wanted)

        def run(*arrays: Any) -> list[Any]:
            recorded = self._record(arrays)
            return [*self._as_promised(recorded.results), np.uint32(_SHELF.put(recorded))]

        *results, ticket = _on_the_host(run, (*self._promised[0], _shape_of(np.uint32(0))), arrays)
        return results, (_Static(wanted), ticket, arrays)

    def _backward(self, residuals: Any, seeds: Sequence[Any]) -> tuple[Any, ...]:
        static, ticket, arrays = residuals
        wanted = static.value
        is_seeded = [
            not isinstance(seed, SymbolicZero) and seed.dtype != jax.dtypes.float0 for seed in seeds
        ]

        def run(ticket: Any, *rest: Any) -> list[NDArray]:
            arrays, seeds = rest[: len(wanted)], rest[len(wanted) :]
            tape, arguments, results = _SHELF.take(int(ticket)) or self._record(arrays)
            outputs = [viewed(each) for each in itertools.compress(results, is_seeded)]
            inputs = list(itertools.compress(arguments, wanted))
            # For complex numbers, JAX's gradient is the conjugate of ours.
            conjugates = [seed.conj() for seed in seeds]
            found = tape.gradient(outputs, inputs, conjugates, allow_unused=True)
            return [np.asarray(each).conj() for each in found]

        given = [ticket, *arrays, *itertools.compress(seeds, is_seeded)]
        found = iter(_on_the_host(run, tuple(itertools.compress(self._shapes, wanted)), given))
        return tuple(next(found) if flag else None for flag in wanted)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    value: tuple[bool, ...]


def _on_the_host(function: Function, shapes: Shapes, arrays: Sequence[Any]) -> list[Any]:
    scope = SCOPE.get()  # JAX may call back on another thread.

    def call(*arrays: Any) -> list[Any]:
        with ScopeChange(None, **scope._asdict()), Recording():
            return list(function(*map(np.asarray, arrays)))

    if not _is_traced(arrays):
        return [jax.numpy.array(each) for each in call(*arrays)]

    @jax.custom_jvp
    def callback(*arrays: Any) -> Any:
        return jax.pure_callback(call, list(shapes), *arrays, vmap_method="sequential")

    callback.defjvp(_refuse_differentiation)
    return list(callback(*arrays))


def _refuse_differentiation(*args: Any) -> NoReturn:
    raise NotImplementedError("a jax_op has no second derivative and no forward mode")
