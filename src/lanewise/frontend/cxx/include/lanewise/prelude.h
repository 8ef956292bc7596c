// What every source sees: the names that NVRTC declares without any header.
//
// A function that C++ cannot express is declared with __LW_BUILTIN, and the translation emits its IR.
// Overloads need labels of their own, so a label may end in `__` and a tag.
#pragma once
#pragma clang system_header

#define __CUDACC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 0
#define __CUDACC_VER_BUILD__ 0
#define __LANEWISE__ 1

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((device))
#define __grid_constant__
#define __forceinline__ __inline__
#define __inline_hint__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(count)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)

#define __LW_BUILTIN(label) __asm__("__lw_" label)
// These have no lines of their own, so errors and reports name the caller's.
#define __LW_INLINE inline __attribute__((always_inline, nodebug))
#define __LW_DEVICE __device__ __LW_INLINE
#define __LW_BOTH __host__ __device__ __LW_INLINE

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef long clock_t;
#define NULL __null

namespace __lw {
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <class To, class From> __LW_BOTH constexpr To bits_as(From from) { return __builtin_bit_cast(To, from); }
}

#include "vectors.h"
#include "threads.h"
#include "atomics.h"
#include "integers.h"
#include "packed.h"
#include "maths.h"
#include "library.h"
