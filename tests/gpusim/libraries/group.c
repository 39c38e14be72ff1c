// NCCL's groups, and the calls that a non-blocking communicator leaves in progress.
#include "tests/gpusim/libraries/clique.h"

#include <stdlib.h>

// A non-blocking communicator leaves its first group in progress, and one in this many after it.
enum { IN_PROGRESS_PERIOD = 5 };

static _Thread_local int group_depth;
static _Thread_local Call *group;
static _Thread_local ncclResult_t group_error;

static void append_call(Call **list, Call *call) {
    while (*list)
        list = &(*list)->next;
    *list = call;
    call->next = NULL;
}

static void discard_call(Call *call) {
    free(call->work);
    free(call);
}

static ncclResult_t issue(Call *call) {
    ncclComm_t comm = call->comm;
    bool failed = !comm->aborted && (sim_check_stream(comm->handle.context, call->stream) ||
                                     sim_enqueue(call->stream, call->work));
    discard_call(call);
    return comm->clique->error ? comm->clique->error : failed ? ncclUnhandledCudaError : ncclSuccess;
}

ncclResult_t issue_deferred(ncclComm_t comm) {
    ncclResult_t result = ncclSuccess;
    while (comm->deferred) {
        Call *call = comm->deferred;
        comm->deferred = call->next;
        ncclResult_t issued = issue(call);
        result = result ? result : issued;
    }
    return result;
}

static bool waits_for_others(ncclComm_t comm) {
    Clique *clique = comm->clique;
    if (clique->error || comm->left)
        return false;
    if (comm->activity == FINALIZING)
        return !flush_collectives(comm) || !all_have_finalized(clique);
    return comm->activity == JOINING && !all_have_joined(clique);
}

bool settles(void *argument) {
    ncclComm_t comm = argument;
    Clique *clique = comm->clique;
    ncclResult_t issued = issue_deferred(comm);
    if (issued)
        break_clique(clique, issued);
    if (!waits_for_others(comm) || clique->error)
        comm->activity = IDLE;
    return comm->activity == IDLE;
}

void begin_activity(ncclComm_t comm, Activity activity) {
    comm->activity = activity;
    comm->polled = false;
}

static ncclResult_t end_call(Call *call) {
    ncclComm_t comm = call->comm;
    if (!call->work) {
        discard_call(call);
        if (comm->aborted) {
            // Freeing its memory waits for the device.
            sim_synchronize_context(comm->handle.context);
            return ncclSuccess;
        }
        if (!comm->blocking)
            return ncclInProgress;
        return sim_wait(settles, comm) ? comm->clique->error : break_clique(comm->clique, ncclSystemError);
    }
    if (comm->blocking || (!comm->deferred && (call->place > 0 || comm->group_count++ % IN_PROGRESS_PERIOD)))
        return issue(call);
    append_call(&comm->deferred, call);
    begin_activity(comm, ENQUEUING);
    return ncclInProgress;
}

static ncclResult_t end_group(void) {
    ncclResult_t result = group_error;
    while (group) {
        Call *call = group;
        group = call->next;
        call->comm->grouped = 0;
        if (group_error) {
            discard_call(call);
            continue;
        }
        ncclResult_t ended = end_call(call);
        if (ended && (!result || result == ncclInProgress))
            result = ended;
    }
    group_error = ncclSuccess;
    return result;
}

const Call *calls_in_group(void) {
    return group;
}

ncclResult_t note_in_group(ncclResult_t result) {
    if (group_depth && result)
        group_error = result;
    return result;
}

ncclResult_t add_to_group(ncclComm_t comm, CUstream stream, const Work *work) {
    REQUIRE(!group || !group->work == !work, ncclInvalidUsage,
            "a group mixes collectives with calls that create or end communicators");
    Call call = {.comm = comm,
                 .stream = stream,
                 .work = work ? sim_copy(work, work->bytes) : NULL,
                 .place = comm->grouped++};
    append_call(&group, sim_copy(&call, sizeof call));
    return group_depth ? ncclSuccess : end_group();
}

ncclResult_t ncclGroupStart(void) {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    LOCKED_CALL;
    REQUIRE(group_depth, ncclInvalidUsage, "no group was started");
    return --group_depth ? ncclSuccess : end_group();
}
