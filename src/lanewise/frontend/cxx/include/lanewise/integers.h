// The integer intrinsics, and `min`, `max` and `abs` of integers. Labels are libdevice's names.
#pragma once

#define __LW_INTRINSIC(T, name, parameters) __device__ T __##name parameters __LW_BUILTIN(#name);
__LW_INTRINSIC(unsigned, brev, (unsigned))
__LW_INTRINSIC(unsigned long long, brevll, (unsigned long long))
__LW_INTRINSIC(unsigned, byte_perm, (unsigned, unsigned, unsigned))
__LW_INTRINSIC(int, clz, (int))
__LW_INTRINSIC(int, clzll, (long long))
__LW_INTRINSIC(int, ffs, (int))
__LW_INTRINSIC(int, ffsll, (long long))
__LW_INTRINSIC(int, popc, (unsigned))
__LW_INTRINSIC(int, popcll, (unsigned long long))
__LW_INTRINSIC(int, hadd, (int, int))
__LW_INTRINSIC(int, rhadd, (int, int))
__LW_INTRINSIC(unsigned, uhadd, (unsigned, unsigned))
__LW_INTRINSIC(unsigned, urhadd, (unsigned, unsigned))
__LW_INTRINSIC(int, mulhi, (int, int))
__LW_INTRINSIC(unsigned, umulhi, (unsigned, unsigned))
__LW_INTRINSIC(long long, mul64hi, (long long, long long))
__LW_INTRINSIC(unsigned long long, umul64hi, (unsigned long long, unsigned long long))
__LW_INTRINSIC(unsigned, sad, (int, int, unsigned))
__LW_INTRINSIC(unsigned, usad, (unsigned, unsigned, unsigned))

__LW_DEVICE int __mul24(int x, int y) { return (int(unsigned(x) << 8) >> 8) * (int(unsigned(y) << 8) >> 8); }
__LW_DEVICE unsigned __umul24(unsigned x, unsigned y) { return (x & 0xFFFFFF) * (y & 0xFFFFFF); }

#define __LW_FUNNEL_SHIFT(name, result)                                                        \
    __LW_DEVICE unsigned __funnelshift_##name(unsigned low, unsigned high, unsigned count) {   \
        unsigned long long both = (unsigned long long)high << 32 | low;                        \
        return result;                                                                         \
    }
__LW_FUNNEL_SHIFT(l, both << (count & 31) >> 32)
__LW_FUNNEL_SHIFT(lc, both << (count < 32 ? count : 32) >> 32)
__LW_FUNNEL_SHIFT(r, both >> (count & 31))
__LW_FUNNEL_SHIFT(rc, both >> (count < 32 ? count : 32))

// The position of the `offset`th set bit from `base`: upwards, or downwards if it is negative.
__LW_DEVICE unsigned __fns(unsigned mask, unsigned base, int offset) {
    if (!offset) return mask >> base & 1 ? base : ~0u;
    int step = offset < 0 ? -1 : 1;
    for (; base < 32; base += step)
        if (mask >> base & 1 && !(offset -= step)) return base;
    return ~0u;
}

#define __LW_DOT_PRODUCTS(T, Short, Byte, Shorts, Bytes)                                       \
    __LW_DEVICE T __dp4a(T a, T b, T c) {                                                      \
        return c + Byte(a) * Byte(b) + Byte(a >> 8) * Byte(b >> 8) + Byte(a >> 16) * Byte(b >> 16) + (a >> 24) * (b >> 24); \
    }                                                                                          \
    __LW_DEVICE T __dp2a_lo(T a, T b, T c) { return c + Short(a) * Byte(b) + (a >> 16) * Byte(b >> 8); } \
    __LW_DEVICE T __dp2a_hi(T a, T b, T c) { return __dp2a_lo(a, b >> 16, c); }                \
    __LW_DEVICE T __dp4a(Bytes a, Bytes b, T c) { return __dp4a(__lw::bits_as<T>(a), __lw::bits_as<T>(b), c); } \
    __LW_DEVICE T __dp2a_lo(Shorts a, Bytes b, T c) { return c + a.x * b.x + a.y * b.y; }      \
    __LW_DEVICE T __dp2a_hi(Shorts a, Bytes b, T c) { return c + a.x * b.z + a.y * b.w; }
__LW_DOT_PRODUCTS(int, (short), (signed char), short2, char4)
__LW_DOT_PRODUCTS(unsigned, (unsigned short), (unsigned char), ushort2, uchar4)

__device__ int abs(int) __LW_BUILTIN("abs");
__device__ long abs(long) __LW_BUILTIN("llabs");
__device__ long long abs(long long) __LW_BUILTIN("llabs");
__device__ long labs(long) __LW_BUILTIN("llabs");
__device__ long long llabs(long long) __LW_BUILTIN("llabs");

#define __LW_EXTREME(name, Signed, Unsigned, prefix)                                           \
    __host__ __device__ Signed name(Signed, Signed) __LW_BUILTIN(prefix #name);                \
    __host__ __device__ Unsigned name(Unsigned, Unsigned) __LW_BUILTIN("u" prefix #name);      \
    __host__ __device__ Unsigned name(Signed, Unsigned) __LW_BUILTIN("u" prefix #name);        \
    __host__ __device__ Unsigned name(Unsigned, Signed) __LW_BUILTIN("u" prefix #name);
#define __LW_EXTREMES(name)                                                                    \
    __LW_EXTREME(name, int, unsigned, "")                                                      \
    __LW_EXTREME(name, long, unsigned long, "ll")                                              \
    __LW_EXTREME(name, long long, unsigned long long, "ll")                                    \
    __host__ __device__ unsigned u##name(unsigned, unsigned) __LW_BUILTIN("u" #name);          \
    __host__ __device__ long long ll##name(long long, long long) __LW_BUILTIN("ll" #name);     \
    __host__ __device__ unsigned long long ull##name(unsigned long long, unsigned long long) __LW_BUILTIN("ull" #name);
__LW_EXTREMES(min)
__LW_EXTREMES(max)
