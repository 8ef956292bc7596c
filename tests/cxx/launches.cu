#include <cuda_bf16.h>
#include <thrust/complex.h>
#include <mma.h>

extern "C" __global__ void axpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
namespace image {
template <bool inverts> __global__ void tint(const uchar4 *in, uchar4 *out, uchar4 by) {
    uchar4 p = in[threadIdx.x];
    out[threadIdx.x] = make_uchar4(inverts ? 255 - p.x : p.x + by.x, p.y + by.y, p.z, by.w);
}
__global__ void mark(int *out) { *out = MARK; }
}
__global__ void twin(int *out) { *out = 1; }
__global__ void twin(float *out) { *out = 2; }
__device__ int helper() { return 1; }

enum Mode : short { slow, fast = -3 };
__global__ void scalars(long long *whole, float *real, bool a, char b, unsigned short c, unsigned d,
                        size_t e, Mode f, float g, __half h, __nv_bfloat16 i, thrust::complex<float> j, int) {
    long long wholes[] = {a, b, c, d, (long long)e, f};
    float reals[] = {g, h, i, j.real(), j.imag()};
    for (int n = 0; n < 6; n++) whole[n] = wholes[n];
    for (int n = 0; n < 5; n++) real[n] = reals[n];
}
__global__ void optional(int *out, const int *in) { *out = in ? *in : -1; }

struct Base { char tag; };
struct Settings : Base { float scale; short steps[2]; };
struct Flags { unsigned low : 4, high : 12; };
struct Table { float items[100]; };
__global__ void structs(float *out, Settings s, Flags f, Table t) {
    out[threadIdx.x] = s.tag + s.scale * s.steps[threadIdx.x] + f.high + t.items[99 * threadIdx.x];
    s.scale = t.items[0] = 0;
}
struct View { float *data; int size; };
__global__ void fill(View view) { for (int n = 0; n < view.size; n++) view.data[n] = n; }

static __constant__ float weights[2][2] = {{1, 2}};
__device__ int calls = 10;
__device__ View last;
static __device__ short unused[3] = {7};
__global__ void weigh(float *out) { out[threadIdx.x] = weights[threadIdx.x / 2][threadIdx.x % 2]; }
template <int step> __global__ void count() { atomicAdd(&calls, step); last.size = step; }

__global__ void reverse(int *data) {
    __shared__ int tile[64];
    tile[threadIdx.x] = data[threadIdx.x];
    data[threadIdx.x] = tile[63 - threadIdx.x];
}
__global__ void rotate(int *data) {
    extern __shared__ int ring[];
    ring[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = ring[(threadIdx.x + 1) % blockDim.x];
}

__global__ void with_ptx(int *out) { asm("mov.u32 %0, %%laneid;" : "=r"(*out)); }
__global__ void with_texture(int *out) { *out = tex1Dfetch<int>(0, 1); }
__global__ void with_tensor_cores(int *out) {
    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, int> sums;
    nvcuda::wmma::fill_fragment(sums, 0);
}
