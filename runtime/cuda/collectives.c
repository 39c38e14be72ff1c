// Collectives over all ranks: through NCCL, or through device memory when ranks share a GPU.
//
// The ranks' threads meet before and after they queue one, without waiting for the GPU. So a rank never
// queues a collective that a failed rank will not join. And no other CUDA call comes between the
// ranks' NCCL launches, where one that waits for a GPU would deadlock them.
//
// Through device memory, the first rank's stream does all the work, in rank order, and copies the
// result to the others. That moves the fewest bytes, and gives every rank the same bits.
#include "runtime/cuda/state.h"

#include <sys/param.h>

enum { BLOCK_THREADS = 256, THREAD_ELEMENTS = 8, STAGING_BYTES = 4 << 20, KNOWN_ANSWER_COUNT = 259 };

void collective_launch(CudaRank *rank, CUfunction kernel, int64_t count, void **arguments) {
    rank_launch(rank, kernel, howmany(count, BLOCK_THREADS * THREAD_ELEMENTS), BLOCK_THREADS, arguments);
}

// On the first rank's stream.
static void copy(CudaRank *first, const CudaRank *receiver, DevicePointer destination, const CudaRank *sender,
                 DevicePointer source, int64_t bytes) {
    if (receiver->gpu == sender->gpu)
        CUDA_CALL(first, cuMemcpyDtoDAsync, destination, source, (size_t)bytes, first->stream);
    else
        CUDA_CALL(first, cuMemcpyPeerAsync, destination, receiver->gpu->context, source, sender->gpu->context,
                  (size_t)bytes, first->stream);
}

// destination = so_far + the peer's source. Another GPU's memory comes through the staging buffer.
static void combine(CudaRank *first, const Collective *collective, DevicePointer so_far,
                    const CudaRank *peer) {
    bool staged = peer->gpu != first->gpu;
    int64_t size = dtype_bytes(collective->dtype), piece = staged ? STAGING_BYTES / size : collective->count;
    int64_t max = collective->kind == STEP_ALLREDUCE_MAX;
    CUfunction kernel = collective->dtype == DTYPE_F32 ? first->combine_f32 : first->combine_i64;
    for (int64_t start = 0; start < collective->count; start += piece) {
        int64_t count = MIN(piece, collective->count - start), offset = start * size;
        DevicePointer out = first->destination + offset, a = so_far + offset, b = peer->source + offset;
        if (staged) {
            copy(first, first, first->staging, peer, b, count * size);
            b = first->staging;
        }
        collective_launch(first, kernel, count, (void *[]){&out, &a, &b, &count, &max});
    }
}

static void work_for_all_ranks(CudaRank *first, const Collective *collective) {
    const CudaRank *ranks = first->device->ranks;
    int count = first->device->rank_count;
    int64_t bytes = collective->count * dtype_bytes(collective->dtype);
    for (int i = 1; i < count; i++)
        CUDA_CALL(first, cuStreamWaitEvent, first->stream, ranks[i].event, 0);
    if (collective->kind == STEP_ALLGATHER || count == 1) {
        for (int i = 0; i < count; i++)
            copy(first, first, first->destination + i * bytes, &ranks[i], ranks[i].source, bytes);
        bytes *= count;
    } else {
        for (int i = 1; i < count; i++)
            combine(first, collective, i == 1 ? first->source : first->destination, &ranks[i]);
    }
    for (int i = 1; i < count; i++)
        copy(first, &ranks[i], ranks[i].destination, first, first->destination, bytes);
    CUDA_CALL(first, cuEventRecord, first->event, first->stream);
}

bool collective_was_cut_short(const CudaDevice *device) {
    return device->collective_marks % (2 * device->rank_count) != 0;
}

static void meet_after_queuing(Context *context, void *member) {
    (void)context;
    team_barrier(member, "the end of a collective");
}

static void begin_together(CudaRank *rank, const char *purpose) {
    team_barrier(rank->member, purpose);
    rank->device->collective_marks++;
}

// A rank that fails just after this barrier can make the others throw in it. The collective is whole
// then, so they complete their part first, and the ranks stay fit for another run.
static void end_together(CudaRank *rank, bool follows) {
    rank->device->collective_marks++;
    Status status = context_try(rank->context, meet_after_queuing, rank->member);
    if (follows && !collective_was_cut_short(rank->device))
        CUDA_CALL(rank, cuStreamWaitEvent, rank->stream, rank->device->ranks[0].event, 0);
    if (status != STATUS_OK)
        throw_message(rank->context, status, context_message(rank->context));
}

void collective_execute(CudaRank *rank, const Collective *collective) {
    const CudaDevice *device = rank->device;
    const char *purpose = collective->kind == STEP_ALLGATHER ? "an all-gather" : "an all-reduce";
    if (collective->count == 0)
        return;
    if (collective_was_cut_short(device) || (device->nccl && !rank->communicator))
        rank_fail(rank, purpose, "an earlier failure has left the ranks out of step; load the model again");
    bool follows = !device->nccl && rank != device->ranks;
    rank->source = collective->source;
    rank->destination = collective->destination;
    // A wait takes an event as it is then, and the barriers put each wait before the next record.
    if (follows)
        CUDA_CALL(rank, cuEventRecord, rank->event, rank->stream);
    begin_together(rank, purpose);
    if (device->nccl)
        communicator_enqueue(rank, collective);
    else if (!follows)
        work_for_all_ranks(rank, collective);
    end_together(rank, follows);
}

// Broken peer-to-peer transfers give wrong numbers and no error.
static void check_known_answer(CudaRank *rank) {
    int ranks = rank->device->rank_count;
    float values[KNOWN_ANSWER_COUNT];
    for (int i = 0; i < KNOWN_ANSWER_COUNT; i++)
        values[i] = (float)(i + 1 + rank->member->index);
    DevicePointer buffer = memory_allocate(rank, rank->context, 2 * sizeof values);
    Collective sum = {STEP_ALLREDUCE_SUM, DTYPE_F32, buffer, buffer + sizeof values, KNOWN_ANSWER_COUNT};
    memory_upload(rank, sum.source, values, sizeof values);
    collective_execute(rank, &sum);
    memory_download(rank, values, sum.destination, sizeof values);
    for (int i = 0; i < KNOWN_ANSWER_COUNT; i++) {
        int expected = ranks * (i + 1) + ranks * (ranks - 1) / 2;
        if (values[i] != (float)expected)
            rank_fail(
                rank, "a trial all-reduce",
                format_string(
                    rank->context,
                    "it gave %g for %d; transfers between the GPUs may be faulty (try NCCL_P2P_DISABLE=1)",
                    values[i], expected));
    }
}

void collectives_open(CudaRank *rank) {
    const CudaDevice *device = rank->device;
    if (device->nccl) {
        rank->order_floats = rank_find_kernel(rank, "sc_order_floats");
        if (rank == device->ranks)
            communicator_create_id(rank);
        begin_together(rank, "the start of NCCL");
        communicator_open(rank);
        end_together(rank, false);
    } else {
        CUDA_CALL(rank, cuEventCreate, &rank->event, CU_EVENT_DISABLE_TIMING);
        if (device->rank_count == 1)
            return;
        rank->combine_f32 = rank_find_kernel(rank, "sc_combine_f32");
        rank->combine_i64 = rank_find_kernel(rank, "sc_combine_i64");
        if (rank == device->ranks && device->gpu_count > 1)
            rank->staging = memory_allocate(rank, rank->context, STAGING_BYTES);
    }
    check_known_answer(rank);
}
