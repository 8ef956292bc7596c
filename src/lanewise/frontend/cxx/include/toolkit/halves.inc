// A float of 16 bits and a pair of them. cuda_fp16.h and cuda_bf16.h each include this, with:
//
//   __LW_H, __LW_H2, __LW_RAW, __LW_RAW2   the four types
//   __LW_NAME(before, after)               a function's name around "half" or "bfloat16"
//   __LW_FORMAT, __LW_DTYPE                the built-ins' names for the format
//   __LW_INFINITY                          the bits of infinity
//   __LW_TWICE                             the function that makes a pair of one
//   __LW_CONVERTS, __LW_HAS_OPERATORS, __LW_PAIRS_HAVE_OPERATORS   what the program has not turned off
//
// Arithmetic is done in float and rounded once. float has more than twice the digits, so the four
// operations and the square root are correctly rounded.
#pragma clang system_header

struct __align__(2) __LW_RAW { unsigned short x; };
struct __align__(4) __LW_RAW2 { unsigned short x, y; };

namespace __lw {
__device__ float __LW_NAME(widen_, )(unsigned short) __LW_BUILTIN(__LW_FORMAT "2float");
__device__ unsigned short __LW_NAME(narrow_, )(float) __LW_BUILTIN("float2" __LW_FORMAT);
__device__ unsigned short __LW_NAME(narrow_, )(double) __LW_BUILTIN("double2" __LW_FORMAT);
__device__ unsigned short __LW_NAME(add_to_, )(unsigned short *, unsigned short) __LW_BUILTIN("atomic_add__" __LW_DTYPE);

// A float rounds some integers, so its last bit is set to stand for the digits that it drops.
template <class Integer> __LW_BOTH unsigned short __LW_NAME(narrow_, )(Integer x) {
    if (sizeof x < 4 || __LW_INFINITY == 0x7C00) return __LW_NAME(narrow_, )(float(x));
    float below = x < 0 ? __ll2float_rd(x) : __ull2float_rd(x), above = x < 0 ? __ll2float_ru(x) : __ull2float_ru(x);
    return __LW_NAME(narrow_, )(bits_as<unsigned>(below) & 1 ? below : above);
}
}

struct __align__(2) __LW_H {
    unsigned short __x;

    __LW_H() = default;
    __LW_BOTH constexpr __LW_H(const __LW_RAW &raw) : __x(raw.x) {}
    __LW_BOTH operator __LW_RAW() const volatile { return {__x}; }
    __LW_BOTH volatile __LW_H &operator=(const __LW_RAW &raw) volatile { return __x = raw.x, *this; }
    __LW_BOTH __LW_H &operator=(const __LW_RAW &raw) { return __x = raw.x, *this; }
#if __LW_CONVERTS
    template <class T, class = __lw::if_numbers<T>> __LW_BOTH __LW_H(T x) : __x(__lw::__LW_NAME(narrow_, )(x)) {}
    __LW_BOTH operator float() const volatile { return __lw::__LW_NAME(widen_, )(__x); }
#endif
#ifdef __LW_OTHER_HALF
    template <class T, class = decltype(T::__x), class = typename __lw::enable_if<__is_same(T, __LW_OTHER_HALF)>::type>
    __LW_BOTH explicit __LW_H(T x) : __x(__lw::__LW_NAME(narrow_, )(__half2float(x))) {}
#endif
};

struct __align__(4) __LW_H2 {
    __LW_H x, y;

    __LW_H2() = default;
    __LW_BOTH constexpr __LW_H2(const __LW_H &x, const __LW_H &y) : x(x), y(y) {}
    __LW_BOTH constexpr __LW_H2(const __LW_RAW2 &raw) : x(__LW_RAW{raw.x}), y(__LW_RAW{raw.y}) {}
    __LW_BOTH operator __LW_RAW2() const { return {x.__x, y.__x}; }
};

// Conversions

#define __LW_WIDE(h) __lw::__LW_NAME(widen_, )((h).__x)
#define __LW_OF_BITS(bits) __LW_H(__LW_RAW{(unsigned short)(bits)})
#define __LW_NARROW(x) __LW_OF_BITS(__lw::__LW_NAME(narrow_, )(x))

__LW_BOTH float __LW_NAME(__, 2float)(__LW_H h) { return __LW_WIDE(h); }
__LW_BOTH __LW_H __LW_NAME(__float2, )(float x) { return __LW_NARROW(x); }
__LW_BOTH __LW_H __LW_NAME(__float2, _rn)(float x) { return __LW_NARROW(x); }
__LW_BOTH __LW_H __LW_NAME(__double2, )(double x) { return __LW_NARROW(x); }
__LW_BOTH short __LW_NAME(__, _as_short)(__LW_H h) { return h.__x; }
__LW_BOTH unsigned short __LW_NAME(__, _as_ushort)(__LW_H h) { return h.__x; }
__LW_BOTH __LW_H __LW_NAME(__short_as_, )(short bits) { return __LW_OF_BITS(bits); }
__LW_BOTH __LW_H __LW_NAME(__ushort_as_, )(unsigned short bits) { return __LW_OF_BITS(bits); }

// The nearest one, or its neighbour if that lies on the wrong side. Sizes are ordered as their bits are.
#define __LW_DIRECTED(mode, is_outwards)                                                       \
    __LW_BOTH __LW_H __LW_NAME(__float2, mode)(float x) {                                      \
        __LW_H nearest = __LW_NARROW(x);                                                       \
        float excess = fabsf(__LW_WIDE(nearest)) - fabsf(x);                                   \
        return __LW_OF_BITS(nearest.__x + (is_outwards ? int(excess < 0) : -int(excess > 0))); \
    }
__LW_DIRECTED(_rz, false)
__LW_DIRECTED(_ru, x > 0)
__LW_DIRECTED(_rd, x < 0)

// Past the integer's range they saturate. NaN gives 0, or the top bit of an integer of 64 bits.
#define __LW_TO_INTEGER(name, T, whole, least, most)                                           \
    __LW_BOTH T __LW_NAME(__, name)(__LW_H h) {                                                \
        float x = whole(__LW_WIDE(h));                                                         \
        if (x != x) return sizeof(T) == 8 ? (T)(1ull << 63) : 0;                               \
        return x <= float(least) ? (T)(least) : x >= float(most) ? (T)(most) : (T)x;           \
    }
#define __LW_FROM_INTEGER(name, T, wide, mode) \
    __LW_BOTH __LW_H __LW_NAME(__##name##2, mode)(T x) { return __LW_NAME(__float2, mode)(__##wide##2float##mode(x)); }
#define __LW_INTEGER_CONVERSIONS(name, T, wide, least, most)                                   \
    __LW_TO_INTEGER(2##name##_rn, T, rintf, least, most)                                       \
    __LW_TO_INTEGER(2##name##_rz, T, truncf, least, most)                                      \
    __LW_TO_INTEGER(2##name##_ru, T, ceilf, least, most)                                       \
    __LW_TO_INTEGER(2##name##_rd, T, floorf, least, most)                                      \
    __LW_BOTH __LW_H __LW_NAME(__##name##2, _rn)(T x) { return __LW_NARROW(x); }               \
    __LW_FROM_INTEGER(name, T, wide, _rz) __LW_FROM_INTEGER(name, T, wide, _ru) __LW_FROM_INTEGER(name, T, wide, _rd)
__LW_TO_INTEGER(2char_rz, signed char, truncf, -128, 127)
__LW_TO_INTEGER(2uchar_rz, unsigned char, truncf, 0, 255)
__LW_INTEGER_CONVERSIONS(short, short, int, -32768, 32767)
__LW_INTEGER_CONVERSIONS(ushort, unsigned short, int, 0, 65535)
__LW_INTEGER_CONVERSIONS(int, int, int, -__INT_MAX__ - 1, __INT_MAX__)
__LW_INTEGER_CONVERSIONS(uint, unsigned, uint, 0, ~0u)
__LW_INTEGER_CONVERSIONS(ll, long long, ll, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__)
__LW_INTEGER_CONVERSIONS(ull, unsigned long long, ull, 0, ~0ull)

// Pairs

__LW_BOTH __LW_H2 __LW_NAME(make_, 2)(__LW_H x, __LW_H y) { return {x, y}; }
__LW_BOTH __LW_H2 __LW_NAME(__halves2, 2)(__LW_H x, __LW_H y) { return {x, y}; }
__LW_BOTH __LW_H2 __LW_TWICE(__LW_H h) { return {h, h}; }
__LW_BOTH __LW_H2 __LW_NAME(__floats2, 2_rn)(float x, float y) { return {__LW_NARROW(x), __LW_NARROW(y)}; }
__LW_BOTH __LW_H2 __LW_NAME(__float2, 2_rn)(float x) { return __LW_TWICE(__LW_NARROW(x)); }
__LW_BOTH __LW_H2 __LW_NAME(__float22, 2_rn)(float2 v) { return {__LW_NARROW(v.x), __LW_NARROW(v.y)}; }
__LW_BOTH float2 __LW_NAME(__, 22float2)(__LW_H2 v) { return {__LW_WIDE(v.x), __LW_WIDE(v.y)}; }
__LW_BOTH float __low2float(__LW_H2 v) { return __LW_WIDE(v.x); }
__LW_BOTH float __high2float(__LW_H2 v) { return __LW_WIDE(v.y); }
__LW_BOTH __LW_H __LW_NAME(__low2, )(__LW_H2 v) { return v.x; }
__LW_BOTH __LW_H __LW_NAME(__high2, )(__LW_H2 v) { return v.y; }
__LW_BOTH __LW_H2 __LW_NAME(__low2, 2)(__LW_H2 v) { return {v.x, v.x}; }
__LW_BOTH __LW_H2 __LW_NAME(__high2, 2)(__LW_H2 v) { return {v.y, v.y}; }
__LW_BOTH __LW_H2 __LW_NAME(__lows2, 2)(__LW_H2 a, __LW_H2 b) { return {a.x, b.x}; }
__LW_BOTH __LW_H2 __LW_NAME(__highs2, 2)(__LW_H2 a, __LW_H2 b) { return {a.y, b.y}; }
__LW_BOTH __LW_H2 __lowhigh2highlow(__LW_H2 v) { return {v.y, v.x}; }

// Arithmetic. `result` is an expression of the halves a, b and c, or of the floats x, y and z.

#define __LW_HALF_OF_ONE(name, paired, result)                                                 \
    __LW_BOTH __LW_H name(__LW_H a) { float x = __LW_WIDE(a); return result; }                 \
    __LW_BOTH __LW_H2 paired(__LW_H2 a) { return {name(a.x), name(a.y)}; }
#define __LW_HALF_OF_TWO(name, paired, result)                                                 \
    __LW_BOTH __LW_H name(__LW_H a, __LW_H b) { float x = __LW_WIDE(a), y = __LW_WIDE(b); return result; } \
    __LW_BOTH __LW_H2 paired(__LW_H2 a, __LW_H2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define __LW_HALF_OF_THREE(name, paired, result)                                               \
    __LW_BOTH __LW_H name(__LW_H a, __LW_H b, __LW_H c) {                                      \
        float x = __lw::fma_to_odd(__LW_WIDE(a), __LW_WIDE(b), __LW_WIDE(c));                  \
        return result;                                                                         \
    }                                                                                          \
    __LW_BOTH __LW_H2 paired(__LW_H2 a, __LW_H2 b, __LW_H2 c) { return {name(a.x, b.x, c.x), name(a.y, b.y, c.y)}; }
#define __LW_HALF_OPERATION(name, op)                                                          \
    __LW_HALF_OF_TWO(__h##name, __h##name##2, __LW_NARROW(x op y))                             \
    __LW_HALF_OF_TWO(__h##name##_rn, __h##name##2_rn, __LW_NARROW(x op y))                     \
    __LW_HALF_OF_TWO(__h##name##_sat, __h##name##2_sat, __LW_NARROW(__saturatef(x op y)))
#define __LW_HALF_FUNCTION(name) __LW_HALF_OF_ONE(h##name, h2##name, __LW_NARROW(name##f(x)))
#define __LW_NAN __LW_OF_BITS(0x7FFF)

__LW_HALF_OPERATION(add, +)
__LW_HALF_OPERATION(sub, -)
__LW_HALF_OPERATION(mul, *)
__LW_HALF_OF_TWO(__hdiv, __h2div, __LW_NARROW(x / y))
__LW_HALF_OF_THREE(__hfma, __hfma2, __LW_NARROW(x))
__LW_HALF_OF_THREE(__hfma_sat, __hfma2_sat, __LW_NARROW(__saturatef(x)))
__LW_HALF_OF_THREE(__hfma_relu, __hfma2_relu, __LW_NARROW(x <= 0 ? 0.0f : x))
__LW_HALF_OF_ONE(__hneg, __hneg2, __LW_OF_BITS(a.__x ^ 0x8000))
__LW_HALF_OF_ONE(__habs, __habs2, __LW_OF_BITS(a.__x & 0x7FFF))
// Equal halves differ at most in the sign of a zero, and +0 is the greater.
__LW_HALF_OF_TWO(__hmax, __hmax2, x == y ? __LW_OF_BITS(a.__x & b.__x) : x > y || y != y ? a : b)
__LW_HALF_OF_TWO(__hmin, __hmin2, x == y ? __LW_OF_BITS(a.__x | b.__x) : x < y || y != y ? a : b)
__LW_HALF_OF_TWO(__hmax_nan, __hmax2_nan, x != x || y != y ? __LW_NAN : __hmax(a, b))
__LW_HALF_OF_TWO(__hmin_nan, __hmin2_nan, x != x || y != y ? __LW_NAN : __hmin(a, b))
__LW_BOTH __LW_H2 __hcmadd(__LW_H2 a, __LW_H2 b, __LW_H2 c) {
    return {__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
}

__LW_HALF_FUNCTION(ceil) __LW_HALF_FUNCTION(floor) __LW_HALF_FUNCTION(rint) __LW_HALF_FUNCTION(trunc)
__LW_HALF_FUNCTION(sqrt) __LW_HALF_FUNCTION(rsqrt) __LW_HALF_FUNCTION(sin) __LW_HALF_FUNCTION(cos)
__LW_HALF_FUNCTION(exp) __LW_HALF_FUNCTION(exp2) __LW_HALF_FUNCTION(exp10) __LW_HALF_FUNCTION(tanh)
__LW_HALF_FUNCTION(log) __LW_HALF_FUNCTION(log2) __LW_HALF_FUNCTION(log10)
__LW_HALF_OF_ONE(hrcp, h2rcp, __LW_NARROW(1 / x))
__LW_HALF_OF_ONE(htanh_approx, h2tanh_approx, htanh(a))

// Comparisons. Those that end in `u` are also true if either side is NaN.

#define __LW_HALF_TEST(name, holds)                                                            \
    __LW_BOTH bool __h##name(__LW_H a, __LW_H b) { float x = __LW_WIDE(a), y = __LW_WIDE(b); return holds; } \
    __LW_BOTH bool __hb##name##2(__LW_H2 a, __LW_H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
    __LW_BOTH __LW_H2 __h##name##2(__LW_H2 a, __LW_H2 b) {                                     \
        return __LW_NAME(__floats2, 2_rn)(__h##name(a.x, b.x), __h##name(a.y, b.y));           \
    }                                                                                          \
    __LW_BOTH unsigned __h##name##2_mask(__LW_H2 a, __LW_H2 b) {                               \
        return 0xFFFFu * __h##name(a.x, b.x) | 0xFFFF0000u * __h##name(a.y, b.y);              \
    }
#define __LW_HALF_TESTS(name, holds) __LW_HALF_TEST(name, holds) __LW_HALF_TEST(name##u, holds || x != x || y != y)
__LW_HALF_TESTS(eq, x == y) __LW_HALF_TESTS(ne, x < y || x > y)
__LW_HALF_TESTS(lt, x < y) __LW_HALF_TESTS(le, x <= y) __LW_HALF_TESTS(gt, x > y) __LW_HALF_TESTS(ge, x >= y)
__LW_BOTH bool __hisnan(__LW_H a) { return (a.__x & 0x7FFF) > __LW_INFINITY; }
__LW_BOTH __LW_H2 __hisnan2(__LW_H2 a) { return __LW_NAME(__floats2, 2_rn)(__hisnan(a.x), __hisnan(a.y)); }
__LW_BOTH int __hisinf(__LW_H a) { return (a.__x & 0x7FFF) != __LW_INFINITY ? 0 : a.__x >> 15 ? -1 : 1; }

// Operators

#define __LW_HALF_OPERATOR(T, op, function)                                                    \
    __LW_BOTH T operator op(const T &a, const T &b) { return function(a, b); }                 \
    __LW_BOTH T &operator op##=(T &a, const T &b) { return a = function(a, b); }
#define __LW_HALF_RELATION(T, op, function) __LW_BOTH bool operator op(const T &a, const T &b) { return function(a, b); }
#define __LW_HALF_OPERATORS(T, b, n, divide, one)                                              \
    __LW_HALF_OPERATOR(T, +, __hadd##n) __LW_HALF_OPERATOR(T, -, __hsub##n)                    \
    __LW_HALF_OPERATOR(T, *, __hmul##n) __LW_HALF_OPERATOR(T, /, divide)                       \
    __LW_HALF_RELATION(T, ==, __h##b##eq##n) __LW_HALF_RELATION(T, !=, __h##b##neu##n)         \
    __LW_HALF_RELATION(T, <, __h##b##lt##n) __LW_HALF_RELATION(T, <=, __h##b##le##n)           \
    __LW_HALF_RELATION(T, >, __h##b##gt##n) __LW_HALF_RELATION(T, >=, __h##b##ge##n)           \
    __LW_BOTH T operator+(const T &a) { return a; }                                            \
    __LW_BOTH T operator-(const T &a) { return __hneg##n(a); }                                 \
    __LW_BOTH T &operator++(T &a) { return a += one; }                                         \
    __LW_BOTH T &operator--(T &a) { return a -= one; }                                         \
    __LW_BOTH T operator++(T &a, int) { T old = a; return ++a, old; }                          \
    __LW_BOTH T operator--(T &a, int) { T old = a; return --a, old; }
#if __LW_HAS_OPERATORS
__LW_HALF_OPERATORS(__LW_H, , , __hdiv, __LW_NARROW(1.0f))
#endif
#if __LW_PAIRS_HAVE_OPERATORS
__LW_HALF_OPERATORS(__LW_H2, b, 2, __h2div, __LW_NAME(__float2, 2_rn)(1))
#endif

// Shuffles and atomics. As on a GPU, each half of a pair is atomic by itself.

#define __LW_HALF_SHUFFLE(name, Lane)                                                          \
    __LW_DEVICE __LW_H name(unsigned mask, __LW_H value, Lane lane, int width = 32) {          \
        return __LW_OF_BITS(name(mask, unsigned(value.__x), lane, width));                     \
    }                                                                                          \
    __LW_DEVICE __LW_H2 name(unsigned mask, __LW_H2 value, Lane lane, int width = 32) {        \
        unsigned both = name(mask, value.x.__x | unsigned(value.y.__x) << 16, lane, width);    \
        return {__LW_OF_BITS(both), __LW_OF_BITS(both >> 16)};                                 \
    }
__LW_HALF_SHUFFLE(__shfl_sync, int)
__LW_HALF_SHUFFLE(__shfl_up_sync, unsigned)
__LW_HALF_SHUFFLE(__shfl_down_sync, unsigned)
__LW_HALF_SHUFFLE(__shfl_xor_sync, int)

#if __CUDA_ARCH__ >= 700
__LW_DEVICE __LW_H atomicAdd(__LW_H *to, __LW_H value) { return __LW_OF_BITS(__lw::__LW_NAME(add_to_, )(&to->__x, value.__x)); }
__LW_DEVICE __LW_H2 atomicAdd(__LW_H2 *to, __LW_H2 value) { return {atomicAdd(&to->x, value.x), atomicAdd(&to->y, value.y)}; }
#endif

#undef __LW_H
#undef __LW_H2
#undef __LW_RAW
#undef __LW_RAW2
#undef __LW_NAME
#undef __LW_TWICE
#undef __LW_FORMAT
#undef __LW_DTYPE
#undef __LW_INFINITY
#undef __LW_CONVERTS
#undef __LW_HAS_OPERATORS
#undef __LW_PAIRS_HAVE_OPERATORS
#undef __LW_OTHER_HALF
