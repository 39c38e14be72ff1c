// A program that does not equalize its replicas needs equal sums from equal terms in every group, which NCCL
// does not give. So each rank gathers the terms, a piece at a time, and adds them itself in rank order.
#include "runtime/cuda/state.h"

#include <sys/param.h>

enum { STAGING_BYTES = 4 << 20 };

bool rank_order_is_needed(const CudaDevice *device) {
    const Executable *executable = device->executable;
    return device->nccl && !executable->recipe.equalizes && mesh_replicas_may_differ(executable->mesh);
}

void rank_order_open(CudaRank *rank) {
    rank->combine_f32 = rank_find_kernel(rank, "sc_combine_f32");
    rank->staging = memory_allocate(rank, rank->context, STAGING_BYTES);
}

bool rank_order_takes(const CudaRank *rank, const Collective *collective) {
    return STEP_INFO[collective->kind].reduce == REDUCE_SUM && collective->dtype == DTYPE_F32 &&
           rank_order_is_needed(rank->device) &&
           mesh_unequal_sums(rank->device->executable->mesh, collective->axis);
}

static void gather_terms(CudaRank *rank, MeshAxis axis, DevicePointer source, int64_t count) {
    DeviceTransfer transfer = {source, rank->staging, count};
    collective_queue(rank,
                     &(Collective){STEP_ALLGATHER, DTYPE_F32, axis, .transfers = {&transfer, count > 0, 1}});
}

static void add_terms(CudaRank *rank, MeshAxis axis, DevicePointer result, int64_t count) {
    for (int i = 1; i < group_size(rank, axis); i++) {
        DevicePointer so_far = i == 1 ? rank->staging : result,
                      term = rank->staging + i * count * sizeof(float);
        collective_launch(rank, rank->combine_f32, count,
                          (void *[]){&result, &so_far, &term, &count, &(int64_t){false}});
    }
}

// All threads meet for each piece, though their groups may have different sizes.
static intptr_t most_in_process(CudaRank *rank, intptr_t pieces) {
    void *const *all = team_exchange(rank->member, (void *)pieces, "a sum");
    for (int i = 0; i < rank->member->count; i++)
        pieces = MAX(pieces, (intptr_t)all[i]);
    return pieces;
}

void rank_order_queue(CudaRank *rank, const Collective *sum) {
    MeshGroup group = mesh_group(rank->device->executable->mesh, sum->axis, rank->index);
    int ranks = group.size, blocks = source_blocks(sum->kind, ranks);
    int own_block = block_terms(sum->kind, ranks, group.index, 0).block;
    int64_t piece = STAGING_BYTES / (int64_t)sizeof(float) / ranks, pieces = 0;
    VEC_EACH (transfer, &sum->transfers)
        pieces += blocks * howmany(transfer->count, piece);
    for (int64_t idle = most_in_process(rank, pieces) - pieces; idle > 0; idle--)
        gather_terms(rank, sum->axis, 0, 0);
    VEC_EACH (transfer, &sum->transfers) {
        for (int block = 0; block < blocks; block++) {
            for (int64_t start = 0; start < transfer->count; start += piece) {
                int64_t count = MIN(piece, transfer->count - start), first = block * transfer->count + start;
                gather_terms(rank, sum->axis, transfer->source + first * sizeof(float), count);
                if (block == own_block)
                    add_terms(rank, sum->axis, transfer->destination + start * sizeof(float), count);
            }
        }
    }
}
