/* The types that every library exported by lanewise shares. DLPack's and TVM's own headers are
 * used if they can be found, or were included before this one. */
#ifndef LANEWISE_ABI_VERSION
#define LANEWISE_ABI_VERSION 1

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__has_include) && !defined(LANEWISE_OWN_TYPES)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#if __has_include(<tvm/runtime/c_runtime_api.h>)
#include <tvm/runtime/c_runtime_api.h>
#endif
#endif

#ifndef DLPACK_DLPACK_H_
enum { kDLCPU = 1 };
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLComplex = 5, kDLBool = 6 };
typedef struct {
    int32_t device_type, device_id;
} DLDevice;
typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} DLDataType;
typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides; /* In elements. NULL means compact, in C order. */
    uint64_t byte_offset;
} DLTensor;
#endif

#ifndef TVM_RUNTIME_C_RUNTIME_API_H_
typedef union {
    int64_t v_int64;
    double v_float64;
    void *v_handle;
    const char *v_str;
} TVMValue;
#endif

/* Supplies temporaries, and kernels' shared and local memory. `allocate` returns NULL when it has
 * none. Several threads may be in these functions at once. */
typedef struct {
    void *(*allocate)(void *state, size_t bytes, size_t alignment);
    void (*deallocate)(void *state, void *memory, size_t bytes);
    void *state;
} lanewise_allocator;

#endif
