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
    "combining in one cell": ("backends.cpu.codegen.privatisation.OneCell.add", _always),
    "combining in a table": ("backends.cpu.codegen.privatisation.ManyCells.add", _always),
    "stride loops": ("backends.cpu.transforms.interchange._Inverter.invert", _always),
    "interiors": ("backends.cpu.codegen.index_sets.Interior.first_threads", _always),
    "paired rows": ("backends.cpu.transforms.unroll_and_jam._Pairing.op", _always),
    "idle gangs": ("backends.cpu.transforms.idle_gangs._limit", _found),
    "lone waiters": ("backends.cpu.lowering.spin_in_place", lambda new, old, *_: new is not old),
    "loop checks": ("passes.transforms.loop_checks._Versioner.copy_unchecked", _always),
    "short integers": ("backends.cpu.codegen.small_integers.guess", _found),
    "linear indices": ("backends.cpu.codegen.affine.guess", _found),
    "streaming": ("backends.cpu.planning.streaming.streamed_stores", _found),
    "prefetching": ("backends.cpu.planning.streaming.prefetched_loads", _found),
    "unrolling": ("passes.pipeline.unroll", _found),
    "hoisting": (
        "passes.transforms.hoist._is_fixed",
        lambda fixed, op, *_: fixed and op.name == "load",
    ),
    "narrowing": ("backends.cpu.codegen.effects.narrow_values", _found),
    "fusing": ("passes.pipeline.fuse_multiply_add", lambda new, _: contains(new.body, {"fma"})),
    "kept calls": ("passes.pipeline.inline", lambda new, _: contains(new.body, {"call"})),
    "warps as gangs": ("backends.cpu.planning.planner._as_warps", lambda plan, *_: plan.has_gangs),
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
