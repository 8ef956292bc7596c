extern "C" __device__ int scaled(float *out, float x, int by) { *out = x * by; return by < 0; }
extern "C" __device__ int total(int *out, const int *items, int count) {
    for (*out = 0; count--;) *out += items[count];
    return 0;
}
extern "C" __device__ int clear(void *, int *items) { return *items = 0; }
struct Parts { bool is_odd; float2 turned; };
extern "C" __device__ int parts(int (*out)[3], float2 z, int a, long b) {
    float turned[] = {-z.y, z.x};
    (*out)[0] = (a + b) & 1;
    memcpy(*out + 1, turned, sizeof turned);
    return 0;
}
extern "C" __device__ int last(int *out, void *, void *, long count, long, char *data, long, long stride) {
    return *out = *(int *)(data + (count - 1) * stride), 0;
}
__device__ int tickets = 5;
extern "C" __device__ int ticket() { return atomicAdd(&tickets, 1); }
