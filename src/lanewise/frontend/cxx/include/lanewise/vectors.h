// The vector types, aligned as the CUDA programming guide gives.
#pragma once

#define __LW_VECTORS(name, T)                                                                  \
    struct name##1 { T x; };                                                                   \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; };                                       \
    struct name##3 { T x, y, z; };                                                             \
    struct __align__(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };            \
    __LW_BOTH constexpr name##1 make_##name##1(T x) { return {x}; }                            \
    __LW_BOTH constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
    __LW_BOTH constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }            \
    __LW_BOTH constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

__LW_VECTORS(char, signed char)
__LW_VECTORS(uchar, unsigned char)
__LW_VECTORS(short, short)
__LW_VECTORS(ushort, unsigned short)
__LW_VECTORS(int, int)
__LW_VECTORS(uint, unsigned)
__LW_VECTORS(long, long)
__LW_VECTORS(ulong, unsigned long)
__LW_VECTORS(longlong, long long)
__LW_VECTORS(ulonglong, unsigned long long)
__LW_VECTORS(float, float)
__LW_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    __LW_BOTH constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    __LW_BOTH constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
    __LW_BOTH constexpr operator uint3() const { return {x, y, z}; }
};
