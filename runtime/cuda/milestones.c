// How far the GPU of a job's process has come.
//
// The host queues collectives long before the GPU reaches them. An event before each lets the job name the
// one that is stuck, and the rank that is behind.
#include "runtime/cuda/state.h"

void milestones_open(CudaRank *rank) {
    for (int i = 0; i < MILESTONES; i++)
        rank->milestones.ring[i].own.event = rank_create_event(rank, rank->context);
}

static QueuedMilestone *queued_at(CudaRank *rank, int64_t index) {
    return &rank->milestones.ring[index % MILESTONES];
}

static void await_room(CudaRank *rank) {
    if (milestones_are_full(rank))
        communicators_wait(rank, UNTIL_MILESTONE);
}

// A launch records the graph's events anew, so those of its last launch must have been reported.
void milestones_await_graph(CudaRank *rank, const GraphMilestones *graph) {
    for (int64_t i = rank->milestones.reached; i < rank->milestones.queued; i++)
        if (queued_at(rank, i)->graph == graph)
            communicators_wait(rank, UNTIL_STREAMS_IDLE);
    await_room(rank);
}

void milestones_add_graph(CudaRank *rank, const GraphMilestones *graph) {
    if (graph->list.count)
        queued_at(rank, rank->milestones.queued++)->graph = graph;
}

// Only a failure leaves any of its milestones, and no later one will then be reached.
void milestones_forget_graph(CudaRank *rank, const GraphMilestones *graph) {
    for (int64_t i = rank->milestones.reached; i < rank->milestones.queued; i++)
        if (queued_at(rank, i)->graph == graph)
            rank->milestones.queued = i;
    if (rank->milestones.queued == rank->milestones.reached)
        rank->milestones.reached_in_graph = 0;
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
    await_room(rank);
    QueuedMilestone *last = queued_at(rank, milestones->queued);
    CUDA_CALL(rank, cuEventRecord, last->own.event, rank->collective_stream);
    *last = (QueuedMilestone){{last->own.event, name}, NULL};
    milestones->queued++;
}

CUresult milestones_report(CudaRank *rank) {
    Milestones *milestones = &rank->milestones;
    // Asking would spoil a capture.
    while (!milestones->captured && milestones->reached < milestones->queued) {
        const QueuedMilestone *first = queued_at(rank, milestones->reached);
        const Milestone *next =
            first->graph ? &first->graph->list.items[milestones->reached_in_graph] : &first->own;
        CUresult state = rank->device->driver->cuEventQuery(next->event);
        if (state != CUDA_SUCCESS)
            return state;
        job_reach(rank->device->job, next->name);
        if (!first->graph || ++milestones->reached_in_graph == first->graph->list.count) {
            milestones->reached++;
            milestones->reached_in_graph = 0;
        }
    }
    return CUDA_SUCCESS;
}
