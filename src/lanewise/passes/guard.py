"""What passes and back ends run inside, so that a fault of ours is reported at the user's line."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise import environment, ir
from lanewise.errors import CompileError
from lanewise.ir.depth import room_to_recurse
from lanewise.ir.walk import functions, operations
from lanewise.passes import driver

# Their subclasses, such as `LaunchError`, are raised on purpose.
_EXACT_FAULTS = (TypeError, ValueError, RuntimeError, NotImplementedError)
_FAULTS = (ArithmeticError, AssertionError, AttributeError, LookupError, NameError, StopIteration)


@contextmanager
def compiling(function: ir.Function) -> Iterator[None]:
    driver.settings()  # A bad name is refused even if the code is in the disk cache.
    with room_to_recurse():
        try:
            yield
        except RecursionError:
            reason = "the kernel is nested too deeply to compile"
            raise CompileError(reason, _first_line(function)) from None
        except Exception as error:
            if not isinstance(error, _FAULTS) and type(error) not in _EXACT_FAULTS:
                raise
            environment.check()  # A bad setting is the user's to mend.
            summary = str(error).partition("\n")[0]
            raise CompileError(
                f"lanewise could not compile `{function.name}`, through a fault of its own "
                f"({type(error).__name__}: {summary})",
                _line_at_fault(error) or _first_line(function),
            ) from error


def _line_at_fault(error: Exception) -> ir.Location | None:
    """That of the statement which the innermost frame was working on."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for value in frame.f_locals.values():
            if isinstance(value, (ir.Op, ir.Break, ir.Loop)) and value.loc:
                return value.loc
    return None


def _first_line(root: ir.Function) -> ir.Location | None:
    ops = (op for function in reversed(functions(root)) for op in operations(function.body))
    lines = (op.loc for op in ops if op.loc)
    return next(lines, None)
