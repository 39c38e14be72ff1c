// Records a routine as a CUDA graph, so that running it again takes one launch.
#include "runtime/cuda/state.h"

struct Recording {
    CudaRank *rank;
    Recording *older;
    CUgraphExec instance; // NULL once NCCL is aborted
    GraphMilestones milestones;
};

static void destroy_instance(Recording *replay) {
    if (replay->instance)
        replay->rank->device->driver->cuGraphExecDestroy(replay->instance);
    replay->instance = NULL;
}

void replays_destroy(CudaRank *rank) {
    for (Recording *replay = rank->replays; replay; replay = replay->older)
        destroy_instance(replay);
}

static void release_replay(void *resource) {
    Recording *replay = resource;
    CudaRank *rank = replay->rank;
    rank_settle(rank);
    destroy_instance(replay);
    milestones_forget_graph(rank, &replay->milestones);
    Recording **link = &rank->replays;
    while (*link != replay)
        link = &(*link)->older;
    *link = replay->older;
}

Recording *replay_record(CudaRank *rank, Context *owner, void (*queue)(Context *, void *), void *argument) {
    // NCCL warns that graphs may deadlock in a process with several GPUs. And ranks that share one wait for
    // each other's events, which a capture forbids.
    if (rank->device->rank_count > 1)
        return NULL;
    const Driver *driver = rank->device->driver;
    Recording *replay = NEW(owner, Recording);
    *replay = (Recording){rank, rank->replays, .milestones.owner = context_child(owner)};
    rank->replays = replay;
    defer(owner, release_replay, replay);

    int64_t marks = rank->device->collective_marks;
    CUDA_CALL(rank, cuStreamBeginCapture, rank->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    rank->milestones.captured = &replay->milestones;
    Status status = context_try(owner, queue, argument);
    rank->milestones.captured = NULL;
    rank->step = NULL;
    // Even a failed capture must be ended, or the streams stay unusable.
    CUgraph graph = NULL;
    CUgraphExec instance = NULL;
    CUresult ended = driver->cuStreamEndCapture(rank->stream, &graph), built = CUDA_SUCCESS;
    if (status == STATUS_OK && ended == CUDA_SUCCESS)
        built = driver->cuGraphInstantiate(&instance, graph, 0);
    if (graph)
        driver->cuGraphDestroy(graph);
    // No capture mode guards against this. Nothing has run, but NCCL does not survive a failed launch.
    if (ended == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED && !rank->device->nccl) {
        rank->device->collective_marks = marks;
        notify(owner,
               "the recording of a CUDA graph was spoiled, as when another thread waits for the whole GPU; "
               "these dims run without one");
        return NULL;
    }
    if (status != STATUS_OK)
        throw_message(owner, status, context_message(owner));
    rank_check(rank, "cuStreamEndCapture", ended);
    // In a job, all ranks launch a graph or none does.
    if (built == CUDA_ERROR_OUT_OF_MEMORY && !rank->device->job)
        return NULL;
    rank_check(rank, "cuGraphInstantiate, which --no-tuning graph avoids,", built);
    replay->instance = instance;
    return replay;
}

void replay_launch(CudaRank *rank, const Recording *replay) {
    if (!replay->instance || collective_was_cut_short(rank->device))
        rank_fail(rank, "a graph", OUT_OF_STEP);
    milestones_await_graph(rank, &replay->milestones);
    transit_note_commands(rank);
    CUDA_CALL(rank, cuGraphLaunch, replay->instance, rank->stream);
    milestones_add_graph(rank, &replay->milestones);
}
