/* Loads libcallers.so as TVM's classic loader does, then tries what only a C caller can do. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libcallers.h"

typedef int (*TVMBackendPackedCFunc)(TVMValue *args, int *type_codes, int num_args, TVMValue *out_ret_value,
                                     int *out_ret_tcode, void *resource_handle);
enum { INT = 0, FLOAT = 2, HANDLE = 3, NULL_CODE = 4, DLTENSOR = 7, STRING = 11, NDARRAY = 13, BOOL = 15 };
enum { SIZE = 1 << 19 }; /* Enough work for a launch to start its pool's threads. */

#define CHECK(condition)                                                                   \
    if (!(condition)) {                                                                    \
        fprintf(stderr, "line %d: %s\nlast error: %s\n", __LINE__, #condition, last_error); \
        exit(1);                                                                           \
    }
#define FIND(name) ((__typeof__(name) *)dlsym(library, #name))
#define FAILS(call, text) CHECK((call) == -1 && strstr(last_error, text))

static void *library;
static _Thread_local char last_error[4096];

static void set_last_error(const char *message) { snprintf(last_error, sizeof last_error, "%s", message); }

static void load(const char *path) {
    CHECK((library = dlopen(path, RTLD_LAZY | RTLD_LOCAL)));
    *(void (**)(const char *))dlsym(library, "__TVMAPISetLastError") = set_last_error;
}

static int thread_count(void) {
    int count = -2;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

/* A thread that has been joined may stay listed for a moment. */
static int threads_fall_to(int count) {
    for (int turn = 0; turn < 2000 && thread_count() != count; turn++) usleep(5000);
    return thread_count() == count;
}

static DLTensor vector(double *data, int64_t *shape) {
    return (DLTensor){.data = data, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLFloat, 64, 1}, .shape = shape};
}

/* Calls an entry that takes a number and a tensor. */
static int packed(const char *name, double number, int code, DLTensor *x, TVMValue *result, void *handle) {
    TVMValue args[] = {{.v_float64 = number}, {.v_handle = x}};
    if (code != FLOAT) args[0].v_int64 = (int64_t)number;
    int codes[] = {code, NDARRAY}, result_code = NULL_CODE;
    last_error[0] = 0;
    int status = ((TVMBackendPackedCFunc)dlsym(library, name))(args, codes, 2, result, &result_code, handle);
    CHECK(status ? status == -1 && last_error[0] : result_code == (strcmp(name, "shift_twice") ? FLOAT : INT));
    return status;
}

static int shift(double by, DLTensor *x, void *handle) {
    TVMValue result;
    int status = packed("shift_twice", by, FLOAT, x, &result, handle);
    CHECK(status || result.v_int64 == x->shape[0]);
    return status;
}

static void *shift_large(void *context) {
    int64_t size = SIZE;
    double *values = calloc(SIZE, sizeof *values);
    DLTensor x = vector(values, &size);
    for (int turn = 0; turn < 2; turn++) CHECK(shift(1, &x, context) == 0);
    for (int i = 0; i < SIZE; i++) CHECK(values[i] == 4);
    CHECK(!*FIND(callers_last_error)() || getpid() == gettid()); /* No other thread's error shows. */
    FAILS(shift(-1, &x, context), "ValueError: negative shift");
    free(values);
    return NULL;
}

static void test_arguments(void) {
    double values[6] = {0};
    int64_t shape[] = {3}, strides[] = {2};
    DLTensor good = vector(values, shape), x = good;
    TVMValue result;
    CHECK(shift(1, &x, NULL) == 0 && values[2] == 2 && values[3] == 0);
    x.strides = strides, x.byte_offset = 8;
    CHECK(packed("shift_twice", 1, BOOL, &x, &result, NULL) == 0 && values[1] == 4 && values[5] == 2);

    FAILS(packed("shift_twice", 0, STRING, &good, &result, NULL), "TypeError: argument `by` of `shift_twice`");
    FAILS(packed("shift_twice", 0, FLOAT, &good, NULL, NULL), "the place for it is NULL");
    FAILS(FIND(shift_twice)(NULL, NULL, 2, &result, &(int){0}, NULL), "the arguments of `shift_twice` are NULL");
    FAILS(FIND(shift_twice)(NULL, NULL, 0, &result, &(int){0}, NULL), "takes 2 arguments, not 0");
    FAILS(shift(1, NULL, NULL), "argument `x` of `shift_twice` must be float64[:], not NULL");
    FAILS(shift(1, &good, values), "is not one of its library's");
#define SPOILED(change, text) x = good, change; FAILS(shift(1, &x, NULL), text)
    SPOILED(x.data = NULL, "its data is NULL");
    SPOILED(x.shape = NULL, "its shape is NULL");
    SPOILED(x.byte_offset = 4, "must be aligned to 8 bytes");
    SPOILED(x.device.device_type = 2, "must be on the CPU, but it is on DLPack's device type 2 (CUDA)");
    SPOILED(x.dtype.lanes = 4, "its dtype is float64 in 4 lanes");
    SPOILED(x.dtype.code = 99, "its dtype is DLPack's code 99 with 64 bits");
    SPOILED(x.ndim = -1, "its rank is -1");
    SPOILED(x.shape = &(int64_t){-3}, "no array has shape (-3,)");
    SPOILED(x.strides = &(int64_t){INT64_MAX / 9}, "no array has shape (3,) and strides");
    CHECK(values[0] == 2); /* Nothing ran. */
    CHECK(strcmp(FIND(callers_last_error)(), last_error) == 0);
    x = vector(NULL, &(int64_t){0});
    CHECK(shift(1, &x, NULL) == 0);

    /* The classic runtime's bool is an unsigned integer of one bit. */
    DLTensor flags = {.data = (char[]){1}, .device = {kDLCPU, 0}, .dtype = {kDLUInt, 1, 1}};
    int code = DLTENSOR, result_code = HANDLE;
    FAILS(FIND(complain)(&(TVMValue){.v_handle = &flags}, &code, 1, NULL, &result_code, NULL), "\xc3\xa9...");
    *(char *)flags.data = 0;
    CHECK(FIND(complain)(&(TVMValue){.v_handle = &flags}, &code, 1, NULL, &result_code, NULL) == 0);
    CHECK(result_code == NULL_CODE);

    /* Without TVM FFI in the process, its door still leaves the error to be read. */
    int (*ffi)(void *, void *, int32_t, void *) = dlsym(library, "__tvm_ffi_shift_twice");
    CHECK(ffi(NULL, NULL, 7, NULL) == -1 && strstr(FIND(callers_last_error)(), "not 7"));
}

typedef struct {
    _Atomic long live, most, calls, allowed;
} ledger;

static void *allocate(void *state, size_t bytes, size_t alignment) {
    ledger *account = state;
    if (account->calls++ >= account->allowed) return NULL;
    long live = account->live += (long)bytes;
    if (live > account->most) account->most = live;
    return aligned_alloc(alignment, bytes);
}

static void deallocate(void *state, void *memory, size_t bytes) {
    ((ledger *)state)->live -= (long)bytes;
    free(memory);
}

static void test_allocators(void) {
    ledger account = {.allowed = 1000}, unused = {0};
    callers_context *context = FIND(callers_context_create)(1, &(lanewise_allocator){allocate, deallocate, &account});
    callers_context *other = FIND(callers_context_create)(1, &(lanewise_allocator){allocate, deallocate, &unused});
    double values[1024] = {[0] = 1, [1023] = 5};
    DLTensor x = vector(values, &(int64_t){1024});
    TVMValue result;
    /* A turn makes one temporary, and its kernel's shared memory is as large. */
    CHECK(packed("flip_often", 21, INT, &x, &result, context) == 0 && result.v_float64 == 5);
    CHECK(account.calls == 42 && account.live == 0 && account.most < 4 * (long)sizeof values);
    for (int allowed = 2; allowed < 4; allowed++) {
        account.calls = 0;
        account.allowed = allowed;
        FAILS(packed("flip_often", 21, INT, &x, &result, context), "MemoryError: there is not enough memory");
        CHECK(account.live == 0);
    }
    account.allowed = 1000;
    x.shape[0] = 1000;
    FAILS(packed("flip_often", 21, INT, &x, &result, context), "IndexError: index 1000 is out of bounds");
    CHECK(account.live == 0 && unused.calls == 0);
    FIND(callers_context_destroy)(context);
    FIND(callers_context_destroy)(other);
    FIND(callers_context_destroy)(NULL);

    CHECK(!FIND(callers_context_create)(-1, NULL) && strstr(FIND(callers_last_error)(), "1 to 256 threads"));
    CHECK(!FIND(callers_context_create)(1, &(lanewise_allocator){allocate, NULL, NULL}));
}

static void test_threads(void) {
    callers_context *context = FIND(callers_context_create)(4, NULL);
    shift_large(context);
    CHECK(thread_count() == 4);
    pthread_t callers[4];
    for (int n = 0; n < 4; n++) pthread_create(&callers[n], NULL, shift_large, n % 2 ? context : NULL);
    for (int n = 0; n < 4; n++) pthread_join(callers[n], NULL);
    FIND(callers_context_destroy)(context);
    CHECK(threads_fall_to(3)); /* The default context's stay. */
}

int main(int argc, char **argv) {
    setenv("LANEWISE_NUM_THREADS", " 3 ", 1);
    load(argv[1]);
    CHECK(FIND(callers_abi_version)() == LANEWISE_ABI_VERSION);
    test_threads();
    test_arguments();
    test_allocators();
    puts(FIND(callers_cpu)());
    shift_large(NULL); /* Its threads are still looking for work as the library goes. */
    CHECK(dlclose(library) == 0 && !dlopen(argv[1], RTLD_LAZY | RTLD_NOLOAD) && threads_fall_to(1));

    if (argc > 2) { /* This leaks the context, which is the caller's. */
        load(argv[1]);
        shift_large(FIND(callers_context_create)(2, NULL));
        CHECK(thread_count() == 2 && dlclose(library) == 0 && threads_fall_to(1));
    }

    setenv("LANEWISE_NUM_THREADS", "many", 1);
    load(argv[1]);
    FAILS(shift(1, NULL, NULL), "LANEWISE_NUM_THREADS must be a whole number");
    return dlclose(library);
}
