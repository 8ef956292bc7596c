"""SYCL kernels. Each launch runs a CUDA-style kernel that makes the item and calls the function."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn

from lanewise import ir, limits
from lanewise.backends.device import Device
from lanewise.cuda.decorators import is_function, jit
from lanewise.errors import CompileError, LaunchError, warn_user
from lanewise.frontend.python.source import PythonSource
from lanewise.language import types as t
from lanewise.language.context import Context
from lanewise.language.functions import JitFunction
from lanewise.language.registry import Intrinsic
from lanewise.language.signatures import Signature, as_signatures
from lanewise.language.simt.allocation import declare
from lanewise.language.values import Value, static
from lanewise.runtime.arrays.array import Array
from lanewise.runtime.devices import current_device
from lanewise.runtime.interop.pytorch import untraced
from lanewise.runtime.kernel import Callee
from lanewise.runtime.launch.configuration import block_for
from lanewise.runtime.source_kernel import SourceKernel
from lanewise.sycl.items import LAUNCHED_WITH, ItemType, NdItemType, global_ids
from lanewise.sycl.ranges import LocalAccessor, NdRange, Range


class _Form(NamedTuple):
    """What a launch fixes at compile time, besides its arguments' types."""

    item: type[ItemType | NdItemType]
    ndim: int
    argument_count: int
    accessors: tuple[tuple[int, Range, t.ElementType], ...]  # Position, shape and dtype.


class SyclKernel(Callee):
    """A kernel from `sycl.kernel`. Launch it with `call_kernel`.

    `py_func` is the Python function, and `overloads` maps argument types to what was compiled for
    them.
    """

    def __init__(
        self,
        function: Any,
        signatures: Sequence[Signature] = (),
        options: dict[str, Any] | None = None,
        cache: bool = True,
    ) -> None:
        for signature in signatures:
            self._check_signature(signature)
        super().__init__(function, signatures, options)
        self._cache = cache
        self._entries: dict[_Form, SourceKernel] = {}

    def _check_signature(self, signature: Signature) -> None:
        if not signature.args or not isinstance(signature.args[0], (ItemType, NdItemType)):
            raise TypeError(
                f"a kernel's signature starts with ItemType or NdItemType, unlike {signature}"
            )

    def _entry(self, form: _Form) -> SourceKernel:
        return self._entries.get(form) or self._entries.setdefault(
            form, SourceKernel(_WorkItem(self, form), self._cache)
        )

    def _state(self) -> tuple[Any, ...]:
        return *super()._state(), self._cache

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"launch it as call_kernel({self.__name__}, Range(n), ...)")

    def __getitem__(self, configuration: Any) -> NoReturn:
        self()


class _WorkItem(PythonSource):
    """Its arguments are the range's three sizes, then the user's with 0 for each accessor."""

    def __init__(self, body: SyclKernel, form: _Form) -> None:
        self._body, self._form = PythonSource(body), form
        self._takes_item = _takes_item(self._body, form.argument_count)
        run = Intrinsic(self._run_item, body.__name__)

        def work_item(size0: int, size1: int, size2: int, *args: Any) -> None:
            run((size0, size1, size2), args)

        work_item.__name__ = body.__name__
        item = form.item(form.ndim)
        suitable = [signature for signature in body._declared if signature.args[:1] == (item,)]
        if body._declared and not suitable:
            raise TypeError(f"no signature of `{body.__name__}` starts with {item}")
        signatures = list(map(self._outer_signature, suitable))
        super().__init__(JitFunction(work_item, signatures, body._options))

    def _outer_signature(self, signature: Signature) -> Signature:
        types = list(signature.args[1:])
        for position, _, _ in self._form.accessors:
            types[position] = t.int64
        return Signature(t.none, (t.int64,) * 3 + tuple(types))

    def parameter_name(self, position: int) -> str:
        if position < 3:
            return super().parameter_name(position)
        return self._body.parameter_name(position - 3 + self._takes_item)

    def _run_item(self, ctx: Context, sizes: Value, given: Value) -> None:
        type, args = self._form.item(self._form.ndim), given.items
        for position, shape, element in self._form.accessors:
            args[position] = declare(ctx, ir.SHARED, ctx.constant(tuple(shape)), static(element))
            if allocation := ir.made_by(args[position].parts[0], "allocate"):
                allocation.memory.name = self.parameter_name(position + 3)
        item = Value(type, sizes.parts[: len(type.leaves)])
        tests = map(partial(ctx.b.op, "lt"), global_ids(ctx, item), item.parts)
        token = LAUNCHED_WITH.set(type)
        try:
            with ctx.b.only_if(ctx.b.all(list(tests))):
                result = ctx.call(self._body.function, *[item][: self._takes_item], *args)
        finally:
            LAUNCHED_WITH.reset(token)
        if result.type != t.none:
            raise CompileError(
                f"a kernel returns nothing, but `{self.name}` returns {result.type}",
                self._body.location,
            )


def _takes_item(body: PythonSource, count: int) -> bool:
    try:
        body.parameters.bind(*range(count + 1))
    except TypeError as error:
        if len(body.parameters.parameters) != count or body.signatures:
            raise TypeError(f"cannot launch `{body.name}`: {error}") from None
        message = f"`{body.name}` should take an Item or an NdItem first"
        warn_user(message, DeprecationWarning)
        return False
    return True


def device_func(function_or_signature: Any = None, **options: Any) -> Any:
    """Makes a function that kernels of either vocabulary can call.

    With a signature or a list of them, those are compiled now, and no others later.
    The options are those of `cuda.jit`.
    """
    options.pop("inline_threshold", None)  # Of numba-dpex; it cannot change a result.
    return jit(function_or_signature, device=True, **options)


def kernel(function_or_signature: Any = None, **options: Any) -> Any:
    """Makes a kernel of a function whose first parameter is an `Item` or an `NdItem`.

    Signatures start with `ItemType(ndim)` or `NdItemType(ndim)`. The options are `cuda.jit`'s.
    """

    def decorate(function: Any, signatures: Sequence[Signature] = ()) -> SyclKernel:
        checked = device_func(**options)(function)
        return SyclKernel(checked, signatures, checked._options, options.get("cache", True))

    if is_function(function_or_signature):
        return decorate(function_or_signature)
    signatures = [] if function_or_signature is None else as_signatures(function_or_signature)
    return partial(decorate, signatures=signatures)


_undecorated_kernel = lru_cache(256)(kernel)


@lru_cache(256)
def _covering(space: Range, most_threads: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A grid and a block, x first, with a thread for each work-item."""
    x, y, z = (*space[::-1], 1, 1)[:3]
    (width, height), depth = block_for(y, x), 1
    width = min(width, most_threads)
    height = min(height, most_threads // width)
    while y > height * limits.MAX_GRID[1] and width > 1:
        width, height = width // 2, height * 2
    while z > depth * limits.MAX_GRID[2] and width > 1:
        width, depth = width // 2, depth * 2
    return (-(-x // width), -(-y // height), -(-z // depth)), (width, height, depth)


def _start(kernel_fn: Any, space: Any, args: tuple[Any, ...]) -> SyclEvent:
    done = SyclEvent(args)
    if inspect.isfunction(kernel_fn):
        kernel_fn = _undecorated_kernel(kernel_fn)
    if not isinstance(kernel_fn, SyclKernel):
        raise TypeError(f"expected a function made by sycl.kernel, not {kernel_fn!r}")
    accessors: tuple[Any, ...] = ()
    if LocalAccessor in map(type, args):
        if not isinstance(space, NdRange):
            raise TypeError("a LocalAccessor needs work-groups, so launch with an NdRange")
        found = {n: arg for n, arg in enumerate(args) if type(arg) is LocalAccessor}
        accessors = tuple((n, arg._shape, arg._element) for n, arg in found.items())
        args = tuple(0 if n in found else arg for n, arg in enumerate(args))
    if isinstance(space, Range):
        form = _Form(ItemType, len(space), len(args), accessors)
        most_threads = next(iter(done._devices))._max_block_threads
        shape, sizes = _covering(space, most_threads), (*space, 0, 0)[:3]
    elif isinstance(space, NdRange):
        form = _Form(NdItemType, len(space.local_range), len(args), accessors)
        groups = map(int.__floordiv__, space.global_range, space.local_range)
        shape, sizes = (tuple(groups)[::-1], space.local_range[::-1]), (0, 0, 0)
    else:
        raise TypeError(f"the index space must be a Range or an NdRange, not {space!r}")
    entry = kernel_fn._entry(form)
    try:
        launcher = entry[shape]
    except LaunchError as error:
        raise LaunchError(f"cannot launch {space}, whose last axis is x: {error}") from None
    launcher(*sizes, *args)
    return done


class SyclEvent:
    """The end of a launch, from `call_kernel_async`."""

    def __init__(self, args: Iterable[Any]) -> None:
        self._devices = _devices_of(args)

    def wait(self) -> None:
        """Returns when the launch has ended."""
        for device in self._devices:
            device.synchronize()


def _devices_of(args: Iterable[Any]) -> set[Device]:
    return {arg.device for arg in args if isinstance(arg, Array)} or {current_device()}


@untraced
def call_kernel(kernel_fn: Any, index_space: Range | NdRange, *kernel_args: Any) -> None:
    """Runs the kernel once for each work-item, and waits for it."""
    _start(kernel_fn, index_space, kernel_args).wait()


@untraced
def call_kernel_async(
    kernel_fn: Any, index_space: Range | NdRange, dependent_events: Iterable[Any], *kernel_args: Any
) -> tuple[SyclEvent, SyclEvent]:
    """Starts the kernel after some events. Gives the host task's event and the kernel's."""
    is_list = isinstance(dependent_events, (list, tuple))
    if not is_list or not all(hasattr(event, "wait") for event in dependent_events):
        raise TypeError("the third argument must be a list of events, which may be empty")
    for event in dependent_events:
        event.wait()
    done = _start(kernel_fn, index_space, kernel_args)
    return done, done
