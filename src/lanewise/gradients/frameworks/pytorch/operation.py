"""A host function as an operator of PyTorch.

The operator takes the function's tensors, integers and floats as lists, and a key that names all
else. Its last result is a ticket: a tensor whose storage keeps the run's tape alive. Autograd saves
that like any tensor, in a compiled graph too, so the forward pass runs once and its tape is freed
with the graph.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import threading
import types
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef

from lanewise.errors import warn_user
from lanewise.gradients.frameworks.pytorch import autograd, packing, recording, tickets
from lanewise.gradients.frameworks.pytorch.memory import share_storage
from lanewise.gradients.frameworks.pytorch.packing import Layout
from lanewise.gradients.frameworks.pytorch.rehearsal import rehearse, with_symbolic_len
from lanewise.gradients.tape import Tape
from lanewise.runtime.interop import pytorch

P = ParamSpec("P")
R = TypeVar("R")

_SCHEMA = "(Tensor[] tensors, int[] wanted, SymInt[] integers, float[] floats, str key) -> Tensor[]"
_BY_VALUE = type(None), bool, int, complex, str, bytes, torch.dtype, torch.device
_NAMES: Counter[str] = Counter()


@dataclass
class _Call:
    """All of a call that the operator's arguments cannot hold."""

    key: str
    layout: Layout
    constants: tuple[Any, ...]
    latest: threading.local = field(default_factory=threading.local)  # It has the `results`.


@dataclass
class _Results:
    """How the function has nested its tensors."""

    layout: Layout
    nones: int


_CALLS: weakref.WeakValueDictionary[str, _Call] = weakref.WeakValueDictionary()
_TRACED: dict[str, _Call] = {}  # A graph may name these at any later time.
_NESTINGS = types.SimpleNamespace()


def _call_for(name: str, layout: Layout, constants: Sequence[Any]) -> _Call:
    """Equal calls get one key, which is the same in every process if the constants are plain."""
    words = (repr(each) if type(each) in _BY_VALUE else f"<{id(each)}>" for each in constants)
    key = f"{name}: {_spelled(layout)} with {', '.join(words)}"
    call = _CALLS.setdefault(key, _Call(key, layout, tuple(constants)))
    if all(type(each) in _BY_VALUE for each in constants):
        _TRACED[key] = call  # Some tracers do not show themselves.
    return call


def _call_named(key: str) -> _Call:
    if (call := _CALLS.get(key)) is None:
        raise RuntimeError(
            "this graph holds a call of a torch_op that was not traced in this process, or whose "
            f"arguments are gone; trace it again. The call is {key}"
        )
    return call


def _spelled(layout: Layout) -> str:
    if isinstance(layout, str):
        return layout
    kind, keys, items = layout
    name = kind.__name__ if kind in (tuple, list, dict) else f"<{id(kind)}>"
    return f"{name}{keys or ''}({', '.join(map(_spelled, items))})"


def _while_tracing(function: Callable[P, R]) -> Callable[P, R]:
    """`torch.compiler.assume_constant_result`, without the time that importing Dynamo takes."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@_while_tracing
def _traced_key(name: str, layout: Layout, *constants: Any) -> str:
    call = _call_for(name, layout, constants)
    _TRACED[call.key] = call
    return call.key


@_while_tracing
def _traced_results(key: str) -> str:
    """An attribute of `_NESTINGS`, since Dynamo takes no class from such a function's result."""
    results = _call_named(key).latest.results
    name = "of_" + _spelled(results.layout).encode().hex()
    vars(_NESTINGS).setdefault(name, results)
    return name


class TorchOp(CustomOpDef, Generic[P, R]):
    """What `torch_op` returns. It is called as its function is."""

    def __init__(self, function: Callable[P, R], max_bytes: int) -> None:
        self._function, self._max_bytes = function, max_bytes
        self._shapes: Callable[P, R] | None = None
        self._title = getattr(function, "__name__", type(function).__name__)
        self._overwritten: set[int] = set()  # Positions among the tensors.
        stem = "op_" + re.sub(r"\W", "_", self._title, flags=re.ASCII)
        _NAMES[stem] += 1
        super().__init__("lanewise", f"{stem}_{_NAMES[stem]}", _SCHEMA, self._run)
        autograd.implement(self, self._run)
        super().register_fake(self._rehearse)
        autograd.make_differentiable(self)
        self._operator = self._opoverload
        self._opoverload = _AsWritten(self._operator, self)
        functools.update_wrapper(self, function, updated=())

    def register_fake(self, fn: Callable[P, R], /) -> Callable[P, R]:
        """Gives the results' shapes by hand. `fn` takes the operation's arguments, with fake
        tensors, and returns empty tensors like its results."""
        self._shapes = fn
        return fn

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        layout, (tensors, integers, floats, constants) = packing.pack((args, kwargs))
        if torch.compiler.is_dynamo_compiling() and not autograd.is_transformed():
            key = _traced_key(self._name, layout, *constants)
            results = self._operator(tensors, [], integers, floats, key)
            nesting = getattr(_NESTINGS, _traced_results(key))
        else:
            results, nesting = self._call_eagerly(layout, tensors, integers, floats, constants)
        leaves = results[:-1], (), (), [None] * nesting.nones
        return packing.unpack(nesting.layout, leaves)  # type: ignore[no-any-return]

    @pytorch.untraced
    def _call_eagerly(
        self,
        layout: Layout,
        tensors: list[Tensor],
        integers: list[int],
        floats: list[float],
        constants: list[Any],
    ) -> tuple[Sequence[Tensor], _Results]:
        call = _call_for(self._name, layout, constants)
        results = autograd.apply(self._operator, tensors, integers, floats, call.key)
        return results, call.latest.results

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<torch_op {self._title}>"

    def __reduce__(self) -> str:
        return self.__qualname__  # type: ignore[attr-defined, no-any-return]

    def _flat(
        self, function: Callable[..., Any], call: _Call, integers: list[int], floats: list[float]
    ) -> Callable[[list[Tensor]], list[Tensor]]:
        """The function, from a list of tensors to a list of tensors."""

        def flat(tensors: list[Tensor]) -> list[Tensor]:
            args, kwargs = packing.unpack(call.layout, (tensors, integers, floats, call.constants))
            with torch._C._DisableAutocast():
                returned = pytorch.call_program(function, *args, **kwargs)
            layout, leaves = packing.pack(returned)
            others = leaves.integers + leaves.floats + leaves.constants
            if not leaves.tensors or any(other is not None for other in others):
                found = next((other for other in others if other is not None), returned)
                raise TypeError(
                    f"`{self._title}` must return the tensors that it has made, and it returned "
                    f"{'None' if found is None else f'a {type(found).__name__}'}"
                )
            call.latest.results = _Results(layout, len(others))
            return leaves.tensors

        return flat

    def _run(
        self,
        tensors: list[Tensor],
        wanted: list[int],
        integers: list[int],
        floats: list[float],
        key: str,
    ) -> list[Tensor]:
        function, newly_copied = self._flat(self._function, _call_named(key), integers, floats), []
        while True:
            tape = Tape(self._max_bytes) if wanted else None
            run = recording.Run(self._title, tape, tensors, wanted, self._overwritten)
            try:
                results = run.call(function)
                break
            except recording.WouldOverwrite as stop:  # From now on, that argument is a copy.
                self._overwritten.add(stop.position)
                newly_copied.append(stop.position)
        for position in newly_copied:
            if not any(share_storage(run.arguments[position], each) for each in results):
                name = self._names(_call_named(key).layout)[position]
                message = (
                    f"`{self._title}` overwrites its argument `{name}`, but the caller's tensor "
                    "does not change; return the new values, or clone the argument first"
                )
                warn_user(message, RuntimeWarning)
        return [*results, tickets.issue(run if run.tape else None)]

    def _names(self, layout: Any) -> list[str]:
        (_, _, positional), (_, keywords, named) = layout[2]
        parameters = itertools.chain(
            inspect.signature(self._function).parameters, itertools.repeat("...")
        )
        pairs = [*zip(positional, parameters, strict=False), *zip(named, keywords, strict=True)]
        return [name for pair in pairs for name in packing.tensor_names(*pair)]

    def _rehearse(
        self,
        tensors: list[Tensor],
        wanted: list[int],
        integers: list[int],
        floats: list[float],
        key: str,
    ) -> list[Tensor]:
        call = _TRACED[key] = _call_named(key)
        function = with_symbolic_len(self._shapes or self._function)
        try:
            results = rehearse(self._flat(function, call, integers, floats), tensors)
        except Exception as error:
            error.add_note(
                f"`{self._title}` was run on tensors without values, to learn the shapes of its "
                f"results. If it needs values, give the shapes with `@{self._title}.register_fake`."
            )
            raise
        return [*results, tickets.blank()]


class _AsWritten(torch._ops.OpOverload):
    """The operator, but taking the function's own arguments, as `opcheck` passes them."""

    def __init__(self, operator: Any, operation: Callable[..., Any]) -> None:
        vars(self).update(vars(operator), _op=operation)
