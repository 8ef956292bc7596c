/* Lets a worker make its atomic updates without locks, in a copy of its own.
 *
 * Generated code counts the updates that it makes to the array itself. A worker gets a copy when
 * its count promises to repay one, so a launch with few updates has none. A copy starts out neutral.
 * The array is only ever changed atomically, also by the merge, so workers without a copy and
 * other launches may update it meanwhile. */
#include "copies.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE = 64,
    PIECE_BYTES = 16 << 10, /* An item of the merge. */
    PIECE_NS = 5000,
    LEAST_UPDATES = 256,
    /* How much of a copy one update repays. A large one costs page faults and cache misses too. */
    BYTES_PER_UPDATE = 32,
    LARGE_BYTES = 16 << 20,
    LARGE_BYTES_PER_UPDATE = 8,
};

/* It stands in front of a copy's cells. */
typedef struct lw_cells {
    _Alignas(LINE) struct lw_cells *earlier;
} lw_cells;

typedef struct {
    uintptr_t start, end;
} span;

static span span_of(const lw_array *array, const int64_t *args) {
    const int64_t *extents = args + array->word + 1, *strides = extents + array->rank;
    span found = {(uintptr_t)args[array->word], (uintptr_t)args[array->word]};
    int64_t least_stride = 0; /* An item may be a record, of which only some fields are used. */
    for (int64_t axis = 0; axis < array->rank; axis++) {
        int64_t stride = llabs(strides[axis]);
        if (!extents[axis]) return (span){0, 0};
        if (strides[axis] < 0) found.start -= (uintptr_t)((extents[axis] - 1) * stride);
        else found.end += (uintptr_t)((extents[axis] - 1) * stride);
        if (stride && (!least_stride || stride < least_stride)) least_stride = stride;
    }
    found.end += (uintptr_t)(least_stride > array->item_size ? least_stride : array->item_size);
    return found;
}

static span in_whole_lines(span exact) {
    return (span){exact.start / LINE * LINE, (exact.end + LINE - 1) / LINE * LINE};
}

/* Whether the kernel could see the array through another argument. Like updates see nothing. */
static int is_aliased(const lw_launch *launch, const lw_array *array) {
    const lw_array *other = launch->kernel->arrays;
    span own = span_of(array, launch->args);
    for (int64_t n = launch->kernel->array_count; n--; other++) {
        span theirs = span_of(other, launch->args);
        if (other->fold != array->fold && theirs.start < own.end && own.start < theirs.end) return 1;
    }
    return 0;
}

/* Generated code counts on this, so that it need not test each cell. */
static int rows_are_aligned(const lw_array *array, const int64_t *args) {
    const int64_t *strides = args + array->word + 1 + array->rank;
    int64_t bits = args[array->word];
    for (int64_t axis = 0; axis < array->rank - 1; axis++) bits |= strides[axis];
    return !(bits & (array->item_size - 1));
}

static lw_cells *new_cells(lw_copies *all, const lw_launch *launch, const lw_array *array, int64_t bytes) {
    int has_room = atomic_fetch_add(&all->bytes, bytes) + bytes <= LW_MAX_COPIED_BYTES;
    lw_cells *made = has_room ? lw_allocate(launch->allocator, sizeof *made + (size_t)bytes) : NULL;
    if (!made) {
        all->bytes -= bytes;
        return NULL;
    }
    uint64_t line[LINE / 8];
    for (int n = 0; n < LINE / 8; n++) line[n] = array->neutral;
    for (int64_t at = 0; at < bytes; at += LINE) memcpy((char *)(made + 1) + at, line, LINE);
    return made;
}

static lw_copy placed(char *cells, span lines, const lw_array *array, const int64_t *args) {
    return (lw_copy){cells, (int64_t)lines.start - args[array->word], (int64_t)(lines.end - lines.start), INT64_MIN};
}

void lw_start_copies(const lw_launch *launch, lw_worker *worker, int index) {
    for (int64_t n = 0; n < launch->kernel->copyable_count; n++) {
        const lw_array *array = &launch->kernel->arrays[n];
        worker->copies[n] = (lw_copy){0};
        for (int64_t k = 0; k < launch->loan_count; k++) {
            const lw_loan *loan = &launch->loans[k];
            span exact = span_of(array, launch->args), lines = in_whole_lines(exact);
            int is_within = loan->start <= (int64_t)exact.start && (int64_t)exact.end <= loan->end;
            if (!is_within || index >= loan->count || !rows_are_aligned(array, launch->args)) continue;
            char *cells = (char *)(uintptr_t)(loan->first + index * loan->pitch + ((int64_t)lines.start - loan->start));
            worker->copies[n] = placed(cells, lines, array, launch->args);
        }
    }
}

void lw_consider_copies(lw_copies *all, const lw_launch *launch, lw_worker *worker, float growth, float hasty) {
    for (int64_t n = 0; n < launch->kernel->copyable_count; n++) {
        lw_copy *copy = &worker->copies[n];
        float to_come = (float)copy->updates * (hasty - 1);
        if (to_come < LEAST_UPDATES) continue;
        const lw_array *array = &launch->kernel->arrays[n];
        span lines = in_whole_lines(span_of(array, launch->args));
        int64_t bytes = (int64_t)(lines.end - lines.start);
        if (bytes >= LARGE_BYTES) to_come = (float)copy->updates * (growth - 1); /* Too dear for a guess. */
        if (to_come * (bytes < LARGE_BYTES ? BYTES_PER_UPDATE : LARGE_BYTES_PER_UPDATE) < (float)bytes) continue;
        copy->updates = INT64_MIN; /* It has one try. */
        if (is_aliased(launch, array) || !rows_are_aligned(array, launch->args)) continue;
        lw_cells *made = new_cells(all, launch, array, bytes + LW_COPY_PADDING);
        if (!made) continue;
        made->earlier = atomic_exchange(&all->latest[n], made);
        *copy = placed((char *)(made + 1), lines, array, launch->args);
    }
}

typedef struct {
    const lw_array *array;
    lw_cells *latest;
    span lines;
} merge;

/* The copies are folded into one first, so that each cell takes one locked update at most. */
static int merge_pieces(lw_worker *worker, int64_t first, int64_t end) {
    const merge *of = (const merge *)worker->args;
    for (int64_t at = first * PIECE_BYTES; at < end * PIECE_BYTES; at += PIECE_BYTES) {
        int64_t left = (int64_t)(of->lines.end - of->lines.start) - at, bytes = left < PIECE_BYTES ? left : PIECE_BYTES;
        char *total = (char *)(of->latest + 1) + at;
        for (lw_cells *each = of->latest->earlier; each; each = each->earlier)
            of->array->fold(total, (char *)(each + 1) + at, bytes);
        of->array->apply((char *)of->lines.start + at, total, bytes);
    }
    return 0;
}

void lw_merge_copies(lw_copies *all, const lw_launch *launch, lw_pool *pool) {
    static const lw_kernel merger = {.entry.items = merge_pieces, .mode = LW_BLOCKS, .width = 1, .least_chunk = 1};
    for (int64_t n = 0; n < launch->kernel->copyable_count; n++) {
        const lw_array *array = &launch->kernel->arrays[n];
        merge of = {array, all->latest[n], in_whole_lines(span_of(array, launch->args))};
        if (!of.latest) continue;
        size_t bytes = of.lines.end - of.lines.start;
        _Atomic float pace = PIECE_NS;
        lw_run(pool, &(lw_launch){.kernel = &merger, .args = (const int64_t *)&of, .pace = &pace, .block = {1, 1, 1},
                                  .grid = {(int64_t)(bytes + PIECE_BYTES - 1) / PIECE_BYTES, 1, 1}});
        for (lw_cells *each = of.latest, *earlier; each; each = earlier) {
            earlier = each->earlier;
            lw_deallocate(launch->allocator, each, sizeof *each + bytes + LW_COPY_PADDING);
        }
    }
}
