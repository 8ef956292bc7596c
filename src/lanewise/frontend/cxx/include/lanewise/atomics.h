// Atomics, which are all as strong as the system-wide ones, and accesses with a hint for the cache.
#pragma once

#define __LW_SCOPES(name, T, parameters, label)                                                \
    __device__ T name parameters __LW_BUILTIN(label);                                          \
    __device__ T name##_block parameters __LW_BUILTIN(label);                                  \
    __device__ T name##_system parameters __LW_BUILTIN(label);
#define __LW_ATOMIC(name, kind, T, tag) __LW_SCOPES(name, T, (T *, T), "atomic_" kind "__" tag)
#define __LW_INTEGER_ATOMICS(T, tag)                                                           \
    __LW_ATOMIC(atomicAdd, "add", T, tag)                                                      \
    __LW_ATOMIC(atomicExch, "exch", T, tag)                                                    \
    __LW_SCOPES(atomicCAS, T, (T *, T, T), "atomic_cas__" tag)
#define __LW_ORDER_AND_BIT_ATOMICS(T, tag)                                                     \
    __LW_ATOMIC(atomicMin, "min", T, tag)                                                      \
    __LW_ATOMIC(atomicMax, "max", T, tag)                                                      \
    __LW_ATOMIC(atomicAnd, "and", T, tag)                                                      \
    __LW_ATOMIC(atomicOr, "or", T, tag)                                                        \
    __LW_ATOMIC(atomicXor, "xor", T, tag)

// The set is exactly CUDA's, since programs define the overloads that CUDA lacks.
__LW_INTEGER_ATOMICS(int, "int32")
__LW_INTEGER_ATOMICS(unsigned, "uint32")
__LW_INTEGER_ATOMICS(unsigned long long, "uint64")
__LW_ORDER_AND_BIT_ATOMICS(int, "int32")
__LW_ORDER_AND_BIT_ATOMICS(unsigned, "uint32")
__LW_ORDER_AND_BIT_ATOMICS(long long, "int64")
__LW_ORDER_AND_BIT_ATOMICS(unsigned long long, "uint64")
__LW_ATOMIC(atomicSub, "sub", int, "int32")
__LW_ATOMIC(atomicSub, "sub", unsigned, "uint32")
__LW_ATOMIC(atomicInc, "inc", unsigned, "uint32")
__LW_ATOMIC(atomicDec, "dec", unsigned, "uint32")
__LW_ATOMIC(atomicAdd, "add", float, "float32")
__LW_ATOMIC(atomicExch, "exch", float, "float32")
#if __CUDA_ARCH__ >= 600
__LW_ATOMIC(atomicAdd, "add", double, "float64")
#endif
__device__ unsigned short atomicCAS(unsigned short *, unsigned short, unsigned short) __LW_BUILTIN("atomic_cas__uint16");

// As on a GPU, each item is atomic by itself.
__LW_DEVICE float2 atomicAdd(float2 *to, float2 v) { return {atomicAdd(&to->x, v.x), atomicAdd(&to->y, v.y)}; }
__LW_DEVICE float4 atomicAdd(float4 *to, float4 v) {
    return {atomicAdd(&to->x, v.x), atomicAdd(&to->y, v.y), atomicAdd(&to->z, v.z), atomicAdd(&to->w, v.w)};
}

#define __LW_LOAD(name) template <class T> __LW_DEVICE T name(const T *from) { return *from; }
#define __LW_STORE(name) \
    template <class T> __LW_DEVICE void name(T *to, typename __lw::enable_if<true, T>::type value) { *to = value; }
__LW_LOAD(__ldg) __LW_LOAD(__ldca) __LW_LOAD(__ldcg) __LW_LOAD(__ldcs) __LW_LOAD(__ldlu) __LW_LOAD(__ldcv)
__LW_STORE(__stwb) __LW_STORE(__stcg) __LW_STORE(__stcs) __LW_STORE(__stwt)
