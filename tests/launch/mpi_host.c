// A program that is linked with MPI and embeds a job, as two processes under mpirun.
//   mpi_host shardc-starts | program-starts | job-fails
#include "runtime/comm/job_state.h"
#include "runtime/cpu/collectives.h"

#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define REQUIRE(condition) require(context, condition, #condition)

enum { TIMEOUT_SECONDS = 60, BLOCK_BYTES = 1 << 20 };

static void require(Context *context, bool holds, const char *condition) {
    if (!holds)
        throw_error(context, "this is false: %s", condition);
}

static void join_as_launched(Context *context, void *job) {
    Placing placing = launcher_read(context, NULL, (Endpoint){0});
    *(Job **)job = job_join(context, &placing, TIMEOUT_SECONDS, (Watchdog){0});
}

static void destroy(void *context) {
    context_destroy(context);
}

// A job's threads use its context, so that is no child.
static Job *join(Context *owner) {
    Context *own = context_create(NULL, NULL);
    defer(owner, destroy, own);
    Job *job = NULL;
    if (!own || context_try(own, join_as_launched, &job) != STATUS_OK)
        throw_error(owner, "cannot join: %s", own ? context_reason(own) : "out of memory");
    return job;
}

// It tries an all-reduce.
static MpiExchange *open_exchange(Context *owner, Job *job) {
    static const Mesh mesh = {.tp = 2, .dp = 1};
    return mpi_exchange_create(owner, job, mesh, pool_create(owner, 1, false));
}

static void run_job(Context *context) {
    Context *owner = context_child(context);
    Job *job = join(owner);
    open_exchange(owner, job);
    job_leave(context, job);
    context_destroy(owner);
}

static void let_shardc_start(Context *context) {
    struct sigaction action;
    signal(SIGABRT, SIG_DFL);
    run_job(context);
    REQUIRE(sigaction(SIGABRT, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    int ended = 0;
    REQUIRE(MPI_Finalized(&ended) == MPI_SUCCESS && ended);
}

static void run_two_jobs(Context *context) {
    run_job(context);
    run_job(context);
    MPI_Errhandler handler = NULL;
    REQUIRE(MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler) == MPI_SUCCESS &&
            handler == MPI_ERRORS_ARE_FATAL);
}

static void *fail_when_waiting(void *argument) {
    Job *job = argument;
    while (!job->waiting)
        sleep_seconds(1e-3);
    job_fail(job, "error: planted");
    return NULL;
}

typedef struct {
    MpiExchange *exchange;
    char *source, *destination;
} Gathering;

static void gather(Context *context, void *argument) {
    (void)context;
    const Gathering *gathering = argument;
    Step step = {STEP_ALLGATHER, .dtype = DTYPE_F32, .sizes.count = 1};
    DevicePointer addresses[] = {(DevicePointer)gathering->source, (DevicePointer)gathering->destination};
    mpi_exchange_run(gathering->exchange,
                     &(Command){&step, addresses, &(int64_t){BLOCK_BYTES / sizeof(float)}, NULL}, "a gather");
}

// Rank 0 gives up in a collective and frees all. Then rank 1 comes late, while rank 0 is in a call of its
// own.
static void outlive_a_failed_job(Context *context) {
    Context *owner = context_child(context);
    Job *job = join(owner);
    MpiExchange *exchange = open_exchange(owner, job);
    Gathering gathering = {exchange, mpi_exchange_allocate(exchange, owner, BLOCK_BYTES),
                           mpi_exchange_allocate(exchange, owner, 2 * BLOCK_BYTES)};
    memset(gathering.source, job_rank(job) + 1, BLOCK_BYTES);
    bool is_late = job_rank(job) == 1;
    if (!is_late) {
        pthread_t thread;
        REQUIRE(pthread_create(&thread, NULL, fail_when_waiting, job) == 0);
        REQUIRE(context_try(context, gather, &gathering) != STATUS_OK && pthread_join(thread, NULL) == 0);
        context_destroy(owner);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (is_late)
        gather(context, &gathering);
    MPI_Barrier(MPI_COMM_WORLD);
    REQUIRE(gathering.destination[0] == 1 && gathering.destination[2 * BLOCK_BYTES - 1] == 2);
    if (is_late)
        context_destroy(owner);
}

static void run(Context *context, void *mode) {
    if (strcmp(mode, "shardc-starts") == 0) {
        let_shardc_start(context);
        return;
    }
    REQUIRE(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0}) == MPI_SUCCESS);
    (strcmp(mode, "job-fails") == 0 ? outlive_a_failed_job : run_two_jobs)(context);
    REQUIRE(MPI_Finalize() == MPI_SUCCESS);
}

int main(int count, char **words) {
    Context *context = context_create(NULL, NULL);
    if (!context || count != 2)
        return STATUS_USAGE;
    Status status = context_try(context, run, words[1]);
    if (status != STATUS_OK)
        fprintf(stderr, "%s\n", context_message(context));
    _exit((int)status); // without a search for leaks, of which MPI has many
}
