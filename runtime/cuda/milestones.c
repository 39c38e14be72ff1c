// How far the GPU of a job's process has come.
//
// The host queues collectives long before the GPU reaches them. An event before each lets the job name the
// one that is stuck, and the rank that is behind.
#include "runtime/cuda/state.h"

void milestones_open(CudaRank *rank) {
    for (int i = 0; i < MILESTONES; i++)
        rank->milestones.ring[i].event = rank_create_event(rank, rank->context);
}

// They are reported in order, so those of a graph come before any others are queued.
void milestones_await_graph(CudaRank *rank) {
    const Milestones *milestones = &rank->milestones;
    if (milestones->replayed && milestones->replayed_reached < milestones->replayed->list.count)
        communicators_wait(rank, UNTIL_STREAMS_IDLE);
}

// The host cannot ask an event that a capture has recorded, unless it is external.
static void capture_milestone(CudaRank *rank, GraphMilestones *graph, const char *name) {
    Milestone milestone = {rank_create_event(rank, graph->owner), name};
    CUDA_CALL(rank, cuEventRecordWithFlags, milestone.event, rank->collective_stream,
              CU_EVENT_RECORD_EXTERNAL);
    VEC_PUSH(graph->owner, &graph->list, milestone);
    job_note_progress(rank->device->job);
}

void milestone_add(CudaRank *rank, const char *name) {
    Milestones *milestones = &rank->milestones;
    if (milestones->captured) {
        capture_milestone(rank, milestones->captured, name);
        return;
    }
    milestones_await_graph(rank);
    if (milestones_are_full(rank))
        communicators_wait(rank, UNTIL_MILESTONE);
    Milestone *milestone = &milestones->ring[milestones->queued % MILESTONES];
    CUDA_CALL(rank, cuEventRecord, milestone->event, rank->collective_stream);
    milestone->name = name;
    milestones->queued++;
}

static const Milestone *next_milestone(const Milestones *milestones) {
    const GraphMilestones *graph = milestones->replayed;
    if (milestones->reached < milestones->queued)
        return &milestones->ring[milestones->reached % MILESTONES];
    return graph && milestones->replayed_reached < graph->list.count
               ? &graph->list.items[milestones->replayed_reached]
               : NULL;
}

CUresult milestones_report(CudaRank *rank) {
    Milestones *milestones = &rank->milestones;
    // Asking would spoil a capture.
    for (const Milestone *next; !milestones->captured && (next = next_milestone(milestones));) {
        CUresult state = rank->device->driver->cuEventQuery(next->event);
        if (state != CUDA_SUCCESS)
            return state;
        job_reach(rank->device->job, next->name);
        if (milestones->reached < milestones->queued)
            milestones->reached++;
        else
            milestones->replayed_reached++;
    }
    return CUDA_SUCCESS;
}
