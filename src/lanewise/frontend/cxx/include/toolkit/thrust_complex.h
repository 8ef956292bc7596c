// `thrust::complex` and `cuda::std::complex`, which are one type here.
#pragma once
#pragma clang system_header

namespace thrust {

template <class T> struct __align__(2 * sizeof(T)) complex {
    typedef T value_type;
    T __re, __im;

    complex() = default;
    __LW_BOTH constexpr complex(const T &real, const T &imaginary = T()) : __re(real), __im(imaginary) {}
    template <class U> __LW_BOTH constexpr complex(const complex<U> &z) : __re(z.__re), __im(z.__im) {}
    __LW_BOTH constexpr T real() const { return __re; }
    __LW_BOTH constexpr T imag() const { return __im; }
    __LW_BOTH T real() const volatile { return __re; }
    __LW_BOTH T imag() const volatile { return __im; }
    __LW_BOTH void real(T x) { __re = x; }
    __LW_BOTH void imag(T x) { __im = x; }
    template <class U> __LW_BOTH complex &operator+=(const U &z) { return *this = *this + z; }
    template <class U> __LW_BOTH complex &operator-=(const U &z) { return *this = *this - z; }
    template <class U> __LW_BOTH complex &operator*=(const U &z) { return *this = *this * z; }
    template <class U> __LW_BOTH complex &operator/=(const U &z) { return *this = *this / z; }
};

template <class A, class B> using __real_of = __lw::if_numbers<A, B, decltype(A() + B())>;

// `result` is an expression of a + bi and c + di, which have the common type T.
#define __LW_OF_COMPLEXES(Result, name, ...)                                                   \
    template <class A, class B, class T = __real_of<A, B>>                                     \
    __LW_BOTH Result name(const complex<A> &z, const complex<B> &w) {                          \
        T a = z.__re, b = z.__im, c = w.__re, d = w.__im;                                      \
        __VA_ARGS__;                                                                           \
    }
#define __LW_OF_COMPLEX_AND_REAL(Result, name, ...)                                            \
    template <class A, class B, class T = __real_of<A, B>> __LW_BOTH Result name(const complex<A> &z, const B &w) { \
        T a = z.__re, b = z.__im, c = w;                                                       \
        __VA_ARGS__;                                                                           \
    }
#define __LW_OF_REAL_AND_COMPLEX(Result, name, ...)                                            \
    template <class A, class B, class T = __real_of<A, B>> __LW_BOTH Result name(const A &z, const complex<B> &w) { \
        T a = z, c = w.__re, d = w.__im;                                                       \
        __VA_ARGS__;                                                                           \
    }
#define __LW_OF_COMPLEX(Result, name, ...)                                                     \
    template <class T> __LW_BOTH Result name(const complex<T> &z) {                            \
        T a = z.__re, b = z.__im;                                                              \
        __VA_ARGS__;                                                                           \
    }

__LW_OF_COMPLEXES(complex<T>, operator+, return {a + c, b + d})
__LW_OF_COMPLEXES(complex<T>, operator-, return {a - c, b - d})
__LW_OF_COMPLEXES(complex<T>, operator*, return {a * c - b * d, a * d + b * c})
// Smith's method, which keeps the squares in range.
__LW_OF_COMPLEXES(complex<T>, operator/,
    if (c == 0 && d == 0) return {a / ::fabs(c), b / ::fabs(c)};
    bool is_flat = ::fabs(c) >= ::fabs(d);
    T large = is_flat ? c : d, small = is_flat ? d : c, ratio = small / large, bottom = large + small * ratio;
    return {(is_flat ? a + b * ratio : a * ratio + b) / bottom, (is_flat ? b - a * ratio : b * ratio - a) / bottom})
__LW_OF_COMPLEXES(bool, operator==, return a == c && b == d)
__LW_OF_COMPLEXES(bool, operator!=, return a != c || b != d)
__LW_OF_COMPLEX_AND_REAL(complex<T>, operator+, return {a + c, b})
__LW_OF_COMPLEX_AND_REAL(complex<T>, operator-, return {a - c, b})
__LW_OF_COMPLEX_AND_REAL(complex<T>, operator*, return {a * c, b * c})
__LW_OF_COMPLEX_AND_REAL(complex<T>, operator/, return {a / c, b / c})
__LW_OF_COMPLEX_AND_REAL(bool, operator==, return a == c && b == 0)
__LW_OF_COMPLEX_AND_REAL(bool, operator!=, return a != c || b != 0)
__LW_OF_REAL_AND_COMPLEX(complex<T>, operator+, return {a + c, d})
__LW_OF_REAL_AND_COMPLEX(complex<T>, operator-, return {a - c, -d})
__LW_OF_REAL_AND_COMPLEX(complex<T>, operator*, return {a * c, a * d})
__LW_OF_REAL_AND_COMPLEX(complex<T>, operator/, return complex<T>(a) / w)
__LW_OF_REAL_AND_COMPLEX(bool, operator==, return a == c && d == 0)
__LW_OF_REAL_AND_COMPLEX(bool, operator!=, return a != c || d != 0)
__LW_OF_COMPLEX(complex<T>, operator+, return z)
__LW_OF_COMPLEX(complex<T>, operator-, return {-a, -b})

__LW_OF_COMPLEX(T, real, return a)
__LW_OF_COMPLEX(T, imag, return b)
__LW_OF_COMPLEX(T, abs, return ::hypot(a, b))
__LW_OF_COMPLEX(T, arg, return ::atan2(b, a))
__LW_OF_COMPLEX(T, norm, return a * a + b * b)
__LW_OF_COMPLEX(complex<T>, conj, return {a, -b})
__LW_OF_COMPLEX(complex<T>, proj, return ::isinf(a) || ::isinf(b) ? complex<T>(__builtin_inf(), ::copysign(T(0), b)) : z)
template <class A, class B = A, class T = __real_of<A, B>> __LW_BOTH complex<T> polar(const A &size, const B &angle = B()) {
    return {T(size) * ::cos(T(angle)), T(size) * ::sin(T(angle))};
}

__LW_OF_COMPLEX(complex<T>, exp, return b == 0 ? complex<T>(::exp(a), b) : polar(::exp(a), b))
// Near the unit circle, the size's logarithm comes from its distance to 1.
__LW_OF_COMPLEX(complex<T>, log,
    T size = abs(z), large = ::fmax(::fabs(a), ::fabs(b)), small = ::fmin(::fabs(a), ::fabs(b));
    bool is_near = size > T(0.7) && size < T(1.4);
    return {is_near ? ::log1p((large - 1) * (large + 1) + small * small) / 2 : ::log(size), arg(z)})
__LW_OF_COMPLEX(complex<T>, log10, return log(z) * T(0.43429448190325182765))
__LW_OF_COMPLEX(complex<T>, sqrt,
    if (::isinf(b)) return {::fabs(b), b};
    T large = ::sqrt(::fabs(a) / 2 + ::hypot(a / 2, b / 2)), small = large == 0 ? 0 : ::fabs(b) / (2 * large);
    return {a < 0 ? small : large, ::copysign(a < 0 ? large : small, b)})
__LW_OF_COMPLEXES(complex<T>, pow,
    if (a == 0 && b == 0) return T(c == 0 && d == 0);
    return exp(log(complex<T>(z)) * w))
__LW_OF_COMPLEX_AND_REAL(complex<T>, pow, return pow(z, complex<T>(c)))
__LW_OF_REAL_AND_COMPLEX(complex<T>, pow, return pow(complex<T>(a), w))

__LW_OF_COMPLEX(complex<T>, sinh, return {::sinh(a) * ::cos(b), b == 0 ? b : ::cosh(a) * ::sin(b)})
__LW_OF_COMPLEX(complex<T>, cosh, return {::cosh(a) * ::cos(b), b == 0 ? b : ::sinh(a) * ::sin(b)})
// This and the inverses follow Kahan, "Branch cuts for complex elementary functions".
__LW_OF_COMPLEX(complex<T>, tanh,
    if (::fabs(a) > 20) return {::copysign(T(1), a), 2 * ::sin(2 * b) * ::exp(-2 * ::fabs(a))};
    T slope = ::tan(b), secant2 = 1 + slope * slope, s = ::sinh(a), bottom = 1 + secant2 * s * s;
    return {secant2 * ::sqrt(1 + s * s) * s / bottom, slope / bottom})
__LW_OF_COMPLEX(complex<T>, asin,
    complex<T> u = sqrt(T(1) - z), v = sqrt(T(1) + z);
    return {::atan2(a, u.__re * v.__re - u.__im * v.__im), ::asinh(u.__re * v.__im - u.__im * v.__re)})
__LW_OF_COMPLEX(complex<T>, acos,
    complex<T> u = sqrt(T(1) - z), v = sqrt(T(1) + z);
    return {2 * ::atan2(u.__re, v.__re), ::asinh(v.__re * u.__im - v.__im * u.__re)})
__LW_OF_COMPLEX(complex<T>, acosh,
    complex<T> u = sqrt(z - T(1)), v = sqrt(z + T(1));
    return {::asinh(u.__re * v.__re + u.__im * v.__im), 2 * ::atan2(u.__im, v.__re)})
__LW_OF_COMPLEX(complex<T>, atanh,
    T x = ::fabs(a), real = ::log1p(4 * x / ((1 - x) * (1 - x) + b * b)) / 4;
    return {::copysign(real, a), ::atan2(2 * b, (1 - x) * (1 + x) - b * b) / 2})
__LW_OF_COMPLEX(complex<T>, cos, return cosh(complex<T>(-b, a)))
// f(z) = -i g(iz).
#define __LW_TURNED(f, g) __LW_OF_COMPLEX(complex<T>, f, complex<T> w = g(complex<T>(-b, a)); return {w.__im, -w.__re})
__LW_TURNED(sin, sinh) __LW_TURNED(tan, tanh) __LW_TURNED(asinh, asin) __LW_TURNED(atan, atanh)

}
