"""The kernel API of numba-dpex before 0.23, in which a kernel takes no item.

It is OpenCL's, so the first axis is CUDA's x, and `kernel[NdRange(...)]` is a CUDA launch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

from lanewise import cuda, ir
from lanewise.compat.members import Members
from lanewise.cuda.decorators import is_function
from lanewise.errors import CompileError, LaunchError
from lanewise.frontend.python.source import PythonSource
from lanewise.language.context import Context
from lanewise.language.functions import JitFunction
from lanewise.language.registry import Intrinsic
from lanewise.language.signatures import Signature, as_signatures
from lanewise.language.types import int64
from lanewise.language.values import NONE, Value, integer, number
from lanewise.runtime.source_kernel import SourceKernel
from lanewise.sycl.items import LAUNCHED_WITH, ItemType
from lanewise.sycl.kernels import SyclEvent, SyclKernel, call_kernel, device_func
from lanewise.sycl.ranges import NdRange, Range, as_range

LOCAL_MEM_FENCE, GLOBAL_MEM_FENCE = 1, 2
_GROUP_SIZE = 64  # The most that is chosen for a launch that names none.


class ExecutionQueueInferenceError(LaunchError):
    """A kernel's arrays are of different queues."""


class _UnreadableSignature(TypeError, NotImplementedError):
    """numba-dpex reads no string, and its programs catch the second type."""


def check_queues(args: Iterable[Any]) -> None:
    if len({getattr(arg, "sycl_queue", None) for arg in args} - {None}) > 1:
        raise ExecutionQueueInferenceError("a kernel's arrays must all be of one SYCL queue")


class DpexKernel(SyclKernel):
    """A kernel of either API. Only its launch shows whether it takes an item."""

    def _check_signature(self, signature: Signature) -> None:
        """It need not start with an item."""

    @cached_property
    def _without_item(self) -> SourceKernel:
        function = JitFunction(self.py_func, self._declared, self._options)
        return SourceKernel(PythonSource(function), self._cache)

    def __getitem__(self, configuration: Any) -> Callable[..., None]:  # type: ignore[override]
        space = _index_space(configuration)
        groups = tuple(map(int.__floordiv__, space.global_range, space.local_range))
        try:
            return partial(self._launch, self._without_item[groups, tuple(space.local_range)])
        except LaunchError:  # CUDA's limits differ by axis. This makes the last one x.
            return partial(self._launch, partial(call_kernel, self, space))

    def _launch(self, launcher: Callable[..., None], *args: Any) -> None:
        if len(args) + 1 == self.py_func.__code__.co_argcount and not self.py_func.__defaults__:
            raise NotImplementedError(
                f"`{self.__name__}` has one more parameter; if that is an item, launch it as "
                f"call_kernel({self.__name__}, Range(n), ...)"
            )
        check_queues(args)
        launcher(*args)
        SyclEvent(args).wait()


def _index_space(configuration: Any) -> NdRange:
    """From a range, or from a global size and perhaps a local one."""
    if isinstance(configuration, NdRange):
        return configuration
    is_pair = isinstance(configuration, tuple) and not isinstance(configuration, Range)
    sizes, *rest = configuration if is_pair else [configuration]
    if rest[1:]:
        raise LaunchError(f"a launch takes a global and a local size, not {configuration}")
    whole = as_range(sizes)
    if rest and rest[0] is not None and not (isinstance(rest[0], list) and not rest[0]):
        return NdRange(whole, rest[0])
    group: list[int] = []
    for size in whole:  # As in OpenCL, the groups cover the range exactly.
        group.append(math.gcd(size, _GROUP_SIZE // math.prod(group)))
    return NdRange(whole, group)


def kernel(func_or_sig: Any = None, **options: Any) -> Any:
    func_or_sig = options.pop("function_or_signature", func_or_sig)
    options.pop("access_types", None)  # It only saved copies.
    options.setdefault("cache", options.pop("enable_cache", True))

    def decorate(function: Any, signatures: Any = ()) -> DpexKernel:
        checked = device_func(**options)(function)
        return DpexKernel(checked, signatures, checked._options, options["cache"])

    if is_function(func_or_sig):
        return decorate(func_or_sig)
    try:
        signatures = [] if func_or_sig is None else as_signatures(func_or_sig)
    except TypeError as error:
        raise _UnreadableSignature(error) if isinstance(func_or_sig, str) else error from None
    return partial(decorate, signatures=signatures)


def func(func_or_sig: Any = None, **options: Any) -> Any:
    options.pop("enable_cache", None)
    return device_func(func_or_sig, **options)


def _query(name: str, coordinates: str, beyond: int) -> Intrinsic:
    """It gives the product of some coordinates, and `beyond` for an axis that is not there."""

    def rule(ctx: Context, dimindx: Value) -> Value:
        item = LAUNCHED_WITH.get()
        if isinstance(item, ItemType) and name != "get_global_id":
            raise CompileError(f"under call_kernel with a Range, ask the item instead of {name}")
        axes = range(3) if item is None else reversed(range(item.ndim))
        asked, result = ctx.convert(dimindx, int64).scalar, integer(beyond).scalar
        for position, axis in enumerate(axes):
            value = ctx.b.product([ctx.b.coordinate(each, axis) for each in coordinates.split()])
            result = ctx.b.op("select", ctx.b.op("eq", asked, position), value, result)
        return number(result)

    return Intrinsic(rule, name)


get_global_id = _query("get_global_id", "global_idx", 0)
get_local_id = _query("get_local_id", "thread_idx", 0)
get_group_id = _query("get_group_id", "block_idx", 0)
get_global_size = _query("get_global_size", "grid_dim block_dim", 1)
get_local_size = _query("get_local_size", "block_dim", 1)
get_num_groups = _query("get_num_groups", "grid_dim", 1)


@Intrinsic
def barrier(ctx: Context, flags: Value = NONE) -> None:
    """Waits for the work-group. It orders the group's accesses to either kind of memory."""
    if isinstance(LAUNCHED_WITH.get(), ItemType):
        raise CompileError("a barrier needs work-groups, so launch with an NdRange")
    ctx.b.emit("barrier")


@Intrinsic
def mem_fence(ctx: Context, flags: Value = NONE) -> None:
    ctx.b.emit("fence", attr=ir.Scope.DEVICE)


def members() -> Members:
    queries = get_global_id, get_local_id, get_group_id, get_global_size, get_local_size
    return {
        **{each.__name__: each for each in (*queries, get_num_groups, barrier, mem_fence)},
        "kernel": kernel,
        "func": func,
        "sub_group_barrier": cuda.syncwarp,
        "local": cuda.shared,
        "private": cuda.local,
        "atomic": cuda.atomic,
        **dict.fromkeys(("LOCAL_MEM_FENCE", "CLK_LOCAL_MEM_FENCE"), LOCAL_MEM_FENCE),
        **dict.fromkeys(("GLOBAL_MEM_FENCE", "CLK_GLOBAL_MEM_FENCE"), GLOBAL_MEM_FENCE),
        "DEFAULT_LOCAL_SIZE": [],
    }
