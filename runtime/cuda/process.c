// A rank that is a process of a job: its GPU, its NCCL ids, and how far its GPU has come.
//
// The host queues collectives long before the GPU reaches them. An event before each lets the job name the
// one that is stuck, and the rank that is behind.
#include "runtime/cuda/state.h"

typedef struct {
    CUuuid uuid;
    int ordinal, visible;
} Choice;

// NCCL would refuse them too, but only with "invalid usage".
static void require_distinct(Context *context, const Job *job, const Choice *choices) {
    for (int rank = 1; rank < job_size(job); rank++)
        for (int other = 0; other < rank; other++)
            if (memcmp(&choices[rank].uuid, &choices[other].uuid, sizeof(CUuuid)) == 0)
                throw_error(
                    context,
                    "ranks %d and %d would both use one GPU of %s (GPU %d of the %d that rank %d sees), and "
                    "each process needs its own; start no more on a machine than it has GPUs, or run one "
                    "process, whose ranks may share them",
                    other, rank, job_host(job, rank), choices[rank].ordinal, choices[rank].visible, rank);
}

int process_choose_gpu(Context *context, const Driver *driver, Job *job) {
    const Placing *placing = job_placing(job);
    Choice own = {.ordinal = placing->gpu, .visible = driver->gpu_count};
    // A launcher that binds GPUs shows each process only its own.
    if (own.ordinal == NOT_GIVEN || own.visible == 1)
        own.ordinal = placing->local_rank % own.visible;
    if (own.ordinal >= own.visible)
        throw_error(context, "%s gives rank %d GPU %d, but it sees only %d", placing->launcher, placing->rank,
                    own.ordinal, own.visible);
    DRIVER_CALL(context, driver, cuDeviceGetUuid, &own.uuid,
                driver_gpu_facts(context, driver, own.ordinal).device);
    require_distinct(context, job, job_share(context, job, &own, sizeof own, "the choice of GPUs"));
    return own.ordinal;
}

ncclUniqueId process_share_id(CudaRank *rank, MeshAxis axis) {
    Context *work = context_child(rank->context);
    const ncclUniqueId *ids =
        job_share(work, rank->device->job, &rank->nccl_ids[axis], sizeof(ncclUniqueId), "the start of NCCL");
    ncclUniqueId id = ids[group_rank(rank, axis, 0)];
    context_destroy(work);
    return id;
}

void milestones_open(CudaRank *rank) {
    for (int i = 0; i < MILESTONES; i++)
        rank->milestones.ring[i].event = rank_create_event(rank, rank->context);
}

// They are reported in order, so those of a graph come before any others are queued.
void milestones_await_graph(CudaRank *rank) {
    const Milestones *milestones = &rank->milestones;
    if (milestones->replayed && milestones->replayed_reached < milestones->replayed->list.count)
        communicators_wait(rank);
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
        communicators_await_milestone(rank);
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
