// `complex<T>`, and what CuPy adds to Thrust's. Its functions are found by their arguments.
#pragma once
#pragma clang system_header
#include <thrust/complex.h>

using thrust::arg;
using thrust::complex;
using thrust::conj;
using thrust::imag;
using thrust::real;

template <class T> __LW_DEVICE bool isnan(complex<T> z) { return isnan(z.real()) || isnan(z.imag()); }
template <class T> __LW_DEVICE bool isinf(complex<T> z) { return isinf(z.real()) || isinf(z.imag()); }
template <class T> __LW_DEVICE bool isfinite(complex<T> z) { return isfinite(z.real()) && isfinite(z.imag()); }
template <class T> __LW_DEVICE complex<T> log1p(complex<T> z) { return log(z + T(1)); }
template <class T> __LW_DEVICE complex<T> log2(complex<T> z) { return log(z) / T(0.69314718055994530942); }
template <class T> __LW_DEVICE complex<T> expm1(complex<T> z) { return exp(z) - T(1); }
template <class T> __LW_DEVICE complex<T> rint(complex<T> z) { return {rint(z.real()), rint(z.imag())}; }

// As in NumPy, the real parts decide, and then the imaginary ones.
namespace thrust {
#define __LW_CUPY_ORDER(op, strictly)                                                          \
    template <class T> __LW_DEVICE bool operator op(const complex<T> &z, const complex<T> &w) { \
        if (::isnan(z) || ::isnan(w)) return false;                                            \
        return z.real() == w.real() ? z.imag() op w.imag() : z.real() strictly w.real();       \
    }
__LW_CUPY_ORDER(<, <) __LW_CUPY_ORDER(<=, <) __LW_CUPY_ORDER(>, >) __LW_CUPY_ORDER(>=, >)
}

template <class T> __LW_DEVICE complex<T> min(complex<T> z, complex<T> w) { return isnan(z) || w < z ? w : z; }
template <class T> __LW_DEVICE complex<T> max(complex<T> z, complex<T> w) { return isnan(z) || w > z ? w : z; }
