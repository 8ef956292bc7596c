// Tensor cores. Kernels that use them are refused, and the module's others can run.
#pragma once
#pragma clang system_header

#include "cuda_bf16.h"

namespace nvcuda {
namespace wmma {
struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision { struct tf32; }
enum layout_t { mem_row_major, mem_col_major };

template <class T> struct __stored { typedef T type; };
template <> struct __stored<precision::tf32> { typedef float type; };
template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
    typedef typename __stored<T>::type element_type, storage_element_type;
    enum { num_elements = M * N / 32, num_storage_elements = num_elements };
    element_type x[num_elements];
};

#define __LW_TENSOR_CORES(T, name)                                                             \
    __device__ void __lw_##name() __LW_REFUSED(name, "tensor");                                \
    template <class... Args> __LW_DEVICE T name(const Args &...) { return __lw_##name(), T(); }
__LW_TENSOR_CORES(void, fill_fragment)
__LW_TENSOR_CORES(void, load_matrix_sync)
__LW_TENSOR_CORES(void, store_matrix_sync)
__LW_TENSOR_CORES(void, mma_sync)
__LW_TENSOR_CORES(float, __float_to_tf32)
}
}
