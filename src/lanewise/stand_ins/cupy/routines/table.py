"""The members of `cupy`. A name that NumPy has and CuPy lacks is left out, so that it fails."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lanewise.runtime.devices import CPU
from lanewise.stand_ins.cupy.arrays import methods, proxies  # noqa: F401  (It completes the array.)
from lanewise.stand_ins.cupy.arrays.array import ndarray
from lanewise.stand_ins.cupy.arrays.crossing import (
    ALL,
    Function,
    keyword_table,
    on_device,
    published,
    to_host,
)
from lanewise.stand_ins.cupy.arrays.ufuncs import ufunc, ufunc_for
from lanewise.stand_ins.cupy.cuda import pools
from lanewise.stand_ins.cupy.routines import by_hand, creation, small_modules
from lanewise.stand_ins.importer import VERSIONS

_NUMPYS_OWN = """
    e euler_gamma inf nan newaxis pi generic number integer signedinteger unsignedinteger inexact
    floating complexfloating bool bool_ byte short intc int_ long longlong intp int8 int16 int32
    int64 ubyte ushort uintc uint ulong ulonglong uintp uint8 uint16 uint32 uint64 half single
    double float16 float32 float64 csingle cdouble complex64 complex128 dtype finfo iinfo issubdtype
    isdtype mintypecode typename promote_types broadcast_shapes binary_repr base_repr index_exp s_
    ndindex get_printoptions set_printoptions printoptions isscalar iterable
""".split()
_UFUNCS = """
    abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan
    atan2 atanh bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor cbrt ceil conj conjugate copysign cos cosh deg2rad degrees
    divide divmod equal exp exp2 expm1 fabs float_power floor floor_divide fmax fmin fmod frexp gcd
    greater greater_equal heaviside hypot invert isfinite isinf isnan lcm ldexp left_shift less
    less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or
    logical_xor maximum minimum mod modf multiply negative nextafter not_equal positive pow power
    rad2deg radians reciprocal remainder right_shift rint sign signbit sin sinh sqrt square subtract
    tan tanh true_divide trunc
""".split()
# By the count of leading arguments that must be on the device.
_FUNCTIONS = {
    0: """
        allclose append apply_along_axis apply_over_axes arange around asarray_chkfinite average
        bartlett blackman cov cross diag diag_indices diagflat diff einsum eye frombuffer fromfile
        fromfunction fromiter fromstring genfromtxt gradient hamming hanning identity indices
        isclose iscomplex isreal ix_ kaiser linspace loadtxt logspace mask_indices poly polyadd
        polymul polysub resize round save savetxt savez savez_compressed tile tri tril tril_indices
        triu triu_indices unwrap vander
    """,
    1: """
        all angle any argpartition argwhere array_split astype bincount broadcast_to column_stack
        concatenate corrcoef count_nonzero cumprod cumsum cumulative_prod cumulative_sum delete
        diag_indices_from dsplit dstack ediff1d expand_dims extract fill_diagonal fix flatnonzero
        histogram histogramdd hsplit hstack i0 isneginf isposinf lexsort matrix_transpose median
        moveaxis msort nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian
        nanmin nanprod nanstd nansum nanvar nonzero packbits pad partition percentile place polyval
        put put_along_axis quantile ravel_multi_index real_if_close roll rollaxis roots rot90
        row_stack select sinc sort sort_complex split stack trapezoid tril_indices_from trim_zeros
        triu_indices_from unique unique_all unique_counts unique_inverse unique_values unpackbits
        unravel_index vsplit vstack
    """,
    2: """
        array_equal array_equiv compress convolve correlate digitize histogram2d in1d inner
        intersect1d isin kron matmul outer polyfit searchsorted setdiff1d setxor1d take_along_axis
        tensordot union1d vdot
    """,
    ALL: "atleast_1d atleast_2d atleast_3d broadcast_arrays interp meshgrid putmask where",
}
# CuPy's only index their first argument or call its method, so NumPy's arrays pass through them.
_METHODS = """
    amax amin argmax argmin argsort choose clip copy diagonal dot flip fliplr flipud imag max mean
    min prod ptp ravel real repeat reshape squeeze std sum swapaxes take trace transpose var
""".split()
_REDUCTIONS = "amax amin max mean min prod std sum var".split()
_KEEPING_ORDER = frozenset("astype copy eye ravel reshape".split())
# These answer in Python's own types.
_QUESTIONS = """
    array2string array_repr array_str can_cast common_type format_float_positional
    format_float_scientific iscomplexobj isfortran isrealobj may_share_memory min_scalar_type ndim
    result_type shape shares_memory size
""".split()
_ALIASES = {
    "alltrue": "all",
    "sometrue": "any",
    "product": "prod",
    "cumproduct": "cumprod",
    "round_": "round",
    "trapz": "trapezoid",
    "asanyarray": "asarray",
    "concat": "concatenate",
    "permute_dims": "transpose",
    "fromDlpack": "from_dlpack",
    "float_": "float64",
    "singlecomplex": "complex64",
    **dict.fromkeys(("cfloat", "complex_"), "complex128"),
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), "inf"),
    **dict.fromkeys(("NaN", "NAN"), "nan"),
}
_KEYWORDS = keyword_table("""
    sum prod nansum nanprod max min amax amin nanmax nanmin: -initial -where
    all any mean nanmean std var nanstd nanvar: -where -mean -correction
    arange eye identity linspace tri astype: -like -device
    partition argpartition isin: -kind -order
    percentile quantile: -weights interpolation=method
    count_nonzero: -keepdims
    unpackbits: -count
    lexsort trim_zeros: -axis
    indices: -sparse
    broadcast_to broadcast_arrays: -subok
    flip fliplr flipud rot90 cov: a=m
    extract take_along_axis: a=arr
    ediff1d: arr=ary
    delete: indices=obj
    unravel_index: dims=shape
""")
_CREATION = """
    array asarray ascontiguousarray asfarray asfortranarray asnumpy empty empty_like from_dlpack
    full full_like get_array_module ones ones_like require zeros zeros_like
""".split()


def _shared(name: str, arrays: int) -> Function:
    host = getattr(by_hand, name, None) or getattr(np, name)
    return on_device(host, arrays, name in _KEEPING_ORDER, _KEYWORDS.get(name))


def _like_a_method(name: str) -> Function:
    of_device, of_host = _shared(name, {"dot": 2, "clip": 3}.get(name, 1)), getattr(np, name)

    method = getattr(ndarray, name.removeprefix("a")) if name in _REDUCTIONS else of_device

    @functools.wraps(of_device)
    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        if type(a) is ndarray:
            return method(a, *args, **kwargs)
        if isinstance(a, np.ndarray):
            return of_host(a, *args, **kwargs) if name != "dot" else a.dot(*args, **kwargs)
        return of_device(a, *args, **kwargs)

    return call


def _question(name: str) -> Function:
    host = getattr(np, name)

    def ask(*args: Any, **kwargs: Any) -> Any:
        hosts = [arg if isinstance(arg, np.ndarray) else to_host(arg, []) for arg in args]
        return host(*hosts, **kwargs)

    return ask


def description() -> str:
    return f"CuPy Version: {VERSIONS['cupy']}, for which lanewise stands in on {CPU.name}"


def members() -> dict[str, Any]:
    found: dict[str, Any] = {
        **{name: getattr(np, name) for name in _NUMPYS_OWN},
        **{name: ufunc_for(getattr(np, name)) for name in _UFUNCS},
        **{name: _shared(name, n) for n, names in _FUNCTIONS.items() for name in names.split()},
        **{name: _like_a_method(name) for name in _METHODS},
        **{name: _question(name) for name in _QUESTIONS},
        **{name: getattr(creation, name) for name in _CREATION},
        **{name: by_hand.Indexed(getattr(np, name)) for name in ("mgrid", "ogrid", "r_", "c_")},
        **{name: proxies.proxy_class(getattr(np, name)) for name in ("poly1d", "flatiter")},
        **{
            name: getattr(by_hand, name)
            for name in "broadcast clear_memo copyto load memoize piecewise vectorize".split()
        },
        **small_modules.exceptions(),
        "byte_bounds": on_device(np.lib.array_utils.byte_bounds),
        "ndarray": ndarray,
        "ufunc": ufunc,
        "is_available": lambda: True,
        "show_config": lambda _full=False: print(description()),
        "get_default_memory_pool": lambda: pools.default_pool,
        "get_default_pinned_memory_pool": lambda: pools.default_pinned_pool,
        "_default_memory_pool": pools.default_pool,  # Programs use these too.
        "_default_pinned_memory_pool": pools.default_pinned_pool,
        "disable_experimental_feature_warning": False,
        "NINF": -np.inf,
        "PZERO": 0.0,
        "NZERO": -0.0,
    }
    published("cupy", found)
    return found | {alias: found[name] for alias, name in _ALIASES.items()}
