"""Pickles of kernels, device functions and ufuncs: their bytecode, and no machine code.

Stored pickles name `load`, so it must keep its module and name. A change to the functions that
it leads to, or to a `_state`, needs a new FORMAT, and `tests/release/test_stored_pickles.py` says
when a move or a change would break the pickles that users have stored.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib.util
import io
import pickle
import pkgutil
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import cloudpickle

from lanewise.language.functions import JitFunction
from lanewise.language.registry import Intrinsic
from lanewise.language.types import Type

FORMAT = 1
_VOCABULARIES = [
    f"lanewise.{name}" for name in ("cuda", "cuda.cg", "cuda.fp16", "cuda.random", "sycl")
]
_REMEMBERED = 128  # Pickles whose kernels a process keeps, compiled.


def reduce(thing: object, by_value: type[Any]) -> tuple[Any, ...]:
    """Instances of `by_value` travel as their `_state`, wherever `thing` refers to them."""
    file = io.BytesIO()
    _Pickler(file, by_value).dump(thing)
    return load, (FORMAT, platform.python_version(), importlib.util.MAGIC_NUMBER, file.getvalue())


def load(version: int, *contents: Any) -> Any:
    if version != FORMAT:
        raise pickle.UnpicklingError(
            f"this kernel was pickled in format {version}, but this lanewise reads format "
            f"{FORMAT}; use the same lanewise on both sides"
        )
    python, bytecode_version, payload = contents
    if bytecode_version != importlib.util.MAGIC_NUMBER:
        raise pickle.UnpicklingError(
            f"this kernel holds bytecode of Python {python}, which Python "
            f"{platform.python_version()} cannot read; use the same Python on both sides"
        )
    with _loading:
        return _load_once(payload)


# Each task brings a worker the same bytes again. Giving the same kernel saves compiling it again.
_load_once = functools.lru_cache(_REMEMBERED)(pickle.loads)
_loading = threading.RLock()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, by_value: type[Any]) -> None:
        super().__init__(file)
        self._names, self._by_value = dict(_public_names()), by_value

    def reducer_override(self, thing: Any) -> Any:
        if name := self._names.get(id(thing)) or _name_made_on_demand(thing):
            return pkgutil.resolve_name, (name,)
        if isinstance(thing, CodeType):  # cloudpickle drops the file's name, which errors need.
            return _code_in_file, (thing.co_filename, *self.dispatch_table[CodeType](thing))
        if isinstance(thing, Type) and dataclasses.is_dataclass(thing):  # Without what it caches.
            return type(thing), tuple(getattr(thing, f.name) for f in dataclasses.fields(thing))
        if isinstance(thing, self._by_value):
            state = thing._state()
            if isinstance(thing, JitFunction):
                state = (_as_bound(thing), *state[1:])
            # The object comes before its state, which may refer back to it.
            return _blank, (type(thing),), state, None, None, _restore
        return super().reducer_override(thing)


def _code_in_file(file: str, make: Callable[..., CodeType], args: tuple[Any, ...]) -> CodeType:
    return make(*args).replace(co_filename=file)


def _blank(cls: Any) -> Any:
    return cls.__new__(cls)


def _restore(thing: Any, state: tuple[Any, ...]) -> None:
    thing._restore(*state)


def _public_names() -> Iterator[tuple[int, str]]:
    """Intrinsics are recognised by identity, so they travel by name: a public one, which stays."""
    for module in filter(None, map(sys.modules.get, _VOCABULARIES)):
        for name in module.__all__:
            member, path = vars(module).get(name), f"{module.__name__}:{name}"
            if isinstance(member, SimpleNamespace) or _is_ours(member):
                yield id(member), path
            if isinstance(member, (SimpleNamespace, type)):  # `cuda.shared`, `cuda.atomic`.
                for inner, function in vars(member).items():
                    if isinstance(function, Intrinsic):
                        yield id(function), f"{path}.{inner}"


def _is_ours(thing: object) -> bool:
    cls = thing if isinstance(thing, type) else type(thing)
    return cls.__module__.startswith("lanewise.")


def _name_made_on_demand(thing: object) -> str | None:
    """Some modules, such as `libdevice`, do not hold their members."""
    if isinstance(thing, Intrinsic):
        name = f"lanewise.cuda:{thing.__name__}"
        with contextlib.suppress(AttributeError, ValueError):
            return name if pkgutil.resolve_name(name) is thing else None
    return None


def _as_bound(source: JitFunction) -> FunctionType:
    """The function with the globals and captured values that its first compilation saw."""
    function, code = source.py_func, source.py_func.__code__
    bound = {name: value for name, value in source._bindings.items() if isinstance(name, str)}
    cells = []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(KeyError):
            cell = CellType(bound.pop(name))
        cells.append(cell)
    copy = FunctionType(
        code, function.__globals__ | bound, function.__name__, function.__defaults__, tuple(cells)
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__qualname__, copy.__doc__ = function.__qualname__, function.__doc__
    return copy
