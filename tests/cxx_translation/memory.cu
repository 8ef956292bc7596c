// Each line that a test expects in an error ends in a comment that names it.

struct Span { int *items; int length; };
__device__ int totals[4];
__device__ int *second_total = &totals[1];
__constant__ int weights[3] = {1, 2, 3};

__device__ int descend(int depth, int at, const int *outer) {
    int own[3] = {depth, 1, 2};
    return depth ? descend(depth - 1, at, own) + own[depth % 3] : outer[at];  // stacked
}

// Reads item `at` of an array that `kind` picks.
__global__ void fetch(int kind, int at, const int *first, const int *second, int *out) {
    __shared__ int tile[2][3];
    extern __shared__ int dynamic[];
    int own[5] = {kind, kind, kind, kind, kind};
    for (int n = 0; n < 6; n++) tile[n / 3][n % 3] = dynamic[n % 2] = kind;
    const int *rows[] = {first + 1, second, &tile[1][0], dynamic, own, weights, nullptr};
    *out = kind < 7 ? rows[kind][at] : 0;  // stored
}

__global__ void pick(int kind, int at, const int *first, const int *second, int *out) {
    __shared__ int tile[3];
    tile[threadIdx.x] = 7;
    __syncthreads();
    const int *row = threadIdx.x == kind ? first + 1 : threadIdx.x ? second : tile;
    out[threadIdx.x] = row[threadIdx.x == kind ? at : 0];  // chosen
}

__global__ void recurse(int depth, int at, int *out) { *out = descend(depth, at, nullptr); }

__global__ void last_field(const float3 *points, int at, float *out) {
    out[0] = points[at].x;  // first field
    out[1] = points[at].z;  // last field
}

__global__ void copy(char *to, const char *from, int bytes) { memcpy(to, from, bytes); }  // copied

__global__ void add_to_spans(const Span *spans, int *passed, int beyond) {
    Span span = spans[blockIdx.x];
    for (int n = threadIdx.x; n < span.length + beyond; n += blockDim.x) span.items[n] += n;  // span
}

__global__ void keep(int **cell, int *array) { *cell = array + 2, *second_total += 5; }
__global__ void use(int **cell, int *array) { (*cell)[-1] = totals[1]; }

// Each has one fault, unless it is `fixed`.
template <bool fixed> __global__ void reverse(int *data) {
    extern __shared__ int cells[];
    int *mine = cells + threadIdx.x, *const ends[] = {cells + blockDim.x - 1, data};
    *mine = data[threadIdx.x];  // racing write
    if (fixed) __syncthreads();
    data[threadIdx.x] = *(ends[blockIdx.x] - threadIdx.x);  // racing read
}

template <bool fixed> __global__ void count(float2 *pairs, int *data) {
    if (threadIdx.x == 0) pairs[1] = make_float2(1, 2);  // whole struct
    if (fixed) __syncthreads();
    if (threadIdx.x == 40) *data = ((float *)pairs)[3];  // one field
}

template <bool fixed> __global__ void shift(int *data) {
    int *end = data + blockDim.x;
    if (!fixed || threadIdx.x) end[-int(threadIdx.x)] = 1;  // stray
}

struct Best { double score; char tag; unsigned flags : 3; };

template <bool fixed> __global__ void padded(int *data) {
    __shared__ Best cells[64], copies[64];
    Best &own = cells[threadIdx.x];
    own.tag = 1, own.flags = 2;
    if (fixed) own.score = 3;
    __syncthreads();
    copies[threadIdx.x] = cells[63 - threadIdx.x];
    Best other = cells[threadIdx.x ^ 1];  // unwritten
    data[threadIdx.x] = other.score + other.flags;
    copies[threadIdx.x] = other;
}
