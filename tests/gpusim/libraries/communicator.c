// The stand-in for NCCL's communicators.
#include "tests/gpusim/libraries/clique.h"

#include <stdio.h>
#include <unistd.h>

#define COMM_KIND "communicator"

ncclComm_t newest_comm;

static char last_breakage[1024];

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const meanings[] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "unhandled cuda error",
        [ncclSystemError] = "unhandled system error",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument",
        [ncclInvalidUsage] = "invalid usage",
        [ncclRemoteError] = "remote error",
        [ncclInProgress] = "in progress",
    };
    return (int)result < COUNT_OF(meanings) ? meanings[result] : "unknown result code";
}

const char *ncclGetLastError(ncclComm_t comm) {
    LOCKED_CALL;
    (void)comm; // as in NCCL
    return *last_breakage ? last_breakage : sim_last_report();
}

ncclResult_t break_clique(Clique *clique, ncclResult_t error) {
    if (!clique->error) {
        clique->error = error;
        snprintf(last_breakage, sizeof last_breakage, "%s", sim_last_report());
    }
    return error;
}

static ncclResult_t check_live(ncclComm_t comm) {
    return sim_check_handle(comm, COMM_KIND) ? ncclInvalidArgument : ncclSuccess;
}

static ncclResult_t check_idle(ncclComm_t comm) {
    PASS_ON(check_live(comm));
    REQUIRE(comm->activity == IDLE, ncclInvalidArgument,
            "rank %d uses its communicator before ncclCommGetAsyncError has left ncclInProgress", comm->rank);
    return ncclSuccess;
}

ncclResult_t check_usable(ncclComm_t comm) {
    PASS_ON(check_idle(comm));
    REQUIRE(!comm->finalized, ncclInvalidArgument, "the communicator was finalized");
    return comm->clique->error;
}

static ncclResult_t join(ncclComm_t *result, int size, ncclUniqueId id, int rank, bool blocking) {
    *result = NULL;
    if (sim_require_context() || sim_check_unsafe_call())
        return ncclUnhandledCudaError;
    REQUIRE(rank >= 0 && rank < size && size <= MAX_RANKS, ncclInvalidArgument, "rank %d of %d is invalid",
            rank, size);
    Clique *clique = NULL;
    PASS_ON(find_clique(&id, &clique));
    ncclComm_t comm = *result = sim_new_handle(COMM_KIND, sizeof *comm, sim_current);
    comm->older = newest_comm;
    newest_comm = comm;
    comm->clique = clique;
    comm->rank = rank;
    comm->blocking = blocking;
    comm->next_round = comm->unserved = &clique->first_round;
    begin_activity(comm, JOINING);
    if (take_seat(comm, size))
        break_clique(clique, ncclInvalidUsage);
    return add_to_group(comm, NULL, NULL);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    LOCKED_CALL;
    return join(comm, size, id, rank, true);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    LOCKED_CALL;
    const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
    const ncclConfig_t *given = config ? config : &initial;
    // Its size follows the version of the caller's header.
    REQUIRE(given->magic == initial.magic && given->size > offsetof(ncclConfig_t, blocking),
            ncclInvalidArgument, "the configuration does not start from NCCL_CONFIG_INITIALIZER");
    REQUIRE(given->blocking == initial.blocking || (unsigned)given->blocking <= 1, ncclInvalidArgument,
            "blocking is %d", given->blocking);
    return join(comm, size, id, rank, given->blocking != 0);
}

// The first poll of an activity finds it in progress.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    LOCKED_CALL;
    PASS_ON(check_live(comm));
    bool idle = comm->activity == IDLE || (comm->polled && settles(comm));
    comm->polled = true;
    *state = idle ? comm->clique->error : ncclInProgress;
    return ncclSuccess;
}

// NCCL ends a communicator only when no graph holds its collectives. A faulted context can destroy none.
static ncclResult_t check_unheld(ncclComm_t comm) {
    REQUIRE(!comm->graph_holds || comm->handle.context->fault, ncclInvalidUsage,
            "hangs: a graph still holds a collective of rank %d", comm->rank);
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    LOCKED_CALL;
    PASS_ON(check_usable(comm));
    PASS_ON(check_unheld(comm));
    announce_finalized(comm);
    begin_activity(comm, FINALIZING);
    return add_to_group(comm, NULL, NULL);
}

static bool is_flushed(void *comm) {
    return flush_collectives(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    LOCKED_CALL;
    if (!comm)
        return ncclSuccess;
    PASS_ON(check_idle(comm));
    PASS_ON(check_unheld(comm));
    comm->handle.destroyed = true;
    announce_finalized(comm);
    ncclResult_t result =
        sim_wait(is_flushed, comm) ? ncclSuccess : break_clique(comm->clique, ncclSystemError);
    leave_clique(comm);
    return result;
}

// Only this rank's collectives end. The others wait on, as they do for a peer that has died.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    // Outside the lock, so that other threads go on.
    while (comm && sim_settings.fault == FAULT_ABORT_BLOCKS)
        pause();
    LOCKED_CALL;
    if (!comm)
        return ncclSuccess;
    PASS_ON(check_live(comm));
    PASS_ON(check_unheld(comm));
    comm->aborted = comm->handle.destroyed = true;
    announce_finalized(comm);
    leave_clique(comm);
    issue_deferred(comm);
    return add_to_group(comm, NULL, NULL);
}
