// With `translate_cucomplex`, this replaces <cuComplex.h>: the same names, for `complex<T>`.
#pragma once
#pragma clang system_header
#include <cupy/complex.cuh>

typedef complex<float> cuFloatComplex, cuComplex;
typedef complex<double> cuDoubleComplex;

#define __LW_CUPY_BRIDGE(name, parameters, ...)                                                \
    template <class T> __LW_DEVICE auto name parameters->decltype(__VA_ARGS__) { return __VA_ARGS__; } \
    template <class T> __LW_DEVICE auto name##f parameters->decltype(__VA_ARGS__) { return __VA_ARGS__; }

__LW_CUPY_BRIDGE(cuCreal, (complex<T> z), z.real())
__LW_CUPY_BRIDGE(cuCimag, (complex<T> z), z.imag())
__LW_CUPY_BRIDGE(cuConj, (complex<T> z), conj(z))
__LW_CUPY_BRIDGE(cuCabs, (complex<T> z), abs(z))
__LW_CUPY_BRIDGE(cuCadd, (complex<T> z, complex<T> w), z + w)
__LW_CUPY_BRIDGE(cuCsub, (complex<T> z, complex<T> w), z - w)
__LW_CUPY_BRIDGE(cuCmul, (complex<T> z, complex<T> w), z * w)
__LW_CUPY_BRIDGE(cuCdiv, (complex<T> z, complex<T> w), z / w)
__LW_CUPY_BRIDGE(cuCfma, (complex<T> z, complex<T> w, complex<T> sum), z * w + sum)

__LW_DEVICE cuComplex make_cuComplex(float x, float y) { return {x, y}; }
__LW_DEVICE cuComplex make_cuFloatComplex(float x, float y) { return {x, y}; }
__LW_DEVICE cuDoubleComplex make_cuDoubleComplex(double x, double y) { return {x, y}; }
__LW_DEVICE cuDoubleComplex cuComplexFloatToDouble(cuComplex z) { return z; }
__LW_DEVICE cuComplex cuComplexDoubleToFloat(cuDoubleComplex z) { return z; }
