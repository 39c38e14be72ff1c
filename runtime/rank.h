// One rank's memory and commands. Everything here runs on the rank's own thread.
#ifndef SHARDC_RUNTIME_RANK_H
#define SHARDC_RUNTIME_RANK_H

#include "runtime/device.h"
#include "runtime/memory_plan.h"

typedef struct {
    const Executable *executable;
    const DeviceKind *kind;
    DeviceRank *device;
    Context *context;
    void *staging;
    Context *transferring; // lasts until the next transfer, so that failed ones do not pile up
    Evaluation evaluation;
    MemoryPlan plan;
    Context *owners[ARENAS];
    DevicePointer *pointers;   // by buffer
    const Command ***commands; // by micro-batch, then by step
} Rank;

// Keeps the evaluation and the plan.
void rank_open(Rank *rank, Member *member, const Executable *executable, const DeviceKind *kind,
               Device *device);
void rank_release(Rank *rank, Arena arena);
// As the plan says, or each buffer apart.
void rank_allocate(Rank *rank, Arena arena, bool isolated);
void rank_prepare_commands(Rank *rank);

// These move only the rank's piece, through a bounded buffer.
void rank_load(Rank *rank, const Port *port, const StoredTensor *tensor);
void rank_initialize(Rank *rank, const Port *port, uint64_t seed);
// Writes the piece into its place in the whole tensor.
void rank_fetch_into_whole(Rank *rank, const Port *port, void *whole);
void rank_fetch_piece(Rank *rank, const Port *port, void *piece);

// Does nothing for NO_BUFFER.
void rank_fill(Rank *rank, int buffer, const void *source, int64_t bytes);

void rank_execute(Rank *rank, Routine routine);

#endif
