// The stand-in for NCCL's collectives. The n-th collectives of all ranks make a round. Within a process it
// runs for all of them at once, when one is needed and all have been issued. Otherwise see exchange.c.
#include "tests/gpusim/libraries/collective.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static CUresult visit_buffers(const Collective *part, __typeof__(sim_check_range) *visit) {
    CUcontext context = part->comm->handle.context;
    PASS_ON(visit(context, "the send buffer", part->source, part->source_bytes));
    return visit(context, "the receive buffer", part->destination, part->destination_bytes);
}

static void compute_round(const Collective *parts, int size) {
    const Signature *signature = &parts[0].signature;
    size_t block = signature->count * type_bytes(signature->type);
    char *whole = sim_resize(NULL, block * size);
    const char *sources[MAX_RANKS];
    for (int rank = 0; rank < size; rank++) {
        sources[rank] = (const char *)parts[rank].source;
        if (signature->kind == ALL_GATHER)
            memcpy(whole + rank * block, sources[rank], block);
    }
    if (signature->kind != ALL_GATHER)
        reduce_range(parts, sources, 0, parts[0].source_bytes, whole);
    distort_if_asked(signature, whole, block);
    for (int rank = 0; rank < size; rank++)
        memcpy((void *)parts[rank].destination, whole + (signature->kind == REDUCE_SCATTER) * rank * block,
               parts[rank].destination_bytes);
    free(whole);
}

static CUresult run_round(Round *round, const Clique *clique) {
    if (round->issued < clique->size)
        return CUDA_ERROR_NOT_READY;
    for (int rank = 0; rank < clique->size; rank++) {
        const Collective *part = &round->parts[rank];
        if (part->comm->aborted)
            return CUDA_ERROR_NOT_READY;
        PASS_ON(sim_advance((Marker){.stream = part->end.stream, .count = part->end.count - 1}));
        if (part->work.context->fault)
            return CUDA_ERROR_NOT_READY;
    }
    for (int rank = 0; rank < clique->size; rank++)
        PASS_ON(visit_buffers(&round->parts[rank], sim_open_range));
    compute_round(round->parts, clique->size);
    round->done = true;
    return CUDA_SUCCESS;
}

static CUresult run_collective(Work *work) {
    Collective *collective = (Collective *)work;
    Clique *clique = collective->comm->clique;
    if (collective->round->done || collective->comm->aborted)
        return CUDA_SUCCESS;
    if (collective->loses_peer && !clique->error) {
        sim_report("the connection to another rank is lost, as GPUSIM_FAULT asks");
        break_clique(clique, ncclRemoteError);
    }
    if (clique->error)
        return clique->error == ncclRemoteError ? CUDA_ERROR_NOT_READY : CUDA_ERROR_LAUNCH_FAILED;
    CUresult status =
        clique->spans_processes ? exchange_chunks(collective) : run_round(collective->round, clique);
    if (status && status != CUDA_ERROR_NOT_READY)
        break_clique(clique, ncclInvalidUsage);
    return status;
}

const char *describe(const Collective *collective, char text[static DESCRIPTION_BYTES]) {
    const Signature *signature = &collective->signature;
    snprintf(text, DESCRIPTION_BYTES, "%s(count %zu, type %d, operator %d) as call %d of a group%s",
             collective->work.call, signature->count, signature->type, signature->reduction,
             collective->place, collective->work.captured ? " in a graph" : "");
    return text;
}

CUresult check_agreement(const Collective *collective, int other_rank, const char *other_description) {
    char description[DESCRIPTION_BYTES];
    REQUIRE(!strcmp(describe(collective, description), other_description), CUDA_ERROR_INVALID_VALUE,
            "collectives differ: rank %d issues %s where rank %d issued %s", collective->comm->rank,
            description, other_rank, other_description);
    return CUDA_SUCCESS;
}

// The GPUs could start them in different orders, and each would then hold up the other's.
static CUresult check_turn(const Collective *collective) {
    REQUIRE(sim_take_turn(collective->end.stream), CUDA_ERROR_INVALID_VALUE,
            "rank %d issues a collective that may run beside an earlier one on its device",
            collective->comm->rank);
    return CUDA_SUCCESS;
}

// NCCL's guide warns that cudaGraphLaunch may block, and so keep the other GPUs' graphs from starting.
static CUresult check_graph(const Collective *collective) {
    REQUIRE(!collective->work.captured || collective->comm->clique->joined == 1, CUDA_ERROR_INVALID_VALUE,
            "a graph holds a collective of a process with several GPUs, which may deadlock");
    return CUDA_SUCCESS;
}

static CUresult join_round(Work *work, Marker end) {
    Collective *collective = (Collective *)work;
    ncclComm_t comm = collective->comm;
    if (!*comm->next_round) {
        *comm->next_round = sim_resize(NULL, sizeof(Round) + comm->clique->size * sizeof(Collective));
        (*comm->next_round)->first_rank = comm->rank;
    }
    Round *round = collective->round = *comm->next_round;
    collective->end = end;
    comm->issued++;
    sim_counts.collective_bytes += (int64_t)collective->source_bytes;
    collective->loses_peer =
        sim_settings.fault == FAULT_REMOTE_ERROR && comm->issued >= sim_settings.fault_at;
    round->parts[comm->rank] = *collective;
    round->issued++;
    sim_open_rounds += (round->issued == 1) - (round->issued == comm->clique->joined);
    comm->next_round = &round->next;
    char first[DESCRIPTION_BYTES];
    if (sim_check_handle(comm, comm->handle.kind) || check_turn(collective) ||
        check_agreement(collective, round->first_rank, describe(&round->parts[round->first_rank], first)) ||
        check_graph(collective)) {
        break_clique(comm->clique, ncclInvalidUsage);
        return CUDA_ERROR_INVALID_VALUE;
    }
    if (comm->clique->spans_processes)
        board_ring(comm->clique->board); // a peer may be waiting for this one already
    return CUDA_SUCCESS;
}

bool flush_collectives(ncclComm_t comm) {
    for (const Round *round = comm->clique->first_round; round; round = round->next)
        if (sim_advance(round->parts[comm->rank].end) == CUDA_ERROR_NOT_READY)
            return false;
    return true;
}

static bool writes_over(const Collective *writer, uintptr_t address, size_t bytes) {
    return address < writer->destination + writer->destination_bytes && writer->destination < address + bytes;
}

// Buffers may overlap only as nccl.h describes for working in place.
static bool overlaps_wrongly(const Collective *part) {
    size_t rank = part->comm->rank;
    Kind kind = part->signature.kind;
    bool in_place = part->source + (kind == REDUCE_SCATTER) * rank * part->destination_bytes ==
                    part->destination + (kind == ALL_GATHER) * rank * part->source_bytes;
    return !in_place && writes_over(part, part->source, part->source_bytes);
}

// The collectives of a group run at the same time.
static bool races_in_group(const Collective *part) {
    for (const Call *call = calls_in_group(); call; call = call->next) {
        const Collective *other = (const Collective *)call->work;
        if (other && (writes_over(part, other->source, other->source_bytes) ||
                      writes_over(other, part->source, part->source_bytes) ||
                      writes_over(other, part->destination, part->destination_bytes)))
            return true;
    }
    return false;
}

static ncclResult_t check_and_add(Signature signature, const void *source, void *destination, ncclComm_t comm,
                                  CUstream stream) {
    PASS_ON(check_usable(comm));
    int size = comm->clique->size;
    REQUIRE(is_modelled(&signature), ncclInvalidArgument, "operator %d on type %d is not modelled",
            signature.reduction, signature.type);
    REQUIRE(signature.count < 1UL << 48, ncclInvalidArgument, "count %zu is out of range", signature.count);
    if (sim_check_stream(comm->handle.context, stream))
        return ncclInvalidUsage;
    if (!signature.count)
        return ncclSuccess;
    size_t width = type_bytes(signature.type), block = signature.count * width;
    Collective collective = {
        .work = {.bytes = sizeof collective,
                 .run = run_collective,
                 .on_issue = join_round,
                 .call = sim_call,
                 .graph_holds = &comm->graph_holds},
        .signature = signature,
        .place = comm->grouped,
        .comm = comm,
        .source = (uintptr_t)source,
        .destination = (uintptr_t)destination,
        .source_bytes = block * (signature.kind == REDUCE_SCATTER ? size : 1),
        .destination_bytes = block * (signature.kind == ALL_GATHER ? size : 1),
    };
    if (visit_buffers(&collective, sim_check_range))
        return ncclInvalidArgument;
    REQUIRE((collective.source | collective.destination) % width == 0, ncclInvalidArgument,
            "a buffer is misaligned for its type");
    REQUIRE(!overlaps_wrongly(&collective), ncclInvalidArgument, "the buffers overlap, but not in place");
    REQUIRE(!races_in_group(&collective), ncclInvalidArgument,
            "one collective of a group writes another's buffer");
    PASS_ON(connect_algorithm(&collective));
    return add_to_group(comm, stream, &collective.work);
}

static ncclResult_t submit(Signature signature, const void *source, void *destination, ncclComm_t comm,
                           CUstream stream) {
    return note_in_group(check_and_add(signature, source, destination, comm, stream));
}

ncclResult_t ncclAllReduce(const void *source, void *destination, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
    LOCKED_CALL;
    return submit((Signature){ALL_REDUCE, count, type, reduction}, source, destination, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *source, void *destination, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
    LOCKED_CALL;
    return submit((Signature){REDUCE_SCATTER, count, type, reduction}, source, destination, comm, stream);
}

ncclResult_t ncclAllGather(const void *source, void *destination, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    LOCKED_CALL;
    return submit((Signature){ALL_GATHER, count, type, ncclSum}, source, destination, comm, stream);
}
