"""`declare_device` and `link=`: functions in CUDA C++ that Python kernels call."""

from __future__ import annotations

import io
import operator
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from lanewise.backends.cache import get_or_build
from lanewise.errors import CompileError
from lanewise.frontend.cxx.clang import Source
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.registry import Priority, overload
from lanewise.language.signatures import Signature, as_signature
from lanewise.language.values import Value
from lanewise.runtime.interop import stand_in

_SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx")
_COMPILED_SUFFIXES = (".ptx", ".cubin", ".fatbin", ".a", ".lib", ".o", ".ltoir")


class CUSource:
    """CUDA C++ in memory, for `link=`: a string, bytes, or a `StringIO` that is read late.

    `name` is what errors call it.
    """

    def __init__(
        self, data: str | bytes | io.StringIO | io.BytesIO, name: str | None = None
    ) -> None:
        if not isinstance(data, (str, bytes, io.StringIO, io.BytesIO)):
            raise TypeError(f"a CUSource takes the text of CUDA C++, not {type(data).__name__}")
        self._data, self.name = data, name

    @property
    def data(self) -> str | bytes:
        """The text, as it is now."""
        return self._data if isinstance(self._data, (str, bytes)) else self._data.getvalue()

    def _source(self) -> Source:
        data = self.data
        source = Source.of(data if isinstance(data, str) else data.decode(errors="surrogateescape"))
        return source._replace(file=f"<{self.name}, {source.file[1:]}") if self.name else source


def linkables(link: Any) -> tuple[CUSource | Source, ...]:
    """What `link=` names. Files are read now, so that a pickle holds their text."""
    items = link if isinstance(link, (list, tuple, set, frozenset)) else [link] * bool(link)
    return tuple(item if isinstance(item, CUSource) else _file(item) for item in items)


def _file(path: Any) -> Source:
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"`link` takes paths and `CUSource`s, not {path!r}")
    suffix = Path(path).suffix.lower()
    if suffix in _COMPILED_SUFFIXES:
        raise NotImplementedError(f"lanewise links CUDA C++, not compiled code such as {path}")
    if suffix not in _SOURCE_SUFFIXES:
        kind = f"extension {suffix}" if suffix else "no extension"
        raise RuntimeError(f"Don't know how to link file with {kind}; give a .cu file")
    return Source.of(Path(path))


@dataclass(frozen=True, eq=False)
class DeclaredFunction:
    """A function in CUDA C++ that kernels can call, from `cuda.declare_device`.

    `name` is its name in C++.
    """

    name: str
    _signature: Signature
    _link: tuple[CUSource | Source, ...]
    _abi: str

    @property
    def sig(self) -> Any:
        """Its signature. In a program for Numba it has Numba's types, to compare with those."""
        if not stand_in.is_replacing() or "numba.core.dispatcher" not in sys.modules:
            return self._signature
        from lanewise.language.extending.numba_types import shown

        types = self._signature.return_type or t.none, *self._signature.args
        result, *args = (shown(Value(type), False) for type in types)
        return result(*args)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"`{self.name}` is a device function: call it from a kernel")


def declare_device(
    name: str, sig: Any, link: Any = None, use_cooperative: bool = False, abi: str = "numba"
) -> DeclaredFunction:
    """An `extern "C" __device__` function of CUDA C++, for kernels to call.

    Its source is in `link`, or in the kernel's: a `.cu` file, a `CUSource`, or a list of them.
    It is `int name(Result *, arguments...)`, or with `abi="c"` it returns its result.
    `use_cooperative` has no effect, since a grid barrier is found in the source.
    """
    if abi not in ("numba", "c"):
        raise NotImplementedError(f'the calling convention is "numba" or "c", not {abi!r}')
    signature = as_signature(sig)
    if signature.return_type is None:
        raise TypeError(f'Return type is missing from {signature}; write it as in "int32(int32)"')
    return DeclaredFunction(name, signature, linkables(link), abi)


@overload(operator.call, on=(t.StaticType,), priority=Priority.HIGH)
def _call(ctx: Context, callee: Value, /, *args: Value) -> Any:
    function = callee.known("")
    if _is_from_buffer(function) and len(args) == 1:
        if not isinstance(args[0].type.bare, t.ArrayType):
            raise CompileError(f"`from_buffer` takes an array, not {args[0]}")
        return args[0]  # An array serves for a pointer, and has bounds to check.
    if not isinstance(function, DeclaredFunction):
        return NotImplemented
    from lanewise.frontend.cxx.linking import call

    linked = (*function._link, *ctx.options.link)
    sources = [each._source() if isinstance(each, CUSource) else each for each in linked]
    is_c_abi = function._abi == "c"
    return call(ctx, function.name, function._signature, is_c_abi, sources, get_or_build, args)


def _is_from_buffer(function: object) -> bool:
    """Whether it is the method of cffi's `FFI`, with which Numba's kernels make pointers."""
    owner = type(getattr(function, "__self__", None))
    return owner.__name__ == "FFI" and getattr(function, "__name__", "") == "from_buffer"
