// CuPy's half precision, whose arithmetic is that of the float that it converts to.
#pragma once
#pragma clang system_header
#include <cuda_fp16.h>

class float16 {
    __half __value;

  public:
    float16() = default;
    __LW_DEVICE float16(float x) : __value(x) {}
    template <class T> __LW_DEVICE explicit float16(T x) : __value(x) {}
    __LW_DEVICE operator float() const { return __half2float(__value); }
    template <class T> __LW_DEVICE float16 &operator=(const T &x) { return __value = float16(x).__value, *this; }
    template <class T> __LW_DEVICE float16 &operator+=(const T &x) { return *this = *this + x; }
    template <class T> __LW_DEVICE float16 &operator-=(const T &x) { return *this = *this - x; }
    template <class T> __LW_DEVICE float16 &operator*=(const T &x) { return *this = *this * x; }
    template <class T> __LW_DEVICE float16 &operator/=(const T &x) { return *this = *this / x; }
    __LW_DEVICE float16 operator-() const { return -float(*this); }
};

__LW_DEVICE float16 min(float16 x, float16 y) { return fminf(x, y); }
__LW_DEVICE float16 max(float16 x, float16 y) { return fmaxf(x, y); }
__LW_DEVICE float16 atomicAdd(float16 *to, float16 x) { return float16(atomicAdd((__half *)to, __half(float(x)))); }
