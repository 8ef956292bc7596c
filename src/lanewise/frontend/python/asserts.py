"""The code of a function as it was written, where pytest has rewritten its `assert` statements.

What pytest makes of them builds lists and texts, and evaluates all of `a < b < c` at once. So the
file is compiled again. It may have been edited since, so rewriting it must give the code at hand.
"""

from __future__ import annotations

import ast
import linecache
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

from lanewise.errors import CompileError
from lanewise.ir import Location

_REWRITER = "@pytest_ar"  # The name under which a rewritten module imports pytest's rewriter.


def code_as_written(code: CodeType) -> CodeType:
    if _REWRITER not in code.co_names:
        return code
    file = code.co_filename
    linecache.checkcache(file)
    source = "".join(linecache.getlines(file))
    if written := _originals(source, file).get(code):
        return written
    raise CompileError(
        "pytest has rewritten an `assert` in this function, and its file has changed or gone "
        "since; run pytest again, or pass --assert=plain",
        Location(file, code.co_firstlineno, function=code.co_name),
    )


@lru_cache(maxsize=16)
def _originals(source: str, file: str) -> dict[CodeType, CodeType]:
    """By the rewritten code."""
    from _pytest.assertion.rewrite import AssertionRewritingHook, rewrite_asserts

    hooks = (hook for hook in sys.meta_path if isinstance(hook, AssertionRewritingHook))
    config = next((hook.config for hook in hooks), None)
    with warnings.catch_warnings(action="ignore"):  # The import has shown them.
        try:
            tree = ast.parse(source, file)
            plain = compile(tree, file, "exec", dont_inherit=True, optimize=0)
        except SyntaxError:
            return {}
        rewrite_asserts(tree, source.encode(), file, config)
        rewritten = compile(tree, file, "exec", dont_inherit=True)
    by_place = {_place(code): code for code in _nested(plain)}
    return {code: by_place[_place(code)] for code in _nested(rewritten) if _place(code) in by_place}


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)
