// The maths API and its intrinsics. Labels are libdevice's names.
//
// What the C library also has is for the device alone, so that its headers can declare the host's.
#pragma once

namespace __lw {
// As in <cmath>, a call with integers or with mixed types computes in double.
template <class A, class B = A, class Result = double>
using if_numbers = typename enable_if<__is_arithmetic(A) && __is_arithmetic(B), Result>::type;
}

// `declare` writes a function for the real type R, given its name and label.
#define __LW_BOTH_WIDTHS(declare, name)                                                        \
    declare(double, name, #name) declare(float, name, #name "f") declare(float, name##f, #name "f")
#define __LW_OF_ONE(R, name, label) __device__ R name(R) __LW_BUILTIN(label);
#define __LW_OF_TWO(R, name, label) __device__ R name(R, R) __LW_BUILTIN(label);
#define __LW_OF_THREE(R, name, label) __device__ R name(R, R, R) __LW_BUILTIN(label);
#define __LW_SCALING(R, name, label) __device__ R name(R, int) __LW_BUILTIN(label);
#define __LW_OF_ORDER(R, name, label) __device__ R name(int, R) __LW_BUILTIN(label);
#define __LW_TO_INT(R, name, label) __device__ int name(R) __LW_BUILTIN(label);
#define __LW_TO_LONG(R, name, label) __device__ long name(R) __LW_BUILTIN("l" label);
#define __LW_TO_LONG_LONG(R, name, label) __device__ long long name(R) __LW_BUILTIN(label);
#define __LW_ALSO_ON_HOST(R, name, label) __host__ __LW_OF_ONE(R, name, label)

#define __LW_OF_INTEGER(name) \
    template <class A> __LW_DEVICE __lw::if_numbers<A> name(A x) { return name(double(x)); }
#define __LW_OF_MIXED(name) \
    template <class A, class B> __LW_DEVICE __lw::if_numbers<A, B> name(A x, B y) { return name(double(x), double(y)); }
#define __LW_UNARY(name) __LW_BOTH_WIDTHS(__LW_OF_ONE, name) __LW_OF_INTEGER(name)
#define __LW_CUDA_UNARY(name) __LW_BOTH_WIDTHS(__LW_ALSO_ON_HOST, name) __LW_OF_INTEGER(name)
#define __LW_BINARY(name) __LW_BOTH_WIDTHS(__LW_OF_TWO, name) __LW_OF_MIXED(name)

__LW_UNARY(acos) __LW_UNARY(acosh) __LW_UNARY(asin) __LW_UNARY(asinh) __LW_UNARY(atan) __LW_UNARY(atanh)
__LW_UNARY(cbrt) __LW_UNARY(ceil) __LW_UNARY(cos) __LW_UNARY(cosh) __LW_UNARY(erf) __LW_UNARY(erfc)
__LW_UNARY(exp) __LW_UNARY(exp2) __LW_UNARY(exp10) __LW_UNARY(expm1) __LW_UNARY(fabs) __LW_UNARY(floor)
__LW_UNARY(lgamma) __LW_UNARY(log) __LW_UNARY(log10) __LW_UNARY(log1p) __LW_UNARY(log2) __LW_UNARY(logb)
__LW_UNARY(nearbyint) __LW_UNARY(rint) __LW_UNARY(round) __LW_UNARY(sin) __LW_UNARY(sinh) __LW_UNARY(sqrt)
__LW_UNARY(tan) __LW_UNARY(tanh) __LW_UNARY(tgamma) __LW_UNARY(trunc)
__LW_UNARY(j0) __LW_UNARY(j1) __LW_UNARY(y0) __LW_UNARY(y1)
__LW_CUDA_UNARY(rsqrt) __LW_CUDA_UNARY(rcbrt) __LW_CUDA_UNARY(sinpi) __LW_CUDA_UNARY(cospi)
__LW_CUDA_UNARY(erfinv) __LW_CUDA_UNARY(erfcinv) __LW_CUDA_UNARY(erfcx) __LW_CUDA_UNARY(normcdf)
__LW_CUDA_UNARY(normcdfinv)
__LW_BINARY(atan2) __LW_BINARY(copysign) __LW_BINARY(fdim) __LW_BINARY(fmax) __LW_BINARY(fmin) __LW_BINARY(fmod)
__LW_BINARY(hypot) __LW_BINARY(nextafter) __LW_BINARY(pow) __LW_BINARY(remainder)
__LW_BOTH_WIDTHS(__LW_OF_THREE, fma)
__LW_BOTH_WIDTHS(__LW_SCALING, ldexp) __LW_BOTH_WIDTHS(__LW_SCALING, scalbn)
__LW_BOTH_WIDTHS(__LW_OF_ORDER, jn) __LW_BOTH_WIDTHS(__LW_OF_ORDER, yn)
__LW_BOTH_WIDTHS(__LW_TO_INT, ilogb)
__LW_BOTH_WIDTHS(__LW_TO_LONG, lrint) __LW_BOTH_WIDTHS(__LW_TO_LONG, lround)
__LW_BOTH_WIDTHS(__LW_TO_LONG_LONG, llrint) __LW_BOTH_WIDTHS(__LW_TO_LONG_LONG, llround)
__LW_OF_ONE(float, abs, "fabsf") __LW_OF_ONE(double, abs, "fabs")
__LW_SCALING(float, pow, "powif") __LW_SCALING(double, pow, "powi")
template <class A, class B, class C> __LW_DEVICE __lw::if_numbers<A, B, __lw::if_numbers<C>> fma(A x, B y, C z) {
    return fma(double(x), double(y), double(z));
}

#define __LW_REAL_EXTREME(name)                                                                \
    __host__ __LW_OF_TWO(float, name, "f" #name "f")                                           \
    __host__ __LW_OF_TWO(double, name, "f" #name)                                              \
    __LW_BOTH double name(float x, double y) { return name(double(x), y); }                    \
    __LW_BOTH double name(double x, float y) { return name(x, double(y)); }
__LW_REAL_EXTREME(min)
__LW_REAL_EXTREME(max)

// A built-in gives one value, so the tag says which of a function's results is meant.
#define __LW_SECOND_RESULTS(R, f)                                                              \
    __device__ R __lw_fraction(R) __LW_BUILTIN("frexp" f "__0");                               \
    __device__ int __lw_exponent(R) __LW_BUILTIN("frexp" f "__1");                             \
    __device__ int __lw_quotient(R, R) __LW_BUILTIN("remquo" f "__1");
__LW_SECOND_RESULTS(float, "f")
__LW_SECOND_RESULTS(double, "")

#define __LW_COMPOSED(R, f)                                                                    \
    __LW_DEVICE R frexp##f(R x, int *power) { return *power = __lw_exponent(x), __lw_fraction(x); } \
    __LW_DEVICE R remquo##f(R x, R y, int *low) { return *low = __lw_quotient(x, y), remainder(x, y); } \
    __LW_DEVICE R modf##f(R x, R *whole) { return *whole = trunc(x), copysign(trunc(x) == x ? R(0) : x - trunc(x), x); } \
    __LW_DEVICE void sincos##f(R x, R *s, R *c) { *s = sin(x), *c = cos(x); }                  \
    __LW_DEVICE void sincospi##f(R x, R *s, R *c) { *s = sinpi(x), *c = cospi(x); }            \
    __LW_DEVICE R scalbln##f(R x, long n) { return scalbn(x, int(max(-9999L, min(n, 9999L)))); } \
    __LW_DEVICE R rhypot##f(R x, R y) { return 1 / hypot(x, y); }                              \
    __LW_DEVICE R norm3d##f(R x, R y, R z) { return hypot(hypot(x, y), z); }                   \
    __LW_DEVICE R norm4d##f(R x, R y, R z, R w) { return hypot(hypot(x, y), hypot(z, w)); }    \
    __LW_DEVICE R rnorm3d##f(R x, R y, R z) { return 1 / norm3d##f(x, y, z); }                 \
    __LW_DEVICE R rnorm4d##f(R x, R y, R z, R w) { return 1 / norm4d##f(x, y, z, w); }
__LW_COMPOSED(double, )
__LW_COMPOSED(float, )
__LW_COMPOSED(float, f)

#define __LW_NORMS(R, f)                                                                       \
    __LW_DEVICE R norm##f(int count, const R *items) {                                         \
        double length = 0;                                                                     \
        for (int n = 0; n < count; n++) length = hypot(length, double(items[n]));              \
        return length;                                                                         \
    }                                                                                          \
    __LW_DEVICE R rnorm##f(int count, const R *items) { return 1 / norm##f(count, items); }    \
    __LW_DEVICE R nan##f(const char *) { return __builtin_nan(""); }
__LW_NORMS(double, )
__LW_NORMS(float, f)

namespace __lw {
// The modified Bessel function of order 0 or 1: its power series, and far out its asymptotic one.
__LW_DEVICE double bessel_i(int order, double x) {
    double size = fabs(x), term = 1, sum = 1;
    if (size < 25) {
        for (int k = 1; term > sum * 1e-17; k++) sum += term *= size * size / (4 * k * (k + order));
        return order ? sum * x / 2 : sum;
    }
    for (int k = 1; k < 24; k++) sum += term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * size);
    double root = exp(size / 2);  // The whole exponential would overflow before the result does.
    sum = size > 1000 ? root * root : root * (sum / sqrt(6.283185307179586 * size)) * root;
    return order ? copysign(sum, x) : sum;
}
}
#define __LW_BESSEL_I(order)                                                                   \
    __LW_DEVICE double cyl_bessel_i##order(double x) { return __lw::bessel_i(order, x); }      \
    __LW_DEVICE float cyl_bessel_i##order(float x) { return __lw::bessel_i(order, x); }        \
    __LW_DEVICE float cyl_bessel_i##order##f(float x) { return __lw::bessel_i(order, x); }
__LW_BESSEL_I(0)
__LW_BESSEL_I(1)

#define __LW_CLASSIFIERS(R, Bits)                                                              \
    __LW_DEVICE bool isnan(R x) { return x != x; }                                             \
    __LW_DEVICE bool isinf(R x) { return fabs(x) == R(__builtin_inf()); }                      \
    __LW_DEVICE bool isfinite(R x) { return fabs(x) < R(__builtin_inf()); }                    \
    __LW_DEVICE bool signbit(R x) { return __lw::bits_as<Bits>(x) < 0; }
__LW_CLASSIFIERS(float, int)
__LW_CLASSIFIERS(double, long long)
#define __LW_CLASSIFIER_OF_INTEGER(name) \
    template <class A> __LW_DEVICE __lw::if_numbers<A, A, bool> name(A x) { return name(double(x)); }
__LW_CLASSIFIER_OF_INTEGER(isnan) __LW_CLASSIFIER_OF_INTEGER(isinf)
__LW_CLASSIFIER_OF_INTEGER(isfinite) __LW_CLASSIFIER_OF_INTEGER(signbit)
__LW_DEVICE int __isnanf(float x) { return isnan(x); }
__LW_DEVICE int __isinff(float x) { return isinf(x); }
__LW_DEVICE int __finitef(float x) { return isfinite(x); }

// The fast intrinsics are as exact as the functions that they stand for.
#define __LW_FAST(name) __LW_OF_ONE(float, __##name, #name)
__LW_FAST(cosf) __LW_FAST(exp10f) __LW_FAST(expf) __LW_FAST(log10f) __LW_FAST(log2f) __LW_FAST(logf)
__LW_FAST(sinf) __LW_FAST(tanf) __LW_FAST(tanhf) __LW_FAST(saturatef) __LW_FAST(frsqrt_rn)
__LW_OF_TWO(float, __powf, "powf")
__LW_DEVICE void __sincosf(float x, float *s, float *c) { sincosf(x, s, c); }
__LW_DEVICE float __fdividef(float x, float y) { return x / y; }
__LW_DEVICE float fdividef(float x, float y) { return x / y; }

#define __LW_ROUNDED(T, name, parameters)                                                      \
    __LW_INTRINSIC(T, name##_rn, parameters) __LW_INTRINSIC(T, name##_rz, parameters)          \
    __LW_INTRINSIC(T, name##_ru, parameters) __LW_INTRINSIC(T, name##_rd, parameters)
#define __LW_ROUNDED_INTEGER(R, T, name) __LW_ROUNDED(T, R##2##name, (R)) __LW_ROUNDED(R, name##2##R, (T))
#define __LW_ROUNDED_REAL(R, letter)                                                           \
    __LW_ROUNDED(R, letter##add, (R, R)) __LW_ROUNDED(R, letter##sub, (R, R))                  \
    __LW_ROUNDED(R, letter##mul, (R, R)) __LW_ROUNDED(R, letter##div, (R, R))                  \
    __LW_ROUNDED(R, letter##rcp, (R)) __LW_ROUNDED(R, letter##sqrt, (R))                       \
    __LW_ROUNDED_INTEGER(R, int, int) __LW_ROUNDED_INTEGER(R, unsigned, uint)                  \
    __LW_ROUNDED_INTEGER(R, long long, ll) __LW_ROUNDED_INTEGER(R, unsigned long long, ull)
__LW_ROUNDED_REAL(float, f)
__LW_ROUNDED_REAL(double, d)
__LW_ROUNDED(float, fmaf, (float, float, float))
__LW_ROUNDED(double, fma, (double, double, double))
__LW_ROUNDED(float, double2float, (double))

#define __LW_REINTERPRET(name, To, From) __LW_DEVICE To name(From x) { return __lw::bits_as<To>(x); }
__LW_REINTERPRET(__float_as_int, int, float)
__LW_REINTERPRET(__float_as_uint, unsigned, float)
__LW_REINTERPRET(__int_as_float, float, int)
__LW_REINTERPRET(__uint_as_float, float, unsigned)
__LW_REINTERPRET(__double_as_longlong, long long, double)
__LW_REINTERPRET(__longlong_as_double, double, long long)
__LW_DEVICE int __double2loint(double x) { return __double_as_longlong(x); }
__LW_DEVICE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__LW_DEVICE double __hiloint2double(int high, int low) {
    return __longlong_as_double((unsigned long long)high << 32 | unsigned(low));
}
