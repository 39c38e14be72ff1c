// Runs a collective between processes. In each step every rank posts a chunk of its send buffer, and then
// computes its own result from the chunks of all.
#include "tests/gpusim/libraries/collective.h"

#include <string.h>

Outbox *outbox_of(const Clique *clique, int rank) {
    return &clique->board->outboxes[rank];
}

// The chunk of a rank for the step that `comm` is in.
static Chunk *chunk_of(ncclComm_t comm, int rank) {
    return &outbox_of(comm->clique, rank)->chunks[comm->steps % 2];
}

static CUresult post_chunk(const Collective *collective, size_t bytes) {
    ncclComm_t comm = collective->comm;
    Chunk *chunk = chunk_of(comm, comm->rank);
    uintptr_t source = collective->source + collective->exchanged_bytes;
    PASS_ON(sim_open_range(collective->work.context, "the send buffer", source, bytes));
    memcpy(chunk->bytes, (void *)source, bytes);
    describe(collective, chunk->description);
    outbox_of(comm->clique, comm->rank)->posted++;
    board_ring(comm->clique->board);
    return CUDA_SUCCESS;
}

static CUresult require_all_chunks(const Collective *collective) {
    ncclComm_t comm = collective->comm;
    CUresult status = CUDA_SUCCESS;
    for (int rank = 0; rank < comm->clique->size; rank++)
        if (outbox_of(comm->clique, rank)->posted > comm->steps)
            PASS_ON(check_agreement(collective, rank, chunk_of(comm, rank)->description));
        else
            status = CUDA_ERROR_NOT_READY;
    return status;
}

static CUresult receive(const Collective *collective, size_t offset, const char *values, size_t bytes) {
    uintptr_t destination = collective->destination + offset;
    PASS_ON(sim_open_range(collective->work.context, "the receive buffer", destination, bytes));
    memcpy((void *)destination, values, bytes);
    return CUDA_SUCCESS;
}

// Reduces the part of the chunks that falls in this rank's share of the send buffers.
static CUresult reduce_chunks(const Collective *collective, size_t chunk_bytes) {
    ncclComm_t comm = collective->comm;
    const Signature *signature = &collective->signature;
    size_t share = (signature->kind == REDUCE_SCATTER) * comm->rank * collective->destination_bytes;
    size_t share_end = share + collective->destination_bytes;
    size_t chunk = collective->exchanged_bytes, chunk_end = chunk + chunk_bytes;
    size_t begin = share > chunk ? share : chunk, end = share_end < chunk_end ? share_end : chunk_end;
    if (begin >= end)
        return CUDA_SUCCESS;
    uintptr_t totals = collective->destination + begin - share;
    PASS_ON(sim_open_range(collective->work.context, "the receive buffer", totals, end - begin));
    const char *values[MAX_RANKS];
    for (int rank = 0; rank < comm->clique->size; rank++)
        values[rank] = chunk_of(comm, rank)->bytes + (begin - chunk);
    reduce_range(collective, values, begin, end, (char *)totals);
    distort_if_asked(signature, (void *)totals, end - begin);
    return CUDA_SUCCESS;
}

static CUresult collect_chunks(const Collective *collective, size_t bytes) {
    ncclComm_t comm = collective->comm;
    size_t offset = collective->exchanged_bytes;
    if (collective->signature.kind != ALL_GATHER)
        return reduce_chunks(collective, bytes);
    for (int rank = 0; rank < comm->clique->size; rank++)
        PASS_ON(receive(collective, rank * collective->source_bytes + offset, chunk_of(comm, rank)->bytes,
                        bytes));
    return CUDA_SUCCESS;
}

CUresult exchange_chunks(Collective *collective) {
    ncclComm_t comm = collective->comm;
    size_t total = collective->source_bytes;
    while (collective->exchanged_bytes < total) {
        size_t left = total - collective->exchanged_bytes, bytes = left < CHUNK_BYTES ? left : CHUNK_BYTES;
        if (outbox_of(comm->clique, comm->rank)->posted == comm->steps)
            PASS_ON(post_chunk(collective, bytes));
        CUresult status = require_all_chunks(collective);
        if (status == CUDA_ERROR_NOT_READY)
            PASS_ON(check_for_deadlock(collective));
        PASS_ON(status);
        PASS_ON(collect_chunks(collective, bytes));
        collective->exchanged_bytes += bytes;
        comm->steps++;
    }
    comm->exchanged++;
    return CUDA_SUCCESS;
}
