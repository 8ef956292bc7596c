/* The general path: takes turns among a block's threads, and lets them go when they have met. */
#include "launch.h"

static int64_t round_up(int64_t bytes) { return (bytes + 63) & ~(int64_t)63; }

static int64_t thread_count(const lw_launch *launch) {
    return launch->block[0] * launch->block[1] * launch->block[2];
}

/* A block's state is its shared memory, its threads, then their frames. */
static int64_t shared_bytes(const lw_launch *launch) {
    return round_up(launch->kernel->scratch_bytes + launch->dynamic_shared);
}

/* A block that runs in gangs has only scratch memory. This lies in the padding before that. */
typedef struct {
    int64_t index, has_ended;
} gang_block;

static int has_gangs(const lw_launch *launch) { return launch->kernel->mode == LW_COOPERATIVE_BLOCKS; }

/* The grid barrier that such a block waits at. It is 0 at the block's start and at its end. */
static int32_t *place_of(char *state) { return (int32_t *)(state + LW_SCRATCH_PADDING); }

static enum lw_status resume_gangs(lw_worker *worker, const lw_launch *launch, char *state, int *waits) {
    gang_block *block = (gang_block *)state;
    if (block->has_ended) return LW_OK;
    worker->scratch = state + LW_SCRATCH_PADDING;
    if (launch->kernel->entry.items(worker, block->index, block->index + 1)) return LW_FAULT;
    *waits = *place_of(state) != 0;
    block->has_ended = !*waits;
    return LW_OK;
}

int64_t lw_block_bytes(const lw_launch *launch) {
    if (has_gangs(launch)) return shared_bytes(launch) + 2 * LW_SCRATCH_PADDING;
    int64_t each = (int64_t)sizeof(lw_thread) + launch->kernel->frame_bytes;
    return shared_bytes(launch) + round_up(thread_count(launch) * each);
}

void lw_start_block(const lw_launch *launch, char *state, int64_t index) {
    if (has_gangs(launch)) {
        *(gang_block *)state = (gang_block){.index = index};
        *place_of(state) = 0;
        return;
    }
    const int64_t *grid = launch->grid, *block = launch->block;
    lw_thread *thread = (lw_thread *)(state + shared_bytes(launch));
    lw_thread fresh = {
        .wait = LW_RUNNABLE,
        .block_idx = {index % grid[0], index / grid[0] % grid[1], index / grid[0] / grid[1]},
        .frame = (char *)(thread + thread_count(launch)),
    };
    int64_t *at = fresh.thread_idx;
    for (at[2] = 0; at[2] < block[2]; at[2]++)
        for (at[1] = 0; at[1] < block[1]; at[1]++)
            for (at[0] = 0; at[0] < block[0]; at[0]++) {
                *thread++ = fresh;
                fresh.frame += launch->kernel->frame_bytes;
            }
}

/* The lanes that `leader` waits for, or 0 if one of them has yet to come. */
static uint32_t gathered(const lw_thread *warp, int lanes, int leader) {
    const lw_thread *first = &warp[leader];
    uint32_t group = 0;
    for (int lane = 0; lane < lanes; lane++) {
        const lw_thread *other = &warp[lane];
        int is_here = other->wait == first->wait;
        if (first->wait == LW_AT_ACTIVE_MASK) {
            group |= (uint32_t)(is_here && other->resume == first->resume) << lane;
        } else if (lane == leader || (first->members >> lane & 1 && other->wait != LW_RETURNED)) {
            if (!is_here || other->members != first->members) return 0;
            group |= (uint32_t)1 << lane;
        }
    }
    return group;
}

static void release_group(lw_thread *warp, int lanes, uint32_t group) {
    uint64_t offered[LW_WARP_SIZE] = {0}, votes = 0;
    for (int lane = 0; lane < lanes; lane++)
        if (group >> lane & 1) {
            offered[lane] = warp[lane].value;
            votes |= (uint64_t)(offered[lane] != 0) << lane;
        }
    for (int lane = 0; lane < lanes; lane++)
        if (group >> lane & 1) {
            lw_thread *thread = &warp[lane];
            if (thread->wait == LW_AT_SHUFFLE)
                thread->value = offered[thread->source % LW_WARP_SIZE];
            else
                thread->value = thread->wait == LW_AT_BALLOT ? votes & thread->members : group;
            thread->wait = LW_RUNNABLE;
        }
}

static void release_warp(lw_thread *warp, int lanes) {
    for (int lane = 0; lane < lanes; lane++)
        if (warp[lane].wait >= LW_AT_BALLOT) {
            uint32_t group = gathered(warp, lanes, lane);
            if (group) release_group(warp, lanes, group);
        }
}

static void release_all(lw_thread *threads, int64_t count, int64_t wait) {
    uint64_t votes = 0;
    for (int64_t t = 0; t < count; t++)
        if (threads[t].wait == wait) votes += threads[t].value;
    for (int64_t t = 0; t < count; t++)
        if (threads[t].wait == wait) {
            threads[t].value = votes;
            threads[t].wait = LW_RUNNABLE;
        }
}

enum lw_status lw_resume_block(lw_worker *worker, const lw_launch *launch, char *state, int *waits) {
    if (has_gangs(launch)) return resume_gangs(worker, launch, state, waits);
    lw_thread *threads = (lw_thread *)(state + shared_bytes(launch));
    int64_t count = thread_count(launch);
    worker->scratch = state;
    release_all(threads, count, LW_AT_GRID_SYNC);
    for (;;) {
        int64_t waiting[LW_AT_ACTIVE_MASK + 1] = {0};
        for (int64_t start = 0; start < count; start += LW_WARP_SIZE) {
            lw_thread *warp = threads + start;
            int lanes = count - start < LW_WARP_SIZE ? (int)(count - start) : LW_WARP_SIZE;
            for (int lane = 0; lane < lanes; lane++)
                if (warp[lane].wait == LW_RUNNABLE && launch->kernel->entry.thread(worker, &warp[lane]))
                    return LW_FAULT;
            release_warp(warp, lanes);
            for (int lane = 0; lane < lanes; lane++) waiting[warp[lane].wait]++;
        }
        int64_t alive = count - waiting[LW_RETURNED];
        if (waiting[LW_AT_GRID_SYNC] == alive) {
            *waits = alive > 0;
            return LW_OK;
        }
        if (waiting[LW_AT_BARRIER] == alive)
            release_all(threads, count, LW_AT_BARRIER);
        else if (!waiting[LW_RUNNABLE])
            return LW_DEADLOCK;
        if ((worker->iterations -= count) <= 0) {
            worker->iterations = LW_POLL_ITERATIONS;
            if (worker->poll(worker)) return LW_INTERRUPTED;
        }
    }
}
