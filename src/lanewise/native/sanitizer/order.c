/* What orders a checked launch's accesses, and the checks of barriers and warp operations.
 *
 * The clock alone settles barriers. Syncwarps and fences make facts, which form a graph: a fence
 * publishes one, an atomic leaves it at its address, and another thread's atomic and fence pick it
 * up. Joining two facts is one new node, where vector clocks would cost a word for each thread. */
#include <stdlib.h>
#include <string.h>

#include "sanitizer.h"

enum { HASTY_SEARCH_STEPS = 512 };

static int grow(sanitizer *s, void *items, size_t *room, size_t size) {
    size_t wanted = *room ? 2 * *room : 256;
    void *old, *grown;
    memcpy(&old, items, sizeof old);
    if (wanted > UINT32_MAX || !(grown = realloc(old, wanted * size))) {
        s->trouble = NO_MEMORY;
        return 0;
    }
    memcpy(items, &grown, sizeof grown);
    *room = wanted;
    return 1;
}

/* Gives 0 without memory; the launch's findings are then thrown away. */
#define APPEND(s, list, item)                                                                    \
    (((list).count < (list).room || grow(s, &(list).items, &(list).room, sizeof *(list).items)) && \
     ((list).items[(list).count++] = (item), 1))

static void tick(sanitizer *s) {
    if (!(s->now += (record)1 << TIME_SHIFT)) s->trouble = CLOCK_OVERFLOW;
}

LW_EXPORT sanitizer *lw_sanitizer_create(void) {
    sanitizer *s = calloc(1, sizeof *s);
    if (!s) return NULL;
    tick(s);
    s->grid_time = s->now;
    (void)APPEND(s, s->facts, (fact){0});
    return s;
}

LW_EXPORT void lw_sanitizer_destroy(sanitizer *s) {
    free(s->visits.items);
    free(s->facts.items);
    free(s->channels.items);
    free(s->queue.items);
    free(s->deferred.items);
    free(s);
}

int64_t lw_block_at(const sanitizer *s, record access) {
    size_t low = 0, high = s->visits.count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (s->visits.items[middle].start <= access)
            low = middle;
        else
            high = middle;
    }
    return high ? s->visits.items[low].block : 0;
}

/* Facts */

static fact_id add_fact(sanitizer *s, uint32_t warp, uint32_t lanes, fact_id first, fact_id second) {
    fact made = {s->block_time, s->barrier_time, s->now, warp, lanes, 0, {first, second}, 0, 0};
    if (!lanes) made.barrier = made.start; /* A mere join covers nothing of itself. */
    return APPEND(s, s->facts, made) ? (fact_id)s->facts.count - 1 : 0;
}

static int includes(const sanitizer *s, fact_id whole, fact_id part) {
    return !part || whole == part ||
           (whole && (s->facts.items[whole].before[0] == part || s->facts.items[whole].before[1] == part));
}

static fact_id join(sanitizer *s, fact_id a, fact_id b) {
    if (includes(s, a, b)) return a;
    return includes(s, b, a) ? b : add_fact(s, 0, 0, a, b);
}

static int covers(const fact *f, record access) {
    unsigned rank = rank_of(access);
    if (access < f->start || access >= f->time) return 0;
    return access < f->barrier || (rank / LW_WARP_SIZE == f->warp && f->lanes >> rank % LW_WARP_SIZE & 1);
}

/* The first fact from `from` on that covers the access, or 0. */
static fact_id next_cover(const sanitizer *s, record access, size_t from) {
    for (; from < s->facts.count && s->facts.items[from].start <= access; from++)
        if (covers(&s->facts.items[from], access)) return (fact_id)from;
    return 0;
}

static fact_id first_cover(const sanitizer *s, record access) {
    size_t low = 1, high = s->facts.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (s->facts.items[middle].time > access)
            high = middle;
        else
            low = middle + 1;
    }
    return next_cover(s, access, low);
}

static void reach(sanitizer *s, fact_id id) {
    if (id && s->facts.items[id].mark != s->mark && APPEND(s, s->queue, id)) s->facts.items[id].mark = s->mark;
}

/* Goes breadth first through the facts that can lead to `oldest`, until one covers the access. */
static int search(sanitizer *s, record access, fact_id oldest) {
    fact_id link = s->facts.items[oldest].link;
    if (s->newest_deferred >= oldest) {
        while (s->deferred.count && APPEND(s, s->queue, s->deferred.items[s->deferred.count - 1])) s->deferred.count--;
        s->newest_deferred = 0;
    }
    for (size_t steps = 0; s->searched < s->queue.count; steps++) {
        /* Failing searches are long. Once the launch is sure to fail, only its counts can suffer. */
        if (steps > HASTY_SEARCH_STEPS && s->finding_count) return 1;
        fact_id id = s->queue.items[s->searched++];
        if (id < oldest) {
            if (APPEND(s, s->deferred, id) && id > s->newest_deferred) s->newest_deferred = id;
            continue;
        }
        const fact *f = &s->facts.items[id];
        reach(s, f->before[0]);
        reach(s, f->before[1]);
        if (covers(f, access) || (link && id >= link && f->chain == s->facts.items[link].chain)) return 1;
    }
    s->searched = s->queue.count = 0;
    return 0;
}

int lw_is_known(sanitizer *s, record access, unsigned rank) {
    fact_id root = s->knows[rank].known;
    if (!root || s->facts.items[root].time <= access) return 0;
    if (covers(&s->facts.items[root], access)) return 1;
    if (!s->has_fences && rank_of(access) / LW_WARP_SIZE != rank / LW_WARP_SIZE) return 0;
    fact_id cover = first_cover(s, access);
    if (!cover) return 0;
    if (root != s->root) {
        s->root = root;
        s->mark++;
        s->searched = s->queue.count = s->deferred.count = s->newest_deferred = 0;
        reach(s, root);
    }
    if (s->facts.items[cover].mark == s->mark || search(s, access, cover)) return 1;
    while ((cover = next_cover(s, access, cover + 1)))
        if (s->facts.items[cover].mark == s->mark) return 1;
    return 0;
}

/* Gives each of the threads what any of them has. */
static void pool_knowledge(sanitizer *s, knowledge *threads, int64_t count, uint32_t lanes) {
    knowledge all = {0};
    for (int64_t n = 0; n < count; n++)
        if (lanes >> n % LW_WARP_SIZE & 1) {
            all.known = join(s, all.known, threads[n].known);
            for (int scope = IN_BLOCK; scope <= IN_GRID; scope++) {
                all.seen[scope] = join(s, all.seen[scope], threads[n].seen[scope]);
                all.published[scope] = join(s, all.published[scope], threads[n].published[scope]);
            }
        }
    for (int64_t n = 0; n < count; n++)
        if (lanes >> n % LW_WARP_SIZE & 1) threads[n] = all;
}

static void forget_knowledge(sanitizer *s) {
    if (s->has_fences || s->has_warp_syncs) memset(s->knows, 0, (size_t)s->threads * sizeof *s->knows);
    if (!s->has_fences && s->facts.count) s->facts.count = 1;
    s->root = 0;
}

/* Fences and atomics */

static channel *probe(channel *table, size_t room, int64_t address, int64_t block) {
    size_t slot = (size_t)(((uint64_t)address + ((uint64_t)block << 40)) * UINT64_C(0x9e3779b97f4a7c15) >> 20);
    for (;; slot++) {
        channel *found = &table[slot & (room - 1)];
        if (!found->released || (found->address == address && found->block == block)) return found;
    }
}

static channel *find_channel(sanitizer *s, int64_t address, int64_t block) {
    if (2 * s->channels.count >= s->channels.room) {
        size_t room = s->channels.room ? 2 * s->channels.room : 64;
        channel *table = calloc(room, sizeof *table), *old = s->channels.items;
        if (!table) {
            s->trouble = NO_MEMORY;
            return NULL;
        }
        for (size_t n = 0; n < s->channels.room; n++)
            if (old[n].released) *probe(table, room, old[n].address, old[n].block) = old[n];
        free(old);
        s->channels.items = table;
        s->channels.room = room;
    }
    return probe(s->channels.items, s->channels.room, address, block);
}

LW_EXPORT void lw_sanitize_fence(lw_worker *worker, record tag, int64_t widest) {
    sanitizer *s = state_of(worker);
    unsigned rank = rank_of(tag);
    knowledge *own = &s->knows[rank];
    tick(s);
    for (int scope = (int)widest; scope >= IN_BLOCK; scope--) {
        own->known = join(s, own->known, own->seen[scope]);
        own->seen[scope] = 0;
        s->fenced_at[scope][rank] = s->now;
    }
    fact_id done = add_fact(s, rank / LW_WARP_SIZE, 1u << rank % LW_WARP_SIZE, own->known, 0);
    for (int scope = IN_BLOCK; scope <= widest; scope++) own->published[scope] = done;
}

/* After an atomic. One that changed nothing, like a failed `cas`, tells nobody anything. */
LW_EXPORT void lw_sanitize_signal(lw_worker *worker, int64_t id, int64_t address, record tag, int64_t has_changed) {
    sanitizer *s = state_of(worker);
    knowledge *own = &s->knows[rank_of(tag)];
    for (int scope = s->objects[id].space == SHARED ? IN_BLOCK : IN_GRID; scope >= IN_BLOCK; scope--) {
        int64_t block = scope == IN_BLOCK ? s->block : -1;
        channel *at = find_channel(s, address, block);
        if (!at) return;
        own->seen[scope] = join(s, own->seen[scope], at->released);
        fact_id published = own->published[scope], last = at->released;
        if (!has_changed || includes(s, last, published)) continue;
        fact_id link = add_fact(s, 0, 0, last, published);
        if (!link) return;
        fact *facts = s->facts.items;
        facts[link].chain = last ? facts[last].chain : link;
        if (!facts[published].link) facts[published].link = link;
        s->channels.count += !last;
        *at = (channel){address, block, link};
    }
}

/* Blocks and barriers */

LW_EXPORT void lw_sanitize_start_block(lw_worker *worker, int64_t block) {
    sanitizer *s = state_of(worker);
    tick(s);
    s->block = block;
    s->block_time = s->barrier_time = s->now;
    (void)APPEND(s, s->visits, ((visit){s->now, block}));
    forget_knowledge(s);
    s->first_at_barrier = 0;
    memset(s->at_barrier, 0, sizeof s->at_barrier);
}

/* Unless early returns are wanted, a thread skips this if the last to come waits at its barrier. */
LW_EXPORT void lw_sanitize_arrive(lw_worker *worker, record tag) {
    sanitizer *s = state_of(worker);
    s->at_barrier[rank_of(tag) / LW_WARP_SIZE] |= 1u << rank_of(tag) % LW_WARP_SIZE;
    if (!s->first_at_barrier)
        s->first_at_barrier = s->now | tag;
    else if (site_of(s->first_at_barrier) != site_of(tag))
        lw_note_finding(s, DIVERGENCE, 0, 0, s->first_at_barrier, s->now | tag);
}

static record in_thread(const sanitizer *s, unsigned rank) { return s->now | (record)rank << RANK_SHIFT; }

/* One gang of the block at least calls this, before any goes on. */
LW_EXPORT void lw_sanitize_pass_barrier(lw_worker *worker, uint64_t lanes) {
    sanitizer *s = state_of(worker);
    if (!lanes || !s->first_at_barrier) return;
    for (unsigned rank = 0; s->reports_early_returns && rank < s->threads; rank++)
        if (!(s->at_barrier[rank / LW_WARP_SIZE] >> rank % LW_WARP_SIZE & 1)) {
            lw_note_finding(s, EARLY_RETURN, 0, 0, s->first_at_barrier, in_thread(s, rank));
            break;
        }
    s->first_at_barrier = 0;
    memset(s->at_barrier, 0, sizeof s->at_barrier);
    if (s->has_fences)
        pool_knowledge(s, s->knows, s->threads, UINT32_MAX);
    else
        forget_knowledge(s);
    tick(s);
    s->barrier_time = s->now;
}

/* Blocks resume in order, so the first of a new round is no later than the last of the old. */
LW_EXPORT void lw_sanitize_pass_grid_sync(lw_worker *worker, int64_t block) {
    sanitizer *s = state_of(worker);
    int is_new_round = block <= s->block;
    lw_sanitize_start_block(worker, block);
    if (is_new_round) s->grid_time = s->now;
}

/* Warp operations */

LW_EXPORT void lw_sanitize_join_warp(lw_worker *worker, record tag, uint64_t mask) {
    sanitizer *s = state_of(worker);
    record call = s->now | tag;
    s->warp_calls[rank_of(tag)].tag = call;
    s->warp_calls[rank_of(tag)].mask = (uint32_t)mask;
    s->warp_calls[rank_of(tag)].has_met = 0;
    if (!(mask >> rank_of(tag) % LW_WARP_SIZE & 1)) lw_note_finding(s, UNNAMED_LANE, 0, (int64_t)mask, call, call);
}

/* The lanes in `present` have met, and none has gone on. `needed` has those that must not have
 * returned, and `source` is the lane that a shuffle reads, else the caller's own. */
LW_EXPORT void lw_sanitize_meet_warp(lw_worker *worker, record tag, uint64_t present, uint64_t needed, int64_t source,
                                     int64_t orders) {
    sanitizer *s = state_of(worker);
    unsigned rank = rank_of(tag), lane = rank % LW_WARP_SIZE, first = rank - lane;
    int64_t lanes = s->threads - first < LW_WARP_SIZE ? s->threads - first : LW_WARP_SIZE;
    uint32_t mask = s->warp_calls[rank].mask, existing = (uint32_t)((UINT64_C(1) << lanes) - 1);
    uint32_t absent = mask & ~(uint32_t)present, missed = absent & (((uint32_t)needed & existing) | 1u << source);
    s->warp_calls[rank].has_met = 1;
    if (missed)
        lw_note_finding(s, ABSENT_LANE, 0, mask, s->now | tag, in_thread(s, first + (unsigned)__builtin_ctz(missed)));
    if (!present || lane != (unsigned)__builtin_ctzll(present)) return;
    if (!missed && absent & existing && s->reports_early_returns)
        lw_note_finding(s, EARLY_RETURN, 0, 0, s->now | tag, in_thread(s, first + (unsigned)__builtin_ctz(absent)));
    if (!orders) return;
    knowledge *warp = &s->knows[first];
    pool_knowledge(s, warp, lanes, (uint32_t)present);
    tick(s);
    fact_id done = add_fact(s, first / LW_WARP_SIZE, (uint32_t)present, warp[lane].known, 0);
    for (int n = 0; n < lanes; n++)
        if (present >> n & 1) warp[n].known = done;
}

/* After a deadlock, notes the lanes that wait for one which has gone elsewhere. */
LW_EXPORT void lw_sanitizer_explain_deadlock(sanitizer *s) {
    int64_t before = s->finding_count;
    /* First those that never met; then those that met, but at operations of different kinds. */
    for (uint32_t has_met = 0; has_met < 2 && s->finding_count == before; has_met++)
        for (unsigned rank = 0; rank < s->threads; rank++) {
            record call = s->warp_calls[rank].tag;
            uint32_t mask = s->warp_calls[rank].mask;
            if (call < s->barrier_time || s->warp_calls[rank].has_met != has_met) continue;
            for (unsigned lane = 0, other = rank - rank % LW_WARP_SIZE; lane < LW_WARP_SIZE && other < s->threads; lane++, other++) {
                record theirs = s->warp_calls[other].tag;
                int waits = theirs >= s->barrier_time && s->warp_calls[other].has_met == has_met;
                if (mask >> lane & 1 && !(waits && s->warp_calls[other].mask == mask && site_of(theirs) == site_of(call))) {
                    lw_note_finding(s, ABSENT_LANE, 0, mask, call, waits ? theirs : in_thread(s, other));
                    break;
                }
            }
        }
}
