// What threads do together, what they tell the host, and what is refused.

// The loop has two entries, and both of them lead to its one barrier.
__global__ void rotate(int *data, int turns, bool starts_late) {
    __shared__ int cells[2][64];
    int value = data[threadIdx.x], side = 0;
    if (starts_late) goto put;
add:
    value += 100;
put:
    cells[side][threadIdx.x] = value;
    __syncthreads();
    value = cells[side][(threadIdx.x + 1) % 64];
    side ^= 1;
    if (--turns > 0) {
        if (threadIdx.x & 1) goto add;
        goto put;
    }
    data[threadIdx.x] = value;
}

__global__ void shuffles(int *out, int by, int width) {
    int lane = threadIdx.x;
    out[lane] = __shfl_sync(~0u, lane, by, width);
    out[lane + 32] = __shfl_up_sync(~0u, lane, by, width);
    out[lane + 64] = __shfl_down_sync(~0u, double(lane), by, width);
    out[lane + 96] = __shfl_xor_sync(~0u, (long long)lane << 32, by, width) >> 32;
    out[lane + 128] = __shfl_down_sync(~0u, lane, by) + 100 * __popc(__ballot_sync(~0u, lane < by));
}

__global__ void atomics(int *whole, unsigned *natural, unsigned short *halves, float *real) {
    int t = threadIdx.x;
    atomicMin(whole, t - 5), atomicMax(natural, t - 5), atomicSub(whole + 1, t);
    atomicInc(natural + 1, 9), atomicDec(natural + 2, 9), atomicXor(whole + 2, 1 << t % 7);
    __atomic_fetch_or(whole + 3, 1 << t % 5, __ATOMIC_SEQ_CST);
    for (unsigned short seen = 0, was = 1; seen != was;) seen = atomicCAS(halves + t % 2, was = seen, seen + 3);
    int *bits = (int *)real, old = *bits, assumed;
    do old = atomicCAS(bits, assumed = old, __float_as_int(fmaxf(__int_as_float(old), t / 2.0f)));
    while (old != assumed);
}

__global__ void prints(int number, double real, const char *text) {
    printf("%d|%5u|%-4x|%+lld|%hhd|%c|%%|%08.3f|%.2e|%g|", number, 7u, 255, -1ll << 40, 257, 'A' + number, real, real, 0.5f);
    printf(number < 0 ? "%s|%6.2s|%*d|" : "", "literal", "abc", 3, 4);
    printf("%s|%-5s|%4.2s\n", number < 0 ? "below" : "above", text, text);
}

__global__ void asserts(int limit) {
    assert(threadIdx.x < limit && "a {note}");  // assertion
}

__device__ int zähler = 10;

__global__ void größer(unsigned start, unsigned stop, int *out) {
    for (unsigned i = start; i < stop; i += 4) *out += ++zähler;  // counter
}

__device__ int missing(int);
extern __device__ int elsewhere[];
__device__ int in_assembly() { int lane; asm("mov.u32 %0, %%laneid;" : "=r"(lane)); return lane; }  // assembly
__device__ int deep(int n) { return n ? deep(n - 1) + deep(n - 1) : in_assembly(); }
__device__ int plain() { return 3; }

__global__ void undefined(int *out) { *out = missing(1); }  // undefined
__global__ void undefined_table(int *out) { *out = elsewhere[1]; }  // no table
__global__ void through_calls(int *out) { *out = deep(*out); }  // caller
__global__ void through_a_pointer(int *out) { *out = (*out ? in_assembly : plain)(); }
__global__ void too_few(int *out) { printf("%d %d", *out); }  // too few
