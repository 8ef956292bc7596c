/* The sanitizer's shadow memory: races and reads of what nobody wrote.
 *
 * Accesses to a cell come in phases: reads, atomics, or stores of one value. Those of one phase
 * may overlap in time, but each must follow all of the phase before. So a cell keeps the two
 * accesses of this phase that are furthest apart (blocks, then warps, then lanes), which stand for
 * the rest, and the last access of the previous phase. */
#include <string.h>

#include "sanitizer.h"

void lw_note_finding(sanitizer *s, enum bug bug, int64_t object, int64_t offset, record first, record second) {
    unsigned slot = (site_of(first) * 40503u + site_of(second) * 7919u + bug) % FINDING_SLOTS;
    for (; s->finding_slots[slot]; slot = (slot + 1) % FINDING_SLOTS) {
        finding *known = &s->findings[s->finding_slots[slot] - 1];
        if (known->bug == bug && known->object == object && site_of(known->accesses[0]) == site_of(first) &&
            site_of(known->accesses[1]) == site_of(second)) {
            known->count++;
            return;
        }
    }
    if (s->finding_count == MAX_FINDINGS) return;
    s->findings[s->finding_count++] =
        (finding){bug, 1, object, offset, {first, second}, {lw_block_at(s, first), lw_block_at(s, second)}};
    s->finding_slots[slot] = (uint16_t)s->finding_count;
}

/* The orders that need no search. An empty record precedes everything. */
static inline int plainly_precedes(const sanitizer *s, record old, record new) {
    if (old < s->block_time) return old < s->grid_time;
    return old < s->barrier_time || rank_of(old ^ new) == 0;
}

static inline int precedes(sanitizer *s, record old, record new) {
    return plainly_precedes(s, old, new) || (s->facts.count > 1 && lw_is_known(s, old, rank_of(new)));
}

static inline int is_atomic(record r) { return kind_of(r) >= ATOMIC; }

/* Whether an access of this block's that is not yet over makes way for `new`, as far from `kept`. */
static inline int is_as_far(const sanitizer *s, record kept, record other, record new) {
    if (kept < s->block_time) return 1;
    return rank_of(kept ^ new) >= LW_WARP_SIZE || rank_of(kept ^ other) < LW_WARP_SIZE;
}

static inline void join_phase(sanitizer *s, record *first, record *second, record a, record b, record new) {
    int a_is_over = plainly_precedes(s, a, new), b_is_over = plainly_precedes(s, b, new);
    if (s->has_warp_syncs && !a_is_over && a >= s->block_time && rank_of(a ^ new) < LW_WARP_SIZE)
        a_is_over = precedes(s, a, new);
    if (!a_is_over) {
        if (b_is_over || is_as_far(s, a, b, new)) *second = new;
    } else if (b_is_over) {
        *first = new;
        if (*second) *second = 0;
    } else {
        *first = b;
        *second = new;
    }
}

/* `keeps_value`: a store of what the cell holds already. */
static inline __attribute__((always_inline)) void
check_cell(sanitizer *s, int64_t id, int64_t offset, record *first, record new, enum kind kind, int keeps_value) {
    const object *o = &s->objects[id];
    record *second = first + o->plane, *previous = second + o->plane;
    /* Shared memory's shadow is not cleared between blocks. */
    record floor = o->space == SHARED && !s->is_cooperative ? s->block_time : 1;
    int needs_value = o->space == SHARED && (kind == READ || (kind == ATOMIC && kind_of(new) == ATOMIC));
    record a = *first;
    if (a < floor) {
        if (needs_value) lw_note_finding(s, UNWRITTEN, id, offset, new, new);
        if (a) *second = *previous = 0;
        *first = new;
        return;
    }
    record b = *second;
    int is_same_phase = kind == ATOMIC ? is_atomic(a) : kind_of(a) == kind && (kind == READ || keeps_value);
    if (is_same_phase) {
        record before = *previous;
        if (!precedes(s, before, new))
            lw_note_finding(s, RACE, id, offset, before, new);
        else if (kind == READ && !before && needs_value)
            lw_note_finding(s, UNWRITTEN, id, offset, new, new);
        if (kind == WRITE && s->reports_same_value && !(precedes(s, a, new) && precedes(s, b, new)))
            lw_note_finding(s, SAME_VALUE, id, offset, precedes(s, a, new) ? b : a, new);
        join_phase(s, first, second, a, b, new);
        return;
    }
    if (!precedes(s, a, new))
        lw_note_finding(s, RACE, id, offset, a, new);
    else if (!precedes(s, b, new))
        lw_note_finding(s, RACE, id, offset, b, new);
    *previous = a > b ? a : b;
    *first = new;
    if (b) *second = 0;
}

static void check_local(sanitizer *s, int64_t id, int64_t offset, uint64_t cell, uint64_t count, record new) {
    const object *o = &s->objects[id];
    uint64_t thread = (uint64_t)(s->is_cooperative ? s->block * s->threads : 0) + rank_of(new);
    uint32_t *writers = (uint32_t *)o->shadow + thread * o->cells + cell;
    uint32_t this_block = (uint32_t)(s->block % UINT32_MAX) + 1;
    for (uint64_t n = 0; n < count; n++)
        if (kind_of(new) != READ) {
            writers[n] = this_block;
        } else if (writers[n] != this_block) {
            lw_note_finding(s, UNWRITTEN, id, offset, new, new);
            return;
        }
}

static void check_flags(sanitizer *s, int64_t id, int64_t offset, size_t size, record new) {
    uint8_t *flags = s->objects[id].unwritten + offset;
    if ((kind_of(new) == READ || kind_of(new) == ATOMIC) && memchr(flags, 1, size))
        lw_note_finding(s, UNWRITTEN, id, offset, new, new);
    if (kind_of(new) != READ) memset(flags, 0, size);
}

static inline size_t size_of(record r) { return (size_t)1 << (r >> SIZE_SHIFT & 3); }

static inline __attribute__((always_inline)) void
check(sanitizer *s, int64_t id, int64_t offset, record tag, enum kind kind, int keeps_value) {
    const object *o = &s->objects[id];
    record new = s->now | tag;
    uint64_t cell = ((uint64_t)(offset + o->bias) >> o->shift) * o->inverse;
    uint64_t count = ((size_of(tag) - 1) >> o->shift) + 1;
    if (cell >= o->cells || count > o->cells - cell) return;
    if (o->space == LOCAL) {
        check_local(s, id, offset, cell, count, new);
        return;
    }
    if (o->unwritten) check_flags(s, id, offset, size_of(tag), new);
    if (!o->shadow) return;
    if (s->is_cooperative && o->space == SHARED) cell += (uint64_t)s->block * o->cells;
    record *cells = (record *)o->shadow + cell;
    do check_cell(s, id, offset, cells++, new, kind, keeps_value);
    while (--count);
}

LW_EXPORT void lw_sanitize_read(lw_worker *worker, int64_t id, int64_t offset, record tag) {
    check(state_of(worker), id, offset, tag, READ, 0);
}

LW_EXPORT void lw_sanitize_atomic(lw_worker *worker, int64_t id, int64_t offset, record tag) {
    check(state_of(worker), id, offset, tag, ATOMIC, 0);
}

#define REPLACE(type)                            \
    {                                            \
        type old, new = (type)bits;              \
        memcpy(&old, address, sizeof old);       \
        memcpy(address, &new, sizeof new);       \
        return old == new;                       \
    }

static inline int store_changes_nothing(char *address, size_t size, uint64_t bits) {
    if (size == 4) REPLACE(uint32_t)
    if (size == 8) REPLACE(uint64_t)
    if (size == 2) REPLACE(uint16_t)
    REPLACE(uint8_t)
}

/* It stores the value too: a gang's own store comes only after the calls for all its lanes. */
LW_EXPORT void lw_sanitize_write(lw_worker *worker, int64_t id, int64_t offset, record tag, char *base, uint64_t bits) {
    sanitizer *s = state_of(worker);
    int64_t space = s->objects[id].space;
    int keeps_value = (space == GLOBAL || space == SHARED) && store_changes_nothing(base + offset, size_of(tag), bits);
    check(s, id, offset, tag, WRITE, keeps_value);
}
