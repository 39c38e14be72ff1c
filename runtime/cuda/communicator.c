// A rank's NCCL communicator. It is non-blocking and every wait polls, since a peer that has failed
// would hold a blocking call for ever.
//
// Only releases abort it. An abort may wait for the other GPUs, so all ranks must be on their way out.
#include "runtime/cuda/state.h"

#include <sched.h>
#include <time.h>

#define NCCL_CALL(rank, function, ...) complete(rank, #function, (rank)->device->nccl->function(__VA_ARGS__))

typedef enum { UNTIL_CALL_ENDS, UNTIL_STREAM_IDLE } Goal;
typedef enum { WAIT_DONE, WAIT_NCCL_FAILED, WAIT_STREAM_FAILED, WAIT_PEER_FAILED, WAIT_TIMED_OUT } WaitEnd;

typedef struct {
    WaitEnd end;
    ncclResult_t nccl;
    CUresult stream;
} Wait;

static void pause_polling(double waited) {
    if (waited < 1e-3)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
}

// With no team, it outlasts another rank's error, unless that one stopped a stream.
static Wait poll_until(const CudaRank *rank, Goal goal, const Team *team) {
    const CudaDevice *device = rank->device;
    double start = monotonic_seconds();
    for (;;) {
        ncclResult_t state = ncclSuccess,
                     asked = device->nccl->ncclCommGetAsyncError(rank->communicator, &state);
        if (asked != ncclSuccess || (state != ncclSuccess && state != ncclInProgress))
            return (Wait){.end = WAIT_NCCL_FAILED, .nccl = asked != ncclSuccess ? asked : state};
        if (state == ncclSuccess) {
            CUresult stream =
                goal == UNTIL_STREAM_IDLE ? device->driver->cuStreamQuery(rank->stream) : CUDA_SUCCESS;
            if (stream != CUDA_ERROR_NOT_READY)
                return (Wait){.end = stream == CUDA_SUCCESS ? WAIT_DONE : WAIT_STREAM_FAILED,
                              .stream = stream};
        }
        if (team ? team_has_failed(team) : device->faulted)
            return (Wait){.end = WAIT_PEER_FAILED};
        double waited = monotonic_seconds() - start;
        if (waited > rank->timeout)
            return (Wait){.end = WAIT_TIMED_OUT};
        pause_polling(waited);
    }
}

static _Noreturn void fail(CudaRank *rank, const char *call, ncclResult_t result) {
    const Nccl *nccl = rank->device->nccl;
    const char *detail = nccl->ncclGetLastError(rank->communicator);
    rank->device->faulted = true;
    rank_fail(rank, call,
              format_string(rank->context, "%s%s%s", nccl->ncclGetErrorString(result), *detail ? ": " : "",
                            detail));
}

static void wait_or_throw(CudaRank *rank, Goal goal, const char *call) {
    Wait wait = poll_until(rank, goal, rank->member->team);
    switch (wait.end) {
    case WAIT_DONE:
    case WAIT_STREAM_FAILED:
        rank_check(rank, "cuStreamQuery", wait.stream);
        return;
    case WAIT_NCCL_FAILED:
        fail(rank, call, wait.nccl);
    case WAIT_PEER_FAILED:
        team_abandon(rank->member);
    case WAIT_TIMED_OUT:
        rank->device->faulted = true;
        rank_fail(rank, call,
                  format_string(rank->context,
                                "it did not end within %g seconds; --timeout allows more, and "
                                "NCCL_DEBUG=INFO shows what NCCL is doing",
                                rank->timeout));
    }
}

// A call's work is on the stream only once the communicator is no longer in progress.
static void complete(CudaRank *rank, const char *call, ncclResult_t result) {
    if (result != ncclSuccess && result != ncclInProgress)
        fail(rank, call, result);
    wait_or_throw(rank, UNTIL_CALL_ENDS, call);
}

void communicator_create_id(CudaRank *rank) {
    ncclResult_t result = rank->device->nccl->ncclGetUniqueId(&rank->device->nccl_id);
    if (result != ncclSuccess)
        fail(rank, "ncclGetUniqueId", result);
}

void communicator_open(CudaRank *rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    NCCL_CALL(rank, ncclCommInitRankConfig, &rank->communicator, rank->member->count, rank->device->nccl_id,
              rank->member->index, &config);
}

static void order_floats(CudaRank *rank, DevicePointer out, DevicePointer in, int64_t count, int64_t encode) {
    collective_launch(rank, rank->order_floats, count, (void *[]){&out, &in, &count, &encode});
}

void communicator_enqueue(CudaRank *rank, const Collective *collective) {
    void *source = as_pointer(collective->source), *destination = as_pointer(collective->destination);
    size_t count = (size_t)collective->count;
    ncclDataType_t type = collective->dtype == DTYPE_F32 ? ncclFloat32 : ncclInt64;
    ncclRedOp_t operation = collective->kind == STEP_ALLREDUCE_MAX ? ncclMax : ncclSum;
    if (collective->kind == STEP_ALLGATHER) {
        NCCL_CALL(rank, ncclAllGather, source, destination, count, type, rank->communicator, rank->stream);
    } else if (operation == ncclMax && type == ncclFloat32) {
        order_floats(rank, collective->destination, collective->source, collective->count, true);
        NCCL_CALL(rank, ncclAllReduce, destination, destination, count, ncclInt32, ncclMax,
                  rank->communicator, rank->stream);
        order_floats(rank, collective->destination, collective->destination, collective->count, false);
    } else {
        NCCL_CALL(rank, ncclAllReduce, source, destination, count, type, operation, rank->communicator,
                  rank->stream);
    }
}

void communicator_wait(CudaRank *rank) {
    wait_or_throw(rank, UNTIL_STREAM_IDLE, "waiting for the GPU and NCCL");
}

static void abort_communicator(CudaRank *rank) {
    rank->device->faulted = true;
    rank->device->nccl->ncclCommAbort(rank->communicator);
    rank->communicator = NULL;
}

void communicator_settle(CudaRank *rank) {
    if (collective_was_cut_short(rank->device) || rank->device->faulted ||
        poll_until(rank, UNTIL_STREAM_IDLE, NULL).end != WAIT_DONE)
        abort_communicator(rank);
}

void communicator_close(CudaRank *rank) {
    const Nccl *nccl = rank->device->nccl;
    ncclResult_t result = nccl->ncclCommFinalize(rank->communicator);
    if ((result == ncclSuccess || result == ncclInProgress) &&
        poll_until(rank, UNTIL_CALL_ENDS, NULL).end == WAIT_DONE)
        nccl->ncclCommDestroy(rank->communicator);
    else
        abort_communicator(rank);
    rank->communicator = NULL;
}
