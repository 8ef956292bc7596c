"""Notes which of the compiler's optimisations take effect, to show that programs reach them."""

import pkgutil
from contextlib import ExitStack, contextmanager
from unittest import mock

from lanewise.ir.walk import contains


def _always(result, *args):
    return True


def _found(result, *args):
    return bool(result)


# For each, a function of the compiler, and a test of its result and its arguments.
SIGNS = {
    "combining in one cell": ("backends.cpu.combining.OneCell.add", _always),
    "combining in a table": ("backends.cpu.combining.ManyCells.add", _always),
    "stride loops": ("backends.cpu.stride_loops._Inverter.invert", _always),
    "interiors": ("backends.cpu.interiors.Interior.first_threads", _always),
    "paired rows": ("backends.cpu.paired_rows._Pairing.op", _always),
    "idle gangs": ("backends.cpu.idle_gangs._limit", _found),
    "lone waiters": ("backends.cpu.lowering.spin_in_place", lambda new, old, *_: new is not old),
    "loop checks": ("passes.loop_checks._Versioner.copy_unchecked", _always),
    "short integers": ("backends.cpu.short.guess", _found),
    "linear indices": ("backends.cpu.linear.guess", _found),
    "streaming": ("backends.cpu.streaming.streamed_stores", _found),
    "prefetching": ("backends.cpu.streaming.prefetched_loads", _found),
    "unrolling": ("passes.pipeline.unroll", _found),
    "hoisting": ("passes.hoist._is_fixed", lambda fixed, op, *_: fixed and op.name == "load"),
    "narrowing": ("backends.cpu.effects.narrow_values", _found),
    "fusing": ("passes.pipeline.fuse_multiply_add", lambda new, _: contains(new.body, {"fma"})),
    "kept calls": ("passes.pipeline.inline", lambda new, _: contains(new.body, {"call"})),
    "warps as gangs": ("backends.cpu.planner._as_warps", lambda plan, *_: plan.has_gangs),
}


@contextmanager
def watched():
    """Gives a set, which gains the name of each optimisation as it takes effect."""
    seen = set()

    def watch(name, function, is_sign):
        def watcher(*args, **kwargs):
            result = function(*args, **kwargs)
            if is_sign(result, *args):
                seen.add(name)
            return result

        return watcher

    with ExitStack() as patches:
        for name, (path, is_sign) in SIGNS.items():
            path = f"lanewise.{path}"
            patches.enter_context(
                mock.patch(path, watch(name, pkgutil.resolve_name(path), is_sign))
            )
        yield seen
