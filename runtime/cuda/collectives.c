// Collectives within the groups of a mesh axis: through NCCL, or through device memory when ranks share a
// GPU.
//
// All ranks' threads meet before and after they queue one, even if it is empty in their group, without
// waiting for the GPU. So a rank never queues a collective that a failed rank will not join. And no other
// CUDA call comes between the ranks' NCCL launches, where one that waits for a GPU would deadlock them.
//
// The processes of a job do not meet here: their job ends the waits of a collective that a rank fails to
// join.
//
// A rank's collectives all go to one stream, so that two communicators never run at once.
#include "runtime/cuda/state.h"

#include <sys/param.h>

enum { BLOCK_THREADS = 256, THREAD_ELEMENTS = 8 };

void collective_launch(CudaRank *rank, CUfunction kernel, int64_t count, void **arguments) {
    rank_launch(rank, rank->collective_stream, kernel, howmany(count, BLOCK_THREADS * THREAD_ELEMENTS),
                BLOCK_THREADS, arguments);
}

// A group of one needs no NCCL. But a lone rank that has it uses it, so that one GPU can try the calls.
static bool uses_nccl(const CudaRank *rank, MeshAxis axis) {
    return rank->device->nccl &&
           (group_size(rank, axis) > 1 || (rank->device->rank_count == 1 && !rank->device->job));
}

void collective_prepare(CudaRank *rank, Context *owner, Command *command) {
    const Step *step = command->step;
    if (STEP_INFO[step->kind].reduce != REDUCE_NONE && step->dtype != DTYPE_F32 && step->dtype != DTYPE_I64)
        rank_fail(rank, STEP_INFO[step->kind].noun, "it takes only f32 and i64");
    Collective *collective = NEW(owner, Collective);
    *collective = (Collective){step->kind, step->dtype, .axis = step->collective.axis};
    collective->in_rank_order = rank_order_takes(rank, collective);
    if (rank->device->job)
        collective->name = format_string(owner, "the %s at %s", STEP_INFO[step->kind].name, step->site);
    for (int i = 0; i < step->sizes.count; i++)
        if (command->sizes[i] > 0)
            VEC_PUSH(
                owner, &collective->transfers,
                ((DeviceTransfer){transfer_address(command, i, TRANSFER_SOURCE),
                                  transfer_address(command, i, TRANSFER_DESTINATION), command->sizes[i]}));
    if (step->needed_by)
        collective->end = rank_create_event(rank, owner);
    command->prepared = collective;
}

bool collective_was_cut_short(const CudaDevice *device) {
    return device->collective_marks % (2 * device->rank_count) != 0;
}

static void begin_together(CudaRank *rank, const char *purpose) {
    team_barrier(rank->member, purpose);
    rank->device->collective_marks++;
}

static void end_together(CudaRank *rank) {
    rank->device->collective_marks++;
    team_barrier(rank->member, "the end of a collective");
}

void collective_queue(CudaRank *rank, const Collective *collective) {
    bool through_nccl = collective->transfers.count > 0 && uses_nccl(rank, collective->axis);
    if (through_nccl)
        communicator_order_floats(rank, collective, FLOATS_ENCODE);
    begin_together(rank, STEP_INFO[collective->kind].noun);
    if (through_nccl)
        communicator_enqueue(rank, collective);
    else if (collective->transfers.count > 0 && leads_group(rank, collective->axis))
        leader_serve(rank);
    end_together(rank);
    if (through_nccl)
        communicator_order_floats(rank, collective, FLOATS_DECODE);
}

static void queue_together(Context *context UNUSED, void *argument) {
    CudaRank *rank = argument;
    (rank->collective->in_rank_order ? rank_order_queue : collective_queue)(rank, rank->collective);
}

// Makes one of the rank's streams follow the other's work so far.
static CUresult hand_over(const CudaRank *rank, CUstream from, CUstream to) {
    const Driver *driver = rank->device->driver;
    if (from == to)
        return CUDA_SUCCESS;
    CUresult result = driver->cuEventRecord(rank->handover, from);
    return result != CUDA_SUCCESS ? result : driver->cuStreamWaitEvent(to, rank->handover, 0);
}

// Through device memory, a wait takes an event as it is then, and the barriers put each wait before the next
// record.
void collective_execute(CudaRank *rank, const Collective *collective) {
    MeshAxis axis = collective->axis;
    if (collective_was_cut_short(rank->device) || (uses_nccl(rank, axis) && !rank->communicators[axis]))
        rank_fail(rank, STEP_INFO[collective->kind].noun, OUT_OF_STEP);
    bool follows = collective->transfers.count > 0 && !uses_nccl(rank, axis) && !leads_group(rank, axis);
    rank->collective = collective;
    rank_check(rank, "forking a collective", hand_over(rank, rank->stream, rank->collective_stream));
    if (rank->device->job)
        milestone_add(rank, collective->name);
    profile_start_timer(rank, rank->collective_stream);
    if (follows)
        CUDA_CALL(rank, cuEventRecord, rank->arrived, rank->collective_stream);

    // Another rank's error can surface in either barrier with no collective cut short. The streams are then
    // put in order all the same, and joined, so that the ranks stay fit for another run.
    Status status = context_try(rank->context, queue_together, rank);
    if (follows && !collective_was_cut_short(rank->device))
        CUDA_CALL(rank, cuStreamWaitEvent, rank->collective_stream, group_peer(rank, axis, 0)->served, 0);
    if (status != STATUS_OK) {
        hand_over(rank, rank->collective_stream, rank->stream);
        throw_message(rank->context, status, context_message(rank->context));
    }

    profile_stop_timer(rank, rank->collective_stream);
    // Even an empty collective has an end, since joining it stands for joining those before it.
    if (collective->end)
        CUDA_CALL(rank, cuEventRecord, collective->end, rank->collective_stream);
    else
        rank_check(rank, "joining a collective", hand_over(rank, rank->collective_stream, rank->stream));
}

static void connect_group(CudaRank *rank, MeshAxis axis) {
    if (leads_group(rank, axis))
        communicator_create_id(rank, axis);
    begin_together(rank, "the start of NCCL");
    communicator_open(rank, axis);
    end_together(rank);
}

void collectives_connect(CudaRank *rank) {
    if (rank->device->job)
        milestones_open(rank);
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (uses_nccl(rank, axis))
            connect_group(rank, axis);
}

void collectives_open(CudaRank *rank) {
    leader_open(rank);
    if (rank->device->nccl)
        rank->order_floats = rank_find_kernel(rank, "sc_order_floats");
    if (rank_order_is_needed(rank->device))
        rank_order_open(rank);
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        if (uses_nccl(rank, axis) || group_size(rank, axis) > 1)
            trials_run(rank, axis);
}
