// Collectives through device memory, for ranks that share a GPU. The leader of a group does all the work, in
// rank order, and copies the results to the others. That moves the fewest bytes, and gives every rank the
// same bits.
#include "runtime/cuda/state.h"

#include <sys/param.h>

enum { STAGING_BYTES = 4 << 20 };

// Memory of a rank's GPU.
typedef struct {
    const Gpu *gpu;
    DevicePointer address;
} GpuAddress;

// One transfer of the leader's current collective.
typedef struct {
    CudaRank *leader;
    int transfer, ranks;
    int64_t block_bytes;
} LeaderExchange;

static GpuAddress source_of(const LeaderExchange *exchange, int index, int block) {
    const CudaRank *member = group_peer(exchange->leader, exchange->leader->collective->axis, index);
    DevicePointer source = member->collective->transfers.items[exchange->transfer].source;
    return (GpuAddress){member->gpu, source + block * exchange->block_bytes};
}

static GpuAddress destination_of(const LeaderExchange *exchange, int index, int block) {
    const CudaRank *member = group_peer(exchange->leader, exchange->leader->collective->axis, index);
    DevicePointer destination = member->collective->transfers.items[exchange->transfer].destination;
    return (GpuAddress){member->gpu, destination + block * exchange->block_bytes};
}

static void copy(CudaRank *leader, GpuAddress to, GpuAddress from, int64_t bytes) {
    if (to.gpu == from.gpu)
        CUDA_CALL(leader, cuMemcpyDtoDAsync, to.address, from.address, (size_t)bytes,
                  leader->collective_stream);
    else
        CUDA_CALL(leader, cuMemcpyPeerAsync, to.address, to.gpu->context, from.address, from.gpu->context,
                  (size_t)bytes, leader->collective_stream);
}

// result = so_far + term. Another GPU's memory comes through the staging buffer.
static void combine(CudaRank *leader, DevicePointer result, DevicePointer so_far, GpuAddress term,
                    int64_t bytes) {
    const Collective *collective = leader->collective;
    bool staged = term.gpu != leader->gpu;
    int64_t piece = staged ? STAGING_BYTES : bytes, max = STEP_INFO[collective->kind].reduce == REDUCE_MAX;
    CUfunction kernel = collective->dtype == DTYPE_F32 ? leader->combine_f32 : leader->combine_i64;
    for (int64_t start = 0; start < bytes; start += piece) {
        int64_t length = MIN(piece, bytes - start), count = length / dtype_bytes(collective->dtype);
        DevicePointer out = result + start, a = so_far + start, b = term.address + start;
        if (staged) {
            copy(leader, (GpuAddress){leader->gpu, leader->staging}, (GpuAddress){term.gpu, b}, length);
            b = leader->staging;
        }
        collective_launch(leader, kernel, count, (void *[]){&out, &a, &b, &count, &max});
    }
}

// The result goes to the leader's destination.
static void reduce_block(const LeaderExchange *exchange, int block) {
    DevicePointer result = destination_of(exchange, 0, 0).address;
    for (int i = 1; i < exchange->ranks; i++)
        combine(exchange->leader, result, i == 1 ? source_of(exchange, 0, block).address : result,
                source_of(exchange, i, block), exchange->block_bytes);
}

static void send_result(const LeaderExchange *exchange, int index, int blocks) {
    copy(exchange->leader, destination_of(exchange, index, 0), destination_of(exchange, 0, 0),
         blocks * exchange->block_bytes);
}

static void gather(const LeaderExchange *exchange) {
    for (int i = 0; i < exchange->ranks; i++)
        copy(exchange->leader, destination_of(exchange, 0, i), source_of(exchange, i, 0),
             exchange->block_bytes);
    for (int i = 1; i < exchange->ranks; i++)
        send_result(exchange, i, exchange->ranks);
}

static void reduce(const LeaderExchange *exchange) {
    reduce_block(exchange, 0);
    for (int i = 1; i < exchange->ranks; i++)
        send_result(exchange, i, 1);
}

// The others' blocks pass through the leader's destination, so its own comes last.
static void scatter(const LeaderExchange *exchange) {
    for (int i = 1; i < exchange->ranks; i++) {
        reduce_block(exchange, i);
        send_result(exchange, i, 1);
    }
    reduce_block(exchange, 0);
}

static void (*const TRANSFERS[STEP_KINDS])(const LeaderExchange *exchange) = {
    [STEP_ALLREDUCE_SUM] = reduce,
    [STEP_ALLREDUCE_MAX] = reduce,
    [STEP_ALLGATHER] = gather,
    [STEP_REDUCESCATTER] = scatter,
};

void leader_serve(CudaRank *leader) {
    const Collective *collective = leader->collective;
    require_collective(leader->context, TRANSFERS[collective->kind], collective->kind,
                       "through device memory");
    LeaderExchange exchange = {leader, .ranks = group_size(leader, collective->axis)};
    for (int i = 1; i < exchange.ranks; i++)
        CUDA_CALL(leader, cuStreamWaitEvent, leader->collective_stream,
                  group_peer(leader, collective->axis, i)->arrived, 0);
    for (; exchange.transfer < collective->transfers.count; exchange.transfer++) {
        exchange.block_bytes =
            collective->transfers.items[exchange.transfer].count * dtype_bytes(collective->dtype);
        (exchange.ranks == 1 ? gather : TRANSFERS[collective->kind])(&exchange);
    }
    CUDA_CALL(leader, cuEventRecord, leader->served, leader->collective_stream);
}

static bool leads_another_gpu(const CudaRank *rank) {
    const CudaDevice *device = rank->device;
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        for (int i = 1; i < group_size(rank, axis) && leads_group(rank, axis); i++)
            if ((group_peer(rank, axis, i) - rank) % device->gpu_count != 0)
                return true;
    return false;
}

void leader_open(CudaRank *rank) {
    rank->arrived = rank_create_event(rank, rank->context);
    rank->served = rank_create_event(rank, rank->context);
    // A group of one only copies.
    if (rank->device->nccl || rank->device->rank_count == 1)
        return;
    rank->combine_f32 = rank_find_kernel(rank, "sc_combine_f32");
    rank->combine_i64 = rank_find_kernel(rank, "sc_combine_i64");
    if (leads_another_gpu(rank))
        rank->staging = memory_allocate(rank, rank->context, STAGING_BYTES);
}
