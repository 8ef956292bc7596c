"""Runs each pass of the catalogue, and skips, times, dumps or verifies it as the settings ask.

A pass that rewrites the IR goes through `run`. A choice made elsewhere asks `allows` first. Either
calls `count` where it takes effect, so that a test can tell that it did.
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Concatenate, NamedTuple, ParamSpec

from lanewise import environment, ir
from lanewise.passes.catalogue import Kind, Pass

_Rest = ParamSpec("_Rest")
_counts: ContextVar[Counter[Pass] | None] = ContextVar("counts", default=None)


class Settings(NamedTuple):
    skipped: tuple[Pass, ...]  # In the catalogue's order, so that it can be part of a key.
    dumped: tuple[Pass, ...]
    is_timed: bool
    is_verified: bool


def settings() -> Settings:
    """Raises ValueError for a name that its setting does not take."""
    return _parse(environment.skipped_passes(), environment.dump_stages(), environment.verify())


@cache
def _parse(skip: Sequence[str], dump: Sequence[str], is_verified: bool) -> Settings:
    optional = [str(each) for each in Pass if each.kind is not Kind.REQUIRED]
    rewriting = [each for each in Pass if each.kind is not Kind.CHOICE]
    for word in skip:
        is_required = word in map(str, Pass) and word not in optional
        reason = f"correctness needs {word}, so " if is_required else ""
        environment.one_of(word, optional, f"{reason}each name in LANEWISE_SKIP")
    stages = [*environment.DUMP_STAGES, "all", "passes", "times", *map(str, rewriting)]
    for word in dump:
        environment.one_of(word, stages, "each stage in LANEWISE_DUMP")
    return Settings(
        skipped=tuple(each for each in Pass if str(each) in skip),
        dumped=tuple(each for each in rewriting if str(each) in dump or "passes" in dump),
        is_timed="times" in dump,
        is_verified=is_verified,
    )


def allows(which: Pass) -> bool:
    """It reads the environment, so ask once for a function and not for each operation."""
    return which not in settings().skipped


def run(
    which: Pass,
    rewrite: Callable[Concatenate[ir.Function, _Rest], ir.Function],
    function: ir.Function,
    *args: _Rest.args,
    **kwargs: _Rest.kwargs,
) -> ir.Function:
    """What `rewrite` makes of the function, or the function itself if the pass is skipped."""
    chosen = settings()
    if which in chosen.skipped:
        return function
    start = time.perf_counter()
    result = rewrite(function, *args, **kwargs)
    if chosen.is_timed:
        milliseconds = 1000 * (time.perf_counter() - start)
        print(f"{function.name}: {which} took {milliseconds:.2f} ms", file=sys.stderr)
    if which in chosen.dumped:
        print(f"---- {function.name}: {which} ----\n{ir.to_text(result)}", file=sys.stderr)
    if chosen.is_verified and (result is not function or which is Pass.DEAD_CODE):
        try:
            ir.verify(result)
        except ir.InvalidIR as error:
            raise ir.InvalidIR(f"after the pass {which}, {error}") from None
    return result


def count(which: Pass) -> None:
    """Notes that the optimisation has just taken effect."""
    if (counts := _counts.get()) is not None:
        counts[which] += 1


@contextmanager
def counting() -> Iterator[Counter[Pass]]:
    """Gives how often each optimisation has taken effect, in what this thread compiles inside."""
    counts = Counter[Pass]()
    token = _counts.set(counts)
    try:
        yield counts
    finally:
        _counts.reset(token)
