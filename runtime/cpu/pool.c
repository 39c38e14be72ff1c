#include "runtime/cpu/cpu.h"

// Elements that take about as long as handing work to a thread.
static const double WORTH_A_THREAD = 16384;

typedef struct {
    Signal start;
    Pool *pool;
    int index;
    pthread_t thread;
    char apart[64]; // keeps each helper's signal on its own cache line
} PoolThread;

struct Pool {
    int threads, started;
    bool spin;
    PoolThread *helpers; // from 1
    Offer *offers;       // by thread

    PoolTask *task; // NULL ends the helpers
    void *argument;
    int64_t count;
    int sharing;
    atomic_int working;
    Signal finish;
};

static void run_share(const Pool *pool, int index) {
    int64_t each = pool->count / pool->sharing, extra = pool->count % pool->sharing;
    int64_t first = index * each + (index < extra ? index : extra);
    pool->task(pool->argument, first, first + each + (index < extra));
}

static void *help(void *argument) {
    PoolThread *helper = argument;
    Pool *pool = helper->pool;
    for (unsigned round = 0;; round++) {
        signal_wait(&helper->start, round, pool->spin, INFINITY);
        if (!pool->task)
            return NULL;
        run_share(pool, helper->index);
        if (atomic_fetch_sub(&pool->working, 1) == 1)
            signal_raise(&pool->finish);
    }
}

static void stop_helpers(void *resource) {
    Pool *pool = resource;
    pool->task = NULL;
    for (int i = 1; i < pool->started; i++) {
        signal_raise(&pool->helpers[i].start);
        pthread_join(pool->helpers[i].thread, NULL);
    }
}

Pool *pool_create(Context *context, int threads, bool spin) {
    Pool *pool = NEW(context, Pool);
    *pool = (Pool){.threads = threads,
                   .started = 1,
                   .spin = spin,
                   .helpers = NEW_ARRAY(context, PoolThread, threads),
                   .offers = NEW_ARRAY(context, Offer, threads)};
    defer(context, stop_helpers, pool);
    for (; pool->started < threads; pool->started++) {
        PoolThread *helper = &pool->helpers[pool->started];
        helper->pool = pool;
        helper->index = pool->started;
        int failure = pthread_create(&helper->thread, NULL, help, helper);
        if (failure)
            throw_error(context, "cannot start a thread: %s; --threads sets how many are used",
                        strerror(failure));
    }
    return pool;
}

int pool_threads(const Pool *pool) {
    return pool->threads;
}

bool pool_spins(const Pool *pool) {
    return pool->spin;
}

int pool_sharing(int threads, int64_t count, double cost) {
    return (int)fmax(fmin(fmin(threads, (double)count), (double)count * cost / WORTH_A_THREAD), 1);
}

void pool_run(Pool *pool, int64_t count, double cost, PoolTask *task, void *argument) {
    if (count <= 0)
        return;
    int sharing = pool_sharing(pool->threads, count, cost);
    if (sharing == 1) {
        task(argument, 0, count);
        return;
    }
    pool->task = task;
    pool->argument = argument;
    pool->count = count;
    pool->sharing = sharing;
    pool->working = sharing - 1;
    unsigned finished = pool->finish.count;
    for (int i = 1; i < sharing; i++)
        signal_raise(&pool->helpers[i].start);
    run_share(pool, 0);
    signal_wait(&pool->finish, finished, pool->spin, INFINITY);
}

typedef struct {
    Offer *offers;
    int sharing;
    OfferedTask *task;
    const void *argument;
} BalancedWork;

static void take_items(void *argument, int64_t thread, int64_t end UNUSED) {
    const BalancedWork *work = argument;
    for (int helps = 0; helps < 2; helps++)
        for (int item;
             (item = offer_claim(&work->offers[(thread + helps) % work->sharing], helps)) != NO_ITEM;)
            work->task(work->argument, item, NULL);
}

void pool_balance(Pool *pool, int count, double cost, OfferedTask *task, const void *argument) {
    int sharing = pool_sharing(pool->threads, count, cost);
    for (int64_t i = 0; i < sharing; i++)
        offer_items(&pool->offers[i], (int)(count * i / sharing), (int)(count * (i + 1) / sharing));
    pool_run(pool, sharing, INFINITY, take_items, &(BalancedWork){pool->offers, sharing, task, argument});
}
