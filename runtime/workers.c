#include "runtime/workers.h"

#include "runtime/cpu/cpu.h"

#include <sys/param.h>

enum { WORTH_A_WORKER_BYTES = 1 << 20 };

typedef struct {
    Context *context;
    Status status;
} Worker;

struct Workers {
    Context *context;
    Pool *pool;
    Worker *list;
    WorkerTask *task;
    void *argument;
};

int workers_worth(int threads, int64_t bytes) {
    return (int)MAX(MIN(bytes / WORTH_A_WORKER_BYTES, threads), 1);
}

static void destroy_context(void *context) {
    context_destroy(context);
}

Workers *workers_create(Context *context, int count) {
    Workers *workers = NEW(context, Workers);
    *workers = (Workers){context, .list = NEW_ARRAY(context, Worker, count)};
    for (Worker *worker = workers->list; worker < workers->list + count; worker++) {
        worker->context = context_create(NULL, NULL);
        if (!worker->context)
            throw_error(context, "out of memory");
        defer(context, destroy_context, worker->context);
    }
    workers->pool = pool_create(context, count, count <= available_cores());
    return workers;
}

static void run_worker(void *argument, int64_t index, int64_t end UNUSED) {
    const Workers *workers = argument;
    Worker *worker = &workers->list[index];
    worker->status = STATUS_OK;
    TRY (worker->context)
        workers->task(worker->context, workers->argument, (int)index);
    else
        worker->status = trap.status;
}

void workers_run(Workers *workers, WorkerTask *task, void *argument) {
    int count = pool_threads(workers->pool);
    workers->task = task;
    workers->argument = argument;
    pool_run(workers->pool, count, INFINITY, run_worker, workers);
    for (const Worker *worker = workers->list; worker < workers->list + count; worker++)
        if (worker->status != STATUS_OK)
            throw_message(workers->context, worker->status, context_message(worker->context));
}
