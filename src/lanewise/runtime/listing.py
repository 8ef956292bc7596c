"""A kernel's source with the types of its variables, for `inspect_types`."""

from __future__ import annotations

import linecache
from collections import defaultdict
from typing import Any

from lanewise.frontend.python.interpreter import ON_STORE
from lanewise.frontend.python.roots import compile_function, compile_kernel
from lanewise.frontend.python.source import PythonSource
from lanewise.language.functions import JitFunction, Options
from lanewise.language.launch_time import leaving_to_the_launch
from lanewise.language.types import Type
from lanewise.language.values import Value

_Notes = dict[int, dict[str, None]]  # By line, in order and without repeats.


def typed_source(root: JitFunction, types: tuple[Type, ...], is_kernel: bool) -> str:
    """The function, then each device function that it calls and that assigns a variable."""
    # A loop is compiled again until its types settle, so the last type at a place is the true one.
    stores: dict[tuple[Any, ...], Type] = {}

    def watch(compiler: Any, name: str, value: Value) -> None:
        if not compiler.is_library and compiler.place and name.isidentifier():
            stores[compiler, compiler.place, name] = value.type

    def compile() -> None:
        stores.clear()
        (compile_kernel if is_kernel else compile_function)(root, types, Options())

    token = ON_STORE.set(watch)
    try:
        leaving_to_the_launch(compile)
    finally:
        ON_STORE.reset(token)
    notes: dict[JitFunction, _Notes] = {root: defaultdict(dict)}
    for (compiler, place, name), type in stores.items():
        notes.setdefault(compiler.source, defaultdict(dict))[place.line][f"{name}: {type}"] = None
    name_of = PythonSource(root).parameter_name
    arguments = ", ".join(f"{name_of(n)}: {type}" for n, type in enumerate(types))
    listings = [line for function in notes for line in _listing(function, notes[function])]
    heading = f"{root.__name__}({', '.join(map(str, types))})"
    return "\n".join([heading, f"# {arguments}", *listings, ""])


def _listing(function: JitFunction, notes: _Notes) -> list[str]:
    code = function.py_func.__code__
    last = max((end for _, end, _, _ in code.co_positions() if end), default=code.co_firstlineno)
    lines = [f"# {code.co_filename}"]
    for number in range(code.co_firstlineno, last + 1):
        text = linecache.getline(code.co_filename, number).rstrip()
        note = f"  # {', '.join(notes[number])}" if number in notes else ""
        if text or note:
            lines.append(f"{number:5} {text}{note}")
    return lines
