// What nvcc declares for every file: the C library, and the types of the runtime's API.
//
// The API's functions are not here, because the bodies of host functions are never compiled.
#pragma once
#pragma clang system_header
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DRIVER_TYPES_H__
#define CUDART_VERSION 12000
#define CUDART_CB
#define CUDARTAPI

#include <cmath>
#include <limits.h>
#include <new>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

#include "../lanewise/utility.h"

typedef enum cudaError { cudaSuccess } cudaError_t;
enum cudaMemcpyKind { cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault };
typedef struct CUevent_st *cudaEvent_t;
typedef struct CUgraph_st *cudaGraph_t;
typedef struct CUgraphExec_st *cudaGraphExec_t;
typedef struct CUgraphNode_st *cudaGraphNode_t;
typedef struct CUmemPool_st *cudaMemPool_t;
typedef struct cudaArray *cudaArray_t;
typedef struct cudaMipmappedArray *cudaMipmappedArray_t;
typedef struct cudaGraphicsResource *cudaGraphicsResource_t;
#define cudaStreamDefault 0
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)
struct cudaDeviceProp {};
struct cudaFuncAttributes {};
struct cudaResourceDesc {};
struct cudaTextureDesc {};
struct cudaAccessPolicyWindow {};
enum cudaResourceType { cudaResourceTypeArray };
struct cudaChannelFormatDesc {};
struct cudaIpcMemHandle_t { char reserved[64]; };
struct cudaIpcEventHandle_t { char reserved[64]; };

// Kernels may take these.
struct cudaExtent { size_t width, height, depth; };
struct cudaPos { size_t x, y, z; };
struct cudaPitchedPtr { void *ptr; size_t pitch, xsize, ysize; };
__LW_BOTH constexpr cudaExtent make_cudaExtent(size_t width, size_t height, size_t depth) { return {width, height, depth}; }

// The texture references of CUDA 11. A kernel that reads one is refused.
enum cudaTextureReadMode { cudaReadModeElementType, cudaReadModeNormalizedFloat };
enum cudaTextureFilterMode { cudaFilterModePoint, cudaFilterModeLinear };
enum cudaTextureAddressMode { cudaAddressModeWrap, cudaAddressModeClamp, cudaAddressModeMirror, cudaAddressModeBorder };
enum { cudaTextureType1D = 1, cudaTextureType2D, cudaTextureType3D };
template <class T, int = 1, cudaTextureReadMode = cudaReadModeElementType>
struct __attribute__((device_builtin_texture_type)) texture { int normalized; };
#define __LW_TEXTURE_REFERENCE(name)                                                           \
    template <class T, int axes, cudaTextureReadMode mode, class... Args>                      \
    __LW_DEVICE T name(const texture<T, axes, mode> &, const Args &...) { return __lw_##name(), T(); }
__LW_TEXTURE_REFERENCE(tex1D) __LW_TEXTURE_REFERENCE(tex1Dfetch) __LW_TEXTURE_REFERENCE(tex2D) __LW_TEXTURE_REFERENCE(tex3D)
