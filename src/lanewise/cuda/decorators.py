"""`cuda.jit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, Protocol, TypeVar, overload

from lanewise import environment
from lanewise.language.signatures import as_signatures
from lanewise.runtime.kernel import DeviceFunction, Kernel

# Numba's options that tune its own compiler and cannot change a result.
_WITHOUT_EFFECT = frozenset(
    "inline forceinline opt lineinfo max_registers launch_bounds lto nopython "
    "shared_memory_carveout".split()
)


if TYPE_CHECKING:
    from lanewise.language.signatures import Signature

    P = ParamSpec("P")
    R = TypeVar("R")

    # To a type checker, a call is one within a kernel. On the host it raises.
    class TypedDeviceFunction(DeviceFunction, Generic[P, R]):
        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...  # type: ignore[override]

    class TypedKernel(Kernel, Generic[P, R]):
        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...  # type: ignore[override]

    class _MakesDeviceFunction(Protocol):
        def __call__(self, function: Callable[P, R], /) -> TypedDeviceFunction[P, R]: ...

    class _MakesKernel(Protocol):
        def __call__(self, function: Callable[P, R], /) -> TypedKernel[P, R]: ...

    _Signatures = str | Signature | tuple[Any, ...] | list[Any] | None


def is_function(thing: object) -> bool:
    """Whether a decorator was given its function, and not signatures."""
    function = getattr(thing, "py_func", thing)
    return isinstance(function, staticmethod) or hasattr(function, "__code__")


@overload
def jit(
    func_or_sig: Callable[P, R], device: Literal[False] = False, **options: Any
) -> TypedKernel[P, R]: ...
@overload
def jit(
    func_or_sig: Callable[P, R], device: Literal[True], **options: Any
) -> TypedDeviceFunction[P, R]: ...
@overload
def jit(
    func_or_sig: _Signatures = None, device: Literal[False] = False, **options: Any
) -> _MakesKernel: ...
@overload
def jit(
    func_or_sig: _Signatures = None, *, device: Literal[True], **options: Any
) -> _MakesDeviceFunction: ...
@overload
def jit(func_or_sig: Any = None, device: bool = False, **options: Any) -> Any: ...
def jit(
    func_or_sig: Any = None,
    device: bool = False,
    *,
    bounds: str | None = None,
    debug: bool | None = None,
    fastmath: Any = None,
    fma: bool | None = None,
    literals: Any = None,
    cache: bool = True,
    extensions: Iterable[Any] = (),
    link: Any = None,
    **numba_options: Any,
) -> Any:
    """Makes a kernel of a function, or with `device=True` a function that kernels can call.

        @cuda.jit
        def double(x):
            x[cuda.grid(1)] *= 2

        double[blocks, threads_per_block](x)

    `func_or_sig` is the function, a signature or a list of signatures. Without a signature, the
    function is compiled for each set of argument types that it is given.

    `bounds` says what an index out of bounds does: "raise", "skip" or "unchecked". `debug=True`
    makes division by zero raise. `fastmath=True` allows less exact maths, and `fma=False` keeps
    multiplies and adds apart. `literals="float32"` gives a literal the type of the float that it
    meets, as in NumPy 2. A device function takes the options that it does not set from its caller.

    `cache=False` skips the disk cache. `link` holds the CUDA C++ of functions from
    `declare_device`, and `extensions` holds objects that may replace arguments. Options that only
    tune Numba's compiler, such as `inline` and `lineinfo`, are accepted and have no effect.
    """
    if numba_options.pop("boundscheck", None):
        bounds = bounds or "raise"
    if unknown := numba_options.keys() - _WITHOUT_EFFECT:
        raise TypeError(f"cuda.jit has no option {', '.join(sorted(unknown))}")
    flags = {"debug": debug, "fastmath": fastmath, "fma": fma}
    options: dict[str, Any] = {name: bool(flag) for name, flag in flags.items() if flag is not None}
    if bounds is not None:
        options["bounds"] = environment.one_of(bounds, environment.BOUNDS_MODES, "bounds")
    if literals is not None:
        name = getattr(literals, "__name__", literals)  # np.float32 and lw.float32 will do too.
        options["literals"] = environment.one_of(name, ("float32", "float64"), "literals")
    if link:
        from lanewise.cuda.linking import linkables

        options["link"] = linkables(link)
    is_bare = is_function(func_or_sig)
    signatures = [] if is_bare or func_or_sig is None else as_signatures(func_or_sig)

    def decorate(function: Any) -> Any:
        if device:
            return DeviceFunction(function, signatures, options)
        kernel = Kernel(function, signatures, options, cache)
        kernel._extensions.extend(extensions)
        return kernel

    return decorate(func_or_sig) if is_bare else decorate
