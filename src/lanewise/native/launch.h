/* Runs a compiled kernel on a pool of threads. This part of the runtime does not know Python.
 * The offsets in lw_worker and lw_thread are repeated in backends/cpu/abi.py. */
#ifndef LANEWISE_LAUNCH_H
#define LANEWISE_LAUNCH_H

#include <stddef.h>
#include <stdint.h>

#include "system.h"

#define LW_MAX_FAULT_VALUES 72
#define LW_SCRATCH_PADDING 512
#define LW_WARP_SIZE 32
#define LW_POLL_ITERATIONS 8192
#define LW_MAX_COPIES 8                  /* Of different arrays, for one worker. */
#define LW_COPY_PADDING 1024             /* After a copy, for the neutral updates of idle lanes. */
#define LW_MAX_COPIED_BYTES (256 << 20) /* For all workers of a launch together. */

enum lw_mode { LW_BLOCKS, LW_ROWS, LW_THREADS, LW_COOPERATIVE, LW_COOPERATIVE_BLOCKS };
enum lw_wait {
    LW_RETURNED, LW_RUNNABLE, LW_AT_BARRIER, LW_AT_GRID_SYNC, LW_AT_BALLOT, LW_AT_SHUFFLE,
    LW_AT_ACTIVE_MASK
};
enum lw_status { LW_OK, LW_FAULT, LW_INTERRUPTED, LW_NO_MEMORY, LW_DEADLOCK, LW_STARVED };

typedef struct {
    int64_t number; /* Of the check that failed, or -1. */
    int64_t lane;
    int64_t thread[3]; /* In the whole grid. */
    int64_t values[LW_MAX_FAULT_VALUES];
} lw_fault;

/* A worker's own copy of an array that is only updated atomically. Without one, `bytes` is 0. */
typedef struct {
    char *cells;
    int64_t first_offset, bytes; /* The offset is from the array's pointer. */
    int64_t updates; /* That went to the array itself. */
} lw_copy;

/* Copies that outlast a launch, of memory that the kernel only adds to. Their lender merges them.
 * Worker n has the one at `first + n * pitch`, which lies in its cache lines as the original does.
 * It has the rest of those lines too, and padding. */
typedef struct {
    int64_t start, end; /* Of the original. */
    int64_t first, pitch, count;
} lw_loan;

/* An array argument: its pointer is `word`, and its extents and strides follow. */
typedef struct {
    int64_t word, rank, item_size;
    /* The rest is for one that may be copied. Both functions take whole cache lines. */
    uint64_t neutral;
    void (*fold)(char *copy, const char *other_copy, int64_t bytes);
    void (*apply)(char *array, const char *copy, int64_t bytes); /* Atomically. */
} lw_array;

/* What generated code sees of the launch. There is one for each thread of the pool. */
typedef struct lw_worker {
    const int64_t *args;
    char *scratch;
    int64_t grid[3], block[3];
    int64_t dynamic_shared;
    int (*poll)(struct lw_worker *); /* Not 0 if the launch is to stop. */
    char *stack_limit;
    int64_t iterations; /* That loops may still run before they call `poll`. */
    int64_t waited; /* Set before `poll` by a loop that has waited so many iterations for a block. */
    lw_fault fault;
    lw_copy copies[LW_MAX_COPIES];
    int64_t *counters; /* Only profiled code has them. */
    struct lw_job *job;
    int is_caller;
    int64_t stall; /* The last one in which this worker was counted. */
    int64_t taken; /* The items that it has begun. */
    void *sanitizer; /* Its own part of the sanitizer's state. It starts as NULL. */
} lw_worker;

/* One kernel thread on the general path. */
typedef struct {
    int64_t resume, wait;
    uint64_t members, value, source; /* The operands of a wait; its result replaces `value`. */
    int64_t thread_idx[3], block_idx[3];
    char *frame;
} lw_thread;

/* Whoever profiles a kernel is told of each launch, and of each thread's part in it. */
typedef struct lw_observer {
    void (*begin_work)(struct lw_observer *, lw_worker *);
    void (*end_work)(void);
    int64_t (*read_clock)(void);
    void (*note_launch)(struct lw_observer *, int64_t started); /* As it ends. */
} lw_observer;

/* Generated code exports one of these. Both kinds of entry return 0 unless they stop early. */
typedef struct {
    union {
        int (*items)(lw_worker *, int64_t first, int64_t end);
        int (*thread)(lw_worker *, lw_thread *);
    } entry;
    int64_t mode, axis, width;
    int64_t scratch_bytes, frame_bytes, static_shared;
    int64_t least_chunk; /* Items that should run together, where a share has that many. */
    int64_t stack_bytes; /* For its arrays and its recursion. */
    int64_t most_waiting_blocks; /* That may run at once; 0 if no block waits for another. */
    int64_t copyable_count, array_count; /* The copyable ones come first. */
    const lw_array *arrays;
    lw_observer *observer; /* Optional. */
} lw_kernel;

/* Any thread of a launch may call these. */
typedef struct {
    void *(*allocate)(void *state, size_t bytes, size_t alignment);
    void (*deallocate)(void *state, void *memory, size_t bytes);
    void *state;
} lw_allocator;

/* Memory aligned to 64 bytes, or NULL. `bytes` is a multiple of 64. Without `from`, libc's. */
void *lw_allocate(const lw_allocator *from, size_t bytes);
void lw_deallocate(const lw_allocator *from, void *memory, size_t bytes);

typedef struct {
    const lw_kernel *kernel;
    const int64_t *args; /* A word each: integers extended to 64 bits, floats as doubles. */
    int64_t grid[3], block[3];
    int64_t dynamic_shared;
    /* Optional. Called on the caller's thread now and then; not 0 stops the launch. */
    int (*interrupted)(void *context);
    void *context;
    /* Optional. Nanoseconds that an item of work took last time, or 0; the launch updates it. */
    _Atomic float *pace;
    const lw_allocator *allocator; /* Optional. For shared and local memory. */
    const lw_loan *loans;
    int64_t loan_count;
    lw_fault fault; /* Filled in on LW_FAULT. */
    int64_t elapsed_ns; /* Filled in. A launch that is too short to share among threads gives 0. */
} lw_launch;

typedef struct lw_pool lw_pool;

/* `threads` counts the caller. The others start at the first launch that needs them.
 * Returns NULL without memory. */
lw_pool *lw_pool_create(int threads);
/* Stops the threads. No launch may be running. */
void lw_pool_destroy(lw_pool *pool);
/* Blocks until the kernel has ended. Any thread may call it; while the pool is busy, a launch
 * runs on its caller alone. The shape must be within the limits. */
enum lw_status lw_run(lw_pool *pool, lw_launch *launch);

/* The general path, in scheduler.c. A block's state is `lw_block_bytes` of memory. */
int64_t lw_block_bytes(const lw_launch *launch);
void lw_start_block(const lw_launch *launch, char *state, int64_t index);
/* Runs until each thread has returned or waits for the grid; `waits` is set in the latter case. */
enum lw_status lw_resume_block(lw_worker *worker, const lw_launch *launch, char *state, int *waits);

#endif
