/* ABI version 1, stated again: this stops compiling if a generated header departs from it. */
#include "libcallers.h"

#define HAS_TYPE(name, ...) _Static_assert(_Generic(name, __VA_ARGS__: 1, default: 0), #name)
#define FIELD(name) ((lanewise_allocator *)0)->name

_Static_assert(LANEWISE_ABI_VERSION == 1, "the version");

HAS_TYPE(callers_abi_version, int (*)(void));
HAS_TYPE(callers_cpu, const char *(*)(void));
HAS_TYPE(callers_last_error, const char *(*)(void));
HAS_TYPE(callers_context_create, struct callers_context *(*)(int, const lanewise_allocator *));
HAS_TYPE(callers_context_destroy, void (*)(callers_context *));

HAS_TYPE(shift_twice, int (*)(TVMValue *, int *, int, TVMValue *, int *, void *));
HAS_TYPE(shift_twice_call, int (*)(callers_context *, double, const DLTensor *, int64_t *));
HAS_TYPE(complain_call, int (*)(callers_context *, const DLTensor *));
HAS_TYPE(awkward_call, int (*)(callers_context *, uint64_t, int8_t, bool, float, uint64_t *));

HAS_TYPE(FIELD(allocate), void *(*)(void *, size_t, size_t));
HAS_TYPE(FIELD(deallocate), void (*)(void *, void *, size_t));
HAS_TYPE(FIELD(state), void *);
_Static_assert(offsetof(lanewise_allocator, deallocate) == sizeof(void *), "the allocator's order");
_Static_assert(offsetof(lanewise_allocator, state) == 2 * sizeof(void *), "the allocator's order");
_Static_assert(sizeof(lanewise_allocator) == 3 * sizeof(void *), "the allocator's size");
