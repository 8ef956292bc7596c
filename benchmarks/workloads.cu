// The kernels of workloads.py, as they are written in CUDA C++.

__global__ void saxpy(float a, const float *x, const float *y, int n, float *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}

__global__ void grid_stride(float a, const float *x, const float *y, int n, float *out) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
        out[i] = a * x[i] + y[i];
}

__device__ float normal_cdf(float d) { return 0.5f * (1.0f + erff(d * 0.70710678f)); }

__global__ void black_scholes(const float *s, const float *k, const float *t, float *out, int n) {
    const float rate = 0.02f, vol = 0.3f;
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float spread = vol * sqrtf(t[i]);
        float d1 = (logf(s[i] / k[i]) + (rate + 0.5f * vol * vol) * t[i]) / spread;
        out[i] = s[i] * normal_cdf(d1) - k[i] * expf(-rate * t[i]) * normal_cdf(d1 - spread);
    }
}

__global__ void mandelbrot(float step, int n, int *out) {
    int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < n && col < n) {
        float cr = col * step - 2.0f, ci = row * step - 1.25f, zr = 0, zi = 0;
        int count = 0;
        while (count < 256 && zr * zr + zi * zi <= 4.0f) {
            float next = zr * zr - zi * zi + cr;
            zi = 2.0f * zr * zi + ci;
            zr = next;
            count++;
        }
        out[row * n + col] = count;
    }
}

__global__ void nbody(const float3 *pos, const float *mass, int n, float3 *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float3 a = {0, 0, 0};
    for (int j = 0; j < n; j++) {
        float dx = pos[j].x - pos[i].x, dy = pos[j].y - pos[i].y, dz = pos[j].z - pos[i].z;
        float r2 = dx * dx + dy * dy + dz * dz + 0.01f;
        float pull = mass[j] / (r2 * sqrtf(r2));
        a.x += dx * pull, a.y += dy * pull, a.z += dz * pull;
    }
    out[i] = a;
}

// As in its Python form, threadIdx.x runs along the slow axis.
__global__ void stencil(const float *u, int n, float *out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    if (i > 0 && i < n - 1 && j > 0 && j < n - 1)
        out[i * n + j] = 0.25f * (u[(i - 1) * n + j] + u[(i + 1) * n + j] + u[i * n + j - 1] + u[i * n + j + 1]);
}

__global__ void tiled_matmul(const float *a, const float *b, int n, float *out) {
    __shared__ float tile_a[16][16], tile_b[16][16];
    int tx = threadIdx.x, ty = threadIdx.y;
    int col = blockIdx.x * blockDim.x + tx, row = blockIdx.y * blockDim.y + ty;
    float total = 0;
    for (int start = 0; start < n; start += 16) {
        tile_a[ty][tx] = a[row * n + start + tx];
        tile_b[ty][tx] = b[(start + ty) * n + col];
        __syncthreads();
        for (int k = 0; k < 16; k++) total += tile_a[ty][k] * tile_b[k][tx];
        __syncthreads();
    }
    out[row * n + col] = total;
}

__global__ void tree_reduce(const float *x, float *out) {
    __shared__ float partial[256];
    unsigned t = threadIdx.x;
    partial[t] = x[blockIdx.x * blockDim.x + t];
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half > 0; half >>= 1) {
        if (t < half) partial[t] += partial[t + half];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = partial[0];
}

__global__ void histogram(const unsigned char *data, int chunk, int *out) {
    __shared__ int bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < chunk; i += blockDim.x) atomicAdd(&bins[data[blockIdx.x * chunk + i]], 1);
    __syncthreads();
    out[blockIdx.x * 256 + threadIdx.x] = bins[threadIdx.x];
}

__global__ void spmv(const int *starts, const int *cols, const float *values, const float *x, float *out, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < n) {
        float total = 0;
        for (int p = starts[row]; p < starts[row + 1]; p++) total += values[p] * x[cols[p]];
        out[row] = total;
    }
}
