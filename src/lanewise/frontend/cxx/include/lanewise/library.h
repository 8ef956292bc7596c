// The few functions of the C library that a GPU has, and the names that are refused when reached.
#pragma once

extern "C" __device__ int printf(const char *, ...) __LW_BUILTIN("printf");
__device__ void __assert_fail(const char *, const char *, int, const char *) __LW_BUILTIN("assert_fail");
__device__ void __trap() __LW_BUILTIN("trap");
#include <assert.h>

__LW_DEVICE void *memcpy(void *to, const void *from, size_t size) { return __builtin_memcpy(to, from, size); }
__LW_DEVICE void *memset(void *to, int byte, size_t size) { return __builtin_memset(to, byte, size); }
__LW_DEVICE void *operator new(size_t, void *place) noexcept { return place; }
__LW_DEVICE void *operator new[](size_t, void *place) noexcept { return place; }
__LW_DEVICE void operator delete(void *, void *) noexcept {}
__LW_DEVICE void operator delete[](void *, void *) noexcept {}

// A module may hold kernels that use these, as long as it is others that are launched.
#define __LW_REFUSED(name, reason) __LW_BUILTIN("refused_" reason "__" #name)
__device__ void *malloc(size_t) __LW_REFUSED(malloc, "heap");
__device__ void free(void *) __LW_REFUSED(free, "heap");
__device__ void *operator new(size_t) __LW_REFUSED(new, "heap");
__device__ void *operator new[](size_t) __LW_REFUSED(new, "heap");
__device__ void operator delete(void *) noexcept __LW_REFUSED(delete, "heap");
__device__ void operator delete[](void *) noexcept __LW_REFUSED(delete, "heap");
__device__ clock_t clock() __LW_REFUSED(clock, "clock");
__device__ long long clock64() __LW_REFUSED(clock64, "clock");
#define __LW_ADDRESS_SPACE(Name, name)                                                         \
    __device__ unsigned __is##Name(const void *) __LW_REFUSED(__is##Name, "a_test_of_the_address_space"); \
    __device__ size_t __cvta_generic_to_##name(const void *) __LW_REFUSED(__cvta_generic_to_##name, "an_address_for_PTX"); \
    __device__ void *__cvta_##name##_to_generic(size_t) __LW_REFUSED(__cvta_##name##_to_generic, "an_address_for_PTX");
__LW_ADDRESS_SPACE(Global, global) __LW_ADDRESS_SPACE(Shared, shared)
__LW_ADDRESS_SPACE(Constant, constant) __LW_ADDRESS_SPACE(Local, local)
// All that is left of a host function's body.
__attribute__((noreturn)) __host__ __device__ void __lw_host_code() __LW_REFUSED(call, "host_code");

typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;
#define __LW_TEXTURE(name)                                                                     \
    __device__ void __lw_##name() __LW_REFUSED(name, "texture");                               \
    template <class T = float, class... Args> __LW_DEVICE T name(const Args &...) { return __lw_##name(), T(); }
__LW_TEXTURE(tex1D) __LW_TEXTURE(tex1Dfetch) __LW_TEXTURE(tex2D) __LW_TEXTURE(tex3D) __LW_TEXTURE(texCubemap)
__LW_TEXTURE(tex1DLayered) __LW_TEXTURE(tex2DLayered) __LW_TEXTURE(tex2Dgather)
__LW_TEXTURE(tex1DLod) __LW_TEXTURE(tex2DLod) __LW_TEXTURE(tex3DLod) __LW_TEXTURE(tex2DGrad)
__LW_TEXTURE(surf1Dread) __LW_TEXTURE(surf2Dread) __LW_TEXTURE(surf3Dread) __LW_TEXTURE(surf2DLayeredread)
__LW_TEXTURE(surf1Dwrite) __LW_TEXTURE(surf2Dwrite) __LW_TEXTURE(surf3Dwrite) __LW_TEXTURE(surf2DLayeredwrite)
enum cudaSurfaceBoundaryMode { cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap };

// Clang turns `<<<...>>>` into a call of one of these.
typedef struct CUstream_st *cudaStream_t;
extern "C" __host__ __device__ unsigned __cudaPushCallConfiguration(dim3, dim3, size_t = 0, void * = 0) __LW_REFUSED(launch, "launch");
