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

/* An atomic reads from all those before it on its cell. Once its thread has fenced, they are over. */
static int has_acquired(const sanitizer *s, record earlier, record atomic) {
    enum scope needed = earlier < s->block_time ? IN_GRID : IN_BLOCK;
    return kind_of(atomic) >= ATOMIC && atomic >= s->block_time && s->fenced_at[needed][rank_of(atomic)] > atomic;
}

/* `keeps_value`: a store of what the cell holds already. */
static inline int is_same_phase(record old, enum kind kind, int keeps_value) {
    return kind >= ATOMIC ? kind_of(old) >= ATOMIC : kind_of(old) == kind && (kind == READ || keeps_value);
}

/* A cell's records are `cell[0]` and `cell[plane]`, the older first, then `cell[2 * plane]`. A zero
 * is never stored over a zero, so that planes which are not needed take no memory. */

static inline void start_cell(record *cell, uint64_t plane, record new) {
    if (cell[0]) cell[plane] = cell[2 * plane] = 0;
    cell[0] = new;
}

static inline void start_phase(record *cell, uint64_t plane, record new) {
    record a = cell[0], b = cell[plane];
    cell[2 * plane] = b ? b : a;
    cell[0] = new;
    if (b) cell[plane] = 0;
}

static inline void join_phase(const sanitizer *s, record *cell, uint64_t plane, record new, int first_is_over) {
    record a = cell[0], b = cell[plane];
    if (!first_is_over) {
        int is_as_far = a < s->block_time || rank_of(a ^ new) >= LW_WARP_SIZE || rank_of(a ^ b) < LW_WARP_SIZE;
        if (is_as_far || plainly_precedes(s, b, new)) cell[plane] = new;
    } else if (plainly_precedes(s, b, new)) {
        cell[0] = new;
        if (b) cell[plane] = 0;
    } else {
        cell[0] = b;
        cell[plane] = new;
    }
}

static void check_cell(sanitizer *s, int64_t id, int64_t offset, record *cell, record new, int keeps_value) {
    const object *o = &s->objects[id];
    enum kind kind = kind_of(new);
    int needs_value = o->space == SHARED && (kind == READ || kind == ATOMIC);
    record a = cell[0];
    /* Shared memory's shadow is not cleared between blocks. */
    if (!a || (o->space == SHARED && !s->is_cooperative && a < s->block_time)) {
        if (needs_value) lw_note_finding(s, UNWRITTEN, id, offset, new, new);
        start_cell(cell, o->plane, new);
        return;
    }
    record b = cell[o->plane], before = cell[2 * o->plane];
    if (!is_same_phase(a, kind, keeps_value)) {
        if (!precedes(s, a, new) && !has_acquired(s, a, b))
            lw_note_finding(s, RACE, id, offset, a, new);
        else if (!precedes(s, b, new))
            lw_note_finding(s, RACE, id, offset, b, new);
        start_phase(cell, o->plane, new);
        return;
    }
    if (!precedes(s, before, new))
        lw_note_finding(s, RACE, id, offset, before, new);
    else if (kind == READ && !before && needs_value)
        lw_note_finding(s, UNWRITTEN, id, offset, new, new);
    if (kind == WRITE && s->reports_same_value && !(precedes(s, a, new) && precedes(s, b, new)))
        lw_note_finding(s, SAME_VALUE, id, offset, precedes(s, a, new) ? b : a, new);
    int is_warp_mate = a >= s->block_time && rank_of(a ^ new) < LW_WARP_SIZE;
    int first_is_over = s->has_warp_syncs && is_warp_mate ? precedes(s, a, new) : plainly_precedes(s, a, new);
    join_phase(s, cell, o->plane, new, first_is_over);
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

static __attribute__((noinline)) void check_fully(sanitizer *s, int64_t id, int64_t offset, record new, int keeps_value) {
    const object *o = &s->objects[id];
    uint64_t cell = cell_at(o, offset), count = ((size_of(new) - 1) >> o->shift) + 1;
    if (cell >= o->cells || count > o->cells - cell) return;
    if (o->space == LOCAL) {
        check_local(s, id, offset, cell, count, new);
        return;
    }
    if (o->unwritten) check_flags(s, id, offset, size_of(new), new);
    if (s->is_cooperative && o->space == SHARED) cell += (uint64_t)s->block * o->cells;
    for (uint64_t n = 0; o->shadow && n < count; n++)
        check_cell(s, id, offset, (record *)o->shadow + cell + n, new, keeps_value);
}

/* Does what `check_cell` would, without a call, if the access is plainly right. Else gives 0. */
static inline __attribute__((always_inline)) int
check_quickly(const sanitizer *s, const object *o, int64_t offset, record new, enum kind kind, int keeps_value) {
    uint64_t index = cell_at(o, offset), plane = o->plane;
    if (index >= o->plain_cells) return 0;
    record *cell = (record *)o->shadow + index, a = cell[0];
    if (a < s->block_time && (!a || o->space == SHARED)) {
        if (kind != WRITE && o->space == SHARED) return 0;
        start_cell(cell, plane, new);
    } else if (is_same_phase(a, kind, keeps_value)) {
        record before = cell[2 * plane];
        if (before ? !plainly_precedes(s, before, new) : o->space == SHARED) return 0;
        if (s->has_warp_syncs || (kind == WRITE && s->reports_same_value)) return 0;
        join_phase(s, cell, plane, new, plainly_precedes(s, a, new));
    } else {
        if (!plainly_precedes(s, a, new) || !plainly_precedes(s, cell[plane], new)) return 0;
        start_phase(cell, plane, new);
    }
    return 1;
}

static inline __attribute__((always_inline)) void
check(sanitizer *s, int64_t id, int64_t offset, record tag, enum kind kind, int keeps_value) {
    if (!check_quickly(s, &s->objects[id], offset, s->now | tag, kind, keeps_value))
        check_fully(s, id, offset, s->now | tag, keeps_value);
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
