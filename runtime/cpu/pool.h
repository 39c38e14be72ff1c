// The threads of one rank: its own, and helpers for the spare cores.
#ifndef SHARDC_RUNTIME_CPU_POOL_H
#define SHARDC_RUNTIME_CPU_POOL_H

#include "support/context.h"

typedef struct Pool Pool;
typedef void PoolTask(void *argument, int64_t first, int64_t end);

// A rank's share of `threads`, which are at least as many as the ranks.
static inline int rank_threads(int threads, int ranks, int rank) {
    return threads / ranks + (rank < threads % ranks);
}

Pool *pool_create(Context *context, int threads, bool spin);
int pool_threads(const Pool *pool);
// How many of `threads` that work is worth.
int pool_sharing(int threads, int64_t count, double cost);
// Distributes items 0 to count - 1 to as many threads as their work, `cost` each, is worth. Tasks do not
// throw.
void pool_run(Pool *pool, int64_t count, double cost, PoolTask *task, void *argument);

#endif
