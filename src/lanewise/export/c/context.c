/* Contexts, and what happens when the library is loaded and unloaded. */
#define _GNU_SOURCE
#include <ctype.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "runtime.h"

enum { MAX_THREADS = 256 };

int lw_level = -1;
static lw_context default_context;
static int default_threads; /* 0 if LANEWISE_NUM_THREADS is not valid. */
/* The contexts that callers made, listed only so that unloading can stop their threads. */
static lw_context *contexts;
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;

/* The levels are x86-64-v3 and x86-64-v4. The built-in also asks if the system saves the registers. */
static int processor_level(void) {
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
    unsigned a, b, basic = 0, extended = 0, d;
    __builtin_cpu_init();
    __get_cpuid(1, &a, &b, &basic, &d);
    __get_cpuid(0x80000001, &a, &b, &extended, &d);
    if (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2") && HAS("popcnt") && HAS("sse4.2") &&
        basic & bit_F16C && basic & bit_MOVBE && extended & bit_LZCNT)
        return HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") && HAS("avx512vl")
                   ? LW_AVX512
                   : LW_AVX2;
#endif
    return LW_BASELINE;
}

static int usual_threads(void) {
    const char *given = getenv("LANEWISE_NUM_THREADS");
    while (given && isspace((unsigned char)*given)) given++;
    if (given && *given) {
        char *end;
        long count = strtol(given, &end, 10);
        while (isspace((unsigned char)*end)) end++;
        return *end || count < 1 || count > MAX_THREADS ? 0 : (int)count;
    }
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

static int open_context(lw_context *context, int threads) {
    context->paces = calloc((size_t)lw_library.pace_count + 1, sizeof *context->paces);
    context->pool = context->paces ? lw_pool_create(threads) : NULL;
    if (!context->pool) free(context->paces);
    context->library = context->pool ? &lw_library : NULL;
    return context->pool != NULL;
}

/* Stops the threads, unless a launch is running, as one may be while the process exits. */
static void close_context(lw_context *context) {
    int idle = 0;
    if (!context->pool || !atomic_compare_exchange_strong(&context->launches, &idle, INT_MIN)) return;
    lw_pool_destroy(context->pool);
    free(context->paces);
}

__attribute__((constructor(102))) static void load(void) {
    lw_level = processor_level();
    while (lw_level >= 0 && !lw_library.cpus[lw_level]) lw_level--;
    if ((default_threads = usual_threads())) open_context(&default_context, default_threads);
}

__attribute__((destructor(102))) static void unload(void) {
    close_context(&default_context);
    if (pthread_mutex_trylock(&contexts_lock)) return; /* Another thread is here, so this is an exit. */
    for (lw_context *context = contexts; context; context = context->next) close_context(context);
    pthread_mutex_unlock(&contexts_lock);
}

const char *lw_cpu(void) { return lw_level < 0 ? NULL : lw_library.cpus[lw_level]; }

static int refuse_environment(lw_error *error) {
    return lw_fail(error, "ValueError", "LANEWISE_NUM_THREADS must be a whole number from 1 to %d", MAX_THREADS);
}

int lw_resolve(const lw_entry *entry, void *handle, lw_context **context, lw_error *error) {
    *context = handle ? handle : &default_context;
    if (lw_level < 0)
        return lw_fail(error, "RuntimeError", "`%s` was exported for a processor with instructions that this one "
                       "lacks; export it with cpu=\"portable\"", entry->name);
    if ((*context)->library == &lw_library) return 0;
    if (handle) return lw_fail(error, "ValueError", "the context given to `%s` is not one of its library's", entry->name);
    if (!default_threads) return refuse_environment(error);
    return lw_fail(error, "MemoryError", "there was no memory for the default context");
}

lw_context *lw_context_create(int threads, const lanewise_allocator *allocator) {
    lw_error error;
    lw_context *context = NULL;
    if (threads < 0 || threads > MAX_THREADS) {
        lw_fail(&error, "ValueError", "a context has 1 to %d threads, or 0 for the default, not %d", MAX_THREADS, threads);
    } else if (!threads && !default_threads) {
        refuse_environment(&error);
    } else if (allocator && !(allocator->allocate && allocator->deallocate)) {
        lw_fail(&error, "ValueError", "an allocator needs both `allocate` and `deallocate`");
    } else if (!(context = calloc(1, sizeof *context)) || !open_context(context, threads ? threads : default_threads)) {
        lw_fail(&error, "MemoryError", "there is no memory for a context");
    } else {
        if (allocator) {
            context->callbacks = (lw_allocator){allocator->allocate, allocator->deallocate, allocator->state};
            context->allocator = &context->callbacks;
        }
        pthread_mutex_lock(&contexts_lock);
        context->next = contexts;
        contexts = context;
        pthread_mutex_unlock(&contexts_lock);
        return context;
    }
    free(context);
    lw_keep_error(&error);
    return NULL;
}

void lw_context_destroy(lw_context *context) {
    pthread_mutex_lock(&contexts_lock);
    lw_context **link = &contexts;
    while (*link && *link != context) link = &(*link)->next;
    int is_listed = *link != NULL;
    if (is_listed) *link = context->next;
    pthread_mutex_unlock(&contexts_lock);
    if (!is_listed) return;
    close_context(context);
    free(context);
}
