/* Gives workers their own copies of the arrays that a kernel only adds to, in copies.c. */
#ifndef LANEWISE_COPIES_H
#define LANEWISE_COPIES_H

#include "launch.h"

/* The copies of one launch. It must start as zeros. */
typedef struct {
    _Atomic int64_t bytes;
    struct lw_cells *_Atomic latest[LW_MAX_COPIES]; /* A list for each array. */
} lw_copies;

/* A worker starts with the copies that were lent for its index, and no others. */
void lw_start_copies(const lw_launch *launch, lw_worker *worker, int index);

/* Makes those copies that would repay a worker which, by the end of the launch, will have made
 * `growth` times as many updates as so far. For a small copy the larger guess `hasty` will do. */
void lw_consider_copies(lw_copies *all, const lw_launch *launch, lw_worker *worker, float growth, float hasty);

/* Once all workers have stopped, applies their copies to the arrays, and frees them. */
void lw_merge_copies(lw_copies *all, const lw_launch *launch, lw_pool *pool);

#endif
