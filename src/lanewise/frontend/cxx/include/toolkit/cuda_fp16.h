// IEEE's floats of 16 bits.
#pragma once
#pragma clang system_header
#define __CUDA_FP16_H__
#define __CUDA_FP16_TYPES_EXIST__

namespace __lw {
// x * y + z, for a product that is exact. If the sum is not, it is made odd, so that it can be rounded again.
__LW_BOTH float fma_to_odd(float x, float y, float z) {
    float sum = fmaf(x, y, z), product = x * y, part = sum - product;
    float error = (product - (sum - part)) + (z - part);
    int bits = bits_as<int>(sum);
    bool is_nudged = !(bits & 1) && (error < 0 || error > 0);
    return bits_as<float>(bits + is_nudged * ((error < 0) == (bits < 0) ? 1 : -1));
}
}

#define __LW_H __half
#define __LW_H2 __half2
#define __LW_RAW __half_raw
#define __LW_RAW2 __half2_raw
#define __LW_NAME(before, after) before##half##after
#define __LW_TWICE __half2half2
#define __LW_FORMAT "half"
#define __LW_DTYPE "float16"
#define __LW_INFINITY 0x7C00
#define __LW_CONVERTS !defined(__CUDA_NO_HALF_CONVERSIONS__)
#define __LW_HAS_OPERATORS !defined(__CUDA_NO_HALF_OPERATORS__)
#define __LW_PAIRS_HAVE_OPERATORS !defined(__CUDA_NO_HALF2_OPERATORS__)
#include "halves.inc"

#ifndef CUDA_NO_HALF
typedef __half half, __nv_half, nv_half;
typedef __half2 half2, __nv_half2, nv_half2;
#endif

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_ONE_FP16 __ushort_as_half(0x3C00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7BFF)
#define CUDART_INF_FP16 __ushort_as_half(0x7C00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7FFF)
