// A program that is linked with MPI and embeds a job, under mpirun. All modes but the last take two
// processes, and that takes six.
//   mpi_host shardc-starts | program-starts | job-fails | collectives
#include "runtime/comm/job_state.h"
#include "runtime/cpu/cpu.h"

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

// Groups of three neighbours, and of two ranks that lie apart.
static const Mesh SIX_RANKS = {.tp = 3, .dp = 2};
enum { TRANSFERS = 2 };

// Sums of these depend on their order.
static float given(int rank, int64_t index) {
    return rank == 1 && index % 97 == 5 ? NAN
                                        : (float)((index * 7919 + rank) % 10007 - 5000) / (float)(7 + rank);
}

// Sums are in rank order, and a NaN wins a maximum.
static float expected(StepKind kind, MeshGroup group, int64_t count, int64_t index) {
    const StepInfo *info = &STEP_INFO[kind];
    int64_t place = index % count + (info->source_per_rank ? group.index * count : 0);
    if (info->reduce == REDUCE_NONE)
        return given(group.first + (int)(index / count) * group.stride, place);
    float result = given(group.first, place);
    for (int i = 1; i < group.size; i++) {
        float term = given(group.first + i * group.stride, place);
        result = info->reduce == REDUCE_SUM || isnan(result + term) ? result + term : fmaxf(result, term);
    }
    return result;
}

static void check_collective(Context *owner, MpiExchange *exchange, int rank, const Step *step,
                             const int64_t *counts) {
    Context *context = context_child(owner);
    MeshGroup group = mesh_group(SIX_RANKS, step->collective.axis, rank);
    int sent = source_blocks(step->kind, group.size), received = destination_blocks(step->kind, group.size);
    DevicePointer addresses[TRANSFERS][TRANSFER_ADDRESSES];
    for (int transfer = 0; transfer < TRANSFERS; transfer++) {
        float *source = allocate(context, (size_t)(sent * counts[transfer]), sizeof(float));
        for (int64_t i = 0; i < sent * counts[transfer]; i++)
            source[i] = given(rank, i);
        addresses[transfer][TRANSFER_SOURCE] = (DevicePointer)source;
        addresses[transfer][TRANSFER_DESTINATION] =
            (DevicePointer)allocate(context, (size_t)(received * counts[transfer] + 1), sizeof(float));
    }
    mpi_exchange_run(exchange, &(Command){step, addresses[0], counts, NULL}, "the test");
    for (int transfer = 0; transfer < TRANSFERS; transfer++) {
        const float *got = (const float *)addresses[transfer][TRANSFER_DESTINATION];
        int64_t count = counts[transfer];
        for (int64_t i = 0; i < received * count; i++) {
            float wanted = expected(step->kind, group, count, i);
            if (isnan(wanted) ? !isnan(got[i]) : got[i] != wanted)
                throw_error(context, "the %s of %lld on %s gave rank %d %.9g for %.9g",
                            STEP_INFO[step->kind].name, (long long)count,
                            mesh_axis_name(step->collective.axis), rank, got[i], wanted);
        }
        REQUIRE(got[received * count] == 0);
    }
    context_destroy(context);
}

static void check_every_collective(Context *context) {
    // None, fewer than the ranks, one hop, two halves, and a block of more than one message.
    static const int64_t counts[] = {0, 1, 1025, 5003, 800003};
    Job *job = join(context);
    MpiExchange *exchange = mpi_exchange_create(context, job, SIX_RANKS, pool_create(context, 2, false));
    for (StepKind kind = 0; kind < STEP_KINDS; kind++) {
        for (MeshAxis axis = 0; axis < MESH_AXES && STEP_INFO[kind].class == STEP_CLASS_COLLECTIVE; axis++) {
            Step step = {kind, .dtype = DTYPE_F32, .collective.axis = axis, .sizes.count = TRANSFERS};
            for (int i = 0; i < COUNT_OF(counts); i++)
                check_collective(context, exchange, job_rank(job), &step, (int64_t[]){counts[i], 7});
        }
    }
    job_leave(context, job);
}

static void run(Context *context, void *mode) {
    if (strcmp(mode, "collectives") == 0) {
        check_every_collective(context);
        return;
    }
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
