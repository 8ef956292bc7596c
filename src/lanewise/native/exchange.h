/* DLPack's structures, as far as we use them. */
#ifndef LANEWISE_EXCHANGE_H
#define LANEWISE_EXCHANGE_H

#include "module.h"

enum { DL_MAJOR = 1, DL_MINOR = 2, DL_CPU = 1, DL_COMPLEX = 5, DL_READ_ONLY = 1, DL_COPIED = 2 };

typedef struct {
    void *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Tensor;

typedef struct LegacyTensor {
    Tensor tensor;
    void *context;
    void (*deleter)(struct LegacyTensor *);
} LegacyTensor;

typedef struct VersionedTensor {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct VersionedTensor *);
    uint64_t flags;
    Tensor tensor;
} VersionedTensor;

/* What a type's `__dlpack_c_exchange_api__` points at. Each function returns 0 on success. */
typedef struct ExchangeApi {
    uint32_t major, minor;
    struct ExchangeApi *previous;
    void *allocate;
    int (*take)(void *object, VersionedTensor **out);
    void *give;
    int (*borrow)(void *object, Tensor *out); /* May be NULL. */
    int (*work_stream)(int32_t device_type, int32_t device_id, void **out);
} ExchangeApi;

_Static_assert(sizeof(Tensor) == 48 && sizeof(LegacyTensor) == 64 && sizeof(VersionedTensor) == 80, "DLPack's ABI");

/* The table of our major version that a type offers, or NULL. It sets no exception. */
const ExchangeApi *exchange_api_of(PyTypeObject *type);

/* Calls the producer's deleter, and leaves a pending exception as it is. */
void release_versioned(VersionedTensor *managed);

#endif
