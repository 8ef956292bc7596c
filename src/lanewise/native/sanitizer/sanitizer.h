/* The sanitizer's state for one launch. It does not know Python; sanitizer/native.py is the twin.
 *
 * The exact check runs on one core, a block at a time, so one clock serves all of it. The clock
 * ticks when a block starts or resumes, and at each barrier, syncwarp and fence. */
#ifndef LANEWISE_SANITIZER_H
#define LANEWISE_SANITIZER_H

#include <stddef.h>

#include "../launch.h"

enum { MAX_BLOCK_THREADS = 1024, MAX_FINDINGS = 1024, FINDING_SLOTS = 2 * MAX_FINDINGS };

/* An access in one word. From the top: time, thread's rank, log2 of the size, kind, site. */
typedef uint64_t record;
enum { KIND_SHIFT = 16, SIZE_SHIFT = 18, RANK_SHIFT = 20, TIME_SHIFT = 30 };
enum kind { READ, WRITE, ATOMIC, EXCHANGE };
enum space { UNWATCHED, GLOBAL, SHARED, LOCAL };
enum bug { RACE = 1, SAME_VALUE, UNWRITTEN, DIVERGENCE, EARLY_RETURN, ABSENT_LANE, UNNAMED_LANE };
enum trouble { NO_MEMORY = 1, CLOCK_OVERFLOW };

static inline unsigned rank_of(record r) { return r >> RANK_SHIFT & (MAX_BLOCK_THREADS - 1); }
static inline unsigned site_of(record r) { return r & 0xffff; }
static inline enum kind kind_of(record r) { return r >> KIND_SHIFT & 3; }

/* An argument or a declared array. Those that overlap have one shadow. */
typedef struct {
    int64_t space;
    /* The cell at a byte offset is ((offset + bias) >> shift) * inverse: an exact division. */
    int64_t bias, shift;
    uint64_t inverse, cells;
    uint64_t plain_cells; /* `cells` if an access is one cell, and only races can be wrong; else 0. */
    /* Three planes of `plane` records; for local memory, a uint32 for each cell of each thread.
     * The screen has a `line_of_launch` for each 64 cells of global memory that may be written. */
    void *shadow;
    uint64_t plane;
    uint8_t *unwritten; /* Optional. A flag for each byte, by offset. */
    /* The rest is for the screen. */
    int64_t group;        /* The first of the objects that overlap it. */
    int64_t pitch, width; /* The bytes from a cell to the next, and those that are in use. */
    int64_t lowest_offset, end_offset;
    char *start, *backup; /* The first cell, and room for all, unless there is no need to undo. */
} object;

static inline uint64_t cell_at(const object *o, int64_t offset) {
    return ((uint64_t)(offset + o->bias) >> o->shift) * o->inverse;
}

typedef struct {
    int64_t bug, count, object, offset;
    record accesses[2];
    int64_t blocks[2];
} finding;

/* "These accesses are over, and so is all that `before` says." 0 stands for no fact. */
typedef uint32_t fact_id;
typedef struct {
    record start, barrier, time; /* Covers a block up to `barrier`, and some lanes up to `time`. */
    uint32_t warp, lanes, mark;
    fact_id before[2];
    /* The releases at one address form a chain, named by its first link, in which each link has
     * all the earlier ones. `link` is the first that took this fact in. */
    fact_id chain, link;
} fact;

enum scope { IN_BLOCK, IN_GRID };

typedef struct {
    fact_id known;
    fact_id seen[2];      /* By its atomics; its next fence makes that known. */
    fact_id published[2]; /* By its last fence; its atomics hand that on. */
} knowledge;

typedef struct {
    record start;
    int64_t block;
} visit;

typedef struct {
    int64_t address, block; /* `block` is -1 for what the whole grid may see. */
    fact_id released;
} channel;

#define LIST(type) struct { type *items; size_t count, room; }

typedef struct {
    /* Python sets these. */
    object *objects;
    int64_t threads, is_cooperative, has_fences, has_warp_syncs;
    int64_t reports_same_value, reports_early_returns;
    /* Python reads these. */
    int64_t trouble, finding_count;
    finding findings[MAX_FINDINGS];

    /* Times are in place for a record, so that the two compare. */
    record now, grid_time, block_time, barrier_time;
    int64_t block;
    uint16_t finding_slots[FINDING_SLOTS];
    LIST(visit) visits;

    record first_at_barrier;
    uint32_t at_barrier[MAX_BLOCK_THREADS / LW_WARP_SIZE];
    struct { record tag; uint32_t mask, has_met; } warp_calls[MAX_BLOCK_THREADS];

    knowledge knows[MAX_BLOCK_THREADS];
    record fenced_at[2][MAX_BLOCK_THREADS]; /* The time of each thread's last fence, by scope. */
    LIST(fact) facts;
    LIST(channel) channels;
    /* The search back from `root`, which the next question about it carries on. */
    fact_id root, newest_deferred;
    uint32_t mark;
    size_t searched;
    LIST(fact_id) queue, deferred;
} sanitizer;

/* Under the screen each worker has its own. Else it is the instrumented kernel's first argument. */
static inline sanitizer *state_of(const lw_worker *worker) {
    return worker->sanitizer ? worker->sanitizer : (sanitizer *)worker->args[0];
}

/* memory.c */
void lw_note_finding(sanitizer *s, enum bug bug, int64_t object, int64_t offset, record first, record second);

/* order.c */
LW_EXPORT void lw_sanitize_start_block(lw_worker *worker, int64_t block);
LW_EXPORT void lw_sanitize_arrive(lw_worker *worker, record tag);
int64_t lw_block_at(const sanitizer *s, record access);
/* Whether syncwarps, fences and atomics put an access before what thread `rank` does now. */
int lw_is_known(sanitizer *s, record access, unsigned rank);

#endif
