// The primitives of asynchronous copies. Here a copy is made at once.
#pragma once
#pragma clang system_header

__LW_DEVICE void __pipeline_memcpy_async(void *to, const void *from, size_t size, size_t zeros = 0) {
    memcpy(to, from, size - zeros);
    memset((char *)to + size - zeros, 0, zeros);
}
__LW_DEVICE void __pipeline_commit() {}
__LW_DEVICE void __pipeline_wait_prior(size_t) {}
