// A thread's place, barriers, fences, and what the lanes of a warp do together.
#pragma once

#define __LW_COORDINATES(variable, name)                                                       \
    struct __lw_##variable {                                                                   \
        static __LW_DEVICE unsigned __x() { return __nvvm_read_ptx_sreg_##name##_x(); }        \
        static __LW_DEVICE unsigned __y() { return __nvvm_read_ptx_sreg_##name##_y(); }        \
        static __LW_DEVICE unsigned __z() { return __nvvm_read_ptx_sreg_##name##_z(); }        \
        __declspec(property(get = __x)) unsigned x;                                            \
        __declspec(property(get = __y)) unsigned y;                                            \
        __declspec(property(get = __z)) unsigned z;                                            \
        __LW_DEVICE operator uint3() const { return {__x(), __y(), __z()}; }                   \
        __LW_DEVICE operator dim3() const { return {__x(), __y(), __z()}; }                    \
    };                                                                                         \
    extern const __device__ __attribute__((weak)) __lw_##variable variable;

__LW_COORDINATES(threadIdx, tid)
__LW_COORDINATES(blockIdx, ctaid)
__LW_COORDINATES(blockDim, ntid)
__LW_COORDINATES(gridDim, nctaid)
constexpr int warpSize = 32;

__device__ unsigned __lw_laneid() __LW_BUILTIN("laneid");
// `__syncthreads` is Clang's own.
__LW_DEVICE void __barrier_sync(unsigned id) { __nvvm_barrier_sync(id); }
__device__ int __syncthreads_count(int) __LW_BUILTIN("syncthreads_count");
__device__ int __syncthreads_and(int) __LW_BUILTIN("syncthreads_and");
__device__ int __syncthreads_or(int) __LW_BUILTIN("syncthreads_or");
__device__ void __threadfence() __LW_BUILTIN("threadfence");
__device__ void __threadfence_block() __LW_BUILTIN("threadfence_block");
__device__ void __threadfence_system() __LW_BUILTIN("threadfence_system");
__device__ void __nanosleep(unsigned) __LW_BUILTIN("nanosleep");

__device__ void __syncwarp() __LW_BUILTIN("syncwarp__all");
__device__ void __syncwarp(unsigned) __LW_BUILTIN("syncwarp");
__device__ unsigned __activemask() __LW_BUILTIN("activemask");
__device__ unsigned __ballot_sync(unsigned, int) __LW_BUILTIN("ballot_sync");
__device__ int __any_sync(unsigned, int) __LW_BUILTIN("any_sync");
__device__ int __all_sync(unsigned, int) __LW_BUILTIN("all_sync");
__device__ int __uni_sync(unsigned, int) __LW_BUILTIN("eq_sync");
__LW_DEVICE unsigned __ballot(int vote) { return __ballot_sync(__activemask(), vote); }
__LW_DEVICE int __any(int vote) { return __any_sync(__activemask(), vote); }
__LW_DEVICE int __all(int vote) { return __all_sync(__activemask(), vote); }

#define __LW_SHUFFLE(name, T, Lane, tag)                                                       \
    __device__ T __##name##_sync(unsigned, T, Lane, int width = 32) __LW_BUILTIN(#name "__" tag); \
    __LW_DEVICE T __##name(T value, Lane lane, int width = 32) {                               \
        return __##name##_sync(__activemask(), value, lane, width);                            \
    }
#define __LW_WARP_FUNCTIONS(T, tag)                                                            \
    __LW_SHUFFLE(shfl, T, int, tag)                                                            \
    __LW_SHUFFLE(shfl_up, T, unsigned, tag)                                                    \
    __LW_SHUFFLE(shfl_down, T, unsigned, tag)                                                  \
    __LW_SHUFFLE(shfl_xor, T, int, tag)                                                        \
    __device__ unsigned __match_any_sync(unsigned, T) __LW_BUILTIN("match_any_sync__" tag);    \
    __LW_DEVICE unsigned __match_all_sync(unsigned mask, T value, int *is_same) {              \
        unsigned peers = __match_any_sync(mask, value);                                        \
        return (*is_same = peers == __ballot_sync(mask, 1)) ? mask : 0;                        \
    }

__LW_WARP_FUNCTIONS(int, "int")
__LW_WARP_FUNCTIONS(unsigned, "uint")
__LW_WARP_FUNCTIONS(long, "long")
__LW_WARP_FUNCTIONS(unsigned long, "ulong")
__LW_WARP_FUNCTIONS(long long, "longlong")
__LW_WARP_FUNCTIONS(unsigned long long, "ulonglong")
__LW_WARP_FUNCTIONS(float, "float")
__LW_WARP_FUNCTIONS(double, "double")

// The mask may name any lanes, so each of them is read in turn.
#define __LW_WARP_REDUCTION(name, T, combined)                                                 \
    __LW_DEVICE T __reduce_##name##_sync(unsigned mask, T value) {                             \
        unsigned lanes = __ballot_sync(mask, 1), own = __lw_laneid();                          \
        T a = value;                                                                           \
        for (unsigned lane = 0; lane < 32; lane++) {                                           \
            bool counts = lanes >> lane & 1;                                                   \
            T b = __shfl_sync(mask, value, counts ? lane : own);                               \
            if (counts && lane != own) a = combined;                                           \
        }                                                                                      \
        return a;                                                                              \
    }

__LW_WARP_REDUCTION(add, int, a + b)
__LW_WARP_REDUCTION(min, int, a < b ? a : b)
__LW_WARP_REDUCTION(max, int, a < b ? b : a)
__LW_WARP_REDUCTION(add, unsigned, a + b)
__LW_WARP_REDUCTION(min, unsigned, a < b ? a : b)
__LW_WARP_REDUCTION(max, unsigned, a < b ? b : a)
__LW_WARP_REDUCTION(and, unsigned, a & b)
__LW_WARP_REDUCTION(or, unsigned, a | b)
__LW_WARP_REDUCTION(xor, unsigned, a ^ b)
