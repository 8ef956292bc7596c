/* Shares a launch's items of work among threads.
 *
 * Each thread owns one contiguous share, so that repeated launches find their data in its cache,
 * and takes from the others' shares when its own is done. The caller starts alone, and calls for
 * help only once the launch is known to be worth it.
 *
 * Blocks that may wait for each other start one by one and in order, as on a GPU. If all that run
 * are stuck, extra threads start more of them. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "copies.h"
#include "launch.h"

enum {
    MAX_SHARES = 256,
    EXTRA = MAX_SHARES, /* The index of a thread that is not the pool's. */
    /* Of a share. Short chunks let others help where a few items hold most of the work. */
    FEWEST_CHUNKS = 16,
    FIRST_CHUNKS = 64, /* While the pace is unknown. */
    MOST_CHUNKS = 1024,
    MOST_HASTE = 64, /* By how much the last launch's time may bring a worker's copy forward. */
    CHUNK_NS = 50000,
    WORTH_HELP_NS = 12000,
    WORTH_TIMING_NS = 1000, /* Reading the clock would be much of a shorter launch. */
    SPIN_NS = 100000,        /* How long a thread looks for more work before it sleeps. */
    INTERRUPT_NS = 20000000, /* Between two calls of `interrupted`. */
    RECURSION_BYTES = 1 << 20,
    STACK_BYTES = 8 << 20,
    SMALL_SCRATCH_BYTES = 4096,
    SURE_STACK_BYTES = 40 << 10,   /* A kernel may take this much of any thread's stack. */
    STACK_MARGIN_BYTES = 256 << 10, /* For spilled registers, libc and signal handlers. */
    LONG_WAIT_ITERATIONS = 256,
    STARVED_S = 5, /* How long blocks may be stuck when no more can be started. */
    EXTRAS_POLL_NS = 50000,
};

typedef struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
} share;

/* A stall is a time in which no block starts, and no wait ends. */
typedef struct {
    atomic_flag is_locked;
    int64_t number, since, next_item;
    int stuck; /* The workers that have reported a wait during it. */
} stall;

typedef struct lw_job {
    lw_pool *pool;
    lw_launch *launch;
    lw_copies *copies;
    int64_t items, chunk;
    char *block_states; /* Of a cooperative launch. */
    int is_first_round;
    _Atomic int status, waits_for_grid;
    int share_count, has_pool, has_asked;
    int64_t started, last_interrupt_check; /* `started` is 0 while the launch is not timed. */
    float expected_ns; /* For a share, going by the last launch; or 0. */
    _Atomic int working; /* Counts extra threads, and the others too if blocks may wait. */
    int extra_count;
    lw_system_thread *extras;
    stall stall;
    share shares[MAX_SHARES];
} lw_job;

struct lw_pool {
    int threads;
    /* The process in which the threads run. One thread of a forked child claims it anew. */
    _Atomic int64_t owner, claimant;
    atomic_flag is_taken;
    lw_mutex lock;
    lw_condition has_job, is_idle;
    lw_job *job;
    _Atomic uint64_t generation;
    _Atomic int helping;
    int started, named, stopping;
    lw_system_thread helpers[MAX_SHARES];
};

void *lw_allocate(const lw_allocator *from, size_t bytes) {
    return from ? from->allocate(from->state, bytes, 64) : lw_aligned_allocate(bytes, 64);
}

void lw_deallocate(const lw_allocator *from, void *memory, size_t bytes) {
    if (!from) lw_aligned_free(memory);
    else if (memory) from->deallocate(from->state, memory, bytes);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* `yield` takes no time on most cores. */
#endif
}

/* Only the first reason to stop counts. */
static int stop(lw_job *job, enum lw_status status) {
    int expected = LW_OK;
    return atomic_compare_exchange_strong(&job->status, &expected, (int)status);
}

static void ask_for_help(lw_job *job);
static int start_extras(lw_job *job, int count);

/* Doubles the threads once each of them has been seen to stay in one wait. */
static void note_long_wait(lw_worker *worker) {
    lw_job *job = worker->job;
    stall *current = &job->stall;
    int64_t next = job->shares[0].next, unstarted = job->items - next;
    if (unstarted <= 0 || atomic_flag_test_and_set(&current->is_locked)) return;
    int64_t now = lw_now_ns(), working = job->working;
    if (worker->waited < LONG_WAIT_ITERATIONS || next != current->next_item) {
        current->number++, current->since = now, current->next_item = next, current->stuck = 0;
    } else if (worker->stall != current->number) {
        worker->stall = current->number;
        current->stuck++;
    } else if (current->stuck >= working) {
        int64_t room = job->launch->kernel->most_waiting_blocks - working;
        int64_t wanted = working < unstarted ? working : unstarted;
        if (!start_extras(job, (int)(wanted < room ? wanted : room)) && now - current->since > STARVED_S * INT64_C(1000000000))
            stop(job, LW_STARVED);
    }
    atomic_flag_clear(&current->is_locked);
}

/* For the caller's thread only. Not 0 if the launch is to stop. */
static int check_interrupt(lw_job *job, int64_t now) {
    if (!job->status && job->launch->interrupted && now - job->last_interrupt_check > INTERRUPT_NS) {
        job->last_interrupt_check = now;
        /* Whatever else went wrong meanwhile, the caller must hear of its own interruption. */
        if (job->launch->interrupted(job->launch->context)) job->status = LW_INTERRUPTED;
    }
    return job->status != LW_OK;
}

/* Past its own share, or within its last chunk, a worker is taken to be half-way. A chunk may be
 * long, so the time that the last launch took has a say too. */
static void consider_copies(lw_worker *worker) {
    lw_job *job = worker->job;
    if (!job->launch->kernel->copyable_count) return;
    float growth = (float)job->items / (float)job->share_count / (float)worker->taken;
    if (growth < 2) growth = 2;
    float hasty = job->expected_ns ? job->expected_ns / (float)(lw_now_ns() - job->started + 1) : 0;
    if (hasty > MOST_HASTE * growth) hasty = MOST_HASTE * growth;
    lw_consider_copies(job->copies, job->launch, worker, growth, hasty < growth ? growth : hasty);
}

static int poll_job(lw_worker *worker) {
    lw_job *job = worker->job;
    consider_copies(worker);
    if (worker->waited) {
        note_long_wait(worker);
        worker->waited = 0;
        lw_yield();
    }
    if (!worker->is_caller) return job->status != LW_OK;
    int64_t now = lw_now_ns();
    if (!job->started) job->started = job->last_interrupt_check = now;
    if (now - job->started > WORTH_HELP_NS) ask_for_help(job);
    return check_interrupt(job, now);
}

static enum lw_status run_items(lw_worker *worker, char *memory, int64_t first, int64_t end) {
    lw_job *job = worker->job;
    const lw_launch *launch = job->launch;
    if (launch->kernel->mode <= LW_ROWS) {
        worker->scratch = memory;
        return launch->kernel->entry.items(worker, first, end) ? LW_FAULT : LW_OK;
    }
    for (int64_t block = first; block < end; block++) {
        char *state = job->block_states ? job->block_states + block * lw_block_bytes(launch) : memory;
        int waits = 0;
        if (job->is_first_round) lw_start_block(launch, state, block);
        enum lw_status status = lw_resume_block(worker, launch, state, &waits);
        if (status) return status;
        /* A store for each block would pass the job's cache line from core to core. */
        if (waits && !job->waits_for_grid) job->waits_for_grid = 1;
        if (block % 64 == 63 && poll_job(worker)) break;
    }
    return LW_OK;
}

/* Returns the number of items that this thread ran. */
static int64_t work(lw_job *job, int index) {
    lw_launch *launch = job->launch;
    const lw_kernel *kernel = launch->kernel;
    lw_worker worker;
    worker.args = launch->args;
    memcpy(worker.grid, launch->grid, sizeof worker.grid);
    memcpy(worker.block, launch->block, sizeof worker.block);
    worker.dynamic_shared = launch->dynamic_shared;
    worker.poll = poll_job;
    worker.stack_limit = (char *)((uintptr_t)&worker - RECURSION_BYTES);
    worker.iterations = 1;
    worker.waited = worker.stall = worker.taken = 0;
    if (kernel->copyable_count) lw_start_copies(launch, &worker, index);
    worker.fault.number = -1;
    worker.job = job;
    worker.sanitizer = NULL;
    worker.is_caller = index == 0;

    int64_t bytes = kernel->mode == LW_THREADS ? lw_block_bytes(launch)
                                               : kernel->scratch_bytes + launch->dynamic_shared;
    bytes = (bytes + 2 * LW_SCRATCH_PADDING + 63) & ~(int64_t)63;
    _Alignas(64) char small[SMALL_SCRATCH_BYTES];
    char *memory = bytes <= SMALL_SCRATCH_BYTES ? small : lw_allocate(launch->allocator, (size_t)bytes);
    if (!memory) stop(job, LW_NO_MEMORY);

    int is_counted = kernel->most_waiting_blocks && index != EXTRA;
    if (is_counted) job->working++;
    if (kernel->observer) kernel->observer->begin_work(kernel->observer, &worker);
    for (int n = 0; n < job->share_count && !job->status; n++) {
        share *from = &job->shares[(index + n) % job->share_count];
        int64_t first;
        while (!job->status && (first = atomic_fetch_add(&from->next, job->chunk)) < from->end) {
            int64_t end = from->end - first < job->chunk ? from->end : first + job->chunk;
            if (worker.taken) consider_copies(&worker);
            worker.taken += end - first;
            enum lw_status status = run_items(&worker, memory + LW_SCRATCH_PADDING, first, end);
            if (status && stop(job, status) && status == LW_FAULT) {
                launch->fault = worker.fault;
                launch->fault.thread[kernel->axis] += worker.fault.lane;
            }
            if (worker.taken < job->items && index == 0 && job->started) poll_job(&worker);
        }
    }
    if (kernel->observer) kernel->observer->end_work();
    if (is_counted) job->working--;
    if (memory != small) lw_deallocate(launch->allocator, memory, (size_t)bytes);
    return worker.taken;
}

static void *work_as_extra(void *argument) {
    lw_job *job = argument;
    work(job, EXTRA);
    job->working--;
    return NULL;
}

/* Extra threads serve one round of one launch. Returns how many started. */
static int start_extras(lw_job *job, int count) {
    lw_system_thread *grown = count > 0 ? realloc(job->extras, (size_t)(job->extra_count + count) * sizeof *grown) : NULL;
    if (!grown) return 0;
    job->extras = grown;
    int64_t stack_bytes = job->launch->kernel->stack_bytes + 4 * STACK_MARGIN_BYTES;
    int started = 0;
    for (job->working += count; started < count; started++, job->extra_count++)
        if (lw_start_thread(&grown[job->extra_count], stack_bytes, work_as_extra, job)) break;
    job->working -= count - started;
    return started;
}

static void wait_for_extras(lw_job *job) {
    while (job->working) {
        lw_sleep_ns(EXTRAS_POLL_NS);
        check_interrupt(job, lw_now_ns());
    }
    while (job->extra_count) lw_join_thread(job->extras[--job->extra_count]);
    free(job->extras);
}

static void *help(void *argument) {
    lw_pool *pool = argument;
    lw_lock(&pool->lock);
    int index = ++pool->named;
    uint64_t seen = 0;
    while (!pool->stopping) {
        if (pool->generation == seen) {
            lw_await(&pool->has_job, &pool->lock);
            continue;
        }
        seen = pool->generation;
        lw_job *job = pool->job;
        pool->helping += job != NULL;
        lw_unlock(&pool->lock);
        if (job) {
            work(job, index);
            lw_lock(&pool->lock);
            if (--pool->helping == 0) lw_wake_all(&pool->is_idle);
            lw_unlock(&pool->lock);
        }
        for (int64_t until = lw_now_ns() + SPIN_NS; pool->generation == seen && lw_now_ns() < until;) relax();
        lw_lock(&pool->lock);
    }
    lw_unlock(&pool->lock);
    return NULL;
}

static void reset(lw_pool *pool) {
    lw_mutex_reset(&pool->lock);
    lw_condition_reset(&pool->has_job);
    lw_condition_reset(&pool->is_idle);
    pool->job = NULL;
    pool->generation = 0;
    pool->helping = pool->started = pool->named = pool->stopping = 0;
    atomic_flag_clear(&pool->is_taken);
}

/* If the system refuses a thread, the others take its share. */
static void start_helpers(lw_pool *pool) {
    while (pool->started < pool->threads - 1 && !lw_start_thread(&pool->helpers[pool->started], STACK_BYTES, help, pool))
        pool->started++;
}

static void ask_for_help(lw_job *job) {
    lw_pool *pool = job->pool;
    if (job->has_asked || job->items == 1 || pool->threads == 1) return;
    job->has_asked = 1;
    int64_t process = lw_process_id();
    if (pool->owner != process) {
        if (atomic_exchange(&pool->claimant, process) == process) return;
        reset(pool);
        pool->owner = process;
    }
    if (atomic_flag_test_and_set(&pool->is_taken)) return;
    job->has_pool = 1;
    if (!pool->started) start_helpers(pool);
    lw_lock(&pool->lock);
    pool->job = job;
    pool->generation++;
    lw_unlock(&pool->lock);
    lw_wake_all(&pool->has_job);
}

static void wait_for_helpers(lw_job *job) {
    lw_pool *pool = job->pool;
    for (int64_t until = lw_now_ns() + SPIN_NS; pool->helping && lw_now_ns() < until;) relax();
    lw_lock(&pool->lock);
    pool->job = NULL;
    while (pool->helping) {
        lw_await_at_most(&pool->is_idle, &pool->lock, INTERRUPT_NS);
        lw_unlock(&pool->lock);
        check_interrupt(job, lw_now_ns());
        lw_lock(&pool->lock);
    }
    lw_unlock(&pool->lock);
    atomic_flag_clear(&pool->is_taken);
}

static int64_t count_items(const lw_launch *launch) {
    const lw_kernel *kernel = launch->kernel;
    int64_t items = 1;
    for (int axis = 0; axis < 3; axis++) {
        int64_t count = launch->grid[axis];
        if (kernel->mode == LW_ROWS) count *= launch->block[axis];
        if (kernel->mode == LW_ROWS && axis == kernel->axis) count = (count + kernel->width - 1) / kernel->width;
        items *= count;
    }
    return items;
}

static int64_t count_chunks(float share_ns) {
    float wanted = share_ns / CHUNK_NS;
    if (!share_ns) return FIRST_CHUNKS;
    return wanted < FEWEST_CHUNKS ? FEWEST_CHUNKS : wanted > MOST_CHUNKS ? MOST_CHUNKS : (int64_t)wanted;
}

/* Runs every item once. For a cooperative launch, that is up to the next grid barrier. */
static void run_round(lw_job *job) {
    _Atomic float *pace = job->launch->pace;
    float known = pace ? atomic_load_explicit(pace, memory_order_relaxed) : 0;
    int is_brief = known > 0 && known * (float)job->items < WORTH_HELP_NS;
    const lw_kernel *kernel = job->launch->kernel;
    int shares = job->items < job->pool->threads ? (int)job->items : job->pool->threads;
    if (kernel->most_waiting_blocks) shares = 1;
    int64_t each = job->items / shares, extra = job->items % shares, start = 0;
    for (int n = 0; n < shares; n++) {
        atomic_init(&job->shares[n].next, start);
        job->shares[n].end = start += each + (n < extra);
    }
    job->share_count = shares;
    int64_t chunk = is_brief ? each + 1 : each / count_chunks(known * (float)each) + 1, least = kernel->least_chunk;
    job->chunk = kernel->most_waiting_blocks ? 1 : chunk < least ? least : chunk;
    job->has_pool = job->has_asked = job->extra_count = 0;
    job->extras = NULL;
    job->stall = (stall){ATOMIC_FLAG_INIT, 1, 0, -1, 0};
    atomic_init(&job->working, 0);
    int is_timed = !is_brief || known * (float)job->items >= WORTH_TIMING_NS || job->block_states;
    job->started = is_timed ? lw_now_ns() : 0;
    job->expected_ns = is_timed && shares > 1 ? known * (float)each : 0;
    if (job->is_first_round) job->last_interrupt_check = job->started;
    if (known > 0 && !is_brief) ask_for_help(job);
    int64_t done = 0;
    if (kernel->stack_bytes <= SURE_STACK_BYTES || lw_stack_left() > kernel->stack_bytes + STACK_MARGIN_BYTES) {
        done = work(job, 0);
    } else { /* The caller's stack is too small, so another thread takes its place. */
        atomic_flag_test_and_set(&job->stall.is_locked);
        if (!start_extras(job, 1)) stop(job, LW_NO_MEMORY);
        atomic_flag_clear(&job->stall.is_locked);
        ask_for_help(job);
    }
    if (pace && done) {
        /* A pace that was not measured grows until it is. If the launch polled, it is unknown. */
        float next = job->started ? 0 : known * 1.25f;
        if (is_timed) next = (float)(lw_now_ns() - job->started + 1) / (float)done;
        atomic_store_explicit(pace, next, memory_order_relaxed);
    }
    if (job->has_pool) wait_for_helpers(job);
    if (job->working || job->extras) wait_for_extras(job);
    if (!is_brief) job->launch->elapsed_ns += lw_now_ns() - job->started;
}

/* It is not inlined, so that its job is off the stack when copies are merged. */
__attribute__((noinline)) static enum lw_status run_job(lw_pool *pool, lw_launch *launch, lw_copies *copies) {
    lw_job job;
    job.copies = copies;
    job.pool = pool;
    job.launch = launch;
    job.items = count_items(launch);
    job.block_states = NULL;
    job.is_first_round = 1;
    atomic_init(&job.status, LW_OK);
    if (job.items == 0) return LW_OK;
    size_t bytes = 0;
    if (launch->kernel->mode >= LW_COOPERATIVE) {
        if (__builtin_mul_overflow(job.items, lw_block_bytes(launch), &bytes) ||
            !(job.block_states = lw_allocate(launch->allocator, bytes)))
            return LW_NO_MEMORY;
    }
    do {
        atomic_init(&job.waits_for_grid, 0);
        run_round(&job);
        job.is_first_round = 0;
    } while (job.waits_for_grid && !check_interrupt(&job, lw_now_ns()));
    if (job.block_states) lw_deallocate(launch->allocator, job.block_states, bytes);
    return (enum lw_status)job.status;
}

static enum lw_status run_and_merge(lw_pool *pool, lw_launch *launch) {
    launch->elapsed_ns = 0;
    if (!launch->kernel->copyable_count) return run_job(pool, launch, NULL);
    lw_copies copies = {0};
    enum lw_status status = run_job(pool, launch, &copies);
    if (copies.bytes) lw_merge_copies(&copies, launch, pool);
    return status;
}

enum lw_status lw_run(lw_pool *pool, lw_launch *launch) {
    lw_observer *observer = launch->kernel->observer;
    int64_t started = observer ? observer->read_clock() : 0;
    enum lw_status status = run_and_merge(pool, launch);
    if (observer) observer->note_launch(observer, started);
    return status;
}

lw_pool *lw_pool_create(int threads) {
    lw_pool *pool = calloc(1, sizeof *pool);
    if (pool) pool->threads = threads < 1 ? 1 : threads > MAX_SHARES ? MAX_SHARES : threads;
    return pool;
}

void lw_pool_destroy(lw_pool *pool) {
    if (pool->owner == lw_process_id()) {
        lw_lock(&pool->lock);
        pool->stopping = 1;
        lw_unlock(&pool->lock);
        lw_wake_all(&pool->has_job);
        for (int n = 0; n < pool->started; n++) lw_join_thread(pool->helpers[n]);
    }
    free(pool);
}
