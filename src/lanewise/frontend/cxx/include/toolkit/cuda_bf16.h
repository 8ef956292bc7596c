// The floats of 16 bits that have the range of a float.
#pragma once
#pragma clang system_header
#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__

#include "cuda_fp16.h"

#define __LW_H __nv_bfloat16
#define __LW_H2 __nv_bfloat162
#define __LW_RAW __nv_bfloat16_raw
#define __LW_RAW2 __nv_bfloat162_raw
#define __LW_NAME(before, after) before##bfloat16##after
#define __LW_TWICE __bfloat162bfloat162
#define __LW_FORMAT "bfloat"
#define __LW_DTYPE "bfloat16"
#define __LW_INFINITY 0x7F80
#define __LW_CONVERTS !defined(__CUDA_NO_BFLOAT16_CONVERSIONS__)
#define __LW_HAS_OPERATORS !defined(__CUDA_NO_BFLOAT16_OPERATORS__)
#define __LW_PAIRS_HAVE_OPERATORS !defined(__CUDA_NO_BFLOAT162_OPERATORS__)
#define __LW_OTHER_HALF __half
#include "halves.inc"

#ifndef CUDA_NO_BFLOAT16
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
#endif

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(1)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3F80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7F7F)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7F80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7FFF)
