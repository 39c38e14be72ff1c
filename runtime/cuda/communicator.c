// A rank's NCCL communicators, one for each axis of the mesh. They are non-blocking and every wait polls,
// since a peer that has failed would hold a blocking call for ever.
//
// Only releases abort them. An abort may wait for the other GPUs, so all ranks must be on their way out.
#include "runtime/cuda/state.h"

// Each must be in NCCL 2.14, with the same arguments.
#define NCCL_FUNCTIONS(X)     \
    X(ncclAllGather)          \
    X(ncclAllReduce)          \
    X(ncclCommAbort)          \
    X(ncclCommDestroy)        \
    X(ncclCommFinalize)       \
    X(ncclCommGetAsyncError)  \
    X(ncclCommInitRankConfig) \
    X(ncclGetErrorString)     \
    X(ncclGetLastError)       \
    X(ncclGetUniqueId)        \
    X(ncclGetVersion)         \
    X(ncclGroupEnd)           \
    X(ncclGroupStart)         \
    X(ncclReduceScatter)
#define NCCL_SYMBOL(function) LIBRARY_SYMBOL(Nccl, function)

struct Nccl {
    NCCL_FUNCTIONS(LIBRARY_POINTER)
    const char *path;
    int version;
};

typedef enum { WAIT_DONE, WAIT_NCCL_FAILED, WAIT_STREAM_FAILED, WAIT_PEER_FAILED, WAIT_TIMED_OUT } WaitEnd;

typedef struct {
    WaitEnd end;
    ncclResult_t nccl;
    CUresult stream;
} WaitOutcome;

const Nccl *nccl_load(Context *context) {
    static const LibrarySymbol symbols[] = {NCCL_FUNCTIONS(NCCL_SYMBOL)};
    Nccl *nccl = NEW(context, Nccl);
    nccl->path =
        cuda_library_load(context, CUDA_NCCL, cuda_usable_majors(context), symbols, COUNT_OF(symbols), nccl);
    ncclResult_t result = nccl->ncclGetVersion(&nccl->version);
    if (result != ncclSuccess)
        throw_error(context, "ncclGetVersion failed with %s", nccl->ncclGetErrorString(result));
    return nccl;
}

int nccl_version(const Nccl *nccl, const char **path) {
    *path = nccl->path;
    return nccl->version;
}

// The first state of a communicator that is not ncclSuccess.
static ncclResult_t communicators_state(const CudaRank *rank) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++) {
        if (!rank->communicators[axis])
            continue;
        ncclResult_t state = ncclSuccess,
                     asked = rank->device->nccl->ncclCommGetAsyncError(rank->communicators[axis], &state);
        if (asked != ncclSuccess || state != ncclSuccess)
            return asked != ncclSuccess ? asked : state;
    }
    return ncclSuccess;
}

// Milestones come after the streams, so that none is left when those are idle.
static CUresult goal_state(CudaRank *rank, WaitGoal goal) {
    if (goal == UNTIL_CALL_ENDS)
        return CUDA_SUCCESS;
    CUresult streams = goal == UNTIL_STREAMS_IDLE
                           ? rank_ask_streams(rank, rank->device->driver->cuStreamQuery)
                       : goal == UNTIL_MARK ? rank->device->driver->cuEventQuery(rank->draws.awaited)
                                            : CUDA_SUCCESS;
    if (streams != CUDA_SUCCESS && streams != CUDA_ERROR_NOT_READY)
        return streams;
    CUresult next = milestones_report(rank);
    return next == CUDA_SUCCESS || (next == CUDA_ERROR_NOT_READY && !milestones_are_full(rank)) ? streams
                                                                                                : next;
}

// With no team, it outlasts another rank's error, unless that one stopped a stream or the job. With one, a
// job keeps the time, since it can tell which rank is late.
static WaitOutcome poll_until(CudaRank *rank, WaitGoal goal, const Team *team) {
    const CudaDevice *device = rank->device;
    double start = monotonic_seconds();
    for (;;) {
        ncclResult_t state = communicators_state(rank);
        if (state != ncclSuccess && state != ncclInProgress)
            return (WaitOutcome){.end = WAIT_NCCL_FAILED, .nccl = state};
        CUresult stream = state == ncclSuccess ? goal_state(rank, goal) : CUDA_ERROR_NOT_READY;
        if (stream != CUDA_ERROR_NOT_READY)
            return (WaitOutcome){.end = stream == CUDA_SUCCESS ? WAIT_DONE : WAIT_STREAM_FAILED,
                                 .stream = stream};
        if (job_has_failed(device->job) || (team ? team_has_failed(team) : device->faulted))
            return (WaitOutcome){.end = WAIT_PEER_FAILED};
        double waited = monotonic_seconds() - start;
        if (waited > rank->timeout && !(team && device->job))
            return (WaitOutcome){.end = WAIT_TIMED_OUT};
        pause_polling(waited);
    }
}

static _Noreturn void fail(CudaRank *rank, const char *call, ncclResult_t result) {
    const Nccl *nccl = rank->device->nccl;
    const char *detail = nccl->ncclGetLastError(NULL); // NCCL keeps one for all communicators
    rank->device->faulted = true;
    rank_fail(rank, call,
              format_string(rank->context, "%s%s%s", nccl->ncclGetErrorString(result), *detail ? ": " : "",
                            detail));
}

static void wait_or_throw(CudaRank *rank, WaitGoal goal, const char *call) {
    Job *job = rank->device->job;
    job_set_waiting(job, true);
    WaitOutcome wait = poll_until(rank, goal, rank->member->team);
    job_set_waiting(job, false);
    if (job_has_failed(job))
        milestones_report(rank);
    job_require_alive(rank->context, job);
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

static bool is_accepted(ncclResult_t result) {
    return result == ncclSuccess || result == ncclInProgress;
}

// A call's work is on the stream only once the communicator is no longer in progress.
static void complete(CudaRank *rank, const char *call, ncclResult_t result) {
    if (!is_accepted(result))
        fail(rank, call, result);
    wait_or_throw(rank, UNTIL_CALL_ENDS, call);
}

void communicator_create_id(CudaRank *rank, MeshAxis axis) {
    ncclResult_t result = rank->device->nccl->ncclGetUniqueId(&rank->nccl_ids[axis]);
    if (result != ncclSuccess)
        fail(rank, "ncclGetUniqueId", result);
}

void communicator_open(CudaRank *rank, MeshAxis axis) {
    const CudaDevice *device = rank->device;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    int index = mesh_index(device->executable->mesh, axis, rank->index);
    ncclUniqueId id = device->job ? process_share_id(rank, axis) : group_peer(rank, axis, 0)->nccl_ids[axis];
    complete(rank, "ncclCommInitRankConfig",
             device->nccl->ncclCommInitRankConfig(&rank->communicators[axis], group_size(rank, axis), id,
                                                  index, &config));
}

// NCCL's maximum of floats drops a NaN, so they travel as integers in the same order, in the destination.
static bool is_float_maximum(const Collective *collective) {
    return STEP_INFO[collective->kind].reduce == REDUCE_MAX && collective->dtype == DTYPE_F32;
}

void communicator_order_floats(CudaRank *rank, const Collective *collective, FloatCoding coding) {
    if (!is_float_maximum(collective))
        return;
    VEC_EACH (transfer, &collective->transfers) {
        int64_t encode = coding == FLOATS_ENCODE;
        DevicePointer *in = encode ? &transfer->source : &transfer->destination;
        collective_launch(rank, rank->order_floats, transfer->count,
                          (void *[]){&transfer->destination, in, &transfer->count, &encode});
    }
}

// The arguments of a call for one transfer.
typedef struct {
    void *source, *destination;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    ncclComm_t communicator;
    CUstream stream;
} NcclCall;

static ncclResult_t all_reduce(const Nccl *nccl, NcclCall call) {
    return nccl->ncclAllReduce(call.source, call.destination, call.count, call.type, call.op,
                               call.communicator, call.stream);
}

static ncclResult_t all_gather(const Nccl *nccl, NcclCall call) {
    return nccl->ncclAllGather(call.source, call.destination, call.count, call.type, call.communicator,
                               call.stream);
}

static ncclResult_t reduce_scatter(const Nccl *nccl, NcclCall call) {
    return nccl->ncclReduceScatter(call.source, call.destination, call.count, call.type, call.op,
                                   call.communicator, call.stream);
}

static const struct {
    const char *name;
    ncclResult_t (*queue)(const Nccl *nccl, NcclCall call);
} CALLS[STEP_KINDS] = {
    [STEP_ALLREDUCE_SUM] = {"ncclAllReduce", all_reduce},
    [STEP_ALLREDUCE_MAX] = {"ncclAllReduce", all_reduce},
    [STEP_ALLGATHER] = {"ncclAllGather", all_gather},
    [STEP_REDUCESCATTER] = {"ncclReduceScatter", reduce_scatter},
};

// What is not reduced travels as bytes.
static NcclCall call_for(const CudaRank *rank, const Collective *collective, const DeviceTransfer *transfer) {
    NcclCall call = {as_pointer(transfer->source),
                     as_pointer(transfer->destination),
                     (size_t)transfer->count,
                     collective->dtype == DTYPE_F32 ? ncclFloat32 : ncclInt64,
                     ncclSum,
                     rank->communicators[collective->axis],
                     rank->collective_stream};
    switch (STEP_INFO[collective->kind].reduce) {
    case REDUCE_NONE:
        call.count *= (size_t)dtype_bytes(collective->dtype);
        call.type = ncclInt8;
        break;
    case REDUCE_MAX:
        call.op = ncclMax;
        if (is_float_maximum(collective)) {
            call.source = call.destination;
            call.type = ncclInt32;
        }
        break;
    case REDUCE_SUM:
        break;
    }
    return call;
}

// Nothing throws inside the group, which would stay open on this thread and swallow every later call.
void communicator_enqueue(CudaRank *rank, const Collective *collective) {
    const Nccl *nccl = rank->device->nccl;
    // The integers that stand for floats lie in the destination, so that must have room for the whole source.
    bool has_room = !is_float_maximum(collective) || !STEP_INFO[collective->kind].source_per_rank;
    require_collective(rank->context, CALLS[collective->kind].queue && has_room, collective->kind,
                       "through NCCL");
    ncclResult_t result = nccl->ncclGroupStart();
    if (result != ncclSuccess)
        fail(rank, "ncclGroupStart", result);
    for (int i = 0; i < collective->transfers.count && is_accepted(result); i++)
        result =
            CALLS[collective->kind].queue(nccl, call_for(rank, collective, &collective->transfers.items[i]));
    ncclResult_t ended = nccl->ncclGroupEnd();
    complete(rank, CALLS[collective->kind].name, is_accepted(result) ? ended : result);
}

bool communicators_are_open(const CudaRank *rank) {
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (rank->communicators[axis])
            return true;
    return false;
}

void communicators_wait(CudaRank *rank, WaitGoal goal) {
    wait_or_throw(rank, goal, "waiting for the GPU and NCCL");
}

// In one group: an abort waits for the GPU, which may be stuck in the other communicator's collective.
static void abort_communicators(CudaRank *rank) {
    const Nccl *nccl = rank->device->nccl;
    rank->device->faulted = true;
    // It also waits until no graph holds one of the communicator's collectives.
    replays_destroy(rank);
    nccl->ncclGroupStart();
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++) {
        if (rank->communicators[axis])
            nccl->ncclCommAbort(rank->communicators[axis]);
        rank->communicators[axis] = NULL;
    }
    nccl->ncclGroupEnd();
}

void communicators_settle(CudaRank *rank) {
    if (collective_was_cut_short(rank->device) || rank->device->faulted ||
        job_has_failed(rank->device->job) || poll_until(rank, UNTIL_STREAMS_IDLE, NULL).end != WAIT_DONE)
        abort_communicators(rank);
}

void communicators_close(CudaRank *rank) {
    const Nccl *nccl = rank->device->nccl;
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++) {
        if (!rank->communicators[axis])
            continue;
        if (is_accepted(nccl->ncclCommFinalize(rank->communicators[axis])) &&
            poll_until(rank, UNTIL_CALL_ENDS, NULL).end == WAIT_DONE) {
            nccl->ncclCommDestroy(rank->communicators[axis]);
            rank->communicators[axis] = NULL;
        } else {
            abort_communicators(rank);
        }
    }
}
