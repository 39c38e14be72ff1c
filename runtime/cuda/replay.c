// Records commands as a CUDA graph, so that running them again takes one launch.
#include "runtime/cuda/state.h"

typedef struct {
    CudaRank *rank;
    const Command *const *commands;
    int count;
    CUgraph graph;
    CUgraphExec instance;
} Replay;

static void release_replay(void *resource) {
    const Replay *replay = resource;
    const Driver *driver = replay->rank->device->driver;
    if (replay->instance)
        driver->cuGraphExecDestroy(replay->instance);
    if (replay->graph)
        driver->cuGraphDestroy(replay->graph);
}

static void queue_commands(Context *context, void *argument) {
    (void)context;
    const Replay *replay = argument;
    for (int i = 0; i < replay->count; i++)
        command_execute(replay->rank, replay->commands[i]);
}

Recording *replay_record(CudaRank *rank, Context *owner, const Command *const *commands, int count) {
    // Ranks meet on the host at each collective, and a job counts them. A graph would leave that out, as it
    // would the joins.
    if (rank->device->rank_count > 1 || rank->device->job || rank->collective_stream != rank->stream)
        return NULL;
    Replay *replay = NEW(owner, Replay);
    *replay = (Replay){rank, commands, .count = count};
    defer(owner, release_replay, replay);
    CUDA_CALL(rank, cuStreamBeginCapture, rank->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    // Even a failed capture must be ended, or the stream stays unusable.
    Status status = context_try(owner, queue_commands, replay);
    CUresult ended = rank->device->driver->cuStreamEndCapture(rank->stream, &replay->graph);
    if (status != STATUS_OK)
        throw_message(owner, status, context_message(owner));
    rank->step = NULL;
    rank_check(rank, "cuStreamEndCapture", ended);
    CUDA_CALL(rank, cuGraphInstantiate, &replay->instance, replay->graph, 0);
    return (Recording *)replay;
}

void replay_launch(CudaRank *rank, const Recording *recording) {
    CUDA_CALL(rank, cuGraphLaunch, ((const Replay *)recording)->instance, rank->stream);
}
