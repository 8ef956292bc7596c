/* The screen: a quick check, on all cores and a gang at a time, that can only say "all is well" or
 * "look again". In the latter case its writes are undone, and the exact check runs the launch.
 *
 * It knows no order but that of barriers. Each worker notes what its block touches in lines of 64
 * cells, a bit to a cell. When the block ends, those bits join the launch's, where they meet the
 * bits of other blocks. So the verdict does not depend on how the cores interleave. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "sanitizer.h"

enum { LINE_CELLS = 64, KINDS = ATOMIC + 1, CHUNK_CELLS = 8, FIRST_LINES = 64 };
/* A tag. From the bottom: the thread's rank, log2 of the size, whether a value is needed, object. */
enum { TAG_SIZE_SHIFT = 10, TAG_NEEDS_VALUE = 1 << 12, TAG_OBJECT_SHIFT = 13 };
enum backup { NOT_SAVED, BEING_SAVED, SAVED };

#define INLINE static inline __attribute__((always_inline))

typedef uint16_t chunk __attribute__((vector_size(2 * CHUNK_CELLS)));

/* What all ended blocks have done to a line of global memory. */
typedef struct {
    _Atomic uint64_t touched[KINDS];
    _Atomic uint64_t backup;
} line_of_launch;

/* What the running block has done to a line. A phase lasts from one barrier to the next. */
typedef struct {
    record phase;
    uint64_t in_phase[KINDS], in_block[KINDS];
    uint64_t by_many; /* Threads, in this phase. */
    uint32_t *entry;  /* In its directory. */
    line_of_launch *of_launch;
    chunk first_ranks[LINE_CELLS / CHUNK_CELLS]; /* Of the first thread to each cell in this phase. */
} line;

typedef struct screener screener;

typedef struct {
    /* Python sets these. */
    object *objects;
    int64_t object_count, threads, reports_early_returns;
    /* Python reads these. */
    _Atomic int64_t is_suspect, trouble;

    screener *_Atomic screeners;
} screen;

/* One worker's state. */
struct screener {
    sanitizer order; /* The exact check's code follows barriers and warp operations. */
    screen *launch;
    screener *next;
    int is_suspect;
    LIST(line) lines; /* The first is not used. */
    uint32_t *directories[]; /* For each group of objects, where each line is among `lines`, or 0. */
};

static screener *screener_of(const lw_worker *worker) { return worker->sanitizer; }

static void suspect(screener *s) { s->is_suspect = 1; }

static uint64_t count_lines(uint64_t cells) { return (cells + LINE_CELLS - 1) / LINE_CELLS; }

static int64_t offset_of(const object *o, uint64_t cell) { return (int64_t)cell * o->pitch - o->bias; }

/* Keeps a line's bytes from before the launch. Nobody writes to it until they are safe. */
static void save(const object *o, uint64_t number) {
    _Atomic uint64_t *state = &((line_of_launch *)o->shadow)[number].backup;
    uint64_t expected = NOT_SAVED;
    if (*state == NOT_SAVED && atomic_compare_exchange_strong(state, &expected, BEING_SAVED)) {
        uint64_t first = number * LINE_CELLS, end = o->cells - first < LINE_CELLS ? o->cells : first + LINE_CELLS;
        if (o->pitch == o->width)
            memcpy(o->backup + first * o->width, o->start + first * o->pitch, (end - first) * o->width);
        else
            for (uint64_t cell = first; cell < end; cell++)
                memcpy(o->backup + cell * o->width, o->start + cell * o->pitch, (size_t)o->width);
        atomic_store_explicit(state, SAVED, memory_order_release);
    }
    while (*state != SAVED) lw_yield();
}

static __attribute__((noinline)) uint32_t add_line(screener *s, const object *o, uint64_t number) {
    if (s->lines.count >= s->lines.room) {
        size_t room = s->lines.room ? 2 * s->lines.room : FIRST_LINES;
        line *grown = room <= UINT32_MAX ? realloc(s->lines.items, room * sizeof *grown) : NULL;
        if (!grown) {
            s->launch->trouble = NO_MEMORY;
            return 0;
        }
        s->lines.items = grown;
        s->lines.room = room;
    }
    line *added = &s->lines.items[s->lines.count];
    memset(added, 0, offsetof(line, first_ranks));
    added->entry = &s->directories[o->group][number];
    if (o->shadow) added->of_launch = (line_of_launch *)o->shadow + number;
    return *added->entry = (uint32_t)s->lines.count++;
}

INLINE uint64_t written_in_block(const line *l) { return l->in_block[WRITE] | l->in_block[ATOMIC]; }

/* Gives the line as this phase has it, or NULL without memory. */
INLINE line *open_line(screener *s, const object *o, uint64_t number, enum kind kind) {
    uint32_t place = s->directories[o->group][number];
    if (!place && !(place = add_line(s, o, number))) return NULL;
    line *l = &s->lines.items[place];
    if (l->phase != s->order.barrier_time) {
        l->phase = s->order.barrier_time;
        l->in_phase[READ] = l->in_phase[WRITE] = l->in_phase[ATOMIC] = l->by_many = 0;
    }
    if (kind != READ && o->backup && !written_in_block(l)) save(o, number);
    return l;
}

INLINE uint64_t touched_in_phase(const line *l) { return l->in_phase[READ] | l->in_phase[WRITE] | l->in_phase[ATOMIC]; }

/* Of cells that this block has not written. Had another block done so, that would be a race. */
static __attribute__((noinline)) void require_values(screener *s, const object *o, uint64_t number, uint64_t cells) {
    if (o->space != GLOBAL) suspect(s);
    for (; cells && o->unwritten; cells &= cells - 1) {
        uint64_t cell = number * LINE_CELLS + (uint64_t)__builtin_ctzll(cells);
        if (memchr(o->unwritten + offset_of(o, cell), 1, (size_t)o->width)) suspect(s);
    }
}

/* `by_many` is up to date already. */
INLINE void note(screener *s, const object *o, line *l, uint64_t number, uint64_t cells, uint64_t tag, enum kind kind) {
    uint64_t unwritten = cells & ~written_in_block(l);
    if (kind != WRITE && unwritten && tag & TAG_NEEDS_VALUE) require_values(s, o, number, unwritten);
    l->in_phase[kind] |= cells;
    l->in_block[kind] |= cells;
    if (l->by_many & (l->in_phase[WRITE] | (l->in_phase[READ] & l->in_phase[ATOMIC]))) suspect(s);
}

static uint16_t rank_in(uint64_t tag) { return tag % MAX_BLOCK_THREADS; }

INLINE void touch_cell(screener *s, const object *o, uint64_t cell, uint64_t tag, int is_by_many, enum kind kind) {
    uint64_t number = cell / LINE_CELLS, place = cell % LINE_CELLS, bit = UINT64_C(1) << place;
    line *l = open_line(s, o, number, kind);
    if (!l) return;
    if (is_by_many) {
        l->by_many |= bit;
    } else if (!(l->by_many & bit)) {
        chunk *ranks = &l->first_ranks[place / CHUNK_CELLS];
        if (!(touched_in_phase(l) & bit))
            (*ranks)[place % CHUNK_CELLS] = rank_in(tag);
        else if ((*ranks)[place % CHUNK_CELLS] != rank_in(tag))
            l->by_many |= bit;
    }
    note(s, o, l, number, bit, tag, kind);
}

/* Cell n of the line is touched by the thread `rank + n * step`, if it is among `cells`. */
static void compare_ranks(line *l, uint64_t cells, uint16_t rank, uint16_t step) {
    const chunk places = {0, 1, 2, 3, 4, 5, 6, 7}, bits = {1, 2, 4, 8, 16, 32, 64, 128};
    uint64_t fresh = cells & ~touched_in_phase(l), again = cells & ~fresh;
    while (cells) {
        unsigned first = (unsigned)__builtin_ctzll(cells) / CHUNK_CELLS * CHUNK_CELLS;
        cells &= ~(UINT64_C(0xff) << first);
        chunk ranks = (places + (uint16_t)first) * step + rank, *held = &l->first_ranks[first / CHUNK_CELLS];
        chunk is_fresh = (chunk)((bits & (uint16_t)(fresh >> first)) != 0);
        *held = (ranks & is_fresh) | (*held & ~is_fresh);
        if (!(again >> first & 0xff)) continue;
        chunk differing = (chunk)(*held != ranks) & bits;
        uint64_t halves[2];
        memcpy(halves, &differing, sizeof halves);
        uint64_t packed = (halves[0] | halves[1]) * UINT64_C(0x0001000100010001) >> 48; /* Adds up four. */
        l->by_many |= packed << first & again;
    }
}

/* Lane n touches the cell `first + n`. Lane 0 is active. */
INLINE void touch_row(screener *s, const object *o, uint64_t first, uint64_t lanes, uint64_t tag, int64_t step, enum kind kind) {
    uint64_t number = first / LINE_CELLS, place = first % LINE_CELLS, cells = lanes << place;
    uint16_t rank = (uint16_t)(rank_in(tag) - place * (uint64_t)step);
    for (uint64_t rest = lanes >> 1 >> (LINE_CELLS - 1 - place); cells; cells = rest, rest = 0) {
        line *l = open_line(s, o, number, kind);
        if (!l) return;
        if (cells & ~l->by_many) compare_ranks(l, cells & ~l->by_many, rank, (uint16_t)step);
        note(s, o, l, number++, cells, tag, kind);
        rank = (uint16_t)(rank + LINE_CELLS * step);
    }
}

static uint64_t cells_in_access(const object *o, uint64_t tag) {
    return (((UINT64_C(1) << (tag >> TAG_SIZE_SHIFT & 3)) - 1) >> o->shift) + 1;
}

/* The threads' copies of a local cell lie side by side. */
static __attribute__((noinline)) void
touch_each(screener *s, const object *o, uint64_t lanes, int64_t offset, int64_t stride, uint64_t tag, int64_t step, enum kind kind) {
    uint64_t count = cells_in_access(o, tag), threads = (uint64_t)s->order.threads;
    for (; lanes; lanes &= lanes - 1) {
        int lane = __builtin_ctzll(lanes);
        uint64_t first = cell_at(o, offset + lane * stride), own = tag + (uint64_t)(lane * step);
        if (first >= o->cells || count > o->cells - first) continue;
        for (uint64_t cell = first; cell < first + count; cell++) {
            if (o->space == LOCAL && !stride && step == 1)
                touch_row(s, o, cell * threads + rank_in(own), lanes >> lane, own, step, kind);
            else
                touch_cell(s, o, o->space == LOCAL ? cell * threads + rank_in(own) : cell, own, 0, kind);
        }
        if (o->space == LOCAL && !stride && step == 1) return;
    }
}

/* Lane n has `offset + n * stride`, and `tag + n * step`. Only ranks differ among the tags. */
INLINE void touch(screener *s, uint64_t lanes, int64_t offset, int64_t stride, uint64_t tag, int64_t step, enum kind kind) {
    int skipped = __builtin_ctzll(lanes);
    lanes >>= skipped;
    offset += skipped * stride;
    tag += (uint64_t)(skipped * step);
    const object *o = &s->order.objects[tag >> TAG_OBJECT_SHIFT];
    uint64_t first = cell_at(o, offset), last_lane = 63 - (uint64_t)__builtin_clzll(lanes);
    if (first < o->plain_cells && (!stride || lanes == 1))
        touch_cell(s, o, first, tag, lanes != 1, kind);
    else if (first < o->plain_cells && stride == o->pitch && last_lane < o->plain_cells - first)
        touch_row(s, o, first, lanes, tag, step, kind);
    else
        touch_each(s, o, lanes, offset, stride, tag, step, kind);
}

/* Does what `touch` would, without a call, for written cells that many threads use. Else gives 0. */
INLINE int touch_quickly(screener *s, uint64_t lanes, int64_t offset, int64_t stride, uint64_t tag, enum kind kind) {
    const object *o = &s->order.objects[tag >> TAG_OBJECT_SHIFT];
    uint64_t first = cell_at(o, offset), place = first % LINE_CELLS;
    if (first >= o->plain_cells) return 0;
    uint32_t entry = s->directories[o->group][first / LINE_CELLS];
    if (!entry) return 0;
    line *l = &s->lines.items[entry];
    uint64_t cells = (stride ? lanes : 1) << place, by_many = l->by_many;
    if (stride && (stride != o->pitch || cells >> place != lanes)) return 0;
    if (!stride && lanes & (lanes - 1)) by_many |= cells;
    if (l->phase != s->order.barrier_time || cells & ~(by_many & written_in_block(l))) return 0;
    if (cells & (l->in_phase[WRITE] | l->in_phase[kind == READ ? ATOMIC : READ])) return 0;
    l->by_many = by_many;
    l->in_phase[kind] |= cells;
    l->in_block[kind] |= cells;
    return 1;
}

/* The slow path is a function of its own, so that the quick one saves few registers. */
#define HOOK(name, kind)                                                                                  \
    static __attribute__((noinline)) void name##_slowly(screener *s, uint64_t lanes, int64_t offset,      \
                                                        int64_t stride, uint64_t tag, int64_t step) {     \
        touch(s, lanes, offset, stride, tag, step, kind);                                                 \
    }                                                                                                     \
    LW_EXPORT void lw_sanitize_screen_##name(lw_worker *worker, uint64_t lanes, int64_t offset,           \
                                             int64_t stride, uint64_t tag, int64_t step) {                \
        screener *s = screener_of(worker);                                                                \
        if (lanes && (kind == WRITE || !(lanes & 1) || !touch_quickly(s, lanes, offset, stride, tag, kind))) \
            name##_slowly(s, lanes, offset, stride, tag, step);                                           \
    }

HOOK(read, READ)
HOOK(write, WRITE)
HOOK(atomic, ATOMIC)

/* A gang waits at one barrier, so its first lane speaks for all, unless they are being counted. */
LW_EXPORT void lw_sanitize_screen_arrive(lw_worker *worker, uint64_t lanes, record tag, int64_t step) {
    int counts = (int)state_of(worker)->reports_early_returns;
    for (; lanes; lanes = counts ? lanes & (lanes - 1) : 0)
        lw_sanitize_arrive(worker, tag + (record)(__builtin_ctzll(lanes) * step));
}

/* Each block sets its bits before it reads the others', so of two that clash, one sees both. */
static int clashes_with_other_blocks(const line *l) {
    _Atomic uint64_t *touched = l->of_launch->touched;
    /* Nobody else may touch a cell that this block both reads and updates. */
    uint64_t writes = l->in_block[WRITE] | (l->in_block[READ] & l->in_block[ATOMIC]);
    uint64_t reads = l->in_block[READ] & ~writes, atomics = l->in_block[ATOMIC] & ~writes;
    uint64_t clashes = writes ? atomic_fetch_or(&touched[WRITE], writes) & writes : 0;
    if (reads && reads & ~touched[READ]) touched[READ] |= reads;
    if (atomics && atomics & ~touched[ATOMIC]) touched[ATOMIC] |= atomics;
    clashes |= touched[WRITE] & (reads | atomics);
    clashes |= touched[READ] & (writes | atomics);
    clashes |= touched[ATOMIC] & (writes | reads);
    return clashes != 0;
}

static void end_block(screener *s) {
    for (size_t n = 1; n < s->lines.count; n++) {
        const line *l = &s->lines.items[n];
        *l->entry = 0;
        if (l->of_launch && clashes_with_other_blocks(l)) suspect(s);
    }
    s->lines.count = 1;
    if (s->is_suspect || s->order.finding_count || s->order.trouble) s->launch->is_suspect = 1;
}

static screener *add_screener(screen *launch) {
    screener *s = calloc(1, sizeof *s + (size_t)launch->object_count * sizeof *s->directories);
    if (!s) return NULL;
    s->launch = launch;
    s->next = atomic_exchange(&launch->screeners, s);
    s->order.objects = launch->objects;
    s->order.threads = launch->threads;
    s->order.reports_early_returns = launch->reports_early_returns;
    for (int64_t n = 0; n < launch->object_count; n++) {
        const object *o = &launch->objects[n];
        uint64_t lines = count_lines(o->cells * (uint64_t)(o->space == LOCAL ? launch->threads : 1));
        if (o->group == n && lines && !(s->directories[n] = calloc(lines, sizeof(uint32_t)))) return NULL;
    }
    return s;
}

/* Gives 0 if there is no point in going on. */
LW_EXPORT int64_t lw_sanitize_screen_block(lw_worker *worker) {
    screen *launch = (screen *)worker->args[0];
    if (!worker->sanitizer && !(worker->sanitizer = add_screener(launch))) {
        launch->is_suspect = 1;
        return 0;
    }
    screener *s = screener_of(worker);
    end_block(s);
    s->order.visits.count = 0; /* Only reports need them. */
    lw_sanitize_start_block(worker, 0);
    return !launch->is_suspect && !launch->trouble;
}

/* After the launch, however it ended. */
LW_EXPORT void lw_screen_finish(screen *launch) {
    for (screener *s; (s = launch->screeners); free(s)) {
        launch->screeners = s->next;
        end_block(s);
        for (int64_t n = 0; n < launch->object_count; n++) free(s->directories[n]);
        free(s->lines.items);
        free(s->order.visits.items);
    }
}

static uint64_t changed_cells(const object *o, uint64_t number) {
    const line_of_launch *l = (const line_of_launch *)o->shadow + number;
    return l->touched[WRITE] | l->touched[ATOMIC];
}

/* Only the cells that were written, since another launch may be at work on their neighbours. */
LW_EXPORT void lw_screen_undo(const screen *launch) {
    for (int64_t n = 0; n < launch->object_count; n++) {
        const object *o = &launch->objects[n];
        for (uint64_t number = 0; o->group == n && o->backup && number < count_lines(o->cells); number++)
            for (uint64_t cells = changed_cells(o, number); cells; cells &= cells - 1) {
                uint64_t cell = number * LINE_CELLS + (uint64_t)__builtin_ctzll(cells);
                memcpy(o->start + cell * o->pitch, o->backup + cell * o->width, (size_t)o->width);
            }
    }
}

/* Clears the flags of the bytes that were written. An object's flags cover only its own span. */
LW_EXPORT void lw_screen_accept(const screen *launch) {
    for (int64_t n = 0; n < launch->object_count; n++) {
        const object *o = &launch->objects[n];
        for (uint64_t number = 0; o->unwritten && o->shadow && number < count_lines(o->cells); number++)
            for (uint64_t cells = changed_cells(o, number); cells;) {
                int place = __builtin_ctzll(cells), run = cells == UINT64_MAX && o->pitch == o->width ? LINE_CELLS : 1;
                cells = run == 1 ? cells & (cells - 1) : 0;
                int64_t from = offset_of(o, number * LINE_CELLS + (uint64_t)place), to = from + run * o->width;
                if (from < o->lowest_offset) from = o->lowest_offset;
                if (to > o->end_offset) to = o->end_offset;
                if (from < to) memset(o->unwritten + from, 0, (size_t)(to - from));
            }
    }
}
