// With `translate_cucomplex`, this replaces <cuComplex.h>: the same names, for `complex<T>`.
#pragma once
#pragma clang system_header
#include <cupy/complex.cuh>

typedef complex<float> cuFloatComplex, cuComplex;
typedef complex<double> cuDoubleComplex;

#define __LW_CUPY_BRIDGE(name, parameters, ...)                                                \
    template <class T> __LW_DEVICE auto name parameters->decltype(__VA_ARGS__) { return __VA_ARGS__; } \
    template <class T> __LW_DEVICE auto name##f parameters->decltype(__VA_ARGS__) { return __VA_ARGS__; }

// In CuPy these give the very bits that `/` and `abs` of arrays give, so they round as NumPy does.
namespace __lw {
__LW_DEVICE float times(float x, float y) { return __fmul_rn(x, y); }  // It is never fused.
__LW_DEVICE double times(double x, double y) { return __dmul_rn(x, y); }

template <class T> __LW_DEVICE complex<T> quotient(complex<T> z, complex<T> w) {
    if (w == T(0)) return z / w;
    if (fabs(w.real()) < fabs(w.imag())) z = {z.imag(), -z.real()}, w = {w.imag(), -w.real()};
    T ratio = w.imag() / w.real(), scale = 1 / (w.real() + times(w.imag(), ratio));
    return {(z.real() + times(z.imag(), ratio)) * scale, (z.imag() - times(z.real(), ratio)) * scale};
}

template <class T> __LW_DEVICE T magnitude(complex<T> z) {
    T large = fmax(fabs(z.real()), fabs(z.imag())), ratio = fmin(fabs(z.real()), fabs(z.imag())) / large;
    return large == 0 || !isfinite(z) ? abs(z) : large * sqrt(fma(ratio, ratio, T(1)));
}
}

__LW_CUPY_BRIDGE(cuCreal, (complex<T> z), z.real())
__LW_CUPY_BRIDGE(cuCimag, (complex<T> z), z.imag())
__LW_CUPY_BRIDGE(cuConj, (complex<T> z), conj(z))
__LW_CUPY_BRIDGE(cuCabs, (complex<T> z), __lw::magnitude(z))
__LW_CUPY_BRIDGE(cuCadd, (complex<T> z, complex<T> w), z + w)
__LW_CUPY_BRIDGE(cuCsub, (complex<T> z, complex<T> w), z - w)
__LW_CUPY_BRIDGE(cuCmul, (complex<T> z, complex<T> w), z * w)
__LW_CUPY_BRIDGE(cuCdiv, (complex<T> z, complex<T> w), __lw::quotient(z, w))
__LW_CUPY_BRIDGE(cuCfma, (complex<T> z, complex<T> w, complex<T> sum), z * w + sum)

__LW_DEVICE cuComplex make_cuComplex(float x, float y) { return {x, y}; }
__LW_DEVICE cuComplex make_cuFloatComplex(float x, float y) { return {x, y}; }
__LW_DEVICE cuDoubleComplex make_cuDoubleComplex(double x, double y) { return {x, y}; }
__LW_DEVICE cuDoubleComplex cuComplexFloatToDouble(cuComplex z) { return z; }
__LW_DEVICE cuComplex cuComplexDoubleToFloat(cuDoubleComplex z) { return z; }
