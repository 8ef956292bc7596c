// Stands for the headers of NVIDIA's libraries for the host. It has only the types that programs
// name outside their functions' bodies, and those that kernels share with them.
#pragma once
#pragma clang system_header
#define CUDA_VERSION 12000
#define CUDAAPI

#include "cuComplex.h"
#include "cuda_bf16.h"
#include "cuda_runtime.h"

#define __LW_HANDLE(name) typedef struct __lw_##name *name;
typedef enum { CUDA_SUCCESS } CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr, CUtexObject, CUsurfObject;
typedef cudaStream_t CUstream;
typedef cudaEvent_t CUevent;
__LW_HANDLE(CUcontext) __LW_HANDLE(CUmodule) __LW_HANDLE(CUfunction)

typedef enum cudaDataType_t { CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF = 14 } cudaDataType;
typedef enum { CUBLAS_STATUS_SUCCESS } cublasStatus_t;
typedef enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C } cublasOperation_t;
typedef enum { CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_32F_FAST_TF32 = 77 } cublasComputeType_t;
__LW_HANDLE(cublasHandle_t) __LW_HANDLE(cublasLtHandle_t)

typedef enum cufftResult_t { CUFFT_SUCCESS } cufftResult;
typedef int cufftHandle;
typedef float cufftReal;
typedef double cufftDoubleReal;
typedef cuComplex cufftComplex;
typedef cuDoubleComplex cufftDoubleComplex;

typedef enum curandStatus { CURAND_STATUS_SUCCESS } curandStatus_t;
typedef enum { CUSPARSE_STATUS_SUCCESS } cusparseStatus_t;
typedef enum { CUSOLVER_STATUS_SUCCESS } cusolverStatus_t;
__LW_HANDLE(curandGenerator_t) __LW_HANDLE(cusparseHandle_t) __LW_HANDLE(cusolverDnHandle_t)
