// A case is a function of two numbers, for the host, and a kernel that calls it, for CUDA.
#ifdef __CUDACC__
#define BOTH __host__ __device__
#define CASE(name)                                                                             \
    __device__ long long value_of_##name(int a, int b);                                        \
    extern "C" __global__ void name(const int *a, const int *b, long long *out, int n) {       \
        int i = blockIdx.x * blockDim.x + threadIdx.x;                                         \
        if (i < n) out[i] = value_of_##name(a[i], b[i]);                                       \
    }                                                                                          \
    __device__ long long value_of_##name(int a, int b)
#else
#include <stdint.h>
#include <string.h>
#define BOTH
#define CASE(name) extern "C" long long name(int a, int b)
#endif

typedef long long i64;
typedef unsigned long long u64;

struct Hash {
    u64 state = 1;
    template <class T> BOTH Hash &operator<<(T item) { return state = state * 1000003 ^ u64(item), *this; }
    BOTH operator i64() const { return state; }
};
template <class To, class From> BOTH To bits(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
