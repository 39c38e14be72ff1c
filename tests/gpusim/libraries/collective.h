// A collective as work on a stream, and the two ways to run it.
#pragma once

#include "tests/gpusim/libraries/clique.h"

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER } Kind;

// What all ranks must agree on.
typedef struct {
    Kind kind;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t reduction;
} Signature;

typedef struct {
    Work work;
    Signature signature;
    int place; // in its group; the ranks must agree on this too
    ncclComm_t comm;
    uintptr_t source, destination;
    size_t source_bytes, destination_bytes;
    Round *round;
    Marker end;
    bool loses_peer; // by GPUSIM_FAULT
    // Between processes only.
    size_t exchanged_bytes;
    uint64_t stamp; // see deadlock.c
} Collective;

// The n-th collectives of this process's ranks.
struct Round {
    Round *next;
    int first_rank, issued;
    bool done;
    Collective parts[]; // by rank
};

// collective.c
// All that the ranks must agree on, as text.
const char *describe(const Collective *collective, char text[static DESCRIPTION_BYTES]);
CUresult check_agreement(const Collective *collective, int other_rank, const char *other_description);

// reduction.c
// Zero for a type that is not modelled.
size_t type_bytes(ncclDataType_t type);
bool is_modelled(const Signature *signature);
// Reduces bytes [begin, end) of the send buffers into `totals`. `values` has each rank's, from `begin` on.
void reduce_range(const Collective *collective, const char *const *values, size_t begin, size_t end,
                  char *totals);
// Applies GPUSIM_FAULT=wrong-sum to a finished result.
void distort_if_asked(const Signature *signature, void *result, size_t bytes);

// algorithms.c
// Takes device memory if the collective is the first of its algorithm on the communicator.
ncclResult_t connect_algorithm(const Collective *collective);

// exchange.c
// Goes as far as the other processes allow, without waiting.
CUresult exchange_chunks(Collective *collective);
Outbox *outbox_of(const Clique *clique, int rank);

// deadlock.c
// For a collective that waits for another process's chunk.
CUresult check_for_deadlock(Collective *collective);
