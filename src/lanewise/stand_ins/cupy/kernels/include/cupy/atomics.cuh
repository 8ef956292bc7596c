// The atomics that CuPy adds to CUDA's.
#pragma once
#pragma clang system_header
#include <cupy/carray.cuh>

__device__ long long atomicAdd(long long *, long long) __LW_BUILTIN("atomic_add__int64");
__device__ float atomicMax(float *, float) __LW_BUILTIN("atomic_max__float32");
__device__ float atomicMin(float *, float) __LW_BUILTIN("atomic_min__float32");
__device__ double atomicMax(double *, double) __LW_BUILTIN("atomic_max__float64");
__device__ double atomicMin(double *, double) __LW_BUILTIN("atomic_min__float64");
