"""The members of the modules in `cupyx.scipy`: those of SciPy's that CuPy has too."""

from __future__ import annotations

import importlib
import sys
from functools import partial
from typing import Any

import numpy as np
import scipy

from lanewise.stand_ins.cupy.arrays.array import ndarray
from lanewise.stand_ins.cupy.arrays.crossing import (
    Function,
    Wrapper,
    keyword_table,
    on_device,
    published,
)
from lanewise.stand_ins.cupy.arrays.proxies import proxy_class
from lanewise.stand_ins.cupy.arrays.ufuncs import ufunc_for
from lanewise.stand_ins.cupy.routines import fft as transforms

Members = dict[str, Any]

# For each module, its names by the count of leading arguments that must be on the device.
_NAMES = {
    "fft": {
        0: "next_fast_len fhtoffset fftfreq rfftfreq fftshift ifftshift",
        1: "dct dctn dst dstn idct idctn idst idstn fht ifht",
    },
    "interpolate": {
        0: """
            Akima1DInterpolator BPoly BSpline BarycentricInterpolator CloughTocher2DInterpolator
            CubicHermiteSpline CubicSpline InterpolatedUnivariateSpline KroghInterpolator
            LSQUnivariateSpline LinearNDInterpolator NdBSpline NdPPoly NearestNDInterpolator PPoly
            PchipInterpolator RBFInterpolator RegularGridInterpolator UnivariateSpline
            barycentric_interpolate interp1d interpn krogh_interpolate make_interp_spline
            make_lsq_spline pchip_interpolate splantider splder
        """
    },
    "linalg": {
        0: "bandwidth dft hadamard helmert hilbert khatri_rao lu_solve solve_triangular",
        1: """
            block_diag circulant companion convolution_matrix expm fiedler fiedler_companion hankel
            leslie lu lu_factor toeplitz
        """,
    },
    "ndimage": {
        0: "generate_binary_structure iterate_structure labeled_comprehension",
        1: """
            affine_transform binary_closing binary_dilation binary_erosion binary_fill_holes
            binary_hit_or_miss binary_opening binary_propagation black_tophat center_of_mass
            distance_transform_edt extrema find_objects fourier_ellipsoid fourier_gaussian
            fourier_shift fourier_uniform gaussian_filter gaussian_filter1d
            gaussian_gradient_magnitude gaussian_laplace generic_filter generic_filter1d
            generic_gradient_magnitude generic_laplace grey_closing grey_dilation grey_erosion
            grey_opening histogram label laplace maximum maximum_filter maximum_filter1d
            maximum_position mean median median_filter minimum minimum_filter minimum_filter1d
            minimum_position morphological_gradient morphological_laplace percentile_filter prewitt
            rank_filter rotate shift sobel spline_filter spline_filter1d standard_deviation sum
            sum_labels uniform_filter uniform_filter1d value_indices variance white_tophat zoom
        """,
        2: "convolve convolve1d correlate correlate1d map_coordinates",
    },
    "signal": {
        0: """
            BadCoefficients CZT StateSpace TransferFunction ZerosPolesGain ZoomFFT abcd_normalize
            argrelextrema argrelmax argrelmin band_stop_obj bilinear bilinear_zpk bode buttap butter
            buttord cheb1ap cheb1ord cheb2ap cheb2ord cheby1 cheby2 check_COLA check_NOLA chirp
            coherence cont2discrete correlation_lags csd cwt czt czt_points dbode decimate
            deconvolve detrend dfreqresp dimpulse dlsim dlti dstep ellip ellipap ellipord filtfilt
            find_peaks findfreqs firls firwin firwin2 freqresp freqs freqs_zpk freqz freqz_sos
            freqz_zpk gammatone gauss_spline gausspulse get_window group_delay iircomb iirdesign
            iirfilter iirnotch iirpeak impulse invres invresz istft kaiser_atten kaiser_beta
            kaiserord lfilter lfilter_zi lfiltic lombscargle lp2bp lp2bp_zpk lp2bs lp2bs_zpk lp2hp
            lp2hp_zpk lp2lp lp2lp_zpk lsim lti max_len_seq minimum_phase morlet morlet2 normalize
            peak_prominences peak_widths periodogram place_poles resample resample_poly residue
            residuez ricker savgol_coeffs savgol_filter sawtooth sos2tf sos2zpk sosfilt sosfilt_zi
            sosfiltfilt sosfreqz spectrogram square ss2tf ss2zpk step stft sweep_poly tf2sos tf2ss
            tf2zpk unique_roots unit_impulse upfirdn vectorstrength welch zoom_fft zpk2sos zpk2ss
            zpk2tf
        """,
        1: """
            cspline1d cspline1d_eval cspline2d hilbert hilbert2 medfilt medfilt2d order_filter
            qspline1d qspline1d_eval qspline2d sepfir2d spline_filter symiirorder1 symiirorder2
            wiener
        """,
        2: "choose_conv_method convolve convolve2d correlate correlate2d fftconvolve oaconvolve",
    },
    "signal.windows": {
        0: """
            barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine exponential
            flattop gaussian general_cosine general_gaussian general_hamming get_window hamming hann
            kaiser kaiser_bessel_derived lanczos nuttall parzen taylor triang tukey
        """
    },
    "sparse": {
        0: """
            SparseEfficiencyWarning SparseWarning block_array block_diag bmat coo_array coo_matrix
            csc_array csc_matrix csr_array csr_matrix dia_array dia_matrix diags diags_array eye
            eye_array find get_index_dtype hstack identity issparse isspmatrix isspmatrix_coo
            isspmatrix_csc isspmatrix_csr isspmatrix_dia kron kronsum permute_dims rand random
            random_array safely_cast_index_arrays sparray spdiags spmatrix swapaxes tril triu vstack
        """
    },
    "sparse.csgraph": {1: "connected_components"},
    "sparse.linalg": {
        0: "LinearOperator SuperLU",
        1: "aslinearoperator eigsh factorized matrix_power norm spilu splu svds",
        2: "bicgstab cg cgs gmres lobpcg lsmr lsqr minres spsolve spsolve_triangular",
    },
    "spatial": {0: "Delaunay KDTree distance_matrix"},
    "spatial.distance": {
        0: """
            canberra cdist chebyshev cityblock correlation cosine euclidean hamming jensenshannon
            minkowski pdist russellrao sqeuclidean
        """
    },
    "special": {
        0: "multigammaln polygamma",
        1: """
            bdtr bdtrc bdtri beta betainc betaincinv betaln binom boxcox boxcox1p cbrt chdtr chdtrc
            chdtri cosdg cosm1 cotdg digamma ellipeinc ellipj ellipk ellipkinc ellipkm1 entr erf
            erfc erfcinv erfcx erfinv exp1 exp10 exp2 expi expit expm1 expn exprel fdtr fdtrc fdtri
            gamma gammainc gammaincc gammainccinv gammaincinv gammaln gammasgn gdtr gdtrc huber i0
            i0e i1 i1e inv_boxcox inv_boxcox1p j0 j1 k0 k0e k1 k1e kl_div lambertw log1p log_expit
            log_ndtr log_softmax loggamma logit logsumexp lpmv nbdtr nbdtrc nbdtri ndtr ndtri pdtr
            pdtrc pdtri poch pseudo_huber psi radian rel_entr rgamma round shichi sici sinc sindg
            softmax sph_harm_y spherical_yn tandg wright_bessel xlog1py xlogy y0 y1 yn zeta zetac
        """,
    },
    "stats": {0: "boxcox_llf", 1: "entropy trim_mean zmap zscore"},
}
_KEYWORDS = keyword_table("""
    dct dctn dst dstn idct idctn idst idstn: -workers -orthogonalize
    minres: tol=rtol
    rand random: random_state=rng
""")


def _member(module: str, name: str, host: Any, arrays: int) -> Any:
    if isinstance(host, np.ufunc):
        return ufunc_for(host, f"cupyx.scipy.{module}")
    if isinstance(host, type):
        return host if issubclass(host, Exception) else proxy_class(host)
    return on_device(
        host, arrays, module in ("linalg", "signal", "sparse.linalg"), _KEYWORDS.get(name)
    )


def members_of(module: str, by_hand: Members | None = None) -> Members:
    """`by_hand` has functions to wrap in place of SciPy's. This SciPy may lack a name."""
    hosts = vars(importlib.import_module(f"scipy.{module}")) | (by_hand or {})
    found = {
        name: _member(module, name, hosts[name], arrays)
        for arrays, names in _NAMES[module].items()
        for name in names.split()
        if name in hosts
    }
    return published(f"cupyx.scipy.{module}", found)


def get_array_module(*args: Any) -> Any:
    is_ours = any(isinstance(arg, (ndarray, Wrapper)) for arg in args)
    return sys.modules["cupyx.scipy"] if is_ours else scipy


def top() -> Members:
    return {"get_array_module": get_array_module}


def _planned(module: str, names: list[str]) -> Members:
    host = importlib.import_module(f"scipy.{module}")
    found = {name: transforms.planned(getattr(host, name), True) for name in names}
    return published(f"cupyx.scipy.{module}", found) | {"get_fft_plan": transforms.get_fft_plan}


def _next_fast_len(target: int, real: bool = False) -> int:
    """cuFFT is fastest for lengths whose prime factors are at most 7."""
    lengths = [1]
    for prime in (2, 3, 5, 7):
        for length in lengths:  # It grows meanwhile.
            if length < target:
                lengths.append(length * prime)
    return min(length for length in lengths if length >= target) if target else 0


def fft() -> Members:
    found = members_of("fft", {"next_fast_len": _next_fast_len})
    found |= _planned("fft", [*transforms.TRANSFORMS, "hfft2", "ihfft2", "hfftn", "ihfftn"])

    def dispatch(method: Function, args: Any, kwargs: Any) -> Any:
        """Makes this a back end for `scipy.fft.set_backend`."""
        is_ours = args and isinstance(args[0], ndarray) and method.__name__ in found
        return found[method.__name__](*args, **kwargs) if is_ours else NotImplemented

    return found | {"__ua_domain__": "numpy.scipy.fft", "__ua_function__": dispatch}


def fftpack() -> Members:
    return _planned("fftpack", "fft fft2 fftn ifft ifft2 ifftn irfft rfft".split())


def _solve_triangular(a: Any, b: Any, *args: Any, **options: Any) -> Any:
    """With one axis fewer than `a`, `b` is a batch of vectors."""
    is_vectors = np.ndim(b) == np.ndim(a) - 1
    columns = np.expand_dims(b, -1) if is_vectors else b
    found = scipy.linalg.solve_triangular(a, columns, *args, **{"check_finite": False} | options)
    return found[..., 0] if is_vectors else found


def linalg() -> Members:
    return members_of("linalg", {"solve_triangular": _solve_triangular})


interpolate, spatial, special, stats = (
    partial(members_of, name) for name in "interpolate spatial special stats".split()
)
windows = partial(members_of, "signal.windows")
distance = partial(members_of, "spatial.distance")
